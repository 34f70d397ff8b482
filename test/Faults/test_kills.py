"""A run that is killed 50 times, and resumed each time, has the bits of one that is not.

Each kill comes at a random moment after the resumed run's first save. Saving takes
most of a step's time, so most kills come in the middle of one.
"""
# RUN: %pytest %s

import collections
import random
import tempfile
import time
from pathlib import Path

from running import dtopt_run
from stopping import Run, wait_until

import dtopt

MODULE, KILLS = Path(__file__).parent / "Inputs/training.mlir", 50
VICTIMS = {
    "rank 0": lambda run: [run.rank(0)],
    "rank 1": lambda run: [run.rank(1)],
    "everything": lambda run: run.processes()[::-1],
}


def steps_in(path):
    return int(dtopt.read_note(path, "dtopt-run.steps")) if path.exists() else 0


def kill_once(folder, saved, chance):
    before = steps_in(saved)
    resume = [f"--resume={saved}"] if before else []
    with Run(folder, MODULE, f"--save={saved}", "--save-every=1", *resume) as run:
        wait_until(lambda: steps_in(saved) > before, "the run has saved")
        victim = chance.choice(list(VICTIMS))
        processes = VICTIMS[victim](run)
        time.sleep(chance.uniform(0, 0.01))
        run.kill(processes)
        status, output = run.end()
    assert status != 0, output
    assert not before or f"resumed after step {before} " in output, output
    return victim


def test_kills_and_resumes():
    with tempfile.TemporaryDirectory() as folder:
        saved = Path(folder, "out", "run.safetensors")
        saved.parent.mkdir()
        chance, survivors, victims = random.Random(0), {}, collections.Counter()
        for _ in range(KILLS):
            victims[kill_once(folder, saved, chance)] += 1
            survivors[steps_in(saved)] = saved.read_bytes()

        steps = f"--steps={max(survivors) + 1}"
        result = dtopt_run(MODULE, steps, f"--resume={saved}", f"--save={saved}")
        assert result.returncode == 0, result.stderr
        survivors[steps_in(saved)] = saved.read_bytes()
        assert list(saved.parent.iterdir()) == [saved]

        result = dtopt_run(MODULE, steps, f"--save={folder}/{{step}}", "--save-every=1")
        assert result.returncode == 0, result.stderr
        assert len(set(survivors.values())) == KILLS + 1
        for step, contents in survivors.items():
            assert contents == Path(folder, str(step)).read_bytes(), step
        print(f"{dict(victims)} in {max(survivors)} steps")
