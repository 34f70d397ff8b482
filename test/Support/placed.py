"""Draws sharded jobs, and holds them to one device in f64."""

import json
import math
from dataclasses import dataclass, field, replace

import numpy as np
import reference
from plans import dtopt_opt
from running import DTYPES, TARGET, run, tensor_type
from sharded import Group, Job, attributes

SETTINGS = {
    "hosted": "shard = @alone, reduced = true, host_storage = true",
    "staged": "reduced = true, host_storage = true",
    "wrapped": "reduced = true, host_gradients = true",
    "co-owned": "shard = @alone, divisor = 1",
    "zero": "divisor = 1",
}


@dataclass
class Placed:
    shape: tuple
    optimizer: str
    cuts: list = field(default_factory=list)
    """Pairs of a mesh axis and the dimension that it cuts."""
    storage: str = "hosted"
    dtype: str = "f64"
    more: dict = field(default_factory=dict)

    def box(self, mesh, rank):
        place = dict(zip(mesh, np.unravel_index(rank, [*mesh.values()]), strict=True))
        indices = [np.arange(extent) for extent in self.shape]
        for axis, dim in self.cuts:
            each = math.ceil(len(indices[dim]) / mesh[axis])
            indices[dim] = indices[dim][place[axis] * each :][:each]
        return np.ix_(*indices)

    def lines(self, name, mesh):
        """Parameters that are placed alike repeat the first three."""
        cutting = [axis for axis, _ in self.cuts]
        others = [axis for axis in mesh if axis not in cutting]
        shards, replicas = (
            f'@"{" ".join(["of", *axes])}"' for axes in (cutting, others)
        )
        color = f'@"{self.storage} {" ".join(others)}"'
        settings = attributes(
            optimizer=self.optimizer and f"@{self.optimizer}",
            color=color,
            sharded_over=shards if cutting else None,
            shard_dims=[dim for _, dim in self.cuts] or None,
            **self.more,
        )
        return [
            f"dtopt.group {shards} axes [{', '.join(cutting)}]",
            f"dtopt.group {replicas} axes [{', '.join(others)}]",
            f"dtopt.color {color} {{sync = {replicas}, {SETTINGS[self.storage]}}}",
            f"dtopt.param @{name} : {tensor_type(self.shape, self.dtype)} {settings}",
        ]


def draw_mesh(random, sizes=((2, 2, 2), (3, 2, 1), (1, 4, 2), (2, 1, 2), (5, 1, 1))):
    return dict(zip("abc", sizes[random.integers(len(sizes))], strict=True))


def draw_cuts(random, mesh, dimensions):
    axes = random.permutation(list(mesh))[: random.integers(len(mesh) + 1)]
    return [(str(axis), int(random.integers(dimensions))) for axis in axes]


def draw_form(random, least_dimensions):
    """A shape, and its attributes. Extents of 1 to 3 give empty shards."""
    dimensions = max(int(random.choice([1, 2, 2, 2, 3, 3, 4])), least_dimensions)
    shape = [int(random.choice([1, 2, 3, 5, 8, 13])) for _ in range(dimensions)]
    shape[2:] = [min(extent, 5) for extent in shape[2:]]
    if dimensions not in (2, 3) or random.random() < 0.6:
        return tuple(shape), {}
    pattern, dim = [[2], [3, 1], [2, 1, 1]][random.integers(3)], random.integers(2)
    shape[dim - 2] = sum(pattern) * int(random.choice([1, 2, 4]))
    split = {"split": pattern, "split_dim": int(dim)}
    return tuple(shape), split | {"split_join": bool(random.random() < 0.3)}


@dataclass
class PlacedJob(Job):
    """All ranks' inputs have whole tensors, and one replica's has a summed gradient."""

    def declarations(self):
        own = (line for n, p in self.params.items() for line in p.lines(n, self.mesh))
        rules = Job.declarations(replace(self, params={}))
        rules = [line.replace("type = f32", "type = f64") for line in rules]
        return [*rules, "dtopt.group @alone axes []", *dict.fromkeys(own)]

    def moved(self, random, mesh):
        """The same tensors on another layout."""
        params, before = {}, None
        for name, param in self.params.items():
            cuts = draw_cuts(random, mesh, len(param.shape))
            storage = str(random.choice([*SETTINGS, "hosted"]))
            # Twins share a bucket, and often their batches.
            if before and before.shape == param.shape:
                storage = before.storage
                if random.random() < 0.5:
                    cuts = before.cuts
                else:
                    cuts = [
                        (a, int(random.integers(len(param.shape))))
                        for a, _ in before.cuts
                    ]
            params[name] = before = replace(param, cuts=cuts, storage=storage)
        return replace(self, mesh=mesh, params=params)

    def start(self, random):
        return {
            name: reference.Parameter(
                random.normal(0, 0.1, p.shape).astype(DTYPES[p.dtype]).astype(float),
                p.more.get("split", ()),
                p.more.get("split_dim", 0),
                p.more.get("split_join", False),
            )
            for name, p in self.params.items()
        }

    def advance(self, wholes, random, rates):
        """Steps the reference, and gives each step's inputs."""
        inputs = []
        trained = {name: p for name, p in self.params.items() if p.optimizer}
        for lr in rates:
            given = {name: whole.value for name, whole in wholes.items()}
            inputs.append([given | {"arg0": np.float64(lr)} for _ in range(self.world)])
            grads = {
                n: random.integers(-30, 31, p.shape) / 256 for n, p in trained.items()
            }
            norm = math.sqrt(sum(np.sum(grad**2) for grad in grads.values()))
            for name, param in trained.items():
                others = [axis for axis in self.mesh if axis not in dict(param.cuts)]
                for ranks in Group(others).instances(self.mesh):
                    for rank in (
                        ranks if "reduced" in SETTINGS[param.storage] else ranks[-1:]
                    ):
                        inputs[-1][rank][f"{name}.grad"] = grads[name]
                clip = self.max_norm / max(norm, self.max_norm)
                self.rules[param.optimizer].step(wholes[name], grads[name] * clip, lr)
        return inputs

    def run(self, inputs, *options, pipeline=""):
        return run(self.module(), inputs, *options, pipeline=pipeline)

    def compare(self, outputs, wholes, tolerance=1e-11):
        for rank, tensors in enumerate(outputs):
            for name, param in self.params.items():
                np.testing.assert_allclose(
                    tensors[name].astype(float),
                    wholes[name].value[param.box(self.mesh, rank)],
                    0,
                    # XDNN sums the norm's squares in f32.
                    max(tolerance, 1e-7) if TARGET.startswith("xpu") else tolerance,
                    err_msg=f"{name} on rank {rank} of {self.mesh}: {param}",
                )

    def plan(self, pipeline=""):
        options = f"target={TARGET} until=planned plan=- {pipeline}"
        result = dtopt_opt(self.module(), f"--dtopt-pipeline={options}", "-o=/dev/null")
        assert result.returncode == 0, result.stderr
        return json.loads(result.stdout)
