# SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
"""Shows the progress of long work on standard error."""

import math
import shutil
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TYPE_CHECKING, NoReturn

if TYPE_CHECKING:
    from tqdm import tqdm

_QUIET_SECONDS = 2

shown = ContextVar("shown", default=False)
"""Only the command line sets it."""


@contextmanager
def task(
    title: str, total: int | None = None, in_place: bool = True
) -> Iterator["tqdm[NoReturn]"]:
    """Work that ends within two seconds shows nothing.

    A terminal gets one line, unless `in_place` is false because others print meanwhile.
    """
    from tqdm import tqdm

    def tick() -> None:
        # Work that waits for a subprocess never updates its bar. A log gets lines.
        pause: float = _QUIET_SECONDS
        while not ended.wait(pause) and not bar.disable:
            if is_terminal:
                bar.update(0)
            else:
                print(bar, file=sys.stderr, flush=True)
            pause = 0.25 if is_terminal else 10

    ended, is_terminal = threading.Event(), in_place and sys.stderr.isatty()
    # A container's terminal may claim to have no size.
    columns, lines = shutil.get_terminal_size()
    count = ": {n:,} of {total:,}" if total else ""
    with tqdm(
        desc=title,
        total=total,
        bar_format="dtopt: {desc}" + count + " ({elapsed_s:.0f} s)",
        disable=not shown.get(),
        delay=_QUIET_SECONDS if is_terminal else math.inf,
        leave=False,
        miniters=0,
        ncols=columns - 1,
        nrows=lines,
    ) as bar:
        ticker = threading.Thread(target=tick, daemon=True)
        ticker.start()
        try:
            yield bar
        finally:
            ended.set()
            ticker.join()
