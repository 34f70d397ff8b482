"""Each source file opens with its licence, and then says what it is for."""
# RUN: %pytest %s

import re

import pytest
from environment import ROOT

LICENCE = "SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception"
HEAD = re.compile(
    rf'(// {LICENCE}\n//\n// |/\* {LICENCE} \*/\n\n/\* |# {LICENCE}\n""")\S'
)
SUFFIXES = {".c", ".cpp", ".h", ".py", ".pyi", ".td"}


@pytest.mark.parametrize("folder", ["include", "lib", "python", "tools"])
def test_heads(folder):
    sources = [p for p in (ROOT / folder).rglob("*") if p.suffix in SUFFIXES]
    assert sources
    assert [str(p) for p in sources if not HEAD.match(p.read_text())] == []
