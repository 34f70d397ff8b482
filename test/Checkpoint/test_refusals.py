"""A damaged or mismatched file is refused by name, and the job stays as it was."""
# RUN: %pytest %s

import json
import os
import random
import shutil
from pathlib import Path

import numpy as np
import pytest
from checkpoints import Host, bits, mixed_job, read, run_job, write
from safetensors.numpy import save


def flipped(data, place, bit=0):
    return data[:place] + bytes([data[place] ^ 1 << bit]) + data[place + 1 :]


class BadFiles:
    """Variants of at-2. Each case is a path, and a part of its error."""

    def __init__(self):
        self.tensors, self.metadata = read("at-2")
        self.data = Path("at-2").read_bytes()
        self.start = 8 + int.from_bytes(self.data[:8], "little")
        self.cases = []

    def add(self, message, data=None, tensors=None, metadata=None):
        """A `None` among `tensors` removes that key, and all below it."""
        path = f"bad-{len(self.cases)}"
        self.cases.append((path, message))
        if data is not None:
            Path(path).write_bytes(data)
            return
        tensors = self.tensors | (tensors or {})
        gone = tuple(f"{key}/" for key, tensor in tensors.items() if tensor is None)
        kept = {k: t for k, t in tensors.items() if not f"{k}/".startswith(gone)}
        write(path, kept, self.metadata | (metadata or {}))

    def add_damage(self):
        header = json.loads(self.data[8 : self.start])
        for key, tensor in self.tensors.items():
            begin, end = header[key]["data_offsets"]
            for place in [begin, end - 1] if tensor.size else []:
                message = f"'{key}' does not match its checksum"
                self.add(message, flipped(self.data, self.start + place))
        draw = random.Random(0)
        for place in [*range(8), *draw.sample(range(self.start), 300)]:
            self.add("", flipped(self.data, place, draw.randrange(8)))
        for size in 0, 7, 100, self.start, len(self.data) - 1:
            self.add("is not a whole safetensors file", self.data[:size])
        self.add("leave a gap", self.data + bytes(8))
        self.add("is not a dtopt checkpoint", save(self.tensors))
        changed = self.metadata | {"note.dtopt-run.steps": "3"}
        self.add("its header does not match its checksum", save(self.tensors, changed))
        # Damage counts even where the job has no use for the tensor.
        self.add("'bias/master' does not", tensors={"bias/master": np.full(3, 1.25)})
        path = Path(self.cases[-1][0])
        path.write_bytes(
            path.read_bytes().replace(np.full(3, 1.25).tobytes(), bytes(24))
        )

    def add_mismatches(self):
        bias = self.tensors["bias"]
        for message, tensors in {
            "the file has no parameter 'bias'": {"bias": None},
            "the job has no parameter 'a', and lacks 1 more": {"a": bias, "b": bias},
            "'bias' is F32 [7, 43] in the file and F32 [301] in the job": {
                "bias": bias.reshape(7, 43)
            },
            "'frozen' is F16 [7] in the file and BF16 [7]": {
                "frozen": np.ones(7, "f2")
            },
            "the file has no 'half/state/exp_avg'": {"half/state/exp_avg": None},
            "no place for 'bias/state/other'": {"bias/state/other": bias},
            "'stack' cannot have taken -1 steps": {"stack/step": np.array(-1)},
        }.items():
            self.add(message, tensors=tensors)
        message = "'stack' has the rule dtopt.sgd in the file and dtopt.muon in the job"
        self.add(message, metadata={"rule.stack": "dtopt.sgd"})
        message = "of version 2, and this release reads version 1"
        self.add(message, metadata={"dtopt.checkpoint": "2"})

    def add_places(self):
        os.mkfifo("pipe")
        for name in "alone", "unlike", "hurt":
            shutil.copy("at-2", f"{name}-0")
        shutil.copy("at-1", "unlike-1")
        Path("hurt-1").write_bytes(flipped(self.data, len(self.data) - 1))
        self.cases += [
            ("missing", "No such file"),
            ("pipe", "it is not a regular file"),
            (".", "it is a folder"),
            ("alone-#", "a file system that all ranks see (on rank 1)"),
            ("unlike-#", "is not the checkpoint that rank 0 sees"),
            ("hurt-#", "does not match its checksum (on rank 1)"),
        ]


@pytest.fixture(scope="module")
def prepared(tmp_path_factory):
    """A folder with the checkpoints of three ranks, and a host of two."""
    folder = tmp_path_factory.mktemp("prepared")
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        run_job(mixed_job(3), "--steps=2", "--save=at-{step}", "--save-every=1")
        return folder, Host(mixed_job(2))


@pytest.fixture
def host(prepared, tmp_path):
    folder, host = prepared
    for name in "at-1", "at-2":
        shutil.copy(folder / name, tmp_path)
    return host


@pytest.mark.parametrize(
    "add",
    [BadFiles.add_damage, BadFiles.add_mismatches, BadFiles.add_places],
    ids=["damage", "mismatches", "places"],
)
def test_nothing_changes(host, add):
    add(files := BadFiles())
    loads = [f"load {path}" for path, _ in files.cases]
    first, *errors, last = host.answers("load at-1", *loads, "save after")
    assert (first, last) == ("done", "done")
    for (path, message), error in zip(files.cases, errors, strict=True):
        assert path.rstrip("#") in error
        assert message in error, path
    assert bits(read("after")[0]) == bits(read("at-1")[0])


def test_notes(host):
    assert host.answers("load at-1", "save after") == ["done", "done"]
    notes = [f"note after {key}" for key in ("shared", "log-1", "other")]
    assert host.answers(*notes, "note missing key") == [
        "log-0",
        '"café"\t\\',
        "none",
        "cannot open missing: No such file or directory",
    ]
