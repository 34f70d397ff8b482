# SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
"""What the life cycle needs of a framework's tensors, layers and devices.

Beyond this it uses only what PyTorch and Paddle name alike: a tensor's `shape`,
`dtype`, `data_ptr`, `element_size`, `is_contiguous`, `is_floating_point`, `detach`,
`clone`, `contiguous`, `reshape` and `zero_`, and a layer's `parameters`, `_parameters`
and `_buffers`. Tensors hash by identity.
"""

from collections.abc import Callable, Collection, Container, Iterable, Sequence
from contextlib import AbstractContextManager
from typing import Any, Protocol

from numpy.typing import NDArray

from dtopt._runtime import Buffer

from .barrier import Barrier
from .server import ServingHost
from .specs import Ranks, SummingHost

Tensor = Any
Layer = Any


class Framework(Protocol):
    """Each framework's `framework` module implements it."""

    TENSOR: Any
    """Its class of tensors."""
    WRAPPER: str
    """For messages: its data-parallel wrapper."""
    HOW_TO_CLIP: str
    HOW_TO_KEEP_LOCAL: str
    BROADCASTS_BUFFERS: bool
    """As its wrapper does: saved buffers in each step, and the others at the start.

    If not, only the saved ones are broadcast, and only once.
    """
    COUNTS_ALIASES: bool
    """Whether `find_aliased` is exact, and cheap enough for a step."""

    def from_dlpack(self, buffer: Buffer, /) -> Tensor: ...

    def from_numpy(self, array: NDArray[Any], /) -> Tensor: ...

    def to_numpy(self, tensor: Tensor, /) -> NDArray[Any]:
        """Row-major, with bf16 as uint16."""

    def local_of(self, tensor: Tensor, /) -> Tensor:
        """This rank's elements, if the tensor stands for those of several ranks."""

    def whole_of(self, tensor: Tensor, /) -> Tensor:
        """All ranks of such a tensor call this. Any other is its own whole."""

    def copy_to_cpu(self, tensor: Tensor, dtype: object = None, /) -> Tensor: ...

    def write(self, target: Tensor, value: Tensor, /) -> None:
        """In place, from any type and device, and unseen by autograd.

        A sharded target takes its part of the value.
        """

    def write_all(self, targets: Sequence[Tensor], values: Sequence[Tensor], /) -> None:
        """`write` for plain tensors of matching metadata, in few kernel launches."""

    def move(self, param: Tensor, target: Tensor, /) -> Tensor:
        """Points the parameter at the target's memory, and gives its old memory."""

    def find_aliased(self, params: Collection[Tensor], /) -> Container[Tensor]:
        """The parameters that another tensor views, which `move` would untie."""

    def merge_writes(self, master: Tensor, value: Tensor, /) -> Tensor:
        """The master copy, with `value` wherever the master does not round to it.

        That is `master` itself if the script has not written the parameter.
        """

    def checksums(self, tensors: Sequence[Tensor], /) -> list[int]:
        """Checksums of the tensors' bits, for ranks to compare, and not to store."""

    def metadata_of(self, tensor: Tensor, /) -> object:
        """Its type, shape, device and sharding."""

    def span_of(self, tensor: Tensor, /) -> tuple[int, int]:
        """The addresses between which its elements lie."""

    def version_of(self, tensor: Tensor, /) -> int: ...

    def bump_versions(self, tensors: Sequence[Tensor], /) -> None:
        """So autograd refuses a graph that has saved the old values."""

    def requires_grad(self, tensor: Tensor, /) -> bool: ...

    def is_plain(self, tensor: Tensor, /) -> bool:
        """Whether it is dense, local, and has values."""

    def named_layers(self, model: Layer, /) -> Iterable[tuple[str, Layer]]:
        """Parents first, by their paths without wrappers."""

    def unsaved_buffers(self, layer: Layer, /) -> Container[str]: ...

    def find_wrapped(self, params: Collection[Tensor], /) -> Container[Tensor]:
        """The parameters that are in a data-parallel wrapper."""


class Stream(Protocol):
    """The device stream on which a job runs."""

    target: str

    def for_engine(self) -> dict[str, Any]:
        """The `device`, `stream`, `allocate` and `multiply` of a job."""

    def entered(self) -> AbstractContextManager[None]:
        """Makes it the current stream, for work on the buckets."""

    def record_state_ready(self) -> None:
        """Marks the point in the stream at which the state is consistent."""

    def to_host(self, buffer: Buffer, /) -> NDArray[Any]:
        """Any thread may call this."""


class StepHost(SummingHost, ServingHost, Protocol):
    """The ranks and the device of one compiled step."""

    @property
    def stream(self) -> Stream: ...

    @property
    def barrier(self) -> Barrier | None: ...

    @property
    def connect(self) -> Callable[[Iterable[Ranks]], None] | None:
        """Set if all ranks must make each group together, before its first use."""

    def broadcast_tensors(
        self, name: str, tensors: Sequence[Tensor], replicas: Ranks, /
    ) -> list[Tensor | None]:
        """The first replica's value of each, or None where this rank has its bits."""

    def maximum(self, replicas: Ranks, values: Sequence[float], /) -> list[float]:
        """Over two or more ranks, in one all-reduce."""

    def release(self) -> None:
        """One rank may call it alone."""
