"""An optimizer's keys in the store of Paddle's job."""

import os
import threading

from paddle.base import core


class Store:
    """Any thread may use it. Paddle's own connection has no lock, so it has another."""

    def __init__(self, prefix: str) -> None:
        master = os.getenv("PADDLE_MASTER") or os.environ["PADDLE_TRAINER_ENDPOINTS"]
        host, _, port = master.partition(",")[0].rpartition(":")
        self._client = core.TCPStore(host, int(port), False, 0)
        self._prefix, self._lock = prefix, threading.Lock()

    def add(self, key: str, number: int, /) -> int:
        with self._lock:
            return int(self._client.add(self._prefix + key, number))

    def set(self, key: str, text: str, /) -> None:
        with self._lock:
            self._client.set(self._prefix + key, text)

    def get(self, key: str, /) -> bytes:
        with self._lock:
            return bytes(self._client.get(self._prefix + key))
