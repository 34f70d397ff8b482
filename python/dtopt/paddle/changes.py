# SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
"""Finds what a script has done to a rank's own gradient since its backward pass.

Two changes give what they would on the mean: a factor that all replicas share, as that
of a GradScaler or a pipeline, and any after which all replicas have the same gradient.
"""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import partial
from typing import NamedTuple

import paddle

from dtopt.optimizer.comparison import LocalChanges
from dtopt.optimizer.desync import Fingerprints
from dtopt.optimizer.slots import Slot
from dtopt.optimizer.specs import Host

from .framework import checksums

# Well above the rounding of f32, since a factor may be applied in several parts.
_PRECISION = 1e-5
# Factors that round alike are equal. Any others are looked at closely.
_STEPS_PER_DOUBLING = 2**14


class Change(NamedTuple):
    factor: float | None = 1.0
    """By which the norm has changed. None if no factor can explain the change."""
    margin: float = 0.0
    """What rounding may have added to the factor, or taken from it."""
    is_in_place: bool = False
    """As far as autograd knows. It misses assignments, and a scaler's unscaling."""


UNKNOWN = Change(margin=math.inf)
"""For a gradient that is zero, or that no backward pass has made."""


class _Snapshot(NamedTuple):
    norm: paddle.Tensor
    version: int


def _norm_of(gradient: paddle.Tensor) -> paddle.Tensor:
    if gradient.is_selected_rows():
        gradient = gradient._get_tensor_from_selected_rows()
    flat = gradient.detach().astype("float64").reshape([-1])
    return paddle.dot(flat, flat).sqrt()


def _snapshot_of(gradient: paddle.Tensor | None) -> _Snapshot | None:
    if gradient is None or not gradient._is_initialized():
        return None
    if not gradient.is_dense():
        return _Snapshot(_norm_of(gradient), 0) if gradient.rows() else None
    return _Snapshot(_norm_of(gradient), gradient.inplace_version)


class ChangeTracker:
    """Tracks one parameter's gradient, until that is stepped or cleared."""

    def __init__(self) -> None:
        self._snapshot: _Snapshot | None = None
        self._was_changed = False

    def before_backward(self, gradient: paddle.Tensor | None) -> None:
        """A further pass would hide what was done to the gradient of the last."""
        change = self.find_change(gradient)
        self._was_changed = change.factor is None or (
            abs(change.factor - 1) > change.margin
        )

    def after_backward(self, gradient: paddle.Tensor | None) -> None:
        self._snapshot = _snapshot_of(gradient)

    def forget(self) -> None:
        self._snapshot, self._was_changed = None, False

    def find_change(self, gradient: paddle.Tensor | None) -> Change:
        """Zeroing a gradient only drops a batch."""
        before = self._snapshot
        now = before and _snapshot_of(gradient)
        if gradient is None or not (before and now and (new := float(now.norm))):
            return UNKNOWN
        if now.version > before.version:
            return Change(None, is_in_place=True)
        old = float(before.norm)
        if not math.isfinite(new):
            return UNKNOWN
        if self._was_changed or not 0 < old < math.inf:
            return Change(None)
        info = paddle.finfo(gradient.dtype)
        # Unscaled, much of an f16 gradient underflows.
        lost = math.sqrt(math.prod(gradient.shape)) * info.smallest_normal * info.eps
        return Change(new / old, (new * max(info.eps, _PRECISION) + lost) / old)


def to_compare(
    host: Host, slots: Sequence[Slot], changes: Mapping[paddle.Tensor, Change]
) -> LocalChanges:
    """The buckets must hold the gradients."""
    own = {slot: changes.get(slot.param, UNKNOWN) for slot in slots}
    fingerprints: Fingerprints = defaultdict(dict)
    for slot, change in own.items():
        fingerprints[slot.replicas][slot.name] = (
            checksums([slot.gradient])[0]
            if change.factor is None
            else round(math.log2(change.factor) * _STEPS_PER_DOUBLING)
        )
    in_place = [slot.name for slot, change in own.items() if change.is_in_place]
    return LocalChanges(in_place, fingerprints, partial(_find_unequal, host, own))


def _find_unequal(host: Host, own: Mapping[Slot, Change]) -> str | None:
    """Replicas must share a factor, or their whole gradient."""
    by_rank = host.all_gather(
        {(s.name, s.replicas): (c, *checksums([s.gradient])) for s, c in own.items()}
    )
    for key in dict.fromkeys(key for theirs in by_rank for key in theirs):
        name, replicas = key
        changes, sums = zip(
            *(by_rank[r].get(key, (UNKNOWN, None)) for r in replicas), strict=True
        )
        shares_factor = all(one.factor is not None for one in changes) and (
            max(one.factor - one.margin for one in changes)
            <= min(one.factor + one.margin for one in changes)
        )
        if not shares_factor and len(set(sums)) > 1:
            return str(name)
    return None
