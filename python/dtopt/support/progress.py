"""Tells on standard error how long work is going."""

import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass

_QUIET_SECONDS = 2.0
_TERMINAL_SECONDS = 0.25
_LOG_SECONDS = 10.0

_shown = ContextVar("shown", default=False)


@dataclass
class Task:
    """The owner updates `done`, or `title`, as the work goes on."""

    title: str
    total: int | None = None
    done: int = 0

    def __str__(self) -> str:
        if self.total is None:
            return self.title
        return f"{self.title}: {self.done:,} of {self.total:,}"


def show(shown: bool = True) -> None:
    """Progress is silent until this is called, as the command line does."""
    _shown.set(shown)


def _display(task: Task, ended: threading.Event, in_place: bool) -> None:
    start = time.monotonic()
    if ended.wait(_QUIET_SECONDS):
        return
    while not ended.is_set():
        line = f"dtopt: {task} ({time.monotonic() - start:.0f} s)"
        sys.stderr.write(f"\r{line}\x1b[K" if in_place else f"{line}\n")
        sys.stderr.flush()
        ended.wait(_TERMINAL_SECONDS if in_place else _LOG_SECONDS)
    if in_place:
        sys.stderr.write("\r\x1b[K")


@contextmanager
def task(title: str, total: int | None = None, in_place: bool = True) -> Iterator[Task]:
    """Work that ends within two seconds shows nothing.

    On a terminal one line is rewritten, unless `in_place` is false because
    something else prints meanwhile.
    """
    current = Task(title, total)
    if not _shown.get():
        yield current
        return
    ended = threading.Event()
    arguments = (current, ended, in_place and sys.stderr.isatty())
    display = threading.Thread(target=_display, args=arguments, daemon=True)
    display.start()
    try:
        yield current
    finally:
        ended.set()
        display.join()
