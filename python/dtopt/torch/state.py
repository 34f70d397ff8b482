# SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
"""A parameter's whole state, as PyTorch's optimizers keep it."""

from dataclasses import replace

import torch

from dtopt.diagnostics import Error
from dtopt.optimizer.checks import check_state, check_steps
from dtopt.optimizer.library import reads_step
from dtopt.optimizer.state import State, StateSpec

from . import options
from .formulas import formula_of
from .options import Group
from .placed_state import PlacedState
from .placements import is_dtensor, whole_of


def spec_of(name: str, param: torch.Tensor, group: Group) -> StateSpec:
    placed = PlacedState(name, param, group)
    return StateSpec(replace(placed.spec, shape=placed.shard), placed.shapes)


def to_saved(state: State) -> dict[str, torch.Tensor]:
    # As PyTorch's optimizers keep it, while that is exact.
    exact = torch.float32 if state["step"] <= 2**24 else torch.float64
    return {**state, "step": torch.tensor(state["step"], dtype=exact, device="cpu")}


def with_count(state: State, group: Group) -> State:
    """Some optimizers count the steps in the group."""
    return {"step": group["step"], **state} if state and "step" in group else state


def _is_nonzero(tensors: State) -> bool:
    """Whether any state is nonzero. A DTensor counts as such, so that shards agree."""
    return any(
        is_dtensor(t) or t.any() for key, t in tensors.items() if key != "master"
    )


def from_saved(state: State, placed: PlacedState | None = None) -> State:
    """A copy on the CPU of a checked state, or of this rank's shard of it."""
    tensors = {k: v for k, v in state.items() if k != "step" and v is not None}
    # A rule that needs no count asks only whether it has taken a step.
    count = int(
        whole_of(state["step"])
        if "step" in state
        else "momentum_buffer" in tensors or _is_nonzero(tensors)
    )
    tensors = placed.to_local(tensors) if placed else tensors
    if not count and not _is_nonzero(tensors):
        return {}
    copies = {k: v.detach().to("cpu", copy=True) for k, v in tensors.items()}
    return {"step": count, **copies}


def check(name: str, param: torch.Tensor, group: Group, state: State) -> None:
    tensors = {k: v for k, v in state.items() if k != "step" and v is not None}
    if tensors:
        formula = formula_of(group, options.describe_param(name, param, group))
        check_state(name, param.shape, formula.state_shapes, tensors)
        if "step" not in state and reads_step(formula.rule) and _is_nonzero(tensors):
            raise Error(
                f"the state of {name!r} has no 'step', which its rule needs; add the "
                "number of steps that it has taken"
            )
    check_steps(name, float(state.get("step", 0)))
