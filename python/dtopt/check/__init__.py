# SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
"""Checks pipeline schedules, Flight Recorder dumps and modules.

Each input becomes a module, the verifier checks that, and its faults are reported in
the input's own terms.
"""

import os

from dtopt.inputs import InputError, StrPath, read_start

from .dumps import check_dumps
from .dumps.files import looks_like_dump
from .module import BYTECODE, check_modules
from .result import Kind, Result
from .schedule import check_schedule
from .stablehlo import XLA_TEXT

__all__ = ["Result", "check", "kind_of"]

_SNIFF_BYTES = 2**24


def kind_of(path: StrPath) -> Kind:
    if os.path.isdir(path):
        return "dumps"
    suffix = os.path.splitext(path)[1].lower()
    if suffix in (".mlir", ".mlirbc", ".stablehlo"):
        return "module"
    if suffix == ".py":
        raise InputError("this is a script; run dtopt trace on it", path)
    if suffix == ".safetensors":
        raise InputError("this is a model; run dtopt import on it", path)
    # A pipe can be read only once.
    if suffix in (".csv", ".tsv") or not os.path.isfile(path):
        return "schedule"
    data = read_start(path, _SNIFF_BYTES)
    if looks_like_dump(data):
        raise InputError("this is one rank's dump; name the folder with all", path)
    if suffix == ".json":
        raise InputError("dtopt import takes a model's JSON, and report a plan's", path)
    is_module = (
        data.startswith((BYTECODE, XLA_TEXT))
        or b"dtopt." in data
        or b"func.func" in data
    )
    return "module" if is_module else "schedule"


def check(
    path: StrPath,
    *stages: StrPath,
    ranks: int | None = None,
    torch: str | None = None,
    **options: object,
) -> Result:
    """`stages` are the modules that follow `path` in a pipeline. `ranks` is the size of
    a job whose dumps or module do not say, and `torch` the version of PyTorch that is
    to load a schedule. `options` are for a module.

    Raises InputError if the input cannot be used.
    """
    name, kind = os.fspath(path), kind_of(path)
    for stage in (path, *stages) if stages else ():
        if kind_of(stage) != "module":
            raise InputError("only modules can be checked together, as stages", stage)
    if kind == "dumps":
        return check_dumps(name, ranks)
    if kind == "module":
        paths = [os.fspath(one) for one in (path, *stages)]
        return check_modules(paths, ranks, options)
    return check_schedule(name, torch)
