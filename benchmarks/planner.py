"""Holds the planner's balance to two simple rules, and plots the cost model's step."""

import argparse
import heapq
from collections.abc import Callable
from pathlib import Path
from typing import Any

import matplotlib as mpl
from matplotlib.figure import Figure

from dtopt.importer import import_model

# The most that the slowest rank's work may be over the mean.
GOALS = {
    ("llama3-8b", 24): 1.03,
    ("llama3-8b", 64): 1.03,
    ("llama3-8b", 256): 1.40,
    ("llama3-70b", 96): 1.08,
    ("llama3-70b", 512): 1.55,
}
# The tensor-parallel size, and the fewest GPUs of 80 GB that hold the step.
SET_UPS = {"llama3-8b": (1, 8), "llama3-70b": (8, 32)}
MOST_GPUS = 16384
SERIES = {
    "classic": ("Classic ZeRO-1", "#d55e00", "-"),
    "plan": ("dtopt's plan", "#0072b2", "-"),
    "lower_bound": ("Lower bound", "#666666", "--"),
}

Shape = list[int]
Plans = dict[int, dict[str, Any]]


def work(shape: Shape, owners: int = 1) -> float:
    """Of each owner, for five steps in Gram form. The compiler has no say in this."""
    n, k = sorted(shape)
    return 6 * k * n**2 / owners + 14 * n**3


def greedy(shapes: list[Shape], ranks: int, weigh: Callable[[Shape], float]) -> float:
    """The most work on a rank, if the heaviest matrix goes to the lightest rank."""
    lightest = [(0.0, rank, 0.0) for rank in range(ranks)]
    for shape in sorted(shapes, key=weigh, reverse=True):
        weight, rank, total = lightest[0]
        heapq.heapreplace(lightest, (weight + weigh(shape), rank, total + work(shape)))
    return max(total for _, _, total in lightest)


def slowest(matrices: list[dict[str, Any]], ranks: int) -> float:
    loads = [0.0] * ranks
    for matrix in matrices:
        for owner in matrix["owners"]:
            loads[owner] += work(matrix["shape"], len(matrix["owners"]))
    return max(loads)


def print_balance() -> None:
    print("the slowest rank's Muon work over the mean:")
    print(f"  {'':24}classic  largest first    cpu   cuda   goal")
    for (model, ranks), goal in GOALS.items():
        module = import_model(model, {"dp": ranks}).module
        plans = [module.plan(target=target)["matrices"] for target in ("cpu", "cuda")]
        shapes = [matrix["shape"] for matrix in plans[0]]
        mean = sum(map(work, shapes)) / ranks
        classic = greedy(shapes, ranks, lambda shape: shape[0] * shape[1]) / mean
        largest = greedy(shapes, ranks, work) / mean
        cpu, cuda = (slowest(matrices, ranks) / mean for matrices in plans)
        worst = max(cpu, cuda)
        is_met = round(worst, 2) <= goal and worst <= min(classic, largest)
        print(
            f"  {f'{model}, {ranks} ranks':24}{classic:7.3f}{largest:15.3f}"
            f"{cpu:7.3f}{cuda:7.3f}{goal:7.2f}  {'met' if is_met else 'MISSED'}"
        )


def predict(model: str) -> Plans:
    slices, gpus = SET_UPS[model]
    plans = {}
    while gpus <= MOST_GPUS:
        step = import_model(model, {"dp": gpus // slices, "tp": slices})
        plans[gpus] = step.module.plan(target="cuda")
        gpus *= 2
    return plans


def iteration_ms(plan: dict[str, Any], series: str) -> float:
    rate = plan["cost_model"]["flops_per_second"]
    return float(1000 * plan["balance"][series]["work"] / rate)


def step_ms(plan: dict[str, Any], series: str) -> float:
    return float(1000 * plan["balance"][series]["seconds"])


PANELS = {"Newton-Schulz on the slowest GPU": iteration_ms, "Whole step": step_ms}


def print_predictions(model: str, plans: Plans) -> None:
    print(f"{model}: the cost model's predictions in ms, which are NOT measured")
    heads = "".join(f"{label:>14}" for label, _, _ in SERIES.values())
    print(f"  {'':6}" + "".join(f"{title:>42}" for title in PANELS))
    print(f"  {'GPUs':>6}{heads}{heads}")
    for gpus, plan in plans.items():
        figures = [read(plan, series) for read in PANELS.values() for series in SERIES]
        print(f"  {gpus:6}" + "".join(f"{figure:14.1f}" for figure in figures))


def plot(predictions: dict[str, Plans], path: Path) -> None:
    figure = Figure(figsize=(9, 6), layout="constrained")
    figure.suptitle("Predicted by the cost model for H100s, not measured")
    rows = figure.subplots(len(predictions), len(PANELS), sharex=True, squeeze=False)
    for row, (model, plans) in zip(rows, predictions.items(), strict=True):
        for axes, (title, read) in zip(row, PANELS.items(), strict=True):
            for series, (label, color, style) in SERIES.items():
                values = [read(plan, series) for plan in plans.values()]
                axes.plot(list(plans), values, style, color=color, label=label)
            axes.set_title(f"{model}, tp = {SET_UPS[model][0]}: {title}", size=10)
            axes.set_xscale("log", base=2)
            axes.xaxis.set_major_formatter("{x:,.0f}")
            axes.grid(alpha=0.3)
        row[0].set(yscale="log", ylabel="Predicted ms")
        row[0].yaxis.set_major_formatter("{x:g}")
        row[1].set_ylim(bottom=0)
    for axes in rows[-1]:
        axes.set_xlabel("GPUs")
    rows[0][0].legend()
    path.parent.mkdir(parents=True, exist_ok=True)
    # The same predictions give the same file.
    with mpl.rc_context({"svg.fonttype": "none", "svg.hashsalt": "dtopt"}):
        figure.savefig(path, metadata={"Date": None, "Creator": None})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    default = Path(__file__).resolve().parents[1] / "docs/images/predicted-step.svg"
    parser.add_argument("--plot", type=Path, default=default)
    path = parser.parse_args().plot
    print_balance()
    predictions = {model: predict(model) for model in SET_UPS}
    for model, plans in predictions.items():
        print_predictions(model, plans)
    plot(predictions, path)
    print(f"wrote {path}")


if __name__ == "__main__":
    main()
