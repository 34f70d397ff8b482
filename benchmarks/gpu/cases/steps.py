"""Data-parallel steps with clipping, of which one overflows and is skipped."""

import json
import math
from dataclasses import asdict, dataclass

import numpy as np
from gpucheck.case import Case, Expected

from dtopt.reference import SGD, AdamW, Array, Muon, Parameter

from .tensors import DTYPES, ON_ALL_RANKS, empty_case, near, spacing, store, tensor_type

RATES = (0.05, 0.5, 0.04, 0.03)
OVERFLOW_STEP = 1
MAX_NORM = 0.5
# Larger vectors repeat their values, so that they take no room in the archive.
PERIOD = 1021


def attributes(values: dict[str, object]) -> str:
    def spell(value: object) -> object:
        if isinstance(value, float):
            return f"{value:.17e}"
        is_bare = isinstance(value, str) and (value in DTYPES or value[0] == "@")
        return value if is_bare else json.dumps(value)

    items = [f"{k} = {spell(v)}" for k, v in values.items() if v not in (None, ())]
    return "{" + ", ".join(items) + "}"


@dataclass(frozen=True)
class Optimizer:
    name: str
    rule: SGD | AdamW | Muon
    iteration_type: str | None = None

    def text(self) -> str:
        values = asdict(self.rule) | {"iteration_type": self.iteration_type}
        op = type(self.rule).__name__.lower()
        return f"dtopt.{op} @{self.name} {attributes(values)}"

    @property
    def iterates_in_f16(self) -> bool:
        return isinstance(self.rule, Muon) and self.iteration_type is None


@dataclass(frozen=True)
class Param:
    label: str
    optimizer: Optimizer
    shape: tuple[int, ...]
    dtype: str = "f32"
    grad_type: str = "f32"
    split: tuple[int, ...] = ()
    split_dim: int = 0
    split_join: bool = False

    @property
    def name(self) -> str:
        return f"{self.optimizer.name}.{self.label}"

    def text(self) -> str:
        values: dict[str, object] = {
            "optimizer": f"@{self.optimizer.name}",
            "grad_type": self.grad_type,
        }
        if self.split:
            names = ("split", "split_dim", "split_join")
            values |= {name: getattr(self, name) for name in names}
        shape = tensor_type(self.shape, self.dtype)
        return f'dtopt.param @"{self.name}" : {shape} {attributes(values)}'

    def draw(self, random: np.random.Generator, bits: int) -> Array:
        """Values below 1/8 in magnitude, with so many significant bits."""
        count = PERIOD if len(self.shape) == 1 else math.prod(self.shape)
        whole = random.integers(1 - 2**bits, 2**bits, count)
        return np.resize(whole / 2 ** (bits + 3), self.shape)

    def draw_gradient(self, random: np.random.Generator) -> Array:
        """The sum of eight is exact, in whichever order NCCL adds them."""
        return self.draw(random, 5 if self.grad_type in ("f16", "bf16") else 21)

    def expect(self, case: Case, start: Array, end: Array) -> Expected:
        absolute = 1e-12 if self.dtype == "f64" else 2e-6
        if self.optimizer.iterates_in_f16:
            absolute = 0.03 * math.sqrt(np.mean((end - start) ** 2))
        # With a master copy, a 16-bit parameter is rounded only once.
        relative = spacing(self.dtype) / 2 if self.dtype in ("f16", "bf16") else 0
        return near(case, end, relative, absolute)


def module(params: list[Param], ranks: int) -> str:
    optimizers = list(dict.fromkeys(param.optimizer for param in params))
    declarations = "\n".join(
        [o.text() for o in optimizers] + [p.text() for p in params]
    )
    steps = "\n    ".join(f"dtopt.step @{o.name} lr %lr : f64" for o in optimizers)
    return f"""dtopt.mesh [dp = {ranks}]
{declarations}
func.func @update(%lr: f64 {{dtopt.uniform = "lr"}}) -> f64
    attributes {{{ON_ALL_RANKS}}} {{
  dtopt.sync_grads
  %norm = dtopt.grad_norm : f64
  %finite = math.isfinite %norm : f64
  scf.if %finite {{
    %max = arith.constant {MAX_NORM:e} : f64
    %bound = arith.maximumf %norm, %max : f64
    %clip = arith.divf %max, %bound : f64
    dtopt.scale_grads %clip : f64
    {steps}
  }}
  dtopt.zero_grads
  return %norm : f64
}}
"""


def play(params: list[Param], ranks: int) -> Case:
    random, case = np.random.default_rng(ranks), empty_case(ranks, len(RATES))
    starts = {param: param.draw(random, 8) for param in params}
    states = {
        p: Parameter(starts[p], p.split, p.split_dim, p.split_join) for p in params
    }
    for step, lr in enumerate(RATES):
        calls = [own[step] for own in case.calls]
        means = {}
        for param in params:
            local = [param.draw_gradient(random) for _ in calls]
            if step == OVERFLOW_STEP and param is params[-1]:
                local[-1].flat[-1] = np.inf
            for call, grad in zip(calls, local, strict=True):
                call.inputs[f"{param.name}.grad"] = store(case, grad, param.grad_type)
            means[param] = np.mean(local, axis=0)
        norm = math.sqrt(sum(np.sum(mean**2) for mean in means.values()))
        for call in calls:
            call.inputs["arg0"] = store(case, lr, "f64")
            call.expected["result0"] = near(case, norm, 1e-11, 0)
        if math.isfinite(norm):
            assert norm > MAX_NORM, "nothing would be clipped"
            for param, mean in means.items():
                param.optimizer.rule.step(states[param], mean * MAX_NORM / norm, lr)
    for param, start in starts.items():
        stored = store(case, start, param.dtype)
        expected = param.expect(case, start, states[param].value)
        for own in case.calls:
            own[0].inputs[param.name] = stored
            own[-1].expected[param.name] = expected
    return case


def rules(ranks: int) -> tuple[str, Case]:
    sgd = Optimizer("sgd", SGD(momentum=0.9, weight_decay=0.1, nesterov=True))
    adamw = Optimizer("adamw", AdamW(beta2=0.9999, weight_decay=0.1))
    muon, wide_muon = (
        Optimizer("muon", Muon(), "f32"),
        Optimizer("muon64", Muon(), "f64"),
    )
    storage = [
        ("f16", "f16"),
        ("f16", "f32"),
        ("bf16", "bf16"),
        ("bf16", "f32"),
        ("f32", "f32"),
        ("f64", "f64"),
    ]
    params = [
        Param(f"{dtype}.{grad_type}", optimizer, (13, 37), dtype, grad_type)
        for dtype, grad_type in storage
        for optimizer in (sgd, adamw, wide_muon if dtype == "f64" else muon)
    ]
    # Many blocks of threads, and a ragged end.
    params.append(Param("long", adamw, (100_003,)))
    return module(params, ranks), play(params, ranks)


def muon(ranks: int) -> tuple[str, Case]:
    rule = Muon(coefficients="quintic", scale="match_adamw")
    params = [
        param
        for o in (Optimizer("in_f32", rule, "f32"), Optimizer("in_f16", Muon()))
        for param in (
            Param("wide", o, (64, 192)),
            Param("tall", o, (75, 19)),
            Param("stack", o, (4, 16, 40)),
            Param("split", o, (64, 48), split=(16, 8, 8)),
            Param("joined", o, (48, 40), split=(6, 4), split_dim=1, split_join=True),
            Param("bf16", o, (24, 56), "bf16", "bf16"),
        )
    ]
    return module(params, ranks), play(params, ranks)
