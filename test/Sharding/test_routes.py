"""Each way to iterate a sharded matrix: when it is chosen, and what it gives."""
# RUN: %pytest %s
# RUN: %if cuda-stand-ins %{ %on_cuda %pytest %s -k each_route %}

import re
from dataclasses import dataclass, field
from pathlib import Path

import checkpoints
import numpy as np
import pytest
import reference
from placed import Placed, PlacedJob
from running import dtopt_run
from sharded import planned
from written_rules import NORMUON

RULES = {"muon": reference.Muon(), "normuon": NORMUON, "adamw": reference.AdamW()}
ROWS, COLUMNS = [("dp", 0)], [("dp", 1)]


@dataclass
class Overruled(PlacedJob):
    decisions: dict = field(default_factory=dict)

    def module(self):
        text = planned(super().module(), {}, "cut-matrices=false")
        text = re.sub(r", dtopt.spread = \d+ : i64", "", text)
        for name, decision in self.decisions.items():
            owners = rf"\.param @{name} .*dtopt.owners = array<.*?>"
            text, count = re.subn(owners, rf"\g<0>, {decision}", text)
            assert count == 1, name
        return text


def test_each_route_with_and_without_spread():
    forms = {
        "sent": (Placed((3, 7, 5), "normuon", [("dp", 1)]), []),
        "tall": (Placed((3, 11, 4), "normuon", [("dp", 1)]), ["dtopt.keeps_slices"]),
        "wide": (Placed((2, 2, 2, 1), "muon", COLUMNS), ["dtopt.keeps_slices"]),
        "heads": (Placed((3, 6, 4), "normuon", [("dp", 2)], more={"split": [1, 1], "split_dim": 1}), []),
        "whole": (Placed((3, 4, 6), "muon"), []),
    }  # fmt: skip
    params, decisions = {}, {}
    for name, (param, route) in forms.items():
        for spread in 1, 2:
            params[f"{name}{spread}"] = param
            own = [*route, f"dtopt.spread = {spread}"]
            decisions[f"{name}{spread}"] = ", ".join(own)
    job = Overruled({"copy": 2, "dp": 3}, RULES, params, decisions=decisions)
    assert "dtopt.in_place" in job.module()
    random = np.random.default_rng(0)
    wholes = job.start(random)
    job.compare(job.run(job.advance(wholes, random, [0.05, 0.04])), wholes)


FSDP, HSDP = {"dp": 8}, {"copy": 4, "dp": 8}
SQUARE = Placed((2048, 2048), "muon", ROWS)
HEADS = Placed((2048, 2048), "muon", ROWS, more={"split": [128]})
CHOICES = {
    "fsdp-square": (FSDP, SQUARE, 16, ("to_owner", 1)),
    "fsdp-tall": (FSDP, Placed((16384, 512), "muon", ROWS), 1, ("shared_gram", 1)),
    "fsdp-wide": (FSDP, Placed((512, 16384), "muon", ROWS), 1, ("to_owner", 1)),
    "fsdp-heads": (FSDP, HEADS, 16, ("in_place", 1)),
    "fsdp-stack": (FSDP, Placed((64, 512, 512), "muon", ROWS), 1, (None, 1)),
    "hsdp-32-squares": (HSDP, SQUARE, 32, ("to_owner", 4)),
    "hsdp-16-squares": (HSDP, SQUARE, 16, ("to_owner", 2)),
    "hsdp-heads": (HSDP, HEADS, 4, ("in_place", 4)),
}


@pytest.mark.parametrize(
    ("mesh", "param", "count", "expected"), CHOICES.values(), ids=CHOICES
)
def test_routes_are_chosen_by_cost(mesh, param, count, expected):
    params = {f"w{n}": param for n in range(count)}
    row = PlacedJob(mesh, RULES, params).plan()["matrices"][0]
    assert (row.get("route"), row.get("spread", 1)) == expected


def test_a_cap_takes_scratch_from_the_spread():
    params = {f"w{n}": Placed((2048, 2048), "muon", ROWS) for n in range(32)}
    job = PlacedJob({"copy": 4, "dp": 8}, RULES, params)
    [free] = job.plan()["memory"]
    assert free["parameters"] == 32 * 2048 * 2048 * 8 // 8
    cap = free["total"] // 2**20 - 16
    [capped] = job.plan(f"memory-cap-mb={cap}")["memory"]
    assert capped["total"] <= cap * 2**20


def test_files_of_whole_tensors_and_of_slices(tmp_path):
    job = PlacedJob({"dp": 2}, RULES, {"w": Placed((3, 4), "adamw", COLUMNS)})
    random = np.random.default_rng(0)
    wholes = job.start(random)
    path, module = str(tmp_path / "saved"), tmp_path / "module.mlir"
    job.run(job.advance(wholes, random, [0.05]), f"--save={path}")
    tensors, metadata = checkpoints.read(path)
    np.testing.assert_allclose(tensors["w"], wholes["w"].value, 0, 1e-15)
    moment = wholes["w"].state["m"]
    np.testing.assert_allclose(tensors["w/state/exp_avg"], moment, 0, 1e-15)

    # A job with slices keeps each as a tensor of its own.
    apart = {
        key.replace("w", f"w@{n}", 1): tensor[:, 2 * n : 2 * n + 2].copy()
        if tensor.ndim
        else tensor
        for key, tensor in tensors.items()
        for n in range(2)
    }
    notes = {k: v for k, v in metadata.items() if "crc32" not in k}
    checkpoints.write(f"{tmp_path}/slices", apart, notes)
    inputs = job.advance(wholes, random, [0.05]) * 2
    job.compare(job.run(inputs, f"--resume={tmp_path}/slices"), wholes)

    # Only one rank reads the damaged element.
    damaged = bytearray(Path(path).read_bytes())
    damaged[damaged.index(tensors["w"][1, 3].tobytes())] ^= 1
    Path(path).write_bytes(damaged)
    module.write_text(job.module())
    result = dtopt_run(module, f"--resume={path}", "--steps=2")
    assert "'w' does not match its checksum" in result.stderr
