# SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
"""The `dtopt` command.

A subcommand is a module with a docstring, `add_arguments(parser)` and
`run(args) -> int`. All are imported for every command line, so each imports what is
slow inside `run`. It raises `InputError` for input that it cannot use.
"""

import argparse
import errno
import importlib
import io
import os
import signal
import sys
import traceback
from collections.abc import Sequence

from dtopt import __version__
from dtopt.cli.conventions import UNUSABLE, report_unusable
from dtopt.cli.outputs import is_standard_output
from dtopt.diagnostics import Error
from dtopt.inputs import InputError
from dtopt.support import progress

# Each subcommand's module in this package.
_SUBCOMMANDS: dict[str, str] = {
    "trace": "trace",
    "check": "check",
    "import": "import_",
    "report": "report",
}
_WRITING_ERRORS = (errno.EPIPE, errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


def _make_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="dtopt",
        description="Check and plan distributed training jobs.",
        epilog="Exit status: 0 fine, 1 a fault found, 2 unusable input.",
    )
    parser.add_argument("--version", action="version", version=f"dtopt {__version__}")
    subparsers = parser.add_subparsers(required=True, metavar="COMMAND")
    for name, module_name in _SUBCOMMANDS.items():
        module = importlib.import_module(f"{__name__}.{module_name}")
        description = module.__doc__ or ""
        subparser = subparsers.add_parser(
            name,
            help=description.partition("\n")[0],
            description=description,
            epilog=parser.epilog,
            allow_abbrev=False,
        )
        subparser.add_argument(
            "--json", action="store_true", help="print the result as JSON"
        )
        subparser.add_argument(
            "-q", "--quiet", action="store_true", help="show no progress"
        )
        module.add_arguments(subparser)
        subparser.set_defaults(run=module.run)
    return parser


def _input_of(args: argparse.Namespace) -> str | None:
    # In `check --fix schedule.csv`, argparse takes the input for OUT.
    names = (getattr(args, key, None) for key in ["input", "model", "script", "fix"])
    return next(filter(None, names), None)


def _run(args: argparse.Namespace) -> int:
    file = _input_of(args)
    if file and is_standard_output(file):
        args.json = False
        message = "standard output goes to this file, which is the input"
        return report_unusable(InputError(message, file), args)
    try:
        status: int = args.run(args)
        return status
    except InputError as problem:
        return report_unusable(problem, args)
    except Error as problem:
        return report_unusable(InputError(str(problem)), args)
    except OSError as problem:
        # Standard output may be at fault, and then nothing more must go there.
        if problem.filename is None and problem.errno in _WRITING_ERRORS:
            raise
        message = problem.strerror or str(problem)
        return report_unusable(InputError(message, problem.filename), args)
    except MemoryError:
        pass  # Leaving this block frees what the work has taken.
    except Exception as problem:
        # Python's own status, 1, would claim a fault in the input.
        traceback.print_exc()
        return report_unusable(InputError(f"internal error: {problem!r}"), args)
    return report_unusable(InputError("there is not enough memory for it", file), args)


def main(argv: Sequence[str] | None = None) -> int:
    if sys.stdout is None:
        print("dtopt: error: cannot write: standard output is closed", file=sys.stderr)
        return UNUSABLE
    try:
        args = _make_parser().parse_args(argv)
        if isinstance(sys.stdout, io.TextIOWrapper):
            # A name that the locale cannot encode must not end the command.
            sys.stdout.reconfigure(errors="backslashreplace")
        progress.shown.set(not args.quiet)
        status = _run(args)
        sys.stdout.flush()
        return status
    except KeyboardInterrupt:
        return 128 + signal.SIGINT
    except OSError as problem:
        # Python flushes once more as it exits.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        if isinstance(problem, BrokenPipeError):
            return 128 + signal.SIGPIPE
        print(f"dtopt: error: cannot write: {problem.strerror}", file=sys.stderr)
        return UNUSABLE
