"""The reference is current, and the manual leaves out no rule or pass."""

# RUN: cd %root && %python %s
# RUN: diff -r %root/docs/reference %build/docs/reference

import re
import subprocess

from manual import read

rules = re.findall(r'return "(.*)";', read("lib/Dialect/Diagnostics.cpp"))
documented = re.findall(r"(?m)^\| `(.*?)`", read("docs/diagnostics.md"))
documented += set(re.findall(r"`(audit-.*?)`", read("docs/audit.md")))
assert rules and sorted(rules) == sorted(documented)

command = "dtopt-opt examples/tutorial.mlir --dtopt-pipeline --mlir-print-ir-after-all"
dumps = subprocess.run(command.split(), capture_output=True, text=True, check=True)
*passes, _ = re.findall(r"IR Dump After \w+ \(dtopt-(.*)\)", dumps.stderr)
headings = " ".join(re.findall(r"(?m)^## .*", read("docs/tutorial.md")))
assert re.findall(r"`(.*?)`", headings)[: len(passes)] == passes != []
overview = read("docs/architecture.md").split("\n## ")[0]
assert re.findall(r"(?m)^\| `(.*?)`", overview) == passes
