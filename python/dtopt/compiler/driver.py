# SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
"""Runs dtopt-compile."""

import functools
import hashlib
import json
import os
import re
import subprocess
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from dtopt import paths
from dtopt.diagnostics import Diagnostic, Error, Location

# What the compiler calls the module that it reads.
INPUT_NAME = "<stdin>"
_LIBDEVICE_SETTINGS = ("DTOPT_LIBDEVICE", "CUDA_HOME", "CUDA_PATH")

Option = str | int | float | bool | None


@dataclass(frozen=True)
class Outcome:
    succeeded: bool
    output: bytes
    messages: bytes


def format_options(options: Mapping[str, Option]) -> str:
    """Keywords as options of the pipeline, in an order that does not vary."""
    words = []
    for name, value in sorted(options.items()):
        if name in ("plan", "until") or not re.fullmatch(r"[a-z][a-z0-9_]*", name):
            raise TypeError(f"{name!r} is not an option for compiling from Python")
        if value is None:
            continue
        text = str(value).lower() if isinstance(value, bool) else str(value)
        if not re.fullmatch(r"[\w.+,/:-]+", text):
            raise ValueError(f"{name} cannot be {value!r}")
        words.append(f"{name.replace('_', '-')}={text}")
    return " ".join(words)


def run(arguments: Sequence[str], source: bytes = b"") -> Outcome:
    return run_tool("dtopt-compile", ["--diagnostics=json", *arguments], source)


def run_tool(name: str, arguments: Sequence[str], source: bytes) -> Outcome:
    """Raises an Error if the tool could not even give its verdict."""
    tool = paths.tool(name)
    try:
        done = subprocess.run(
            [tool, *arguments],
            input=source,
            capture_output=True,
            check=False,
        )
    except OSError as problem:
        raise Error(f"cannot start {tool}: {problem.strerror}") from problem
    if done.returncode not in (0, 1):
        stderr = done.stderr.decode(errors="replace")
        raise Error(f"{tool} ended with status {done.returncode}:\n{stderr}")
    return Outcome(done.returncode == 0, done.stdout, done.stderr)


def _diagnostic(record: Mapping[str, Any]) -> Diagnostic:
    place = record["location"]
    return Diagnostic(
        record["severity"],
        record["rule"],
        record["message"],
        place and Location(place["file"], place["line"], place["column"]),
        tuple(map(_diagnostic, record.get("notes", ()))),
    )


def read_diagnostics(outcome: Outcome) -> list[Diagnostic]:
    """LLVM and the linker write plain text, which becomes one more diagnostic."""
    diagnostics, rest = [], []
    for line in outcome.messages.splitlines():
        if line.startswith(b'{"'):
            diagnostics.append(_diagnostic(json.loads(line)))
        elif line.strip():
            rest.append(line.decode(errors="replace"))
    if rest:
        text = "\n".join(rest)
        diagnostics.append(
            Diagnostic("warning" if outcome.succeeded else "error", None, text)
        )
    return diagnostics


@functools.lru_cache(maxsize=1)
def _identity(tool: Path, *_: object) -> str:
    host = run(["--print-host"]).output.decode()
    return f"{hashlib.sha256(tool.read_bytes()).hexdigest()}\n{host}"


def identity() -> str:
    """All that the code depends on besides the module and the options."""
    tool = paths.tool("dtopt-compile")
    status = tool.stat()
    build = _identity(tool, status.st_mtime_ns, status.st_size)
    return build + repr([os.environ.get(name) for name in _LIBDEVICE_SETTINGS])
