"""Schedules with known verdicts, as they are and as people save them."""

# RUN: %pytest %s

import re
from pathlib import Path

import pytest
from checking import as_json, dtopt, edges, expect, verify_ir

INPUTS = Path(__file__).with_name("Inputs")
FILE, FIXED = Path("s.csv"), Path("s.fixed.csv")
FINE, HANGS = (sorted((INPUTS / name).iterdir()) for name in ["fine", "hangs"])
BOTH = INPUTS / "hangs/both-send-first.csv"


def given(text):
    FILE.write_bytes(text if isinstance(text, bytes) else text.encode())
    return FILE


def compute(path):
    rows = [line.split(",") for line in path.read_text().split()]
    return [[cell for cell in row if not re.search("SEND|RECV", cell)] for row in rows]


def test_all_inputs_are_found():
    assert len(FINE) == 7 and len(HANGS) == 9


@pytest.mark.parametrize("path", FINE, ids=lambda path: path.stem)
def test_fine(path):
    expect(0, "check", path, omits="warning")
    expect(
        0,
        "check",
        given("\n".join(map(",".join, compute(path)))),
        says="compute cells only",
    )


@pytest.mark.parametrize("path", HANGS, ids=lambda path: path.stem)
def test_hangs_and_is_fixed(path):
    says = ["send to each other at once", "only while sends are buffered"]
    expect(1, "check", path, says=says * ("defer" in path.name))
    torch = "--torch=2.16" if "WAIT" in path.read_text() else "--torch=2.14"
    expect(0, "check", torch, "--fix", given(path.read_text()), says=str(FIXED))
    expect(0, "check", FIXED, omits="warning")
    wanted = compute(path)
    if "REDUCE_GRAD" not in path.read_text():
        expect(1, "check", path, says="warning: [bad-schedule] 0REDUCE_GRAD is missing")
        wanted = [[*row, f"{stage}REDUCE_GRAD"] for stage, row in enumerate(wanted)]
    assert compute(FIXED) == wanted
    assert FIXED.read_text().count("WAIT") == path.read_text().count("WAIT")


def test_both_send_first():
    expect(
        1,
        "check",
        BOTH,
        says=":1:4: error: [deadlock] 0SEND_F1 and 1SEND_B0 wait on each other",
    )


def test_swapped_microbatches():
    expect(
        1,
        "check",
        INPUTS / "hangs/swapped-microbatches.csv",
        says="microbatches 0 and 1 get swapped",
    )


def test_missing_send():
    expect(
        1,
        "check",
        INPUTS / "hangs/missing-send.csv",
        says=["0SEND_F0, which is missing", "1RECV_F0"],
        omits="buffered",
    )


def test_the_verifier_agrees_on_the_ir():
    assert (
        f"{BOTH}:1:4: error: [deadlock]"
        in verify_ir(dtopt("check", "--emit-ir", BOTH).out).stderr
    )
    assert verify_ir(expect(0, "check", "--emit-ir", FINE[0]).out).returncode == 0


def test_cycle_and_timeline():
    result = as_json("check", BOTH)
    assert edges(result) == [
        ("needs", (0, "0SEND_F1"), (1, "1RECV_F1")),
        ("behind", (1, "1RECV_F1"), (1, "1SEND_B0")),
        ("needs", (1, "1SEND_B0"), (0, "0RECV_B0")),
        ("behind", (0, "0RECV_B0"), (0, "0SEND_F1")),
    ]
    assert [op["state"] for op in result["timeline"][0]["ops"]] == ["finished"] * 3 + [
        "stuck"
    ] + ["unreached"] * 4


def test_where_fix_writes():
    assert dtopt("check", BOTH, "--fix", "-").out == (
        expect(0, "check", BOTH, "--fix", "-o", FIXED) and FIXED.read_text()
    )


def test_fix_spares_its_input():
    expect(2, "check", given(BOTH.read_text()), "--fix", FILE, says="this is the input")
    assert FILE.read_text() == BOTH.read_text()


def test_a_compute_order_that_no_communication_can_fix():
    given("0F0,0B0,0F1,0B1\n,1F0,1F1,1B0,1B1")
    expect(
        1,
        "check",
        "--fix",
        FILE,
        says=[
            "s.csv:1:2: error: [deadlock] 0B0 and 1F1 wait on each other",
            "has 1B0 only after 1F1",
            "Nothing was written",
        ],
    )
    assert not FIXED.exists()
    assert expect(1, "check", FILE, "--fix", "-", says="Nothing was written").out == ""


def test_the_first_stage_may_reorder_microbatches():
    expect(0, "check", given("0F1,0F0\n1F0,1F1"))


@pytest.mark.parametrize(
    "text",
    ["0F0,0F1\n1F1,1F0", "0F0,0F1,0B1,0B0\n1F1,1B1,1F0,1B0"],
    ids=["forward", "both-ways"],
)
def test_the_last_stage_may_not_reorder_microbatches(text):
    expect(
        1,
        "check",
        "--fix",
        given(text),
        says="2:1: error: [bad-schedule] 1F1 comes before 1F0",
    )
    assert not FIXED.exists()


def test_two_stages_on_one_rank():
    expect(0, "check", given("0F0,1F0,1B0,0B0\n2F0,2B0"))


def test_a_reduction_that_comes_too_early():
    expect(
        0,
        "check",
        given("0F0,0I0,0REDUCE_GRAD,0W0\n1F0,1B0"),
        says="1:3: warning: [bad-schedule] 0REDUCE_GRAD misses the gradients of 0W0",
    )


def test_compute_while_sharded():
    expect(
        0,
        "check",
        given("0UNSHARD,0F0,0RESHARD,0B0\n1F0,1B0"),
        says="0B0 runs while its stage is sharded",
    )


BAD = {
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
}


@pytest.mark.parametrize(("text", "cause"), BAD.items(), ids=BAD.values())
def test_bad_schedule(text, cause):
    expect(1, "check", given(text), says=cause)


UNUSABLE = {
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
}


@pytest.mark.parametrize(("text", "cause"), UNUSABLE.items(), ids=UNUSABLE.values())
def test_unusable_file(text, cause):
    expect(2, "check", given(text), says=cause)


def test_unusable_file_as_json():
    assert as_json("check", given("0F0".encode("utf-16")))["verdict"] == "unusable"


def test_absent_file():
    expect(2, "check", "absent.csv", says="No such file")


@pytest.mark.parametrize("name", ["config.json", "model.safetensors"])
def test_a_model_is_no_schedule(name):
    Path(name).write_text("{}")
    expect(2, "check", name, says="dtopt import")


@pytest.mark.parametrize(
    "path",
    [
        INPUTS / "fine/DualPipeV-2x4.csv",
        INPUTS / "hangs/DualPipeV-2x4-defer.csv",
    ],
    ids=["fine", "hangs"],
)
def test_as_people_save_it(path):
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
