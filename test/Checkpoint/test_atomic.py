"""Whatever ends a save, the last checkpoint stays whole and nothing piles up."""
# RUN: %pytest %s

import fcntl
import itertools
import os
import random
import re
from pathlib import Path

import pytest
from checkpoints import Host, bits, mixed_job, read, run_job, sealed
from environment import BUILD

DISK = BUILD / "lib/libdtopt-test-disk.so"


def drafts():
    return list(Path().glob("**/.dtopt-saving*"))


def fault(text, *traits):
    settings = {"LD_PRELOAD": DISK, "DISK_FAULT": text}
    return settings | dict.fromkeys(traits, "1")


@pytest.fixture(autouse=True)
def saved(in_own_folder):
    """Saves at-1 and at-2, and gives their bits."""
    run_job(mixed_job(2), "--steps=2", "--save=at-{step}", "--save-every=1")
    return [bits(read(f"at-{step}")[0]) for step in (1, 2)]


@pytest.fixture
def host(in_own_folder):
    return Host(mixed_job(2))


def disk_calls(host, rank, *traits):
    result = host.launch("load at-2", "save at-2", **fault(f"{rank} 0 show", *traits))
    return re.findall("disk: (.*)", result.stderr)


def expect(path, expected):
    tensors, metadata = read(path)
    assert metadata == sealed(tensors, metadata)
    assert bits(tensors) == expected


def test_kills_and_a_full_disk(host, saved):
    old, new = saved
    calls = [disk_calls(host, rank) for rank in (0, 1)]
    assert [[call for call, _ in itertools.groupby(own)] for own in calls] == [
        ["data", "flush", "header", "flush", "link", "rename", "folder"],
        ["data", "flush"],
    ]
    last = len(calls[0])
    draw = random.Random(0)
    moments = [(rank, draw.randrange(2, len(calls[rank]))) for rank in (0, 1, 1)]
    moments += [(0, 1), (1, len(calls[1])), *((0, last - n) for n in (5, 4, 2, 1))]
    for rank, call in moments:
        commands = "load at-2", "save at-1"
        killed = host.launch(*commands, **fault(f"{rank} {call} kill"))
        assert killed.returncode != 0
        expect("at-1", old)
        # Only a kill between the link and the rename leaves something.
        assert len(drafts()) == ((rank, call) == (0, last - 1))

        answers = host.answers(*commands, "save other", **fault(f"{rank} {call} full"))
        error = "cannot save at-1: No space left on device"
        assert answers == ["done", f"{error} (on rank {rank})", "done"]
        expect("at-1", old)
        assert drafts() == []
    host.launch(*commands, **fault(f"0 {last} kill"))
    expect("at-1", new)


def test_drafts_that_need_a_name(host, saved):
    _, new = saved
    for trait in "DISK_NEEDS_NAMES", "DISK_FAR":
        calls = [call for call, _ in itertools.groupby(disk_calls(host, 0, trait))]
        assert " ".join(calls) == "flush data flush header flush rename folder"
        expect("at-2", new)
    [answer] = host.answers("save at-2", **fault("1 2 full", "DISK_FAR"))
    assert "No space left" in answer
    assert drafts() == []

    # A draft of another name goes too, unless its job is still alive.
    host.launch("save first", **fault("0 2 kill", "DISK_FAR"))
    [draft] = drafts()
    with draft.open("r+") as held:
        fcntl.flock(held, fcntl.LOCK_EX)
        host.launch("load at-1", "save second", **fault("0 2 kill", "DISK_FAR"))
        assert len(drafts()) == 2
    # Another machine's lock may not show here, so its draft gets an hour.
    young, old = Path(".dtopt-saving-young"), Path(".dtopt-saving-old")
    young.touch()
    old.touch()
    os.utime(old, (0, 0))
    assert host.answers("load at-1") == ["done"]
    assert drafts() == [young]


def test_a_file_that_changes_after_its_check(host):
    Path("at-1").rename("changing")
    [answer] = host.answers("load changing", **fault(""))
    assert "since it was checked; the job is half loaded" in answer


def test_places(host, saved):
    _, new = saved
    for folder in "disk-0", "disk-1":
        Path(folder).mkdir()
    os.mkfifo("pipe")
    Path("link").symlink_to("at-1")
    Path("at-1").chmod(0o640)
    cases = {
        "disk-#/c": "a file system that all ranks see (on rank 1)",
        "c-#": "all ranks write one file, but c-1 is another",
        "nowhere/c": "cannot save nowhere/c: No such file or directory",
        "pipe": "cannot save pipe: it is not a regular file",
        "disk-0": "cannot save disk-0: it is a folder",
        "link": "done",
        "n" * 255: "done",
    }
    _, *answers = host.answers("load at-2", *(f"save {path}" for path in cases))
    for expected, answer in zip(cases.values(), answers, strict=True):
        assert expected in answer
    expect("at-1", new)
    assert Path("link").is_symlink()
    assert Path("at-1").stat().st_mode & 0o777 == 0o640
    assert drafts() == []
