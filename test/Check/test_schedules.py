"""Schedules with known verdicts, as they are and as people save them."""

# RUN: rm -rf %t && mkdir %t && %python %s %S/Inputs %t

import re
import sys
from pathlib import Path

from checking import as_json, dtopt, edges, expect, verify_ir

inputs, scratch = map(Path, sys.argv[1:])
file, fixed = scratch / "s.csv", scratch / "s.fixed.csv"


def given(text):
    file.write_bytes(text if isinstance(text, bytes) else text.encode())
    return file


def compute(path):
    rows = [line.split(",") for line in path.read_text().split()]
    return [[cell for cell in row if not re.search("SEND|RECV", cell)] for row in rows]


fine, hangs = (sorted((inputs / name).iterdir()) for name in ["fine", "hangs"])
assert len(fine) == 7 and len(hangs) == 9
for path in fine:
    expect(0, "check", path, omits="warning")
    expect(
        0,
        "check",
        given("\n".join(map(",".join, compute(path)))),
        says="compute cells only",
    )
for path in hangs:
    says = ["send to each other at once", "only while sends are buffered"]
    expect(1, "check", path, says=says * ("defer" in path.name))
    torch = "--torch=2.16" if "WAIT" in path.read_text() else "--torch=2.14"
    expect(0, "check", torch, "--fix", given(path.read_text()), says=str(fixed))
    expect(0, "check", fixed, omits="warning")
    wanted = compute(path)
    if "REDUCE_GRAD" not in path.read_text():
        expect(1, "check", path, says="warning: [bad-schedule] 0REDUCE_GRAD is missing")
        wanted = [[*row, f"{stage}REDUCE_GRAD"] for stage, row in enumerate(wanted)]
    assert compute(fixed) == wanted
    assert fixed.read_text().count("WAIT") == path.read_text().count("WAIT")

both = inputs / "hangs/both-send-first.csv"
expect(
    1,
    "check",
    both,
    says=":1:4: error: [deadlock] 0SEND_F1 and 1SEND_B0 wait on each other",
)
expect(
    1,
    "check",
    inputs / "hangs/swapped-microbatches.csv",
    says="microbatches 0 and 1 get swapped",
)
expect(
    1,
    "check",
    inputs / "hangs/missing-send.csv",
    says=["0SEND_F0, which is missing", "1RECV_F0"],
    omits="buffered",
)
assert (
    f"{both}:1:4: error: [deadlock]"
    in verify_ir(dtopt("check", "--emit-ir", both).out).stderr
)
assert verify_ir(expect(0, "check", "--emit-ir", fine[0]).out).returncode == 0

result = as_json("check", both)
assert edges(result) == [
    ("needs", (0, "0SEND_F1"), (1, "1RECV_F1")),
    ("behind", (1, "1RECV_F1"), (1, "1SEND_B0")),
    ("needs", (1, "1SEND_B0"), (0, "0RECV_B0")),
    ("behind", (0, "0RECV_B0"), (0, "0SEND_F1")),
]
assert [op["state"] for op in result["timeline"][0]["ops"]] == ["finished"] * 3 + [
    "stuck"
] + ["unreached"] * 4

# Where --fix writes.
assert dtopt("check", both, "--fix", "-").out == (
    expect(0, "check", both, "--fix", "-o", fixed) and fixed.read_text()
)
expect(2, "check", given(both.read_text()), "--fix", file, says="this is the input")
assert file.read_text() == both.read_text()

# A compute order that no communication can mend.
fixed.unlink()
given("0F0,0B0,0F1,0B1\n,1F0,1F1,1B0,1B1")
expect(
    1,
    "check",
    "--fix",
    file,
    says=[
        "s.csv:1:2: error: [deadlock] 0B0 and 1F1 wait on each other",
        "has 1B0 only after 1F1",
        "Nothing was written",
    ],
)
assert not fixed.exists()
assert expect(1, "check", file, "--fix", "-", says="Nothing was written").out == ""

expect(0, "check", given("0F1,0F0\n1F0,1F1"))
for text in "0F0,0F1\n1F1,1F0", "0F0,0F1,0B1,0B0\n1F1,1B1,1F0,1B0":
    expect(
        1,
        "check",
        "--fix",
        given(text),
        says="2:1: error: [bad-schedule] 1F1 comes before 1F0",
    )
assert not fixed.exists()
expect(0, "check", given("0F0,1F0,1B0,0B0\n2F0,2B0"))
expect(
    0,
    "check",
    given("0F0,0I0,0REDUCE_GRAD,0W0\n1F0,1B0"),
    says="1:3: warning: [bad-schedule] 0REDUCE_GRAD misses the gradients of 0W0",
)
expect(
    0,
    "check",
    given("0UNSHARD,0F0,0RESHARD,0B0\n1F0,1B0"),
    says="0B0 runs while its stage is sharded",
)
for text, cause in {
    "0B0,0F0": "1:1: error: [bad-schedule] 0B0 needs 0F0, which comes after it",
    "0F0,0W0,0I0": "0W0 needs 0I0, which comes after it",
    "0F0,0I0": "0I0 needs 0W0, which is missing",
    "0F0,0F1,0B0": "0F1 needs 0B1, which is missing",
    "0F0,0B0,0I0,0W0": "0I0 repeats 0B0",
    "1F0,0F0": "1F0 needs 0F0, which comes after it",
    "0F0,0F1\n1F0": "0F1 needs 1F1, which is missing",
    "0F1,0F2": "0F2 is out of range",
    "0SEND_F0,0F0\n1RECV_F0,1F0": "0SEND_F0 needs 0F0, which comes after it",
    "0F0,0SEND_F0\n1F0,1RECV_F0": "1F0 needs 1RECV_F0, which comes after it",
    "0F0,0SEND_F0\n1F0": "0SEND_F0 waits forever for rank 1",
    "0F0,0SEND_F0": "stage 1 does not exist",
    "0F0,0SEND_F0,1F0": "stage 1 is on the same rank",
}.items():
    expect(1, "check", given(text), says=cause)

for text, cause in {
    "": "no row has cells",
    "0RECV_F3": "no row has a compute cell",
    "0F0,0X1": "1:2: error: '0X1' is not a cell",
    "0X0\n1F0": "1:1: error: '0X0' is not a cell",
    "0F0,0F": "'0F' is not a cell",
    "0F0,0F1 2": "'0F1 2' is not a cell",
    "0F0,(0F1;0SEND_F0)OVERLAP_F_B": "(0F1;0SEND_F0)",
    "0F0\ntotal": "2:1: error: 'TOTAL'",
    "rank 1,0F0": "'RANK 1'",
    "rank 1: 0F0": "'RANK1'",
    "0F0,1F0\n0B0,1B0": "a stage belongs to one",
    "0F0\n2F0": "stage 1 has none",
    b"0F0\n\xe9": "s.csv:2: error: this is not UTF-8",
    b"\xef\xbb\xbf0F0\n\xe9,": "s.csv:2: error: this is not UTF-8",
    "0F0".encode("utf-16"): "s.csv:1: error: this is not UTF-8",
}.items():
    expect(2, "check", given(text), says=cause)
assert as_json("check", file)["verdict"] == "unusable"
expect(2, "check", scratch / "absent.csv", says="No such file")
for name in ["config.json", "model.safetensors"]:
    (scratch / name).write_text("{}")
    expect(2, "check", scratch / name, says="dtopt import")

for path in [
    inputs / "fine/DualPipeV-2x4.csv",
    inputs / "hangs/DualPipeV-2x4-defer.csv",
]:
    clean = path.read_text()
    first, second = clean.split()
    quoted = ('"' + row.replace(",", '";"') + '"' for row in (first, second))
    wanted = as_json("check", given(clean))
    for text in [
        "\ufeff" + clean.replace("\n", "\r\n"),
        clean.replace("\n", "\r"),
        clean.replace(",", "\t"),
        clean.replace(",", ";"),
        clean.replace(",", " "),
        clean.replace(",", " ,\xa0").replace(";", " ; "),
        clean.lower(),
        "\n".join(quoted),
        f'"{first}"\n"{second}"',
        f"Rank 0: {first}\nRank 1:,{second}",
        f"Rank 0 {first}\nRank 1: {second}".replace(",", " "),
        f"rank 0: [{first}]\nrank 1: [None, {second}]",
        f"|rank|cells|\n|-|-|\n|0|{first}|\n|1|{second}|".replace(",", "|"),
        f"\n{first},,\n,,,\n\n,,{second}\n# the end",
        f"DualPipeV; 2 ranks, 4 stages\nrank,step 0,step 1\nRank 0,{first}\nRank 1,{second}",
    ]:
        got = as_json("check", given(text))
        assert (got["summary"], edges(got)) == (wanted["summary"], edges(wanted)), text
