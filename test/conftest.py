"""Lets pytest run a file of tests by itself, as it does under lit."""

import os
import sys
from pathlib import Path

import pytest

sys.path.insert(0, str(Path(__file__).parent / "Support"))

import environment

if "DTOPT_TEST_UNDER_LIT" not in os.environ:
    os.environ |= environment.variables(environment.BUILD)
    sys.path.insert(0, str(environment.BUILD / "python"))


def pytest_configure(config):
    files = {Path(name.partition("::")[0]) for name in config.args}
    if len(files) != 1 or files.pop().is_dir():
        raise pytest.UsageError(
            "name one file: its tests fork ranks, so each framework needs a process of "
            "its own. To run a folder, give it to lit, as in `lit -v build/test/Python`."
        )


@pytest.fixture(autouse=True)
def in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
