# SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
"""A pause of the garbage collector, for code that makes many objects that stay."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def without_collector() -> Iterator[None]:
    """Each collection would walk all the new objects, which can double the time."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()
