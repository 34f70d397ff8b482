"""However dtopt-run is stopped, it says why and leaves nothing behind."""
# RUN: %pytest %s

import contextlib
import os
import re
import signal
import tempfile
import time
from pathlib import Path

import pytest
from running import dtopt_run
from stopping import Run, wait_until

import dtopt

MODULE = Path(__file__).parent / "Inputs/training.mlir"


def ancestor(process, generations):
    for _ in range(generations):
        process = int(
            Path(f"/proc/{process}/stat").read_text().rpartition(")")[2].split()[1]
        )
    return process


class SavingRun(Run):
    def __init__(self, folder, *options, **settings):
        self.saved = Path(folder, "out", "run.safetensors")
        self.saved.parent.mkdir()
        options = (*options, f"--save={self.saved}", "--save-every=1")
        super().__init__(folder, MODULE, *options, **settings)


@pytest.fixture
def start():
    def start(*options, **settings):
        return stack.enter_context(SavingRun(folder, *options, **settings))

    with tempfile.TemporaryDirectory() as folder, contextlib.ExitStack() as stack:
        yield start


@pytest.fixture
def start_training(start):
    def start_training(*options, **settings):
        run = start(*options, **settings)
        wait_until(run.saved.exists, "there is a checkpoint")
        assert list(run.segments.glob("*/vader*"))
        return run

    return start_training


def expect_nothing_left(run):
    left = [*run.temporary.iterdir(), *run.segments.iterdir()]
    left += [path for path in run.saved.parent.iterdir() if path != run.saved]
    assert left == []
    if run.saved.exists():
        assert int(dtopt.read_note(run.saved, "dtopt-run.steps")) > 0


def press_ctrl_c(run, times=1):
    for _ in range(times):
        os.killpg(run.process.pid, signal.SIGINT)
        time.sleep(0.01)
    assert run.process.wait(60) == -signal.SIGINT
    assert run.processes() == []
    expect_nothing_left(run)


def test_ctrl_c_while_it_trains(start_training):
    press_ctrl_c(start_training())


def test_ctrl_c_again_and_again(start_training):
    run = start_training(OMPI_MCA_odls_base_sigkill_timeout="1")
    press_ctrl_c(run, times=5)


STAGES = {
    "compiles": lambda run: list(run.temporary.iterdir()),
    "launches": lambda run: list(run.temporary.glob("*/ompi*")),
    "has a rank": lambda run: run.processes("OMPI_COMM_WORLD_RANK=0"),
    "connects": lambda run: list(run.segments.glob("*/vader*")),
}


@pytest.mark.parametrize("stage", STAGES)
def test_ctrl_c_while_it_starts(start, stage):
    run = start()
    wait_until(lambda: STAGES[stage](run), f"it {stage}")
    press_ctrl_c(run)


def test_a_kill_of_its_process_group(start_training):
    run = start_training()
    os.killpg(run.process.pid, signal.SIGKILL)
    run.end()
    expect_nothing_left(run)


@pytest.mark.parametrize("generations", [1, 2])
def test_a_kill_of_any_process_between_it_and_the_ranks(start_training, generations):
    run = start_training()
    run.kill([ancestor(run.rank(0), generations)])
    assert run.process.wait(60) == 128 + signal.SIGKILL
    assert run.processes() == []
    assert "has ended: Killed" in run.log.read_text()
    expect_nothing_left(run)


def test_ctrl_c_while_the_launcher_is_stopped(start_training):
    run = start_training()
    os.kill(ancestor(run.rank(0), 1), signal.SIGSTOP)
    press_ctrl_c(run)


def test_a_launcher_that_hangs_after_its_ranks(start_training):
    run = start_training()
    os.kill(ancestor(run.rank(0), 1), signal.SIGSTOP)
    run.kill([run.rank(0), run.rank(1)])
    status, output = run.end()
    assert status == 1
    assert "the launcher has had no ranks" in output
    expect_nothing_left(run)


def test_ctrl_c_while_the_launcher_dawdles(start_training):
    press_ctrl_c(start_training(OMPI_MCA_odls_base_sigkill_timeout="1000"))


def expect_missing(run, reason):
    status, output = run.end()
    assert status != 0
    assert re.search(rf"rank 0: .*\[{reason}\].*; rank 1 is missing", output), output
    expect_nothing_left(run)


def test_a_rank_that_is_stopped(start_training):
    run = start_training("--time-limit=3")
    os.kill(run.rank(1), signal.SIGSTOP)
    expect_missing(run, "timed-out")


def test_a_rank_that_is_killed(start_training):
    run = start_training(OMPI_MCA_odls_base_sigkill_timeout="2")
    run.kill([run.rank(1)])
    expect_missing(run, "interrupted")


def test_a_pause_of_the_whole_job_is_no_fault(start_training):
    run = start_training("--time-limit=2")
    ranks = [run.rank(1), run.rank(0)]
    for number, pause in ((signal.SIGSTOP, 3), (signal.SIGCONT, 0)):
        for rank in ranks:
            os.kill(rank, number)
            time.sleep(0.05)
        time.sleep(pause)
        ranks.reverse()
    for _ in range(3):
        run.saved.unlink()
        wait_until(run.saved.exists, "there is another checkpoint")
    press_ctrl_c(run)


@pytest.mark.parametrize("limit", ["0", "-1", "nan", "soon", "1s"])
def test_limits_that_are_none(limit):
    result = dtopt_run(MODULE, f"--time-limit={limit}")
    assert f"--time-limit {limit}: expected a positive" in result.stderr


@pytest.mark.parametrize(
    ("name", "value"), [("DTOPT_TIME_LIMIT", "10m"), ("DTOPT_CHECK", "yes")]
)
def test_variables_with_wrong_values(monkeypatch, name, value):
    monkeypatch.setenv(name, value)
    result = dtopt_run(MODULE)
    assert result.returncode == 1
    assert f"{name} is '{value}'; give" in result.stderr


def test_no_limit():
    assert dtopt_run(MODULE, "--time-limit=inf", "--check").returncode == 0
