# SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
"""Lets a CUDA graph capture the step, and its replays follow schedulers."""

import weakref
from collections.abc import Callable, Mapping
from typing import Any

import torch

from dtopt.diagnostics import Error
from dtopt.optimizer.state import State
from dtopt.optimizer.step import Step

from .description import Grouping
from .options import Group, settings_of
from .stream import JobStream


class _LiveGroup(dict[str, Any]):
    """A replay runs no Python, so each new value goes to the device at once."""

    send: weakref.WeakMethod[Callable[[Group], None]]

    def __setitem__(self, key: str, value: object) -> None:
        self.update({key: value})

    def __ior__(self, values: Any) -> "_LiveGroup":  # type: ignore[misc, override]  # noqa: ANN401
        self.update(values)
        return self

    def update(self, *args: Any, **values: Any) -> None:  # noqa: ANN401
        super().update(*args, **values)
        if send := self.send():
            send(self)

    def __reduce__(self) -> tuple[Any, ...]:
        return dict, (dict(self),)


class GraphSettings:
    """Keeps the groups' options current on the device, for one compiled step."""

    def __init__(
        self, step: Step, stream: JobStream, grouping: Grouping, groups: list[Group]
    ) -> None:
        self._step, self._stream = step, stream
        self._grouping, self._groups = grouping, groups

    def begin_capture(self) -> None:
        for number, group in enumerate(self._groups):
            for key, value in group.items():
                if isinstance(value, torch.Tensor):
                    raise Error(
                        f"a group's {key!r} is a tensor, whose changes a CUDA graph's "
                        "replays would miss; give a number, which they follow"
                    )
            live = group if isinstance(group, _LiveGroup) else _LiveGroup(group)
            live.send = weakref.WeakMethod(self._send)
            self._groups[number] = live
        with self._stream.outside_capture() as is_outside:
            if is_outside:
                settings = self._grouping.settings(self._groups)
                self._step.engine.configure(dict(enumerate(settings)))

    def check_counts(self, states: Mapping[torch.Tensor, State]) -> None:
        """A graph has one step counter for a group's parameters with equal counts."""
        with self._step.on_stream():
            counts = self._step.engine.step_counts()
        now = dict(zip(self._step.slots, counts, strict=True))
        for group in self._groups:
            loaded: dict[int, int] = {}
            for param in filter(now.__contains__, group["params"]):
                count = int(states.get(param, {"step": now[param]}).get("step", 0))
                if loaded.setdefault(now[param], count) != count:
                    raise Error(
                        "in this state a group's parameters have taken different "
                        "numbers of steps, which the captured CUDA graph cannot "
                        "follow; call recompile(), load, and capture again"
                    )

    def _send(self, group: Group) -> None:
        if self._stream.is_capturing:
            raise Error(
                "a CUDA graph cannot capture a change of the optimizer's groups; "
                "call the scheduler between the replays"
            )
        for number in (n for n, own in enumerate(self._groups) if own is group):
            parts = self._grouping.parts_of(number)
            with self._step.on_stream():
                self._step.engine.configure(dict.fromkeys(parts, settings_of(group)))
