"""Moves optimizer state between the ranks' pieces and Paddle's state_dict."""

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import paddle
from paddle.base import core

from ..diagnostics import Error
from ..optimizer.checks import check_steps
from .slots import Slot, assign
from .step import Member, Step

_MASTERS = "master_weights"
_TYPES = {"f32": "float32", "f64": "float64"}
# Paddle's names for each rule's state.
_ACCUMULATORS = {
    "adamw": {
        "exp_avg": "moment1",
        "exp_avg_sq": "moment2",
        "max_exp_avg_sq": "moment2_max",
    },
    "momentum": {"momentum_buffer": "velocity"},
    "muon": {"momentum_buffer": "moment1"},
    "sgd": {},
}
# Paddle numbers the keys, so a second optimizer in a process has other numbers.
_KEY = re.compile(
    r"(.*?)(?:_fp32_master_\d+)?_(moment1|moment2|moment2_max|velocity|beta[12]_pow_acc|step)_\d+",
    re.DOTALL,
)


@dataclass
class State:
    """A parameter's whole tensors on the CPU, by the runtime's names."""

    steps: int = 0
    tensors: dict[str, paddle.Tensor] = field(default_factory=dict)


def gather(step: Step) -> dict[Member, State]:
    """All ranks call this. Each gets the state of its parameters."""
    states = dict(zip(step.slots, map(State, step.engine.step_counts()), strict=True))
    for slot, replicas in step.engine.in_shared_order(step.slots):
        for key in slot.live.state_names:
            # Adding a negative zero keeps every number as it is.
            whole = paddle.full([slot.data.size], -0.0, _TYPES[slot.live.state_dtype])
            whole = whole.to(step.host.place)
            for elements, own in slot.pieces:
                whole[elements] = own[key]
            if replicas and whole.size:
                replicas.all_reduce(whole, core.ReduceOp.SUM, True).wait()
            states[slot].tensors[key] = whole.reshape(slot.data.shape).cpu()
    return dict(zip(step.members, states.values(), strict=True))


def scatter(step: Step, states: Mapping[Member, State]) -> None:
    """Each rank takes its pieces. What is missing starts afresh."""
    found = [states.get(member, State()) for member in step.members]
    for slot, state in zip(step.slots, found, strict=True):
        for elements, pieces in slot.pieces:
            for key, own in pieces.items():
                whole = state.tensors.get(key, slot.data if key == "master" else None)
                if whole is None:
                    own.zero_()
                else:
                    assign(own, whole.reshape([-1])[elements])
    step.engine.set_step_counts([state.steps for state in found])


def to_state_dict(states: Mapping[Member, State]) -> dict[str, Any]:
    """The keys of Paddle's own optimizers, and the exact counts of steps."""
    result: dict[str, Any] = {}
    for member, state in states.items():
        name = stem = member.param.name
        if "master" in state.tensors:
            result.setdefault(_MASTERS, {})[name] = state.tensors["master"]
            stem += "_fp32_master_0"
        named = {
            accumulator: state.tensors[key]
            for key, accumulator in _ACCUMULATORS[member.group["rule"]].items()
            if key in state.tensors
        }
        for beta in ("beta1", "beta2") if "moment2" in named else ():
            power = float(member.group[beta]) ** (state.steps + 1)
            named[f"{beta}_pow_acc"] = _on_cpu([power], named["moment2"].dtype)
        named["step"] = _on_cpu([state.steps], "int64")
        for accumulator, tensor in named.items():
            # Paddle's optimizers find a loaded master copy's state through its name.
            tensor.name = f"{stem}_{accumulator}_0"
            result[tensor.name] = tensor
        if "master" in state.tensors:
            state.tensors["master"].name = stem
    return result


def sort_entries(
    given: Mapping[str, Any], members: Sequence[Member]
) -> dict[Member, dict[str, Any]]:
    """A state_dict's accumulators, for each member that has any."""
    by_name = check_keyed(members)
    found: dict[str, dict[str, Any]] = {}
    for key, value in given.items():
        if parts := _KEY.fullmatch(key):
            found.setdefault(parts[1], {})[parts[2]] = value
        elif key == _MASTERS:
            for name, master in value.items():
                found.setdefault(name, {})["master"] = master
        elif key not in ("LR_Scheduler", "StructuredToParameterName@@"):
            raise Error(f"the state_dict has {key!r}, which is no optimizer's state")
    for name in found.keys() - by_name.keys():
        raise Error(f"the state_dict has {name!r}, which this optimizer has not")
    return {by_name[name]: entries for name, entries in found.items()}


def check_keyed(members: Sequence[Member]) -> dict[str, Member]:
    """Paddle's keys have `param.name`, whatever names the optimizer was given."""
    by_name: dict[str, Member] = {}
    for member in members:
        if (other := by_name.setdefault(member.param.name, member)) is not member:
            raise Error(
                f"{other.name!r} and {member.name!r} both have the param.name "
                f"{member.param.name!r}, which a state_dict's keys cannot tell apart; "
                "rename one, or use save()"
            )
    return by_name


def from_entries(
    step: Step, entries: Mapping[Member, dict[str, Any]]
) -> dict[Member, State]:
    return {
        member: _read(member, slot, entries.get(member, {}))
        for member, slot in zip(step.members, step.slots, strict=True)
    }


def _read(member: Member, slot: Slot, given: dict[str, Any]) -> State:
    """Paddle keeps nothing for a parameter that has never had a gradient."""
    name, rule = member.param.name, member.group["rule"]
    keys = {a: k for k, a in _ACCUMULATORS[rule].items() if k in slot.live.state_names}
    counters = {
        "step",
        *(("beta1_pow_acc", "beta2_pow_acc") if rule == "adamw" else ()),
    }
    for accumulator in given.keys() - {*keys, *counters, "master"}:
        raise Error(f"the state of {name!r} has {accumulator}, which {rule} has not")
    for accumulator in keys.keys() - given.keys() if given else ():
        raise Error(f"the state of {name!r} lacks {accumulator}")
    state = State(_count_steps(member, given) if given else 0)
    for accumulator, key in (keys | {"master": "master"}).items():
        if accumulator not in given:
            continue
        tensor = state.tensors[key] = _on_cpu(given[accumulator])
        if list(tensor.shape) != list(slot.data.shape):
            raise Error(
                f"{accumulator} of {name!r} should have the shape "
                f"{list(slot.data.shape)}, and has {list(tensor.shape)}"
            )
    return state


def _count_steps(member: Member, given: Mapping[str, Any]) -> int:
    """Paddle's AdamW keeps only the powers of its betas, for the step to come."""
    steps = 1.0
    if "step" in given:
        steps = float(_on_cpu(given["step"]).item())
    elif member.group["rule"] == "adamw":
        beta, key = max(
            (float(member.group[b]), f"{b}_pow_acc") for b in ("beta1", "beta2")
        )
        if key not in given:
            raise Error(f"the state of {member.param.name!r} lacks {key}")
        stored = _on_cpu(given[key])
        # Paddle multiplies by a beta that it has rounded to f32.
        beta = _on_cpu(beta, "float32").item()
        if beta > 0:
            steps = math.log(max(stored.item(), 1e-45), beta) - 1
    check_steps(member.param.name, steps + 0.5)
    return round(steps)


def _on_cpu(value: object, dtype: object = None) -> paddle.Tensor:
    if isinstance(value, paddle.Tensor):
        return value.cpu()
    return paddle.to_tensor(value, dtype, paddle.CPUPlace())
