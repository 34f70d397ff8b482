"""Times dtopt on one GPU beside PyTorch's optimizers and a device copy.

A loop is a backward pass that only hands gradients over, `step` and `zero_grad`.
"""

import argparse
import math
import time
from collections.abc import Callable, Sequence
from functools import partial
from statistics import median
from typing import Any

import torch
from workloads import tensors_of

import dtopt
import dtopt.torch

Shapes = list[tuple[int, ...]]
Side = tuple[Callable[[], object], list[torch.Tensor]]
"""What takes a step, and the weights that it changes."""

LR = 1e-3
LAYER = [
    tensor.shape
    for tensor in tensors_of("llama3-8b")
    if tensor.suits_muon and ".layers.0." in tensor.name
]
CONTESTS: dict[str, tuple[str, Shapes]] = {
    "adamw-llama": ("adamw", LAYER),
    "adamw-gpt2": ("adamw", [tensor.shape for tensor in tensors_of("gpt2-124m")]),
    "muon-llama": ("muon", LAYER * 3),
}
PEERS = {"adamw": "AdamW(fused=True)", "muon": "torch.optim.Muon"}
# AdamW reads w, g, m and v, and writes w, m and v.
ADAMW_BYTES, COPY_BYTES = 28, 8
SHARE_OF_COPY_GOAL, MUON_GOAL = 0.9, 1.8
ROUNDS, STEPS = 7, {"adamw": 10, "muon": 2}
# On a CPU this only tries out the code.
SHRINKING = 256


class HandOver(torch.autograd.Function):
    """Autograd takes these gradients as it does a layer's, without a copy."""

    @staticmethod
    def forward(
        context: Any,  # noqa: ANN401
        gradients: list[torch.Tensor],
        *params: torch.Tensor,
    ) -> torch.Tensor:
        context.gradients = gradients
        return params[0].new_empty(())

    @staticmethod
    def backward(context: Any, _: torch.Tensor) -> tuple[Any, ...]:  # noqa: ANN401
        return None, *(gradient.detach() for gradient in context.gradients)


def make_loop(
    make: Callable[..., torch.optim.Optimizer],
    weights: list[torch.Tensor],
    gradients: list[torch.Tensor],
) -> Side:
    params = [weight.clone().requires_grad_() for weight in weights]
    optimizer = make(params, lr=LR)

    def loop() -> None:
        HandOver.apply(gradients, *params).backward()
        optimizer.step()
        optimizer.zero_grad()

    return loop, params


def make_kernels(
    rule: str, weights: list[torch.Tensor], gradients: list[torch.Tensor]
) -> Side:
    """The compiled update alone, on gradients that stay in their buckets."""
    builder, device = dtopt.Builder(dp=1), weights[0].device
    symbol = builder.rule(rule)
    for index, weight in enumerate(weights):
        builder.param(f"w{index}", weight.shape, optimizer=symbol)
    builder.entry("sync", program="sync", grads_out="synced").sync_grads()
    step = builder.entry("step", grads_in="synced", grads_out="synced")
    step.step(symbol, step.constant(LR))
    compiled = builder.module().compile(target=device.type)
    job = dtopt.Job(compiled, device=device.index or 0)
    own = []
    for live, weight, grad in zip(job.params.values(), weights, gradients, strict=True):
        own.append(torch.from_dlpack(live.data).copy_(weight))
        torch.from_dlpack(live.gradient).copy_(grad)
    job.call("sync")
    return partial(job.call, "main"), own


def race(
    sides: dict[str, Side], steps: int, rounds: int, wait: Callable[[], object]
) -> dict[str, dict[str, list[float]]]:
    """Each round's seconds a step, and those until its first step's calls returned.

    The sides take turns, so that they share any drift. One more round warms up.
    """
    times: dict[str, dict[str, list[float]]] = {
        name: {"step": [], "host": []} for name in sides
    }
    for number in range(1 + rounds):
        for name, (step, _) in sides.items():
            wait()
            start = time.perf_counter()
            step()
            host = time.perf_counter() - start
            for _ in range(steps - 1):
                step()
            wait()
            if number:
                times[name]["step"].append((time.perf_counter() - start) / steps)
                times[name]["host"].append(host)
    return times


def measure(contest: str, device: torch.device) -> dict[str, Any]:
    rule, shapes = CONTESTS[contest]
    rounds, wait = ROUNDS, partial(torch.cuda.synchronize, device)
    if device.type == "cpu":
        shapes = [tuple(-(-n // SHRINKING) for n in shape) for shape in shapes]
        rounds, wait = 1, partial(torch.cpu.synchronize)
    torch.manual_seed(0)
    weights, gradients = (
        [0.02 * torch.randn(shape, device=device) for shape in shapes] for _ in "wg"
    )
    stock = partial(torch.optim.AdamW, fused=True)
    peer = make_loop(stock if rule == "adamw" else torch.optim.Muon, weights, gradients)
    own = {
        "dtopt": make_loop(
            partial(dtopt.torch.Optimizer, rule=rule), weights, gradients
        ),
        "dtopt's update alone": make_kernels(rule, weights, gradients),
    }
    sides = {PEERS[rule]: peer, **own}
    if rule == "adamw":
        source = torch.cat([weight.flatten() for weight in weights])
        sides["device copy"] = partial(torch.empty_like(source).copy_, source), []
    seconds = race(sides, STEPS[rule], rounds, wait)

    def difference(found: list[torch.Tensor]) -> float:
        """The largest from PyTorch's, over how far that has moved."""
        triples = zip(found, peer[1], weights, strict=True)
        ratios = [(x - y).norm() / (y - start).norm() for x, y, start in triples]
        return float(torch.stack(ratios).max().item())

    return {
        "rule": rule,
        "device": device.type,
        "tensors": len(shapes),
        "elements": sum(map(math.prod, shapes)),
        "seconds": seconds,
        "differences": {name: difference(side[1]) for name, side in own.items()},
    }


def describe(figures: dict[str, Any]) -> list[str]:
    rule, elements = figures["rule"], figures["elements"]
    medians = {name: median(own["step"]) for name, own in figures["seconds"].items()}
    lines = [f"{elements:,} f32 elements in {figures['tensors']} tensors"]
    if figures["device"] == "cpu":
        lines[0] += "; tiny, and on the CPU, so these figures mean nothing"
    for name, own in figures["seconds"].items():
        line = (
            f"{name}: {1e3 * medians[name]:.3f} ms ({1e3 * min(own['step']):.3f} to "
            f"{1e3 * max(own['step']):.3f}), host {1e3 * median(own['host']):.3f}"
        )
        if name == "device copy":
            line += f"; {COPY_BYTES * elements / medians[name] / 1e9:.0f} GB/s"
        speed_up = medians[PEERS[rule]] / medians[name]
        if name in figures["differences"]:
            line += f"; {speed_up:.2f}x PyTorch's speed"
        if rule == "adamw" and name != "device copy":
            share = ADAMW_BYTES / COPY_BYTES * medians["device copy"] / medians[name]
            line += f"; {share:.0%} of the copy's bandwidth"
        if name in figures["differences"]:
            goal = (
                f"{SHARE_OF_COPY_GOAL:.0%} and 1x"
                if rule == "adamw"
                else f"{MUON_GOAL}x"
            )
            line += f" (goal {goal})"
        lines.append(line)
    return lines


def main(arguments: Sequence[str] | None = None) -> dict[str, Any]:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("contest", choices=CONTESTS)
    parser.add_argument("--device", type=torch.device, default="cuda:0")
    args = parser.parse_args(arguments)
    figures = measure(args.contest, args.device)
    print("\n".join(describe(figures)))
    return figures


if __name__ == "__main__":
    main()
