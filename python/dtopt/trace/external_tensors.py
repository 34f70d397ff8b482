# SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
"""Tracks the device of tensors that no op makes: from files, buffers and workers."""

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch.utils._pytree import tree_leaves
from torch.utils.data.dataloader import _MultiProcessingDataLoaderIter

from .device_mode import tensors_in
from .places import Places, is_cuda, mark, marked, storage_of


def _note_on_cpu(owner: Any, name: str) -> None:
    original = getattr(owner, name)

    @functools.wraps(original)
    def wrapper(*args: object, **kwargs: object) -> object:
        made = original(*args, **kwargs)
        for storage in map(storage_of, tensors_in(tree_leaves(made))):
            if marked(storage) is None:
                mark(storage, "cpu")
        return made

    setattr(owner, name, wrapper)


def _keep_places_in_files(places: Places) -> None:
    """What one rank saves or pickles, all others load onto that rank's GPU."""
    find_restorer = torch.serialization._get_restore_location

    def tag(storage: object) -> str | None:
        place = marked(storage)
        return f"cuda:{place}" if isinstance(place, int) else None

    def put(storage: object, location: object) -> object:
        mark(storage, places.resolve(places.read(location)))
        return storage

    def find_placing_restorer(target: object) -> Callable[..., object]:
        restore: Callable[..., object] = find_restorer(target)
        # The tag "cpu" says nothing, as a tensor whose place is unknown gets it too.
        if isinstance(target, str | torch.device):
            return lambda storage, location: put(restore(storage, location), target)
        return restore

    torch.serialization._get_restore_location = find_placing_restorer
    torch.serialization.register_package(
        0, tag, lambda storage, place: put(storage, place) if is_cuda(place) else None
    )


def install(places: Places) -> None:
    for name in ("from_numpy", "frombuffer", "get_rng_state"):
        _note_on_cpu(torch, name)
    _note_on_cpu(_MultiProcessingDataLoaderIter, "_process_data")
    _keep_places_in_files(places)
