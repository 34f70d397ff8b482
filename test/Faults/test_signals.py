"""However dtopt-run is stopped, it says why and leaves nothing behind."""
# RUN: %python %s %S/Inputs/training.mlir

import os
import signal
import sys
import tempfile
import time
import unittest
from pathlib import Path

from running import dtopt_run
from stopping import Run, wait_until

import dtopt

MODULE = sys.argv.pop()


def ancestor(process, generations):
    for _ in range(generations):
        process = int(
            Path(f"/proc/{process}/stat").read_text().rpartition(")")[2].split()[1]
        )
    return process


class Signals(unittest.TestCase):
    def start(self, *options, **settings):
        folder = self.enter(tempfile.TemporaryDirectory())
        self.saved = Path(folder, "out", "run.safetensors")
        self.saved.parent.mkdir()
        options = (*options, f"--save={self.saved}", "--save-every=1")
        return self.enter(Run(folder, MODULE, *options, **settings))

    def start_training(self, *options, **settings):
        run = self.start(*options, **settings)
        wait_until(self.saved.exists, "there is a checkpoint")
        self.assertTrue(list(run.segments.glob("*/vader*")))
        return run

    def enter(self, context):
        self.addCleanup(context.__exit__, None, None, None)
        return context.__enter__()

    def expect_nothing_left(self, run):
        left = [*run.temporary.iterdir(), *run.segments.iterdir()]
        left += [path for path in self.saved.parent.iterdir() if path != self.saved]
        self.assertEqual(left, [])
        if self.saved.exists():
            self.assertGreater(int(dtopt.read_note(self.saved, "dtopt-run.steps")), 0)

    def press_ctrl_c(self, run, times=1):
        for _ in range(times):
            os.killpg(run.process.pid, signal.SIGINT)
            time.sleep(0.01)
        self.assertEqual(run.process.wait(60), -signal.SIGINT)
        self.assertEqual(run.processes(), [])
        self.expect_nothing_left(run)

    def test_ctrl_c_while_it_trains(self):
        self.press_ctrl_c(self.start_training())

    def test_ctrl_c_again_and_again(self):
        run = self.start_training(OMPI_MCA_odls_base_sigkill_timeout="1")
        self.press_ctrl_c(run, times=5)

    def test_ctrl_c_while_it_starts(self):
        stages = {
            "compiles": lambda run: list(run.temporary.iterdir()),
            "launches": lambda run: list(run.temporary.glob("*/ompi*")),
            "has a rank": lambda run: run.processes("OMPI_COMM_WORLD_RANK=0"),
            "connects": lambda run: list(run.segments.glob("*/vader*")),
        }
        for stage, has_reached in stages.items():
            with self.subTest(stage):
                run = self.start()
                wait_until(lambda: has_reached(run), f"it {stage}")  # noqa: B023
                self.press_ctrl_c(run)

    def test_a_kill_of_its_process_group(self):
        run = self.start_training()
        os.killpg(run.process.pid, signal.SIGKILL)
        run.end()
        self.expect_nothing_left(run)

    def test_a_kill_of_any_process_between_it_and_the_ranks(self):
        for generations in (1, 2):
            with self.subTest(generations):
                run = self.start_training()
                run.kill([ancestor(run.rank(0), generations)])
                self.assertEqual(run.process.wait(60), 128 + signal.SIGKILL)
                self.assertEqual(run.processes(), [])
                self.assertIn("has ended: Killed", run.log.read_text())
                self.expect_nothing_left(run)

    def test_ctrl_c_while_the_launcher_is_stopped(self):
        run = self.start_training()
        os.kill(ancestor(run.rank(0), 1), signal.SIGSTOP)
        self.press_ctrl_c(run)

    def test_a_launcher_that_hangs_after_its_ranks(self):
        run = self.start_training()
        os.kill(ancestor(run.rank(0), 1), signal.SIGSTOP)
        run.kill([run.rank(0), run.rank(1)])
        status, output = run.end()
        self.assertEqual(status, 1)
        self.assertIn("the launcher has had no ranks", output)
        self.expect_nothing_left(run)

    def test_ctrl_c_while_the_launcher_dawdles(self):
        self.press_ctrl_c(
            self.start_training(OMPI_MCA_odls_base_sigkill_timeout="1000")
        )

    def expect_missing(self, run, reason):
        status, output = run.end()
        self.assertNotEqual(status, 0)
        self.assertRegex(output, rf"rank 0: .*\[{reason}\].*; rank 1 is missing")
        self.expect_nothing_left(run)

    def test_a_rank_that_is_stopped(self):
        run = self.start_training("--time-limit=3")
        os.kill(run.rank(1), signal.SIGSTOP)
        self.expect_missing(run, "timed-out")

    def test_a_rank_that_is_killed(self):
        run = self.start_training(OMPI_MCA_odls_base_sigkill_timeout="2")
        run.kill([run.rank(1)])
        self.expect_missing(run, "interrupted")

    def test_a_pause_of_the_whole_job_is_no_fault(self):
        run = self.start_training("--time-limit=2")
        ranks = [run.rank(1), run.rank(0)]
        for number, pause in ((signal.SIGSTOP, 3), (signal.SIGCONT, 0)):
            for rank in ranks:
                os.kill(rank, number)
                time.sleep(0.05)
            time.sleep(pause)
            ranks.reverse()
        for _ in range(3):
            self.saved.unlink()
            wait_until(self.saved.exists, "there is another checkpoint")
        self.press_ctrl_c(run)

    def test_limits_that_are_none(self):
        for limit in ("0", "-1", "nan", "soon", "1s"):
            result = dtopt_run(MODULE, f"--time-limit={limit}")
            self.assertIn(f"--time-limit {limit}: expected a positive", result.stderr)
        for name, value in (("DTOPT_TIME_LIMIT", "10m"), ("DTOPT_CHECK", "yes")):
            result = dtopt_run(MODULE, env=os.environ | {name: value})
            self.assertEqual(result.returncode, 1)
            self.assertIn(f"{name} is '{value}'; give", result.stderr)
        self.assertEqual(dtopt_run(MODULE, "--time-limit=inf", "--check").returncode, 0)


unittest.main()
