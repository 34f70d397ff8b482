# SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
"""What a checkpoint's notes say of a model's untrained tensors.

They hold the buffers. Of frozen weights, which may be most of the model, they hold only
a checksum, by which a load finds that they are missing.
"""

import warnings
import zlib
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from dtopt.diagnostics import Error

from .framework import Tensor
from .model import Untrained, replicated
from .step import Step

VERSION = 1


@dataclass(frozen=True)
class NoteFormat:
    """The keys and the encoding of a framework's checkpoint notes."""

    version_key: str
    trained: str
    value: str
    checksum: str
    """Each of these three, followed by a tensor's name, is a key."""
    suffix: Callable[[int], str]
    """Makes a name unique, given how many tensors of earlier ranks have it."""
    encode: Callable[[Tensor], str]
    decode: Callable[[str], Tensor]
    has_statistics: bool
    """Whether frozen vectors are stored, and a replica's own values if they differ.

    That is for running statistics that are parameters, and that nothing broadcasts.
    """

    def stores(self, item: Untrained, tensor: Tensor) -> bool:
        return item.is_buffer or (self.has_statistics and len(tensor.shape) < 2)


def disambiguate_names(
    note_format: NoteFormat, step: Step, items: Sequence[Untrained]
) -> list[Untrained]:
    """All ranks call this. Stages or experts may have one name for several tensors."""
    own, slices = step.host.rank, step.described.slices
    # Each goes with the rank that has its first slice.
    led = [
        (item.name, min(slices[item.tensor].ranks) if item.tensor in slices else own)
        for item in items
        if item.replicas[0] == own
    ]
    counts, keys = Counter[str](), dict[tuple[str, int], str]()
    for rank, pairs in enumerate(step.host.all_gather(led)):
        for name, first in pairs:
            if first != rank:
                keys[name, rank] = keys.get((name, first), name)
                continue
            if counts[name]:
                keys[name, rank] = name + note_format.suffix(counts[name])
            counts[name] += 1
    return [replace(i, name=keys.get((i.name, i.replicas[0]), i.name)) for i in items]


def _own_key(
    note_format: NoteFormat, step: Step, name: str, ranks: Sequence[int]
) -> str:
    place = ranks.index(step.host.rank)
    return f"{note_format.value}{name} on replica {place} of {len(ranks)}"


def _checksum(step: Step, tensor: Tensor) -> str:
    return f"{zlib.crc32(step.framework.to_numpy(tensor).reshape(-1).data):08x}"


def _whole_of(step: Step, item: Untrained) -> Tensor:
    if slices := step.described.slices.get(item.tensor):
        parts = slices.gather(item.name, item.tensor)
        return step.framework.from_numpy(np.concatenate(parts, slices.dim))
    return step.framework.whole_of(item.tensor)


def _part_of(step: Step, name: str, tensor: Tensor, value: Tensor) -> Tensor:
    """What `tensor` takes of a saved value."""
    shape, slices = list(tensor.shape), step.described.slices.get(tensor)
    if slices:
        shape[slices.dim] *= len(slices.ranks)
    if list(value.shape) != shape:
        raise Error(
            f"{name!r} was saved with the shape {tuple(value.shape)}, and now has "
            f"{tuple(shape)}"
        )
    if not slices:
        return value
    parts = np.split(step.framework.to_numpy(value), len(slices.ranks), slices.dim)
    return step.framework.from_numpy(parts[slices.ranks.index(step.host.rank)].copy())


def checksum_sharded(
    note_format: NoteFormat, step: Step, items: Sequence[Untrained] | None
) -> dict[str, str]:
    """All ranks call this. It gathers the sharded frozen weights, one at a time."""
    framework, slices = step.framework, step.described.slices
    return {
        item.name: _checksum(step, _whole_of(step, item))
        for item in items or ()
        if framework.local_of(item.tensor) is not item.tensor or item.tensor in slices
        if not note_format.stores(item, item.tensor)
    }


def to_notes(
    note_format: NoteFormat, step: Step, items: Sequence[Untrained] | None
) -> dict[str, str]:
    """All ranks call this. `items` is None without a model."""
    notes, stored = {} if items is None else {note_format.version_key: str(VERSION)}, []
    sums = checksum_sharded(note_format, step, items)
    for item in items or ():
        is_first = item.replicas[0] == step.host.rank
        if note_format.stores(item, item.tensor):
            if item.tensor not in step.described.slices:
                stored.append(item)
            whole = _whole_of(step, item)
            if is_first:
                notes[note_format.value + item.name] = note_format.encode(whole)
        elif is_first:
            checksum = sums.get(item.name) or _checksum(step, item.tensor)
            notes[note_format.checksum + item.name] = checksum
    if note_format.has_statistics:
        step.replicas.prepare(shared := replicated(stored))
        for (name, tensor, ranks), _ in step.replicas.find_different(shared):
            notes[_own_key(note_format, step, name, ranks)] = note_format.encode(tensor)
    return notes


def from_notes(
    note_format: NoteFormat,
    step: Step,
    items: Sequence[Untrained] | None,
    sums: Mapping[str, str],
    notes: Mapping[str, str],
    path: object,
) -> Iterator[tuple[Tensor, Tensor]]:
    """Tensors with their saved values. `sums` are those of `checksum_sharded`."""
    if int(notes.get(note_format.version_key, VERSION)) > VERSION:
        raise Error(f"a later dtopt saved the model's buffers in {path}")
    for key in sorted(notes) if items is None else ():
        if key.startswith(note_format.value):
            raise Error(
                f"{path} holds the buffer {key.removeprefix(note_format.value)!r}, and "
                "this optimizer has no model to put it in; make it with model=model"
            )
    lacking, tensors = [], replicated(items or ())
    for item, (name, tensor, ranks) in zip(items or (), tensors, strict=True):
        first = notes.get(note_format.value + name)
        if note := notes.get(_own_key(note_format, step, name, ranks), first):
            yield tensor, _part_of(step, name, tensor, note_format.decode(note))
        elif (saved := notes.get(note_format.checksum + name)) is None:
            # An optimizer that is yet to be made may load one that is trainable.
            if item.is_buffer or not step.framework.requires_grad(tensor):
                lacking.append(name)
        elif saved != (sums.get(name) or _checksum(step, tensor)):
            raise Error(
                f"{name!r} is missing: {path} does not hold weights that the optimizer "
                "does not train, and this one is not as it was at the save; load it "
                "into the model first"
            )
    if lacking:
        message = (
            f"{path} lacks {len(lacking)} of the model's buffers and frozen weights, "
            f"such as {lacking[0]!r}"
        )
        if note_format.version_key in notes:
            raise Error(f"{message}; it was saved from another model")
        warnings.warn(
            f"{message}, as it was saved without the model; load them from elsewhere",
            stacklevel=2,
        )
