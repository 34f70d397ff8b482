# SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
"""Finds the tensor-parallel slices that make up one tensor, and the ranks of each."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import paddle
import paddle.distributed as dist
from paddle.distributed import fleet

from dtopt.optimizer.agreement import digest_of
from dtopt.optimizer.specs import Ranks, Shape

from . import layers
from .host import Host, members_of


class Slicing(NamedTuple):
    """Equal slices lie side by side along `axis`, in the order of `ranks`."""

    axis: int
    ranks: Ranks
    """Global ranks."""
    is_gathered: bool
    """Whether the model sees the whole of that axis, as with `gather_output`."""

    @property
    def position(self) -> int:
        return self.ranks.index(dist.get_rank())

    def whole(self, shape: Shape) -> Shape:
        count = len(self.ranks)
        return tuple(n * count if d == self.axis else n for d, n in enumerate(shape))


def is_slice(tensor: paddle.Tensor) -> bool:
    """An expert, or a tensor that does not say how it is cut, is a rank's own."""
    return bool(
        getattr(tensor, "is_distributed", False)
        and getattr(tensor, "split_axis", None) is not None
        and not getattr(tensor, "no_sync", False)
    )


def find_slicings(names: Mapping[paddle.Tensor, str]) -> dict[paddle.Tensor, Slicing]:
    """The group is that of a tensor's layer, or else fleet's."""
    marked = [tensor for tensor in names if is_slice(tensor)]
    settings: dict[int, Mapping[str, Any]] = {
        id(param): vars(layer)
        for layer in (layers.holding(marked, paddle.nn.Layer) if marked else ())
        if vars(layer).get("model_parallel_group")
        for param in layer._parameters.values()
    }
    hcg, found = getattr(fleet.fleet, "_hcg", None), {}
    for tensor in marked:
        axis, of_layer = tensor.split_axis, settings.get(id(tensor), {})
        if not isinstance(axis, int) or not -tensor.ndim <= axis < tensor.ndim:
            raise ValueError(
                f"{names[tensor]!r} has the shape {tensor.shape} and the split_axis "
                f"{axis!r}; set that to the dimension along which it is sliced"
            )
        group = of_layer.get("model_parallel_group") or (
            hcg and hcg.get_model_parallel_group()
        )
        if group and len(group.ranks) > 1:
            is_gathered = of_layer.get("gather_output") or not of_layer.get(
                "input_is_parallel", True
            )
            found[tensor] = Slicing(
                axis % tensor.ndim, members_of(group), bool(is_gathered)
            )
    return found


def find_joined(
    host: Host,
    slicings: Mapping[paddle.Tensor, Slicing],
    labels: Mapping[paddle.Tensor, object],
) -> dict[paddle.Tensor, Slicing]:
    """All ranks call this. It gives those of which the host has all slices, alike.

    Slices are alike if they have one shape, axis and label.
    """
    digests = {
        tensor: digest_of((labels[tensor], tensor.shape, slicing[:2]))
        for tensor, slicing in slicings.items()
    }

    def gather(value: object) -> dict[int, Any]:
        return dict(zip(host.global_ranks, host.all_gather(value), strict=True))

    # The digests themselves are sent only if some rank differs from its partners.
    partners = {rank for slicing in slicings.values() for rank in slicing.ranks}
    summaries = gather(summary := digest_of(sorted(digests.values())))
    if all(host.all_gather(all(summaries.get(r) == summary for r in partners))):
        return dict(slicings)
    held = gather(set(digests.values()))
    return {
        tensor: slicing
        for tensor, slicing in slicings.items()
        if all(digests[tensor] in held.get(rank, ()) for rank in slicing.ranks)
    }
