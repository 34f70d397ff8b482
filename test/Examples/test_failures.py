"""Each example of a failure gets exactly the messages that it shows."""
# RUN: %pytest %s

import re
import subprocess

import pytest
from environment import ROOT

EXAMPLES = sorted(ROOT.glob("examples/failures/*.mlir"))


def test_all_are_found():
    assert len(EXAMPLES) == 5


@pytest.mark.parametrize("example", EXAMPLES, ids=lambda path: path.stem)
def test_messages(example):
    text = example.read_text()
    command = re.search(r"^// \$ (.*)", text, re.MULTILINE)[1].split()
    shown = re.findall(r"^// > (.*)", text, re.MULTILINE)
    result = subprocess.run(
        command, cwd=example.parent, capture_output=True, text=True, check=False
    )
    assert re.findall(r"^\S+:\d+:\d+: (.*)", result.stderr, re.MULTILINE) == shown, (
        result.stderr
    )
    assert result.returncode == shown[0].startswith("error")
