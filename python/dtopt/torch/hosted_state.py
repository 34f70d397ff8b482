# SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
"""What `optimizer.state` and `state_dict()` show of a sharded model's tensors."""

from collections.abc import Mapping

import torch

from dtopt.optimizer.slots import Slot
from dtopt.optimizer.state import read_run
from dtopt.optimizer.step import Step

from . import framework, options, state
from .placed_state import PlacedState
from .state_view import Entries

_TYPES = {
    "f32": torch.float32,
    "f64": torch.float64,
    "bf16": torch.bfloat16,
    "i16": torch.int16,
}


class HostedState:
    """The entries view the job's memory.

    The step counts, and a stack's small state, do not lie there as one tensor. Their
    copies are refreshed when a script reads them, and its edits are written back.
    """

    def __init__(self, step: Step, placed: Mapping[torch.Tensor, PlacedState]) -> None:
        self._step, self._placed = step, placed
        self._counts = torch.zeros(len(step.slots), device="cpu")
        self._copies: list[tuple[torch.Tensor, list[torch.Tensor]]] = []
        self._as_shown: list[torch.Tensor] = []
        self.entries: Entries = {
            slot.param: {"step": count}
            | {key: self._show(slot, key) for key in slot.state}
            for slot, count in zip(step.slots.values(), self._counts, strict=True)
            if slot.is_placed
        }

    def _show(self, slot: Slot, key: str) -> torch.Tensor:
        runs = list(slot.state[key].values())
        if not runs:
            flat = torch.empty(0, dtype=_TYPES[slot.live.states[key].dtype])
        elif len(runs) == 1:
            [flat] = runs
        else:
            self._copies.append((flat := torch.cat(runs), runs))
        return self._placed[slot.param].place(key, flat)

    def _all_copies(self) -> list[torch.Tensor]:
        return [self._counts, *(copy for copy, _ in self._copies)]

    def expire(self) -> None:
        """For when the job's state has changed."""
        self._as_shown = []

    def refresh(self) -> None:
        self.take_edits()
        if self._as_shown or not self.entries:
            return
        with self._step.on_stream():
            self._counts.copy_(torch.tensor(self._step.engine.step_counts()))
            for copy, runs in self._copies:
                torch.cat(runs, out=copy)
            self._as_shown = [copy.clone() for copy in self._all_copies()]

    def take_edits(self) -> None:
        if all(map(torch.equal, self._all_copies(), self._as_shown)):
            return
        step = self._step
        with step.on_stream():
            for copy, runs in self._copies:
                for run, edited in zip(runs, copy.chunk(len(runs)), strict=True):
                    run.copy_(edited)
            counts = torch.tensor(step.engine.step_counts())
            is_same = self._counts == self._as_shown[0]
            step.engine.set_step_counts(
                counts.where(is_same, self._counts.long()).tolist()
            )
        step.hosted.is_written = True
        self.expire()

    def to_save(self) -> Entries:
        """The entries themselves, but copies of those that lack the compute type."""
        step = self._step
        if not self.entries:
            return {}
        self.refresh()
        with step.on_stream():
            step.weights.match_masters(step.hosted.placed)
            counts = zip(step.slots.values(), step.engine.step_counts(), strict=True)
            return {
                slot.param: state.to_saved(
                    {"step": count} | {k: self._widen(slot, k) for k in slot.state}
                )
                for slot, count in counts
                if slot.is_placed
            }

    def _widen(self, slot: Slot, key: str) -> torch.Tensor:
        wide, shown = options.compute_dtype_of(slot.param), self.entries[slot.param]
        if shown[key].dtype == wide:
            return shown[key].detach()
        flat = read_run(framework, slot, key, 0) if slot.state[key] else torch.empty(0)
        return self._placed[slot.param].place(key, flat.to(wide))
