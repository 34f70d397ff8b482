"""The terminal's tables, the device's verdict, and inputs that are no plans."""
# RUN: %pytest %s

import copy
import json
import re
from pathlib import Path

import pytest
from commands import dtopt, refused
from environment import ROOT

from dtopt import Module
from dtopt.report import units
from dtopt.report.devices import Device

FILE = Path("plan.json")
MODULE, INPUTS = ROOT / "examples/llama3-8b.mlir", ROOT / "test/Report/Inputs"


@pytest.fixture(scope="module")
def plan():
    return Module.load(MODULE).plan(target="cuda")


@pytest.fixture
def file(plan):
    FILE.write_text(json.dumps(plan, indent=1))
    return FILE


def test_units():
    assert [units.size(n) for n in (0, 1023, 1536, 2**30 - 1)] == [
        "0 B",
        "1,023 B",
        "1.50 KiB",
        "1.00 GiB",
    ]
    assert (units.work(12.34e12), units.duration(0.25)) == ("12.3 TFLOP", "250 ms")


def test_tables(plan, file):
    text = dtopt("report", file, "-o", "plan.html")
    assert "64 ranks, 291 tensors, 224 matrices" in text and len(text.splitlines()) < 30
    balance = plan["balance"]
    for measure in units.MEASURES:
        [line] = [line for line in text.splitlines() if line.startswith(measure.title)]
        rules = "plan", "classic", "largest_first", "lower_bound"
        figures = [measure.format(balance[rule][measure.key]) for rule in rules]
        assert re.split("  +", line)[1:] == [
            *figures,
            f"{balance['distance'][measure.key]:.2f}",
        ]
    assert dtopt("report", file, "-o", "-") == Path("plan.html").read_text()
    planned = dtopt("report", MODULE, "--pipeline", "target=cuda")
    assert planned.splitlines()[1:] == text.splitlines()[1:]


def test_fit(plan, file):
    # Each rank is over or not to the byte, and a plan that does not fit is a fault.
    balance, peak = plan["balance"], max(need["total"] for need in plan["memory"])
    assert "Fits the device" in dtopt("report", file, f"--device={peak}B")
    result = json.loads(
        dtopt("report", file, f"--device={peak - 1}B", "--json", status=1)
    )
    at_peak = sum(
        need["rank_count"] for need in plan["memory"] if need["total"] == peak
    )
    assert result["verdict"] == "fault" and result["fit"]["ranks_over"] == at_peak
    assert result["balance"]["classic"]["work"] == balance["classic"]["work"]
    assert "Does not fit A100-40GB" in dtopt(
        "report", file, "--device=a100-40gb", status=1
    )


@pytest.mark.parametrize(
    ("name", "size"),
    {
        "NVIDIA H100": 79 * 2**30,
        "24 GB": 24e9,
        "1.5gib": 3 * 2**29,
    }.items(),
)
def test_a_device_by_name_or_size(name, size):
    assert Device.parse(name).bytes == size


def test_an_ambiguous_device(file):
    refused("a100-40gb, a100-80gb", "report", file, "--device=A100")


@pytest.mark.parametrize("name", ["80", "0GB", "-1GB", "abacus"])
def test_a_bad_size(file, name):
    refused("give a size like 80GiB", "report", file, f"--device={name}")


def test_a_plan_of_an_earlier_release():
    first = ROOT / "test/Formats/Inputs/plan-1.json"
    old = dtopt("report", first, "-o", "old.html", "--device=t4")
    assert "an earlier release" in old and re.search(r"\n4 +4 .* 5\.25 KiB\n", old)
    assert "Bytes an element" not in old + Path("old.html").read_text()


@pytest.mark.parametrize(("state", "size"), [("f32", 12), ("bf16", 6)])
def test_state_of_a_rule_without_matrices(state, size):
    options = "--optimizer=lamb", "--dtype=bf16", f"--state-dtype={state}"
    dtopt("import", "gpt2-124m", *options, "-o", "lamb.mlir")
    shown = dtopt("report", "lamb.mlir", "-o", "lamb.html")
    page = re.sub("<.*?>", " ", Path("lamb.html").read_text())
    for view in shown, page:
        assert re.search(rf"lamb +bf16 +{state} +{size} +148\b", view), view
        assert not re.search("muon|newton", view, re.I)
    if state == "bf16":
        [kept] = json.loads(dtopt("report", "lamb.mlir", "--json"))["state"]
        assert (kept["state_type"], kept["bytes_per_element"]) == ("bf16", 6)


def test_as_people_save_it(file):
    clean, text = file.read_text(), dtopt("report", file, "-o", "plan.html")
    for data in (
        clean.encode("utf-8-sig"),
        ("\n" + clean).replace("\n", "\r\n").encode("utf-8-sig"),
    ):
        file.write_bytes(data)
        assert dtopt("report", file) == text
        Path("PLAN").write_bytes(data)
        assert dtopt("report", "PLAN") == text.replace("plan.json", "PLAN")


def changed(document, path, value):
    document = inner = copy.deepcopy(document)
    for key in path[:-1]:
        inner = inner[key]
    inner[path[-1]] = value
    FILE.write_text(json.dumps(document))
    return FILE


DAMAGES = [
    ("its version is 2", ["version"], 2),
    ("buckets[1].slots[0].param must be text", ["buckets", 1, "slots", 0, "param"], 5),
    ("buckets[0].name is missing", ["buckets", 0], {}),
    ("buckets[0].type is none of", ["buckets", 0, "type"], "i3"),
    ("memory[0].total is out of range", ["memory", 0, "total"], -1),
    ("balance.plan.work is out of range", ["balance", "plan", "work"], float("nan")),
    ("ranks is out of range", ["ranks"], 2**40),
    ("memory must have each rank once", ["memory"], []),
    (
        "loads must have each rank once",
        ["balance", "plan", "loads", 0, "ranks"],
        [[0, 2**50, 1]],
    ),
]


@pytest.mark.parametrize(
    ("wanted", "path", "value"), DAMAGES, ids=[row[0] for row in DAMAGES]
)
def test_a_damaged_plan(plan, wanted, path, value):
    refused(wanted, "report", changed(plan, path, value), "-o", "never.html")
    assert not Path("never.html").exists()


def test_a_config_is_no_plan():
    FILE.write_text('{"model_type": "llama"}')
    refused("dtopt import takes a model", "report", FILE)


def test_the_input_is_spared(file):
    refused("this is the input", "report", file, "-o", file)


def test_an_absent_file():
    refused("cannot read it", "report", "lost.json")


def test_bad_pipeline_options():
    refused("warp", "report", MODULE, "--pipeline=target=warp")
    refused("speed", "report", MODULE, "--pipeline=speed=11")


@pytest.mark.parametrize("name", ["both-send-first.csv", "ring.mlir"])
def test_a_refusal_gives_the_same_page_as_the_json_of_its_check(name):
    source = INPUTS / name
    FILE.write_text(dtopt("check", source, "--json", status=1))
    assert "error: [deadlock]" in dtopt("report", source, "-o", "direct.html", status=1)
    assert dtopt("report", FILE, "-o", "-", status=1) == Path("direct.html").read_text()
    assert "The wait cycle" in Path("direct.html").read_text()
    if name == "ring.mlir":
        assert "not shown" not in Path("direct.html").read_text()


@pytest.fixture(scope="module")
def refusal():
    return json.loads(dtopt("check", INPUTS / "ring.mlir", "--json", status=1))


def test_a_cycle_that_names_no_op(refusal):
    refused(
        "cycle[0] names no op", "report", changed(refusal, ["cycle", 0, "to", "op"], 99)
    )


def test_a_cycle_through_ranks_that_are_not_shown(refusal):
    cut = changed(refusal, ["cycle"], refusal["cycle"][:4])
    assert "ranks that are not shown" in dtopt("report", cut, "-o", "-", status=1)


def test_ops_without_labels(refusal):
    nameless = copy.deepcopy(refusal)
    for row in nameless["timeline"]:
        for op in row["ops"]:
            op["label"] = ""
    FILE.write_text(json.dumps(nameless))
    assert "The wait cycle" in dtopt("report", FILE, "-o", "-", status=1)


def test_a_module_that_does_not_compile():
    pinned = ROOT / "examples/failures/everything-on-device-zero.mlir"
    assert "[wrong-device]" in dtopt(
        "report", pinned, "--pipeline=target=cuda", status=1
    )


def test_options_for_another_kind_of_input():
    refused(
        "only for a module",
        "report",
        INPUTS / "both-send-first.csv",
        "--pipeline=audit",
    )
    refused("only for dumps", "report", MODULE, "--ranks=4")


def test_an_empty_file():
    Path("empty.mlir").write_text("\n")
    refused("the file is empty", "report", "empty.mlir")
