# SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
"""How `check` and `trace` end."""

import argparse
import sys
from typing import TYPE_CHECKING

from dtopt.cli.conventions import FAULT, FINE, UNUSABLE, print_json

if TYPE_CHECKING:
    from dtopt.check import Result

_STATUS = {"fine": FINE, "fault": FAULT, "incomplete": UNUSABLE}


def show(result: "Result", args: argparse.Namespace, **extras: object) -> int:
    """Prints it in the form that was asked for, and gives the exit status."""
    if args.emit_ir and args.json:
        extras["ir"] = result.write_ir()
    if args.json:
        print_json(result.to_json() | extras)
    elif args.emit_ir:
        sys.stdout.write(result.write_ir())
        print(result, file=sys.stderr)
    else:
        print(result)
    return _STATUS[result.verdict]
