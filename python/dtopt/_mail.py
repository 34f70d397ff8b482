"""Carries the letters of a job's watch through a store that all ranks share."""

import base64
import contextlib
import threading
import zlib
from typing import Protocol

from ._runtime import Mailbox

_SHORTEST_NAP, _LONGEST_NAP = 0.001, 0.2
# So that a large job's naps leave the store room for others.
_REQUESTS_PER_SECOND = 4096
_SECONDS_TO_STOP = 2


class Store(Protocol):
    """As PyTorch's. Its `clone` and `delete_key` are used if it has them."""

    def add(self, key: str, number: int, /) -> int:
        """Adds to a number that starts as 0, and gives the sum."""

    def set(self, key: str, text: str, /) -> object: ...

    def get(self, key: str, /) -> bytes:
        """Waits until the key has been set."""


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
        self._mailbox.close()
        if self._thread is not threading.current_thread():
            self._thread.join(_SECONDS_TO_STOP)

    def _run(self) -> None:
        nap = self._longest_nap
        # The store has gone with its rank, which the communicator will report.
        with contextlib.suppress(RuntimeError, OSError, ValueError):
            while (letters := self._mailbox.take(nap)) is not None:
                for rank, letter in letters:
                    self._send(rank, letter)
                has_come = self._mailbox.is_in_use() and self._fetch()
                self._mailbox.attend()
                is_lively = letters or has_come
                nap = _SHORTEST_NAP if is_lively else min(2 * nap, self._longest_nap)
        self._mailbox.close()

    def _send(self, rank: int, letter: bytes) -> None:
        number = self._store.add(f"{self._prefix}{rank}", 1)
        text = base64.b64encode(zlib.compress(letter)).decode()
        self._store.set(f"{self._prefix}{rank}/{number}", text)

    def _fetch(self) -> bool:
        own = f"{self._prefix}{self._rank}"
        numbers = range(self._fetched + 1, self._store.add(own, 0) + 1)
        for number in numbers:
            text = self._store.get(f"{own}/{number}")
            self._mailbox.deliver(zlib.decompress(base64.b64decode(text)))
            if delete := getattr(self._store, "delete_key", None):
                delete(f"{own}/{number}")
        self._fetched += len(numbers)
        return bool(numbers)
