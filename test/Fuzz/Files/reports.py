"""Any JSON is shown as a plan or as a check's result, or refused."""
# RUN: %python %s

import json
from pathlib import Path
from unittest import mock

import file_fuzzing as fuzzing

with fuzzing.instrumented():
    from dtopt import Module
    from dtopt.report import report
    from dtopt.support.json_input import parse_object

inputs = Path(__file__).parents[2] / "Formats/Inputs"
seeds = [(inputs / name).read_bytes() for name in ("plan-1.json", "check-1.json")]
seeds.append(json.dumps(Module.load(inputs / "checkpoint-1.mlir").plan()).encode())


def mutate(data, draw):
    try:
        document = json.loads(data)
    except (ValueError, RecursionError):
        return fuzzing.mutate_bytes(data, draw)
    fuzzing.mutate_tree(document, draw, ["<script>alert(1)"])
    return json.dumps(document).encode()


# Many ranks are as valid as few, only slower.
@mock.patch("dtopt.report.plan.MAX_RANKS", 1024)
def attempt(data):
    def read():
        document = parse_object(data.decode(errors="replace"), "given")
        return report(document, "given", device="1KiB")

    shown = fuzzing.outcome(read, "given")
    if shown is None:
        return "refused"
    assert shown.text() and json.dumps(shown.to_json())
    assert "<script>alert" not in shown.html()
    return "shown"


fuzzing.fuzz(attempt, seeds, mutate, 500, ["refused", "shown"])
