"""No output of the dtopt command replaces an input, however either is spelled."""

# RUN: %pytest %s

import contextlib
import io
import json
import os
import pickle
import shutil
from pathlib import Path

import pytest
from checking import dtopt, expect
from commands import write_header
from environment import ROOT
from recording import Recording

from dtopt.cli import main
from dtopt.importer.presets import PRESETS


@pytest.fixture(autouse=True)
def inputs():
    examples = ROOT / "examples"
    shutil.copy(examples / "schedules/both-send-first.csv", "s.csv")
    shutil.copy(examples / "two-stage-pipeline.mlir", "m.mlir")
    Path("result.json").write_text(dtopt("check", "--json", "s.csv").out)
    Path("config.json").write_text(json.dumps(PRESETS["gpt2-124m"]))
    write_header("model/model.safetensors", {"layers.0.weight": [8, 8]}, data=True)
    Path("model/config.json").write_text("{}")
    Path("model/tokenizer.json").write_text("{}")
    Path("dumps/host").mkdir(parents=True)
    job = Recording(2).call()
    Path("dumps/host/trace_0").write_bytes(pickle.dumps(job.dump(0)))
    Path("elsewhere").write_bytes(pickle.dumps(job.dump(1)))
    Path("dumps/host/trace_1").symlink_to("../../elsewhere")
    Path("here").symlink_to(".")


def spellings(name):
    for link, make in {"soft": os.symlink, "hard": os.link}.items():
        Path(link).unlink(missing_ok=True)
        make(os.path.realpath(name), link)
        yield link
    yield from [name, os.path.abspath(name), f"here/{name}", f"absent/../{name}"]


COMMANDS = {
    "fix": ("check", "s.csv", "--fix", ["s.csv"]),
    "check-by-link": ("check", "here/s.csv", "-o", ["s.csv"]),
    "report-schedule": ("report", "s.csv", "-o", ["s.csv"]),
    "report-module": ("report", "m.mlir", "-o", ["m.mlir"]),
    "report-result": ("report", "result.json", "-o", ["result.json"]),
    "report-dumps": ("report", "dumps", "-o", ["dumps/host/trace_0", "elsewhere"]),
    "import-config": ("import", "config.json", "-o", ["config.json"]),
    "import-file": ("import", "model/model.safetensors", "-o", ["model/config.json"]),
    "import-folder": (
        "import",
        "model",
        "-o",
        ["model/model.safetensors", "model/tokenizer.json"],
    ),
}


@pytest.mark.parametrize(
    ("command", "source", "option", "victims"), COMMANDS.values(), ids=COMMANDS
)
def test_an_output_that_is_an_input(command, source, option, victims):
    for victim in victims:
        before = Path(victim).read_bytes()
        for output in spellings(victim):
            expect(2, command, source, option, output, says="choose another name")
            assert Path(victim).read_bytes() == before, (command, source, output)


def test_the_default_output_is_a_link_to_the_input():
    Path("s.fixed.csv").symlink_to("s.csv")
    expect(2, "check", "--fix", "s.csv", says="this is the input")


def test_an_input_folder_takes_an_output_that_the_next_run_replaces():
    for _ in range(2):
        expect(0, "report", "dumps", "-o", "dumps/page.html")
        expect(0, "import", "model", "-o", "model/step.mlir")
        expect(0, "import", "gpt2-124m", "-o", "step.mlir")


@pytest.mark.parametrize(
    "command",
    [
        "check --json s.csv",
        "check --fix s.csv",
        "report -o - m.mlir",
        "import --emit-ir config.json",
        "trace --ranks=2 m.mlir",
    ],
)
def test_standard_output_is_an_input(command):
    # As after `>> INPUT`.
    *words, name = command.split()
    before = Path(name).read_bytes()
    with (
        open(name, "a") as file,
        contextlib.redirect_stdout(file),
        contextlib.redirect_stderr(io.StringIO()) as said,
    ):
        assert main([*words, name]) == 2
    assert "which is the input" in said.getvalue() and Path(name).read_bytes() == before
