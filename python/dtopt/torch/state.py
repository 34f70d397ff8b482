"""Moves optimizer state between the ranks' pieces and whole tensors.

A parameter's whole state is a dict as PyTorch's optimizers keep it: `step`, the rule's
tensors, and `master` if there is a master copy.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import torch

from ..diagnostics import Error
from ..optimizer.checks import check_steps
from .step import Step
from .views import Slot

State = Mapping[str, Any]

_TYPES = {"f32": (torch.float32, torch.int32), "f64": (torch.float64, torch.int64)}


def state_dtype(slot: Slot) -> torch.dtype:
    return _TYPES[slot.live.state_dtype][0]


def _as_tensor(count: int) -> torch.Tensor:
    """As PyTorch's optimizers keep it, while that is exact."""
    dtype = torch.float32 if count <= 2**24 else torch.float64
    return torch.tensor(count, dtype=dtype, device="cpu")


def gather(step: Step) -> dict[torch.Tensor, dict[str, torch.Tensor]]:
    """All ranks call this. Each gets the state of its parameters, on the CPU."""
    with step.on_stream(), step.views.showing_values():
        counts = zip(step.slots, step.engine.step_counts(), strict=True)
        states = {slot.param: {"step": _as_tensor(count)} for slot, count in counts}
        for slot, group in step.engine.in_shared_order(step.slots):
            dtype, bits = _TYPES[slot.live.state_dtype]
            for key in slot.live.state_names:
                whole = torch.zeros_like(slot.data, dtype=dtype)
                for piece in slot.pieces:
                    whole.view(-1)[piece.elements] = piece.state[key]
                # A sum of integers with one term keeps every bit.
                if group and whole.numel():
                    group.allreduce([whole.view(-1).view(bits)]).wait()
                states[slot.param][key] = whole.cpu()
    return states


def check(
    name: str, param: torch.Tensor, rule_state: Sequence[str], state: State
) -> None:
    """A parameter that has never been stepped may have no state at all."""
    tensors = {k: v for k, v in state.items() if k != "step" and v is not None}
    for key, value in tensors.items():
        if key not in (*rule_state, "master"):
            raise Error(f"the state of {name!r} has {key!r}, which its rule has not")
        if not isinstance(value, torch.Tensor) or value.shape != param.shape:
            raise Error(
                f"{key} of {name!r} should have the shape {tuple(param.shape)}, and "
                f"has {tuple(getattr(value, 'shape', ()))}"
            )
    for key in rule_state:
        if tensors and key not in tensors:
            raise Error(f"the state of {name!r} lacks {key!r}")
    check_steps(name, float(state.get("step", 0)))


def scatter(step: Step, states: Mapping[torch.Tensor, State]) -> None:
    """Each rank takes its pieces of states that have been checked. Others stay."""
    with step.on_stream():
        counts = step.engine.step_counts()
        for index, slot in enumerate(step.slots):
            if (state := states.get(slot.param)) is None:
                continue
            # PyTorch counts no steps for SGD, which asks only whether it has taken one.
            has_begun = state.get("momentum_buffer") is not None
            counts[index] = int(state.get("step", has_begun))
            for piece in slot.pieces:
                for key, own in piece.state.items():
                    whole = state.get(key, slot.param if key == "master" else None)
                    if whole is None:
                        own.zero_()
                    else:
                        own.copy_(whole.detach().reshape(-1)[piece.elements])
        step.engine.set_step_counts(counts)
    # The model may be loaded before or after its optimizer.
    step.views.distrust_masters()
