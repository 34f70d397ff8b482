# SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
"""Where the package's tools and libraries are."""

from pathlib import Path

from .diagnostics import Error

# Not resolved: in a build tree this file is a link, and the tools lie beside the link.
PACKAGE = Path(__file__).absolute().parent


def _existing(path: Path) -> Path:
    if not path.is_file():
        raise Error(
            f"this copy of dtopt has no {path}; install the package with pip, or "
            "build it and put the build's python folder on PYTHONPATH"
        )
    return path


def tool(name: str) -> Path:
    """A program such as "dtopt-opt"."""
    return _existing(PACKAGE / "bin" / name)


def library(name: str) -> Path:
    """A runtime library such as "dtopt_cuda"."""
    return _existing(PACKAGE / "lib" / f"lib{name}.so.1")
