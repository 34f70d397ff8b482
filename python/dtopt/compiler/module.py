# SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
"""A module in the input language, and what it compiles to."""

import hashlib
import json
import os
import re
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from dtopt.compiler import cache, driver
from dtopt.compiler.driver import Option, Outcome
from dtopt.diagnostics import CompileError, CompileWarning, Diagnostic, Error, Location
from dtopt.support.callers import caller

_LIBRARY, _PLAN, _MESSAGES = "step.so", "plan.json", "diagnostics.jsonl"
_PLACE_IN_INPUT = re.compile(rf"{re.escape(driver.INPUT_NAME)}:(\d+):(\d+)")


@dataclass(frozen=True)
class Compiled:
    """A step's shared library in the cache. step.h, its C header, lies beside it."""

    library: Path
    target: str
    key: str
    diagnostics: tuple[Diagnostic, ...] = ()
    module: "Module | None" = field(default=None, repr=False, compare=False)

    @cached_property
    def plan(self) -> dict[str, Any]:
        """The plan report: owners, buckets and memory."""
        return dict(json.loads(self.library.with_name(_PLAN).read_bytes()))

    @contextmanager
    def locating_errors(self) -> Iterator[None]:
        """Makes the runtime's errors name the module's file or the user's lines.

        The library knows only lines of the text, so that it can serve any origin.
        """
        try:
            yield
        except Error as error:
            if (module := self.module) and type(error) is Error:

                def locate(found: re.Match[str]) -> str:
                    return str(module.locate(int(found[1]), int(found[2])))

                error.args = (_PLACE_IN_INPUT.sub(locate, str(error)),)
            raise


class Module:
    """The text of a module. `name` stands for it in diagnostics.

    `origins` says where each line of generated text came from.
    """

    def __init__(
        self, text: str, name: str = "<string>", *, origins: Sequence[Location] = ()
    ) -> None:
        self.text = text
        self.name = name
        self.origins = origins

    def __str__(self) -> str:
        return self.text

    def __repr__(self) -> str:
        return f"<dtopt.Module {self.name!r}>"

    @classmethod
    def parse(cls, text: str, name: str = "<string>") -> "Module":
        """Checks the syntax and the declarations at once."""
        module = cls(text, name)
        _warn(module._read(module._run("--check=syntax")))
        return module

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> "Module":
        """Reads a file of text or bytecode. The first use checks it."""
        try:
            content = Path(path).read_bytes()
        except OSError as problem:
            raise Error(f"cannot read {path}: {problem.strerror}") from problem
        return cls(content.decode(errors="surrogateescape"), os.fspath(path))

    def printed(self) -> str:
        """As dtopt-opt prints it: with no aliases or comments, and with locations."""
        flags = ["--mlir-print-debuginfo", "--mlir-print-local-scope"]
        outcome = driver.run_tool("dtopt-opt", flags, self._source())
        if not outcome.succeeded:
            stderr = outcome.messages.decode(errors="replace").strip()
            raise Error(stderr.replace(driver.INPUT_NAME, self.name))
        return outcome.output.decode()

    def verify(
        self,
        target: str | None = None,
        allow_unproven: bool = False,
        allow_launch_order: bool = False,
        **options: Option,
    ) -> list[Diagnostic]:
        """Proves that the programs cannot hang, and returns the warnings."""
        pipeline = driver.format_options(
            {
                "target": target,
                "allow_unproven": allow_unproven,
                "allow_launch_order": allow_launch_order,
                **options,
            }
        )
        return self._read(self._run("--check=communication", f"--pipeline={pipeline}"))

    def plan(self, **options: Option) -> dict[str, Any]:
        """The plan report, with no code generated. Keywords are pipeline options."""
        pipeline = driver.format_options(options)
        outcome = self._run("--emit=plan", "-o=-", f"--pipeline={pipeline}")
        _warn(self._read(outcome))
        return dict(json.loads(outcome.output))

    def compile(self, *, processor: Option = None, **options: Option) -> Compiled:
        """Compiles, or finds the result in the cache. Keywords are pipeline options."""
        target = str(options.get("target") or "cpu")
        pipeline = driver.format_options({**options, "target": target})
        arguments = [f"--pipeline={pipeline} plan=-", f"--processor={processor or ''}"]
        context = json.dumps([driver.identity(), arguments]).encode()
        key = hashlib.sha256(context + self._source()).hexdigest()

        def fill(entry: Path) -> None:
            outcome = self._run(*arguments, f"-o={entry / _LIBRARY}")
            self._read(outcome)
            (entry / _PLAN).write_bytes(outcome.output)
            (entry / _MESSAGES).write_bytes(outcome.messages)

        entry = cache.fetch(key, fill)
        diagnostics = self._read(Outcome(True, b"", (entry / _MESSAGES).read_bytes()))
        _warn(diagnostics)
        return Compiled(entry / _LIBRARY, target, key, tuple(diagnostics), self)

    def locate(self, line: int, column: int = 1) -> Location:
        """Where this place in the text came from."""
        if 0 < line <= len(self.origins):
            return self.origins[line - 1]
        return Location(self.name, line, column)

    def _source(self) -> bytes:
        return self.text.encode(errors="surrogateescape")

    def _run(self, *arguments: str) -> Outcome:
        return driver.run(["-", *arguments], self._source())

    def _read(self, outcome: Outcome) -> list[Diagnostic]:
        diagnostics = list(map(self._place, driver.read_diagnostics(outcome)))
        if not outcome.succeeded:
            raise CompileError(diagnostics)
        return diagnostics

    def _place(self, diagnostic: Diagnostic) -> Diagnostic:
        place = diagnostic.location
        if place and place.file == driver.INPUT_NAME:
            place = self.locate(place.line, place.column)
        notes = tuple(map(self._place, diagnostic.notes))
        return replace(diagnostic, location=place, notes=notes)


def _warn(diagnostics: Sequence[Diagnostic]) -> None:
    for diagnostic in diagnostics:
        if diagnostic.severity == "warning":
            warnings.warn(CompileWarning(diagnostic), stacklevel=caller()[1])
