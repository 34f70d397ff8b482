# SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
"""How a script reads and writes the state: `optimizer.state` and `state_dict()`."""

import contextlib
from collections.abc import Container, Mapping, Sequence

import torch

from dtopt.diagnostics import Error
from dtopt.optimizer.checks import check_state
from dtopt.optimizer.lifecycle import Lifecycle
from dtopt.optimizer.state import State, StateSpec, fetch
from dtopt.optimizer.step import Step

from . import state
from .description import named, names_of
from .hosted_state import HostedState
from .options import Group
from .placed_state import PlacedState
from .state_view import Entries, StateView


def _state_specs(
    groups: Sequence[Group], among: Container[torch.Tensor]
) -> dict[torch.Tensor, StateSpec]:
    """Of the trainable parameters, and of frozen ones that are `among` these."""
    return {
        param: state.spec_of(name, param, group)
        for group, pairs in zip(groups, named(groups), strict=True)
        for name, param in pairs
        if param.requires_grad or param in among
    }


def _placed(
    groups: Sequence[Group], among: Container[torch.Tensor]
) -> dict[torch.Tensor, PlacedState]:
    return {
        param: PlacedState(name, param, group)
        for group, pairs in zip(groups, named(groups), strict=True)
        for name, param in pairs
        if param in among
    }


class StateAccess:
    """Its methods take the groups, since a script may assign those anew."""

    def __init__(self, entries: Entries, lifecycle: Lifecycle) -> None:
        self.view, self._lifecycle = StateView(entries), lifecycle
        self.hosted: HostedState | None = None

    def attach(self, groups: Sequence[Group], step: Step) -> None:
        placed = {slot.param for slot in step.hosted.placed}
        self.hosted = HostedState(step, _placed(groups, placed))
        self.show(groups, step)

    def detach(self, groups: Sequence[Group]) -> None:
        self.hosted = None
        self.show(groups, None)

    def note_changed(self) -> None:
        if self.hosted:
            self.hosted.expire()

    def show(self, groups: Sequence[Group], step: Step | None) -> None:
        entries: Entries = {}
        if step:
            for param in (p for group in groups for p in group["params"]):
                if slot := step.slots.get(param):
                    runs = {key: (*own.values(),) for key, own in slot.state.items()}
                    entries[param] = {"step": (), **runs}
            entries |= self.hosted.entries if self.hosted else {}
        else:
            # A bad group is reported later, on all ranks, when they compile.
            with contextlib.suppress(Error, ValueError, RuntimeError):
                for param, spec in _state_specs(groups, ()).items():
                    entries[param] = dict.fromkeys(["step", *spec.shapes], ())
        self.view.show(entries)

    def whole(
        self, groups: Sequence[Group], is_sharded: bool
    ) -> dict[torch.Tensor, dict[str, torch.Tensor]]:
        lifecycle, step = self._lifecycle, self._lifecycle.step
        if not lifecycle.names:
            return {}
        is_current = step and not step.weights.metadata_changed
        is_live = is_current and is_sharded
        live = self.hosted.to_save() if self.hosted and is_live else {}
        live = {p: whole for p, whole in live.items() if p not in lifecycle.pending}
        among = {*lifecycle.pending, *(step.slots if step else ())}
        specs = _state_specs(groups, among)
        wholes = lifecycle.whole_state(
            {p: f for p, f in specs.items() if p not in live}
        )
        for param, placed in _placed(groups, wholes if is_sharded else ()).items():
            wholes[param] = {
                key: value if key == "step" else placed.place(key, value)
                for key, value in wholes[param].items()
            }
        found = live | {p: state.to_saved(whole) for p, whole in wholes.items()}
        return {param: found[param] for param in specs if param in found}

    def take(
        self, groups: Sequence[Group], states: Mapping[torch.Tensor, State]
    ) -> None:
        placed = _placed(groups, {param for param, whole in states.items() if whole})
        self._lifecycle.load_states(
            {
                param: state.from_saved(whole, placed[param]) if whole else {}
                for param, whole in states.items()
            }
        )

    def follow_edits(self, groups: Sequence[Group]) -> None:
        """As in PyTorch, a script may assign to `state`, or delete to start afresh."""
        if self.hosted:
            self.hosted.take_edits()
        if not self.view.is_edited:
            return
        lifecycle, names = self._lifecycle, names_of(groups)
        edits = list(self.view.edits())
        known = dict(lifecycle.pending)
        placed = _placed(groups, {edit[0] for edit in edits})
        if lifecycle.step and any(left for *_, left in edits):
            lifecycle.step.hosted.is_written = True
            known |= fetch(lifecycle.step, known)
        taken = {}
        for param, assigned, left in (edit for edit in edits if edit[0] in names):
            whole = {k: v for k, v in known.get(param, {}).items() if k in left}
            tensors = {key: value for key, value in assigned.items() if key != "step"}
            shapes = {k: placed[param].wholes.get(k, (*param.shape,)) for k in tensors}
            check_state(names[param], param.shape, shapes, tensors)
            own = assigned | placed[param].to_local(tensors)
            taken[param] = state.from_saved(whole | own)
        lifecycle.load_states(taken)
        self.note_changed()
        self.show(groups, lifecycle.step)
