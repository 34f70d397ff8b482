# SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
"""Hooks each gradient that a backward pass finishes, and finds later changes to it."""

import math
import weakref
from collections.abc import Callable, Container, Iterable, Mapping
from dataclasses import dataclass
from functools import partial
from itertools import compress
from operator import attrgetter, is_, not_
from typing import NamedTuple

import torch
from torch.utils.hooks import RemovableHandle, unserializable_hook

from dtopt import _runtime
from dtopt.optimizer.comparison import LocalChanges
from dtopt.optimizer.desync import find_difference
from dtopt.optimizer.step import Step

from . import unreplicated_gradients
from .checksums import checksums

# Up to here PyTorch would take a norm in one thread, and mostly in its dispatch.
_SMALL_BYTES = 1 << 17
_SAMPLE_SIZE = 64


@dataclass(frozen=True)
class Change:
    is_in_place: bool
    """As far as autograd knows. It misses `.data`, and a GradScaler's unscaling."""
    checksum: int
    """Of the gradient after the change."""
    ratio: float
    """Of its norms after and before. NaN if that is not known."""
    precision: float

    def is_unscaling(self, scale: float) -> bool:
        # After an overflow the step is skipped anyway.
        return not self.is_in_place and not abs(self.ratio * scale - 1) > self.precision


class _Snapshot(NamedTuple):
    param: torch.Tensor
    gradient: torch.Tensor
    version: int
    metadata: object
    norm: torch.Tensor | float | None
    """Any kind of clipping changes it."""
    run: tuple[int, int, bool] | None
    """For a small gradient: its address, its bytes, and that it is contiguous."""
    sample: torch.Tensor | None = None
    """In place of a norm, for which the host would wait on a GPU."""


class GradientSamples(NamedTuple):
    """Of some gradients, after a backward pass and when they were next used."""

    params: list[torch.Tensor]
    sizes: list[int]
    before: torch.Tensor
    after: torch.Tensor


def sample_of(tensor: torch.Tensor) -> torch.Tensor:
    """An odd stride hits all columns of most matrices."""
    stride = tensor.numel() // _SAMPLE_SIZE | 1
    return tensor.detach().reshape(-1)[::stride]


def _is_small(gradient: torch.Tensor) -> bool:
    return (
        type(gradient) is torch.Tensor
        and gradient.dtype is torch.float32
        and gradient.is_cpu
        and gradient.layout is torch.strided
        and gradient.nbytes <= _SMALL_BYTES
        and gradient.data_ptr() != 0
    )


def _snapshot_of(param: torch.Tensor, takes_norm: bool) -> _Snapshot:
    gradient = param.grad
    norm = _norm_of(gradient) if takes_norm else None
    run = None
    if isinstance(norm, float) and gradient.is_contiguous():
        run = gradient.data_ptr(), gradient.nbytes, True
    metadata = gradient.dtype, gradient.device
    return _Snapshot(param, gradient, gradient._version, metadata, norm, run)


def _are_unchanged(snapshots: list[_Snapshot]) -> bool:
    """For snapshots that have a `run`. It loops in C, as there may be thousands."""
    params, gradients, versions, _, norms, runs, _ = zip(*snapshots, strict=True)
    addresses = list(map(torch.Tensor.data_ptr, gradients))
    sizes = list(map(attrgetter("nbytes"), gradients))
    are_dense = map(torch.Tensor.is_contiguous, gradients)
    return (
        all(map(is_, map(attrgetter("grad"), params), gradients))
        and tuple(map(attrgetter("_version"), gradients)) == versions
        and tuple(zip(addresses, sizes, are_dense, strict=True)) == runs
        and tuple(_runtime.norms(addresses, sizes)) == norms
    )


def _norm_of(gradient: torch.Tensor) -> torch.Tensor | float:
    if _is_small(gradient):
        dense = gradient.contiguous()
        return _runtime.norms([dense.data_ptr()], [dense.nbytes])[0]
    dense = gradient.detach().to_dense()
    wide = torch.promote_types(dense.dtype, torch.float32)
    return torch.linalg.vector_norm(dense, dtype=wide)


def _find_change(snapshot: _Snapshot) -> Change | None:
    """Zeroing a gradient does not count as a change, nor does a cast of the model."""
    if (gradient := snapshot.param.grad) is None:
        return None
    ratio: float | None = math.inf
    is_same = gradient is snapshot.gradient
    is_in_place = is_same and gradient._version != snapshot.version
    if is_same and not is_in_place:
        if snapshot.norm is None or snapshot.metadata != (
            gradient.dtype,
            gradient.device,
        ):
            return None
        ratio = _ratio_of(float(snapshot.norm), float(_norm_of(gradient)))
    return None if ratio is None else _describe(gradient, is_in_place, ratio)


def _ratio_of(before: float, after: float) -> float | None:
    """Of two norms; None if they show no change."""
    if after == before or math.isnan(before):
        return None
    if not math.isfinite(before):
        return math.nan
    return after / before if before else math.inf


def change_between(
    before: torch.Tensor, after: torch.Tensor, dtype: torch.dtype
) -> Change | None:
    """The change to a gradient of type `dtype`, judged by two samples on the host."""
    ratio = _ratio_of(float(before.double().norm()), float(after.double().norm()))
    return None if ratio is None else _describe(after.to(dtype), False, ratio)


def _describe(gradient: torch.Tensor, is_in_place: bool, ratio: float) -> Change | None:
    if not gradient.any():
        return None
    precision = max(torch.finfo(gradient.dtype).eps, 1e-5)
    return Change(is_in_place, checksums([gradient])[0], ratio, precision)


def to_compare(step: Step, changes: Mapping[torch.Tensor, Change]) -> LocalChanges:
    """Replicas that assign the same gradient get the same update either way."""
    own = [
        (number, slot.name, changes[slot.param])
        for number, slot in enumerate(step.slots.values() if changes else ())
        if slot.param in changes and len(slot.replicas) > 1 and not slot.is_reduced
    ]
    fingerprints = step.engine.fingerprint_params(
        (number, change.checksum) for number, _, change in own
    )
    return LocalChanges(
        [name for _, name, change in own if change.is_in_place],
        fingerprints,
        lambda: (find_difference(step.host, fingerprints) or {}).get("key"),
    )


class BackwardHooks:
    """The method `on_gradient` is called first, and says whether to track that one."""

    def __init__(self, on_gradient: Callable[[torch.Tensor], bool]) -> None:
        # With a cycle, only the garbage collector would free the buckets.
        self._on_gradient = weakref.WeakMethod(on_gradient)
        self._hooks: dict[torch.Tensor, list[RemovableHandle]] = {}
        # By the parameter's id, which its hooks can hold without a cycle.
        self._params: dict[int, torch.Tensor] = {}
        self._snapshots: dict[int, _Snapshot] = {}
        self._changes: dict[int, tuple[torch.Tensor, Change]] = {}
        self.takes_norms, self.takes_samples = True, False
        self.samples: list[GradientSamples] = []
        self.remove = weakref.finalize(self, _remove, self._hooks)

    def add(self, params: Iterable[torch.Tensor]) -> None:
        own = weakref.ref(self)
        for param in params:
            if param not in self._hooks and param.is_floating_point():
                is_trained, param.requires_grad = param.requires_grad, True
                before = unserializable_hook(partial(_before_backward, own, id(param)))
                self._params[id(param)] = param
                self._hooks[param] = [
                    param.register_hook(before),
                    param.register_post_accumulate_grad_hook(
                        partial(_after_backward, own)
                    ),
                ]
                param.requires_grad = is_trained

    def keep_only(self, params: Container[torch.Tensor]) -> None:
        _remove({p: self._hooks.pop(p) for p in list(self._hooks) if p not in params})
        self._params = {id(param): param for param in self._hooks}

    def before_backward(self, key: int) -> None:
        """A further pass would hide what was done to the gradient of the last."""
        snapshot = self._snapshots.pop(key, None)
        if self.takes_samples:
            unreplicated_gradients.before_backward(self._params[key])
            self._sample_again([snapshot] if snapshot else [])
        if snapshot and (change := _find_change(snapshot)):
            self._changes[key] = snapshot.param, change
        elif key in self._changes:
            gradient = self._changes[key][0].grad
            if gradient is None or not gradient.any():
                del self._changes[key]

    def after_backward(self, param: torch.Tensor) -> None:
        on_gradient = self._on_gradient()
        if param.grad is None or not on_gradient or not on_gradient(param):
            return
        snapshot = _snapshot_of(param, self.takes_norms and not self.takes_samples)
        if self.takes_norms and self.takes_samples and not param.grad.is_sparse:
            snapshot = snapshot._replace(sample=sample_of(param.grad).clone())
        self._snapshots[id(param)] = snapshot

    def _sample_again(self, snapshots: list[_Snapshot]) -> None:
        """Samples the gradients in which autograd has seen no change."""
        kept = [
            (snapshot.param, snapshot.sample, sample_of(gradient))
            for snapshot in snapshots
            if snapshot.sample is not None
            and (gradient := snapshot.param.grad) is snapshot.gradient
            and gradient._version == snapshot.version
            and (gradient.dtype, gradient.device) == snapshot.metadata
        ]
        if kept:
            params, before, after = map(list, zip(*kept, strict=True))
            sizes = list(map(len, before))
            self.samples.append(
                GradientSamples(params, sizes, torch.cat(before), torch.cat(after))
            )

    def find_changes(self) -> dict[torch.Tensor, Change]:
        snapshots = list(self._snapshots.values())
        self._snapshots.clear()
        if self.takes_samples:
            self._sample_again(snapshots)
        runs = list(map(attrgetter("run"), snapshots))
        if any(runs) and _are_unchanged(list(compress(snapshots, runs))):
            snapshots = list(compress(snapshots, map(not_, runs)))
        for snapshot in reversed(snapshots):
            if change := _find_change(snapshot):
                self._changes.setdefault(id(snapshot.param), (snapshot.param, change))
        return {p: change for p, change in self._changes.values() if p.grad is not None}

    def forget(self) -> None:
        self._snapshots.clear()
        self._changes.clear()
        self.samples.clear()


def _before_backward(hooks: weakref.ref[BackwardHooks], key: int, _: object) -> None:
    if alive := hooks():
        alive.before_backward(key)


def _after_backward(hooks: weakref.ref[BackwardHooks], param: torch.Tensor) -> None:
    if alive := hooks():
        alive.after_backward(param)


def _remove(hooks: dict[torch.Tensor, list[RemovableHandle]]) -> None:
    for handles in hooks.values():
        for handle in handles:
            handle.remove()
