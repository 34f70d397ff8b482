# SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
"""Shows the progress of long work on standard error."""

import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TYPE_CHECKING, NoReturn

if TYPE_CHECKING:
    from tqdm import tqdm

shown = ContextVar("shown", default=False)
"""Only the command line sets it."""


@contextmanager
def task(title: str, total: int | None = None) -> Iterator["tqdm[NoReturn]"]:
    """Work that ends within two seconds shows nothing."""
    from tqdm import tqdm

    def tick() -> None:
        # Work that waits for a subprocess never updates its bar.
        while not ended.wait(0.25):
            bar.update(0)

    ended = threading.Event()
    with tqdm(
        desc=title,
        total=total,
        bar_format=None if total else "{desc} [{elapsed}]",
        disable=not shown.get(),
        delay=2,
        leave=False,
        miniters=0,
        mininterval=0.25 if sys.stderr.isatty() else 10,
    ) as bar:
        ticker = threading.Thread(target=tick, daemon=True)
        ticker.start()
        try:
            yield bar
        finally:
            ended.set()
            ticker.join()
