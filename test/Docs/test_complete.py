"""The reference is current, and the manual leaves out no rule or pass."""

# RUN: %pytest %s

import re
import subprocess

import pytest
from environment import BUILD, ROOT
from manual import read


def test_the_reference_is_current():
    subprocess.run(
        ["diff", "-r", ROOT / "docs/reference", BUILD / "docs/reference"], check=True
    )


def test_each_rule_is_documented():
    rules = re.findall(r'return "(.*)";', read("lib/Dialect/Diagnostics.cpp"))
    documented = re.findall(r"(?m)^\| `(.*?)`", read("docs/diagnostics.md"))
    documented += set(re.findall(r"`(audit-.*?)`", read("docs/audit.md")))
    assert rules and sorted(rules) == sorted(documented)


@pytest.fixture(scope="module")
def passes():
    command = (
        "dtopt-opt examples/tutorial.mlir --dtopt-pipeline --mlir-print-ir-after-all"
    )
    dumps = subprocess.run(
        command.split(), cwd=ROOT, capture_output=True, text=True, check=True
    )
    *passes, _ = re.findall(r"IR Dump After \w+ \(dtopt-(.*)\)", dumps.stderr)
    return passes


def test_the_tutorial_has_each_pass(passes):
    headings = " ".join(re.findall(r"(?m)^## .*", read("docs/tutorial.md")))
    assert re.findall(r"`(.*?)`", headings)[: len(passes)] == passes != []


def test_the_overview_has_each_pass(passes):
    overview = read("docs/architecture.md").split("\n## ")[0]
    assert re.findall(r"(?m)^\| `(.*?)`", overview) == passes
