"""The optimizer, and its ways of saving and loading."""

import copy
import json
import os
from collections.abc import Iterable, Mapping
from typing import Any

from paddle.optimizer.lr import LambdaDecay, LRScheduler

from ..diagnostics import Error
from ..job import read_note
from ..optimizer.specs import together
from . import state
from .slots import collect_values, showing_values
from .step import Member
from .stepping import Stepping

_SCHEDULER = "LR_Scheduler"
_NOTE_KEY, _NOTE_VERSION = "paddle scheduler", 1
# Followed by its name, the key of a note for each parameter in a file.
_HOLDS = "paddle holds "


class Optimizer(Stepping):
    """SGD, Momentum, AdamW and Muon, sharded over the ranks. It syncs the gradients.

    `parameters` are tensors, (name, tensor) pairs, or groups of them. A group may have
    a "rule" and the keys of Paddle's optimizer of that name; keywords give their
    defaults. The ranks of `group` make the optimizer together, and call `step`,
    `state_dict`, `set_state_dict`, `save` and `load` together. See docs/paddle.md.
    """

    def state_dict(self) -> dict[str, Any]:
        """All ranks call this. Each gets its parameters' whole state, on the CPU."""
        self._host.meetings.meet("state_dict", self._host.rank, self.patience)
        self._follow()
        step = self._step
        together(self._host, lambda: state.check_keyed(step.members))
        with step.working(), showing_values(step.slots):
            return state.to_state_dict(state.gather(step)) | self._scheduler_state()

    def set_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        """Takes what any world size or a stock optimizer saved, or changes nothing."""

        def read() -> dict[Member, dict[str, Any]]:
            rate = self._learning_rate
            # As in Paddle, a LambdaDecay may do without.
            needs_state = self._scheduler_state() and not isinstance(rate, LambdaDecay)
            if needs_state and _SCHEDULER not in state_dict:
                raise Error(f"the state_dict lacks {_SCHEDULER}")
            self._set_scheduler(copy.deepcopy(rate), state_dict)
            return state.sort_entries(state_dict, self._members)

        self._host.meetings.meet("set_state_dict", self._host.rank, self.patience)
        entries = together(self._host, read)
        self._make_room(entries)
        step = self._step
        with step.working():
            states = together(self._host, lambda: state.from_entries(step, entries))
            state.scatter(step, states)
        self._set_scheduler(self._learning_rate, state_dict)
        self._has_state = True

    load_state_dict = set_state_dict

    def save(self, path: str | os.PathLike[str]) -> None:
        """All ranks write the trained parameters, their state and the scheduler's."""
        self._host.meetings.meet("save", self._host.rank, self.patience)
        self._follow()
        step = self._step
        note = {"version": _NOTE_VERSION, **self._scheduler_state()}
        notes = {_HOLDS + slot.live.name: "yes" for slot in step.slots}
        notes[_NOTE_KEY] = json.dumps(note, default=float)
        with step.working(), showing_values(step.slots):
            step.engine.job.save(path, notes)

    def load(self, path: str | os.PathLike[str]) -> None:
        """All ranks read what `save` or dtopt-run wrote, or change nothing."""

        def read() -> tuple[dict[str, Any], list[Member]]:
            note: dict[str, Any] = json.loads(read_note(path, _NOTE_KEY) or "{}")
            if note.get("version", 1) > _NOTE_VERSION:
                raise Error(f"a later dtopt saved the scheduler in {os.fspath(path)}")
            self._set_scheduler(copy.deepcopy(self._learning_rate), note)
            frozen = [member for member in self._members if member.param.stop_gradient]
            return note, [m for m in frozen if read_note(path, _HOLDS + m.name)]

        self._host.meetings.meet("load", self._host.rank, self.patience)
        note, frozen_since = together(self._host, read)
        self._make_room(frozen_since)
        step = self._step
        with step.working():
            collect_values(step.slots)
            step.engine.job.load(path)
        step.note_written()
        self._set_scheduler(self._learning_rate, note)
        self._has_state = True

    def _make_room(self, members: Iterable[Member]) -> None:
        """All ranks call this. The buckets then hold these, even if they are frozen."""
        self._follow()
        wanted = set(members) - set(self._step.members)
        if any(self._host.all_gather(bool(wanted))):
            self._recompile(wanted)

    def _scheduler_state(self) -> dict[str, Any]:
        rate = self._learning_rate
        return {_SCHEDULER: rate.state_dict()} if isinstance(rate, LRScheduler) else {}

    @staticmethod
    def _set_scheduler(rate: object, saved: Mapping[str, Any]) -> None:
        if isinstance(rate, LRScheduler) and saved.get(_SCHEDULER):
            rate.set_state_dict(saved[_SCHEDULER])

    def __getstate__(self) -> dict[str, Any]:
        raise TypeError(
            "a dtopt optimizer cannot be copied or pickled; use state_dict()"
        )
