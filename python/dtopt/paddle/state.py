# SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
"""Translates between parameters' whole states and Paddle's state_dict."""

import math
import re
from collections.abc import Mapping, Sequence
from typing import Any

import paddle
from paddle.optimizer.lr import LRScheduler

from dtopt.diagnostics import Error
from dtopt.optimizer.checks import check_state, check_steps
from dtopt.optimizer.state import State, StateSpec

from .members import Member

_MASTERS, _SCHEDULER = "master_weights", "LR_Scheduler"
POWERS = ("beta1_pow_acc", "beta2_pow_acc")
# Paddle's names for the library's state.
_ACCUMULATORS = {
    "exp_avg": "moment1",
    "exp_avg_sq": "moment2",
    "max_exp_avg_sq": "moment2_max",
    "momentum_buffer": "moment1",
}
# Paddle numbers the keys, so a second optimizer in a process has other numbers.
_NUMBER, _OF_MASTER = re.compile(r"_\d+\Z"), re.compile(r"_fp32_master_\d+(?=_)")
_STOCK_KEY = re.compile(
    r"(.*?)_(moment1|moment2|moment2_max|velocity|beta[12]_pow_acc|step)", re.DOTALL
)


def of_scheduler(rate: object) -> dict[str, Any]:
    return {_SCHEDULER: rate.state_dict()} if isinstance(rate, LRScheduler) else {}


def set_scheduler(rate: object, saved: Mapping[str, Any]) -> None:
    if isinstance(rate, LRScheduler) and saved.get(_SCHEDULER):
        rate.set_state_dict(saved[_SCHEDULER])


def spec_of(member: Member, multi_precision: bool) -> StateSpec:
    return StateSpec(member.spec(multi_precision), member.state_shapes())


def accumulators_of(member: Member) -> dict[str, str]:
    rule = member.keys["rule"]
    known = _ACCUMULATORS if isinstance(rule, str) else {}
    if rule == "momentum":
        known = {"momentum_buffer": "velocity"}
    return {key: known.get(key, key) for key in member.state_shapes()}


def _powers(member: Member) -> tuple[str, ...]:
    return POWERS if member.keys["rule"] in ("adamw", "lamb") else ()


def to_accumulators(member: Member, state: State) -> dict[str, paddle.Tensor]:
    """By Paddle's names, with the exact count as "step", but without the master."""
    named = {known: state[key] for key, known in accumulators_of(member).items()}
    for key in _powers(member):
        power = float(member.keys[key[:5]]) ** (state["step"] + 1)
        named[key] = _on_cpu([power], named["moment2"].dtype)
    return named | {"step": _on_cpu([state["step"]], "int64")}


def to_state_dict(states: Mapping[Member, State]) -> dict[str, Any]:
    """The keys of Paddle's own optimizers, and the exact counts of steps."""
    by_name(list(states))
    result: dict[str, Any] = {}
    for member, state in states.items():
        name = stem = member.param.name
        if "master" in state:
            master = result.setdefault(_MASTERS, {})[name] = state["master"]
            # Paddle's optimizers, but for Muon, find its state through this name.
            master.name = f"{name}_fp32_master_0"
            stem = master.name if member.route is None else name
        for accumulator, tensor in to_accumulators(member, state).items():
            tensor.name = f"{stem}_{accumulator}_0"
            result[tensor.name] = tensor
    return result


def from_state_dict(
    given: Mapping[str, Any], members: Sequence[Member]
) -> dict[Member, State]:
    """Paddle keeps nothing for a parameter that has never had a gradient."""
    named = by_name(members)
    expected = {
        f"{name}_{accumulator}": (name, accumulator)
        for name, member in named.items()
        for accumulator in accumulators_of(member).values()
    }
    found: dict[str, dict[str, Any]] = {}
    for key, value in given.items():
        if key == _MASTERS:
            for name, master in value.items():
                found.setdefault(name, {})["master"] = master
        elif key not in (_SCHEDULER, "StructuredToParameterName@@"):
            name, accumulator = _split_key(key, expected, named)
            found.setdefault(name, {})[accumulator] = value
    for name in found.keys() - named.keys():
        raise Error(f"the state_dict has {name!r}, which this optimizer has not")
    takes_runs = not is_own(given)
    return {
        named[name]: from_accumulators(named[name], entries, takes_runs=takes_runs)
        for name, entries in found.items()
    }


def _split_key(
    key: str, expected: Mapping[str, tuple[str, str]], named: Mapping[str, Member]
) -> tuple[str, str]:
    """Into a parameter's name and that of its state."""
    if _NUMBER.search(key):
        plain = _OF_MASTER.sub("", _NUMBER.sub("", key))
        if plain in expected:
            return expected[plain]
        if parts := _STOCK_KEY.fullmatch(plain):
            return parts[1], parts[2]
        if names := [name for name in named if plain.startswith(f"{name}_")]:
            name = max(names, key=len)
            return name, plain[len(name) + 1 :]
    raise Error(f"the state_dict has {key!r}, which is not an optimizer's state")


def is_own(given: Mapping[str, Any]) -> bool:
    """Whether dtopt made this state_dict, which is then no share of a larger one."""
    return any(key.endswith("_step_0") for key in given)


def by_name(members: Sequence[Member]) -> dict[str, Member]:
    """Paddle's keys have `param.name`, whatever names the optimizer was given."""
    named: dict[str, Member] = {}
    for member in members:
        if (other := named.setdefault(member.param.name, member)) is not member:
            raise Error(
                f"{other.name!r} and {member.name!r} both have the param.name "
                f"{member.param.name!r}, which a state_dict's keys cannot tell apart; "
                "rename one, or use save()"
            )
    return named


def from_accumulators(
    member: Member, given: Mapping[str, Any], *, takes_runs: bool = False
) -> State:
    """With `takes_runs`, the tensors may all be one flat run of the parameter."""
    name, shape = member.param.name, tuple(member.param.shape)
    keys = {known: key for key, known in accumulators_of(member).items()}
    shapes = dict(zip(keys, member.state_shapes().values(), strict=True))
    counts = ("step", *_powers(member))
    tensors = {k: _on_cpu(v) for k, v in given.items() if k not in counts}
    if keys and not tensors:
        raise Error(f"the state of {name!r} has only its counts")
    found = {tuple(tensor.shape) for tensor in tensors.values()}
    is_run = [len(one) for one in found] == [1] and {*shapes.values()} <= {shape}
    if takes_runs and is_run:
        [shape] = found
        shapes = dict.fromkeys(shapes, shape)
    check_state(name, shape, shapes, tensors)
    renamed = {keys.get(key, key): tensor for key, tensor in tensors.items()}
    return {"step": _count_steps(member, given), **renamed}


def _count_steps(member: Member, given: Mapping[str, Any]) -> int:
    """Paddle's AdamW keeps only the powers of its betas, for the step to come."""
    steps = 1.0
    if "step" in given:
        steps = float(_on_cpu(given["step"]).item())
    elif powers := _powers(member):
        beta, key = max((float(member.keys[key[:5]]), key) for key in powers)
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
