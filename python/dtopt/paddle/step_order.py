# SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
"""Keeps optimizers that share one of Paddle's groups from mixing their data."""

import zlib
from collections import defaultdict
from typing import Any

import paddle
from paddle.base import core

from dtopt.diagnostics import Error

_users: defaultdict[object, set[int]] = defaultdict(set)
"""For each process group, the optimizers that have used it."""


class StepOrderCheck:
    """Once a step, the ranks of a shared group check that they are in one optimizer."""

    def __init__(self, name: str, place: paddle.CPUPlace) -> None:
        self._number, self._place = zlib.crc32(name.encode()), place
        self._compared: set[object] = set()

    def register(self, group: object) -> None:
        _users[group].add(self._number)

    def begin_step(self) -> None:
        self._compared.clear()

    def check(self, group: Any) -> None:  # noqa: ANN401
        """Comes before each use of a group."""
        if len(_users[group]) == 1 or group in self._compared:
            return
        self._compared.add(group)
        bounds = paddle.to_tensor([self._number, -self._number], "int64", self._place)
        group.all_reduce(bounds, core.ReduceOp.MAX, False).wait()
        if sum(bounds.tolist()) != 0:
            raise Error(
                "[ranks-disagree] another rank is in the step of another optimizer; "
                "ranks must step their optimizers in the same order"
            )
