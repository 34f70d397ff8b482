"""Finds how matrices are stored: as [in, out], or several fused into one."""

import re
from collections import defaultdict
from collections.abc import Sequence
from functools import cache
from typing import Any

from dtopt.importer.decision import Decision, Split
from dtopt.importer.model import Model
from dtopt.importer.options import Override
from dtopt.importer.roles import leaf_of

QKV = (
    r"c_attn|(to_|w|linear_)?qkv(_proj|_w)?|w_pack|in_proj_weight|query_key_value"
    r"|att_proj"
)
ATTENTION_OUTPUT = r"(o|out|c|linear|output)_proj|w?o|out_lin|to_out|attn_out"
GATE_UP = r"gate_(and_)?up(_proj)?|up_gate_proj|w12|w13"
# These hold gate and up if they are twice as wide as what follows them.
MLP_INPUT = r"(linear_)?fc1|dense_h_to_4h|input_linear|wi"
MLP_OUTPUT = r"down(_proj)?|w2|(linear_)?fc2|dense_4h_to_h|output_linear|wo"

_GPT2_LAYERS = ("c_attn", "q_attn", "c_proj", "c_fc")
_HEADS = ("num_attention_heads", "n_head", "num_heads", "n_heads")


def _parent(decision: Decision) -> str:
    return decision.tensor.name.removesuffix(".weight").rpartition(".")[0]


class _Neighbours:
    def __init__(self, decisions: Sequence[Decision]) -> None:
        self._children: dict[str, list[Decision]] = defaultdict(list)
        for decision in decisions:
            if decision.role.suits_muon:
                self._children[_parent(decision)].append(decision)
        self._find_child = cache(self._search)

    def find(self, decision: Decision, leaf: str) -> Decision | None:
        return self._find_child(_parent(decision), leaf)

    def _search(self, parent: str, leaf: str) -> Decision | None:
        for other in self._children[parent]:
            if re.fullmatch(leaf, leaf_of(other.tensor.name)):
                return other
        return None


def find_input_major(decisions: Sequence[Decision]) -> None:
    neighbours = _Neighbours(decisions)
    matrices = [d for d in decisions if d.role.suits_muon and len(d.shape) <= 3]
    # A checkpoint has no layer kinds, but fused QKV has more outputs than inputs.
    is_gpt2 = any(
        leaf_of(d.tensor.name) == "c_attn" and d.shape[0] < d.shape[1] for d in matrices
    )
    for decision in matrices:
        leaf, owner = leaf_of(decision.tensor.name), decision.tensor.owner
        if owner == "transposed" or (is_gpt2 and not owner and leaf in _GPT2_LAYERS):
            decision.input_major = True
        elif len(decision.shape) == 3 and re.fullmatch(GATE_UP, leaf):
            down = neighbours.find(decision, MLP_OUTPUT)
            if down and decision.shape[1:] == (down.shape[-1], 2 * down.shape[-2]):
                decision.input_major = down.input_major = True


def find_splits(decisions: Sequence[Decision], model: Model, given: set[str]) -> None:
    """`given` names the tensors whose split the user has chosen."""
    neighbours, unknown = _Neighbours(decisions), []
    names = {tensor.name for tensor in model.tensors}
    for decision in decisions:
        name = decision.tensor.name
        if decision.optimizer != "muon" or len(decision.shape) > 3 or name in given:
            continue
        if 0 in decision.shape:
            continue
        leaf, outputs = leaf_of(name), decision.extent("output")
        if re.fullmatch(QKV, leaf):
            after = neighbours.find(decision, ATTENTION_OUTPUT + "|dense|proj")
            query = (after or decision).extent("input")
            decision.split = _split_qkv(name, outputs, query, model.config)
            if not decision.split:
                unknown.append(name)
        elif re.fullmatch(GATE_UP, leaf) and outputs % 2 == 0:
            # gpt-oss alternates them, and is the one such stack that has biases.
            alternates = model.config.get("model_type") == "gpt_oss" or (
                len(decision.shape) == 3 and f"{name}_bias" in names
            )
            halves = Split((outputs // 2,) * 2)
            decision.split = Split((1, 1), join=True) if alternates else halves
        elif re.fullmatch(MLP_INPUT, leaf):
            after = neighbours.find(decision, MLP_OUTPUT)
            if after and outputs == 2 * after.extent("input") and _is_mlp(decision):
                decision.split = Split((outputs // 2,) * 2)
    if unknown:
        model.notes.append(
            f"{unknown[0]} looks like fused QKV, but its layout is unknown, so Muon "
            "takes it and its like whole. Give --split, or put config.json beside it."
        )


def _is_mlp(decision: Decision) -> bool:
    return re.search("mlp|ffn|feed_forward|moe", _parent(decision)) is not None


def _split_qkv(
    name: str, outputs: int, query: int, config: dict[str, Any]
) -> Split | None:
    if "crossattention" in name and outputs == 2 * query:
        return Split((query, query))
    key, odd = divmod(outputs - query, 2)
    if odd or key <= 0 or query % key:
        return None
    leaf, family = leaf_of(name), config.get("model_type")
    by_head = (
        (leaf in ("query_key_value", "linear_qkv") and family != "chatglm")
        or (leaf == "wqkv" and family == "internlm2")
        or (leaf == "c_attn" and family == "gpt_bigcode")
    )
    if not by_head:
        return Split((query, key, key))
    # Each group of query heads is followed by its key head and its value head.
    heads = next((config[key] for key in _HEADS if config.get(key)), None)
    if type(heads) is not int or heads < 1 or query % heads or key % (query // heads):
        return None
    size = query // heads
    return Split((size * query // key, size, size), join=True)


def parse_split(override: Override, decision: Decision) -> Split | None:
    text = override.value.strip().lower()
    if text == "none":
        return None
    split = Split(override.numbers(text.removesuffix(":join")), text.endswith(":join"))
    outputs = decision.extent("output")
    if 0 in split.sizes or outputs % sum(split.sizes):
        name = decision.tensor.name
        raise override.error(f"does not fill the {outputs} outputs of {name!r}")
    return split
