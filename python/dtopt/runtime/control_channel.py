# SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
"""Relays a watchdog's control messages through a store that all ranks share."""

import base64
import contextlib
import threading
import time
import weakref
import zlib
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from typing import Protocol, TypeVar

from dtopt._runtime import ControlChannel
from dtopt.diagnostics import Error

_MIN_POLL_SECONDS, _MAX_POLL_SECONDS = 0.001, 0.2
# So that a large job's polling leaves the store room for others.
_REQUESTS_PER_SECOND = 4096
_SECONDS_TO_STOP = 2
_PAUSES_BEFORE_RETRIES = (0.01, 0.2)
_STORE_ERRORS = (RuntimeError, OSError, ValueError)

Result = TypeVar("Result")


class Store(Protocol):
    """As PyTorch's. Its `clone` and `delete_key` are used if it has them."""

    def add(self, key: str, number: int, /) -> int:
        """Adds to a number that starts as 0, and gives the sum."""

    def set(self, key: str, text: str, /) -> object: ...

    def get(self, key: str, /) -> bytes:
        """Waits until the key has been set."""


def ask_store(request: Callable[[], Result], time_limit: float | None) -> Result:
    """Adds a timeout: if the link is lost, a client waits for as long as TCP does."""
    # Python starts no thread once it is exiting.
    if not time_limit or not threading.main_thread().is_alive():
        return request()
    answer: Future[Result] = Future()

    def ask() -> None:
        try:
            answer.set_result(request())
        except Exception as error:
            answer.set_exception(error)

    thread = threading.Thread(target=ask, name="dtopt-store", daemon=True)
    thread.start()
    thread.join(min(time_limit, threading.TIMEOUT_MAX))
    if not answer.done():
        raise Error(
            f"[timed-out] the job's store has not answered within {time_limit:g} s: "
            "this rank is cut off from the launcher or rank 0, or that has stalled"
        )
    return answer.result()


class Relay:
    """Moves messages on a thread, since the job may block and the store may stall."""

    def __init__(
        self, channel: ControlChannel, store: Store, rank: int, size: int
    ) -> None:
        # A client serves one thread at a time, and the script may be waiting in it.
        with contextlib.suppress(AttributeError, RuntimeError):
            store = store.clone()  # type: ignore[attr-defined]
        self._channel, self._store, self._rank = channel, store, rank
        self._max_interval = max(_MAX_POLL_SECONDS, size / _REQUESTS_PER_SECOND)
        self._prefix = f"control/{store.add(f'jobs/{rank}', 1)}/"
        self._fetched = 0
        self._thread = threading.Thread(target=self._run, name="dtopt", daemon=True)
        self._thread.start()

    def stop(self) -> None:
        self._channel.close("its job has ended")
        if self._thread is not threading.current_thread():
            self._thread.join(_SECONDS_TO_STOP)

    def _run(self) -> None:
        interval = self._max_interval
        try:
            while (messages := self._channel.take_outgoing(interval)) is not None:
                for rank, message in messages:
                    self._send(rank, message)
                has_received = self._channel.is_in_use() and self._fetch()
                self._channel.poll_if_blocked()
                is_busy = messages or has_received
                interval = (
                    _MIN_POLL_SECONDS
                    if is_busy
                    else min(2 * interval, self._max_interval)
                )
        except _STORE_ERRORS as error:
            # It may have gone with its rank, which the communicator will report.
            self._channel.close(ascii(error))

    def _send(self, rank: int, message: bytes) -> None:
        number = self._store.add(f"{self._prefix}{rank}", 1)
        text = base64.b64encode(zlib.compress(message)).decode()
        _retry(self._store.set, f"{self._prefix}{rank}/{number}", text)

    def _fetch(self) -> bool:
        own = f"{self._prefix}{self._rank}"
        numbers = range(self._fetched + 1, _retry(self._store.add, own, 0) + 1)
        for number in numbers:
            text = _retry(self._store.get, f"{own}/{number}")
            self._channel.deliver(zlib.decompress(base64.b64decode(text)))
            if delete := getattr(self._store, "delete_key", None):
                _retry(delete, f"{own}/{number}")
        self._fetched += len(numbers)
        return bool(numbers)


def _retry(request: Callable[..., Result], *arguments: object) -> Result:
    """Only for idempotent requests."""
    for pause in _PAUSES_BEFORE_RETRIES:
        with contextlib.suppress(*_STORE_ERRORS):
            return request(*arguments)
        time.sleep(pause)
    return request(*arguments)


def open_control_channel(
    owner: object, store: Store | None, rank: int, size: int, time_limit: float | None
) -> tuple[ControlChannel, Callable[[], object]]:
    """Its relay runs until `owner` is collected, or the returned function is called."""
    channel = ControlChannel(rank, size, store is not None)
    if time_limit:
        channel.set_limit(time_limit)
    if store is None:
        return channel, lambda: None
    relay = ask_store(lambda: Relay(channel, store, rank, size), time_limit)
    return channel, weakref.finalize(owner, relay.stop)


@contextlib.contextmanager
def watched(channel: ControlChannel, operation: str) -> Iterator[None]:
    """Reports one of the framework's own waits, and its failure, to the watchdog."""
    try:
        channel.begin_wait(operation)
        try:
            yield
        finally:
            # Before fail_wait, or the relay would block on the watchdog's lock.
            channel.end_wait()
    except RuntimeError as error:
        channel.fail_wait(ascii(error))
