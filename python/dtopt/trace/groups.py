# SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
"""Gives the script process groups that need no network, whatever back end it names."""

import functools
import inspect
import os
from collections.abc import Callable
from typing import Any

import torch
import torch.distributed as dist
from torch._C._distributed_c10d import FakeProcessGroup
from torch.distributed import distributed_c10d as c10d

from .link import Link, Work, here
from .patching import edit_arguments, replace
from .places import CURRENT, Place, Places
from .record import Call, ProcessGroup
from .store import Store

_BACKEND = "dtopt"
_ON_OBJECTS = (
    "all_gather_object gather_object broadcast_object_list scatter_object_list "
    "send_object_list recv_object_list"
)


class Groups:
    def __init__(self, link: Link, rank: int, world: int, places: Places) -> None:
        self.link = link
        self.places = places
        # The device that init_process_group was given.
        self.bound: Place = None
        self.is_bound = False
        self.rank = rank
        self.world = world
        self.by_name: dict[str, ProcessGroup] = {}
        self.inits = 0

    def find(self, boxed: object) -> ProcessGroup:
        return self.by_name[dist.ProcessGroup.unbox(boxed).group_name]

    def _join(self, arguments: dict[str, Any]) -> None:
        for name, own in [("world_size", self.world), ("rank", self.rank)]:
            given = arguments[name]
            if given == -1:
                given = int(os.environ.get(name.upper(), own))
            if given != own:
                raise ValueError(
                    f"init_process_group is given {name} {given}, but this is rank "
                    f"{self.rank} of --ranks {self.world}"
                )
            arguments[name] = own
        self.inits += 1
        arguments.update(init_method=None, store=Store(f"init {self.inits}"))
        self.is_bound = arguments.get("device_id") is not None
        self.bound = self.places.read(arguments.get("device_id"))
        arguments.update(device_id=None, pg_options=None)
        if arguments["backend"] == "mpi":
            arguments["backend"] = "gloo"

    def _record_creation(self) -> None:
        create = c10d._new_process_group_helper
        signature = inspect.signature(create)

        def create_group(*args: object, **kwargs: object) -> object:
            given = signature.bind(*args, **kwargs).arguments
            asked, name = given["backend"], str(given["group_name"])
            group = ProcessGroup(
                # Names start again after destroy_process_group.
                name + "'" * (self.inits - 1),
                tuple(given["global_ranks_in_group"] or range(self.world)),
                given.get("group_desc") or "undefined",
                str(asked),
                self.is_bound or given.get("device_id") is not None,
            )
            given.update(backend=_BACKEND, backend_options=None, device_id=None)
            made, store = create(**given)
            self.link.tell("group", group, here())
            if isinstance(self.bound, int) and group.description == "default_pg":
                device = self.places.identify(self.bound)
                kind, site = "init_process_group", here()
                site = site._replace(api="") if site.api == kind else site
                call = Call(kind, group, site, 0, device=device)
                self.link.tell("bind", call)
            if isinstance(made, dist.ProcessGroup) and made.group_name == name:
                self.by_name[name] = group
                c10d._world.pg_map[made] = asked, c10d._world.pg_map[made][1]
            return made, store

        c10d._new_process_group_helper = create_group

    def _record_batches(self) -> None:
        link, start_all = self.link, dist.batch_isend_irecv

        @functools.wraps(start_all)
        def batch_isend_irecv(p2p_op_list: list[dist.P2POp]) -> list[dist.Work]:
            link.begin_batch()
            try:
                works: list[dist.Work] = start_all(p2p_op_list)
            finally:
                numbers = link.end_batch()
            # NCCL has one handle for all.
            is_gloo = dist.get_backend(p2p_op_list[0].group) == "gloo"
            return works if is_gloo else [Work(link, numbers, [])]

        replace(c10d, "batch_isend_irecv", batch_isend_irecv)
        dist.ProcessGroup._start_coalescing = lambda *_: link.begin_batch()
        dist.ProcessGroup._end_coalescing = lambda *_: Work(link, link.end_batch(), [])

    def _note_device(
        self, name: str, choose: Callable[[dict[str, Any]], Place]
    ) -> None:
        """For a call that makes its own tensors, on a device that it is told."""
        original = getattr(c10d, name)
        signature = inspect.signature(original)

        @functools.wraps(original)
        def wrapper(*args: object, **kwargs: object) -> object:
            bound = signature.bind(*args, **kwargs)
            with self.places.assuming(choose(bound.arguments)):
                return original(*bound.args, **bound.kwargs)

        replace(c10d, name, wrapper)

    def _place_objects(self, given: dict[str, Any]) -> Place:
        if given.get("device") is not None:
            return self.places.read(given["device"])
        group = given.get("group") or dist.group.WORLD
        known = self.by_name.get(getattr(group, "group_name", ""))
        is_on_gpu = known and known.takes_only_gpus
        return CURRENT if is_on_gpu else None

    def _place_barrier(self, given: dict[str, Any]) -> Place:
        """With no device given, NCCL guesses one for each rank."""
        named, given["device_ids"] = given.get("device_ids"), None
        return self.places.read(named[0]) if isinstance(named, list) and named else None

    def _split_group(
        self,
        parent_pg: dist.ProcessGroup | None = None,
        split_ranks: list[list[int]] | None = None,
        *_: object,
        group_desc: str | None = None,
        **__: object,
    ) -> dist.ProcessGroup | None:
        members = dist.get_process_group_ranks(parent_pg or dist.group.WORLD)
        own = None
        for positions in split_ranks or []:
            ranks = [members[position] for position in positions]
            if self.rank in ranks:
                own = dist.new_group(
                    ranks, use_local_synchronization=True, group_desc=group_desc
                )
        return own

    def install(self) -> None:
        make = getattr(FakeProcessGroup, "_create_internal", FakeProcessGroup)
        dist.Backend.register_backend(
            _BACKEND, lambda _, rank, size, __: make(rank, size), devices=["cpu"]
        )
        Store.ask = lambda method, *rest: self.link.ask("store", method, rest, here())
        replace(dist, "TCPStore", Store)
        replace(dist, "FileStore", Store)
        edit_arguments(c10d, "init_process_group", self._join)
        self._note_device("barrier", self._place_barrier)
        for name in _ON_OBJECTS.split():
            self._note_device(name, self._place_objects)
        if hasattr(c10d, "split_group"):
            replace(c10d, "split_group", self._split_group)
        replace(c10d, "is_nccl_available", lambda: True)
        torch._C._distributed_c10d.set_debug_level(dist.DebugLevel.OFF)
        self._record_creation()
        self._record_batches()
