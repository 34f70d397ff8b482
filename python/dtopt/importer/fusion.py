# SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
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
from dtopt.importer.wrappers import find_adapters, plain

QKV = (
    r"c_attn|(to_|w|linear_)?qkv(_proj|_w)?|w_pack|in_proj_weight|query_key_value"
    r"|att_proj"
)
ATTENTION_OUTPUT = r"(o|out|c|linear|output)_proj|w?o|out_lin|to_out|attn_out"
AFTER_QKV = ATTENTION_OUTPUT + "|dense|proj"
GATE_UP = r"gate_(and_)?up(_proj)?|up_gate_proj|w12|w13"
# These hold gate and up if they are twice as wide as what follows them.
MLP_INPUT = r"(linear_)?fc1|dense_h_to_4h|input_linear|wi"
MLP_OUTPUT = r"down(_proj)?|w2|(linear_)?fc2|dense_4h_to_h|output_linear|wo"

_GPT2_LAYERS = ("c_attn", "q_attn", "c_proj", "c_fc")
HEADS = ("num_attention_heads", "n_head", "num_heads", "n_heads")
HEAD_SIZES = ("head_dim", "kv_channels")


def _name(decision: Decision) -> str:
    return plain(decision.tensor.name)


def _leaf(decision: Decision) -> str:
    return leaf_of(_name(decision))


def parent_of(decision: Decision) -> str:
    return _name(decision).removesuffix(".weight").rpartition(".")[0]


class _Neighbours:
    def __init__(self, decisions: Sequence[Decision]) -> None:
        self._children: dict[str, list[Decision]] = defaultdict(list)
        for decision in decisions:
            if decision.role.suits_muon:
                self._children[parent_of(decision)].append(decision)
        self._find_child = cache(self._search)

    def find(self, decision: Decision, leaf: str) -> Decision | None:
        return self._find_child(parent_of(decision), leaf)

    def _search(self, parent: str, leaf: str) -> Decision | None:
        for other in self._children[parent]:
            if re.fullmatch(leaf, _leaf(other)):
                return other
        return None


def find_input_major(decisions: Sequence[Decision], as_a_rule: bool) -> None:
    neighbours = _Neighbours(decisions)
    matrices = [d for d in decisions if d.role.suits_muon and len(d.shape) <= 3]
    # A checkpoint has no layer kinds, but fused QKV has more outputs than inputs.
    is_gpt2 = any(_leaf(d) == "c_attn" and d.shape[0] < d.shape[1] for d in matrices)
    # A stack of gate and up has twice as many outputs as that of down has inputs.
    stacks: dict[str, bool] = {}
    for up in matrices:
        if len(up.shape) == 3 and re.fullmatch(f"{GATE_UP}|{MLP_INPUT}", _leaf(up)):
            down = neighbours.find(up, MLP_OUTPUT)
            if down and up.shape[1:] == (down.shape[-1], 2 * down.shape[-2]):
                stacks[_name(up)] = stacks[_name(down)] = True
            elif down and up.shape[1:] == (2 * down.shape[-1], down.shape[-2]):
                stacks[_name(up)] = stacks[_name(down)] = False
    for decision in matrices:
        owner = decision.tensor.owner
        is_conv1d = is_gpt2 and not owner and _leaf(decision) in _GPT2_LAYERS
        is_usually_so = as_a_rule or owner == "transposed" or is_conv1d
        decision.input_major = stacks.get(_name(decision), is_usually_so)


def find_splits(decisions: Sequence[Decision], model: Model, wanted: set[str]) -> None:
    """Only for the tensors whose names are in `wanted`."""
    neighbours, unknown = _Neighbours(decisions), []
    by_name = {_name(decision): decision for decision in decisions}
    adapters = find_adapters(decision.tensor.name for decision in decisions)
    names = {plain(tensor.name) for tensor in model.tensors}
    for decision in decisions:
        name, whole = decision.tensor.name, decision
        if name not in wanted or len(decision.shape) > 3:
            continue
        if 0 in decision.shape:
            continue
        if adapter := adapters.get(name):
            # LoRA's second factor has the outputs of the matrix that it adapts.
            whole = next((by_name[n] for n in adapter.weights if n in by_name), whole)
            if adapter.part != "lora_b" or whole is decision or len(whole.shape) != 2:
                continue
            if whole.extent("output") != decision.extent("output"):
                continue
        decision.split = _find_split(whole, neighbours, names, model)
        if not decision.split and re.fullmatch(QKV, _leaf(whole)):
            unknown.append(name)
    if unknown:
        model.notes.append(
            f"{unknown[0]} looks like fused QKV, but its layout is unknown, so it and "
            "its like are taken whole. Give --split, or put config.json beside it."
        )


def _find_split(
    decision: Decision, neighbours: _Neighbours, names: set[str], model: Model
) -> Split | None:
    name, leaf, outputs = _name(decision), _leaf(decision), decision.extent("output")
    halves, config = Split((outputs // 2,) * 2), model.config_at(decision.tensor.name)
    is_dense_stack = len(decision.shape) == 3 and not decision.is_expert
    if is_dense_stack and decision.tensor.owner == "linear":
        return None  # Its parts are the layers of the stack.
    if re.fullmatch(QKV, leaf):
        return split_qkv(decision, neighbours.find(decision, AFTER_QKV), config)
    if re.fullmatch(GATE_UP, leaf) and outputs % 2 == 0:
        # gpt-oss alternates them, and is the one such stack that has biases.
        alternates = config.get("model_type") == "gpt_oss" or (
            len(decision.shape) == 3 and f"{name}_bias" in names
        )
        return Split((1, 1), join=True) if alternates else halves
    if re.fullmatch(MLP_INPUT, leaf):
        after = neighbours.find(decision, MLP_OUTPUT)
        if after and outputs == 2 * after.extent("input") and _is_mlp(decision):
            return halves
    return None


def _is_mlp(decision: Decision) -> bool:
    return re.search("mlp|ffn|feed_forward|moe", parent_of(decision)) is not None


def split_qkv(
    decision: Decision, after: Decision | None, config: dict[str, Any]
) -> Split | None:
    """`after` is the output projection, which is as wide as Q."""
    queries, size = config.get("heads_per_kv"), config.get("head_dim")
    if type(queries) is int and type(size) is int and min(queries, size) > 0:
        return Split((size * queries, size, size), join=True)
    query = (after or decision).extent("input")
    name, outputs = _name(decision), decision.extent("output")
    if "crossattention" in name and outputs == 2 * query:
        return Split((query, query))
    key, odd = divmod(outputs - query, 2)
    if odd or key <= 0 or query % key:
        return None
    leaf, family = leaf_of(name), config.get("model_type")
    if family == "codegen" and query % 4 == 0:
        # It was trained in four slices, each of which has its own Q, V and K.
        return Split((query // 4,) * 3, join=True)
    by_head = (
        (leaf in ("query_key_value", "linear_qkv") and family != "chatglm")
        or (leaf == "wqkv" and family == "internlm2")
        or (leaf == "c_attn" and family == "gpt_bigcode")
        or (leaf == "qkv_proj" and config.get("fuse_attention_qkv"))  # PaddleNLP
    )
    if not by_head:
        return Split((query, key, key))
    # Each group of query heads is followed by its key head and its value head.
    heads = next((config[key] for key in HEADS if config.get(key)), None)
    if type(heads) is not int or heads < 1:
        return None
    # A rank's slice under tensor parallelism has only some of the heads.
    size = next((config[key] for key in HEAD_SIZES if config.get(key)), None)
    size = size or max(query, decision.extent("input")) // heads
    if type(size) is not int or size < 1 or key % size:
        return None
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
