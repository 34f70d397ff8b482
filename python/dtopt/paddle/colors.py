# SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
"""Tells who a parameter's replicas are, from its marks and from fleet's topology."""

from collections.abc import Collection, Mapping
from typing import Any, NamedTuple

import paddle
import paddle.distributed as dist
from paddle.distributed import fleet
from paddle.distributed.fleet.meta_parallel import PipelineLayer

from dtopt.diagnostics import Error

from . import layers
from .host import Host, members_of
from .options import Group
from .slices import Slicing

Ranks = tuple[int, ...]
"""Global ranks."""

_FIELDS = ("color", "group", "divisor", "shared_weight_name", "broadcast_group")


class Color(NamedTuple):
    key: str | None
    replicas: Ranks
    divisor: float | None
    stages: Ranks = ()
    """For a weight that pipeline stages share, ranks that have it under this key."""
    reduced: bool = False
    """Whether the gradient needs no sync. It and the parameter then stay in place."""


class Layout:
    """This rank's position in the job's topology. Only the host's ranks count."""

    def __init__(
        self,
        host: Host,
        params: Collection[paddle.Tensor],
        wrapped: Mapping[int, object],
        slicings: Mapping[paddle.Tensor, Slicing],
    ) -> None:
        self._ranks, self._wrapped = host.global_ranks, wrapped
        known = set(self._ranks)
        self._teams = {
            id(tensor): slicing.ranks
            for tensor, slicing in slicings.items()
            if known.issuperset(slicing.ranks)
        }
        self._team_sizes = set(map(len, self._teams.values()))
        self._hcg: Any = getattr(fleet.fleet, "_hcg", None)
        self._stage = self._alike_in("pipe")
        self._slice = self._alike_in("pipe", "model")
        # Fleet adds up the gradients of a sequence's segments.
        self._segments = len(self._stage) // len(self._alike_in("pipe", "sep"))
        self._fleets_team: Ranks | None = None
        if self._hcg and self._hcg.get_model_parallel_world_size() > 1:
            self._fleets_team = members_of(self._hcg.get_model_parallel_group())
        job = dist.get_world_size()
        self._knows_slices = self._fleets_team or job == 1 or len(self._ranks) < job
        self._shared: dict[int, tuple[str, Ranks]] = {}
        is_staged = len(self._stage) < len(self._ranks)
        for pipeline in layers.holding(params, PipelineLayer) if is_staged else ():
            self._note_shared(pipeline)

    def _alike_in(self, *axes: str) -> Ranks:
        if self._hcg is None:
            return self._ranks
        topology = self._hcg.topology()

        def place(rank: int) -> list[int]:
            return [getattr(topology.get_coord(rank), axis, 0) for axis in axes]

        own = place(dist.get_rank())
        return tuple(rank for rank in self._ranks if place(rank) == own)

    def _note_shared(self, pipeline: PipelineLayer) -> None:
        names = {id(layer): name for name, layer in pipeline.shared_layers.items()}
        for link in pipeline.shared_comm.values():
            for attribute in link["weight_attr"]:
                weight = id(getattr(link["layer"], attribute))
                _, known = self._shared.get(weight, ("", ()))
                key = f"{names[id(link['layer'])]}.{attribute}"
                self._shared[weight] = key, (*known, *link["ranks"])

    def color_of(self, name: str, param: paddle.Tensor, group: Group) -> Color:
        key, fields = _fields_of(name, param, group)
        color = self._beside_wrappers(name, param, fields)
        color = color or self._without_wrappers(name, param, key, fields)
        team = self._teams.get(id(param), ())
        if len(both := [rank for rank in team if rank in color.replicas]) > 1:
            raise Error(
                f"ranks {both} have different slices of {name!r}, and its color or "
                "DataParallel averages their gradients; give that a group of the "
                "ranks that have the same slice"
            )
        return color

    def _without_wrappers(
        self, name: str, param: paddle.Tensor, key: str | None, fields: Group
    ) -> Color:
        replicas, kind = self._replicas_of(name, param, key, fields)
        divisor = fields.get("divisor")
        # The compiler asks for a divisor where only a color's group implies one.
        if divisor is None and kind is not None and (kind or self._segments > 1):
            divisor = max(len(replicas) / self._segments, 1)
        stages: Ranks = ()
        if id(param) in self._shared:
            key, stages = self._shared[id(param)]
        elif (across := fields.get("broadcast_group")) is not None:
            key = f"{key}.{fields.get('shared_weight_name')}"
            stages = members_of(across)
        stages = tuple(rank for rank in stages if rank in self._ranks)
        return Color(f"{key or -1}{kind or ''}", replicas, divisor, stages)

    def _beside_wrappers(
        self, name: str, param: paddle.Tensor, fields: Group
    ) -> Color | None:
        alone, given = (dist.get_rank(),), fields.get("group")
        if id(param) not in self._wrapped or getattr(param, "no_sync", False):
            # As with any optimizer, what a wrapper leaves out is each rank's own.
            is_own = self._wrapped and not any(fields.values())
            return Color(None, alone, None, reduced=True) if is_own else None
        wrapper = self._wrapped[id(param)]
        replicas = alone if wrapper is None else members_of(wrapper)
        named = alone if given is None else members_of(given)
        if ("group" in fields and named != replicas) or fields.get("divisor") not in (
            None,
            len(replicas),
        ):
            raise Error(
                f"DataParallel averages the gradient of {name!r} over ranks "
                f"{list(replicas)}, and its color says otherwise; set its no_sync to "
                "True before wrapping the model, or drop the color"
            )
        # The tensor-parallel ranks each have a wrapper, and get the same gradient.
        if not getattr(param, "is_distributed", False) and any(
            size * len(replicas) == len(self._stage) for size in self._team_sizes
        ):
            replicas = self._stage
        return Color(None, replicas, None, reduced=True)

    def _replicas_of(
        self, name: str, param: paddle.Tensor, key: str | None, fields: Group
    ) -> tuple[Ranks, str | None]:
        """The replicas, and a suffix for the color's key; None if it names a group."""
        given, alone, hcg = fields.get("group"), (dist.get_rank(),), self._hcg
        if given is None and key is not None and "group" in fields:
            return alone, None
        # Fleet averages over its data-parallel ranks after the sharding group's.
        is_usual = hcg and given is hcg.get_sharding_parallel_group()
        if given is not None and not (is_usual and "broadcast_group" in fields):
            return members_of(given), None
        if getattr(param, "no_sync", False):
            is_expert = hcg and getattr(param, "expert", False)
            if is_expert and hcg.get_moe_sharding_parallel_world_size() > 1:
                return members_of(hcg.get_moe_sharding_parallel_group()), " experts"
            return alone, " no_sync"
        if not getattr(param, "is_distributed", False):
            return self._stage, ""
        team = self._teams.get(id(param))
        if team == self._stage:
            return alone, " slices"
        if not self._knows_slices or team not in (None, self._fleets_team):
            raise Error(
                f"{name!r} is a tensor-parallel slice (is_distributed), and fleet has "
                "no mp_degree that says which ranks have the same one; give it the "
                'color {"color": "slices", "group": those ranks}'
            )
        return self._slice, " slices"


def _fields_of(
    name: str, param: paddle.Tensor, group: Group
) -> tuple[str | None, dict[str, Any]]:
    """A color's key and fields. A parameter's own comes before that of its group."""
    for given in getattr(param, "color", None), group.get("color"):
        fields = dict(given) if isinstance(given, Mapping) else {"color": given}
        for field in fields.keys() - _FIELDS:
            raise ValueError(
                f"the color of {name!r} has {field!r}; it takes {', '.join(_FIELDS)}"
            )
        if (key := fields.pop("color", None)) not in (None, -1):
            return str(key), fields
        if any(value is not None for value in fields.values()):
            return None, fields
    return None, {}


def key_of(name: str, param: paddle.Tensor, group: Group) -> str | None:
    return _fields_of(name, param, group)[0]


def names_group(name: str, param: paddle.Tensor, group: Group) -> bool:
    _, fields = _fields_of(name, param, group)
    return bool(fields.get("group") or fields.get("broadcast_group"))


def is_in_fleet(optimizer: object) -> bool:
    """Whether fleet.distributed_optimizer has it, and syncs before each step."""
    return getattr(fleet.fleet, "user_defined_optimizer", None) is optimizer


def has_segments() -> bool:
    hcg = getattr(fleet.fleet, "_hcg", None)
    return bool(hcg and hcg.get_sep_parallel_world_size() > 1)


def join_stages(
    host: Host, colors: Mapping[str, Color]
) -> dict[str, tuple[str, Color]]:
    """All ranks call this. Gives each shared weight's name and color in all stages.

    The pipeline has added up the stages' gradients, so they are replicas as any others.
    """
    own = {color.key: (name, color) for name, color in colors.items() if color.stages}
    by_rank = dict(zip(host.global_ranks, host.all_gather(own), strict=True))
    joined = {}
    for key, (name, color) in own.items():
        ranks, waiting = set[int](), {dist.get_rank()}
        while waiting:
            ranks.add(rank := waiting.pop())
            if key in by_rank.get(rank, ()):
                theirs = by_rank[rank][key][1]
                waiting |= {*theirs.replicas, *theirs.stages} - ranks
        divisor = len(ranks) * (
            color.divisor / len(color.replicas) if color.divisor else 1
        )
        first = by_rank.get(min(ranks), {}).get(key, own[key])
        joined[name] = first[0], Color(key, tuple(sorted(ranks)), divisor, color.stages)
    return joined
