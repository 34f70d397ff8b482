"""Compiled steps are shared through the disk, whatever happens to it or to a writer."""

# RUN: timeout 120 %python %s

import errno
import fcntl
import multiprocessing
import os
import signal
import tempfile
import time
from pathlib import Path
from unittest import mock

from refusing import refusal

import dtopt
from dtopt.compiler import cache, driver

# Others may be able to write to the build's folder, which would rule it out.
scratch = tempfile.TemporaryDirectory()
os.chdir(scratch.name)
os.environ["DTOPT_CACHE_DIR"] = "cache"
forks = multiprocessing.get_context("fork")
log = Path("compilations")
log.touch()
run = driver.run


def logged_run(arguments, source=b""):
    if source:
        with log.open("a") as file:
            file.write("x")
    return run(arguments, source)


driver.run = logged_run


def compilations():
    count = len(log.read_text())
    log.write_text("")
    return count


def step(size=4):
    b = dtopt.Builder(dp=2)
    b.param("w", [size], optimizer=b.rule("sgd"))
    f = b.entry("update")
    f.sync_grads()
    f.step("sgd", f.argument("f32", uniform="lr"))
    return b


def in_processes(count, target):
    processes = [forks.Process(target=target) for _ in range(count)]
    for process in processes:
        process.start()
    for process in processes:
        process.join()
    return [process.exitcode for process in processes]


# One of several ranks compiles, and the others wait for it.
assert in_processes(4, step().module().compile) == [0] * 4
first = step().module().compile()
assert compilations() == 1 and first.library.is_relative_to(Path("cache").absolute())

# The key covers text, options, processor and compiler, but not names or Python's lines.
moved = step().module("another name")
moved.origins = [dtopt.Location("moved.py", 1)] * len(moved.origins)
assert moved.compile(target="cpu").key == first.key and compilations() == 0
others = [
    step(5).module().compile(),
    step().module().compile(comm_buffer_mb=1),
    step().module().compile(processor="generic"),
]
with mock.patch.object(driver, "_identity", return_value="another build"):
    others.append(step().module().compile())
assert len({first.key, *(other.key for other in others)}) == 5 and compilations() == 4

# Damage of any kind is repaired.
whole, entry = first.library.read_bytes(), first.library.parent
for damage in [
    lambda: first.library.write_bytes(whole[:100] + b"?" + whole[101:]),
    (entry / "plan.json").unlink,
    lambda: (entry / "index.json").write_bytes(b"\xff["),
    lambda: entry.rename("elsewhere") and entry.touch(),
]:
    damage()
    again = step().module().compile()
    assert again.library.read_bytes() == whole and again.plan == first.plan
    assert compilations() == 1


def write(folder):
    (folder / "file").write_text("whole")


def die(folder):
    (folder / "file").write_text("half")
    os.kill(os.getpid(), signal.SIGKILL)


# A killed writer holds up nobody, and what it left goes when it is old.
assert in_processes(1, lambda: cache.fetch("killed", die)) == [-signal.SIGKILL]
[unfinished] = entry.parent.glob("unfinished-*")
assert (cache.fetch("killed", write) / "file").read_text() == "whole"
os.utime(unfinished, (0, 0))
cache.fetch("later", write)
assert not unfinished.exists()


def race():
    found = cache.fetch("race", lambda folder: time.sleep(0.2) or write(folder))
    assert (found / "file").read_text() == "whole"


with mock.patch.object(fcntl, "flock", side_effect=OSError(errno.ENOLCK, "no locks")):
    assert in_processes(3, race) == [0] * 3


def fetch_mebibyte(key, days_ago=0):
    found = cache.fetch(key, lambda folder: (folder / "f").write_bytes(bytes(2**20)))
    for path in found, found.with_suffix(".lock"):
        if days_ago:
            os.utime(path, (0, time.time() - days_ago * 86400))
    return found.parent


def listing(folder):
    return " ".join(sorted(path.name for path in folder.iterdir()))


# Above the limit the least recently used go, but none that was used this week.
os.environ |= {"DTOPT_CACHE_DIR": "small", "DTOPT_CACHE_MB": "4"}
for key, days_ago in [("a", 40), ("b", 30), ("c", 20)]:
    fetch_mebibyte(key, days_ago)
fetch_mebibyte("a")
assert listing(fetch_mebibyte("d", 6)) == "a c d d.lock"
os.environ["DTOPT_CACHE_MB"] = "0"
assert listing(fetch_mebibyte("e")) == "a d e e.lock"
os.environ["DTOPT_CACHE_MB"] = "1 GB"
assert "MiB, not '1 GB'" in str(refusal(lambda: fetch_mebibyte("e"), dtopt.Error))
del os.environ["DTOPT_CACHE_MB"]
