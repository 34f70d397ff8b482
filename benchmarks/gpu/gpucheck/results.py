"""Runs every case on some number of ranks, and judges what the ranks report."""

import textwrap
from collections.abc import Iterator
from dataclasses import dataclass, replace

from .manifest import Manifest
from .processes import Launcher, Report

PASSED, FAILED, UNTRIED = "passed", "FAILED", "could not be tried"
MODES = {
    "again": "the same bits a second time",
    "graph": "the same bits from a CUDA graph, replayed with changing rates",
}
PROBE_SECONDS = 45
SHOWN_DETAILS = 16


@dataclass(frozen=True)
class Verdict:
    ranks: int
    shares_gpu: bool
    check: str
    status: str
    details: list[str]


def show(verdict: Verdict) -> Verdict:
    print(f"  {verdict.status}  {verdict.check}")
    lines = verdict.details[:SHOWN_DETAILS]
    if hidden := len(verdict.details) - len(lines):
        lines.append(f"and {hidden} more")
    for line in lines:
        print(textwrap.indent(line, " " * 6))
    return verdict


def play_all(
    launcher: Launcher, items: list[str]
) -> Iterator[tuple[str, list[Report] | str]]:
    """Each item's reports, or why it has none. New processes go on after a failure,
    but not after a time-out, which ends the items."""
    while items:
        outcome = launcher.run("play", items)
        finished = list(zip(*outcome.reports, strict=False))
        if outcome.problem:
            # What goes wrong after the last report counts against the last item.
            finished = finished[: len(items) - 1]
        yield from zip(items, map(list, finished), strict=False)
        if not outcome.problem:
            return
        failed, *items = items[len(finished) :]
        yield failed, outcome.problem
        if outcome.timed_out:
            return


def faults(reports: list[Report], first: list[Report]) -> list[str]:
    found = []
    if len({report["params"] for report in reports}) > 1:
        found.append("the replicas' bits differ")
    for rank, (report, before) in enumerate(zip(reports, first, strict=True)):
        if any(report[part] != before[part] for part in ("params", "results")):
            found.append(f"rank {rank}: the bits differ from the first run's")
    return found + [problem for report in reports for problem in report["problems"]]


def check(manifest: Manifest, launcher: Launcher) -> list[Verdict]:
    def verdict(title: str, status: str, details: list[str]) -> Verdict:
        return show(
            Verdict(launcher.ranks, launcher.shares_gpu, title, status, details)
        )

    if launcher.ranks == 1:
        print("Results on 1 rank")
    else:
        where = "sharing GPU 0" if launcher.shares_gpu else "with a GPU each"
        print(f"Results on {launcher.ranks} ranks {where}, with identical replicas")
        limit = min(PROBE_SECONDS, launcher.time_limit)
        probe = replace(launcher, time_limit=limit).run("probe", [])
        if probe.problem:
            title = "(NCCL does not connect these ranks, even without dtopt's step)"
            return [verdict(title, UNTRIED, [probe.problem])]
        print(f"  NCCL {probe.reports[0][0]['nccl']} connects them")

    titles = {f"{name}:first": f"{name}: {on}" for name, on in manifest.cases.items()}
    for mode, title in MODES.items():
        titles |= {f"{name}:{mode}": f"{name}: {title}" for name in manifest.replayed}
    verdicts = []
    first: dict[str, list[Report]] = {}
    for item, reports in play_all(launcher, list(titles)):
        name, mode = item.split(":")
        if isinstance(reports, str):
            found = [reports]
        elif mode != "first" and name not in first:
            found = ["there is no first run to compare with"]
        else:
            found = faults(reports, first.setdefault(name, reports))
        verdicts.append(verdict(titles.pop(item), FAILED if found else PASSED, found))
    return verdicts + [verdict(title, UNTRIED, []) for title in titles.values()]
