"""Each example of a failure gets exactly the messages that it shows."""
# RUN: %python %s %root/examples/failures

import re
import subprocess
import sys
from pathlib import Path

examples = sorted(Path(sys.argv[1]).glob("*.mlir"))
assert len(examples) == 5
for example in examples:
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
