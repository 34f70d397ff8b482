"""The manual's modules run, its reference is current, and it lists every rule."""

# RUN: %python %s %root
# RUN: diff -r %root/docs/reference %build/docs/reference

import re
import subprocess
import sys
from pathlib import Path

from running import dtopt_run

root = Path(sys.argv[1])
for page in ["README.md", "docs/language.md"]:
    [module] = re.findall(r"```mlir\n(.*?)```", (root / page).read_text(), re.DOTALL)
    result = dtopt_run("-", input=module)
    assert result.returncode == 0 and not result.stderr, f"{page}: {result.stderr}"

page = (root / "docs/verifier-rules.md").read_text()
head, *examples = re.findall(r"```mlir\n(.*?)```", page, re.DOTALL)
for rule, example in zip(re.findall(r"^## (.*)", page, re.M), examples, strict=True):
    assert f"[{rule}]" in example
    pipeline = "--dtopt-pipeline=target=cuda allow-launch-order=true"
    check = ["dtopt-opt", pipeline, "--verify-diagnostics=only-expected"]
    subprocess.run(check, input=head + example, text=True, check=True)

rules = re.findall(
    r'return "(.*)";', (root / "lib/Dialect/Diagnostics.cpp").read_text()
)
documented = re.findall(
    r"^\| `(.*?)`", (root / "docs/diagnostics.md").read_text(), re.M
)
assert rules and sorted(rules) == sorted(documented)
