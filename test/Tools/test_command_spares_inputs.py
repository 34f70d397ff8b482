"""No output of the dtopt command replaces an input, however either is spelled."""

# RUN: rm -rf %t && mkdir %t && cd %t && %python %s %root

import contextlib
import io
import json
import os
import pickle
import shutil
import sys
from pathlib import Path

from checking import dtopt, expect
from commands import write_header
from recording import Recording

from dtopt.cli import main
from dtopt.importer.presets import PRESETS

examples = Path(sys.argv[1], "examples")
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


for command, source, option, victims in [
    ("check", "s.csv", "--fix", ["s.csv"]),
    ("check", "here/s.csv", "-o", ["s.csv"]),
    ("report", "s.csv", "-o", ["s.csv"]),
    ("report", "m.mlir", "-o", ["m.mlir"]),
    ("report", "result.json", "-o", ["result.json"]),
    ("report", "dumps", "-o", ["dumps/host/trace_0", "elsewhere"]),
    ("import", "config.json", "-o", ["config.json"]),
    ("import", "model/model.safetensors", "-o", ["model/config.json"]),
    ("import", "model", "-o", ["model/model.safetensors", "model/tokenizer.json"]),
]:
    for victim in victims:
        before = Path(victim).read_bytes()
        for output in spellings(victim):
            expect(2, command, source, option, output, says="choose another name")
            assert Path(victim).read_bytes() == before, (command, source, output)

Path("s.fixed.csv").symlink_to("s.csv")
expect(2, "check", "--fix", "s.csv", says="this is the input")

# An input folder can take an output, and the next run can replace that.
for _ in range(2):
    expect(0, "report", "dumps", "-o", "dumps/page.html")
    expect(0, "import", "model", "-o", "model/step.mlir")
    expect(0, "import", "gpt2-124m", "-o", "step.mlir")

# As after `>> INPUT`.
for *words, name in [
    ["check", "--json", "s.csv"],
    ["check", "--fix", "s.csv"],
    ["report", "-o", "-", "m.mlir"],
    ["import", "--emit-ir", "config.json"],
    ["trace", "--ranks=2", "m.mlir"],
]:
    before = Path(name).read_bytes()
    with (
        open(name, "a") as file,
        contextlib.redirect_stdout(file),
        contextlib.redirect_stderr(io.StringIO()) as said,
    ):
        assert main([*words, name]) == 2
    assert "which is the input" in said.getvalue() and Path(name).read_bytes() == before
