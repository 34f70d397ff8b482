# SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
"""Compares replicas on GPUs without making the host wait.

Checksums would cost as much as the update. So a step sends a few elements of each
tensor to the host, and the ranks compare those in the first step that finds them there.
"""

import os
from collections import deque
from collections.abc import Sequence
from operator import attrgetter
from typing import NamedTuple

import torch

from dtopt.diagnostics import Error
from dtopt.optimizer import comparison
from dtopt.optimizer.desync import Fingerprints, find_desyncs
from dtopt.optimizer.replicas import Replicated, in_batches
from dtopt.optimizer.step import Step

from .backward import GradientSamples, change_between, sample_of, to_compare
from .host import Host
from .stream import Download

_LATE = ". On a GPU this shows late, so a step has already been taken with it"
# By topic: the message, and the units in the last place that rounding explains.
_TOPICS = {
    "weights": (comparison.WEIGHTS, 0),
    "gradients": (comparison.GRADIENTS, 4),
    "spread": (comparison.SPREAD, 4),
}


class _Part(NamedTuple):
    name: str
    replicas: tuple[int, ...]
    dtype: torch.dtype
    size: int


class _InFlight(NamedTuple):
    download: Download
    parts: dict[str, list[_Part]]
    local: list[tuple[list[torch.Tensor], list[int]]]
    """Parameters and sizes, of samples of local gradients before and after a while."""
    scale: float | None


class _HostSamples:
    """One step's samples, on the host."""

    def __init__(self, step: Step, sent: _InFlight) -> None:
        self._step = step
        sizes = [sum(part.size for part in some) for some in sent.parts.values()]
        sizes += [sum(each) for _, each in sent.local for _ in ("before", "after")]
        runs = iter(sent.download.wait()[1:].split(sizes))
        self._items = {
            topic: (parts, next(runs).split([part.size for part in parts]))
            for topic, parts in sent.parts.items()
        }
        changes = {}
        for params, each in sent.local:
            before, after = next(runs), next(runs)
            if torch.equal(before, after):
                continue
            pairs = zip(params, before.split(each), after.split(each), strict=True)
            for param, old, new in pairs:
                change = change_between(old, new, param.dtype)
                if change and not (sent.scale and change.is_unscaling(sent.scale)):
                    changes[param] = change
        self._changes = to_compare(step, changes)

    def fingerprints(self) -> dict[str, Fingerprints]:
        fingerprints_of = self._step.replicas.fingerprint_values
        return {"changes": self._changes.fingerprints} | {
            topic: fingerprints_of(self._replicated(topic)) for topic in _TOPICS
        }

    def _replicated(self, topic: str) -> list[Replicated]:
        return [
            Replicated(part.name, values.to(part.dtype), part.replicas)
            for part, values in zip(*self._items[topic], strict=True)
        ]

    def refuse(self, found: set[str], ending: str) -> None:
        """All ranks call this, with the topics whose fingerprints differ."""
        step = self._step
        if "changes" in found and (name := self._changes.find_unequal()):
            raise Error(comparison.changed_gradient(step.framework, name) + ending)
        for topic, (message, ulps) in _TOPICS.items():
            if topic in found:
                items = self._replicated(topic)
                step.replicas.refuse_unequal(items, message + ending, ulps=ulps)


class Samples:
    """All ranks call its methods together, on the job's stream."""

    def __init__(self, step: Step, host: Host) -> None:
        self._step, self._host = step, host
        self._weights = [
            Replicated(slot.name, slot.param, slot.replicas)
            for slot in step.slots.values()
            if not slot.is_placed and len(slot.replicas) > 1
        ]
        self._params = [item.tensor for item in self._weights]
        self._versions_after_step: object = None
        self._has_buffers: bool | None = None
        self._sent: deque[_InFlight] = deque()

    def _versions(self) -> object:
        versions = list(map(attrgetter("_version"), self._params))
        return versions, list(map(torch.Tensor.data_ptr, self._params))

    def _send(self, local: Sequence[GradientSamples], scale: float | None) -> None:
        step, parts = self._step, {}
        # A rank may have nothing else.
        samples = [torch.zeros(1, device=self._host.device)]
        sources = self._weights, step.compared.gradients, step.spread_gradients
        for topic, items in zip(_TOPICS, sources, strict=True):
            samples += (own := [sample_of(item.tensor) for item in items])
            parts[topic] = [
                _Part(item.name, item.replicas, sample.dtype, len(sample))
                for item, sample in zip(items, own, strict=True)
            ]
        samples += [values for one in local for values in (one.before, one.after)]
        download = self._host.stream.download(torch.cat(samples))
        listed = [(one.params, one.sizes) for one in local]
        self._sent.append(_InFlight(download, parts, listed, scale))

    def _compare_oldest(self, call: str, *, waits: bool, is_new: bool) -> set[str]:
        sent = self._sent[0]
        is_here = waits or sent.download.has_arrived()
        arrived = _HostSamples(self._step, sent) if is_here else None
        fingerprints = (
            arrived.fingerprints()
            if arrived
            else {t: {} for t in ("changes", *_TOPICS)}
        )
        is_written = (
            self._versions() != self._versions_after_step
            or os.getenv("DTOPT_CHECK") == "1"
        )
        flags = {"absent": not is_here, "written": is_written}
        found = find_desyncs(self._step.host, call, {**fingerprints, **flags})
        if arrived and "absent" not in found:
            self._sent.popleft()
            try:
                arrived.refuse(found, "" if is_new and not self._sent else _LATE)
            except Error:
                self._sent.clear()
                raise
        return found

    @torch.no_grad()
    def before_step(
        self, local: Sequence[GradientSamples], scale: float | None
    ) -> bool:
        """It says whether all elements are to be compared, for which the host waits.

        They are in the first step, after weights were written or replaced, and with
        DTOPT_CHECK=1.
        """
        self._send(local, scale)
        if "written" not in self._compare_oldest("step", waits=False, is_new=True):
            return False
        while self._sent:
            self._compare_oldest("step", waits=True, is_new=True)
        return True

    def after_step(self) -> None:
        self._versions_after_step = self._versions()

    def broadcast(self, buffers: Sequence[Replicated]) -> None:
        """As DDP does, without asking whether they differ."""
        if self._has_buffers is None:
            self._has_buffers = bool(
                find_desyncs(self._host, "step", {"any": bool(buffers)})
            )
        if self._has_buffers:
            self._step.replicas.prepare(buffers)
        for batch in in_batches(buffers):
            name, _, replicas = batch[0]
            self._host.overwrite(name, [item.tensor for item in batch], replicas)

    def drain(self, call: str) -> None:
        while self._sent:
            self._compare_oldest(call, waits=True, is_new=False)
