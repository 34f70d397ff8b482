"""The archive's table of contents."""

import json
from dataclasses import asdict, dataclass
from pathlib import Path

from . import ROOT, UnavailableError

MODULE = "module.so"


@dataclass(frozen=True)
class Manifest:
    revision: str
    # The numbers of ranks for which every case is compiled.
    rank_counts: list[int]
    # What each case covers, by its name.
    cases: dict[str, str]
    # The cases that are also run twice, and from a CUDA graph.
    replayed: list[str]
    # The parameters' shapes in each timed module.
    timed: dict[str, list[list[int]]]

    def save(self, root: Path) -> None:
        (root / "manifest.json").write_text(json.dumps(asdict(self)))

    @staticmethod
    def load() -> "Manifest":
        path = ROOT / "manifest.json"
        if not path.exists():
            raise UnavailableError(
                f"there is no {path}; run check.py from the archive that "
                "utils/pack-gpu-check writes"
            )
        return Manifest(**json.loads(path.read_text()))


def case_folder(root: Path, name: str, ranks: int) -> Path:
    return root / "results" / f"{name}-{ranks}"


def timed_folder(root: Path, name: str) -> Path:
    return root / "timing" / name
