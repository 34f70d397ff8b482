"""The commands in a page of the manual print what it says."""

# RUN: cd %root && %python %s docs/check.md

import re
import subprocess
import sys
from pathlib import Path

sessions = re.findall(
    r"```console\n\$ (.*?)\n(.*?)```", Path(sys.argv[1]).read_text(), re.DOTALL
)
assert sessions
for command, shown in sessions:
    done = subprocess.run(
        command.split(), capture_output=True, text=True, timeout=200, check=False
    )
    assert (done.returncode, done.stdout) == (int("error:" in shown), shown), done
