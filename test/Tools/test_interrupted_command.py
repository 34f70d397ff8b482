"""Ctrl-C or a full disk leaves the old output, and nothing beside it."""
# RUN: rm -rf %t && mkdir %t && cd %t && %python %s %root

import os
import pickle
import resource
import signal
import subprocess
import sys
import time
from pathlib import Path
from unittest import mock

from checking import expect

examples = Path(sys.argv[1], "examples")
schedule = examples / "schedules/both-send-first.csv"
output = Path("o" * 255)
# A shell starts its background jobs with the signal ignored.
signal.signal(signal.SIGINT, signal.default_int_handler)

for command in ["import", "gpt2-124m"], ["report", schedule], ["check", schedule]:
    output.write_text("old")
    output.chmod(0o640)
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (20, limits[1]))
    expect(2, *command, "-o", output, says="cannot write it: File too large")
    resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    with mock.patch("os.fsync", lambda _: signal.raise_signal(signal.SIGINT)):
        assert expect(130, *command, "-o", output).err == ""
    assert (os.listdir(), output.read_text()) == ([output.name], "old")
expect(0, "check", schedule, "-o", output)
assert output.read_text().startswith("0F0") and output.stat().st_mode & 0o777 == 0o640

with open("/dev/full", "w") as full:
    command = ["dtopt", "import", "gpt2-124m", "--json"]
    done = subprocess.run(command, stdout=full, stderr=subprocess.PIPE, check=False)
assert done.returncode == 2, done
assert done.stderr == b"dtopt: error: cannot write: No space left on device\n", done
piped = subprocess.check_output(["dtopt", "check", schedule, "-o", "/dev/stdout"])
assert piped.startswith(output.read_bytes())

# A terminal signals the whole group, here while the readers of dumps are busy.
endless = ()
for _ in range(60):
    endless = endless, endless
Path("dumps").mkdir()
for rank in range(2):
    content = b"\x80\x02}" + pickle.dumps(endless, 2)[2:-1] + b"Ns." + bytes(10**7)
    Path(f"dumps/trace_{rank}").write_bytes(content)
check = subprocess.Popen(
    ["dtopt", "check", "-q", "dumps"],
    stderr=subprocess.PIPE,
    start_new_session=True,
)
children = Path(f"/proc/{check.pid}/task/{check.pid}/children")
while not (readers := children.read_text().split()):
    assert check.poll() is None
    time.sleep(0.01)
os.killpg(check.pid, signal.SIGINT)
assert (check.communicate(timeout=60)[1], check.returncode) == (b"", 130)
assert not any(Path("/proc", reader).exists() for reader in readers)
