# SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
"""Translates an optimizer's parameter groups into the specs that are compiled."""

from collections import defaultdict
from collections.abc import Container, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import torch

from dtopt.compiler.driver import Option
from dtopt.diagnostics import Error
from dtopt.optimizer import checks
from dtopt.optimizer.specs import GroupSpec, LocalGroup, ParamSpec, Ranks, Shapes
from dtopt.optimizer.step import Description

from . import options, validation
from .formulas import Formula, formula_of
from .host import Host
from .meshes import Place
from .options import Group
from .placed_state import PlacedState
from .placements import Layout, is_dtensor, layout_of
from .wrappers import Replication, Wrapped, replication_of


@dataclass(frozen=True)
class Config:
    """The optimizer's options, which must be the same on all ranks."""

    pipeline: Mapping[str, Option]
    overlap: bool
    find_unused_parameters: bool
    max_grad_norm: float | None
    local_gradients: bool


def named(groups: Sequence[Group]) -> Iterator[list[tuple[str, torch.Tensor]]]:
    """Each group's parameters. Without names, they are numbered through the groups."""
    first = 0
    for group in groups:
        numbers = range(first, first := first + len(group["params"]))
        names = group.get("param_names") or [f"param{number}" for number in numbers]
        yield list(zip(names, group["params"], strict=True))


def names_of(groups: Sequence[Group]) -> dict[torch.Tensor, str]:
    return {param: name for pairs in named(groups) for name, param in pairs}


# Small buckets, since nothing overlaps the last one's reduction or all-gather.
_FOR_OVERLAP: dict[str, dict[str, Option]] = {
    "cpu": {"overlap_params": True, "comm_buffer_mb": 8},
    "cuda": {"overlap_params": True},
}
_COMPILED = ("rule", "maximize", "divisor", "master", "grad_dtype", "color", "stack")
_FURTHER = ("split_dim", "split_join", "state_dtype", "rounding_seed")


def _signature_of(group: Group) -> object:
    """If this changes, the step has to be compiled again."""
    return (
        *map(group.get, _COMPILED + _FURTHER),
        # It may be changed in place.
        repr(group.get("split")),
        options.attributes_of(group),
        id(group["process_group"]),
        *map(id, group["params"]),
    )


class Grouping:
    """The groups as they are now, divided by their replicas.

    Frozen parameters are left alone, but for those that are `kept`. `rescale_dims` are
    those of QK-clip. `places` has the tensors of a sharded model.
    """

    def __init__(
        self,
        host: Host,
        groups: Sequence[Group],
        wrapped: Wrapped,
        kept: Container[torch.Tensor],
        rescale_dims: Mapping[torch.Tensor, int],
        places: Mapping[torch.Tensor, Place],
    ) -> None:
        listed = [pair for pairs in named(groups) for pair in pairs]
        self.rank, self._group = host.rank, host.group
        self._is_wrapped = bool(wrapped or places)
        self._target = host.stream.target
        self._signatures = list(map(_signature_of, groups))
        self._frozen = [p for _, p in listed if not p.requires_grad and p not in kept]
        self._replicas: dict[torch.Tensor, Ranks] = {}
        self._local: dict[int, list[LocalGroup]] = defaultdict(list)
        self._rescale_dims = rescale_dims
        self._state_shapes: dict[torch.Tensor, Shapes] = {}
        self._constants: dict[int, dict[str, float]] = defaultdict(dict)
        self._by_default: dict[torch.Tensor, str] = {}
        self.grad_dtypes: dict[torch.Tensor, torch.dtype] = {}
        """Of each trained parameter, in order."""
        for number, pairs in enumerate(named(groups)):
            group = groups[number]
            checks.check_split(group.get("split"), dict(pairs))
            for holding, some in _divide(host, group, pairs, wrapped, places).items():
                ranks = (
                    holding.holders if isinstance(holding, Place) else holding.replicas
                )
                self._replicas |= {param: ranks for _, param in some}
                trained = {n: p for n, p in some if p.requires_grad or p in kept}
                self._add(number, group, trained, holding)
                if group["process_group"] is None and not holding.is_reduced:
                    self._by_default |= {param: n for n, param in trained.items()}
        self._parts, first = {}, 0
        for number, local in self._local.items():
            self._parts[number] = range(first, first := first + len(local))
        self.check_stages()

    def _add(
        self,
        number: int,
        group: Group,
        trained: Mapping[str, torch.Tensor],
        replication: Replication | Place,
    ) -> None:
        """A rule may come out differently for some of a group's parameters."""
        is_summed = not replication.is_reduced and len(replication.replicas) > 1
        alike: dict[str, tuple[Formula, dict[torch.Tensor, ParamSpec]]] = {}
        for name, param in trained.items():
            spec = options.describe_param(name, param, group, is_summed)
            if param in self._rescale_dims:
                spec = replace(spec, rescale_dim=self._rescale_dims[param])
            formula = formula_of(group, spec)
            self._state_shapes[param] = formula.state_shapes
            if is_dtensor(param):
                spec = replace(spec, cuts=layout_of(name, param).cuts)
                self._state_shapes[param] = PlacedState(name, param, group).shapes
            if formula.frozen:
                self._constants[number] |= formula.frozen
            key = f"{formula.rule}{formula.attributes}"
            alike.setdefault(key, (formula, {}))[1][param] = spec
        for formula, specs in alike.values():
            local = _describe_group(group, formula, (*specs.values(),), replication)
            if self._target == "cuda" and len(replication.replicas) == 1:
                local = _without_copies(local)
            self._local[number].append(local)
            self.grad_dtypes |= {p: options.grad_dtype_of(p, group) for p in specs}

    def check_stages(self) -> None:
        validation.check_stages(self._by_default, self._group)

    def describe(self, config: Config) -> Description:
        pipeline = config.pipeline
        if config.overlap:
            pipeline = {**_FOR_OVERLAP[self._target], **pipeline}
        return Description(
            [local for some in self._local.values() for local in some],
            list(self.grad_dtypes),
            self._state_shapes,
            self._replicas,
            self._is_wrapped,
            pipeline,
            {key: value for key, value in vars(config).items() if key != "pipeline"},
            clip_eps=1e-6,
            overlaps=config.overlap,
        )

    def is_outdated(self, groups: Sequence[Group]) -> bool:
        return (
            list(map(_signature_of, groups)) != self._signatures
            or any(param.requires_grad for param in self._frozen)
            or not all(
                constants.items() <= options.settings_of(groups[number]).items()
                for number, constants in self._constants.items()
            )
        )

    def settings(self, groups: Sequence[Group]) -> list[dict[str, float]]:
        numbers = (number for number, some in self._local.items() for _ in some)
        return [options.settings_of(groups[number]) for number in numbers]

    def parts_of(self, number: int) -> range:
        """The indices that a group has in `settings`."""
        return self._parts.get(number, range(0))


def check_params(
    host: Host, groups: Sequence[Group], wrapped: Wrapped, is_sharded: bool
) -> dict[torch.Tensor, Layout]:
    """Gives the layouts of a sharded model's parameters."""
    listed = [pair for pairs in named(groups) for pair in pairs]
    checks.check_names(listed)
    validation.check_tensors(dict(listed))
    layouts = {}
    for group, pairs in zip(groups, named(groups), strict=True) if is_sharded else ():
        is_synced_here = group["process_group"] is not None
        for name, param in pairs:
            if is_dtensor(param) and (is_synced_here or group["divisor"] is not None):
                raise Error(
                    f"{name!r} is a DTensor, whose gradient PyTorch syncs; leave "
                    "process_group and divisor out of its group"
                )
            if is_dtensor(param) or not (is_synced_here or wrapped.get(param)):
                layouts[param] = layout_of(name, param)
                host.to_group_ranks(layouts[param].everyone)
    return layouts


def _divide(
    host: Host,
    group: Group,
    pairs: list[tuple[str, torch.Tensor]],
    wrapped: Wrapped,
    places: Mapping[torch.Tensor, Place],
) -> dict[Replication | Place, list[tuple[str, torch.Tensor]]]:
    """A group's parameters may be in several wrappers or meshes, or some in none."""
    found = {
        wrapper: replication_of(host, wrapped, group, wrapper)
        for wrapper in {wrapped.get(p) for _, p in pairs if p not in places}
    }
    divided = defaultdict(list)
    for name, param in pairs:
        divided[places.get(param) or found[wrapped.get(param)]].append((name, param))
    return divided


def _without_copies(group: LocalGroup) -> LocalGroup:
    """Nothing is sent, so a GPU's step needs no bucket but to keep weights in."""
    return replace(group, spec=replace(group.spec, host_gradients=True))


def _describe_group(
    group: Group,
    formula: Formula,
    params: tuple[ParamSpec, ...],
    replication: Replication | Place,
) -> LocalGroup:
    replicas, is_reduced = replication.replicas, replication.is_reduced
    spec = GroupSpec(
        formula.rule,
        formula.attributes,
        params,
        None if group["color"] is None or is_reduced else str(group["color"]),
        None if is_reduced else group["divisor"],
        bool(group["maximize"]),
        is_reduced,
        hosted=is_reduced,
        host_gradients=is_reduced,
        placed=isinstance(replication, Place),
    )
    shards = replication.shards if isinstance(replication, Place) else ()
    return LocalGroup(spec, replicas, options.settings_of(group), shards)
