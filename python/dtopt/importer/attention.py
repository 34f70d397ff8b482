# SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
"""Finds, for QK-clip, which outputs of which tensors belong to each attention head."""

import math
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from dtopt.importer import fusion
from dtopt.importer.decision import Decision
from dtopt.importer.model import Model
from dtopt.importer.options import Options, Override
from dtopt.importer.roles import leaf_of
from dtopt.importer.wrappers import find_adapters, plain
from dtopt.inputs import InputError

_QUERY = r"(to_|w)?q(_proj|_lin|_attn)?|query(_proj)?|q_b_proj"
_KEY = r"(to_|w)?k(_proj|_lin)?|key(_proj)?|kv_b_proj"
_BLOCK = re.compile(r"(attn|attention)\d*$", re.IGNORECASE)
_NORM = re.compile(r"(q|k|qk|query|key)_?((layer_?)?norm|ln)|(norm|ln)_[qk]")
_NORM_FLAGS = ("use_qk_norm", "qk_norm", "qk_layernorm")
_STRAY_BIAS = re.compile(r"[qk]_bias|bias_k")
_WIDTHS = ("hidden_size", "n_embd", "d_model")
_LATENT_SIZES = ("qk_nope_head_dim", "qk_rope_head_dim", "v_head_dim")
_MAX_BLOCKS = 2**20


@dataclass(frozen=True)
class Layout:
    """A pattern of runs of outputs. Over its repeats, a run has each head in turn."""

    lengths: tuple[int, ...]
    powers: tuple[float, ...]
    """Of the head's factor, by which each run is multiplied: 0, 0.5 or 1."""
    repeats: int
    heads: int
    copies: int = 1
    """A tensor that is declared whole takes factors for all of its slices. A rank
    uses only those of its own, so it gives these for each."""

    @property
    def outputs(self) -> int:
        return sum(self.lengths) * self.repeats

    @property
    def block(self) -> int:
        """The most outputs that always share a factor."""
        scaled = (
            n for n, power in zip(self.lengths, self.powers, strict=True) if power
        )
        return math.gcd(
            *self.lengths, *(n * self.repeats // self.heads for n in scaled)
        )

    @property
    def blocks(self) -> int:
        return self.copies * self.outputs // self.block

    def each_block(self) -> Iterator[tuple[int, float]]:
        """Its head and its power."""
        for repeat in [*range(self.repeats)] * self.copies:
            for length, power in zip(self.lengths, self.powers, strict=True):
                for start in range(repeat * length, (repeat + 1) * length, self.block):
                    yield start * self.heads // (self.repeats * length), power


class Target(NamedTuple):
    decision: Decision
    layout: Layout


@dataclass(frozen=True)
class Attention:
    path: str
    targets: list[Target]
    """As one rank holds them. All have the same stage, replicas and heads."""

    @property
    def heads(self) -> int:
        return self.targets[0].layout.heads

    @property
    def stage(self) -> int:
        return self.targets[0].decision.stages[0]

    @property
    def replicas(self) -> tuple[str, ...]:
        color = self.targets[0].decision.color
        return color.sync if color else ()


def _refuse(path: str, problem: str) -> InputError:
    return InputError(
        f"--qk-clip cannot scale {path or 'the model'!r}: {problem}. "
        "--heads PATTERN=none leaves a layer out"
    )


def _number(config: dict[str, Any], *keys: str) -> int | None:
    return next((n for n in map(config.get, keys) if type(n) is int and n > 0), None)


def _parse_heads(override: Override) -> int:
    """0 is none."""
    if override.value.strip().lower() == "none":
        return 0
    heads, *more = override.numbers(override.value)
    if more or not heads:
        raise override.error("needs the number of query heads, or none")
    return heads


def _ancestors(path: str) -> Iterator[str]:
    while path:
        yield path
        path = path.rpartition(".")[0]


class _Finder:
    def __init__(
        self, decisions: Sequence[Decision], model: Model, options: Options, tp: int
    ) -> None:
        self.model, self.tp = model, tp
        tensors = [decision.tensor for decision in decisions]
        self.by_name = {decision.tensor.name: decision for decision in decisions}
        self.heads = {
            t.name: _parse_heads(o) for o, t in options.each(tensors, "heads")
        }
        self.splits = {t.name: o for o, t in options.each(tensors, "split")}
        self.adapted = {
            weight
            for adapter in find_adapters(self.by_name).values()
            for weight in adapter.weights
        }
        self.members: dict[str, list[Decision]] = defaultdict(list)
        for decision in decisions:
            self.members[fusion.parent_of(decision)].append(decision)

    def _matrices(self, path: str, leaf: str) -> list[Decision]:
        return [
            d
            for d in self.members[path]
            if len(d.shape) > 1
            and not d.tensor.name.endswith("bias")
            and re.fullmatch(leaf, leaf_of(plain(d.tensor.name)))
        ]

    def layers(self) -> Iterator[Attention]:
        queries = {p: self._matrices(p, f"{_QUERY}|{fusion.QKV}") for p in self.members}
        known = {path for path in queries if queries[path]}
        around = {outer for path in known for outer in _ancestors(path)}
        for path, own in queries.items():
            if own:
                if self.heads.get(own[0].tensor.name) != 0:
                    yield from self._layer(path, own)
            elif path not in around and known.isdisjoint(_ancestors(path)):
                for suspect in self._matrices(
                    path, ".*" if _BLOCK.search(path) else _KEY
                ):
                    if suspect.optimizer and self.heads.get(suspect.tensor.name) != 0:
                        raise _refuse(path, "no name in it is known as a query's")

    def _layer(self, path: str, queries: list[Decision]) -> Iterator[Attention]:
        """Nothing, if its queries and keys are frozen."""
        weights = queries + self._matrices(path, _KEY)
        if any(plain(d.tensor.name) in self.adapted for d in weights):
            raise _refuse(path, "an adapter adds to its queries or keys")
        if not any(d.optimizer for d in weights):
            return
        query, leaf = queries[0], leaf_of(plain(queries[0].tensor.name))
        is_fused = re.fullmatch(fusion.QKV, leaf) is not None
        if queries[1:] or len(weights) != 2 - is_fused:
            raise _refuse(
                path, "it has neither one query and one key, nor one fused QKV"
            )
        if any(len(d.shape) != 2 or 0 in d.shape for d in weights):
            raise _refuse(path, "its queries or keys come from no plain matrix")
        config = self.model.config_at(query.tensor.name)
        self._check_neighbours(path, config)
        heads = self.heads.get(query.tensor.name)
        if is_fused:
            layouts = [self._fused(path, query, heads, config)]
        elif leaf_of(plain(weights[1].tensor.name)) == "kv_b_proj":
            layouts = _latent(path, heads, config)
        else:
            outputs = [d.extent("output") for d in weights]
            heads, power = _count_heads(path, query, outputs, heads, config)
            layouts = [Layout((n,), (power,), 1, heads) for n in outputs]
            layouts = layouts[: 1 if power == 1 else 2]
        targets = [
            Target(decision, self._local(path, decision, layout))
            for weight, layout in zip(weights, layouts, strict=False)
            for decision in self._with_bias(weight)
        ]
        for decision, layout in targets:
            if (decision.color, decision.stages, layout.heads) != (
                query.color,
                query.stages,
                targets[0].layout.heads,
            ):
                problem = "is on other ranks than the query, or sliced otherwise"
                raise _refuse(path, f"{decision.tensor.name!r} {problem}")
        yield Attention(path, targets)

    def _check_neighbours(self, path: str, config: dict[str, Any]) -> None:
        leaves = [leaf_of(plain(d.tensor.name)) for d in self.members[path]]
        if any(map(_NORM.fullmatch, leaves)) or any(map(config.get, _NORM_FLAGS)):
            problem = "it normalizes its queries or keys, which undoes any scaling"
            raise _refuse(path, problem)
        for leaf in filter(_STRAY_BIAS.fullmatch, leaves):
            raise _refuse(path, f"its {leaf} is a bias of no known layout")

    def _fused(
        self, path: str, weight: Decision, heads: int | None, config: dict[str, Any]
    ) -> Layout:
        override = self.splits.get(weight.tensor.name)
        split = fusion.parse_split(override, weight) if override else None
        if not split or len(split.sizes) != 3:
            after = self._matrices(path, fusion.AFTER_QKV)
            split = fusion.split_qkv(weight, next(iter(after), None), config)
        if not split or len(split.sizes) != 3:
            raise _refuse(
                path,
                f"the layout of {weight.tensor.name!r} is unknown; put config.json "
                "beside the model, or give --split with the sizes of Q, K and V",
            )
        # CodeGen has V before K.
        key = 2 if config.get("model_type") == "codegen" else 1
        repeats = weight.extent("output") // sum(split.sizes)
        outputs = [split.sizes[0] * repeats, split.sizes[key] * repeats]
        heads, power = _count_heads(path, weight, outputs, heads, config)
        powers = [power, 0, 0]
        powers[key] = 1 - power
        return Layout(split.sizes, tuple(powers), repeats, heads)

    def _with_bias(self, weight: Decision) -> list[Decision]:
        name = weight.tensor.name
        biases = f"{name.removesuffix('weight')}bias", f"{name}_bias"
        return [weight, *(self.by_name[n] for n in biases if n in self.by_name)]

    def _local(self, path: str, decision: Decision, whole: Layout) -> Layout:
        name = repr(decision.tensor.name)
        if not decision.optimizer:
            raise _refuse(path, f"{name} is frozen")
        if decision.tensor.aliases or decision.stages[1:] or decision.is_expert:
            raise _refuse(path, f"{name} is tied, on several stages, or an expert's")
        if not decision.shape or decision.extent("output") != whole.outputs:
            raise _refuse(path, f"{name} does not have {whole.outputs} outputs")
        parts = self.tp if decision.sliced == "output" else 1
        # A pattern that occurs once is divided run by run, and any other in order.
        divided = whole.lengths if whole.repeats == 1 else (whole.repeats,)
        if any(count % parts for count in (whole.heads, *divided)):
            raise _refuse(path, f"tp = {parts} cuts through the heads of {name}")
        if whole.blocks > _MAX_BLOCKS:
            raise _refuse(path, f"{name} needs more than {_MAX_BLOCKS:,} factors")
        copies = parts if decision.cuts else 1
        local = replace(whole, heads=whole.heads // parts, copies=copies)
        if whole.repeats > 1:
            return replace(local, repeats=whole.repeats // parts)
        return replace(local, lengths=tuple(n // parts for n in whole.lengths))


def _count_heads(
    path: str,
    query: Decision,
    outputs: Sequence[int],
    given: int | None,
    config: dict[str, Any],
) -> tuple[int, float]:
    """The query heads, and their power. Scaling a shared key would hit other heads."""
    heads, advice = given or _number(config, *fusion.HEADS), "give --heads PATTERN=N"
    if not heads:
        raise _refuse(path, f"no config says how many heads it has; {advice}")
    (queries, keys), size = outputs, outputs[0] // heads
    if queries % heads or keys % size or queries % keys:
        problem = (
            f"{queries} query and {keys} key outputs are not those of {heads} heads"
        )
        raise _refuse(path, f"{problem}; {advice}")
    # A model of several towers has one config, which fits only one of them.
    found = {_WIDTHS: query.extent("input"), fusion.HEAD_SIZES: size}
    if not given and any(
        _number(config, *k) not in (None, n) for k, n in found.items()
    ):
        raise _refuse(path, f"its sizes are not those in the config; {advice}")
    return heads, 0.5 if keys == queries else 1


def _latent(path: str, given: int | None, config: dict[str, Any]) -> list[Layout]:
    """Heads share the key's rotary part, so the query's takes the whole factor."""
    heads = given or _number(config, *fusion.HEADS)
    own, rotary, value = (_number(config, key) for key in _LATENT_SIZES)
    if not (heads and own and rotary and value):
        wanted = ", ".join([fusion.HEADS[0], *_LATENT_SIZES])
        raise _refuse(path, f"latent attention needs a config with {wanted}")
    return [
        Layout((own, rotary), (0.5, 1), heads, heads),
        Layout((own, value), (0.5, 0), heads, heads),
    ]


def find_attention(
    decisions: Sequence[Decision], model: Model, options: Options, tp: int
) -> dict[int, list[Attention]]:
    """The layers of each stage that has any, in the model's order."""
    by_stage: dict[int, list[Attention]] = {}
    for layer in _Finder(decisions, model, options, tp).layers():
        own = by_stage.setdefault(layer.stage, [])
        own.append(layer)
        if layer.replicas != own[0].replicas:
            raise _refuse(layer.path, f"it is not sliced as {own[0].path!r} is")
    if not by_stage:
        raise InputError("--qk-clip finds no attention layer that is trained")
    return dict(sorted(by_stage.items()))
