"""Starts the timing, and turns its measurements into figures and verdicts."""

import math
import textwrap
from dataclasses import dataclass, field
from statistics import median

from .processes import Launcher, Report

PEERS = {"adamw": "torch.optim.AdamW(fused=True)", "muon": "torch.optim.Muon"}
# For each f32 element: AdamW reads w, g, m and v, and writes w, m and v.
BYTES = {"dtopt": 28, "torch": 28, "copy": 8}
# How far the two sides' updates may be apart. PyTorch's Muon iterates in bf16.
TOLERANCES = {"adamw": 1e-3, "muon": 0.05}
GOALS = {"adamw": 0.9, "muon": 1.5}


@dataclass
class Timing:
    is_small: bool
    contests: list[Report] = field(default_factory=list)
    # Why some contests are missing.
    problem: str | None = None


def summarize(report: Report, is_small: bool) -> Report:
    rule = report["rule"]
    seconds = {side: median(times) for side, times in report["seconds"].items()}
    figures: Report = {
        "median_seconds": seconds,
        "speed_up": seconds["torch"] / seconds["dtopt"],
        "agrees": all(d <= TOLERANCES[rule] for d in report["differences"]),
    }
    reached = figures["speed_up"]
    if rule == "adamw":
        rates = {s: BYTES[s] * report["elements"] / t for s, t in seconds.items()}
        reached = rates["dtopt"] / rates["copy"]
        figures |= {"bytes_per_second": rates, "share_of_copy": reached}
    if not is_small:
        figures["goal_met"] = figures["agrees"] and reached >= GOALS[rule]
    return report | figures


def show(contest: Report) -> None:
    rule = contest["rule"]
    print(
        f"  {rule}: {contest['elements']:,} f32 elements in {contest['tensors']} "
        f"tensors, beside PyTorch {contest['torch']}"
    )
    names = {"dtopt": "dtopt", "torch": PEERS[rule], "copy": "device-to-device copy"}
    for side, times in contest["seconds"].items():
        line = f"    {names[side]:30}{1e3 * median(times):9.3f} ms"
        line += f"  ({1e3 * min(times):.3f} to {1e3 * max(times):.3f})"
        if rule == "adamw":
            line += f"  {contest['bytes_per_second'][side] / 1e9:.0f} GB/s"
            line += f" at {BYTES[side]} bytes an element"
        print(line)
    reached = f"{contest['speed_up']:.3f}x PyTorch's speed"
    if rule == "adamw":
        reached += f", {contest['share_of_copy']:.1%} of copy bandwidth"
        goal = f"{GOALS[rule]:.0%} of copy bandwidth"
    else:
        reached += " (dtopt iterates in f16, and PyTorch in bf16)"
        goal = f"{GOALS[rule]}x PyTorch's speed"
    print(f"    {reached}")
    worst = max(contest["differences"], key=lambda d: math.inf if math.isnan(d) else d)
    print(
        f"    {'passed' if contest['agrees'] else 'FAILED'}  the updates differ from "
        f"PyTorch's by up to {worst:.1e}; {TOLERANCES[rule]:.0e} is allowed"
    )
    if "goal_met" in contest:
        print(
            f"    goal on an H100, {goal}: {'met' if contest['goal_met'] else 'missed'}"
        )


def run(launcher: Launcher, is_small: bool) -> Timing:
    print("Timing on GPU 0: the median step. Neither side zeroes its gradients.")
    if is_small:
        print("  Tiny sizes, with PyTorch on the CPU: THESE FIGURES MEAN NOTHING.")
    names = [f"{rule}-small" if is_small else rule for rule in PEERS]
    outcome = launcher.run("measure", names)
    contests = [summarize(report, is_small) for report in outcome.reports[0]]
    for contest in contests:
        show(contest)
    if outcome.problem:
        print(textwrap.indent(outcome.problem, "  "))
    return Timing(is_small, contests, outcome.problem)
