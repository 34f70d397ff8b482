"""Finds cuBLAS and NCCL, also where pip and conda put them for PyTorch."""

import os
import sys
from pathlib import Path


def folders() -> list[Path]:
    chosen = os.environ.get("LD_LIBRARY_PATH", "").split(os.pathsep)
    found = [Path(folder) for folder in chosen if folder]
    for packages in map(Path, sys.path):
        found += [*sorted(packages.glob("nvidia/*/lib")), packages / "torch/lib"]
    return [*found, Path(sys.prefix, "lib")]


def locate(variable: str, names: list[str]) -> str | None:
    if variable in os.environ:
        return os.environ[variable]
    paths = (folder / name for folder in folders() for name in names)
    return next((str(path.absolute()) for path in paths if path.exists()), None)


def settings(cuda_major: int) -> dict[str, str]:
    """Variables that lead dtopt to them. What is missing is left to the loader."""
    wanted = {
        "DTOPT_CUBLAS": [f"libcublas.so.{v}" for v in (13, 12, 11) if v <= cuda_major],
        "DTOPT_NCCL": ["libnccl.so.2"],
    }
    found = {variable: locate(variable, names) for variable, names in wanted.items()}
    return {variable: path for variable, path in found.items() if path}
