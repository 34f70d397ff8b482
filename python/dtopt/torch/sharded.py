# SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
"""The optimizer's state for torch.distributed.checkpoint, with nothing gathered."""

from collections.abc import Mapping
from typing import Any

import torch
from torch.distributed.checkpoint.metadata import (
    ChunkStorageMetadata,
    MetadataIndex,
    TensorProperties,
)
from torch.distributed.checkpoint.planner import (
    TensorWriteData,
    WriteItem,
    WriteItemType,
)

from dtopt.diagnostics import Error
from dtopt.optimizer.slots import Slot
from dtopt.optimizer.state import read_run, write_run
from dtopt.optimizer.step import Step

from . import framework, options, saved
from .description import named
from .optimizer import Optimizer

VERSION = 1


class _Pieces(torch.Tensor):
    """A flat tensor of which this rank has some runs, by their first element."""

    runs: dict[int, torch.Tensor]

    def __new__(
        cls, runs: dict[int, torch.Tensor], size: int, dtype: torch.dtype
    ) -> "_Pieces":
        self: _Pieces = cls._make_wrapper_subclass(
            cls, (size,), dtype=dtype, device="cpu"
        )
        self.runs = runs
        return self

    @classmethod
    def __torch_dispatch__(
        cls, op: object, _: object, args: tuple[Any, ...] = (), kwargs: object = None
    ) -> "_Pieces":
        """An asynchronous save makes a copy, which is all that can be done to it."""
        aten, self = torch.ops.aten, args[0]
        if op is aten.copy_.default:
            self.runs = {first: run.clone() for first, run in args[1].runs.items()}
        elif op in (
            aten.new_empty.default,
            aten.zeros_like.default,
            aten.empty_like.default,
        ):
            self = cls({}, self.numel(), self.dtype)
        elif op in (aten.detach.default, aten.clone.default, aten._to_copy.default):
            self = cls(dict(self.runs), self.numel(), self.dtype)
        else:
            raise NotImplementedError(f"{op} on a rank's pieces of optimizer state")
        return self  # type: ignore[no-any-return]

    def __create_chunk_list__(self) -> list[ChunkStorageMetadata]:
        return [
            ChunkStorageMetadata(torch.Size([first]), run.shape)
            for first, run in self.runs.items()
        ]

    def __create_write_items__(self, key: str, _: object) -> list[WriteItem]:
        properties = TensorProperties(dtype=self.dtype)
        return [
            WriteItem(
                MetadataIndex(key, chunk.offsets),
                WriteItemType.SHARD,
                tensor_data=TensorWriteData(chunk, properties, self.shape),
            )
            for chunk in self.__create_chunk_list__()
        ]

    def __get_tensor_shard__(self, index: MetadataIndex) -> torch.Tensor:
        return self.runs[index.offset[0]]


class ShardedState:
    """A Stateful, as in dcp.save({"optimizer": ShardedState(optimizer)}, ...).

    It is keyed by parameter name, and loads on any world size. It works on a copy of
    this rank's share on the CPU, so a load that fails changes nothing.
    """

    def __init__(self, optimizer: Optimizer) -> None:
        self._optimizer = optimizer

    def state_dict(self) -> dict[str, Any]:
        step = self._flush_state()
        groups = self._optimizer.param_groups
        notes = {
            p: note for g in groups for note in [saved.to_note(g)] for p in g["params"]
        }
        # A load fetches only what is asked for, so frozen parameters ask too.
        params: dict[str, dict[str, object]] = {
            name: {"facts": None} for name in self._frozen_names(step)
        }
        with step.on_stream(), step.weights.synced_to_params():
            counts = step.engine.step_counts()
            for slot, count in zip(step.slots.values(), counts, strict=True):
                entry = params[_key(slot)] = {
                    "facts": (_form(slot), count, notes[slot.param])
                }
                for key, kept in slot.live.states.items() if slot.elements else ():
                    runs = {at: read_run(framework, slot, key, at) for at in kept.runs}
                    dtype = options.compute_dtype_of(slot.param)
                    entry[key] = _Pieces(runs, kept.size, dtype)
        return {"version": VERSION, "params": params}

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        if state_dict["version"] > VERSION:
            raise Error(f"a later dtopt saved this, as version {state_dict['version']}")
        optimizer, step = self._optimizer, self._flush_state()
        slots = step.slots.values()
        entries = {slot.param: state_dict["params"][_key(slot)] for slot in slots}
        for name in self._frozen_names(step):
            if state_dict["params"][name]["facts"] is not None:
                raise Error(f"{name!r} was saved with state; freeze it after loading")
        for slot in slots:
            if (form := entries[slot.param]["facts"][0]) != _form(slot):
                raise Error(
                    f"{slot.name!r} was saved with the shape and state {form}, and now "
                    f"has {_form(slot)}"
                )
        groups = []
        for group in optimizer.param_groups:
            notes = {entries[p]["facts"][2] for p in group["params"] if p in entries}
            sources = [saved.from_note(note, group) for note in sorted(notes)]
            groups.append(saved.join_options(group, sources))

        with step.on_stream(), optimizer._binding.lifecycle.changing(step):
            for slot in slots:
                for key, runs in slot.state.items():
                    for first in runs:
                        value = entries[slot.param][key].runs[first]
                        write_run(framework, slot, key, first, value)
            step.engine.set_step_counts([e["facts"][1] for e in entries.values()])
        saved.take_options(optimizer.param_groups, groups)

    def _flush_state(self) -> Step:
        optimizer = self._optimizer
        if optimizer._binding.is_sharded:
            raise Error(
                "the state of a sharded model is DTensors already; give dcp what "
                "torch.distributed.checkpoint.state_dict.get_state_dict returns"
            )
        return optimizer._binding.lifecycle.flush_state(
            "ShardedState", optimizer.patience
        )

    def _frozen_names(self, step: Step) -> list[str]:
        pairs = (
            pair for pairs in named(self._optimizer.param_groups) for pair in pairs
        )
        return [name for name, param in pairs if param not in step.slots]


def _form(slot: Slot) -> object:
    return tuple(slot.param.shape), tuple(slot.live.states)


def _key(slot: Slot) -> str:
    """Experts may have one name on all ranks, and yet be several tensors."""
    live = slot.live
    if live.instance_count == 1:
        return live.name
    return f"{live.name} ({live.instance + 1} of {live.instance_count})"
