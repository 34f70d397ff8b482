# SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
"""The tables that the terminal and the page both show."""

from collections import defaultdict
from dataclasses import asdict, dataclass

from dtopt.report import shards, units
from dtopt.report.devices import Fit
from dtopt.report.findings import Findings, Note
from dtopt.report.plan import Balance, Bucket, Load, Plan
from dtopt.support.text import counted, printable, table

NO_BALANCE = (
    "This plan has no work, bytes sent, baselines or lower bound: an earlier "
    "release wrote it. Plan the module again to get them."
)
_TERMINAL_ROWS = 8


@dataclass(frozen=True)
class Table:
    heads: list[str]
    rows: list[list[str]]
    first_figure: int = 1
    """This column and those after it hold figures."""

    def text(self) -> str:
        right = range(self.first_figure, len(self.heads))
        text = table(self.heads, self.rows[:_TERMINAL_ROWS], right)
        more = len(self.rows) - _TERMINAL_ROWS
        return f"{text}\n... and {counted(more, 'more row')}" if more > 0 else text


def facts(plan: Plan) -> list[str]:
    return [
        counted(plan.ranks, "rank"),
        counted(plan.tensors, "tensor"),
        *([f"{len(plan.sharded):,} sharded"] if plan.sharded else []),
        counted(plan.count_matrices(plan.matrices), "matrix", "matrices"),
        counted(len(plan.buckets), "bucket"),
        f"target={plan.target}",
        f"partition={plan.partition}",
        f"comm-buffer-mb={plan.comm_buffer_mb:g}",
    ]


def format_distance(balance: Balance, measure: units.Measure) -> str | None:
    """Nothing, for a figure above a bound of 0."""
    if measure.of(balance.plan) and not measure.of(balance.lower_bound):
        return None
    return f"{measure.of(balance.distance):.2f}"


def comparison(plan: Plan, balance: Balance) -> Table:
    columns = {
        "This plan": balance.plan,
        "Classic ZeRO-1": balance.classic if plan.has_baselines else None,
        "Largest first": balance.largest_first if plan.has_baselines else None,
        "Lower bound": balance.lower_bound,
    }
    given = {title: figures for title, figures in columns.items() if figures}
    rows = [
        [m.title, *map(m.show, given.values()), format_distance(balance, m) or "-"]
        for m in units.MEASURES
    ]
    return Table(["Worst rank", *given, "Plan / bound"], rows)


def _format_ranks(load: Load) -> str:
    words = []
    for first, count, stride in load.ranks[:2]:
        last = first + (count - 1) * stride
        if count <= 2:
            words += sorted({str(first), str(last)}, key=int)
        else:
            words.append(f"{first}-{last}" + (f" by {stride}" if stride > 1 else ""))
    return ", ".join(words + ["..."] * (len(load.ranks) > 2))


def loads(balance: Balance) -> Table:
    """Ranks with equal figures share a row. The slowest come first."""
    rows = [
        [_format_ranks(load), f"{load.rank_count:,}"]
        + [measure.show(load) for measure in units.MEASURES]
        for load in sorted(balance.plan.loads, key=lambda load: -load.seconds)
    ]
    return Table(["Ranks", "Count", *(m.title for m in units.MEASURES)], rows)


def memory(plan: Plan) -> Table:
    rows = [
        [
            str(m.first_rank),
            f"{m.rank_count:,}",
            *map(units.size, (m.parameters, m.gradients, m.state, m.scratch, m.total)),
        ]
        for m in sorted(plan.memory, key=lambda need: -need.total)
    ]
    parts = ["Parameters", "Gradients", "State", "Scratch", "Total"]
    return Table(["First rank", "Count", *parts], rows)


def states(plan: Plan) -> Table:
    rows = [
        [
            s.optimizer,
            s.type,
            s.state_type,
            f"{s.bytes_per_element:,}",
            f"{s.tensors:,}",
        ]
        for s in plan.states
    ]
    heads = ["Optimizer", "Parameters", "State", "Bytes an element", "Tensors"]
    return Table(heads, rows, first_figure=3)


def bucket_kinds(plan: Plan) -> Table:
    if plan.sharded or plan.is_hosted:
        words, figures = ["Storage"], ["Tensor shards", "Replicas", "State shards"]
    else:
        words, figures = [], ["Replicas", "Shards"]
    kinds: dict[tuple[str, ...], list[Bucket]] = defaultdict(list)
    for b in plan.buckets:
        types = f"{b.type}, {b.grad_type}" if b.grad_type else b.type
        counts = [f"{b.replicas:,}", f"{b.shards:,}"]
        counts.append("-" if b.host_storage else f"{b.divisor:,.12g}")
        if words:
            parts = sorted({slot.shards for slot in b.slots})
            storage = "host's" if b.host_storage else "dtopt's"
            counts[:0] = storage, " or ".join(f"{n:,}" for n in parts)
        kinds[(b.color or "-", b.optimizer or "frozen", types, *counts)].append(b)
    rows = [
        [
            *kind,
            f"{len(buckets):,}",
            units.size(max(bucket.bytes for bucket in buckets)),
            units.size(sum(bucket.bytes for bucket in buckets)),
        ]
        for kind, buckets in kinds.items()
    ]
    heads = ["Color", "Optimizer", "Types", *words, *figures, "Divisor"]
    return Table([*heads, "Buckets", "Largest", "Total"], rows, 3 + len(words))


def plan_text(plan: Plan, name: str, fit: Fit | None) -> str:
    parts = [printable(f"{name}: {', '.join(facts(plan))}")]
    if plan.balance:
        parts += [comparison(plan, plan.balance).text(), loads(plan.balance).text()]
        parts.append("\n".join(shards.cost_notes(plan)))
    else:
        parts += [NO_BALANCE, memory(plan).text()]
    if plan.states:
        parts.append(states(plan).text())
    if plan.buckets:
        parts.append(bucket_kinds(plan).text())
    if plan.sharded and (routes := shards.routes(plan, by_tensor=False)):
        parts.append(Table(shards.ROUTE_HEADS, routes).text())
    parts.append("\n".join(shards.memory_notes(plan)))
    if fit:
        parts.append(f"{fit.verdict}. {fit.reason}")
    return "\n\n".join(filter(None, parts))


def plan_figures(plan: Plan, fit: Fit | None) -> dict[str, object]:
    """The worst rank, the state and the fit, for a program to read."""
    worst = {
        name: {m.key: getattr(figures, m.key) for m in units.MEASURES}
        for name, figures in (vars(plan.balance) if plan.balance else {}).items()
        if figures
    }
    return {
        "ranks": plan.ranks,
        "tensors": plan.tensors,
        "buckets": len(plan.buckets),
        "memory": asdict(plan.peak),
        "unsharded": plan.unsharded and asdict(plan.unsharded),
        "state": list(map(asdict, plan.states)),
        "balance": worst or None,
        "fit": fit and {"fits": fit.fits, **asdict(fit)},
    }


def _line(note: Note, label: str) -> str:
    place = f"{note.location}: " if note.location else ""
    return f"{place}{label}{note.message}"


def findings_text(findings: Findings, name: str) -> str:
    lines = []
    for finding in findings.diagnostics[:_TERMINAL_ROWS]:
        prefix = f"[{finding.rule}] " if finding.rule else ""
        lines.append(_line(finding, f"{finding.severity}: {prefix}"))
        lines += [_line(note, "note: ") for note in finding.notes]
    if (more := len(findings.diagnostics) - _TERMINAL_ROWS) > 0:
        lines.append(f"... and {more:,} more, which the page lists")
    lines += [f"note: {remark}" for remark in findings.remarks]
    lines.append(f"{findings.input or name}: {findings.summary}")
    return "\n".join(map(printable, lines))
