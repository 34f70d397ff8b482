# SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
"""Finds the DistributedDataParallel wrappers of parameters, made before or after."""

import gc
import weakref
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass
from typing import Any, Protocol

import torch
import torch.distributed as dist
from torch.distributed.algorithms.join import Join
from torch.nn.modules.module import register_module_module_registration_hook
from torch.nn.parallel import DistributedDataParallel

from dtopt.diagnostics import Error
from dtopt.optimizer.checks import instances_of

from .host import Host
from .options import Group

Wrapped = dict[torch.Tensor, dist.ProcessGroup | None]
"""The group over which a wrapper averages each gradient; None if it is told not to."""


class Listener(Protocol):
    def _note_wrapper(self, wrapped: Wrapped) -> None: ...


_listeners: "weakref.WeakSet[Listener]" = weakref.WeakSet()
_ended_joins: "weakref.WeakKeyDictionary[DistributedDataParallel, object]" = (
    weakref.WeakKeyDictionary()
)
_wrappers: "weakref.WeakSet[DistributedDataParallel]" = weakref.WeakSet()


def listen(listener: Listener) -> None:
    """The listener is told of each new wrapper, before that touches the parameters."""
    _listeners.add(listener)


def _on_submodule(parent: torch.nn.Module, name: str, child: torch.nn.Module) -> None:
    if name == "module" and isinstance(parent, DistributedDataParallel):
        _wrappers.add(parent)
        for listener in list(_listeners):
            listener._note_wrapper(_wrapped_by(parent, child))


register_module_module_registration_hook(_on_submodule)


def _wrapped_by(wrapper: DistributedDataParallel, module: torch.nn.Module) -> Wrapped:
    averaged = [*wrapper._module_parameters, *wrapper._delay_all_reduce_params]
    return dict.fromkeys(module.parameters()) | dict.fromkeys(
        averaged, wrapper.process_group
    )


def owners_of(
    params: Collection[torch.Tensor],
    kind: type,
    module_of: Callable[[Any], torch.nn.Module | None],
) -> list[Any]:
    """A tensor does not know what holds it, so this looks at the objects that exist."""

    def find() -> list[Any]:
        return [
            owner
            for owner in {
                *instances_of(kind),
                *(w for w in _wrappers if isinstance(w, kind)),
            }
            if (module := module_of(owner)) is not None
            and any(param in params for param in module.parameters())
        ]

    if not find():
        return []
    gc.collect()
    return find()


def find_wrapped(params: Iterable[torch.Tensor]) -> Wrapped:
    own = set(params)
    wrapped: Wrapped = {}
    if own and dist.is_initialized():
        for wrapper in owners_of(
            own, DistributedDataParallel, lambda w: getattr(w, "module", None)
        ):
            _wrappers.add(wrapper)
            wrapped |= _wrapped_by(wrapper, wrapper.module)
    return {param: group for param, group in wrapped.items() if param in own}


def refuse_joins(wrapped: Wrapped) -> None:
    for wrapper in _wrappers if wrapped else ():
        join = wrapper._join_config
        if (
            join.enable
            and not join.throw_on_early_termination
            and _ended_joins.get(wrapper) is not join
            and any(param in wrapped for param in wrapper._module_parameters)
        ):
            # A wrapper stays marked when the block has ended.
            if not any(wrapper in one._joinables for one in instances_of(Join)):
                _ended_joins[wrapper] = join
                continue
            raise Error(
                "DDP's join() lets a rank stop stepping, but each rank keeps a part of "
                "the optimizer's state; give all ranks the same number of batches, or "
                "join with throw_on_early_termination=True"
            )


def common_group(wrapped: Wrapped, groups: Iterable[Group]) -> object:
    """The wrappers' group, if it serves all parameters. None is the default group."""
    found = {group for group in wrapped.values() if group is not None}
    names_others = any(
        group["process_group"] is not None and wrapped.get(param) is None
        for group in groups
        for param in group["params"]
    )
    ranks = {tuple(dist.get_process_group_ranks(group)) for group in found}
    if len(ranks) != 1 or names_others:
        return None
    return next(group for group in wrapped.values() if group is not None)


@dataclass(frozen=True)
class Replication:
    replicas: tuple[int, ...]
    is_reduced: bool
    """Whether the gradient needs no sync. It and the parameter then stay untouched."""


def replication_of(
    host: Host, wrapped: Wrapped, group: Group, wrapper: dist.ProcessGroup | None
) -> Replication:
    """Of those parameters of `group` that are averaged over `wrapper`, or are not."""
    named = group["process_group"]
    if wrapper is None:
        # Beside a wrapper, what it leaves out is each rank's own, as it always is.
        if wrapped and named is None:
            return Replication((host.rank,), is_reduced=True)
        return Replication(host.adopt(named), is_reduced=False)
    replicas = host.adopt(wrapper)
    if group["divisor"] not in (None, len(replicas)) or (
        named is not None and set(host.adopt(named)) != set(replicas)
    ):
        raise Error(
            "a group has another process_group or divisor than the DDP wrapper that "
            "averages its gradients; leave those keys out, or list its parameters in "
            "the model's _ddp_params_and_buffers_to_ignore"
        )
    return Replication(replicas, is_reduced=True)
