# SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
"""Loads state of which each rank has been given a share, as fleet saves it.

A parameter's state is whole on one replica, or lies in flat runs on successive ones,
and is then padded with zeros.
"""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import paddle

from dtopt.diagnostics import Error
from dtopt.optimizer.slots import Slot
from dtopt.optimizer.specs import together
from dtopt.optimizer.state import State, scatter
from dtopt.optimizer.step import Step

from .framework import checksums, write
from .host import Host
from .members import Member

_WHOLE = -1


class _Source(NamedTuple):
    position: int
    """Among the replicas."""
    length: int
    """How many elements of its run to take, or _WHOLE."""


class Shares:
    """All ranks make it together, which changes nothing, and then `scatter` it."""

    def __init__(
        self,
        step: Step,
        host: Host,
        members: Sequence[Member],
        states: Mapping[Member, State],
    ) -> None:
        self._step, self._host, self._states = step, host, states
        # The job's order is the same on all ranks.
        ordered = sorted(members, key=lambda m: step.slots[m.param].live.index)
        holdings = {member: self._gather_holdings(member) for member in ordered}
        self._sources = together(
            host, lambda: {m: self._choose(m, holdings[m]) for m in ordered}
        )

    def _sum(self, slot: Slot, values: list[int]) -> list[int]:
        is_alone = len(slot.replicas) == 1
        return values if is_alone else self._host.sum_among(slot.replicas, values)

    def _gather_holdings(self, member: Member) -> list[tuple[int, int]]:
        """Each replica's length, and a checksum of a run that is not all zeros."""
        slot, own = self._step.slots[member.param], self._states.get(member, {})
        shapes = self._step.described.state_shapes[member.param]
        key = next((key for key in (*shapes, "master") if key in own), None)
        holding = [_WHOLE * bool(own), 0]
        if key and (*own[key].shape,) != shapes.get(key, (*member.param.shape,)):
            run = own[key]
            holding = [run.shape[0], checksums([run])[0] % 2**52 * run.numpy().any()]
        rank = self._host.rank
        all_ = self._sum(
            slot, [int(n) * (r == rank) for r in slot.replicas for n in holding]
        )
        return list(zip(all_[::2], all_[1::2], strict=True))

    def _choose(self, member: Member, holdings: list[tuple[int, int]]) -> list[_Source]:
        holders = [
            (position, *holding)
            for position, holding in enumerate(holdings)
            if holding[0]
        ]
        if not holders or holders[0][1] == _WHOLE:
            return [_Source(position, _WHOLE) for position, *_ in holders[:1]]
        name, size = member.param.name, int(member.param.size)
        replicas = self._step.slots[member.param].replicas
        sources, seen, missing = [], set(), size
        for position, length, checksum in holders:
            # Data-parallel copies of a sharding group have the same runs.
            if length == _WHOLE or (checksum and checksum in seen):
                continue
            seen.add(checksum)
            if taken := min(length, missing):
                sources.append(_Source(position, taken))
            missing -= taken
            if replicas[position] == self._host.rank and any(
                key != "step" and run.numpy()[taken:].any()
                for key, run in self._states[member].items()
            ):
                raise Error(f"the state of {name!r} has more than its {size} elements")
        if missing:
            raise Error(
                f"the state of {name!r} has {size - missing} of its {size} elements. "
                "If fleet saved it in flat runs, as under split_param or Muon's "
                "sharding, give each of as many ranks its own"
            )
        return sources

    def scatter(self) -> list[Member]:
        """Gives the parameters for which no replica has had any state."""
        left_out = []

        def join() -> Iterator[tuple[paddle.Tensor, State]]:
            for member, sources in self._sources.items():
                state = self._join(member, sources) if sources else {}
                has_state = self._step.described.state_shapes[member.param]
                if has_state and not state.keys() - {"step"}:
                    left_out.append(member)
                yield member.param, state

        scatter(self._step, join())
        return left_out

    def _join(self, member: Member, sources: Sequence[_Source]) -> State:
        slot, own = self._step.slots[member.param], self._states.get(member, {})
        if len(slot.replicas) == 1 and sources[0].length == _WHOLE:
            return own
        keys, position = list(slot.state), slot.replicas.index(self._host.rank)
        held = [own.get("step", 0), *(key in own for key in keys)]
        steps, *flags = self._sum(
            slot, [n * (position == sources[0].position) for n in held]
        )
        state: dict[str, Any] = {"step": steps}
        for key in itertools.compress(keys, flags):
            parts = [self._receive(slot, own, key, source) for source in sources]
            state[key] = paddle.concat(parts) if parts[1:] else parts[0]
        return state

    def _receive(
        self, slot: Slot, own: State, key: str, source: _Source
    ) -> paddle.Tensor:
        host, is_whole = self._host, source.length == _WHOLE
        shape = self._step.described.state_shapes[slot.param].get(key, slot.data.shape)
        dtype = "float64" if slot.data.element_size() == 8 else "float32"
        part = paddle.zeros(shape if is_whole else [source.length], dtype).to(
            host.place
        )
        if slot.replicas[source.position] == host.rank and key in own:
            write(part, own[key] if is_whole else own[key][: source.length])
        if part.size and len(slot.replicas) > 1:
            host.send_to_replicas(slot.name, part, slot.replicas, source.position)
        return part
