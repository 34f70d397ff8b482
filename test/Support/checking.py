"""Runs the dtopt command in this process, and looks at what it says."""

import contextlib
import io
import json
import subprocess
from types import SimpleNamespace

from dtopt.cli import main


def dtopt(*words):
    out, err = io.StringIO(), io.StringIO()
    with contextlib.redirect_stdout(out), contextlib.redirect_stderr(err):
        status = main(list(map(str, words)))
    return SimpleNamespace(status=status, out=out.getvalue(), err=err.getvalue())


def expect(status, *words, says=(), omits=()):
    run = dtopt(*words)
    text = run.out + run.err
    assert run.status == status, (words, run.status, text)
    for phrase in [says] if isinstance(says, str) else says:
        assert phrase in text, (words, phrase, text)
    for phrase in [omits] if isinstance(omits, str) else omits:
        assert phrase not in text, (words, phrase, text)
    return run


def as_json(command, *words):
    return json.loads(dtopt(command, "--json", *words).out)


def edges(result):
    """The cycle, with each end as its rank and its op's label."""
    rows = {row["rank"]: row["ops"] for row in result["timeline"]}

    def name(end):
        return end["rank"], end["op"] is not None and rows[end["rank"]][end["op"]][
            "label"
        ]

    return [
        (edge["kind"], name(edge["from"]), name(edge["to"])) for edge in result["cycle"]
    ]


def verify_ir(text):
    """What dtopt-opt says about a module."""
    command = ["dtopt-opt", "--dtopt-verify-comm", "-o", "/dev/null"]
    return subprocess.run(
        command, input=text, text=True, capture_output=True, check=False
    )
