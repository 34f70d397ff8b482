"""The examples of the manual's pages on embedding and on Python run."""

# RUN: rm -rf %t && mkdir %t && cd %t && %python %s %root/docs

import re
import subprocess
import sys
from pathlib import Path


def blocks(page, language):
    text = Path(sys.argv[1], page).read_text()
    found = re.findall(rf"```{language}\n(.*?)```", text, re.DOTALL)
    assert found
    return found


exec("".join(blocks("python.md", "python")), {})

for test in blocks("embedding.md", "mlir"):
    Path("test.mlir").write_text(test)
    commands = re.findall(r"^// RUN. (.*)", test.replace("%s", "test.mlir"), re.M)
    assert commands
    subprocess.run(["bash", "-eo", "pipefail", "-c", "\n".join(commands)], check=True)
