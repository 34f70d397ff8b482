# SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
"""Builds the IR module of an optimizer.

Declarations that differ only in their parameters share a rule, and so its buckets and
kernels. Each is a tuning of the job, whose factor is its whole learning rate.

| Program | Arguments | What it does |
|---|---|---|
| step | | Syncs, steps and zeroes |
| measure | scale, max_norm | Syncs, unscales and clips. It gives the norm, and keeps the gradients |
| remeasure | scale, max_norm | The same on gradients that have been kept |
| finish | scale, norm | Unscales kept gradients, steps if `norm` is finite, and zeroes |
| discard | | Zeroes |
"""  # noqa: E501

import math
from collections.abc import Sequence
from dataclasses import replace

from dtopt.compiler.module import Module
from dtopt.ir.builder import Builder
from dtopt.ir.function import Function
from dtopt.ir.rule import orthogonalizes
from dtopt.ir.values import Symbol, Value

from .agreement import Declaration, Replicas

# From this many elements on, a group's communication is bound by bandwidth.
_LARGE = 1 << 22


class _Names:
    """Two stages may use one name for two tensors."""

    def __init__(self) -> None:
        self._taken: set[str] = set()

    def reserve(self, wanted: str) -> str:
        name, number = wanted, 1
        while name in self._taken:
            number += 1
            name = f"{wanted}#{number}"
        self._taken.add(name)
        return name


def _start_module(nodes: Sequence[int]) -> Builder:
    """The mesh's `devices` go unused, as the host picks each rank's GPU."""
    size = nodes.count(0)
    if len(nodes) % size == 0 and all(n == r // size for r, n in enumerate(nodes)):
        return Builder(rank=len(nodes), ranks_per_node=size)
    return Builder(rank=len(nodes), nodes=nodes)


def _find_alike(declarations: Sequence[Declaration], overlaps: bool) -> list[list[int]]:
    """For each rule to declare, the numbers of the declarations that share it."""
    alike: dict[object, list[int]] = {}
    for number, one in enumerate(declarations):
        spec = one.spec
        # The planner deals a rule's layers out to ranks, and tunings would split them.
        is_dealt_out = orthogonalizes(spec.rule) and (spec.placed or bool(one.teams))
        # A bucket waits for its last gradient, and one of biases has all layers'.
        is_early = overlaps and sum(math.prod(p.shape) for p in spec.params) >= _LARGE
        form = repr(replace(spec, params=())), tuple(one.instances), tuple(one.teams)
        key = number if is_dealt_out or is_early else form
        alike.setdefault(key, []).append(number)
    if not overlaps:
        return list(alike.values())
    # The all-gather has this order, and the first layer needs its bias and embedding.
    order = sorted(alike, key=lambda key: isinstance(key, int))
    order.sort(key=lambda key: orthogonalizes(declarations[alike[key][0]].spec.rule))
    return [alike[key] for key in order]


class Programs:
    """`nodes` has each rank's node. With `overlaps`, reductions start in backward."""

    def __init__(
        self,
        nodes: Sequence[int],
        declarations: Sequence[Declaration],
        clip_eps: float,
        *,
        may_reorder: bool,
        overlaps: bool = False,
    ) -> None:
        self._builder = _start_module(nodes)
        self._nodes, self._world_size, self._clip_eps = nodes, len(nodes), clip_eps
        has_matrices = any(orthogonalizes(d.spec.rule) for d in declarations)
        self._reorders = may_reorder and has_matrices
        self._names = _Names()
        self._groups: dict[tuple[Replicas, ...], Symbol] = {}
        self._colors: dict[tuple[object, ...], Symbol] = {}
        # Checkpoints are keyed by the parameters' symbols, so those choose first.
        self.symbols = [
            [self._names.reserve(p.name) for p in d.spec.params] for d in declarations
        ]
        """The symbols of each declaration's parameters."""
        self._rules: list[Symbol] = []
        rules: dict[int, Symbol] = {}
        for numbers in _find_alike(declarations, overlaps):
            spec, name = declarations[numbers[0]].spec, f"group {numbers[0]}"
            name += f" and {len(numbers) - 1} more" if numbers[1:] else ""
            self._rules.append(
                self._builder.rule(
                    spec.rule, self._names.reserve(name), **spec.attributes
                )
            )
            rules |= dict.fromkeys(numbers, self._rules[-1])
        # Colors, since a rank may name only parameters that it holds.
        self._maximized: list[Symbol] = []
        for number, declaration in enumerate(declarations):
            self._declare(declaration, rules[number], self.symbols[number])

    def module(self) -> Module:
        entry = self._entry("step")
        self._sync(entry)
        self._step(entry)
        entry.zero_grads()

        entry = self._entry("measure", keeps=True)
        self._sync(entry)
        self._measure(entry)
        self._measure(self._entry("remeasure", takes=True, keeps=True))

        entry = self._entry("finish", takes=True)
        self._unscale(entry)
        norm = entry.argument("f64", uniform="norm")
        with entry.if_(entry.op(f"math.isfinite {norm} : f64", "i1")):
            self._step(entry)
        entry.zero_grads()

        self._entry("discard", takes=True).zero_grads()
        return self._builder.module("<optimizer>")

    def _declare(
        self, declaration: Declaration, rule: Symbol, names: list[str]
    ) -> None:
        spec, builder = declaration.spec, self._builder
        color = self._color(declaration)
        holders = sorted(rank for ranks in declaration.instances for rank in ranks)
        ranks = (
            None if len(holders) == self._world_size else builder.ranks(rank=holders)
        )
        teams = tuple(declaration.teams)
        team = self._group("shards", teams) if teams else None
        for name, param in zip(names, spec.params, strict=True):
            dim = param.rescale_dim
            builder.param(
                name,
                param.shape,
                param.dtype,
                optimizer=rule,
                color=color,
                ranks=ranks,
                grad_type=param.grad_dtype,
                master=None if param.master else False,
                split=param.split,
                split_dim=param.split_dim if param.split else None,
                split_join=param.split_join if param.split else None,
                state_type=param.state_dtype,
                rounding_seed=param.rounding_seed or None,
                rescale=None if dim is None else param.shape[dim],
                rescale_dim=dim,
                stack=None if param.stack else False,
                sharded_over=team,
                shard_dims=[dim for dim, _ in param.cuts] or None,
                shard_counts=[count for _, count in param.cuts] or None,
            )

    def _group(self, what: str, instances: tuple[Replicas, ...]) -> Symbol:
        """Without instances, each rank is alone."""
        if instances not in self._groups:
            name = self._names.reserve(f"{what} {len(self._groups)}")
            if instances and instances != (range(self._world_size),):
                group = self._builder.group(name, ranks=instances)
            else:
                group = self._builder.group(name, ["rank"] if instances else [])
            self._groups[instances] = group
        return self._groups[instances]

    def _color(self, declaration: Declaration) -> Symbol:
        spec, instances = declaration.spec, tuple(declaration.instances)
        # Shards need matching places among their replicas, and are never cut.
        if not (declaration.teams or spec.placed):
            instances = tuple(map(self._order, instances))
        kind = (
            spec.divisor,
            spec.maximize,
            spec.reduced,
            spec.hosted,
            spec.host_gradients,
            spec.placed,
        )
        if (key := (spec.color, instances, kind)) not in self._colors:
            replicas = self._group("replicas", instances)
            self._colors[key] = self._builder.color(
                self._names.reserve(spec.color or "default"),
                replicas,
                shard=self._group("alone", ()) if spec.placed else None,
                divisor=spec.divisor,
                reduced=spec.reduced or spec.host_gradients,
                host_storage=spec.hosted,
                host_gradients=spec.host_gradients and not spec.hosted,
            )
            if spec.maximize:
                self._maximized.append(self._colors[key])
        return self._colors[key]

    def _order(self, replicas: Replicas) -> Replicas:
        """A cut matrix has consecutive owners, so those of a node go side by side.

        The first replica stays first. Any new order costs a process group.
        """
        if not self._reorders:
            return replicas
        by_node: dict[int, list[int]] = {}
        for rank in replicas:
            by_node.setdefault(self._nodes[rank], []).append(rank)
        ordered = tuple(rank for ranks in by_node.values() for rank in ranks)
        return replicas if ordered == tuple(replicas) else ordered

    def _entry(
        self, name: str, *, takes: bool = False, keeps: bool = False
    ) -> Function:
        return self._builder.entry(
            self._names.reserve(name),
            program=name,
            grads_in="synced" if takes else None,
            grads_out="synced" if keeps else None,
        )

    def _sync(self, entry: Function) -> None:
        entry.sync_grads()
        if self._maximized:
            entry.scale_grads(entry.constant(-1, "f64"), self._maximized)

    def _step(self, entry: Function) -> None:
        one = entry.constant(1, "f64")
        for rule in self._rules:
            entry.step(rule, one)

    @staticmethod
    def _unscale(entry: Function) -> None:
        scale = entry.argument("f64", uniform="scale")
        entry.scale_grads(_arith(entry, "divf", entry.constant(1, "f64"), scale))

    def _measure(self, entry: Function) -> None:
        self._unscale(entry)
        limit = entry.argument("f64", uniform="max_norm")
        norm = entry.grad_norm(type="f64")
        padded = _arith(entry, "addf", norm, entry.constant(self._clip_eps, "f64"))
        ratio = _arith(entry, "divf", limit, padded)
        entry.scale_grads(_arith(entry, "minimumf", ratio, entry.constant(1, "f64")))
        entry.returns(norm)


def _arith(entry: Function, op: str, a: Value, b: Value) -> Value:
    return entry.op(f"arith.{op} {a}, {b} : f64", "f64")
