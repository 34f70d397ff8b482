"""The WAIT cells of PyTorch 2.15 and later, and which form --fix writes."""

# RUN: %pytest %s

from importlib import metadata
from pathlib import Path
from unittest import mock

import pytest
from checking import expect

FILE = Path("s.csv")
OLD = (
    "0UNSHARD,0F0,0SEND_F0,0RECV_B0,0B0,0REDUCE_GRAD,0RESHARD\n"
    "1RECV_F0,1UNSHARD,1F0,1B0,1SEND_B0,1REDUCE_GRAD,1RESHARD\n"
)
NEW = (
    "0UNSHARD,0F0,0SEND_F0,0RECV_B0,0B0,0WAIT_SEND_F0,0REDUCE_GRAD,0WAIT_REDUCE_GRAD,0RESHARD\n"
    "1RECV_F0,1UNSHARD,1F0,1B0,1SEND_B0,1REDUCE_GRAD,1WAIT_REDUCE_GRAD,1RESHARD,1WAIT_SEND_B0\n"
)


@pytest.fixture(autouse=True)
def without_pytorch():
    with mock.patch.object(
        metadata, "version", side_effect=metadata.PackageNotFoundError
    ):
        yield


def given(text):
    FILE.write_text(text)
    return FILE


def fixed(text, *options):
    return expect(0, "check", given(text), *options, "--fix", "-").out


# The form is that of --torch, or else the installed PyTorch's, or else the file's.
@pytest.mark.parametrize(
    ("installed", "form"),
    [
        ("2.11.0+cu130", OLD),
        ("2.14.1", OLD),
        ("2.15.0a0+git1", NEW),
        ("3.0.0", NEW),
    ],
    ids=["2.11", "2.14", "2.15", "3.0"],
)
def test_the_installed_pytorch_chooses_the_form(installed, form):
    with mock.patch.object(metadata, "version", side_effect=[installed] * 9):
        for text in "0F0,0B0\n1F0,1B0", OLD, NEW:
            assert fixed(text) == form, installed


def test_without_pytorch_the_file_keeps_its_form():
    assert fixed(OLD) == OLD and fixed(NEW) == fixed("0F0,0B0\n1F0,1B0") == NEW


@pytest.mark.parametrize(
    "text", ["0F0,0B0\n1F0,1B0", OLD, NEW], ids=["compute", "old", "new"]
)
def test_the_option_chooses_the_form(text):
    assert fixed(text, "--torch=2.14") == OLD and fixed(text, "--torch=2.16") == NEW


def test_a_file_without_waits():
    expect(0, "check", given(OLD), says="for PyTorch 2.14 or older")
    expect(
        1, "check", FILE, "--torch=2.15", says="0SEND_F0 needs 0WAIT_SEND_F0 after it"
    )


def test_a_file_with_waits():
    expect(0, "check", given(NEW), omits=["note", "warning"])
    expect(1, "check", FILE, "--torch=2.14", says="0WAIT_SEND_F0 needs PyTorch 2.15")


def test_a_bad_version():
    expect(2, "check", given(NEW), "--torch=new", says="'new' is not a version")


WRONG_WAITS = {
    "no-forward-wait": (
        "0WAIT_SEND_F0,",
        "",
        "1:3: error: [bad-schedule] 0SEND_F0 needs 0WAIT_SEND_F0",
    ),
    "no-backward-wait": (
        ",1WAIT_SEND_B0",
        "",
        "2:5: error: [bad-schedule] 1SEND_B0 needs 1WAIT_SEND_B0",
    ),
    "early": (
        "0F0,",
        "0F0,0WAIT_SEND_F0,",
        "waits for 0SEND_F0, which has not started",
    ),
    "twice": (
        "0RESHARD",
        "0RESHARD,0WAIT_SEND_F0",
        "0SEND_F0, which has been waited for",
    ),
    "no-such-send": (
        "0RESHARD",
        "0RESHARD,0WAIT_SEND_B0",
        "0SEND_B0, which has not started",
    ),
    "no-such-microbatch": (
        "0WAIT_SEND_F0",
        "0WAIT_SEND_F1",
        "0SEND_F1, which has not started",
    ),
    "no-reduction-wait": (
        "1WAIT_REDUCE_GRAD,",
        "",
        "1REDUCE_GRAD needs 1WAIT_REDUCE_GRAD after it",
    ),
    "early-reduction-wait": (
        "1B0,",
        "1B0,1WAIT_REDUCE_GRAD,",
        "1REDUCE_GRAD, which has not started",
    ),
}


@pytest.mark.parametrize(("old", "new", "cause"), WRONG_WAITS.values(), ids=WRONG_WAITS)
def test_a_wrong_wait_is_found_and_fixed(old, new, cause):
    text = NEW.replace(old, new)
    expect(1, "check", given(text), says=cause)
    assert fixed(text) == NEW, (text, fixed(text))


@pytest.mark.parametrize(
    "cell", ["0WAIT_SEND_F", "0WAIT_REDUCE_GRAD0", "0WAIT_RECV_B0"]
)
def test_waits_that_are_no_cells(cell):
    expect(2, "check", given(NEW.replace("0RESHARD", cell)), says="is not a cell")


def test_a_rank_has_one_reduction_at_a_time():
    row = "0F0,1F0,1SEND_F0,1RECV_B0,1B0,1WAIT_SEND_F0,1REDUCE_GRAD,0B0,{}\n"
    last = "2RECV_F0,2F0,2B0,2SEND_B0,2WAIT_SEND_B0\n"
    in_turn = row.format("1WAIT_REDUCE_GRAD,0REDUCE_GRAD,0WAIT_REDUCE_GRAD") + last
    at_once = row.format("0REDUCE_GRAD,1WAIT_REDUCE_GRAD,0WAIT_REDUCE_GRAD") + last
    expect(0, "check", given(in_turn))
    expect(
        1, "check", given(at_once), says="1WAIT_REDUCE_GRAD before 0REDUCE_GRAD starts"
    )
    expect(0, "check", given(fixed(at_once)))


def test_a_wait_that_frees_memory_early_stays_where_it_is():
    hangs = (
        "0F0,0SEND_F0,0WAIT_SEND_F0,0F1,0SEND_F1,0WAIT_SEND_F1,0RECV_B0,0B0,0RECV_B1,0B1\n"
        "1RECV_F0,1F0,1B0,1SEND_B0,1WAIT_SEND_B0,1RECV_F1,1F1,1B1,1SEND_B1,1WAIT_SEND_B1\n"
    )
    expect(1, "check", given(hangs), says="0SEND_F1 and 1SEND_B0 wait on each other")
    safe = fixed(hangs)
    expect(0, "check", given(safe))
    kept = [cell for cell in safe.split(",") if "RECV" not in cell]
    assert kept[:6] == hangs.split(",")[:6]
