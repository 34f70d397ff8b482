# SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
"""Checks files that are modules already: one, or one for each stage of a pipeline."""

import json
import os
import re
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from dtopt.compiler import driver
from dtopt.compiler.module import Module
from dtopt.diagnostics import CompileError, Diagnostic, Location
from dtopt.inputs import InputError, decode, read_bytes
from dtopt.support import progress

from .result import Result
from .stablehlo import refuse_other_forms, to_generic_form
from .timeline import draw
from .verifier import read_faults

BYTECODE = b"ML\xefR"
_OTHER_DIALECTS = re.compile(r"\b(?:stablehlo|mhlo|mpi|shard)\.\w")


def read_module(path: str) -> Module:
    data = read_bytes(path)
    refuse_other_forms(data, path)
    if data.startswith(BYTECODE):
        return Module.load(path)
    text = decode(data, path)
    if not text.strip():
        raise InputError("the file is empty", path)
    return Module(text, path)


def is_foreign(module: Module) -> bool:
    return "dtopt.mesh" not in module.text and bool(_OTHER_DIALECTS.search(module.text))


class _Copies:
    """The modules, in the form that the compiler reads."""

    def __init__(self, modules: Sequence[Module], folder: str) -> None:
        self.originals = {}
        for number, module in enumerate(modules):
            copy = os.path.join(folder, f"{number}.mlir")
            text = to_generic_form(module.text, module.name, copy)
            Path(copy).write_text(text, "utf-8", "surrogateescape", newline="")
            self.originals[copy] = module.name

    def locate(self, place: Location | None) -> Location | None:
        return place and replace(place, file=self.originals.get(place.file, place.file))

    def _reword(self, diagnostic: Diagnostic) -> Diagnostic:
        message = diagnostic.message
        for copy, path in self.originals.items():
            message = message.replace(copy, path if len(self.originals) > 1 else "it")
        notes = tuple(map(self._reword, diagnostic.notes))
        return replace(
            diagnostic,
            message=message,
            location=self.locate(diagnostic.location),
            notes=notes,
        )

    def run(self, *arguments: str) -> tuple[bytes, list[Diagnostic]]:
        """The output and the warnings."""
        outcome = driver.run([*self.originals, *arguments])
        diagnostics = list(map(self._reword, driver.read_diagnostics(outcome)))
        if not outcome.succeeded:
            raise CompileError(diagnostics)
        return outcome.output, diagnostics


def _verify(
    result: Result, copies: _Copies, size: str, options: Mapping[str, Any]
) -> None:
    pipeline = f"--pipeline={driver.format_options(options)}"
    try:
        _, result.diagnostics = copies.run("--check=communication", pipeline, size)
        if not json.loads(copies.run("--emit=scope", "-o=-", size)[0]):
            message = (
                "no entry communicates in a way that the verifier can follow"
                if result.diagnostics
                else "no entry communicates with another rank or changes gradients; "
                "an entry is a public function with dtopt.ranks"
            )
            place = Location(result.input, 0, 0)
            result.nothing_to_check = Diagnostic("error", None, message, place)
        return
    except CompileError as refusal:
        result.diagnostics = refusal.diagnostics
    first = result.faults[0]
    if first.rule in (None, "unsupported-version"):
        prefix = f"[{first.rule}] " if first.rule else ""
        at = first.location or Location(result.input, 0, 0)
        raise InputError(prefix + first.message, at.file, at.line, at.column)
    try:
        faults = read_faults(copies.run("--emit=verdict", "-o=-", size)[0])
    except CompileError:
        # Its declarations are at fault, so nothing ran.
        return
    # --emit=verdict takes no options, so it also lists the faults that they allow.
    refused = {fault.rule for fault in result.faults}
    result.timeline = draw([fault for fault in faults if fault.diag_id in refused])
    for row in result.timeline.rows:
        for op in row.ops:
            op.location = copies.locate(op.location)


def check_modules(
    paths: Sequence[str], ranks: int | None, options: Mapping[str, Any]
) -> Result:
    modules = list(map(read_module, paths))

    def write_ir() -> str:
        for path in paths:
            if read_bytes(path).startswith(BYTECODE):
                raise InputError("this is bytecode; dtopt-opt prints it as text", path)
        return "// -----\n".join(module.text for module in modules)

    scope = "the module" if len(paths) == 1 else f"{len(paths)} stages"
    result = Result("module", paths[0], scope, write_ir)
    with (
        progress.task(f"verifying {paths[0]}"),
        tempfile.TemporaryDirectory(prefix="dtopt-") as folder,
    ):
        _verify(result, _Copies(modules, folder), f"--ranks={ranks or 0}", options)
    return result
