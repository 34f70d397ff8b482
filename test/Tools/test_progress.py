"""Long work shows its progress, as one line on a terminal and as lines in a log."""
# RUN: %pytest %s

import os
import pty
import subprocess
import sys

SCRIPT = """
import time
from dtopt.support import progress
progress.shown.set({shown})
progress._QUIET_SECONDS = {quiet}
with progress.task("reading", 3000) as task:
    task.update(1200)
    time.sleep(0.6)
"""


def run(shown=True, quiet=0.2, stderr=subprocess.PIPE):
    script = SCRIPT.format(shown=shown, quiet=quiet)
    return subprocess.run(
        [sys.executable, "-c", script], stderr=stderr, check=True
    ).stderr


def test_a_log_gets_whole_lines():
    said = run()
    assert said.startswith(b"dtopt: reading: 1,200 of 3,000 (")
    assert said.endswith(b" s)\n") and b"\r" not in said


def test_a_terminal_is_left_clean():
    ours, theirs = pty.openpty()
    run(stderr=theirs)
    os.set_blocking(ours, False)
    said = os.read(ours, 4096)
    assert b"\rdtopt: reading: 1,200 of 3,000" in said
    assert said.endswith(b" \r") and b"\n" not in said


def test_short_or_quiet_work_shows_nothing():
    assert run(quiet=60) == run(shown=False) == b""
