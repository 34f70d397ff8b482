"""State of any shape, and a rate that follows the step count, go on after a resume."""
# RUN: %pytest %s

from pathlib import Path

import numpy as np
from checkpoints import read, run_job
from reference import Parameter
from safetensors.numpy import load_file, save_file
from sharded import Job, Param, PlannedJob, cut
from written_rules import LAMB, NORMUON

RULES = {"lamb": LAMB, "normuon": NORMUON}
PARAMS = {
    "table": Param((37, 13), "lamb"),
    "tall": Param((23, 6), "normuon"),
    "wide": Param((7, 31), "normuon"),
    "stack": Param((4, 6, 10), "normuon"),
    "fused": Param((24, 7), "normuon", split=[8, 2, 2]),
}
CUTS = {"tall": cut(3, 0), "wide": cut(2, 1), "table": cut(3, 0)}
UPDATE = """
func.func @update() attributes {dtopt.ranks = #dtopt.ranks<>} {
  %taken = dtopt.step_count @tall
  %slope = arith.constant 0.01 : f64
  %lr = math.fma %taken, %slope, %slope : f64
  dtopt.sync_grads
  dtopt.step @lamb lr %lr : f64
  dtopt.step @normuon lr %lr : f64
  dtopt.zero_grads
  return
}"""


class WarmUp(Job):
    def module(self):
        return "\n".join(self.declarations()) + UPDATE


class CutWarmUp(PlannedJob, WarmUp):
    pass


def test_on_other_ranks_and_cuts():
    random = np.random.default_rng(0)

    def draw():
        return {n: random.normal(size=p.shape).astype("f") for n, p in PARAMS.items()}

    first = draw()
    expected = {
        name: Parameter(first[name].astype("d"), param.split or ())
        for name, param in PARAMS.items()
    }
    for step in range(6):
        grads = draw()
        inputs = {f"{name}.grad": grad for name, grad in grads.items()}
        save_file(inputs | (first if step == 0 else {}), f"in-{step}")
        for name, param in PARAMS.items():
            rule = RULES[param.optimizer]
            rule.step(expected[name], grads[name].astype("d"), 0.01 * (step + 1))

    jobs = [
        WarmUp({"dp": 2}, RULES, PARAMS),
        CutWarmUp({"dp": 3}, RULES, PARAMS, decisions=CUTS),
        WarmUp({"dp": 1}, RULES, PARAMS),
    ]
    for turn, job in enumerate(jobs):
        options = [f"--steps={2 * turn + 2}", "--inputs=in-{step}", "--outputs=out"]
        options += [f"--save={turn}"] + [f"--resume={turn - 1}"] * (turn > 0)
        run_job(job, *options)

    saved, _ = read("1")
    assert saved["tall/state/row_squares"].shape == (23, 1)
    assert saved["stack/state/row_squares"].shape == (4, 6, 1)
    for name, param in expected.items():
        np.testing.assert_allclose(
            load_file("out")[name], param.value, 0, 2e-6, err_msg=name
        )

    run_job(jobs[0], "--steps=4", "--resume=1", "--save=copy")
    assert Path("copy").read_bytes() == Path("1").read_bytes()


def test_state_of_other_blocks_is_refused():
    def split(*sizes):
        params = {"tall": Param((8, 3), "normuon", split=list(sizes))}
        return WarmUp({"dp": 1}, RULES, params)

    run_job(split(2, 4, 2), "--save=one")
    run_job(split(4, 2, 2), "--resume=one", error="row_squares[rows 4,2,2]")
