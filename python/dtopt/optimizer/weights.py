# SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
"""Keeps the buckets and a model's parameters equal, whatever a script does.

Where dtopt syncs, a parameter moves into its bucket. One in a wrapper, or whose memory
another tensor sees, stays where it is. Unless it is hosted, it is copied in and out.
"""

import contextlib
from collections.abc import Iterable, Iterator, Sequence
from itertools import compress
from operator import eq, ne, not_, or_

from dtopt import _runtime

from .framework import Framework, Tensor
from .hosted import HostedTensors
from .memory import find_overlap
from .slots import Slot


class Weights:
    """Per-step loops use C builtins, as there may be thousands of parameters."""

    def __init__(
        self,
        framework: Framework,
        slots: Sequence[Slot],
        hosted: HostedTensors,
        is_on_cpu: bool,
    ) -> None:
        self._framework, self._tensor = framework, framework.TENSOR
        self._hosted, self._is_on_cpu = hosted, is_on_cpu
        self._slots = [s for s in slots if not s.is_hosted and s.size]
        self._params = [slot.param for slot in self._slots]
        self._addresses = [slot.data.data_ptr() for slot in self._slots]
        self._place_of = dict(zip(self._slots, self._addresses, strict=True))
        self._unplaced = [slot for slot in slots if not slot.is_placed and slot.size]
        self._unplaced_params = [slot.param for slot in self._unplaced]
        self._disjoint_at: list[int] = []
        self._immovable = {slot for slot in self._slots if slot.is_reduced}
        self.original_storage: dict[Slot, Tensor] = {}
        """The memory that parameters had, in case a wrapper is yet to come."""
        self._outside = self._take(self._slots, may_move=True, keeps_storage=is_on_cpu)
        self._never_inside = set(self._outside)
        self._are_inside = False
        self._dense: list[Slot] = []
        self.checksums: dict[int, int] = {}
        """From `copy_in`: of the parameters outside the buckets, by bucket address."""
        # The same from `copy_out`, until something may write the buckets again.
        self._copied_out: dict[int, int] = {}

    def _take(
        self, slots: list[Slot], *, may_move: bool, keeps_storage: bool = False
    ) -> list[Slot]:
        """Copies parameters into the buckets, and gives those that cannot move in."""
        framework = self._framework
        for slot in slots:
            framework.write(slot.data, slot.param)
        free = [slot for slot in slots if may_move and slot not in self._immovable]
        aliased = framework.find_aliased([s.param for s in free]) if free else ()
        self._immovable.update(slot for slot in free if slot.param in aliased)
        for slot in (slot for slot in free if slot not in self._immovable):
            original = framework.move(slot.param, slot.new_view(framework))
            if keeps_storage:
                self.original_storage[slot] = original
        return [slot for slot in slots if not may_move or slot in self._immovable]

    def _find_outside(self) -> list[Slot]:
        moved = map(ne, map(self._tensor.data_ptr, self._params), self._addresses)
        strided = map(not_, map(self._tensor.is_contiguous, self._params))
        return list(compress(self._slots, map(or_, moved, strided)))

    def _clear_places(self) -> list[Slot]:
        """Gives the parameters outside. One that lies in another's place is cloned."""
        outside = self._find_outside()
        places = set(self._addresses) if outside else ()
        for slot in outside:
            if slot.param.data_ptr() in places:
                self._framework.move(slot.param, slot.param.detach().clone())
        return outside

    def _has_other_metadata(self, slot: Slot) -> bool:
        return self._framework.metadata_of(slot.param) != slot.metadata

    def is_rebound(self, slot: Slot) -> bool:
        if slot.is_hosted or slot in self._immovable:
            return self._has_other_metadata(slot)
        return not slot.is_in_bucket

    @property
    def metadata_changed(self) -> bool:
        """Whether the model has been cast, resized or moved to another device."""
        outside = self._find_outside()
        self._are_inside = not outside
        return self._hosted.metadata_changed or any(
            map(self._has_other_metadata, outside)
        )

    @property
    def are_in_buckets(self) -> bool:
        """Whether all parameters lay in the buckets at the last `copy_in`."""
        return not self._outside and not self._dense

    def copy_in_for_step(self) -> str | None:
        """`copy_in`, just after `metadata_changed`, or the error if two overlap."""
        are_inside, self._are_inside, self.checksums = self._are_inside, False, {}
        may_overlap = not are_inside or len(self._unplaced) > len(self._slots)
        if may_overlap and (overlap := self._find_overlap()):
            # The desync check that raises this first reads the hosted tensors.
            self._hosted.bind_storage()
            return overlap
        if are_inside:
            self._outside = []
            self._hosted.bind_storage()
        else:
            self.copy_in()
        return None

    def _find_overlap(self) -> str | None:
        addresses = list(map(self._tensor.data_ptr, self._unplaced_params))
        if addresses != self._disjoint_at:
            if problem := find_overlap([(s.name, s.param) for s in self._unplaced]):
                return problem
            self._disjoint_at = addresses
        return None

    def copy_in(self) -> None:
        """Makes the buckets hold what the parameters do."""
        outside = self._clear_places()
        # The pass that compares replicas also shows what has not been written.
        immovable = (s for s in outside if self._is_on_cpu and s in self._immovable)
        self._dense = [slot for slot in immovable if slot.param.is_contiguous()]
        addresses, places, sizes = self._locate_dense()
        sums = _runtime.checksums(addresses, sizes)
        before, self._copied_out = self._copied_out, {}
        current = set(compress(self._dense, map(eq, sums, map(before.get, places))))
        stale = [slot for slot in outside if slot not in current]
        still = self._take(stale, may_move=self._framework.COUNTS_ALIASES)
        self.checksums = dict(zip(places, sums, strict=True))
        dense = set(self._dense)
        self._outside = [slot for slot in still if slot not in dense]
        self._hosted.bind_storage()

    def _locate_dense(self) -> tuple[list[int], list[int], list[int]]:
        """The addresses of `_dense`, their addresses in the buckets, and sizes."""
        return (
            [slot.param.data_ptr() for slot in self._dense],
            list(map(self._place_of.__getitem__, self._dense)),
            [slot.size for slot in self._dense],
        )

    def copy_out(self) -> None:
        """Copies the buckets to the parameters, once the job has written them."""
        addresses, places, sizes = self._locate_dense()
        sums = _runtime.copy_with_checksums(addresses, places, sizes)
        self._copied_out = dict(zip(places, sums, strict=True))
        outside = self._outside
        self._framework.write_all([s.param for s in outside], [s.data for s in outside])
        self._framework.bump_versions(self._params)
        self._hosted.copy_out()

    def _find_written_masters(
        self, slots: Iterable[Slot]
    ) -> Iterator[tuple[Tensor, Tensor]]:
        """Each piece of a master copy that missed a write, and what it should be."""
        for slot in slots:
            # Lower halves go with whatever has been written.
            runs = {} if slot.has_half_master else slot.state.get("master", {})
            for first, master in runs.items():
                value = slot.values_at(first, master)
                matched = self._framework.merge_writes(master, value)
                if matched is not master:
                    yield master, matched

    def match_masters(self, slots: Iterable[Slot]) -> None:
        """Carries writes to parameters into their master copies, as a step does."""
        for master, matched in self._find_written_masters(slots):
            self._framework.write(master, matched)

    @contextlib.contextmanager
    def synced_to_params(self) -> Iterator[None]:
        """Within the block, buckets and master copies match the parameters.

        The model may hold an average that it will swap out again.
        """
        write, copy_to_cpu = self._framework.write, self._framework.copy_to_cpu
        self._copied_out = {}
        with contextlib.ExitStack() as afterwards:
            self._hosted.bind_storage()
            afterwards.callback(self._hosted.drop_copies)
            for slot in self._clear_places():
                if slot not in self._never_inside:
                    afterwards.callback(write, slot.data, copy_to_cpu(slot.data))
                write(slot.data, slot.param)
            slots = (*self._slots, *self._hosted.slots)
            for master, matched in self._find_written_masters(slots):
                afterwards.callback(write, master, copy_to_cpu(master))
                write(master, matched)
            yield

    def detach_from_buckets(self) -> None:
        """Moves the parameters out of the buckets, unless that would untie them."""
        framework = self._framework
        inside = [slot for slot in self._slots if slot.is_in_bucket]
        aliased = framework.find_aliased([s.param for s in inside]) if inside else ()
        for slot in (slot for slot in inside if slot.param not in aliased):
            if (original := self.original_storage.pop(slot, None)) is None:
                original = slot.data.clone()
            else:
                framework.write(original, slot.data)
            framework.move(slot.param, original)
