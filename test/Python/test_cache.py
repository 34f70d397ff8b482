"""Compiled steps are shared through the disk, whatever happens to it or to a writer."""

# RUN: timeout 120 %pytest %s

import errno
import fcntl
import multiprocessing
import os
import signal
import time
from pathlib import Path
from unittest import mock

import pytest
from refusing import refusal

import dtopt
from dtopt.compiler import cache, driver

forks = multiprocessing.get_context("fork")


@pytest.fixture(autouse=True)
def own_cache(monkeypatch):
    monkeypatch.setenv("DTOPT_CACHE_DIR", "cache")


@pytest.fixture
def compilations(tmp_path, monkeypatch):
    """A function that counts those of all processes, since its last call."""
    log, run = tmp_path / "compilations", driver.run
    log.touch()

    def logged_run(arguments, source=b""):
        if source:
            with log.open("a") as file:
                file.write("x")
        return run(arguments, source)

    def take_count():
        count = len(log.read_text())
        log.write_text("")
        return count

    monkeypatch.setattr(driver, "run", logged_run)
    return take_count


@pytest.fixture
def first(compilations):
    compiled = step().module().compile()
    assert compilations() == 1
    return compiled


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


def test_one_of_several_ranks_compiles_and_the_others_wait(compilations):
    assert in_processes(4, step().module().compile) == [0] * 4
    first = step().module().compile()
    assert compilations() == 1
    assert first.library.is_relative_to(Path("cache").absolute())


def test_the_key(first, compilations):
    """It covers text, options, processor and compiler, but not names or Python's lines."""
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
    assert len({first.key, *(other.key for other in others)}) == 5
    assert compilations() == 4


def change_a_byte(library):
    whole = library.read_bytes()
    library.write_bytes(whole[:100] + b"?" + whole[101:])


DAMAGES = {
    "changed-library": change_a_byte,
    "missing-plan": lambda library: library.with_name("plan.json").unlink(),
    "garbled-index": lambda library: library.with_name("index.json").write_bytes(
        b"\xff["
    ),
    "file-for-folder": lambda library: (
        library.parent.rename("elsewhere") and library.parent.touch()
    ),
}


@pytest.mark.parametrize("damage", DAMAGES.values(), ids=DAMAGES)
def test_damage_is_repaired(first, compilations, damage):
    whole, plan = first.library.read_bytes(), first.plan
    damage(first.library)
    again = step().module().compile()
    assert again.library.read_bytes() == whole and again.plan == plan
    assert compilations() == 1


def write(folder):
    (folder / "file").write_text("whole")


def die(folder):
    (folder / "file").write_text("half")
    os.kill(os.getpid(), signal.SIGKILL)


def test_a_killed_writer_holds_up_nobody_and_its_files_go_when_old():
    assert in_processes(1, lambda: cache.fetch("killed", die)) == [-signal.SIGKILL]
    [unfinished] = Path("cache").glob("*/unfinished-*")
    assert (cache.fetch("killed", write) / "file").read_text() == "whole"
    os.utime(unfinished, (0, 0))
    cache.fetch("later", write)
    assert not unfinished.exists()


def test_writers_race_where_there_are_no_locks():
    def race():
        found = cache.fetch("race", lambda folder: time.sleep(0.2) or write(folder))
        assert (found / "file").read_text() == "whole"

    no_locks = OSError(errno.ENOLCK, "no locks")
    with mock.patch.object(fcntl, "flock", side_effect=no_locks):
        assert in_processes(3, race) == [0] * 3


def fetch_mebibyte(key, days_ago=0):
    found = cache.fetch(key, lambda folder: (folder / "f").write_bytes(bytes(2**20)))
    for path in found, found.with_suffix(".lock"):
        if days_ago:
            os.utime(path, (0, time.time() - days_ago * 86400))
    return found.parent


def listing(folder):
    return " ".join(sorted(path.name for path in folder.iterdir()))


def test_above_the_limit_the_least_recently_used_go(monkeypatch):
    """None goes that was used this week."""
    monkeypatch.setenv("DTOPT_CACHE_MB", "4")
    for key, days_ago in [("a", 40), ("b", 30), ("c", 20)]:
        fetch_mebibyte(key, days_ago)
    fetch_mebibyte("a")
    assert listing(fetch_mebibyte("d", 6)) == "a c d d.lock"
    monkeypatch.setenv("DTOPT_CACHE_MB", "0")
    assert listing(fetch_mebibyte("e")) == "a d e e.lock"


def test_a_bad_limit(monkeypatch):
    monkeypatch.setenv("DTOPT_CACHE_MB", "1 GB")
    assert "MiB, not '1 GB'" in str(refusal(lambda: fetch_mebibyte("e"), dtopt.Error))
