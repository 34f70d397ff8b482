# SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
"""What a framework says about its parameters, in terms that ranks can compare."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Protocol, TypeVar

from dtopt.diagnostics import Error
from dtopt.ir.rule import Rule
from dtopt.runtime.job import Communicator

Result = TypeVar("Result")
Ranks = tuple[int, ...]
Shape = tuple[int, ...]
Shapes = Mapping[str, Shape]
"""Of a parameter's state tensors, by their names in a checkpoint."""
Cuts = tuple[tuple[int, int], ...]
"""Each is a dimension, and the number of parts into which torch.chunk would cut it."""


@dataclass(frozen=True)
class ParamSpec:
    name: str
    shape: tuple[int, ...]
    """The global shape, of all shards together."""
    dtype: str
    grad_dtype: str
    master: bool = True
    split: tuple[int, ...] | None = None
    split_dim: int = 0
    split_join: bool = False
    state_dtype: str | None = None
    rounding_seed: int = 0
    rescale_dim: int | None = None
    """Set if QK-clip multiplies it, with a factor for each index along that."""
    stack: bool = True
    """Whether three dimensions are a stack of matrices."""
    cuts: Cuts = ()
    """The cuts that give its shards, in the order in which they apply."""

    @property
    def layers(self) -> Shape:
        """`(n,)` for a stack of n matrices, and otherwise `()`."""
        return self.shape[:1] if self.stack and len(self.shape) == 3 else ()

    @property
    def layer_shape(self) -> Shape:
        return self.shape[len(self.layers) :]

    @property
    def has_master(self) -> bool:
        return self.master and self.dtype in ("f16", "bf16")

    @property
    def has_half_master(self) -> bool:
        return self.master and self.dtype == self.state_dtype == "bf16"


Split = int | Sequence[int] | None


def split_of(given: Split | Mapping[str, Split], name: str) -> tuple[int, ...] | None:
    """A group's `split` is for all of its parameters, or by their names."""
    split = given.get(name) if isinstance(given, Mapping) else given
    return (split,) if isinstance(split, int) else tuple(split or ()) or None


@dataclass(frozen=True)
class GroupSpec:
    """Parameters with one rule, one set of replicas and one learning rate."""

    rule: str | Rule
    """A kind from the library, or a rule of the user's."""
    attributes: Mapping[str, object]
    """The attributes of the rule's op, which cannot change between steps."""
    params: tuple[ParamSpec, ...]
    color: str | None = None
    divisor: float | None = None
    maximize: bool = False
    reduced: bool = False
    """Whether the framework has averaged the gradients, so that none is summed."""
    hosted: bool = False
    """Whether the tensors are updated in the framework's own storage."""
    host_gradients: bool = False
    """Whether at least their gradients are read there."""
    placed: bool = False
    """Whether they are a sharded model's, where each replica has all of its state."""


@dataclass(frozen=True)
class LocalGroup:
    """A group as one rank has it."""

    spec: GroupSpec
    replicas: Ranks
    """The host's ranks that hold these tensors, in their group's order."""
    settings: Mapping[str, float]
    """`lr` and the rule's settings, at the start."""
    shards: Ranks = ()
    """The host's ranks that hold the tensors' shards, in order, if they have cuts."""


class Host(Communicator, Protocol):
    """The framework's side of an optimizer."""

    def all_gather(self, value: object, /) -> list[Any]:
        """Each rank's Python object."""

    def broadcast(self, value: object, source: int, /) -> Any: ...  # noqa: ANN401

    def numbers(self, values: Sequence[float], /) -> object:
        """An f64 vector on the device, for DLPack."""

    def write_numbers(self, vector: Any, values: Sequence[float], /) -> None:  # noqa: ANN401
        """In place, and in stream order."""

    def scalar(self, value: float, /) -> object:
        """An f64 on the device, for DLPack; on the CPU the number will do."""


class SummingHost(Host, Protocol):
    def sum(self, values: Sequence[int], /) -> list[int]:
        """Over all ranks, in one all-reduce. The sums stay below 2**53."""


def together(host: Host, work: Callable[[], Result]) -> Result:
    """Runs local work on all ranks. If it fails on any, it fails on all."""
    try:
        result = work()
    except Exception as problem:
        host.all_gather(f"{type(problem).__name__}: {problem}")
        raise
    for rank, message in enumerate(host.all_gather(None)):
        if message is not None:
            raise Error(f"on rank {rank}: {message}")
    return result
