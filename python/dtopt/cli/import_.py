# SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
"""Build the optimizer step of a model.

It gives each parameter a rule, lays them out on the mesh, and prints what it decided.
"""

import argparse
import json
import os
import sys
from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress

from dtopt import CompileError
from dtopt.cli.conventions import FINE, add_emit_ir, print_json
from dtopt.cli.outputs import write_output
from dtopt.importer import Override, import_model
from dtopt.importer.mesh import AXES
from dtopt.importer.model import FLOAT_TYPES
from dtopt.importer.options import ACTIONS, QK_THRESHOLD, STATE_TYPES
from dtopt.importer.presets import PRESETS
from dtopt.importer.rules import LIBRARY
from dtopt.inputs import InputError
from dtopt.support import progress
from dtopt.support.text import printable


def _counts(text: str) -> list[int]:
    try:
        return [int(count) for count in text.split(",")]
    except ValueError:
        raise argparse.ArgumentTypeError("write numbers like 7,9,9,7") from None


def _tagged(action: str) -> Callable[[str], tuple[str, str]]:
    """Overrides of all kinds share one list, which keeps their order."""
    return lambda text: (action, text)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "model",
        metavar="MODEL",
        help="a safetensors file or index, a config.json (with transformers "
        f"installed), a folder with those, or one of {', '.join(PRESETS)}",
    )
    add(
        "--mesh",
        default="dp=1",
        help=f"such as pp=4,dp=64; of {', '.join(AXES)}. fsdp shards parameters "
        "fully, and dp then has HSDP's replicas",
    )
    add(
        "--optimizer",
        default="muon",
        metavar="RULE",
        help=f"one of {', '.join(LIBRARY)}, or a file with a dtopt.rule; muon by "
        "default. AdamW takes what a rule that orthogonalizes does not suit",
    )
    add("--hyperball", action="store_true", help="keep the hidden matrices' norms")
    add("--cautious", action="store_true", help="decay only along with the update")
    add(
        "--qk-clip",
        type=float,
        nargs="?",
        const=QK_THRESHOLD,
        metavar="THRESHOLD",
        help="take each head's largest logit, and scale down the heads that pass "
        f"this; {QK_THRESHOLD:g} by default",
    )
    add("-o", "--output", metavar="FILE", help="where to write the step")
    add_emit_ir(parser)
    add("--dtype", type=str.lower, choices=FLOAT_TYPES, help="the model's by default")
    add(
        "--grad-type",
        type=str.lower,
        choices=FLOAT_TYPES,
        help="f32 by default, or with fsdp the parameter's",
    )
    add(
        "--state-dtype",
        type=str.lower,
        choices=STATE_TYPES,
        help="bf16 takes less memory",
    )
    add(
        "--set",
        action="append",
        default=[],
        metavar="RULE.KEY=VALUE",
        help="an attribute of an optimizer, such as muon.weight_decay=0.01",
    )
    add("--clip", type=float, metavar="NORM", help="clip, and skip steps that overflow")
    add("--layers-per-stage", type=_counts, metavar="N,N,...", help="even by default")
    add(
        "--sequence-parallel",
        action="store_true",
        help="each rank along tp has only a part of an unsliced tensor's gradient",
    )
    overrides = parser.add_argument_group(
        "overrides", "PATTERN is a shell pattern for whole names. Later ones win."
    )
    for action, (value, effect) in ACTIONS.items():
        overrides.add_argument(
            f"--{action}",
            dest="overrides",
            action="append",
            default=[],
            type=_tagged(action),
            metavar=f"PATTERN={value}" if value else "PATTERN",
            help=effect,
        )


def _override(action: str, text: str) -> Override:
    if ACTIONS[action][0] and "=" in text:
        return Override(action, *text.rsplit("=", 1))
    return Override(action, text)


def _rules(settings: list[str]) -> dict[str, dict[str, object]]:
    rules: dict[str, dict[str, object]] = defaultdict(dict)
    for setting in settings:
        target, _, text = map(str.strip, setting.partition("="))
        kind, _, key = target.lower().rpartition(".")
        if not kind or not key or not text:
            raise InputError(f"--set {setting!r} must be like muon.weight_decay=0.01")
        rules[kind][key] = _value(text)
    return rules


def _value(text: str) -> object:
    """A number, a flag, a list of numbers, or else a word."""
    try:
        value = json.loads(text.lower())
        return text if "null" in text.lower() else value
    except (ValueError, RecursionError):
        try:
            return float(text)
        except ValueError:
            return text


def _refuse_overwriting_model(model: str, output: str) -> None:
    """`write_output` would refuse it too, but only after transformers has loaded."""
    with suppress(OSError):
        if os.path.isfile(model) and os.path.samefile(model, os.path.realpath(output)):
            message = "this is the input; choose another name for the output"
            raise InputError(message, output)


def run(args: argparse.Namespace) -> int:
    if args.output and args.output != "-":
        _refuse_overwriting_model(args.model, args.output)
    with progress.task("building the step") as task:
        step = import_model(
            args.model,
            args.mesh,
            optimizer=args.optimizer,
            overrides=[_override(*given) for given in args.overrides],
            dtype=args.dtype,
            grad_type=args.grad_type,
            state_dtype=args.state_dtype,
            hyperball=args.hyperball,
            cautious=args.cautious,
            qk_clip=args.qk_clip,
            rules=_rules(args.set),
            clip=args.clip,
            layers_per_stage=args.layers_per_stage,
            sequence_parallel=args.sequence_parallel,
        )
        task.set_description_str("verifying the step", refresh=False)
        try:
            warnings = step.module.verify()
        except CompileError as refusal:
            first = refusal.diagnostics[0]
            prefix = f"[{first.rule}] " if first.rule else ""
            raise InputError(printable(prefix + first.message), args.model) from None
    for warning in warnings:
        print(warning, file=sys.stderr)
    if args.output and args.output != "-":
        write_output(args.output, step.module.text, [args.model, *step.model.files])
    if args.emit_ir or args.output == "-":
        sys.stdout.write(step.module.text)
        print(step.summary(), file=sys.stderr)
    elif args.json:
        print_json(step.to_json())
    else:
        print(step.summary())
    return FINE
