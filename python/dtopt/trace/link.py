# SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
"""A rank's connection to the router, and the handles of its calls."""

import itertools
import os
import sys
import threading
import time
import traceback
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from multiprocessing.connection import Connection
from types import FrameType
from typing import Any

import torch
import torch.distributed as dist

from dtopt.check.frames import Frame, find_site
from dtopt.check.program import Site

from .exchange import from_bytes, to_bytes
from .record import Call, Delivery, Reply, Waited

# A rank that polls a call for this long counts as waiting for it.
_POLL_SECONDS = 1.0
_KEPT_RESULTS = 32


def frames_from(innermost: FrameType) -> Iterator[Frame]:
    for frame, line in traceback.walk_stack(innermost):
        code = frame.f_code
        name = getattr(code, "co_qualname", code.co_name)
        yield code.co_filename, line or 0, name


def here() -> Site:
    return find_site(frames_from(sys._getframe())) or Site(sys.argv[0], 0)


@contextmanager
def _unobserved() -> Iterator[None]:
    """Like a real back end, it moves data unseen by autograd and by any mode."""
    with (
        torch._C.DisableTorchFunction(),
        torch._C._DisableTorchDispatch(),
        torch.inference_mode(),
    ):
        yield


@dataclass
class _Outputs:
    tensors: list[torch.Tensor]
    # Whether they hold the rank's own input, which is a better guess than zeros.
    has_input: bool

    def fill(self, pieces: list[bytes] | None) -> None:
        for at, tensor in enumerate(self.tensors):
            if tensor.is_sparse:
                if pieces:
                    dense = from_bytes(pieces[at], tensor.dtype).view(tensor.shape)
                    tensor.copy_(dense.to_sparse(tensor.sparse_dim()))
            elif not tensor.untyped_storage().nbytes():
                # FSDP may have freed it.
                continue
            elif pieces:
                tensor.data.copy_(
                    from_bytes(pieces[at], tensor.dtype).view(tensor.shape)
                )
            elif not self.has_input:
                tensor.data.zero_()


class Link:
    """`on_made_up` runs when the rank first gets values that no real job would have."""

    def __init__(self, connection: Connection, on_made_up: Callable[[], None]) -> None:
        self.connection = connection
        self.on_made_up: Callable[[], None] | None = on_made_up
        self.lock = threading.RLock()
        self.process = os.getpid()
        self.features: set[str] = set()
        self.numbers = itertools.count()
        self.batches = itertools.count()
        # The open batch, and its calls so far.
        self.batch: tuple[int, list[int]] | None = None
        self.outputs: dict[int, _Outputs] = {}
        self.senders: dict[int, int | None] = {}
        # C++ does not keep a handle's Python half alive.
        self.works: list[Work] = []
        self.recent: deque[Work] = deque()

    def tell(self, *message: object) -> None:
        if os.getpid() != self.process:
            raise RuntimeError("dtopt trace cannot follow a process that a rank starts")
        with self.lock:
            self.connection.send(message)

    def ask(self, *message: object) -> Any:
        with self.lock:
            self.tell(*message)
            reply: Reply = self.connection.recv()
            if reply.is_made_up and self.on_made_up:
                self.on_made_up()
                self.on_made_up = None
            for number, delivery in reply.deliveries.items():
                self._take(number, delivery)
        return reply.value

    def _take(self, number: int, delivery: Delivery) -> None:
        with _unobserved():
            self.outputs.pop(number).fill(delivery.pieces)
        if number in self.senders:
            self.senders[number] = delivery.sender

    def note_feature(self, feature: str) -> None:
        # A data loader's worker may touch a device, but has no link.
        if feature not in self.features and os.getpid() == self.process:
            self.features.add(feature)
            self.tell("feature", feature)

    def begin_batch(self) -> None:
        self.batch = next(self.batches), []

    def end_batch(self) -> list[int]:
        batch, self.batch = self.batch, None
        return batch[1] if batch else []

    def current_batch(self) -> int:
        return self.batch[0] if self.batch else next(self.batches)

    def post(
        self, call: Call, inputs: list[torch.Tensor], outputs: list[torch.Tensor]
    ) -> int:
        if threading.current_thread() is not threading.main_thread():
            self.note_feature("threads")
        with _unobserved():
            data = list(map(to_bytes, inputs))
            output_sizes = [
                tensor.numel() * tensor.element_size() for tensor in outputs
            ]
        has_input = any(tensor is inputs[0] for tensor in outputs[: len(inputs)])
        with self.lock:
            self.tell("post", call, data, output_sizes)
            number = next(self.numbers)
            self.outputs[number] = _Outputs(outputs, has_input)
        if call.kind == "recv" and call.peer is None:
            self.senders[number] = None
        if self.batch:
            self.batch[1].append(number)
        return number


class Work(dist.Work):
    """The handle of some calls. `ranks` are the members of their group."""

    def __init__(
        self,
        link: Link,
        numbers: list[int],
        results: list[Any],
        ranks: tuple[int, ...] = (),
    ) -> None:
        super().__init__()
        self.link = link
        self.numbers = tuple(numbers)
        self.results = results
        self.ranks = ranks
        self.is_waited = not numbers
        self.first_poll: float | None = None
        link.works.append(self)

    def wait(self, timeout: object = None) -> bool:
        if not self.is_waited:
            self.is_waited = True
            self.link.ask("wait", Waited(self.numbers, here()))
            self.link.recent.append(self)
            if len(self.link.recent) > _KEPT_RESULTS:
                self.link.recent.popleft().results = []
        return True

    synchronize = block_current_stream = wait

    def is_completed(self) -> bool:
        self.first_poll = self.first_poll or time.monotonic()
        if self.is_waited or time.monotonic() - self.first_poll > _POLL_SECONDS:
            return self.wait()
        self.link.ask("poll", here())
        return not any(number in self.link.outputs for number in self.numbers)

    def is_success(self) -> bool:
        return True

    def result(self) -> list[Any]:
        self.wait()
        return self.results

    def get_future(self) -> "torch.futures.Future[list[Any]]":
        """C++ waits for a future where nothing can see it, so this waits at once."""
        future = torch.futures.Future()
        future.set_result(self.result())
        return future

    def _source_rank(self) -> int:
        self.wait()
        sender = self.link.senders.get(self.numbers[0])
        if sender is None:
            sender = next(rank for rank in self.ranks if rank != dist.get_rank())
        return self.ranks.index(sender)

    source_rank = _source_rank
