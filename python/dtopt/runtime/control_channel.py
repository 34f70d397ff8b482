"""Carries the letters of a job's watch through a store that all ranks share."""

import base64
import contextlib
import threading
import time
import weakref
import zlib
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from typing import Protocol, TypeVar

from dtopt._runtime import Mailbox
from dtopt.diagnostics import Error

_SHORTEST_NAP, _LONGEST_NAP = 0.001, 0.2
# So that a large job's naps leave the store room for others.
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
    """A store's client waits for as long as TCP does if the link is lost."""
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


class Carrier:
    """A thread, since the job may be blocked, and the store's own rank stalled."""

    def __init__(self, mailbox: Mailbox, store: Store, rank: int, size: int) -> None:
        # A client serves one thread at a time, and the script may be waiting in it.
        with contextlib.suppress(AttributeError, RuntimeError):
            store = store.clone()  # type: ignore[attr-defined]
        self._mailbox, self._store, self._rank = mailbox, store, rank
        self._longest_nap = max(_LONGEST_NAP, size / _REQUESTS_PER_SECOND)
        self._prefix = f"mail/{store.add(f'jobs/{rank}', 1)}/"
        self._fetched = 0
        self._thread = threading.Thread(target=self._run, name="dtopt", daemon=True)
        self._thread.start()

    def stop(self) -> None:
        self._mailbox.close("its job has ended")
        if self._thread is not threading.current_thread():
            self._thread.join(_SECONDS_TO_STOP)

    def _run(self) -> None:
        nap = self._longest_nap
        try:
            while (letters := self._mailbox.take(nap)) is not None:
                for rank, letter in letters:
                    self._send(rank, letter)
                has_come = self._mailbox.is_in_use() and self._fetch()
                self._mailbox.attend()
                is_lively = letters or has_come
                nap = _SHORTEST_NAP if is_lively else min(2 * nap, self._longest_nap)
        except _STORE_ERRORS as error:
            # It may have gone with its rank, which the communicator will report.
            self._mailbox.close(ascii(error))

    def _send(self, rank: int, letter: bytes) -> None:
        number = self._store.add(f"{self._prefix}{rank}", 1)
        text = base64.b64encode(zlib.compress(letter)).decode()
        _persist(self._store.set, f"{self._prefix}{rank}/{number}", text)

    def _fetch(self) -> bool:
        own = f"{self._prefix}{self._rank}"
        numbers = range(self._fetched + 1, _persist(self._store.add, own, 0) + 1)
        for number in numbers:
            text = _persist(self._store.get, f"{own}/{number}")
            self._mailbox.deliver(zlib.decompress(base64.b64decode(text)))
            if delete := getattr(self._store, "delete_key", None):
                _persist(delete, f"{own}/{number}")
        self._fetched += len(numbers)
        return bool(numbers)


def _persist(request: Callable[..., Result], *arguments: object) -> Result:
    """Only for requests that may be made twice."""
    for pause in _PAUSES_BEFORE_RETRIES:
        with contextlib.suppress(*_STORE_ERRORS):
            return request(*arguments)
        time.sleep(pause)
    return request(*arguments)


def open_mailbox(
    owner: object, store: Store | None, rank: int, size: int, time_limit: float | None
) -> tuple[Mailbox, Callable[[], object]]:
    """Its letters are carried until `owner` goes, or the function is called."""
    mailbox = Mailbox(rank, size, store is not None)
    if time_limit:
        mailbox.set_limit(time_limit)
    if store is None:
        return mailbox, lambda: None
    carrier = ask_store(lambda: Carrier(mailbox, store, rank, size), time_limit)
    return mailbox, weakref.finalize(owner, carrier.stop)


@contextlib.contextmanager
def watched(mailbox: Mailbox, operation: str) -> Iterator[None]:
    """Makes a wait of the framework's own known to the watch, and its failure too."""
    try:
        mailbox.begin_wait(operation)
        try:
            yield
        finally:
            # First, or the carrier would wait for the watch in place of carrying.
            mailbox.end_wait()
    except RuntimeError as error:
        mailbox.fail_wait(ascii(error))
