# SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
"""The page of a plan."""

import math
from collections import Counter, defaultdict
from xml.etree.ElementTree import Element

from dtopt.report import charts, markup, shards, summary, units
from dtopt.report.charts import Chart
from dtopt.report.devices import Fit
from dtopt.report.markup import legend, section, tag
from dtopt.report.plan import Balance, Matrix, Partition, Plan, Slot
from dtopt.report.summary import Table
from dtopt.support.text import printable, starred

_PARTS = {
    "parameters": "Parameters",
    "gradients": "Gradients",
    "state": "Optimizer state",
    "scratch": "Scratch",
    "unsharded": "Unsharded layer, outside the plan",
}
_SORTED_ENDS = ("most loaded", "least loaded")
_SPREAD = [("plan", "A column's smallest bucket"), ("most", "Its largest")]
_MAX_OWNERS = 8


def _panel(plan: Plan, balance: Balance, measure: units.Measure) -> Element:
    def by_rank(partition: Partition) -> list[charts.Column]:
        values = [measure.of(load) for load in partition.loads]
        return charts.in_order(partition.rows_by_rank(plan.ranks), values)

    def by_load(partition: Partition) -> list[charts.Column]:
        return charts.falling((measure.of(o), o.rank_count) for o in partition.loads)

    views = [
        ("by-rank", "rank", by_rank, ("rank 0", f"{plan.ranks - 1:,}")),
        ("by-load", "place", by_load, _SORTED_ENDS),
    ]
    drawn = [
        tag(
            f"div.{view}",
            Chart(
                f"{measure.title} of each rank",
                noun,
                measure.format,
                columns(balance.plan),
                ends,
                columns(balance.classic) if plan.has_baselines else (),
                measure.of(balance.lower_bound),
            ).draw(),
        )
        for view, noun, columns, ends in views
    ]
    ratio = summary.format_distance(balance, measure)
    aside = f"{ratio}\N{MULTIPLICATION SIGN} the bound" if ratio else "the bound is 0"
    if plan.has_baselines:
        aside += f"; classic {measure.show(balance.classic)}"
    return tag(
        "figure",
        tag(
            "figcaption",
            tag("h3", measure.title),
            tag("b", measure.show(balance.plan)),
            tag("span", aside),
        ),
        *drawn,
    )


def _balance(plan: Plan, balance: Balance) -> Element:
    is_binned = plan.ranks > charts.MAX_COLUMNS
    keys = [
        ("plan", "This plan"),
        *([("classic", "Classic ZeRO-1")] if plan.has_baselines else []),
        ("bound", "Lower bound for the worst rank"),
    ]
    if is_binned:
        ranks = math.ceil(plan.ranks / charts.MAX_COLUMNS)
        keys.insert(1, ("most", f"Spread within a column of {ranks:,} ranks"))
    switch = [
        tag("label", tag("input", type="radio", name="view", id=view, checked=on), text)
        for view, text, on in (
            ("by-rank", "By rank", None if is_binned else ""),
            ("by-load", "By load", "" if is_binned else None),
        )
    ]
    order = tag("div.switch", *switch, role="radiogroup", aria_label="Order of ranks")
    machine = f" on {plan.cost_model.machine}" if plan.cost_model else ""
    baselines = (
        "The classic ZeRO-1 partition assigns whole matrices by element count, and "
        "largest first by work. "
    )
    return section(
        "What a step costs each rank",
        " ".join(shards.cost_notes(plan)),
        tag("div.bar", legend(keys), order),
        tag("div.panels", *(_panel(plan, balance, m) for m in units.MEASURES[:3])),
        markup.table("The worst rank's figures", summary.comparison(plan, balance)),
        tag(
            "p.note",
            baselines if plan.has_baselines else None,
            "No plan's worst rank can be below the lower bound. Times "
            f"are the cost model's predictions{machine}, not measurements.",
        ),
    )


def _field(name: str, label: str, **attributes: str | int) -> Element:
    """It is hidden until the script has something to do with it."""
    field = tag("input", id=name, autocomplete="off", **attributes)
    return tag("label.field", label, field, hidden="")


def _ranks(plan: Plan, balance: Balance) -> Element:
    return section(
        "Ranks",
        "Ranks with equal figures share a row. The slowest come first.",
        markup.table("Each rank's figures", summary.loads(balance)),
        _field("rank", "Look up a rank", type="number", min=0, max=plan.ranks - 1),
        tag("div", id="rank-result", aria_live="polite"),
    )


def _memory(plan: Plan, fit: Fit | None) -> Element:
    peak = plan.peak
    capacity = fit.device.bytes if fit else 0
    sizes = {part: getattr(peak, part) for part in _PARTS if part != "unsharded"}
    if plan.unsharded:
        sizes["unsharded"] = plan.unsharded.total
    scale = 100 / max(sum(sizes.values()), capacity, 1)
    stack = [tag(f"i.{p}", style=f"width:{n * scale:.3f}%") for p, n in sizes.items()]
    keys = [(p, f"{_PARTS[p]} {units.size(n)}") for p, n in sizes.items()]
    if fit:
        stack.append(tag("i.capacity", style=f"left:{capacity * scale:.3f}%"))
        keys.append(("capacity", f"Capacity {units.size(capacity)}"))
    return section(
        "Memory",
        f"Rank {peak.first_rank} needs the most: {units.size(peak.total)}. Activations "
        "and the buffers of libraries come on top.",
        tag("div.stack", *stack, aria_hidden="true"),
        legend(keys),
        *(tag("p.note", note) for note in shards.memory_notes(plan)),
        markup.table("Each distinct need", summary.memory(plan)),
        *(_states(plan) if plan.states else ()),
    )


def _states(plan: Plan) -> list[Element]:
    return [
        markup.table("What each optimizer keeps", summary.states(plan)),
        tag(
            "p.note",
            "Bytes an element are those of state and master copy, at the element's "
            "owner. State that is kept only for rows or columns comes on top.",
        ),
    ]


def _buckets(plan: Plan) -> Element:
    sizes = [bucket.bytes for bucket in plan.buckets]
    columns = charts.in_order(range(len(sizes)), sizes)
    ends = ("ready first", "ready last")
    note = "Sizes are those of the parameters. Types are of parameters, then gradients."
    if plan.sharded:
        note += " A sharded tensor counts with its largest shard."
    if plan.is_hosted:
        note += " Tensors in the host's storage stay where the framework has them."
    return section(
        "Buckets",
        note,
        legend(_SPREAD) if len(sizes) > charts.MAX_COLUMNS else None,
        Chart("The size of each bucket", "bucket", units.size, columns, ends).draw(),
        markup.table("Buckets by kind", summary.bucket_kinds(plan)),
        _field("bucket", "Find a bucket", type="search", placeholder="name or tensor"),
        tag("div", id="bucket-result"),
    )


def _owners(plan: Plan, matrices: list[Matrix]) -> Element:
    kinds: dict[tuple[object, ...], list[Matrix]] = defaultdict(list)
    for matrix in matrices:
        kinds[starred(matrix.param), tuple(matrix.shape)].append(matrix)
    rows = [
        [
            *shards.format_kind(members),
            f"{plan.count_matrices(members):,}",
            f"{plan.count_matrices(m for m in members if len(m.owners) > 1):,}",
            f"{len({owner for m in members for owner in m.owners}):,}",
        ]
        for members in kinds.values()
    ]
    heads = ["Tensors", "Matrix", "Matrices", "Cut over ranks", "Distinct owners"]
    return markup.table("Matrices by kind", Table(heads, rows))


def _routes(plan: Plan) -> list[Element]:
    if not (rows := shards.routes(plan, by_tensor=True)):
        return []
    table = Table(["Tensors", "Matrix", *shards.ROUTE_HEADS], rows, first_figure=3)
    return [tag("p.note", shards.ROUTE_NOTE), markup.table("Matrices' routes", table)]


def _tensors(plan: Plan) -> Element:
    owned = [matrix for matrix in plan.matrices if matrix.param not in plan.ownerless]
    return section(
        "Tensors",
        "The matrices. Their owners are positions in the color's shard group."
        if owned
        else None,
        _owners(plan, owned) if owned else None,
        *_routes(plan),
        _field(
            "tensor", "Find a tensor", type="search", placeholder="part of its name"
        ),
        tag("div", id="tensor-result"),
    )


def _format_shards(slot: Slot) -> list[str]:
    if not slot.shape or not slot.shard_shape:
        return []
    return [units.shape(slot.shape), f"{slot.shards:,}", units.shape(slot.shard_shape)]


def _data(plan: Plan) -> dict[str, object]:
    """What the script searches. All of it is ready to show."""
    owners: dict[str, Counter[int]] = defaultdict(Counter)
    for matrix in plan.matrices:
        owners[matrix.param].update(matrix.owners)

    def format_owners(name: str) -> str:
        if name in plan.ownerless:
            return "every holder"
        places = sorted(owners.get(name, ()))
        more = len(places) - _MAX_OWNERS
        shown = ", ".join(map(str, places[:_MAX_OWNERS]))
        return f"{shown} and {more:,} more" if more > 0 else shown

    buckets = [
        {
            "cells": [
                *map(
                    printable, (b.name or "-", b.color or "-", b.optimizer or "frozen")
                ),
                units.size(b.bytes),
            ],
            "slots": [
                [
                    printable(s.param),
                    s.offset,
                    s.elements,
                    format_owners(s.param),
                    *_format_shards(s),
                ]
                for s in b.slots
            ],
        }
        for b in plan.buckets
    ]
    partitions = {}
    if balance := plan.balance:
        baselines = {"Classic ZeRO-1": balance.classic} if plan.has_baselines else {}
        for title, partition in {"This plan": balance.plan, **baselines}.items():
            partitions[title] = [
                [load.ranks, [m.show(load) for m in units.MEASURES]]
                for load in partition.loads
            ]
    measures = [measure.title for measure in units.MEASURES]
    return {
        "ranks": plan.ranks,
        "measures": measures,
        "partitions": partitions,
        "sharded": bool(plan.sharded),
        "buckets": buckets,
    }


def plan_page(plan: Plan, name: str, fit: Fit | None) -> str:
    body: list[markup.Node] = []
    if fit:
        tone = "good" if fit.fits else "bad"
        body.append(markup.banner(tone, f"{fit.verdict}.", fit.reason))
    if plan.balance:
        body += [_balance(plan, plan.balance), _ranks(plan, plan.balance)]
    else:
        body.append(
            markup.banner("unsure", "Memory and buckets only.", summary.NO_BALANCE)
        )
    body.append(_memory(plan, fit))
    if plan.buckets:
        body += [_buckets(plan), _tensors(plan)]
    return markup.page("plan", name, summary.facts(plan), body, _data(plan))
