# SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
"""Moves optimizer state between the ranks' pieces and whole tensors.

A parameter's whole state has its `step` count, the rule's tensors by the runtime's
names, and `master` if there is a master copy. Those have the compute type, however they
are kept. It is empty before the first step. Of a sharded parameter, "whole" means all
of this rank's shard.
"""

from collections.abc import Container, Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np

from dtopt.diagnostics import Error

from . import halves
from .framework import Framework, Tensor
from .slots import Slot
from .specs import ParamSpec, Shapes
from .step import Step

State = Mapping[str, Any]


class StateSpec(NamedTuple):
    """What a parameter's whole state is made of."""

    param: ParamSpec
    of_rule: Shapes

    @property
    def shapes(self) -> Shapes:
        master = {"master": self.param.shape} if self.param.has_master else {}
        return {**self.of_rule, **master}


def _compute_type(item_size: int) -> np.dtype[Any]:
    return np.dtype(np.float64 if item_size == 8 else np.float32)


def _widen(step: Step, slot: Slot, key: str, kept: halves.Array) -> Tensor:
    framework, dtype = step.framework, slot.live.states[key].dtype
    if dtype == "bf16":
        kept = halves.widen(kept).astype(_compute_type(slot.item_size), copy=False)
    elif dtype == "i16":
        # The model may have been cast since the last step.
        is_same = framework.metadata_of(slot.param) == slot.metadata
        now = framework.local_of(slot.param)
        with step.on_stream():
            if is_same or slot.is_hosted:
                value = framework.to_numpy(framework.copy_to_cpu(now, slot.dtype))
            else:
                value = framework.to_numpy(slot.data)
        # A resized parameter has lost the upper halves, and its state is refused later.
        upper = value if value.size == kept.size else np.zeros(kept.size, np.uint16)
        kept = halves.join_master(upper, kept)
    shape = step.described.state_shapes[slot.param].get(key, slot.live.shard.shape)
    return framework.from_numpy(kept.reshape(shape))


def fetch(step: Step, known: Container[Tensor]) -> dict[Tensor, State]:
    """A rank may call this alone. It gives all state but `known`'s, on the CPU."""
    is_fresh = step.shards.is_fresh
    if is_fresh and not step.hosted.is_written:
        return {}
    with step.on_stream():
        counts = dict(zip(step.slots, step.engine.step_counts(), strict=True))
    slots = step.hosted.placed if is_fresh else list(step.slots.values())
    slots = [slot for slot in slots if slot.param not in known]
    wholes = step.shards.fetch([slot.live for slot in slots])
    return {
        slot.param: {"step": counts[slot.param]}
        | {key: _widen(step, slot, key, whole.pop(key)) for key in list(whole)}
        for slot, whole in zip(slots, wholes, strict=True)
    }


def complete(
    framework: Framework, param: Tensor, spec: StateSpec, state: State, *, copies: bool
) -> State:
    """The state with exactly the tensors of `spec`. Missing ones are zero."""
    param, dtype = framework.local_of(param), _compute_type(param.element_size())
    whole = {"step": state.get("step", 0)}
    for key, shape in spec.shapes.items():
        tensor = known = state.get(key)
        if known is None or copies or known.element_size() != dtype.itemsize:
            zeros = np.zeros(shape if known is None else known.shape, dtype)
            tensor = framework.from_numpy(zeros)
            if known is not None:
                framework.write(tensor, known)
        whole[key] = tensor
    if "master" not in whole or whole["master"].shape != param.shape:
        return whole
    if spec.param.has_half_master:
        value = framework.to_numpy(param)
        lower = halves.lower_half(framework.to_numpy(whole["master"]), value)
        joined = halves.join_master(value, lower).reshape(param.shape)
        return whole | {"master": framework.from_numpy(joined)}
    master = framework.merge_writes(whole["master"], framework.copy_to_cpu(param))
    return whole | {"master": master}


def check_fit(name: str, param: Tensor, shapes: Shapes, state: State) -> None:
    """`param` is what this rank holds."""
    for key, shape in {**shapes, "master": tuple(param.shape)}.items():
        if key in state and tuple(state[key].shape) != shape:
            raise Error(
                f"{name!r} has become {list(param.shape)}, and its state is "
                f"{list(state[key].shape)}; resize a model before making its "
                "optimizer, or load state of the new shape"
            )


def read_run(framework: Framework, slot: Slot, key: str, first: int) -> Tensor:
    """A copy on the CPU of one of this rank's runs, in the compute type."""
    run = slot.state[key][first]
    if key == "master" and slot.has_half_master:
        value = framework.to_numpy(slot.values_at(first, run))
        lower = framework.to_numpy(run).view(np.int16)
        return framework.from_numpy(halves.join_master(value, lower))
    copy = framework.from_numpy(np.empty(run.shape, _compute_type(slot.item_size)))
    framework.write(copy, run)
    return copy


def write_run(
    framework: Framework, slot: Slot, key: str, first: int, value: Tensor
) -> None:
    run = slot.state[key][first]
    if key == "master" and slot.has_half_master:
        master = framework.from_numpy(np.empty(run.shape, np.float32))
        framework.write(master, value)
        upper = framework.to_numpy(slot.values_at(first, run))
        lower = halves.lower_half(framework.to_numpy(master), upper)
        value = framework.from_numpy(lower)
    framework.write(run, value)


def scatter(step: Step, states: Iterable[tuple[Tensor, State]]) -> None:
    """Each rank takes its pieces of these parameters' states."""
    counts = dict(zip(step.slots, step.engine.step_counts(), strict=True))
    for param, state in states:
        counts[param], slot = state.get("step", 0), step.slots[param]
        for key, runs in slot.state.items():
            for first, run in runs.items():
                if key in state:
                    value = state[key].reshape([-1])[first : first + run.shape[0]]
                    write_run(step.framework, slot, key, first, value)
                else:
                    # The step refills a master copy of zeros from its parameter.
                    run.zero_()
    step.engine.set_step_counts(list(counts.values()))
