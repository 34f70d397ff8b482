# SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
"""Finds the ranks that step a sharded model together, and its undeclared replicas.

Tensor parallelism leaves some parameters plain, or on a smaller mesh, though all its
ranks have equal copies. Those must count once in a norm and in a checkpoint. So tensors
are taken for replicas while their values, gradients and states are equal. Each keeps
all of its state, so it is exact to separate them again.
"""

import json
from collections import defaultdict
from collections.abc import Iterable, Mapping
from typing import NamedTuple

import torch
import torch.distributed as dist

from dtopt.optimizer.desync import Fingerprints, find_desyncs
from dtopt.optimizer.specs import Ranks, SummingHost
from dtopt.optimizer.state import State

from .checksums import checksums
from .host import Host
from .placements import Layout, is_dtensor, local_of

_NOTE = "torch tensors apart"


def common_group(params: Iterable[torch.Tensor]) -> dist.ProcessGroup | None:
    """The group of a mesh that spans all the others. None is the default group.

    Pipeline stages may make their optimizers apart, so it has no further ranks.
    """
    meshes = {id(p.device_mesh): p.device_mesh for p in params if is_dtensor(p)}
    spans = [sorted(mesh.mesh.flatten().tolist()) for mesh in meshes.values()]
    ranks = max(spans, key=len)
    if len(ranks) == dist.get_world_size() or set().union(*spans) != set(ranks):
        return None
    if dist.get_rank() not in ranks:
        return None
    for group, members in dist.distributed_c10d._world.pg_group_ranks.items():
        if list(members) == ranks:
            return group
    return dist.new_group(ranks, use_local_synchronization=True)


class Place(NamedTuple):
    """Which ranks of the optimizer's group hold a tensor of a sharded model."""

    replicas: Ranks
    shards: Ranks
    """Empty unless it has cuts."""
    holders: Ranks
    """All ranks that have a part of it."""
    kinds: tuple[int, ...] = ()
    """Which tensor of its name each rank has, if there are several."""

    @property
    def is_reduced(self) -> bool:
        return True


class _Copy(NamedTuple):
    """What one rank has of a tensor whose mesh is smaller than the optimizer's."""

    form: object
    mesh: Ranks
    position: int
    replicas: Ranks
    fingerprint: object


def _checksum_of(param: torch.Tensor) -> int:
    gradient = param.grad
    tensors = [param] if gradient is None else [param, gradient]
    return hash(tuple(checksums([local_of(tensor) for tensor in tensors])))


class ImplicitReplicas:
    """All ranks call its methods together."""

    def __init__(self) -> None:
        self.saved: Mapping[str, list[int]] | None = None
        """While a file is loaded: which ranks had which tensor of a name."""
        self.places: dict[torch.Tensor, Place] = {}
        self.may_exist = False
        self._layouts: Mapping[torch.Tensor, Layout] = {}
        self._names: Mapping[torch.Tensor, str] = {}
        self._compared: dict[torch.Tensor, Ranks] = {}
        self._any_compared = False

    def find(
        self,
        host: Host,
        layouts: Mapping[torch.Tensor, Layout],
        names: Mapping[torch.Tensor, str],
        states: Mapping[torch.Tensor, State],
    ) -> None:
        self._layouts, self._names, self._compared = layouts, names, {}
        self.places = {
            param: Place(
                host.to_group_ranks(layout.replicas),
                host.to_group_ranks(layout.shards) if layout.cuts else (),
                host.to_group_ranks(layout.everyone),
            )
            for param, layout in layouts.items()
        }
        own = {
            names[param]: _Copy(
                (str(param.dtype), (*param.shape,), layout.cuts, len(layout.replicas)),
                self.places[param].holders,
                layout.position,
                self.places[param].replicas,
                self._fingerprint(host, names[param], param, states.get(param, {})),
            )
            for param, layout in layouts.items()
            if len(layout.everyone) < host.world_size
        }
        by_rank: list[dict[str, _Copy]] = host.all_gather(own)
        for param in (param for param in layouts if names[param] in own):
            name = names[param]
            copies = {r: t[name] for r, t in enumerate(by_rank) if name in t}
            self._join(host, param, copies)
        self.may_exist = any(by_rank)
        self._any_compared = self.may_exist and any(
            host.all_gather(bool(self._compared))
        )

    def _join(
        self, host: Host, param: torch.Tensor, copies: Mapping[int, _Copy]
    ) -> None:
        kinds, own = _sort(copies), copies[host.rank]
        alike = {r: copy for r, copy in copies.items() if kinds[r] == kinds[host.rank]}
        by_mesh = {
            c.mesh: c.replicas for c in alike.values() if c.position == own.position
        }
        sets = [by_mesh[mesh] for mesh in sorted(by_mesh)]
        listed = tuple(kinds.get(rank, 0) for rank in range(host.world_size))
        self.places[param] = self.places[param]._replace(
            replicas=tuple(rank for ranks in sets for rank in ranks),
            holders=tuple(alike),
            kinds=listed if any(listed) else (),
        )
        if len(sets) > 1 and param.requires_grad:
            # Within a mesh, a partial gradient differs until it is summed.
            place = own.replicas.index(host.rank)
            self._compared[param] = tuple(ranks[place] for ranks in sets)

    def _fingerprint(
        self, host: Host, name: str, param: torch.Tensor, state: State
    ) -> object:
        if self.saved is None:
            tensors = [value for key, value in sorted(state.items()) if key != "step"]
            return _checksum_of(param), state.get("step", 0), *checksums(tensors)
        kinds = self.saved.get(name, ())
        return kinds[host.rank] if len(kinds) == host.world_size else None

    def have_diverged(self, host: SummingHost) -> bool:
        if not self._any_compared:
            return False
        fingerprints: Fingerprints = defaultdict(dict)
        for number, (param, ranks) in enumerate(self._compared.items()):
            fingerprints[ranks][str(number)] = _checksum_of(param)
        return bool(find_desyncs(host, "step", {"copies": fingerprints}))

    def have_changed(self, host: SummingHost) -> bool:
        """Slower than `have_diverged`, but it also finds tensors that became equal."""
        if not self.may_exist:
            return False
        assert isinstance(host, Host)
        now = ImplicitReplicas()
        now.saved = self.saved
        now.find(host, self._layouts, self._names, {})
        return any(host.all_gather(now.places != self.places))

    def to_notes(self, host: SummingHost) -> dict[str, str]:
        own = {self._names[p]: place.kinds for p, place in self.places.items()}
        own = {name: kinds for name, kinds in own.items() if kinds}
        apart: dict[str, Ranks] = {}
        for theirs in host.all_gather(own) if self.may_exist else ():
            apart |= theirs
        return {_NOTE: json.dumps(apart)} if apart else {}

    @staticmethod
    def read(notes: Mapping[str, str]) -> dict[str, list[int]]:
        return dict(json.loads(notes.get(_NOTE, "{}")))


def _sort(copies: Mapping[int, _Copy]) -> dict[int, int]:
    """Numbers each rank's tensor, with one number for meshes that agree throughout."""
    numbers: dict[object, int] = {}
    by_mesh: dict[Ranks, int] = {}
    for copy in copies.values():
        if copy.mesh not in by_mesh:
            held = [copies.get(rank) for rank in copy.mesh]
            key = tuple(
                one and (one.form, one.position, one.fingerprint) for one in held
            )
            by_mesh[copy.mesh] = numbers.setdefault(key, len(numbers))
    return {rank: by_mesh[copy.mesh] for rank, copy in copies.items()}
