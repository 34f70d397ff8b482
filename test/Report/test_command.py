"""The terminal's tables, the device's verdict, and inputs that are no plans."""
# RUN: rm -rf %t && mkdir %t && cd %t && %python %s %root

import copy
import json
import re
import sys
from pathlib import Path

from commands import dtopt, refused

from dtopt import Module
from dtopt.report import units
from dtopt.report.devices import Device

root, file = Path(sys.argv[1]), Path("plan.json")
module, inputs = root / "examples/llama3-8b.mlir", root / "test/Report/Inputs"
plan = Module.load(module).plan(target="cuda")
file.write_text(json.dumps(plan, indent=1))
balance, peak = plan["balance"], max(need["total"] for need in plan["memory"])

assert [units.size(n) for n in (0, 1023, 1536, 2**30 - 1)] == [
    "0 B",
    "1,023 B",
    "1.50 KiB",
    "1.00 GiB",
]
assert (units.work(12.34e12), units.duration(0.25)) == ("12.3 TFLOP", "250 ms")

text = dtopt("report", file, "-o", "plan.html")
assert "64 ranks, 291 tensors, 224 matrices" in text and len(text.splitlines()) < 30
for measure in units.MEASURES:
    [line] = [line for line in text.splitlines() if line.startswith(measure.title)]
    rules = "plan", "classic", "largest_first", "lower_bound"
    figures = [measure.format(balance[rule][measure.key]) for rule in rules]
    assert re.split("  +", line)[1:] == [
        *figures,
        f"{balance['distance'][measure.key]:.2f}",
    ]
assert dtopt("report", file, "-o", "-") == Path("plan.html").read_text()
planned = dtopt("report", module, "--pipeline", "target=cuda")
assert planned.splitlines()[1:] == text.splitlines()[1:]

# Each rank is over or not to the byte, and a plan that does not fit is a fault.
assert "Fits the device" in dtopt("report", file, f"--device={peak}B")
result = json.loads(dtopt("report", file, f"--device={peak - 1}B", "--json", status=1))
at_peak = sum(need["rank_count"] for need in plan["memory"] if need["total"] == peak)
assert result["verdict"] == "fault" and result["fit"]["ranks_over"] == at_peak
assert result["balance"]["classic"]["work"] == balance["classic"]["work"]
assert "Does not fit A100-40GB" in dtopt("report", file, "--device=a100-40gb", status=1)
for name, size in {
    "NVIDIA H100": 79 * 2**30,
    "24 GB": 24e9,
    "1.5gib": 3 * 2**29,
}.items():
    assert Device.parse(name).bytes == size
refused("a100-40gb, a100-80gb", "report", file, "--device=A100")
for name in "80", "0GB", "-1GB", "abacus":
    refused("give a size like 80GiB", "report", file, f"--device={name}")

first = root / "test/Formats/Inputs/plan-1.json"
old = dtopt("report", first, "-o", "old.html", "--device=t4")
assert "an earlier release" in old and re.search(r"\n4 +4 .* 5\.25 KiB\n", old)
assert "Bytes an element" not in old + Path("old.html").read_text()

for state, size in ("f32", 12), ("bf16", 6):
    options = "--optimizer=lamb", "--dtype=bf16", f"--state-dtype={state}"
    dtopt("import", "gpt2-124m", *options, "-o", "lamb.mlir")
    shown = dtopt("report", "lamb.mlir", "-o", "lamb.html")
    page = re.sub("<.*?>", " ", Path("lamb.html").read_text())
    for view in shown, page:
        assert re.search(rf"lamb +bf16 +{state} +{size} +148\b", view), view
        assert not re.search("muon|newton", view, re.I)
[kept] = json.loads(dtopt("report", "lamb.mlir", "--json"))["state"]
assert (kept["state_type"], kept["bytes_per_element"]) == ("bf16", 6)

clean = file.read_text()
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
    file.write_text(json.dumps(document))
    return file


for wanted, path, value in [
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
]:
    refused(wanted, "report", changed(plan, path, value), "-o", "never.html")
assert not Path("never.html").exists()
file.write_text('{"model_type": "llama"}')
refused("dtopt import takes a model", "report", file)
file.write_text(clean)
refused("this is the input", "report", file, "-o", file)
refused("cannot read it", "report", "lost.json")
refused("warp", "report", module, "--pipeline=target=warp")
refused("speed", "report", module, "--pipeline=speed=11")

# What is refused gives the same page as the JSON of its check.
for source in inputs / "both-send-first.csv", inputs / "ring.mlir":
    file.write_text(dtopt("check", source, "--json", status=1))
    assert "error: [deadlock]" in dtopt("report", source, "-o", "direct.html", status=1)
    assert dtopt("report", file, "-o", "-", status=1) == Path("direct.html").read_text()
    assert "The wait cycle" in Path("direct.html").read_text()
refusal = json.loads(file.read_text())
refused(
    "cycle[0] names no op", "report", changed(refusal, ["cycle", 0, "to", "op"], 99)
)
assert "not shown" not in Path("direct.html").read_text()
cut = changed(refusal, ["cycle"], refusal["cycle"][:4])
assert "ranks that are not shown" in dtopt("report", cut, "-o", "-", status=1)
nameless = copy.deepcopy(refusal)
for row in nameless["timeline"]:
    for op in row["ops"]:
        op["label"] = ""
file.write_text(json.dumps(nameless))
assert "The wait cycle" in dtopt("report", file, "-o", "-", status=1)
pinned = root / "examples/failures/everything-on-device-zero.mlir"
assert "[wrong-device]" in dtopt("report", pinned, "--pipeline=target=cuda", status=1)
refused(
    "only for a module", "report", inputs / "both-send-first.csv", "--pipeline=audit"
)
refused("only for dumps", "report", module, "--ranks=4")
Path("empty.mlir").write_text("\n")
refused("the file is empty", "report", "empty.mlir")
