"""Random meshes, colors, shapes, rules and options give the one-device result.

For more, name a range of seeds. From the project's root:

    SEEDS=10:510 build/venv/bin/python -m pytest test/Integration/test_random_jobs.py
"""
# RUN: %pytest %s

import dataclasses
import math
import os
import random

import pytest
from reference import SGD, AdamW, Muon
from running import TARGET
from sharded import Color, Group, Job, Param

SEEDS = range(*map(int, os.environ.get("SEEDS", "0:10").split(":")))


class Draw(random.Random):
    def one(self, *choices):
        return self.choice(choices)

    def some(self, items):
        """Any of them, in any order."""
        return self.sample(list(items), self.randint(0, len(items)))

    def mesh(self):
        sizes = self.one([1], [2], [3], [4], [5], [2, 2], [2, 2], [2, 3], [3, 1, 2])
        return dict(zip("abc", self.sample(sizes, len(sizes)), strict=False))

    def rules(self):
        decay = self.one(0.0, 0.1)
        muon = Muon(
            momentum=self.one(0.0, 0.95),
            nesterov=self.one(False, True),
            weight_decay=decay,
            steps=self.one(0, 1, 3, 5, 5),
            coefficients=self.one("simple", "quintic", [(1.5, -0.5, 0.0)]),
            scale=self.one("aspect", "spectral", "match_adamw"),
            input_major=self.one(False, True),
        )
        return {
            "muon": muon,
            "adamw": AdamW(self.one(0.0, 0.9), self.one(0.5, 0.999), 1e-6, decay),
            "sgd": SGD(self.one(0.0, 0.9), decay, self.one(False, True)),
        }

    def group(self, job, axes, where):
        """Half of them have the same members as lists."""
        group = Group(axes, where)
        if self.one(False, True):
            group = Group(lists=group.instances(job.mesh))
        name = f"g{len(job.groups)}"
        job.groups[name] = group
        return name

    def family(self, job):
        """What some parameters share: holders, a color, and a group for slices."""
        holders = {
            axis: sorted(self.some(range(size))) or [size - 1]
            for axis, size in job.mesh.items()
            if self.random() < 0.25
        }
        if self.random() < 0.2:
            return {"ranks": holders}, None
        axes = self.one(self.some(job.mesh), list(job.mesh))
        name = f"c{len(job.colors)}"
        job.colors[name] = Color(
            self.group(job, axes, holders),
            self.one(None, self.group(job, self.some(axes), holders)),
            self.one(1.0, 2.5, 6.0),
        )
        rest = [axis for axis in job.mesh if axis not in axes]
        slices = self.one(None, self.group(job, rest, holders)) if rest else None
        return {"ranks": holders, "color": name}, slices

    def param(self, shared, slices):
        def extent():
            return self.one(0, 1, 1, 2, 3, 5, 6, 7, 12, 12, 16, 17, 31, 65)

        rule = self.one("muon", "muon", "muon", "adamw", "sgd", None)
        dimensions = self.one(2, 2, 3, 4) if rule == "muon" else self.randint(0, 3)
        shape = [extent() for _ in range(dimensions)]
        while math.prod(shape) > 5000:
            shape[shape.index(max(shape))] //= 3
        if rule == "muon" and self.random() < 0.1:
            # Only so large a matrix is worth cutting among owners.
            shape = self.one([], [], [0], [1]) + self.sample(
                [131, self.one(517, 900)], 2
            )
        param = Param(
            tuple(shape), rule, self.one("f32", "f64", "bf16", "f16"), **shared
        )
        if param.dtype != "f64":
            param.grad_type = self.one(None, None, "bf16", "f16")
            param.master = self.random() < 0.8
        if rule == "muon" and len(shape) < 4:
            self.divide(param, slices)
        return param

    def divide(self, param, slices):
        if slices and self.one(False, True):
            param.slice_of, param.slice_dim = slices, self.one(0, 1)
        dim = self.one(0, 1)
        extent = param.shape[dim - 2]
        if extent and self.random() < 0.3:
            period = self.choice([n for n in range(1, extent + 1) if extent % n == 0])
            first = self.randint(1, period)
            param.split = [length for length in (first, period - first) if length]
            param.split_dim, param.split_join = dim, self.one(False, True)

    def job(self):
        job = Job(self.mesh(), self.rules(), {}, max_norm=self.one(0.5, 1e3))
        # The skipped step needs some element to overflow.
        job.params["bias"] = Param((3,), "adamw")
        for _ in range(self.randint(1, 3)):
            family = self.family(job)
            for _ in range(self.randint(1, 6)):
                job.params[f"p{len(job.params)}"] = self.param(*family)
        return job

    def options(self):
        options = {
            "partition": self.one("cost", "cost", "size"),
            "comm-buffer-mb": self.one(0, 0.001, 0.02, 64),
            "newton-schulz": self.one("auto", "plain", "gram"),
            "cut-matrices": self.one("true", "true", "false"),
            "shared-memory": self.one("true", "false"),
            "memory-cap-mb": self.one('""', 1000),
        }
        return " ".join(f"{name}={value}" for name, value in options.items())


@pytest.mark.parametrize("seed", SEEDS, ids="seed{}".format)
def test_job(seed):
    draw = Draw(seed)
    job = draw.job()
    try:
        job.check(draw.options(), seed)
    except AssertionError as error:
        raise AssertionError(f"seed {seed}, {TARGET}:\n{job.module()}") from error


def test_a_fault_shows():
    """The module decays its weights by a thousandth more than the reference."""
    job = Draw(0).job()
    rule = job.rules["adamw"]
    wrong = dataclasses.replace(rule, weight_decay=rule.weight_decay + 1e-3)
    job.module = dataclasses.replace(job, rules=job.rules | {"adamw": wrong}).module
    with pytest.raises(AssertionError, match="Not equal to tolerance"):
        job.check()
