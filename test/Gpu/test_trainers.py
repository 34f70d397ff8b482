"""Hosts' runs with stock AdamW, with dtopt, and from each one's checkpoint."""

import os
import runpy
from importlib.util import find_spec
from pathlib import Path

import pytest

TESTS = Path(__file__).parent.parent
# Each host's package, and its tests on CPUs, whose functions run here too.
HOSTS = {
    "trainer": ("transformers", "Python/test_torch_trainer.py"),
    "lightning": ("lightning", "Python/test_torch_lightning.py"),
    "accelerate": ("accelerate", "Python/test_torch_accelerate.py"),
    "torchtitan": ("torchtitan", "Sharding/test_torchtitan_models.py"),
}


def run(launcher, host, work):
    package, script = HOSTS[host]
    if not find_spec(package):
        pytest.skip(f"not tried: {package} is not installed")

    def main(device):
        os.environ["TEST_DEVICE"] = device.type
        work(runpy.run_path(str(TESTS / script)))

    launcher.as_torchrun(main)


@pytest.mark.parametrize("ranks", [1, 2])
@pytest.mark.parametrize("host", ["trainer", "lightning"])
def test_training(launcher, host):
    run(launcher, host, lambda script: script["compare"](script["train"]))


@pytest.mark.long
@pytest.mark.parametrize("ranks", [2])
@pytest.mark.parametrize("host", HOSTS)
def test_under_fsdp(launcher, host):
    run(launcher, host, lambda script: script["under_fsdp"]())
