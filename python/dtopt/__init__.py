# SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
"""Builds, checks and compiles the distributed optimizer step.

The compiler runs as a subprocess, so importing this loads no LLVM, NumPy or PyTorch.
"""

from importlib import import_module
from typing import TYPE_CHECKING

from . import paths, syntax
from .compiler.module import Compiled, Module
from .diagnostics import CompileError, CompileWarning, Diagnostic, Error, Location
from .ir.builder import Builder
from .ir.function import Function
from .ir.rule import Rule
from .ir.values import Param, Ranks, Symbol, TensorType, Value

if TYPE_CHECKING:
    from .runtime.job import Communicator, Job, read_note

__version__ = "0.1.0"

__all__ = [
    "Builder",
    "Communicator",
    "CompileError",
    "CompileWarning",
    "Compiled",
    "Diagnostic",
    "Error",
    "Function",
    "Job",
    "Location",
    "Module",
    "Param",
    "Ranks",
    "Rule",
    "Symbol",
    "TensorType",
    "Value",
    "paths",
    "read_note",
    "syntax",
]

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        """The runtime and the frameworks are loaded when they are first needed."""
        if name in ("Communicator", "Job", "read_note"):
            return getattr(import_module(".runtime.job", __name__), name)
        if name in ("paddle", "torch"):
            return import_module(f".{name}", __name__)
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
