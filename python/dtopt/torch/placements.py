# SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
"""Reads a DTensor's placements as cuts, shards and replicas."""

import functools
import math
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
import torch.distributed as dist

from dtopt.diagnostics import Error
from dtopt.optimizer.specs import Cuts, Ranks, Shape

# Importing it takes a second, and no DTensor can exist before that.
_MODULE = "torch.distributed.tensor"


def is_dtensor(tensor: object) -> bool:
    kind = getattr(sys.modules.get(_MODULE), "DTensor", ())
    return isinstance(tensor, kind)


def local_of(tensor: torch.Tensor) -> torch.Tensor:
    return getattr(tensor, "_local_tensor", tensor)


def whole_of(tensor: torch.Tensor) -> torch.Tensor:
    """All ranks of a DTensor's mesh call this."""
    return tensor.detach().full_tensor() if is_dtensor(tensor) else tensor


@dataclass(frozen=True)
class Layout:
    """Ranks have their numbers in the default process group."""

    cuts: Cuts
    shards: Ranks
    """Those whose shards make up the tensor with this rank's, in order."""
    replicas: Ranks
    everyone: Ranks
    """All of the mesh, sorted."""

    @property
    def position(self) -> int:
        return self.shards.index(dist.get_rank())

    def box_in(self, whole: Sequence[int]) -> tuple[slice, ...]:
        """This rank's indices in each dimension."""
        ranges = [range(extent) for extent in whole]
        inner = len(self.shards)
        for dim, count in self.cuts:
            inner //= count
            each = -(-len(ranges[dim]) // count)
            first = self.position // inner % count * each
            ranges[dim] = ranges[dim][first : first + each]
        return tuple(slice(own.start, own.start + len(own)) for own in ranges)

    def shape_in(self, whole: Sequence[int]) -> Shape:
        return tuple(own.stop - own.start for own in self.box_in(whole))


def layout_of(name: str, tensor: torch.Tensor) -> Layout:
    """A plain tensor is a rank's own."""
    if not is_dtensor(tensor):
        own = (dist.get_rank(),)
        return Layout((), own, own, own)
    mesh, placements = tensor.device_mesh, tuple(tensor.placements)
    try:
        coordinate = mesh.get_coordinate()
        if coordinate is None:
            raise ValueError("its mesh leaves this rank out; give it only its holders")
        ranks = tuple(mesh.mesh.flatten().tolist())
        layout = _read(ranks, (*mesh.shape,), (*coordinate,), placements, tensor.ndim)
        shape, held = layout.shape_in(tensor.shape), local_of(tensor).shape
        if shape != held and (math.prod(shape) or math.prod(held)):
            raise ValueError(
                f"this rank's shard of its {list(tensor.shape)} should then be "
                f"{list(shape)}, as torch.chunk cuts it, and is {list(held)}"
            )
    except ValueError as problem:
        raise Error(f"{name!r} has the placements {placements}: {problem}") from None
    return layout


def shard_dim_of(placement: Any, dimensions: int) -> int | None:  # noqa: ANN401
    """None for a replicated axis."""
    kind = type(placement).__name__
    if kind in ("Shard", "_StridedShard"):
        return int(placement.dim % dimensions)
    if kind != "Replicate":
        raise ValueError("dtopt steps only tensors that are sharded or replicated")
    return None


@functools.lru_cache(maxsize=256)
def _read(
    ranks: Ranks,
    sizes: Shape,
    coordinate: Shape,
    placements: tuple[Any, ...],
    dimensions: int,
) -> Layout:
    dims = {
        axis: shard_dim_of(placement, dimensions)
        for axis, placement in enumerate(placements)
        if sizes[axis] > 1
    }
    cutting = [
        axis
        for dim in sorted({dim for dim in dims.values() if dim is not None})
        for axis in _order([a for a in dims if dims[a] == dim], sizes, placements)
    ]
    grid = torch.tensor(ranks, device="cpu").reshape(sizes)

    def along(axes: list[int]) -> Ranks:
        others = [axis for axis in range(len(sizes)) if axis not in axes]
        own = grid.permute(*others, *axes)[tuple(coordinate[a] for a in others)]
        return tuple(own.flatten().tolist())

    return Layout(
        tuple((dims[axis] or 0, sizes[axis]) for axis in cutting),
        along(cutting),
        along([axis for axis, dim in dims.items() if dim is None]),
        tuple(sorted(ranks)),
    )


def _order(axes: list[int], sizes: Shape, placements: tuple[Any, ...]) -> list[int]:
    """The order in which these axes cut their dimension.

    A strided shard's factor is the number of parts that later axes have made before it.
    """
    order: list[int] = []
    for axis in reversed(axes):
        parts = [math.prod(sizes[a] for a in order[:n]) for n in range(len(order) + 1)]
        factor = getattr(placements[axis], "split_factor", 1)
        if factor not in parts:
            raise ValueError(
                "a rank's shard is then several blocks, and dtopt needs it to be one; "
                "keep a fused weight's parts in parameters of their own"
            )
        order.insert(parts.index(factor), axis)
    return order


def wrap(
    local: torch.Tensor, like: torch.Tensor, placements: Sequence[Any], whole: Shape
) -> torch.Tensor:
    """A DTensor on the mesh of `like`. `from_local` would move an offloaded shard."""
    from torch.distributed.tensor import DTensor
    from torch.distributed.tensor._dtensor_spec import (
        DTensorSpec,
        TensorMeta,
    )

    strides = torch.empty(whole, device="meta").stride()
    meta = TensorMeta(torch.Size(whole), strides, local.dtype)
    spec = DTensorSpec(like.device_mesh, tuple(placements), tensor_meta=meta)
    return DTensor(local, spec, requires_grad=False)


def local_as(
    value: torch.Tensor, like: torch.Tensor, placements: Sequence[Any]
) -> torch.Tensor:
    """This rank's shard of a DTensor, once it has these placements on that mesh."""
    if value.placements != placements or value.device_mesh != like.device_mesh:
        value = value.detach().redistribute(like.device_mesh, placements)
    local = local_of(value)
    return local.wait() if hasattr(local, "wait") else local
