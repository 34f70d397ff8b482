"""Fuzzes the readers of users' files.

A harness run without arguments tries a fixed series of inputs. With `--guided FOLDER`
and libFuzzer's options it is guided by coverage, and keeps its corpus and its findings
in FOLDER. With the names of files it tries just those.
"""

import atexit
import copy
import json
import os
import random
import shutil
import subprocess
import sys
import tempfile
import traceback
import zlib
from collections import Counter
from contextlib import nullcontext
from pathlib import Path
from unittest import mock

IS_GUIDED = sys.argv[1:2] == ["--guided"]

_NUMBERS = [0, 1, 2, 3, -1, 255, 2**24 - 1, 2**24, 2**31, 2**32, 2**63 - 1, 2**64]
_ODDITIES = [
    *(None, True, False, 0.5, 2.0, 1e300, float("nan"), 10**400, [], {}, [[]], [0]),
    *("", "0", "-1", "é\x1b[2J\n", "\0", "\ud800", '"\\', "../x", "9" * 5000, "²"),
]

if IS_GUIDED:
    try:
        import atheris
    except ImportError:
        atheris = None  # The harnesses in C++ do without it.


def instrumented():
    """What a harness imports under this tells the fuzzer which lines have run."""
    if not IS_GUIDED:
        return nullcontext()
    return atheris.instrument_imports(include=["dtopt"])


def scratch_folder():
    folder = tempfile.mkdtemp(prefix="dtopt-fuzz-")
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    return Path(folder)


def mutate_bytes(data, draw):
    if IS_GUIDED:
        return atheris.Mutate(data, len(data) + 64)
    at, length = draw.randint(0, len(data)), draw.choice([0, 1, 1, 4, 16])
    source = draw.randint(0, len(data))
    insertion = draw.choice([b"", draw.randbytes(1), data[source : source + 8]])
    return data[:at] + insertion + data[at + length :]


def _slots(tree):
    if isinstance(tree, dict | list):
        for key in list(tree) if isinstance(tree, dict) else range(len(tree)):
            yield tree, key
            yield from _slots(tree[key])


def mutate_tree(tree, draw, words=()):
    """Changes, removes, repeats or renames one member, at any depth."""
    slots = list(_slots(tree))
    if not slots:
        return
    (parent, key), (other, other_key) = draw.choice(slots), draw.choice(slots)
    old = parent[key]

    def reword(text):
        parts = text.split(".")
        if words and draw.random() < 0.7:
            parts[draw.randrange(len(parts))] = draw.choice(words)
            return ".".join(parts)
        data = mutate_bytes(text.encode(errors="replace"), draw)
        return data.decode(errors="replace")

    match draw.randrange(8):
        case 0:
            del parent[key]
        case 1:
            parent[key] = copy.deepcopy(draw.choice(_NUMBERS + _ODDITIES))
        case 2:
            parent[key] = copy.deepcopy(other[other_key])
        case 3 if isinstance(parent, list):
            parent.insert(draw.randint(0, len(parent)), copy.deepcopy(old))
        case 4 if isinstance(parent, list):
            parent.insert(draw.randrange(len(parent)), parent.pop(key))
        case 3:
            parent[reword(key)] = copy.deepcopy(old)
        case _ if type(old) is bool:
            parent[key] = not old
        case _ if type(old) is int:
            parent[key] = draw.choice([old + 1, old - 1, old * 2, *_NUMBERS[:4]])
        case _ if type(old) is str:
            parent[key] = reword(old)
        case _ if isinstance(parent, dict):
            parent[reword(key)] = parent.pop(key)
        case _:
            del parent[key]


def outcome(work, folder):
    """What `work` gives, or None if it refuses its input as it should."""
    from dtopt.inputs import InputError

    try:
        return work()
    except InputError as refusal:
        assert (refusal.file or "").startswith(str(folder)), f"no place: {refusal}"
        assert len(refusal.message) <= 2000
        assert "enough memory" not in refusal.message, refusal
        return None


def sampling_verifier(data, share):
    """Starting the verifier takes most of the time, so only 1 in `share` gets it.

    Gives whether this input does, and a context in which the others pass.
    """
    if zlib.crc32(data) % share == 0 or not IS_GUIDED:
        return True, nullcontext()
    return False, mock.patch("dtopt.check.verifier.find_faults", lambda _: [])


def expect_showable(result):
    """A check's result can be written as IR, as JSON and as a page."""
    from dtopt.report import report

    assert result.write_ir().encode()
    assert report(json.loads(json.dumps(result.to_json()))).html().encode()


def _guided_arguments(seeds):
    folder = Path(sys.argv[2])
    (folder / "corpus").mkdir(parents=True, exist_ok=True)
    for number, seed in enumerate(seeds):
        (folder / f"corpus/seed-{number}").write_bytes(seed)
    defaults = [f"-artifact_prefix={folder}/", "-timeout=60", "-print_final_stats=1"]
    return [*defaults, "-max_len=65536", *sys.argv[3:], str(folder / "corpus")]


def fuzz(attempt, seeds, mutate, runs, outcomes):
    """`attempt(data)` fails on a finding, and else names what became of the input.

    The fixed series must lead to each of `outcomes`.
    """
    if IS_GUIDED:

        def mutator(data, size, seed):
            return mutate(data, random.Random(seed))[:size]

        arguments = [sys.argv[0], *_guided_arguments(seeds)]
        atheris.Setup(arguments, attempt, custom_mutator=mutator)
        atheris.Fuzz()
    for name in sys.argv[1:]:
        print(f"{name}: {attempt(Path(name).read_bytes())}")
    if sys.argv[1:]:
        return
    draw, seen = random.Random(0), Counter()
    for run in range(runs):
        data = draw.choice(seeds)
        for _ in range(draw.randint(1, 3)):
            data = mutate(data, draw)
        try:
            seen[attempt(data)] += 1
        except Exception:
            sys.exit(f"{traceback.format_exc()}\ninput {run} was {data!r}")
    print(dict(seen))
    assert seen.keys() >= set(outcomes), seen


def fuzz_program(program, seeds, runs, **settings):
    """Runs a harness in C++, which has libFuzzer or else seeded-driver.cpp in it."""
    folder = scratch_folder()
    if IS_GUIDED:
        arguments = _guided_arguments(seeds)
    elif sys.argv[1:]:
        arguments = sys.argv[1:]
    else:
        arguments = [f"-runs={runs}", folder / "corpus"]
        (folder / "corpus").mkdir()
        for number, seed in enumerate(seeds):
            (folder / f"corpus/{number}").write_bytes(seed)
    environment = os.environ | settings | {"FUZZ_FILE": str(folder / "file")}
    done = subprocess.run([program, *arguments], env=environment, check=False)
    sys.exit(done.returncode)
