"""Ctrl-C or a full disk leaves the old output, and nothing beside it."""
# RUN: %pytest %s

import os
import pickle
import resource
import signal
import subprocess
import time
from pathlib import Path
from unittest import mock

import pytest
from checking import expect
from environment import ROOT

SCHEDULE = ROOT / "examples/schedules/both-send-first.csv"


@pytest.fixture(autouse=True)
def ctrl_c():
    """A shell starts its background jobs with the signal ignored."""
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, before)


@pytest.fixture
def output():
    path = Path("o" * 255)
    path.write_text("old")
    path.chmod(0o640)
    return path


@pytest.mark.parametrize(
    "command",
    [["import", "gpt2-124m"], ["report", SCHEDULE], ["check", SCHEDULE]],
    ids=lambda command: command[0],
)
def test_the_old_output_stays(output, command):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (20, limits[1]))
    try:
        expect(2, *command, "-o", output, says="cannot write it: File too large")
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    with mock.patch("os.fsync", lambda _: signal.raise_signal(signal.SIGINT)):
        assert expect(130, *command, "-o", output).err == ""
    assert (os.listdir(), output.read_text()) == ([output.name], "old")


def test_a_new_output_keeps_the_mode_and_can_be_a_pipe(output):
    expect(0, "check", SCHEDULE, "-o", output)
    assert (
        output.read_text().startswith("0F0") and output.stat().st_mode & 0o777 == 0o640
    )
    piped = subprocess.check_output(["dtopt", "check", SCHEDULE, "-o", "/dev/stdout"])
    assert piped.startswith(output.read_bytes())


def test_standard_output_is_full():
    with open("/dev/full", "w") as full:
        command = ["dtopt", "import", "gpt2-124m", "--json"]
        done = subprocess.run(command, stdout=full, stderr=subprocess.PIPE, check=False)
    assert done.returncode == 2, done
    assert done.stderr == b"dtopt: error: cannot write: No space left on device\n", done


def test_ctrl_c_ends_the_readers():
    # A terminal signals the whole group, here while the readers of dumps are busy.
    endless = ()
    for _ in range(60):
        endless = endless, endless
    Path("dumps").mkdir()
    for rank in range(2):
        content = b"\x80\x02}" + pickle.dumps(endless, 2)[2:-1] + b"Ns." + bytes(10**7)
        Path(f"dumps/trace_{rank}").write_bytes(content)
    check = subprocess.Popen(
        ["dtopt", "check", "-q", "dumps"],
        stderr=subprocess.PIPE,
        start_new_session=True,
    )
    children = Path(f"/proc/{check.pid}/task/{check.pid}/children")
    while not (readers := children.read_text().split()):
        assert check.poll() is None
        time.sleep(0.01)
    os.killpg(check.pid, signal.SIGINT)
    assert (check.communicate(timeout=60)[1], check.returncode) == (b"", 130)
    assert not any(Path("/proc", reader).exists() for reader in readers)
