"""Each way to iterate a sharded matrix: when it is chosen, and what it gives."""
# RUN: %python %s
# RUN: %if cuda-stand-ins %{ %on_cuda %python %s %}

import re
import tempfile
import unittest
from dataclasses import dataclass, field
from pathlib import Path

import checkpoints
import numpy as np
import reference
from placed import Placed, PlacedJob
from running import TARGET, dtopt_run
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


class Results(unittest.TestCase):
    def test_each_route_with_and_without_spread(self):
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
        self.assertIn("dtopt.in_place", job.module())
        random = np.random.default_rng(0)
        wholes = job.start(random)
        job.compare(job.run(job.advance(wholes, random, [0.05, 0.04])), wholes)


@unittest.skipIf(TARGET != "cpu", "no back end has a part in these")
class Plans(unittest.TestCase):
    def choice(self, mesh, param, count, pipeline=""):
        params = {f"w{n}": param for n in range(count)}
        row = PlacedJob(mesh, RULES, params).plan(pipeline)["matrices"][0]
        return row.get("route"), row.get("spread", 1)

    def test_routes_are_chosen_by_cost(self):
        fsdp, hsdp = {"dp": 8}, {"copy": 4, "dp": 8}
        square = Placed((2048, 2048), "muon", ROWS)
        heads = Placed((2048, 2048), "muon", ROWS, more={"split": [128]})
        for mesh, param, count, expected in [
            (fsdp, square, 16, ("to_owner", 1)),
            (fsdp, Placed((16384, 512), "muon", ROWS), 1, ("shared_gram", 1)),
            (fsdp, Placed((512, 16384), "muon", ROWS), 1, ("to_owner", 1)),
            (fsdp, heads, 16, ("in_place", 1)),
            (fsdp, Placed((64, 512, 512), "muon", ROWS), 1, (None, 1)),
            (hsdp, square, 32, ("to_owner", 4)),
            (hsdp, square, 16, ("to_owner", 2)),
            (hsdp, heads, 4, ("in_place", 4)),
        ]:
            self.assertEqual(self.choice(mesh, param, count), expected, param)

    def test_a_cap_takes_scratch_from_the_spread(self):
        params = {f"w{n}": Placed((2048, 2048), "muon", ROWS) for n in range(32)}
        job = PlacedJob({"copy": 4, "dp": 8}, RULES, params)
        [free] = job.plan()["memory"]
        self.assertEqual(free["parameters"], 32 * 2048 * 2048 * 8 // 8)
        cap = free["total"] // 2**20 - 16
        [capped] = job.plan(f"memory-cap-mb={cap}")["memory"]
        self.assertLessEqual(capped["total"], cap * 2**20)


@unittest.skipIf(TARGET != "cpu", "random-jobs.py resumes on each target")
class Files(unittest.TestCase):
    def test_whole_tensors_and_slices(self):
        job = PlacedJob({"dp": 2}, RULES, {"w": Placed((3, 4), "adamw", COLUMNS)})
        random = np.random.default_rng(0)
        wholes = job.start(random)
        with tempfile.TemporaryDirectory() as folder:
            path, module = f"{folder}/saved", Path(folder, "module.mlir")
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
            checkpoints.write(f"{folder}/slices", apart, notes)
            inputs = job.advance(wholes, random, [0.05]) * 2
            job.compare(job.run(inputs, f"--resume={folder}/slices"), wholes)

            # Only one rank reads the damaged element.
            damaged = bytearray(Path(path).read_bytes())
            damaged[damaged.index(tensors["w"][1, 3].tobytes())] ^= 1
            Path(path).write_bytes(damaged)
            module.write_text(job.module())
            result = dtopt_run(module, f"--resume={path}", "--steps=2")
            self.assertIn("'w' does not match its checksum", result.stderr)


unittest.main()
