# SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
"""The state as Paddle's flex checkpoints have it.

Paddle saves from the tensors of a sharded_state_dict, and loads by writing into them.
Here they are copies, which the optimizer loads back if they have been written.
"""

import math
import weakref
from collections import defaultdict
from collections.abc import Mapping, Sequence

import paddle
from paddle.distributed import ShardedWeight

from dtopt.diagnostics import Error
from dtopt.optimizer.library import is_divided
from dtopt.optimizer.specs import Ranks
from dtopt.optimizer.state import State
from dtopt.optimizer.step import Step

from . import state
from .framework import checksums
from .members import Member
from .slices import Slicing

Weights = Mapping[str, ShardedWeight]

# Paddle has these too, and keeps no count for them but the powers of Adam's betas.
_UNCOUNTED = ("sgd", "momentum", "adamw", "lamb", "muon")


def share_of(step: Step, members: Sequence[Member]) -> list[Member]:
    """This rank's share. Largest first, each goes to the least loaded replica."""
    slots, own = step.slots, []
    loads: dict[Ranks, dict[int, int]] = defaultdict(lambda: defaultdict(int))
    sizes = {m: int(m.param.size) * len(slots[m.param].state) for m in members}
    ordered = sorted(members, key=lambda m: (-sizes[m], slots[m.param].live.index))
    for member in (stateful := [member for member in ordered if sizes[member]]):
        replicas = slots[member.param].replicas
        holder = min(replicas, key=loads[replicas].__getitem__)
        loads[replicas][holder] += sizes[member]
        if holder == step.host.rank:
            own.append(member)
    # A rank needs something by which to notice a load. Paddle saves duplicates once.
    return own or stateful[-1:]


def find_keys(members: Sequence[Member], model: Weights) -> dict[Member, str]:
    """A tied weight has the first of its keys."""
    keys: dict[str, str] = {}
    for key in sorted(model):
        if not isinstance(model[key], ShardedWeight):
            raise TypeError(
                f"{key!r} is not a ShardedWeight; give it model.sharded_state_dict()"
            )
        keys.setdefault(model[key].local_tensor.name, key)
    named = state.by_name(members)
    for name in sorted(named.keys() - keys.keys()):
        raise Error(f"the model's sharded_state_dict lacks {named[name].name!r}")
    return {member: keys[name] for name, member in named.items()}


class ExportedState:
    """Copies of some parameters' whole states, laid out as the model's weights are."""

    def __init__(
        self, states: Mapping[Member, State], keys: Mapping[Member, str], model: Weights
    ) -> None:
        self._entries: dict[Member, dict[str, tuple[ShardedWeight, list[int]]]] = {}
        for member, whole in states.items():
            named = state.to_accumulators(member, whole)
            rule, dtype = member.keys["rule"], member.keys["state_dtype"]
            if rule in _UNCOUNTED and dtype is None:
                del named["step"]
            if "master" in whole:
                named["master"] = whole["master"]
            key = keys[member]
            self._entries[member] = {
                name: (_wrap(key, name, tensor, member, model[key]), tensor.shape)
                for name, tensor in named.items()
            }
        self.weights = {
            weight.key: weight
            for entries in self._entries.values()
            for weight, _ in entries.values()
        }
        self._checksums = self._sum()

    def _sum(self) -> list[int]:
        return checksums([weight.local_tensor for weight in self.weights.values()])

    @property
    def is_written(self) -> bool:
        return self._sum() != self._checksums

    def read(self) -> dict[Member, State]:
        return {
            member: state.from_accumulators(
                member,
                {
                    name: weight.local_tensor.reshape(shape)
                    for name, (weight, shape) in entries.items()
                },
            )
            for member, entries in self._entries.items()
        }


class ExpiredState:
    """Notices a load into an export that a step has outdated, while that is kept."""

    def __init__(self, exported: ExportedState | None = None) -> None:
        weights = list(exported.weights.values()) if exported else []
        # A load changes all of them, so the smallest will do.
        weights.sort(key=lambda weight: math.prod(weight.local_shape))
        self._watched = [
            (weakref.ref(weight), checksums([weight.local_tensor]))
            for weight in weights[:4]
        ]

    def refuse_load(self) -> None:
        for reference, before in self._watched:
            if (weight := reference()) and checksums([weight.local_tensor]) != before:
                self._watched = []
                raise Error(
                    "state was loaded into a sharded_state_dict from before the last "
                    "step or save, and has not reached the optimizer; call "
                    "sharded_state_dict again, and load into that"
                )


def _wrap(
    key: str, name: str, tensor: paddle.Tensor, member: Member, like: ShardedWeight
) -> ShardedWeight:
    key, shape = f"{key}.{'w' if name == 'master' else name}_0", tuple(tensor.shape)
    if name not in ("step", *state.POWERS):
        known = {theirs: own for own, theirs in state.accumulators_of(member).items()}
        slicing = member.slicing
        if slicing and not is_divided(member.states(), known.get(name, name)):
            return _wrap_small(key, tensor, member, slicing)
        if shape == tuple(member.param.shape):
            # A model may show a stack of experts as one matrix.
            local = tensor.reshape(like.local_shape)
            return ShardedWeight(
                key, local, like.local_shape, like.global_shape, like.global_offset
            )
        if tuple(like.local_shape) != tuple(like.global_shape):
            # It belongs to this slice, and fits no other.
            key += f"@{list(like.global_offset)}{list(like.local_shape)}"
    shape = shape or (1,)
    return ShardedWeight(key, tensor.reshape(shape), shape, shape, (0,) * len(shape))


def _wrap_small(
    key: str, tensor: paddle.Tensor, member: Member, slicing: Slicing
) -> ShardedWeight:
    """Each slice has all of such a state, or all that belongs to its layers."""
    shape = whole = tuple(tensor.shape) or (1,)
    offset = [0] * len(shape)
    if slicing.axis == 0 and member.spec(multi_precision=False).layers:
        whole, offset[0] = slicing.whole(shape), slicing.position * shape[0]
    return ShardedWeight(key, tensor.reshape(shape), shape, whole, tuple(offset))
