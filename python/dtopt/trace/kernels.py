# SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
"""Records communication where all of it passes: in the kernels of the c10d operators.

That is below the Python API, so DDP's reducer and the functional collectives are seen
too. Each method is named after its operator, and takes those arguments of the
operator's schema that it names.
"""

import inspect
import sys
import warnings
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

import torch
import torch.distributed as dist
from torch import Tensor

from dtopt.check.program import Shape

from .groups import Groups
from .link import Link, Work, here
from .record import Call, ProcessGroup
from .sources import Sources

_REDUCTIONS = {
    int(member): name.lower()
    for name, member in dist.ReduceOp.RedOpType.__members__.items()
}


class _Transfer(NamedTuple):
    """Members must agree on the type and shape of `part`. `peer` is a position."""

    kind: str
    part: Tensor | None
    inputs: list[Tensor]
    outputs: list[Tensor]
    peer: int | None = None


def _cut(whole: Tensor, part: Tensor, size: int) -> list[Tensor]:
    if whole.dtype != part.dtype or whole.numel() != part.numel() * size:
        raise ValueError(
            f"{whole.dtype}{list(whole.shape)} is not {size} parts of "
            f"{part.dtype}{list(part.shape)}, one for each member of the group"
        )
    if whole.dim() and len(whole) % size == 0:
        return list(whole.data.tensor_split(size))
    return list(whole.data.view(size, -1))


def _split(whole: Tensor, rows: list[int], size: int) -> list[Tensor]:
    if not rows and len(whole) % size:
        raise ValueError(f"{len(whole)} rows do not divide among {size} members")
    return list(whole.data.split(rows or [len(whole) // size] * size))


class _Operators:
    def __init__(self, position: int, size: int) -> None:
        self.position = position
        self.size = size

    def _one_each(self, tensors: list[Tensor]) -> list[Tensor]:
        if len(tensors) != self.size:
            raise ValueError(f"{len(tensors)} tensors for {self.size} members")
        return tensors

    def allreduce_(self, tensors: list[Tensor]) -> Iterator[_Transfer]:
        for tensor in tensors:
            yield _Transfer("all_reduce", tensor, [tensor], [tensor])

    allreduce_coalesced_ = allreduce_

    def reduce_(self, tensors: list[Tensor], root: int) -> Iterator[_Transfer]:
        outputs = tensors if root == self.position else []
        yield _Transfer("reduce", tensors[0], tensors, outputs, root)

    def broadcast_(self, tensors: list[Tensor], root: int) -> Iterator[_Transfer]:
        inputs = tensors if root == self.position else []
        yield _Transfer("broadcast", tensors[0], inputs, tensors, root)

    def allgather_(
        self, outputs: list[list[Tensor]], inputs: list[Tensor]
    ) -> Iterator[_Transfer]:
        for parts, own in zip(outputs, inputs, strict=True):
            yield _Transfer("all_gather", own, [own], self._one_each(parts))

    def allgather_coalesced_(
        self, outputs: list[list[Tensor]], inputs: list[Tensor]
    ) -> Iterator[_Transfer]:
        return self.allgather_(list(map(list, zip(*outputs, strict=True))), inputs)

    def allgather_into_tensor_coalesced_(
        self, outputs: list[Tensor], inputs: list[Tensor]
    ) -> Iterator[_Transfer]:
        for whole, own in zip(outputs, inputs, strict=True):
            yield _Transfer("all_gather", own, [own], _cut(whole, own, self.size))

    def _allgather_base_(self, whole: Tensor, own: Tensor) -> Iterator[_Transfer]:
        return self.allgather_into_tensor_coalesced_([whole], [own])

    def reduce_scatter_(
        self, outputs: list[Tensor], inputs: list[list[Tensor]]
    ) -> Iterator[_Transfer]:
        for own, parts in zip(outputs, inputs, strict=True):
            yield _Transfer("reduce_scatter", own, self._one_each(parts), [own])

    def reduce_scatter_tensor_coalesced_(
        self, outputs: list[Tensor], inputs: list[Tensor]
    ) -> Iterator[_Transfer]:
        for own, whole in zip(outputs, inputs, strict=True):
            parts = _cut(whole.contiguous(), own, self.size)
            yield _Transfer("reduce_scatter", own, parts, [own])

    def _reduce_scatter_base_(self, own: Tensor, whole: Tensor) -> Iterator[_Transfer]:
        return self.reduce_scatter_tensor_coalesced_([own], [whole])

    def gather_(
        self, outputs: list[list[Tensor]], inputs: list[Tensor], root: int
    ) -> Iterator[_Transfer]:
        parts = self._one_each(outputs[0]) if root == self.position else []
        yield _Transfer("gather", inputs[0], inputs, parts, root)

    def scatter_(
        self, outputs: list[Tensor], inputs: list[list[Tensor]], root: int
    ) -> Iterator[_Transfer]:
        parts = self._one_each(inputs[0]) if root == self.position else []
        yield _Transfer("scatter", outputs[0], parts, outputs, root)

    def alltoall_(
        self, outputs: list[Tensor], inputs: list[Tensor]
    ) -> Iterator[_Transfer]:
        yield _Transfer(
            "all_to_all", inputs[0], self._one_each(inputs), self._one_each(outputs)
        )

    def alltoall_base_(
        self, output: Tensor, given: Tensor, output_rows: list[int], rows: list[int]
    ) -> Iterator[_Transfer]:
        outputs = _split(output, output_rows, self.size)
        return self.alltoall_(outputs, _split(given, rows, self.size))

    def barrier(self) -> Iterator[_Transfer]:
        yield _Transfer("barrier", None, [], [])

    monitored_barrier_ = barrier

    def send(self, tensors: list[Tensor], peer: int) -> Iterator[_Transfer]:
        yield _Transfer("send", tensors[0], tensors, [], peer)

    def recv_(self, tensors: list[Tensor], peer: int | None) -> Iterator[_Transfer]:
        yield _Transfer("recv", tensors[0], [], tensors, peer)

    def recv_any_source_(self, tensors: list[Tensor]) -> Iterator[_Transfer]:
        return self.recv_(tensors, None)


def _uneven_parts(transfer: _Transfer, size: int) -> tuple[Shape, Shape] | None:
    sides = [transfer.inputs, transfer.outputs]
    sizes = [tuple(tensor.numel() for tensor in side) for side in sides]
    if len({*sizes[0], *sizes[1]}) < 2:
        return None
    if transfer.peer is not None:
        raise ValueError(f"the tensors of this {transfer.kind} differ in size")
    sent, received = (side if len(side) == size else side * size for side in sizes)
    return sent, received


def _describe(transfer: _Transfer, call: Call) -> Call:
    ranks, part, peer = call.group.ranks, transfer.part, transfer.peer
    if peer is not None and not 0 <= peer < len(ranks):
        raise ValueError(f"{peer} is not a rank in a group of {len(ranks)}")
    call = call._replace(kind=transfer.kind, peer=None if peer is None else ranks[peer])
    if part is None:
        return call
    return call._replace(
        dtype=str(part.dtype).removeprefix("torch."),
        shape=tuple(part.shape),
        parts=_uneven_parts(transfer, len(ranks)),
    )


def _make_kernel(
    name: str, link: Link, groups: Groups, sources: Sources
) -> Callable[..., object]:
    schema = getattr(torch.ops.c10d, name).default._schema
    names = [argument.name for argument in schema.arguments]
    operator = getattr(_Operators, name)
    wanted = len(inspect.signature(operator).parameters) - 1

    def kernel(*arguments: Any) -> object:
        given = dict(zip(names, arguments, strict=False))
        group: ProcessGroup = groups.find(given.pop("process_group"))
        reduction = given.pop("reduce_op", None)
        call = Call("", group, here(), link.current_batch(), tag=given.get("tag", 0))
        if reduction is not None:
            call = call._replace(reduction=_REDUCTIONS[reduction.op()])
        operators = _Operators(group.ranks.index(groups.rank), len(group.ranks))
        transfers = list(operator(operators, *list(given.values())[:wanted]))
        call = call._replace(
            is_batched=link.batch is not None,
            key=sources.find_key(call.site, sys._getframe()),
        )
        calls = [
            _describe(one, call)._replace(
                device=groups.places.find_device([*one.inputs, *one.outputs])
            )
            for one in transfers
        ]
        numbers = [
            link.post(one, transfer.inputs, transfer.outputs)
            for one, transfer in zip(calls, transfers, strict=True)
        ]
        first = arguments[0]
        work = Work(
            link, numbers, first if isinstance(first, list) else [first], group.ranks
        )
        if not schema.returns:
            work.wait()
            return None
        return (first, work.boxed()) if len(schema.returns) == 2 else work.boxed()

    return kernel


def install(link: Link, groups: Groups) -> torch.library.Library:
    """The kernels last as long as the library that this gives."""
    library = torch.library.Library("c10d", "IMPL")
    make = partial(_make_kernel, link=link, groups=groups, sources=Sources())
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        for name in vars(_Operators):
            if not name.startswith("__") and hasattr(torch.ops.c10d, name):
                library.impl(name, make(name), "CPU")
        library.impl("allreduce_", make("allreduce_"), "SparseCPU")
    return library
