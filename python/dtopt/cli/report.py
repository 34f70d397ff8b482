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

from dtopt import CompileError, Module, progress
from dtopt.cli.conventions import FAULT, FINE, UNUSABLE, print_json, write_output
from dtopt.inputs import InputError, decode, read_bytes, read_text
from dtopt.json_input import parse_object
from dtopt.report.devices import DEVICES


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


def _is_json(path: Path) -> bool:
    """A pipe can be read only once, and is taken to hold JSON."""
    if path.suffix.lower() == ".json" or not (path.is_file() or path.is_dir()):
        return True
    if path.is_dir():
        return False
    with path.open("rb") as file:
        # Past a byte-order mark, blanks, and the zeros of UTF-16.
        return re.match(rb"[\s\0\xbb-\xff]*\{(?!-#)", file.read(256)) is not None


def _pipeline_options(text: str) -> dict[str, Any]:
    options = {}
    for word in text.split():
        name, _, value = word.partition("=")
        options[name.replace("-", "_")] = value or "true"
    return options


def _plan_or_check(path: str, options: dict[str, Any]) -> dict[str, Any]:
    from dtopt.check import check, kind_of
    from dtopt.check.module import BYTECODE

    if kind_of(path) != "module":
        return check(path).to_json()
    data = read_bytes(path)
    is_text = not data.startswith(BYTECODE)
    module = Module(decode(data, path), path) if is_text else Module.load(path)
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
        result = check(path, target=options.get("target", "cpu"))
        if result.verdict == "fine":  # A pass after the verifier refused it.
            result.diagnostics = refusal.diagnostics
        return result.to_json()
    for warning in caught:
        print(warning.message, file=sys.stderr)
    return plan


def run(args: argparse.Namespace) -> int:
    from dtopt.report import report

    if not _is_json(Path(args.input)):
        document = _plan_or_check(args.input, _pipeline_options(args.pipeline))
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
