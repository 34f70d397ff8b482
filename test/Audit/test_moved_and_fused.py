"""Breaks what dtopt-fuse-updates and dtopt-overlap-syncs leave. The audit names it."""

# RUN: %pytest %s

import re

import pytest
from environment import ROOT
from plans import after, change, dtopt_opt, edited, move


def planned(text, options=""):
    return dtopt_opt(text, f"--dtopt-pipeline=until=planned {options}").stdout


def fuse(function, op):
    return after(f"@{function}\\(", change(op, r"\{", "{dtopt.fused, "))


def unfuse(function, op):
    return after(f"@{function}\\(", change(op, ", dtopt.fused", ""))


@pytest.fixture(scope="module")
def plans():
    folder = ROOT / "test/Transforms"
    parts = (folder / "fuse-updates.mlir").read_text().split("// -----")
    fused = dict(zip(["rules", "readers", "stages"], map(planned, parts), strict=True))
    overlapped = planned(
        (folder / "overlap-syncs.mlir").read_text(), "target=cuda comm-buffer-mb=0"
    )
    return fused | {"overlapped": overlapped}


# fmt: off
FAULTS = {
    "other-rule": ("update", "only an entry's unconditional", "rules", fuse("plain", "update_bucket @bucket2")),
    "called-update": ("update", "only an entry's unconditional", "stages", fuse("update", "update_bucket")),
    "unfused-update": ("sum", "update_bucket may read", "rules", unfuse("plain", "update_bucket @bucket0")),
    "norm-first": ("sum", "add_squares may read", "readers", fuse("norm_first", "reduce_bucket")),
    "norm-last": ("zero", "add_squares may read", "readers", fuse("norm_last", "update_bucket")),
    "steps-again": ("zero", "this for may read", "readers", fuse("steps_again", "update_bucket")),
    "hands-on": ("zero", "may hand on", "readers", fuse("hands_on", "update_bucket")),
    "one-stage": ("hang", "only one is fused", "stages", fuse("first", "update_bucket")),
    "before-backward": ("hang", "gradient-order", "overlapped", move("reduce_bucket @bucket1", "call @backward_of_b")),
    "before-accumulate": ("hang", "gradient-order", "overlapped", move("reduce_bucket @bucket2", "accumulate @a")),
}
# fmt: on


@pytest.mark.parametrize(
    ("rule", "message", "plan", "edit"), FAULTS.values(), ids=FAULTS
)
def test_finds(plans, rule, message, plan, edit):
    assert dtopt_opt(plans[plan], "--dtopt-audit").returncode == 0
    errors = dtopt_opt(edited(plans[plan], edit), "--dtopt-audit").stderr
    assert re.search(rf"error: \[audit-{rule}\] .*{message}", errors), errors
