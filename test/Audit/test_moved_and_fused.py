"""Breaks what dtopt-fuse-updates and dtopt-overlap-syncs leave. The audit names it."""

# RUN: %python %s %root/test/Transforms

import re
import sys
from pathlib import Path

from plans import after, change, dtopt_opt, edited, move


def planned(text, options=""):
    return dtopt_opt(text, f"--dtopt-pipeline=until=planned {options}").stdout


def finds(rule, message, plan, *edits):
    assert dtopt_opt(plan, "--dtopt-audit").returncode == 0
    errors = dtopt_opt(edited(plan, *edits), "--dtopt-audit").stderr
    assert re.search(rf"error: \[audit-{rule}\] .*{message}", errors), errors


def fuse(function, op):
    return after(f"@{function}\\(", change(op, r"\{", "{dtopt.fused, "))


def unfuse(function, op):
    return after(f"@{function}\\(", change(op, ", dtopt.fused", ""))


folder = Path(sys.argv[1])
parts = (folder / "fuse-updates.mlir").read_text().split("// -----")
rules, readers, stages = map(planned, parts)
overlapped = planned(
    (folder / "overlap-syncs.mlir").read_text(), "target=cuda comm-buffer-mb=0"
)

# fmt: off
finds("update", "only an entry's unconditional", rules, fuse("plain", "update_bucket @bucket2"))
finds("update", "only an entry's unconditional", stages, fuse("update", "update_bucket"))
finds("sum", "update_bucket may read", rules, unfuse("plain", "update_bucket @bucket0"))
finds("sum", "add_squares may read", readers, fuse("norm_first", "reduce_bucket"))
finds("zero", "add_squares may read", readers, fuse("norm_last", "update_bucket"))
finds("zero", "this for may read", readers, fuse("steps_again", "update_bucket"))
finds("zero", "may hand on", readers, fuse("hands_on", "update_bucket"))
finds("hang", "only one is fused", stages, fuse("first", "update_bucket"))
finds("hang", "gradient-order", overlapped, move("reduce_bucket @bucket1", "call @backward_of_b"))
finds("hang", "gradient-order", overlapped, move("reduce_bucket @bucket2", "accumulate @a"))
# fmt: on
