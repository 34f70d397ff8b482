"""Checks a file that is a module already."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from dtopt import progress
from dtopt._compiler import INPUT_NAME
from dtopt.diagnostics import CompileError
from dtopt.inputs import InputError, decode, read_bytes
from dtopt.module import Module

from .result import Result
from .timeline import draw
from .verifier import find_faults

BYTECODE = b"ML\xefR"


def check_module(path: str, options: Mapping[str, Any]) -> Result:
    data = read_bytes(path)
    is_text = not data.startswith(BYTECODE)
    module = Module(decode(data, path), path) if is_text else Module.load(path)

    def write_ir() -> str:
        if not is_text:
            raise InputError("this is bytecode; dtopt-opt prints it as text", path)
        return module.text

    result = Result("module", path, "the module", write_ir)
    try:
        with progress.task(f"verifying {path}"):
            result.diagnostics = module.verify(**options)
        return result
    except CompileError as refusal:
        result.diagnostics = refusal.diagnostics
    first = result.faults[0]
    if first.rule in (None, "unsupported-version"):
        rule = f"[{first.rule}] " if first.rule else ""
        place = first.location
        where = (place.file, place.line, place.column) if place else (path, 0, 0)
        raise InputError(rule + first.message.replace(INPUT_NAME, "it"), *where)
    try:
        faults = find_faults(module.text)
    except CompileError:
        # Its declarations are at fault, so nothing ran.
        return result
    result.timeline = draw(faults)
    for row in result.timeline.rows:
        for op in row.ops:
            if op.location and op.location.file == INPUT_NAME:
                op.location = replace(op.location, file=path)
    return result
