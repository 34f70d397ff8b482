"""Describes a job once, then holds its sharded run to the one-device reference."""

import dataclasses
import json
import math
import re
from dataclasses import dataclass, field

import ml_dtypes
import numpy as np
import reference
from plans import dtopt_opt
from running import DTYPES, TARGET, run, tensor_type

F64_ERROR = 1e-13


def attributes(**values):
    def spell(value):
        if isinstance(value, float):
            return f"{value:.17e}"
        return json.dumps(value) if isinstance(value, bool) else value

    items = [f"{k} = {spell(v)}" for k, v in values.items() if v is not None]
    return "{" + ", ".join(items) + "}"


def symbol(name):
    return name and f'@"{name}"'


def ranks_attribute(coordinates):
    return f"#dtopt.ranks<{', '.join(f'{a} = {c}' for a, c in coordinates.items())}>"


@dataclass
class Group:
    axes: list = None
    where: dict = field(default_factory=dict)
    lists: list = None

    def text(self):
        if self.lists:
            return f"ranks {self.lists}"
        return f"axes [{', '.join(self.axes)}] where {ranks_attribute(self.where)}"

    def instances(self, mesh):
        if self.lists:
            return self.lists
        grid = np.arange(math.prod(mesh.values())).reshape(list(mesh.values()))
        for axis, kept in self.where.items():
            grid = grid.take(kept, list(mesh).index(axis))
        own = [list(mesh).index(axis) for axis in self.axes]
        size = math.prod(grid.shape[axis] for axis in own)
        return np.moveaxis(grid, own, range(-len(own), 0)).reshape(-1, size).tolist()


@dataclass
class Color:
    sync: str
    shard: str = None
    divisor: float = None


@dataclass
class Param:
    shape: tuple
    optimizer: str = None
    dtype: str = "f32"
    color: str = None
    ranks: dict = field(default_factory=dict)
    grad_type: str = None
    master: bool = True
    split: list = None
    split_dim: int = 0
    split_join: bool = False
    slice_of: str = None
    slice_dim: int = 0

    def text(self):
        return f"{tensor_type(self.shape, self.dtype)} " + attributes(
            optimizer=symbol(self.optimizer),
            color=symbol(self.color),
            ranks=ranks_attribute(self.ranks),
            grad_type=self.grad_type,
            master=self.master,
            split=self.split,
            split_dim=self.split_dim,
            split_join=self.split_join,
            slice_of=symbol(self.slice_of),
            slice_dim=self.slice_dim if self.slice_of else None,
        )

    @property
    def slice_axis(self):
        return self.slice_dim + (len(self.shape) == 3)


@dataclass
class Whole:
    """A tensor as one device would hold it, and the replicas of each of its slices."""

    name: str
    param: Param
    slices: list
    divisor: float
    state: reference.Parameter = None

    def join(self, parts):
        return np.concatenate(parts, self.param.slice_axis) if parts[1:] else parts[0]

    def parts(self):
        value, count = self.state.value, len(self.slices)
        return np.split(value, count, self.param.slice_axis) if count > 1 else [value]


@dataclass
class Job:
    mesh: dict
    rules: dict
    params: dict
    groups: dict = field(default_factory=dict)
    colors: dict = field(default_factory=dict)
    max_norm: float = 0.5
    # Step 1 overflows on one rank, and has to be skipped on all.
    rates: tuple = (0.05, 0.5, 0.04, 0.03)

    @property
    def world(self):
        return math.prod(self.mesh.values())

    def declarations(self):
        def rule_text(name, rule):
            if hasattr(rule, "text"):
                return rule.text(name)
            fields = dataclasses.asdict(rule).items()
            values = {
                k: v if isinstance(v, float) else json.dumps(v) for k, v in fields
            }
            if TARGET == "cuda" and isinstance(rule, reference.Muon):
                # Its default, f16, would hide errors; numerics.py covers that.
                is_wide = any(p.dtype == "f64" for p in self.params.values())
                values["iteration_type"] = "f64" if is_wide else "f32"
            return f"dtopt.{type(rule).__name__.lower()} @{name} {attributes(**values)}"

        axes = ", ".join(f"{axis} = {size}" for axis, size in self.mesh.items())
        return [
            f"dtopt.mesh [{axes}]",
            *(f"dtopt.group @{n} {group.text()}" for n, group in self.groups.items()),
            *(
                f"dtopt.color @{name} "
                + attributes(
                    sync=symbol(c.sync), shard=symbol(c.shard), divisor=c.divisor
                )
                for name, c in self.colors.items()
            ),
            *(rule_text(name, rule) for name, rule in self.rules.items()),
            *(f"dtopt.param {symbol(n)} : {p.text()}" for n, p in self.params.items()),
        ]

    def module(self):
        steps = "\n".join(f"dtopt.step @{name} lr %lr : f64" for name in self.rules)
        return (
            "\n".join(self.declarations())
            + f"""
            func.func @update(%lr: f64 {{dtopt.uniform = "lr"}}) -> f64
                attributes {{dtopt.ranks = #dtopt.ranks<>}} {{
              dtopt.sync_grads
              %norm = dtopt.grad_norm : f64
              %finite = math.isfinite %norm : f64
              scf.if %finite {{
                %max = arith.constant {self.max_norm:e} : f64
                %bound = arith.maximumf %norm, %max : f64
                %clip = arith.divf %max, %bound : f64
                dtopt.scale_grads %clip : f64
                {steps}
              }}
              dtopt.zero_grads
              return %norm : f64
            }}"""
        )

    def wholes(self):
        for name, param in self.params.items():
            [holders] = Group(list(self.mesh), param.ranks).instances(self.mesh)
            color = self.colors.get(param.color)
            instances = (
                self.groups[color.sync].instances(self.mesh) if color else [holders]
            )
            instances = [ranks for ranks in instances if ranks[0] in holders]
            divisor = (color and color.divisor) or len(instances[0])
            replicas_of = {rank: tuple(ranks) for ranks in instances for rank in ranks}
            cuts = self.groups.get(param.slice_of, Group([])).instances(self.mesh)
            found = {
                tuple(replicas_of[r] for r in cut) for cut in cuts if cut[0] in holders
            }
            for slices in sorted(found):
                yield Whole(name, param, slices, divisor)

    def play(self, seed):
        """Gives the inputs, the final tensors, the last norm, and whether any was clipped."""
        random = np.random.default_rng(seed)
        inputs = [
            [{"arg0": np.float64(lr)} for _ in range(self.world)] for lr in self.rates
        ]
        wholes = list(self.wholes())
        for whole in wholes:
            param, parts = whole.param, []
            for replicas in whole.slices:
                value = np.array(
                    random.normal(0, 0.1, param.shape), DTYPES[param.dtype]
                )
                parts.append(value.astype(np.float64))
                for rank in replicas:
                    inputs[0][rank][whole.name] = value
            whole.state = reference.Parameter(
                whole.join(parts), param.split or (), param.split_dim, param.split_join
            )

        trained = [whole for whole in wholes if whole.param.optimizer]
        has_clipped = False
        for step, lr in enumerate(self.rates):
            grads = [
                self.draw_gradient(whole, inputs[step], random) for whole in trained
            ]
            norm = math.sqrt(sum(np.sum(grad**2) for grad in grads))
            if step == 1:
                last = next(w for w in reversed(trained) if w.state.value.size)
                inputs[step][last.slices[-1][-1]][f"{last.name}.grad"].flat[-1] = np.inf
                continue
            clip = self.max_norm / max(norm, self.max_norm)
            has_clipped |= clip < 1
            for whole, grad in zip(trained, grads, strict=True):
                self.rules[whole.param.optimizer].step(whole.state, grad * clip, lr)
                if not whole.param.master:
                    stored = whole.state.value.astype(DTYPES[whole.param.dtype])
                    whole.state.value = stored.astype(np.float64)
        return inputs, wholes, norm, has_clipped

    @staticmethod
    def draw_gradient(whole, inputs, random):
        """Multiples of 1/256, whose sums are exact even in bf16."""
        sums = []
        for replicas in whole.slices:
            local = random.integers(-30, 31, (len(replicas), *whole.param.shape)) / 256
            for rank, grad in zip(replicas, local, strict=True):
                inputs[rank][f"{whole.name}.grad"] = np.array(grad, np.float32)
            sums.append(local.sum(0) / whole.divisor)
        return whole.join(sums)

    def check(self, pipeline="", seed=0, run=run):
        inputs, wholes, norm, has_clipped = self.play(seed)
        outputs = run(self.module(), inputs, pipeline=pipeline)
        # XDNN sums the norm's squares in f32.
        is_xpu = TARGET.startswith("xpu")
        f64_error = 1e-8 if is_xpu and has_clipped else F64_ERROR
        for whole in wholes:
            for replicas, expected in zip(whole.slices, whole.parts(), strict=True):
                values = [outputs[rank].pop(whole.name) for rank in replicas]
                what = f"{whole.name} on ranks {replicas} with '{pipeline}'"
                assert len({v.tobytes() for v in values}) == 1, (
                    f"{what}: replicas differ"
                )
                assert_close(values[0], expected, whole.param, what, f64_error)
        for rest in outputs:
            assert list(rest) == ["result0"], "a rank wrote a parameter of another"
            rtol = 1e-6 if is_xpu else 1e-12
            np.testing.assert_allclose(rest["result0"], norm, rtol)


def planned(text, decisions, options=""):
    """Partitions a module, and overrules some parameters' owners."""
    result = dtopt_opt(text, f"--dtopt-partition-params=target={TARGET} {options}")
    assert result.returncode == 0, result.stderr
    text = result.stdout
    for name, decision in decisions.items():
        pattern = rf"(\.param @{name} .*)dtopt.owners = array<.*?>"
        text, count = re.subn(pattern, rf"\1{decision}", text)
        assert count == 1, name
    return text


def cut(count, *owners):
    return f"dtopt.cut = {count}, dtopt.owners = array<i64: {str(list(owners))[1:-1]}>"


@dataclass
class PlannedJob(Job):
    decisions: dict = field(default_factory=dict)
    form: str = "gram"

    def module(self):
        options = f"cut-matrices=false newton-schulz={self.form}"
        return planned(super().module(), self.decisions, options)


def assert_close(actual, expected, param, what, f64_error=F64_ERROR):
    assert actual.dtype == DTYPES[param.dtype] and actual.shape == tuple(param.shape)
    rtol, atol = 0, f64_error if param.dtype == "f64" else 2e-6
    if param.dtype in ("f16", "bf16"):
        # With a master copy there is one rounding. Without, each step's may flip.
        spacing = float(ml_dtypes.finfo(actual.dtype).eps)
        rtol, atol = (spacing / 2, atol) if param.master else (2 * spacing, spacing / 4)
    np.testing.assert_allclose(
        actual.astype(np.float64), expected, rtol, atol, err_msg=what
    )
