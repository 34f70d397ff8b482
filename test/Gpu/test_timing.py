"""Runs benchmarks/gpu.py. Its results must be right; its times are only reported."""

import runpy
import sys
from pathlib import Path

import pytest

FOLDER = Path(__file__).parents[2] / "benchmarks"
sys.path.append(str(FOLDER))
BENCHMARK = runpy.run_path(str(FOLDER / "gpu.py"))
# PyTorch's Muon iterates in bf16.
TOLERANCES = {"adamw": 1e-3, "muon": 0.1}


@pytest.mark.alone
@pytest.mark.parametrize("ranks", [1])
@pytest.mark.parametrize("contest", BENCHMARK["CONTESTS"])
def test_time(launcher, contest, record_property):
    [figures] = launcher.with_torch(
        lambda device: BENCHMARK["main"]([contest, f"--device={device}"])
    )
    record_property("figures", figures)
    record_property("notes", BENCHMARK["describe"](figures))
    for side, difference in figures["differences"].items():
        limit = TOLERANCES[figures["rule"]]
        assert difference < limit, f"{side} is {difference:.2g} off PyTorch's update"
