"""A compiled module with its inputs and expected values, as the archive stores it."""

import hashlib
import json
import zipfile
from dataclasses import asdict, dataclass, field
from pathlib import Path


@dataclass(frozen=True)
class Expected:
    """With a tolerance (relative, absolute) the tensor is in f64. Without, it has
    the very bytes that are expected."""

    tensor: str
    tolerance: tuple[float, float] | None = None


@dataclass
class Call:
    """One rank's call. Keys are `argN`, `resultN`, a parameter or `parameter.grad`."""

    inputs: dict[str, str] = field(default_factory=dict)
    expected: dict[str, Expected] = field(default_factory=dict)


@dataclass
class Case:
    # calls[rank][step]
    calls: list[list[Call]]
    # Stored once each, by the names that the calls use.
    tensors: dict[str, bytes] = field(default_factory=dict)

    def add(self, data: bytes) -> str:
        name = hashlib.sha256(data).hexdigest()[:16]
        self.tensors[name] = data
        return name

    def save(self, folder: Path) -> None:
        calls = [[asdict(call) for call in own] for own in self.calls]
        (folder / "calls.json").write_text(json.dumps(calls))
        with zipfile.ZipFile(folder / "tensors.zip", "w", zipfile.ZIP_DEFLATED) as file:
            for name, data in self.tensors.items():
                file.writestr(name, data)

    @staticmethod
    def load(folder: Path) -> "Case":
        calls = [
            [
                Call(c["inputs"], {k: Expected(**e) for k, e in c["expected"].items()})
                for c in own
            ]
            for own in json.loads((folder / "calls.json").read_text())
        ]
        with zipfile.ZipFile(folder / "tensors.zip") as file:
            return Case(calls, {name: file.read(name) for name in file.namelist()})
