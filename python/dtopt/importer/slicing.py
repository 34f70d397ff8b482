# SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
"""Divides tensors over tp as Megatron does, and experts over ep."""

import re
from collections import defaultdict
from collections.abc import Sequence

from dtopt.importer import fusion
from dtopt.importer.decision import Decision, Side, Split
from dtopt.importer.model import Tensor
from dtopt.importer.options import Override
from dtopt.importer.roles import Role, belongs_to_experts, expert_number, leaf_of
from dtopt.inputs import InputError

_BY_OUTPUT = re.compile(
    f"{fusion.QKV}|{fusion.GATE_UP}|{fusion.MLP_INPUT}"
    r"|(to_|w)?[qkv](_proj|_lin|_attn)?|(q|kv)_b_proj|query|key|value"
    r"|(gate|up)(_proj)?|w1|w3|wi_[01]|c_fc|lin(ear)?1"
)
_BY_INPUT = re.compile(f"{fusion.ATTENTION_OUTPUT}|{fusion.MLP_OUTPUT}|lin(ear)?2")
_POSITIONS = re.compile("wpe|pos")


def _error(tensor: Tensor, problem: str) -> InputError:
    place = tensor.location
    where = (place.file, place.line, place.column) if place else ()
    return InputError(f"{tensor.name!r} {problem}", *where)


def _resize(decision: Decision, dimension: int, size: int) -> None:
    shape = decision.shape
    decision.shape = (*shape[:dimension], size, *shape[dimension + 1 :])


def _is_table(decision: Decision) -> bool:
    return (
        decision.role in (Role.EMBEDDING, Role.HEAD)
        and len(decision.shape) == 2
        and not _POSITIONS.search(leaf_of(decision.tensor.name))
    )


def _usual_side(decision: Decision) -> Side | None:
    path = decision.tensor.name.lower().removesuffix(".weight")
    leaf = leaf_of(path)
    if not decision.role.suits_muon or len(decision.shape) > 3:
        return None
    if _BY_OUTPUT.fullmatch(leaf) or path.endswith("intermediate.dense"):
        return "output"
    ends_block = re.search(r"(attn|attention|output)\.(dense|proj)$", path)
    return "input" if _BY_INPUT.fullmatch(leaf) or ends_block else None


def parse_side(override: Override) -> Side | None:
    sides: dict[str, Side | None] = {"output": "output", "input": "input", "none": None}
    if (value := override.value.strip().lower()) not in sides:
        raise override.error(f"needs output, input or none, not {override.value!r}")
    return sides[value]


def slice_tensors(
    decisions: Sequence[Decision], given: dict[str, Side | None], parts: int
) -> list[str]:
    """Returns notes for the user."""
    tables = [d for d in decisions if _is_table(d) and d.role is Role.EMBEDDING]
    tokens = max((table.shape[0] for table in tables), default=None)
    sides: dict[str, Side | None] = {}
    for decision in decisions:
        is_vocabulary = _is_table(decision) and decision.shape[0] == tokens
        side = "output" if is_vocabulary else _usual_side(decision)
        sides[decision.tensor.name] = given.get(decision.tensor.name, side)

    notes: list[str] = []
    for decision in decisions:
        name = decision.tensor.name
        decision.sliced = sides[name]
        if name.endswith("bias"):
            stem = name.removesuffix("bias")
            of_weight = sides.get(f"{stem}weight") or sides.get(stem[:-1])
            is_sliced = given.get(name, of_weight) == "output"
            decision.sliced = "output" if is_sliced else None
        if not decision.sliced or not decision.shape:
            decision.sliced = None
            continue
        extent = decision.extent(decision.sliced)
        if extent % parts and (extent != tokens or decision.role.suits_muon):
            problem = f"has {extent} {decision.sliced}s, which tp = {parts} does not"
            raise _error(decision.tensor, f"{problem} divide; see --slice")
        share = -(-extent // parts)
        if extent % parts and not notes:
            padded = f"from {extent:,} to {share * parts:,}"
            notes.append(f"The vocabulary is padded {padded}, so that tp divides it.")
        _resize(decision, decision.dimension(decision.sliced), share)
        _slice_split(decision, extent, parts)
    if not any(decision.sliced for decision in decisions):
        raise InputError(
            "no tensor has a name that says how tp divides it; see --slice"
        )
    return notes


def _slice_split(decision: Decision, extent: int, parts: int) -> None:
    """Each rank holds its share of Q, of K and of V, so the joined slices alternate."""
    split = decision.split
    if not split or decision.sliced != "output" or sum(split.sizes) != extent:
        return
    if any(size % parts for size in split.sizes):
        problem = (
            f"has parts of {list(split.sizes)}, which tp = {parts} does not divide"
        )
        raise _error(decision.tensor, problem)
    decision.split = Split(tuple(size // parts for size in split.sizes), join=True)


def spread_experts(decisions: Sequence[Decision], parts: int) -> None:
    """A rank along ep holds a run of each layer's experts."""
    moe_blocks: dict[str, list[tuple[int, Decision]]] = defaultdict(list)
    experts = [decision for decision in decisions if decision.is_expert]
    if not experts:
        raise InputError(f"ep = {parts}, but the model has no experts; see --expert")
    for decision in experts:
        tensor = decision.tensor
        found = expert_number(tensor.name)
        if not found and not belongs_to_experts(tensor) and len(tensor.shape) != 3:
            found = re.match(r".*\D(\d{1,9})\.", tensor.name)
        if found:
            moe_blocks[tensor.name[: found.start(1)]].append((int(found[1]), decision))
            continue
        count = tensor.shape[0] if tensor.shape else 1
        _check_divides(tensor, count, parts)
        _resize(decision, 0, count // parts)
    for members in moe_blocks.values():
        numbers = sorted({number for number, _ in members})
        _check_divides(members[0][1].tensor, len(numbers), parts)
        places = {number: place for place, number in enumerate(numbers)}
        for number, decision in members:
            decision.expert_rank = places[number] * parts // len(numbers)


def _check_divides(tensor: Tensor, experts: int, parts: int) -> None:
    if experts % parts:
        raise _error(
            tensor, f"is of {experts} experts, which ep = {parts} does not divide"
        )
