# SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
"""The desync checks that run before a step, clip, save or load changes anything."""

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from dtopt.diagnostics import Error

from .desync import Fingerprints, find_desyncs, refuse_difference
from .framework import Framework, Tensor
from .replicas import Replicated
from .state import State
from .step import Step

_SETTINGS = (
    "{key} is {a} on rank {first} and {b} on rank {other}, but replicas share one "
    "update; give them the same, and give a scheduler a metric that is averaged over "
    "the ranks"
)
WEIGHTS = (
    "{name!r} differs between rank {first} and rank {other}, which share one update of "
    "it; load, initialize or write it alike on all replicas. A layer that writes its "
    "weight from its input, as an embedding does with max_norm, cannot be sharded"
)
GRADIENTS = (
    "the gradient of {name!r} differs between rank {first} and rank {other}, though "
    "the wrapper should have averaged it. Call the wrapper, not the model in it; run "
    "the last backward pass outside no_sync(); wrap the model anew after unfreezing; "
    "and change gradients alike on all ranks, which clipping does only if the wrapper "
    "has all parameters"
)
SPREAD = (
    "the gradient of {name!r} differs between rank {first} and rank {other}, though "
    "its placements say that they are replicas, which divide the work on it. Run the "
    "last backward pass with the gradients' sync on"
)
_STATE = (
    "the state of {key!r} was loaded or deleted differently on rank {first} and rank "
    "{other}, which each keep a part of it; load the same state_dict on all replicas"
)


class LocalChanges(NamedTuple):
    """What a script has done to gradients that are still each rank's own."""

    in_place: Sequence[str]
    """The names of the gradients that autograd has seen changed in place."""
    fingerprints: Fingerprints
    """Of the other changed gradients, which are harmless if replicas agree."""
    find_unequal: Callable[[], str | None]
    """All ranks call it if those differ. It names a gradient whose change matters."""


def changed_gradient(framework: Framework, name: str) -> str:
    return (
        f"the gradient of {name!r} was changed after the backward pass, as by "
        "clip_grad_norm_, but until the step it is only this rank's own. Wrap the "
        f"model in {framework.WRAPPER}, or clip with {framework.HOW_TO_CLIP}. If each "
        "rank is meant to change its own gradient, make the optimizer with "
        "local_gradients=True"
    )


def _fingerprint_numbers(step: Step, numbers: Mapping[str, float]) -> Fingerprints:
    return {range(step.host.world_size): dict(numbers)}


def _fingerprint_states(step: Step, states: Mapping[Tensor, State]) -> Fingerprints:
    def digest(state: State) -> int:
        tensors = [value for key, value in sorted(state.items()) if key != "step"]
        return hash((state.get("step", 0), *step.framework.checksums(tensors)))

    return step.engine.fingerprint_params(
        (number, digest(states[param]))
        for number, param in enumerate(step.slots if states else ())
        if param in states and (states[param] or not step.shards.is_fresh)
    )


def before_clipping(step: Step, max_norm: float) -> None:
    fingerprints = _fingerprint_numbers(step, {"max_norm": max_norm})
    if find_desyncs(step.host, "clip_grad_norm_", {"settings": fingerprints}):
        refuse_difference(step.host, fingerprints, _SETTINGS)


def before_flush(step: Step, call: str, loaded: Mapping[Tensor, State]) -> bool:
    """It says whether any rank has loaded state that the step has room for."""
    states = _fingerprint_states(step, loaded)
    is_pending = any(param in step.slots for param in loaded)
    found = find_desyncs(step.host, call, {"state": states, "pending": is_pending})
    if "state" in found:
        refuse_difference(step.host, states, _STATE)
    return "pending" in found


def before_saving(step: Step) -> None:
    """Each rank is about to write its part of what the buckets hold."""
    if find_desyncs(step.host, "save", {"weights": step.compared.of_weights({})}):
        step.replicas.refuse_unequal(step.compared.weights, WEIGHTS)


def before_step(
    step: Step,
    *,
    changes: LocalChanges,
    loaded: Mapping[Tensor, State],
    buffers: Sequence[Replicated],
    numbers: Mapping[str, float],
    problem: str | None,
    flags: Mapping[str, bool],
    reads_tensors: bool,
) -> set[str]:
    """Raises on all ranks, or broadcasts `buffers` and gives the flags set on any.

    `reads_tensors` is the same on all ranks. Without it, no device tensor is read.
    """
    host = step.host
    if changes.in_place and not problem:
        problem = changed_gradient(step.framework, changes.in_place[0])
    fingerprints = {}
    if host.world_size > 1:
        fingerprints = {
            "settings": step.engine.fingerprint_settings(),
            "numbers": _fingerprint_numbers(step, numbers),
            "changes": changes.fingerprints,
            "state": _fingerprint_states(step, loaded),
        }
    if host.world_size > 1 and reads_tensors:
        fingerprints |= {
            "buffers": step.replicas.fingerprint_values(buffers),
            "spread": step.replicas.fingerprint_values(step.spread_gradients),
            "weights": step.compared.of_weights(step.weights.checksums),
            "gradients": step.compared.of_gradients(),
        }
    found = find_desyncs(
        host, "step", {**fingerprints, **flags, "problem": problem is not None}
    )
    if "problem" in found:
        raise Error(next(filter(None, host.all_gather(problem))))
    for topic in "settings", "numbers":
        if topic in found:
            refuse_difference(host, fingerprints[topic], _SETTINGS)
    if "changes" in found and (name := changes.find_unequal()):
        raise Error(changed_gradient(step.framework, name))
    if "state" in found:
        refuse_difference(host, fingerprints["state"], _STATE)
    if "weights" in found:
        step.replicas.refuse_unequal(step.compared.weights, WEIGHTS)
    if "gradients" in found:
        # Processors that differ may round a clipping factor differently.
        step.replicas.refuse_unequal(step.compared.gradients, GRADIENTS, ulps=4)
    if "spread" in found:
        step.replicas.refuse_unequal(step.spread_gradients, SPREAD, ulps=4)
    if "buffers" in found:
        step.replicas.broadcast(buffers)
    return found & flags.keys()
