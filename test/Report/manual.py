"""The examples of docs/import.md and docs/report.md run."""
# REQUIRES: torch
# RUN: rm -rf %t && mkdir %t && cd %t && ln -s %root/test . && %python %s %root/docs

import re
import shlex
import sys
from pathlib import Path

from commands import dtopt

for name in "import.md", "report.md":
    page = Path(sys.argv[1], name).read_text()
    commands = re.findall(r"^dtopt (.*)", page, re.M)
    assert commands
    for command in commands:
        dtopt(*shlex.split(command), status=1 if "hang.html" in command else 0)
    [example] = re.findall(r"```python\n(.*?)```", page, re.DOTALL)
    exec(example, {})
