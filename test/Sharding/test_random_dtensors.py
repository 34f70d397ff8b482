"""Drawn DTensors on up to 8 ranks take the steps of each rule's eager function."""
# REQUIRES: torch
# RUN: %pytest %s

import os

import numpy as np
import pytest
import torch
from dtensors import cut, mesh_of
from eager_library import FUNCTIONS
from eager_rules import Pair, draw, row_scaled_muon
from placed import draw_form
from torch_ranks import on_ranks

import dtopt.torch

SEEDS = int(os.environ.get("TEST_SEEDS", "1"))
MESHES = {8: [(2, 2, 2), (4, 2, 1), (1, 8, 1)], 3: [(3, 1, 1), (1, 1, 3)]}


def without_blocks_of_one_row(shape, keys):
    """A traced rule refuses those beside larger ones."""
    if not keys:
        return shape, keys
    doubled = [2 * size for size in keys["split"]]
    return (*shape[:-2], 2 * shape[-2], shape[-1]), keys | {"split": doubled}


def draw_groups(random):
    wide = {"iteration_dtype": torch.float64}
    kinds = [{"rule": row_scaled_muon}, {"rule": "muon", **wide}]
    kinds += [{"rule": "normuon", **wide}, {"rule": "lamb"}, {"rule": "adafactor"}]
    for number, keys in enumerate([*kinds, {"rule": "adamw"}]):
        rule = keys["rule"]
        if isinstance(rule, str):
            keys |= {"eager": FUNCTIONS[rule], "weight_decay": 0.1}
        forms = [draw_form(random, 1 if rule == "adamw" else 2) for _ in range(4)]
        # A group has one split_dim.
        forms = [f for f in forms if f[1].get("split_dim", 0) == 0] or [((5, 8), {})]
        if rule is row_scaled_muon:
            forms = [without_blocks_of_one_row(*form) for form in forms]
        names = [f"w{number}.{n}" for n in range(len(forms))]
        if rule != "adamw":
            keys["split"] = {
                name: split["split"]
                for name, (_, split) in zip(names, forms, strict=True)
                if split
            }
        # These two eager functions take only matrices.
        most = 3 if rule in ("adafactor", row_scaled_muon) else 4
        shapes = [shape[:most] for shape, _ in forms]
        yield keys | {"params": dict(zip(names, shapes, strict=True)), "lr": 0.02}


class Sharded(Pair):
    def __init__(self, random, meshes):
        groups = list(draw_groups(random))
        self.functions = [group.pop("eager", group["rule"]) for group in groups]
        shapes = {name: s for group in groups for name, s in group["params"].items()}
        self.twins = {n: draw(s, len(s), *s) for n, s in shapes.items()}
        self.states, self.counts, self.steps = {}, dict.fromkeys(shapes, 0), 0
        self.places = {}
        for name, shape in shapes.items():
            mesh = meshes[random.integers(len(meshes))]
            axes = random.permutation(mesh.ndim)[: random.integers(mesh.ndim + 1)]
            self.places[name] = (
                mesh,
                [(int(axis), int(random.integers(len(shape)))) for axis in axes],
            )
        self.params = {
            name: torch.nn.Parameter(cut(twin, *self.places[name]))
            for name, twin in self.twins.items()
        }
        for group in groups:
            group["params"] = [(name, self.params[name]) for name in group["params"]]
        self.optimizer = dtopt.torch.Optimizer(groups)

    def step(self, unused=()):
        self.steps += 1
        for number, (name, param) in enumerate(self.params.items()):
            if name not in unused:
                grad = draw(param.shape, number, self.steps)
                param.grad = cut(grad, *self.places[name])
                self.step_twin(name, grad)
        self.optimizer.step()
        self.optimizer.zero_grad()

    def compare(self):
        for name, param in self.params.items():
            torch.testing.assert_close(
                param.to_local(),
                cut(self.twins[name], *self.places[name]).to_local(),
                rtol=0,
                atol=1e-10,
                msg=lambda text, name=name: f"{name} {self.places[name]}: {text}",
            )


def check(seed, sizes):
    random = np.random.default_rng(seed)
    mesh = mesh_of(**dict(zip("abc", sizes, strict=True)))
    job = Sharded(random, [mesh, mesh, mesh["b", "c"]])
    job.step()
    job.step(unused=list(job.params)[::3])
    # The state passes through its DTensors, and through a new compilation.
    saved = job.optimizer.state_dict()
    job.optimizer.recompile()
    job.optimizer.state.clear()
    job.optimizer.load_state_dict(saved)
    job.step()
    job.compare()


@pytest.mark.parametrize("seed", range(SEEDS))
@pytest.mark.parametrize("count", MESHES, ids="on{}".format)
def test_drawn_layouts(count, seed):
    meshes = MESHES[count]
    on_ranks(count, lambda _: check(100 * count + seed, meshes[seed % len(meshes)]))
