# SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
"""An optimizer's keys in the store of Paddle's job."""

import functools
import os
import threading
import time

from paddle.base import core

from dtopt.diagnostics import Error
from dtopt.optimizer.agreement import digest_of
from dtopt.optimizer.barrier import Barrier

_LONGEST_NAP = 0.1


def find_master() -> tuple[str, int]:
    master = os.getenv("PADDLE_MASTER") or os.environ["PADDLE_TRAINER_ENDPOINTS"]
    host, _, port = master.partition(",")[0].rpartition(":")
    return host, int(port)


@functools.cache
def _connect(
    host: str, port: int, _process: int
) -> tuple[core.TCPStore, "threading.Lock"]:
    """Once for a process, since Paddle never closes the socket."""
    return core.TCPStore(host, port, False, 0), threading.Lock()


class Store:
    """Any thread may use it. It connects anew, as Paddle's client has no lock."""

    def __init__(self, ranks: tuple[int, ...], rank: int) -> None:
        self._client, self._lock = _connect(*find_master(), os.getpid())
        self._size = len(ranks)
        # The ranks agree on it with no collective, in which one could be missing.
        self.name = f"dtopt-{digest_of(ranks)}/"
        self.name += f"{self.add(f'stores/{rank}', 1)}/"

    def add(self, key: str, number: int, /) -> int:
        with self._lock:
            return int(self._client.add(self.name + key, number))

    def set(self, key: str, text: str, /) -> None:
        with self._lock:
            self._client.set(self.name + key, text)

    def get(self, key: str, /) -> bytes:
        with self._lock:
            return bytes(self._client.get(self.name + key))

    def barrier(self) -> Barrier:
        return Barrier(self._size, self._count, self._wait_for_key)

    def _count(self, key: str, number: int) -> int:
        try:
            return self.add(key, number)
        except (RuntimeError, OSError, ValueError) as error:
            raise Error(
                f"rank 0 is missing, or its store cannot be reached: {error}"
            ) from None

    def _wait_for_key(self, key: str, seconds: float) -> bool:
        """The store's own wait has one long time limit, so this polls."""
        start = time.monotonic()
        while not self._count(key, 0):
            waited = time.monotonic() - start
            if waited >= seconds:
                return False
            time.sleep(min(waited, _LONGEST_NAP))
        return True
