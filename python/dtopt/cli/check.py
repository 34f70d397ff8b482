# SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
"""Verify a pipeline schedule, Flight Recorder dumps, or MLIR such as JAX's."""

import argparse
import sys
from contextlib import redirect_stdout
from pathlib import Path

from dtopt.cli.conventions import FINE, add_emit_ir, add_ranks
from dtopt.cli.outputs import write_output
from dtopt.cli.results import show
from dtopt.inputs import InputError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    # It is optional only because in `--fix schedule.csv`, argparse takes it for OUT.
    parser.add_argument(
        "input",
        nargs="?",
        metavar="INPUT",
        help="schedule.csv, a folder of dumps, or file.mlir",
    )
    parser.add_argument(
        "stages",
        nargs="*",
        metavar="STAGE",
        help="further modules of StableHLO, as the next stages of a pipeline",
    )
    add_emit_ir(parser)
    parser.add_argument(
        "--fix",
        nargs="?",
        const="",
        metavar="OUT",
        help="write a safe schedule with the same compute order, by default to "
        "NAME.fixed.csv; the exit status is 0 if there is one",
    )
    parser.add_argument("-o", "--output", metavar="OUT", help="the same as --fix OUT")
    parser.add_argument(
        "--torch",
        metavar="VERSION",
        help="the PyTorch that is to load a schedule; from 2.15 on it needs WAIT cells "
        "(default: as the file's cells show, or else the installed one)",
    )
    add_ranks(parser, "its dumps or its module")
    parser.add_argument(
        "--target",
        choices=["cpu", "cuda", "xpu", "xpu-legacy"],
        help="what a module is verified for (default: the module's, or else cpu)",
    )
    for diag_id in ["unproven", "launch-order"]:
        parser.add_argument(
            f"--allow-{diag_id}",
            action="store_true",
            help=f"for a module, make {diag_id} a warning",
        )


def _fix(args: argparse.Namespace) -> int:
    from dtopt.check.schedule import fix_schedule

    result, fixed = fix_schedule(args.input, args.torch)
    output = args.output or args.fix or str(Path(args.input).with_suffix(".fixed.csv"))
    if fixed is None:
        why = "the compute order is at fault" if result.faults else "nothing is sent"
        result.remarks.append(f"Nothing was written: {why}.")
        # Standard output may be on its way into a schedule's file.
        with redirect_stdout(sys.stderr if output == "-" else sys.stdout):
            return show(result, args, fix=None)
    write_output(output, fixed, [args.input])
    if output != "-":
        result.remarks.append(f"{output} has a safe order with the same compute.")
        show(result, args, fix=output)
    return FINE


def run(args: argparse.Namespace) -> int:
    from dtopt.check import check, kind_of

    if args.input is None and args.fix:
        args.input, args.fix = args.fix, ""
    if not args.input:
        raise InputError("name a schedule, a folder of dumps, or a module")
    fixes = args.fix is not None or args.output is not None
    kind = kind_of(args.input)
    for option, is_given, suited in [
        ("--fix", fixes, ["schedule"]),
        ("--torch", args.torch, ["schedule"]),
        ("--ranks", args.ranks, ["dumps", "module"]),
        ("--target", args.target, ["module"]),
        ("--allow-unproven", args.allow_unproven, ["module"]),
        ("--allow-launch-order", args.allow_launch_order, ["module"]),
        ("a second input", args.stages, ["module"]),
    ]:
        if is_given and kind not in suited:
            kinds = " or ".join(one if one == "dumps" else f"a {one}" for one in suited)
            raise InputError(f"{option} is only for {kinds}", args.input)
    if "-" in (args.fix, args.output) and (args.json or args.emit_ir):
        raise InputError("only one thing can go to standard output; give --fix a file")
    if fixes:
        return _fix(args)
    result = check(
        args.input,
        *args.stages,
        ranks=args.ranks,
        torch=args.torch,
        target=args.target,
        allow_unproven=args.allow_unproven,
        allow_launch_order=args.allow_launch_order,
    )
    return show(result, args)
