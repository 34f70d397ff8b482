# SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
"""Finds the DataParallel wrappers of parameters, made before or after an optimizer."""

import sys
import weakref
from collections.abc import Collection

import paddle
from paddle.distributed.collective import Group

from dtopt.optimizer.checks import instances_of, with_subclasses

from . import layers


class Wrappers:
    """A parameter stays wrapped, as ranks collect a dropped wrapper at other times."""

    def __init__(self) -> None:
        self.groups: dict[int, Group | None] = {}
        """By a parameter's id, its wrapper's. That is None in a job of one rank."""
        self._seen: object = None
        self._known: list[weakref.ref[paddle.DataParallel]] = []

    def refresh(self, params: Collection[paddle.Tensor]) -> None:
        if self._change_key(params) == self._seen:
            return
        own = set(map(id, params))
        for wrapper in layers.holding(params, paddle.DataParallel):
            held = own.intersection(map(id, wrapper.parameters()))
            self.groups |= dict.fromkeys(held, wrapper.group)
        self._known = list(map(weakref.ref, instances_of(paddle.DataParallel)))
        self._seen = self._change_key(params)

    def _change_key(self, params: Collection[paddle.Tensor]) -> object:
        """A new wrapper changes its class's reference count, which saves a search."""
        references = sum(map(sys.getrefcount, with_subclasses(paddle.DataParallel)))
        return len(params), references, [known() is None for known in self._known]

    @property
    def common_group(self) -> Group | None:
        distinct = {
            group and tuple(group.ranks): group for group in self.groups.values()
        }
        return next(iter(distinct.values())) if len(distinct) == 1 else None
