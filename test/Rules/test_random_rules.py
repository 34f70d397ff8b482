"""Random rules, on cut, split and sliced matrices, equal NumPy's."""
# RUN: %pytest %s
# RUN: %if cuda-stand-ins %{ %on_cuda SEEDS=3:4 %pytest %s %}
# RUN: %on_xpu SEEDS=4:5 %pytest %s

import os
import random
from dataclasses import dataclass

import numpy as np
import pytest
from reference import Muon
from running import TARGET
from sharded import Color, Group, Param, PlannedJob, cut
from written_rules import Written

SEEDS = range(*map(int, os.environ.get("SEEDS", "0:3").split(":")))
WEIGHT, NUMBER = ("rows", "columns"), ("1", "1")
STATES = [WEIGHT, WEIGHT, ("rows", "1"), ("1", "columns"), ("columns", "1"), NUMBER]
BINARY = {"addf": np.add, "subf": np.subtract, "mulf": np.multiply}
AGGREGATES = {
    "sum": np.sum,
    "mean": np.mean,
    "norm": lambda x, axis, keepdims: np.sqrt(np.sum(x * x, axis, keepdims=keepdims)),
}
# XDNN cannot compare.
if TARGET != "xpu":
    BINARY["maximumf"] = np.maximum
    AGGREGATES |= {"min": np.min, "max": np.max}


@dataclass
class Value:
    name: str
    shape: tuple

    @property
    def type(self):
        return (
            "f64"
            if self.shape == NUMBER
            else "!dtopt.tensor<{}, {}>".format(*self.shape)
        )


def joined(a, b):
    pairs = list(zip(a, b, strict=True))
    if all(x == y or "1" in (x, y) for x, y in pairs):
        return tuple(max(pair) for pair in pairs)
    return None


class Rule:
    """Each line of IR comes with a function of the values so far."""

    def __init__(self, draw, multiplies):
        self.draw, self.lines, self.functions = draw, [], {}
        self.w, self.g = Value("%w", WEIGHT), Value("%g", WEIGHT)
        self.one = self.add(
            NUMBER, "arith.constant 1.0 : f64", lambda v: np.ones((1, 1))
        )
        self.values = [self.w, self.g, self.g, Value("%t", NUMBER)]
        self.states = []
        moves = [self.combine] * 4 + [self.aggregate] * 2 + [self.state, self.transpose]
        moves += [self.multiply] * 2 * multiplies
        script = [draw.choice(moves) for _ in range(16)]
        if draw.random() < 0.5:
            script.insert(draw.randrange(16), self.orthogonalize)
        for move in script:
            self.values.append(move())
        self.results = [self.blend(x) for x in [self.w, *self.states]]

    def add(self, shape, text, function):
        value = Value(f"%v{len(self.lines)}", shape)
        self.lines.append(f"{value.name} = {text}")
        self.functions[value.name] = function
        return value

    def apply(self, op, function, *inputs):
        shape = joined(inputs[0].shape, inputs[-1].shape)
        names, types = (
            ", ".join(getattr(x, a) for x in inputs) for a in ("name", "type")
        )
        text = f"dtopt.map {op}({names}) : {types}"
        if shape == NUMBER:
            text = f"{op} {names} : f64"
        return self.add(shape, text, lambda v: function(*(v[x.name] for x in inputs)))

    def pick(self, fits):
        """Later values are likelier, so that chains are long."""
        found = [x for x in self.values if fits(x.shape)]
        return self.draw.choices(found, range(1, len(found) + 1))[0]

    def bounded(self, x):
        square = self.apply("arith.mulf", np.multiply, x, x)
        raised = self.apply("arith.addf", np.add, square, self.one)
        return self.apply(
            "arith.divf", np.divide, x, self.apply("math.sqrt", np.sqrt, raised)
        )

    def combine(self):
        a = self.pick(lambda shape: True)
        b = self.pick(lambda shape: joined(shape, a.shape))
        name, function = self.draw.choice(list(BINARY.items()))
        return self.apply(f"arith.{name}", function, a, b)

    def aggregate(self):
        x = self.pick(lambda shape: shape != NUMBER)
        name, function = self.draw.choice(list(AGGREGATES.items()))
        per, axis, shape = self.draw.choice(
            [
                ("", None, NUMBER),
                ("per row", 1, (x.shape[0], "1")),
                ("per column", 0, ("1", x.shape[1])),
            ]
        )
        text = f"dtopt.aggregate {name} {x.name} {per} : {x.type}"
        return self.bounded(
            self.add(shape, text, lambda v: function(v[x.name], axis, keepdims=True))
        )

    def transpose(self):
        x = self.pick(lambda shape: shape[0] != shape[1])
        text = f"dtopt.transpose {x.name} : {x.type}"
        return self.add(x.shape[::-1], text, lambda v: v[x.name].T)

    def multiply(self):
        self.values.append(a := self.transpose())
        b = self.pick(lambda shape: shape[0] == a.shape[1] and shape != NUMBER)
        text = f"dtopt.matmul {a.name}, {b.name} : {a.type}, {b.type}"
        shape = (a.shape[0], b.shape[1])
        return self.bounded(self.add(shape, text, lambda v: v[a.name] @ v[b.name]))

    def orthogonalize(self):
        x = self.pick(lambda shape: set(shape) == set(WEIGHT))
        text = f"dtopt.orthogonalize {x.name} {{steps = 2, iteration_type = f64}} : {x.type}"
        return self.add(x.shape, text, lambda v: Muon(steps=2).orthogonalize(v[x.name]))

    def state(self):
        kept = Value(f"s{len(self.states)}", self.draw.choice(STATES))
        first, start = None, ""
        # Choosing a first value takes a comparison.
        if self.draw.random() < 0.4 and (TARGET != "xpu" or kept.shape == NUMBER):
            first = self.pick(lambda shape: joined(shape, kept.shape) == kept.shape)
            start = f"from ({first.name} : {first.type})"

        def read(v):
            sizes = dict(zip(WEIGHT, v["%w"].shape, strict=True))
            zeros = np.zeros([sizes.get(extent, 1) for extent in kept.shape])
            return v["state"].get(kept.name, zeros + (v[first.name] if first else 0))

        text = f'dtopt.state "{kept.name}" {start} : {kept.type}'
        self.states.append(self.add(kept.shape, text, read))
        return self.states[-1]

    def blend(self, old):
        """Adds a little of the later values that fit."""
        fitting = [x for x in self.values if joined(x.shape, old.shape) == old.shape]
        rate = Value("%lr", NUMBER)
        for x in fitting[-6:] if old is self.w else self.draw.sample(fitting, 1):
            term = self.apply("arith.mulf", np.multiply, self.bounded(x), rate)
            old = self.apply("arith.subf", np.subtract, old, term)
        return old

    def update(self, w, g, state, lr, t):
        v = {"%w": w, "%g": g, "%lr": np.full((1, 1), lr), "%t": np.full((1, 1), t)}
        v["state"] = state
        for name, function in self.functions.items():
            v[name] = function(v)
        state |= {f"s{i}": v[x.name] for i, x in enumerate(self.results[1:])}
        return v[self.results[0].name]

    def written(self):
        names, types = (
            ", ".join(getattr(x, a) for x in self.results) for a in ("name", "type")
        )
        head = (
            f"dtopt.rule @r(%w: {self.w.type}, %g: {self.g.type}, %lr: f64, %t: f64) {{"
        )
        lines = [head, *self.lines, f"dtopt.apply {names} : {types}", "}"]
        return Written("\n".join(lines), self.update)


@pytest.mark.parametrize("seed", SEEDS, ids="seed{}".format)
def test_six_rules(seed):
    draw = random.Random(seed)
    rules, params, decisions = {}, {}, {}
    for index in range(6):
        rule = Rule(draw, multiplies=index % 2)
        name = f"r{index}"
        rules[name] = rule.written()

        def param(shape, color, name=name, **rest):
            return Param(shape, name, "f64", color, **rest)

        dim = draw.randrange(2)
        params |= {
            f"{name}_large": param(draw.choice([(70, 37), (5, 2100)]), "whole"),
            f"{name}_stack": param(
                (2, 6, 12),
                "whole",
                split=[2, 1],
                split_dim=dim,
                split_join=draw.random() < 0.5,
            ),
            f"{name}_slice": param(
                (6, 9),
                "part",
                slice_of="tp",
                slice_dim=draw.randrange(2),
                split=draw.choice([[3], [1, 2]]),
                split_dim=dim,
            ),
        }
        uses = " ".join(rule.lines)
        if "matmul" not in uses and any(
            op in uses for op in ("aggregate", "orthogonalize")
        ):
            decisions[f"{name}_large"] = cut(3, draw.randrange(2))
    PlannedJob(
        {"dp": 2, "tp": 2},
        rules,
        params,
        groups={"all": Group(["dp", "tp"]), "dp": Group(["dp"]), "tp": Group(["tp"])},
        colors={"whole": Color("all"), "part": Color("dp", divisor=4.0)},
        max_norm=100.0,
        decisions=decisions,
    ).check(seed=seed)
