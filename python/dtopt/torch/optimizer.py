"""The optimizer, and its ways of saving and loading."""

import os
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import torch

from ..diagnostics import Error
from ..optimizer.specs import together
from . import saved
from .options import Group
from .stepping import Stepping


class Optimizer(Stepping):
    """SGD, AdamW and Muon, sharded over the ranks. It syncs the gradients itself.

    A group has a "rule", the keys of PyTorch's optimizer of that name, and perhaps
    "color", "process_group", "divisor" and "split". Keywords give their defaults.
    The ranks of `process_group` make the optimizer together, and call `step`,
    `clip_grad_norm_`, `state_dict`, `save` and `load` together. See docs/pytorch.md.
    """

    def state_dict(self) -> dict[str, Any]:
        """All ranks call this. Each gets its parameters' whole state, on the CPU."""
        for hook in self._optimizer_state_dict_pre_hooks.values():
            hook(self)
        self._host.meetings.meet("state_dict", self._host.rank, self.patience)
        self._follow_groups()
        states = self._whole_state()
        params = [param for group in self.param_groups for param in group["params"]]
        numbers = {param: number for number, param in enumerate(params)}
        result = {
            "state": {numbers[param]: whole for param, whole in states.items()},
            "param_groups": [
                saved.portable(group)
                | {"params": [numbers[p] for p in group["params"]]}
                for group in self.param_groups
            ],
        }
        for hook in self._optimizer_state_dict_post_hooks.values():
            result = hook(self, result) or result
        return result

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        """Takes what any world size or a stock optimizer saved, or changes nothing."""
        for hook in self._optimizer_load_state_dict_pre_hooks.values():
            state_dict = hook(self, dict(state_dict)) or state_dict
        groups, states = saved.match(self.param_groups, state_dict)
        self._take_options(groups)
        self._take_state(states)
        for hook in self._optimizer_load_state_dict_post_hooks.values():
            hook(self)

    def _take_options(self, groups: Sequence[Group]) -> None:
        for group, loaded in zip(self.param_groups, groups, strict=True):
            taken = dict(loaded)
            group.clear()
            group.update(taken)
        self._follow_groups()

    def import_state(self, *stock: torch.optim.Optimizer) -> None:
        """Takes the state that stock optimizers have for the same parameters."""
        owners = {p: o for o in stock for g in o.param_groups for p in g["params"]}
        for slot in self._step.slots:
            if slot.param not in owners:
                raise Error(f"none of these optimizers has {slot.name!r}")
        states = {param: owner.state.get(param, {}) for param, owner in owners.items()}
        saved.check_states(self.param_groups, states)
        self._take_state(states)

    def export_state(self, *stock: torch.optim.Optimizer) -> None:
        """All ranks call this. Stock optimizers get the state of their parameters."""
        self._host.meetings.meet("export_state", self._host.rank, self.patience)
        states = self._whole_state()
        for optimizer in stock:
            form = optimizer.state_dict()
            numbers = [n for group in form["param_groups"] for n in group["params"]]
            params = [p for group in optimizer.param_groups for p in group["params"]]
            form["state"] = {
                number: {k: v for k, v in states[param].items() if k != "master"}
                for number, param in zip(numbers, params, strict=True)
                if param in states and states[param].get("step", 1) > 0
            }
            optimizer.load_state_dict(form)

    def save(self, path: str | os.PathLike[str]) -> None:
        """All ranks write the trained parameters, state and options to one file."""
        self._host.meetings.meet("save", self._host.rank, self.patience)
        self._make_room(self._parked)
        notes = saved.to_notes(self.param_groups, self._step)
        with self._step.on_stream(), self._step.views.showing_values():
            self._step.engine.job.save(path, notes)

    def load(self, path: str | os.PathLike[str]) -> None:
        """All ranks read what `save` or dtopt-run wrote, or change nothing."""
        self._host.meetings.meet("load", self._host.rank, self.patience)
        self._make_room(
            together(
                self._host, lambda: saved.frozen_but_saved(path, self.param_groups)
            )
        )
        groups = together(
            self._host, lambda: saved.from_notes(path, self.param_groups, self._step)
        )
        with self._step.on_stream():
            self._step.views.collect_values()
            self._step.engine.job.load(path)
        self._step.views.note_written()
        self._take_options(groups)

    def _make_room(self, frozen: Iterable[torch.Tensor]) -> None:
        """All ranks call this. The buckets then hold these parameters too."""
        self._follow_groups()
        wanted = [param for param in frozen if param not in self._step.symbols]
        if any(self._host.all_gather(bool(wanted))):
            self._compile(wanted)

    def __getstate__(self) -> dict[str, Any]:
        raise TypeError(
            "a dtopt optimizer cannot be copied or pickled; use state_dict()"
        )
