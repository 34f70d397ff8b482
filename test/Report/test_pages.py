"""The pages in a real browser. A test that fails leaves pictures of them in its folder."""
# REQUIRES: chromium
# RUN: %pytest %s

import shutil
from pathlib import Path

import pytest
from browser import browser
from environment import ROOT

from dtopt.check import check
from dtopt.importer import import_model
from dtopt.report import report, units

HOSTILE = '</script><img src=x onerror="window.hit=1"><!--&amp;'


@pytest.fixture(scope="module")
def plan():
    # A real plan for 16,384 ranks, with its last bucket repeated up to 45,000 tensors.
    plan = import_model("llama3-8b", "pp=4,dp=512,tp=8").module.plan(target="cuda")
    last = plan["buckets"][-1]
    for number in range(45_000 - 291):
        slot = {"param": f"extra.{number}.weight", "offset": 0, "elements": 64}
        plan["buckets"].append(last | {"name": f"more{number}", "slots": [slot]})
    plan["buckets"][-1]["slots"][0]["param"] = plan["matrices"][0]["param"] = HOSTILE
    plan["buckets"][0]["color"] = plan["target"] = HOSTILE + "\ud800" + "x" * 300
    return plan


def show(page, name, document, **view):
    Path(f"{name}.html").write_text(report(document, HOSTILE, device="h100").html())
    page.open(f"{name}.html", **view)
    assert not page.seen("Runtime.exceptionThrown", "Log.entryAdded"), page.events
    assert len(page.seen("Network.requestWillBeSent")) == 1
    assert page.value("!window.hit && !document.querySelector('img, b > b, li > b')")
    assert page.value("document.documentElement.scrollWidth <= innerWidth")
    page.save_picture(f"{name}.png")


def text(page, selector):
    return page.value(f"document.querySelector({selector!r}).innerText")


def tab_to(page, selector):
    for _ in range(30):
        page.press("Tab")
        if page.value(f"document.activeElement.matches({selector!r})"):
            return
    raise AssertionError(f"the keyboard does not reach {selector}")


def is_dark(page):
    color = page.value("getComputedStyle(document.body).backgroundColor")
    return int(color[4:].split(",")[0]) < 128


def shown(page, selector):
    found = f"[...document.querySelectorAll({selector!r})]"
    return page.value(f"{found}.filter(e => e.checkVisibility()).length")


# For each arrow: the ops at its two ends, and whether it passes through any.
ARROWS = """{
  const boxes = [...document.querySelectorAll('.op')].map(op => [op, op.getBBox()]);
  const at = (p, margin) => boxes.find(([, b]) =>
    Math.abs(p.x - b.x - b.width / 2) < b.width / 2 + margin &&
    Math.abs(p.y - b.y - b.height / 2) < b.height / 2 + margin);
  [...document.querySelectorAll('.edge')].map(edge => {
    const point = share => edge.getPointAtLength(edge.getTotalLength() * share);
    const ends = [0, 1].map(share => boxes.indexOf(at(point(share), 1)));
    return [...ends, [...Array(100).keys()].some(i => at(point(i / 100), -2))];
  });
}"""


@pytest.fixture(scope="module")
def page():
    with browser(shutil.which("chromium") or shutil.which("google-chrome")) as page:
        yield page


def test_a_large_plan(page, plan):
    show(page, "plan", plan)
    assert "16,384 ranks" in text(page, "header") and "45,000 tensors" in text(
        page, "header"
    )
    assert text(page, "h1") == HOSTILE
    assert page.value("document.querySelectorAll('*').length") < 10_000
    assert page.value("document.documentElement.scrollHeight") < 5_000

    # All of it works from the keyboard.
    assert not is_dark(page)
    tab_to(page, "#theme")
    page.press("Enter")
    assert is_dark(page)
    assert (shown(page, ".by-load svg"), shown(page, ".by-rank svg")) == (3, 0)
    tab_to(page, "#by-load")
    page.press("ArrowLeft")
    assert (shown(page, ".by-load svg"), shown(page, ".by-rank svg")) == (0, 3)

    tab_to(page, "#rank")
    page.type("12345")
    rows = text(page, "#rank-result tbody").splitlines()
    for row, rule in zip(rows, ("plan", "classic"), strict=True):
        [load] = [
            load
            for load in plan["balance"][rule]["loads"]
            for first, count, stride in load["ranks"]
            if 12345 in (first + i * stride for i in range(count))
        ]
        assert row.split("\t")[1:] == [m.format(load[m.key]) for m in units.MEASURES]

    tab_to(page, ".folded input")
    before = shown(page, "tr")
    page.press(" ")
    assert shown(page, "tr") > before
    tab_to(page, "#bucket-result button:last-child")
    page.press("Enter")
    assert text(page, "#bucket-result .pager span").startswith("11 to 20 of")
    tab_to(page, "#tensor")
    page.type("ONERROR")
    assert text(page, "#tensor-result td") == HOSTILE and not page.value("window.hit")
    assert text(page, "#tensor-result .pager span") == "1 to 1 of 1"

    # The tallest bar and the bound stand in the ratio of their figures.
    ratio = page.value("""{
      const chart = document.querySelector('.by-rank svg');
      const heights = [...chart.querySelectorAll('rect')].map(bar => bar.getBBox().height);
      Math.max(...heights) / (100 - chart.querySelector('.bound').getBBox().y);
    }""")
    assert abs(ratio / plan["balance"]["distance"]["work"] - 1) < 0.01


def test_narrow_and_dark(page, plan):
    show(
        page,
        "narrow",
        plan | {"buckets": plan["buckets"][:9]},
        width=380,
        scheme="dark",
    )
    assert is_dark(page)


def test_a_sharded_plan(page):
    sharded = import_model("gpt2-124m", "dp=2,fsdp=4,tp=2").module.plan()
    show(page, "sharded", sharded)
    assert shown(page, ".stack .unsharded") == 1 and not shown(page, ".classic")
    assert "Sent to one rank, and back\t8" in text(page, "section:last-child table")
    tab_to(page, "#tensor")
    page.type("wte")
    times = " \N{MULTIPLICATION SIGN} "
    assert text(page, "#tensor-result tbody").strip().split("\t")[3:] == [
        f"50258{times}768",
        "8",
        f"6283{times}768",
        "every holder",
    ]


@pytest.mark.parametrize("name", ["both-send-first.csv", "ring.mlir"])
def test_the_arrows_of_a_cycle(page, name):
    result = check(ROOT / "test/Report/Inputs" / name).to_json()
    result["timeline"][0]["ops"][0]["label"] = result["timeline"][0]["name"] = HOSTILE
    show(page, name, result)
    ops = [
        (row["rank"], i) for row in result["timeline"] for i in range(len(row["ops"]))
    ]
    ends = [[edge[end] for end in ("from", "to")] for edge in result["cycle"]]
    wanted = [
        [*(ops.index((e["rank"], e["op"])) for e in pair), False] for pair in ends
    ]
    assert len(wanted) >= 4 and page.value(ARROWS) == wanted
    assert shown(page, ".steps li") == len(wanted) and HOSTILE in text(page, ".steps")
