"""Builds, checks and compiles the distributed optimizer step.

The compiler runs as a subprocess, so importing this loads no LLVM, NumPy or PyTorch.
"""

from . import paths, syntax
from .builder import Builder
from .diagnostics import CompileError, CompileWarning, Diagnostic, Error, Location
from .function import Function
from .module import Compiled, Module
from .values import Param, Ranks, Symbol, TensorType, Value

__version__ = "0.1.0"

__all__ = [
    "Builder",
    "CompileError",
    "CompileWarning",
    "Compiled",
    "Diagnostic",
    "Error",
    "Function",
    "Location",
    "Module",
    "Param",
    "Ranks",
    "Symbol",
    "TensorType",
    "Value",
    "paths",
    "syntax",
]
