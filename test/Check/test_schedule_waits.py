"""The WAIT cells of PyTorch 2.15 and later, and which form --fix writes."""

# RUN: rm -rf %t && mkdir %t && cd %t && %python %s

from importlib import metadata
from pathlib import Path
from unittest import mock

from checking import expect

file = Path("s.csv")
OLD = (
    "0UNSHARD,0F0,0SEND_F0,0RECV_B0,0B0,0REDUCE_GRAD,0RESHARD\n"
    "1RECV_F0,1UNSHARD,1F0,1B0,1SEND_B0,1REDUCE_GRAD,1RESHARD\n"
)
NEW = (
    "0UNSHARD,0F0,0SEND_F0,0RECV_B0,0B0,0WAIT_SEND_F0,0REDUCE_GRAD,0WAIT_REDUCE_GRAD,0RESHARD\n"
    "1RECV_F0,1UNSHARD,1F0,1B0,1SEND_B0,1REDUCE_GRAD,1WAIT_REDUCE_GRAD,1RESHARD,1WAIT_SEND_B0\n"
)


def given(text):
    file.write_text(text)
    return file


def mended(text, *options):
    return expect(0, "check", given(text), *options, "--fix", "-").out


# The form is that of --torch, or else the installed PyTorch's, or else the file's.
for installed, form in [
    ("2.11.0+cu130", OLD),
    ("2.14.1", OLD),
    ("2.15.0a0+git1", NEW),
    ("3.0.0", NEW),
]:
    with mock.patch.object(metadata, "version", side_effect=[installed] * 9):
        for text in "0F0,0B0\n1F0,1B0", OLD, NEW:
            assert mended(text) == form, installed
# From here on, none is installed.
mock.patch.object(
    metadata, "version", side_effect=metadata.PackageNotFoundError
).start()
assert mended(OLD) == OLD and mended(NEW) == mended("0F0,0B0\n1F0,1B0") == NEW
for text in "0F0,0B0\n1F0,1B0", OLD, NEW:
    assert mended(text, "--torch=2.14") == OLD and mended(text, "--torch=2.16") == NEW

expect(0, "check", given(OLD), says="for PyTorch 2.14 or older")
expect(1, "check", file, "--torch=2.15", says="0SEND_F0 needs 0WAIT_SEND_F0 after it")
expect(0, "check", given(NEW), omits=["note", "warning"])
expect(1, "check", file, "--torch=2.14", says="0WAIT_SEND_F0 needs PyTorch 2.15")
expect(2, "check", file, "--torch=new", says="'new' is no version")

for old, new, cause in [
    ("0WAIT_SEND_F0,", "", "1:3: error: [bad-schedule] 0SEND_F0 needs 0WAIT_SEND_F0"),
    (",1WAIT_SEND_B0", "", "2:5: error: [bad-schedule] 1SEND_B0 needs 1WAIT_SEND_B0"),
    ("0F0,", "0F0,0WAIT_SEND_F0,", "waits for 0SEND_F0, which has not started"),
    ("0RESHARD", "0RESHARD,0WAIT_SEND_F0", "0SEND_F0, which has been waited for"),
    ("0RESHARD", "0RESHARD,0WAIT_SEND_B0", "0SEND_B0, which has not started"),
    ("0WAIT_SEND_F0", "0WAIT_SEND_F1", "0SEND_F1, which has not started"),
    ("1WAIT_REDUCE_GRAD,", "", "1REDUCE_GRAD needs 1WAIT_REDUCE_GRAD after it"),
    ("1B0,", "1B0,1WAIT_REDUCE_GRAD,", "1REDUCE_GRAD, which has not started"),
]:
    text = NEW.replace(old, new)
    expect(1, "check", given(text), says=cause)
    assert mended(text) == NEW, (text, mended(text))
for cell in "0WAIT_SEND_F", "0WAIT_REDUCE_GRAD0", "0WAIT_RECV_B0":
    expect(2, "check", given(NEW.replace("0RESHARD", cell)), says="is not a cell")

# A rank has one reduction at a time.
row = "0F0,1F0,1SEND_F0,1RECV_B0,1B0,1WAIT_SEND_F0,1REDUCE_GRAD,0B0,{}\n"
last = "2RECV_F0,2F0,2B0,2SEND_B0,2WAIT_SEND_B0\n"
in_turn = row.format("1WAIT_REDUCE_GRAD,0REDUCE_GRAD,0WAIT_REDUCE_GRAD") + last
at_once = row.format("0REDUCE_GRAD,1WAIT_REDUCE_GRAD,0WAIT_REDUCE_GRAD") + last
expect(0, "check", given(in_turn))
expect(1, "check", given(at_once), says="1WAIT_REDUCE_GRAD before 0REDUCE_GRAD starts")
expect(0, "check", given(mended(at_once)))

# A wait that is there to free memory early stays where it is.
hangs = (
    "0F0,0SEND_F0,0WAIT_SEND_F0,0F1,0SEND_F1,0WAIT_SEND_F1,0RECV_B0,0B0,0RECV_B1,0B1\n"
    "1RECV_F0,1F0,1B0,1SEND_B0,1WAIT_SEND_B0,1RECV_F1,1F1,1B1,1SEND_B1,1WAIT_SEND_B1\n"
)
expect(1, "check", given(hangs), says="0SEND_F1 and 1SEND_B0 wait on each other")
safe = mended(hangs)
expect(0, "check", given(safe))
assert [cell for cell in safe.split(",") if "RECV" not in cell][:6] == hangs.split(",")[
    :6
]
