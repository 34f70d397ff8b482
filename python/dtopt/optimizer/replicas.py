# SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
"""Makes tensors equal on their replicas, or says where they are not."""

import math
import zlib
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from dtopt import syntax
from dtopt.diagnostics import Error

from .desync import Fingerprints, find_desyncs, refuse_difference
from .framework import Framework, StepHost, Tensor
from .memory import size_in_bytes
from .specs import Ranks

_BATCH_BYTES = 64 << 20
_SAMPLE = 256
_EPS = {"bf16": 2.0**-7, "f16": 2.0**-10, "f32": 2.0**-23, "f64": 2.0**-52}


class Replicated(NamedTuple):
    name: str
    tensor: Tensor
    replicas: Ranks


class Replicas:
    """All ranks call its methods together, except those that make fingerprints."""

    def __init__(self, framework: Framework, host: StepHost) -> None:
        self._framework, self._host = framework, host

    def fingerprint_values(self, items: Sequence[Replicated]) -> Fingerprints:
        fingerprints: Fingerprints = defaultdict(dict)
        sums = self._framework.checksums([item.tensor for item in items])
        for item, value in zip(items, sums, strict=True):
            fingerprints[item.replicas][item.name] = value
        return fingerprints

    def prepare(self, items: Sequence[Replicated]) -> None:
        """Checks shapes and types, since a broadcast would abort on a mismatch."""
        if self._host.connect:
            self._host.connect(item.replicas for item in items)
        fingerprints: Fingerprints = defaultdict(dict)
        for name, tensor, replicas in items:
            metadata = f"{name} {tensor.dtype} {list(tensor.shape)}"
            fingerprints[replicas][name] = zlib.crc32(metadata.encode())
        if find_desyncs(self._host, "broadcast", {"forms": fingerprints}):
            refuse_difference(
                self._host,
                fingerprints,
                "{key!r} has another shape or type on rank {other} than on rank "
                "{first}, or only one has it; if it is each rank's own, "
                + self._framework.HOW_TO_KEEP_LOCAL,
            )
            raise Error(
                "replicas list their frozen weights or buffers in different orders; "
                "register them in the same order on all ranks"
            )

    def find_different(
        self, items: Iterable[Replicated]
    ) -> Iterator[tuple[Replicated, Tensor]]:
        """Each tensor that differs from its first replica's, with that one's value."""
        for batch in in_batches(items):
            tensors = [item.tensor for item in batch]
            name, _, replicas = batch[0]
            firsts = self._host.broadcast_tensors(name, tensors, replicas)
            for item, first in zip(batch, firsts, strict=True):
                if first is not None:
                    yield item, first

    def broadcast(self, items: Sequence[Replicated]) -> None:
        self.prepare(items)
        for item, value in self.find_different(items):
            self._framework.write(item.tensor, value)

    def refuse_unequal(
        self, items: Iterable[Replicated], message: str, *, ulps: int = 0
    ) -> None:
        """The message has the fields `name`, `first` and `other`."""
        own = [
            message.format(name=name, first=replicas[0], other=self._host.rank)
            for (name, tensor, replicas), first in self.find_different(items)
            if not self._is_close(tensor, first, ulps)
        ]
        for [problem] in filter(None, self._host.all_gather(own[:1])):
            raise Error(problem)

    def _is_close(self, tensor: Tensor, first: Tensor, ulps: int) -> bool:
        """Arithmetic in f32 may round differently, as where SAM undoes its step."""
        eps = _EPS[syntax.element_type(first.dtype)]
        own, theirs = (_widen(self._framework.to_numpy(t)) for t in (tensor, first))
        largest = np.abs(theirs).max(initial=0, where=np.isfinite(theirs))
        margin = 4 * min(eps, _EPS["f32"]) * float(largest)
        return bool(np.allclose(own, theirs, ulps * eps, margin, equal_nan=True))


def _widen(array: NDArray[Any]) -> NDArray[Any]:
    if array.dtype == np.uint16:
        return (array.astype(np.uint32) << 16).view(np.float32)
    return array.astype(np.promote_types(array.dtype, np.float32), copy=False)


def in_batches(items: Iterable[Replicated]) -> Iterator[list[Replicated]]:
    """Each has one set of replicas, and all ranks take the sets in one order."""
    batch: list[Replicated] = []
    size = 0
    for item in sorted(items, key=lambda item: item.replicas):
        if len(item.replicas) == 1 or not size_in_bytes(item.tensor):
            continue
        if batch and (item.replicas != batch[0].replicas or size > _BATCH_BYTES):
            yield batch
            batch, size = [], 0
        batch.append(item)
        size += size_in_bytes(item.tensor)
    if batch:
        yield batch


def sample_of(framework: Framework, tensor: Tensor) -> Tensor:
    stride = max(math.prod(tensor.shape) // _SAMPLE, 1)
    return framework.copy_to_cpu(tensor.detach().reshape([-1])[::stride])


class _Overwritten(NamedTuple):
    own: Tensor
    version: int
    metadata: object
    checksum: int
    sample: Tensor


class InitialBroadcast:
    """Gives replicas their first rank's values, and can undo that.

    A wrapper that comes later may have other replicas.
    """

    def __init__(self, framework: Framework) -> None:
        self._framework = framework
        self._overwritten: dict[Tensor, _Overwritten] = {}

    def make(self, replicas: Replicas, items: Sequence[Replicated]) -> None:
        """All ranks call this."""
        framework = self._framework
        replicas.prepare(items)
        for (_, tensor, _), first in replicas.find_different(items):
            own = framework.copy_to_cpu(tensor)
            framework.write(tensor, first)
            self._overwritten[tensor] = _Overwritten(
                own,
                framework.version_of(tensor),
                framework.metadata_of(tensor),
                framework.checksums([tensor])[0],
                sample_of(framework, tensor),
            )

    def undo(self, is_wanted: Callable[[Tensor], bool]) -> None:
        """Restores the tensors that have not been written since, only cast or moved."""
        for tensor in list(filter(is_wanted, self._overwritten)):
            before = self._overwritten.pop(tensor)
            if self._is_unwritten(tensor, before):
                self._framework.write(tensor, before.own)

    def _is_unwritten(self, tensor: Tensor, before: _Overwritten) -> bool:
        framework = self._framework
        version = framework.version_of(tensor)
        if (version, tensor.shape) != (before.version, before.own.shape):
            return False
        if framework.metadata_of(tensor) == before.metadata:
            return framework.checksums([tensor]) == [before.checksum]
        cast = framework.copy_to_cpu(before.sample, tensor.dtype)
        return len(set(framework.checksums([sample_of(framework, tensor), cast]))) == 1

    def forget(self) -> None:
        self._overwritten.clear()
