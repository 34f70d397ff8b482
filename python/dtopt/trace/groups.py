"""Gives the script process groups that need no network, whatever back end it names."""

import functools
import inspect
import os
from typing import Any

import torch
import torch.distributed as dist
from torch._C._distributed_c10d import FakeProcessGroup
from torch.distributed import distributed_c10d as c10d

from .link import Link, Work, here
from .patching import edit_arguments, replace
from .record import ProcessGroup
from .store import Store

_BACKEND = "dtopt"


class Groups:
    def __init__(self, link: Link, rank: int, world: int) -> None:
        self.link = link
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
            )
            given.update(backend=_BACKEND, backend_options=None, device_id=None)
            made, store = create(**given)
            self.link.tell("group", group, here())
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
        edit_arguments(c10d, "barrier", lambda given: given.update(device_ids=None))
        if hasattr(c10d, "split_group"):
            replace(c10d, "split_group", self._split_group)
        replace(c10d, "is_nccl_available", lambda: True)
        torch._C._distributed_c10d.set_debug_level(dist.DebugLevel.OFF)
        self._record_creation()
        self._record_batches()
