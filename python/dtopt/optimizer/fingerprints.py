# SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
"""Checksums of a step's weights and reduced gradients, for replicas to compare."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence

from dtopt import _runtime

from .desync import Fingerprints
from .hosted import HostedTensors
from .replicas import Replicas, Replicated
from .slots import Slot
from .specs import Ranks

Known = Mapping[int, int]
"""Checksums that need not be taken again, by their tensors' addresses."""


def _is_compared(slot: Slot) -> bool:
    return not slot.is_placed and len(slot.replicas) > 1 and slot.size > 0


class _Runs:
    """Tensors in the host's memory, with no work in Python for each."""

    def __init__(self, sized: Iterable[tuple[Slot, int]]) -> None:
        self._sizes: list[int] = []
        self._members: dict[Ranks, list[int]] = defaultdict(list)
        for index, (slot, size) in enumerate(sized):
            is_read = _is_compared(slot)
            self._sizes.append(size if is_read else 0)
            if is_read:
                self._members[slot.replicas].append(index)

    def fingerprint(self, addresses: list[int], known: Known) -> Fingerprints:
        if not self._members:
            return {}
        sizes = self._sizes
        if known:
            pairs = zip(addresses, sizes, strict=True)
            sizes = [0 if address in known else size for address, size in pairs]
        sums = _runtime.checksums(addresses, sizes)
        if known:
            sums = list(map(known.get, addresses, sums))
        return {
            replicas: {"all": hash((*map(sums.__getitem__, members),))}
            for replicas, members in self._members.items()
        }


class TensorFingerprints:
    """Hosted tensors are read at the addresses that the job was last given."""

    def __init__(
        self,
        slots: Sequence[Slot],
        hosted: HostedTensors,
        replicas: Replicas,
        is_on_cpu: bool,
    ) -> None:
        self._hosted, self._replicas, self._is_on_cpu = hosted, replicas, is_on_cpu
        compared = list(filter(_is_compared, slots))
        self.weights = [
            Replicated(s.name, s.param if s.is_hosted else s.data, s.replicas)
            for s in compared
        ]
        self._reduced = [slot for slot in compared if slot.is_reduced]
        inside = [slot for slot in compared if not slot.is_hosted]
        self._addresses = [slot.data.data_ptr() for slot in inside]
        self._weight_runs = _Runs((s, s.size) for s in (*inside, *hosted.slots))
        inside = [slot for slot in self._reduced if not slot.has_host_gradient]
        self._gradient_addresses = [slot.gradient.data_ptr() for slot in inside]
        self._gradient_runs = _Runs(
            (slot, slot.gradient_size) for slot in (*inside, *hosted.gradient_slots)
        )

    @property
    def gradients(self) -> list[Replicated]:
        """Those that a wrapper has averaged. Each replica reads a part."""
        hosted = self._hosted.gradients
        return [
            Replicated(s.name, hosted.get(s, s.gradient), s.replicas)
            for s in self._reduced
        ]

    def of_weights(self, known: Known) -> Fingerprints:
        if not self._is_on_cpu:
            return self._replicas.fingerprint_values(self.weights)
        addresses = self._addresses + self._hosted.addresses
        return self._weight_runs.fingerprint(addresses, known)

    def of_gradients(self) -> Fingerprints:
        if not self._is_on_cpu:
            return self._replicas.fingerprint_values(self.gradients)
        addresses = self._gradient_addresses + self._hosted.gradient_addresses
        return self._gradient_runs.fingerprint(addresses, {})
