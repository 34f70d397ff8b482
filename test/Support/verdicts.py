"""What dtopt-opt says of a module, as one line that a pattern can match."""

import re
import subprocess


def verdict_on(text, *passes):
    """Gives "ok", or else its errors and notes, each from its rule on."""
    done = subprocess.run(
        ["dtopt-opt", *passes, "-o=/dev/null"],
        input=text,
        capture_output=True,
        text=True,
        check=False,
    )
    if done.returncode == 0:
        return "ok"
    said = " ".join(re.findall(r"(?:error|note): \[?(.*)", done.stderr))
    return said or f"exit status {done.returncode}"
