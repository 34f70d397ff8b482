"""A fault on rank 1 of 3 is an error on all, which says where and who is missing."""
# RUN: %pytest %s
# RUN: %if cuda-stand-ins %{ %on_cuda %pytest %s %}
# RUN: %on_xpu %pytest %s

import os
import re
import subprocess
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

import pytest
from environment import MPIRUN
from running import TARGET

MODULE = Path(__file__).parent / "Inputs/step.mlir"
LINES = MODULE.read_text().splitlines()


def at(op):
    [line] = [number for number, text in enumerate(LINES, 1) if op in text]
    return rf"\S*step\.mlir:{line}:\d+"


def compile_in(folder, name):
    module, path = MODULE, folder / f"{name}.so"
    if name == "stale":
        module = folder / "stale.mlir"
        module.write_text("\n".join(LINES).replace("constant 0.1", "constant 0.3"))
    options = "shared-memory=false" if name == "messages" else ""
    command = ["dtopt-compile", module, f"--pipeline=target={TARGET} {options}"]
    subprocess.run([*command, "-o", path], check=True)
    return path


def errors_of(words, library, victim_library, victim_settings):
    """The launcher is told not to end the others when one dies."""
    command = [*MPIRUN, "--quiet", "--mca", "orte_enable_recovery", "1"]
    for rank in range(3):
        settings = [f"{k}={v}" for k, v in victim_settings.items() if rank == 1]
        own = victim_library if rank == 1 else library
        command += [":"] if rank else []
        command += ["-n", "1", "env", *settings, "dtopt-test-faults", own, *words]
    with tempfile.TemporaryDirectory() as folder:
        result = subprocess.run(
            command,
            capture_output=True,
            text=True,
            check=False,
            env=os.environ | {"TMPDIR": folder},
            cwd=folder,
        )
        assert not Path(folder, "never-written").exists()
    is_clean = result.returncode == 0 and not result.stderr
    assert is_clean or "kill" in words, (words, result.stdout, result.stderr)
    found = re.findall(r"^(\d): (.*)$", result.stdout, re.MULTILINE)
    return {int(rank): message for rank, message in found}


class Case(NamedTuple):
    words: list
    patterns: tuple
    libraries: tuple
    """The names of the others' library and of the victim's."""
    victim_settings: dict


def expect(words, *patterns, library="usual", victim_library=None, **settings):
    libraries = library, victim_library or library
    parts = [*words.split(), *sorted(set(libraries) - {"usual"})]
    parts += [f"{name}={value}" for name, value in settings.items()]
    CASES["-".join(parts)] = Case(words.split(), patterns, libraries, settings)


CASES = {}
SYNC = rf"{at('dtopt.sync_grads')}: sync_grads in [^(]+\(ranks 0-2\)"
MISSING = r"\[timed-out\] it has not ended within 1 s; rank 1 is missing"

expect("kill", SYNC, MISSING)
expect("stall", SYNC, MISSING)
expect("late", r"the job's creation", MISSING)
expect("full", "the device is full")
expect("give-up", "the data has run out")
expect(
    "twin",
    r'\[ranks-disagree\] .*rank 1 has program "twin" at ' + at("dtopt.sync_grads"),
    r'rank [02] has program "main"',
)
expect("save", "saving a checkpoint", SYNC)
expect("uniform checks", 'rank 1 has the uniform argument "root" = 1', '"root" = 0')
expect("replica checks", r"rank 1 has a replica of @vector with checksum")
expect(
    "branch checks",
    rf"rank 1 has all_reduce \(sum\) of 8 i32 at {at('@dp : tensor<8xi32>')}",
    rf"rank [02] has all_reduce \(sum\) of 8 f32 at {at('@dp : tensor<8xf32>')}",
)

if TARGET == "cpu":
    expect("stall", SYNC, MISSING, library="messages")
    expect("huge", r"cannot allocate \d{16} bytes for a tensor")
    expect("setting checks", r"rank 1 has beta1 of @adam = 0\.5", r"= 0\.9")
    expect("none", "rank 1 has a module with checksum", victim_library="stale")
    expect("no-module", "there is no module")
    expect("lost-device", "the device is lost")
    expect("none", "rank 1 has checks on", DTOPT_CHECK=1)
    # The rank that gives up is not next to the one at fault.
    expect(
        "stall relay",
        rf"{at('recv from 1')}: recv from rank 1 in @dp",
        rf"{at('recv from 2')}: recv from rank 2 in @dp",
        MISSING,
    )
    expect("elsewhere", rf"{at('barrier')}: barrier in @pair \(ranks 0-1\)", SYNC)
elif TARGET == "cuda":
    expect("huge", r"cuMemAlloc failed for \d{16} bytes")
    expect("none", "ncclAllGather failed", STAND_IN_FAIL="ncclAllGather:3")
    expect("none", "ncclCommInitRankConfig", STAND_IN_FAIL="ncclCommInitRankConfig")
    expect("none", "cuLaunchKernel failed", STAND_IN_FAIL="cuLaunchKernel:30")
    expect("remote-error", "NCCL failed in flight")
    # Only the watchdog's thread can end a wait that the host makes itself.
    expect("stall own-wait threads", SYNC, MISSING)
    expect("stall own-wait", SYNC, r"\[timed-out\]")
else:
    expect("none", "bkcl_broadcast failed", STAND_IN_FAIL="bkcl_broadcast:7")
    expect("none", "bkcl_init_rank failed", STAND_IN_FAIL="bkcl_init_rank")


@pytest.fixture(scope="module")
def runs(request, tmp_path_factory):
    """The chosen cases run three at a time, since most of the time they only wait."""
    folder = tmp_path_factory.mktemp("libraries")
    names = [item.callspec.params["name"] for item in request.session.items]
    needed = {library for name in names for library in CASES[name].libraries}
    paths = {library: compile_in(folder, library) for library in needed}

    def run(case):
        libraries = [paths[library] for library in case.libraries]
        return errors_of(case.words, *libraries, case.victim_settings)

    with ThreadPoolExecutor(3) as pool:
        return {name: pool.submit(run, CASES[name]) for name in names}


@pytest.mark.parametrize("name", CASES)
def test_fault(runs, name):
    """Each survivor's error must have all the patterns."""
    case, errors = CASES[name], runs[name].result()
    assert set(errors) == ({0, 2} if "kill" in case.words else {0, 1, 2})
    for error in errors.values():
        for pattern in case.patterns:
            assert re.search(pattern, error), f"{error!r} lacks {pattern}"
