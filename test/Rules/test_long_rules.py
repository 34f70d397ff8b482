"""A rule of many stages is right, and its code grows only as fast as it does."""
# RUN: %pytest %s

import numpy as np
from plans import dtopt_opt
from sharded import Job, Param, PlannedJob, cut
from written_rules import Written

PARAMS = {"w": Param((9, 14), "r", "f64")}


def of_stages(count):
    def update(w, x, state, lr, t):
        for _ in range(count):
            x = w - x / np.linalg.norm(x)
        return x

    lines = ["dtopt.rule @r(%w: !T, %x0: !T, %lr: f64, %t: f64) {"]
    for n in range(count):
        lines += [
            f"%norm{n} = dtopt.aggregate norm %x{n} : !T",
            f"%unit{n} = dtopt.map arith.divf(%x{n}, %norm{n}) : !T, f64",
            f"%x{n + 1} = dtopt.map arith.subf(%w, %unit{n}) : !T, !T",
        ]
    lines += [f"dtopt.apply %x{count} : !T", "}"]
    return {"r": Written("\n".join(lines), update)}


def schedule(count):
    module = Job({"dp": 2}, of_stages(count), PARAMS).module()
    return dtopt_opt(module, "--dtopt-pipeline=until=scheduled")


def test_many_stages():
    PlannedJob({"dp": 2}, of_stages(30), PARAMS, decisions={"w": cut(2, 0)}).check()


def test_code_grows_linearly():
    short, long = (schedule(count).stdout.count("\n") for count in (70, 280))
    assert short < long < 4.4 * short


def test_too_many_ops():
    assert "error: [too-large] a rule has at most 2000 ops" in schedule(290).stderr
