# SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
"""What the importer decides about one parameter."""

from dataclasses import dataclass
from typing import Literal

from dtopt.importer.model import Tensor
from dtopt.importer.roles import Role

Side = Literal["input", "output"]


@dataclass(frozen=True)
class Split:
    """Along the outputs, as `split` and `split_join` of dtopt.param."""

    sizes: tuple[int, ...]
    join: bool = False


@dataclass(frozen=True)
class Color:
    name: str
    sync: tuple[str, ...]
    shard: tuple[str, ...]
    stages: tuple[int, ...]
    """Those that its groups span, if a weight is tied across several."""
    divisor: int
    host_storage: bool = False
    """Whether FSDP does the sum and the division, and `shard` cuts the parameters."""


@dataclass(frozen=True)
class Cut:
    """Divides a dimension over some axes together, as torch.chunk does."""

    axes: tuple[str, ...]
    dimension: int
    count: int


@dataclass
class Decision:
    tensor: Tensor
    role: Role
    optimizer: str | None
    """None if it is frozen."""
    shape: tuple[int, ...]
    """What one rank computes with."""
    is_expert: bool = False
    hyperball: bool = False
    sees_matrices: bool = False
    """Whether its rule may need more of it than one element at a time."""
    input_major: bool = False
    split: Split | None = None
    sliced: Side | None = None
    stages: tuple[int, ...] = (0,)
    expert_rank: int | None = None
    """Where it lies along ep, if it is one expert's and not a stack."""
    color: Color | None = None
    cuts: tuple[Cut, ...] = ()
    """Under FSDP, all that lead from the whole tensor to a shard, in order."""

    @property
    def fsdp_shards(self) -> int:
        """Into how many parts FSDP cuts `shape`. Its cut is the last."""
        is_cut = self.color and self.color.host_storage and self.color.shard
        return self.cuts[-1].count if is_cut else 1

    @property
    def local_shape(self) -> tuple[int, ...]:
        """The most that a rank holds between steps."""
        rows = (-(-extent // self.fsdp_shards) for extent in self.shape[:1])
        return (*rows, *self.shape[1:])

    @property
    def declared_shape(self) -> tuple[int, ...]:
        """What `cuts` start from. It has tp's padding."""
        shape = list(self.shape)
        for cut in self.cuts[:-1] if self.fsdp_shards > 1 else self.cuts:
            shape[cut.dimension] *= cut.count
        return tuple(shape)

    @property
    def is_stack(self) -> bool:
        return len(self.shape) == 3 and (self.is_expert or self.role.suits_muon)

    @property
    def stacks_biases(self) -> bool:
        """Whether it has a row for each expert."""
        is_bias = self.tensor.name.endswith("bias")
        return self.is_expert and is_bias and len(self.shape) == 2

    def matrix_dimension(self, side: Side) -> int:
        """0 for rows and 1 for columns. A vector is one column."""
        return self.dimension(side) - (len(self.shape) == 3)

    def dimension(self, side: Side) -> int:
        """Of the tensor. A vector or a stack of biases has only outputs."""
        if len(self.shape) < 2 or self.tensor.name.endswith("bias"):
            return len(self.shape) - 1
        return ((side == "input") != self.input_major) + (len(self.shape) == 3)

    def extent(self, side: Side) -> int:
        """Of the whole tensor."""
        return self.tensor.shape[self.dimension(side)]
