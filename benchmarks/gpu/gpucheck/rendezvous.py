"""A dtopt_rendezvous over files in a folder that only these ranks use."""

import ctypes
import time
from collections import Counter
from pathlib import Path
from typing import Any

from . import abi


class FileRendezvous:
    def __init__(self, folder: Path, rank: int, world_size: int) -> None:
        self.folder, self.rank = folder, rank
        self.uses: Counter[tuple[int, ...]] = Counter()
        self.error = ctypes.create_string_buffer(b"")
        self.table = abi.Rendezvous(
            ctypes.sizeof(abi.Rendezvous),
            None,
            rank,
            world_size,
            abi.Share(self._share_memory),
        )

    def share(self, ranks: tuple[int, ...], data: bytes) -> bytes:
        """Gives the first rank's data. Only the process's time limit ends the wait."""
        self.uses[ranks] += 1
        path = self.folder / f"share-{'-'.join(map(str, ranks))}-{self.uses[ranks]}"
        if self.rank == ranks[0]:
            draft = path.with_suffix(".draft")
            draft.write_bytes(data)
            draft.rename(path)
        while not path.exists():
            time.sleep(0.002)
        return path.read_bytes()

    def _share_memory(
        self,
        _: int,
        ranks: Any,  # noqa: ANN401 (a C array)
        count: int,
        memory: int,
        size: int,
    ) -> int | None:
        try:
            data = self.share(tuple(ranks[:count]), ctypes.string_at(memory, size))
        except OSError as error:
            self.error = ctypes.create_string_buffer(str(error).encode())
            return ctypes.addressof(self.error)
        ctypes.memmove(memory, data, min(size, len(data)))
        return None
