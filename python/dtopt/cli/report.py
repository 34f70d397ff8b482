# SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
"""Show a plan, or why a program or schedule is refused.

It prints a short table, and with -o writes one self-contained HTML page.
"""

import argparse
import os
import re
import sys
import warnings
from pathlib import Path
from typing import Any

from dtopt import CompileError
from dtopt.cli.conventions import FAULT, FINE, UNUSABLE, add_ranks, print_json
from dtopt.cli.outputs import write_output
from dtopt.inputs import InputError, read_text
from dtopt.report.devices import DEVICES
from dtopt.support import progress
from dtopt.support.json_input import parse_object


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "input",
        metavar="INPUT",
        help="a plan report, the --json of check or trace, or whatever check takes",
    )
    parser.add_argument("-o", "--output", metavar="FILE", help="the page to write")
    parser.add_argument(
        "--device",
        help=f"say whether the plan fits a size like 80GiB, or {', '.join(DEVICES)}",
    )
    parser.add_argument(
        "--pipeline",
        default="",
        metavar="OPTIONS",
        help="how to plan a module, such as 'target=cuda comm-buffer-mb=64'",
    )
    add_ranks(parser, "its dumps")


def _is_json(path: Path) -> bool:
    """A pipe can be read only once, and is taken to hold JSON."""
    if path.suffix.lower() == ".json" or not (path.is_file() or path.is_dir()):
        return True
    if path.is_dir():
        return False
    with path.open(encoding="utf-8-sig", errors="replace") as file:
        return re.match(r"\s*\{(?!-#)", file.read(256)) is not None


def _pipeline_options(text: str) -> dict[str, Any]:
    options = {}
    for word in text.split():
        name, _, value = word.partition("=")
        options[name.replace("-", "_")] = value or "true"
    return options


def _plan_or_check(
    path: str, options: dict[str, Any], ranks: int | None
) -> dict[str, Any]:
    from dtopt.check import check, kind_of
    from dtopt.check.module import is_foreign, read_module
    from dtopt.importer.sharding import read_unsharded

    if kind_of(path) != "module":
        if options and os.path.exists(path):
            raise InputError("--pipeline is only for a module", path)
        return check(path, ranks=ranks).to_json()
    module = read_module(path)
    # Another compiler's module has no plan, but may have a fault to draw.
    if is_foreign(module):
        return check(path, **options).to_json()
    try:
        with progress.task("planning"), warnings.catch_warnings(record=True) as caught:
            plan = module.plan(**options)
    except (TypeError, ValueError) as problem:
        raise InputError(f"--pipeline: {problem}") from None
    except CompileError as refusal:
        errors = [one for one in refusal.diagnostics if one.severity == "error"]
        if options and (errors[0].rule == "bad-option" or not errors[0].location):
            message = errors[0].message.removeprefix("--pipeline: ")
            raise InputError(f"--pipeline: {message}") from None
        result = check(path, **options)
        if not result.faults:  # A pass after the verifier refused it.
            result.diagnostics = refusal.diagnostics
        return result.to_json()
    # With no parameters there is no plan to speak of.
    if not plan["buckets"] and (result := check(path, **options)).nothing_to_check:
        return result.to_json()
    for warning in caught:
        print(warning.message, file=sys.stderr)
    return plan | read_unsharded(module)


def run(args: argparse.Namespace) -> int:
    from dtopt.report import report

    if args.ranks and os.path.isfile(args.input):
        raise InputError("--ranks is only for dumps", args.input)
    if not _is_json(Path(args.input)):
        options = _pipeline_options(args.pipeline)
        document = _plan_or_check(args.input, options, args.ranks)
    elif args.pipeline and os.path.exists(args.input):
        raise InputError("--pipeline is for a module, and this is JSON", args.input)
    else:
        document = parse_object(read_text(args.input), args.input)
    with progress.task("drawing the report"):
        shown = report(document, args.input, device=args.device)
        if args.output:
            write_output(args.output, shown.html(), [args.input])
    if args.output != "-":
        if args.json:
            print_json(shown.to_json())
        else:
            print(shown.text())
    return {"fine": FINE, "fault": FAULT}.get(shown.verdict, UNUSABLE)
