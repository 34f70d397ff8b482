# SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
"""What the terminal and the page say of tensors that lie on several ranks."""

from collections import defaultdict
from collections.abc import Sequence

from dtopt.report import units
from dtopt.report.plan import Matrix, Plan
from dtopt.support.text import counted, printable, starred

ROUTE_HEADS = ["How a matrix is worked on", "Parts", "Replicas sharing", "Matrices"]
ROUTE_NOTE = (
    "Parts are the ranks that each hold some of one matrix. Where replicas share the "
    "work, each iterates some of the matrices and they exchange the results."
)
COST_NOTE = (
    "Each rank is counted with the largest shards, and as busy in every round of "
    "matrices."
)
HOST_NOTE = (
    "What the framework sends to gather parameters and sum gradients in its own "
    "storage is not counted."
)
_ROUTES = {
    "to_owner": "Sent to one rank, and back",
    "shared_gram": "In parts, with a summed Gram matrix",
    "in_place": "Each block where it lies",
}


def _format_route(matrix: Matrix) -> str:
    if matrix.route in _ROUTES:
        return _ROUTES[matrix.route]
    if matrix.route not in (None, "none"):
        return str(matrix.route)
    if matrix.team == 1:
        return "Whole, where it lies"
    return "Gathered for products" if matrix.slices == "gathered" else "In parts"


def format_kind(members: Sequence[Matrix]) -> list[str]:
    """The name and the shape of matrices that differ only in their layer."""
    first = members[0]
    is_alone = all(matrix.param == first.param for matrix in members)
    return [first.param if is_alone else starred(first.param), units.shape(first.shape)]


def routes(plan: Plan, *, by_tensor: bool) -> list[list[str]]:
    """Under `ROUTE_HEADS`, and with `by_tensor` after a name and a shape."""
    kinds: dict[tuple[object, ...], list[Matrix]] = defaultdict(list)
    for m in plan.matrices:
        if m.team > 1 or m.spread > 1 or m.param in plan.ownerless:
            kind = (starred(m.param), *m.shape) if by_tensor else ()
            kinds[_format_route(m), m.team, m.spread, kind].append(m)
    return [
        [
            *(format_kind(members) if by_tensor else ()),
            str(route),
            f"{team:,}",
            f"{spread:,}",
            f"{plan.count_matrices(members):,}",
        ]
        for (route, team, spread, _), members in kinds.items()
    ]


def cost_notes(plan: Plan) -> list[str]:
    return [COST_NOTE] * bool(plan.sharded) + [HOST_NOTE] * plan.is_hosted


def memory_notes(plan: Plan) -> list[str]:
    """What the figures count under ZeRO-3, and what they cannot."""
    if not plan.sharded:
        return []
    peak = plan.peak
    notes = [
        f"Rank {peak.first_rank} holds {units.size(peak.parameters)} of parameters, "
        f"{units.size(peak.gradients)} of gradients, {units.size(peak.state)} of state "
        f"and {units.size(peak.scratch)} of scratch. Of "
        f"{counted(len(plan.sharded), 'sharded tensor')}, only its shards count."
    ]
    if layer := plan.unsharded:
        notes.append(
            f"Outside the plan, the largest layer that FSDP unshards is "
            f"{printable(layer.layer)}: {units.size(layer.parameters)} of parameters "
            f"and {units.size(layer.gradients)} of gradients. Prefetched layers and "
            "FSDP's buffers come on top."
        )
    else:
        notes.append(
            "Layers that the framework unshards for forward and backward are not "
            "counted. Only a module from dtopt import says how large they are."
        )
    return notes
