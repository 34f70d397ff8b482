"""Holds a compiled rule to the eager function, which is called on each matrix."""

import copy
from dataclasses import dataclass

import numpy as np
import torch
from reference import Parameter
from torch_twins import place
from written_rules import Written

import dtopt.torch


def zeros(*names):
    return lambda w: {name: torch.zeros_like(w) for name in names}


def init_row_scaled(w):
    return {"momentum": torch.zeros_like(w), "rows": w.new_zeros(w.shape[0], 1)}


@dtopt.torch.rule(init_row_scaled)
def row_scaled_muon(w, g, state, step, *, lr=0.02, momentum=0.95, beta=0.95):
    state["momentum"].lerp_(g, 1 - momentum)
    o = dtopt.torch.orthogonalize(state["momentum"])
    state["rows"].lerp_(o.square().mean(1, keepdim=True), 1 - beta)
    scaled = o / (state["rows"].sqrt() + 1e-8)
    w.sub_(lr * scaled * o.norm() / scaled.norm())


@dtopt.torch.rule(zeros("exp_avg", "exp_avg_sq"))
def adamw(w, g, state, step, *, lr=1e-3, betas=(0.9, 0.999), weight_decay=0.01):
    m, v = state["exp_avg"], state["exp_avg_sq"]
    m.lerp_(g, 1 - betas[0])
    v.mul_(betas[1]).addcmul_(g, g, value=1 - betas[1])
    divisor = (v / (1 - betas[1] ** step)).sqrt_().add_(1e-8)
    w.mul_(1 - lr * weight_decay)
    w.addcdiv_(m, divisor, value=-lr / (1 - betas[0] ** step))


def _matrices(name, tensor, group):
    """For each, an index of the tensor."""
    split = group.get("split")
    split = split.get(name) if isinstance(split, dict) else split
    dim = group.get("split_dim", 0)
    cutter = Parameter(None, split or (), dim, group.get("split_join"))
    for layer in [(n,) for n in range(len(tensor))] if tensor.ndim == 3 else [()]:
        if not split:
            yield layer
            continue
        for indices in cutter.block_indices(tensor[layer].shape[dim]):
            yield (*layer, *[slice(None)] * dim, torch.from_numpy(indices))


def draw(shape, *seeds):
    return torch.from_numpy(np.array(np.random.default_rng(seeds).normal(size=shape)))


class Pair:
    """Groups whose "params" are shapes by name, under dtopt and eagerly in f64.

    A group's "eager" is the function for a rule of the library.
    """

    def __init__(self, *groups, dtype=torch.float64, device="cpu", **options):
        shapes = {name: s for group in groups for name, s in group["params"].items()}
        self.params = {
            name: draw(shape, number).to(device, dtype).requires_grad_()
            for number, (name, shape) in enumerate(shapes.items())
        }
        self.twins = {
            n: p.detach().cpu().double().clone() for n, p in self.params.items()
        }
        self.states, self.counts, self.steps = {}, dict.fromkeys(shapes, 0), 0
        self.functions = [group.get("eager", group["rule"]) for group in groups]
        self.optimizer = dtopt.torch.Optimizer(
            [
                {key: value for key, value in group.items() if key != "eager"}
                | {"params": [(name, self.params[name]) for name in group["params"]]}
                for group in groups
            ],
            **options,
        )

    def step(self, unused=()):
        rank, size = place()
        self.steps += 1
        for number, (name, param) in enumerate(self.params.items()):
            if name in unused:
                continue
            grads = [draw(param.shape, number, self.steps, r) for r in range(size)]
            grads = [(grad * 16).round().to(param.dtype) / 16 for grad in grads]
            param.grad = grads[rank].to(param.device, copy=True)
            self.step_twin(name, sum(grad.double() for grad in grads) / size)
        self.optimizer.step()
        self.optimizer.zero_grad()

    def step_twin(self, name, grad):
        self.counts[name] += 1
        [(group, function)] = [
            pair
            for pair in zip(self.optimizer.param_groups, self.functions, strict=True)
            if name in pair[0]["param_names"]
        ]
        keys = {key: group[key] for key in function.keywords if key in group}
        twin = self.twins[name]
        for number, index in enumerate(
            _matrices(name, twin, group) if twin.numel() else ()
        ):
            w = twin[index].clone()
            if (name, number) not in self.states:
                self.states[name, number] = function.init(w)
            state = self.states[name, number]
            function(w, grad[index].clone(), state, self.counts[name], **keys)
            twin[index] = w

    def train(self, steps=3, tolerance=1e-11):
        for _ in range(steps):
            self.step()
        self.compare(tolerance)
        return self

    def compare(self, tolerance=1e-11):
        ours = {
            name: param.detach().cpu().double() for name, param in self.params.items()
        }
        torch.testing.assert_close(ours, self.twins, rtol=tolerance, atol=tolerance)

    def eager_side(self):
        return copy.deepcopy((self.twins, self.states, self.counts, self.steps))

    def follow(self, eager_side):
        self.twins, self.states, self.counts, self.steps = copy.deepcopy(eager_side)


@dataclass
class InIr(Written):
    """For sharded.Job. `source` is a dtopt.Rule, or a library op with @NAME in it."""

    def text(self, name):
        if isinstance(self.source, str):
            return self.source.replace("@NAME", f"@{name}")
        return self.source.declaration(name)


def in_ir(source, function, **keys):
    def update(w, g, state, lr, step):
        w, g = torch.tensor(w), torch.tensor(g)
        state |= {} if state else function.init(w)
        function(w, g, state, step, lr=lr, **keys)
        return w.numpy()

    return InIr(source, update)
