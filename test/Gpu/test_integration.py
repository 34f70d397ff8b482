"""test/Integration's programs under dtopt-run, on up to eight ranks."""

import re
from pathlib import Path

import pytest

FOLDER = Path(__file__).parent.parent / "Integration"
MOST_RANKS = {
    "foreign-scalars": 1,
    "foreign-code": 2,
    "tensor-values": 1,
    "dynamic-shapes": 2,
    "gradient-ops": 3,
    "numerics": 3,
    "shared-matrices": 4,
    "communication": 5,
    "batches": 3,
    "layouts": 6,
    "rules-and-types": 6,
    "exact-sums": 8,
    "../Rules/lamb-and-normuon": 4,
    "../Rules/less-memory": 4,
    "../Rules/rescale": 3,
}


def find_cases():
    for name, ranks in MOST_RANKS.items():
        place = FOLDER / name
        path = place.with_name(f"test_{place.name.replace('-', '_')}.py").resolve()
        # Those that are skipped unless TARGET is "cpu" have no row.
        text = re.sub(r'(?s)skipif\(\s*TARGET != "cpu".*?def ', "", path.read_text())
        for test in re.findall(r"def test_(\w+)", text):
            label = f"on{ranks}-{place.name} {test[:14]}"
            yield pytest.param(ranks, f"{path}::test_{test}", id=label)


class FirstError:
    """A plugin that keeps the first error, whose words belong in the report."""

    error = None

    def pytest_exception_interact(self, call):
        self.error = self.error or call.excinfo.value


@pytest.mark.long
@pytest.mark.parametrize(("ranks", "test"), list(find_cases()))
def test_run(launcher, ranks, test):
    def main():
        # It runs in this fork, where the launcher has wrapped dtopt_run. The suite's
        # conftest.py would put a build before the wheel, and a capture would swallow
        # the stack of a hang.
        options = ["--noconftest", "--capture=no", "--exitfirst"]
        options += ["-c", str(Path(__file__).with_name("pytest.ini"))]
        status = pytest.main([test, *options], [first := FirstError()])
        if first.error:
            raise first.error
        assert status == pytest.ExitCode.OK

    launcher.with_dtopt_run(main)
