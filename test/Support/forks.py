"""Ranks that are forks of a test, so that a framework loads only once."""

import contextlib
import multiprocessing
import re
import time
from multiprocessing.connection import wait

TIME_LIMIT = 240


def on_forks(count, main):
    """Calls main(rank) in each of `count` processes."""
    context = multiprocessing.get_context("fork")
    ranks = [context.Process(target=main, args=[rank]) for rank in range(count)]
    for process in ranks:
        process.start()
    deadline = time.monotonic() + TIME_LIMIT
    try:
        while running := [p.sentinel for p in ranks if p.exitcode is None]:
            assert wait(running, deadline - time.monotonic()), "the ranks hang"
            assert not any(p.exitcode for p in ranks), "a rank has failed"
        assert not any(p.exitcode for p in ranks), "a rank has failed"
    finally:
        for process in ranks:
            process.kill()
            process.join()


@contextlib.contextmanager
def refused(pattern, kind=Exception):
    try:
        yield
    except kind as problem:
        assert re.search(pattern, str(problem)), f"{problem!r} lacks {pattern!r}"
    else:
        raise AssertionError(f"nothing was refused with {pattern!r}")
