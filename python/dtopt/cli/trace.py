# SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
"""Run a torch.distributed script on this machine, and verify its communication.

It needs no GPU, even if the script asks for NCCL. What the script prints goes to
standard error.
"""

import argparse

from dtopt.cli.conventions import add_emit_ir, positive
from dtopt.cli.results import show


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--ranks", type=positive(int), required=True, metavar="N", help="the world size"
    )
    parser.add_argument(
        "--nodes",
        type=positive(int),
        default=1,
        metavar="M",
        help="tell the ranks that they are spread over this many machines",
    )
    parser.add_argument(
        "--timeout",
        type=positive(float),
        default=60.0,
        metavar="SECONDS",
        help="how long the script may run (default: %(default)g)",
    )
    parser.add_argument(
        "--no-cuda", action="store_true", help="tell the script that there is no GPU"
    )
    parser.add_argument(
        "-m",
        "--module",
        action="store_true",
        help="SCRIPT names a module, as python -m",
    )
    add_emit_ir(parser)
    parser.add_argument("script", metavar="SCRIPT")
    parser.add_argument(
        "arguments", nargs=argparse.REMAINDER, metavar="...", help="the script's own"
    )


def run(args: argparse.Namespace) -> int:
    from dtopt.trace import trace

    result = trace(
        args.script,
        args.arguments,
        ranks=args.ranks,
        nodes=args.nodes,
        timeout=args.timeout,
        is_module=args.module,
        pretend_cuda=not args.no_cuda,
    )
    return show(result, args)
