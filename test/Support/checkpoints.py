"""What the tests of checkpoints share."""

import subprocess
import zlib
from pathlib import Path

import reference
from environment import MPIRUN
from running import DTYPES, TARGET, dtopt_run
from safetensors import safe_open
from safetensors.numpy import load_file, save_file
from sharded import Job, Param

TYPE_NAMES = {dtype: name.upper() for name, dtype in DTYPES.items()}


def mixed_job(ranks, **changes):
    """Every kind of state, with pieces that end inside parameters."""
    params = {
        "bias": Param((301,), "adam"),
        "half": Param((9, 31), "adam", "bf16"),
        "matrix": Param((8, 12), "muon", "bf16"),
        "stack": Param((5, 4, 6), "muon"),
        "scalar": Param((), "adam"),
        "empty": Param((0, 3), "adam"),
        "frozen": Param((7,), dtype="bf16"),
    } | changes
    rules = {"adam": reference.AdamW(), "muon": reference.Muon()}
    return Job({"dp": ranks}, rules, {n: p for n, p in params.items() if p})


def read(path):
    with safe_open(path, "np") as file:
        return load_file(path), file.metadata()


def sealed(tensors, metadata):
    """The metadata with its checksums, worked out as docs/checkpoints.md says."""
    metadata = {k: v for k, v in metadata.items() if "crc32" not in k}
    for key, tensor in tensors.items():
        metadata[f"crc32.{key}"] = f"{zlib.crc32(tensor.tobytes()):08x}"
    forms = {
        k: f"{TYPE_NAMES[t.dtype.type]} {list(t.shape)}" for k, t in tensors.items()
    }
    pairs = sorted(metadata.items()) + sorted(forms.items())
    text = "".join(f"{key}\0{value}\0" for key, value in pairs)
    return metadata | {"dtopt.header_crc32": f"{zlib.crc32(text.encode()):08x}"}


def write(path, tensors, metadata):
    save_file(tensors, path, sealed(tensors, metadata))


def bits(tensors):
    return {k: (t.dtype, t.shape, t.tobytes()) for k, t in tensors.items()}


def run_job(job, *options, pipeline="", error=None):
    module = job if isinstance(job, str) else job.module()
    result = dtopt_run(
        "-", f"--pipeline=target={TARGET} {pipeline}", *options, input=module
    )
    assert result.returncode == (1 if error else 0), result.stderr
    assert result.stderr.count(error or "error") == bool(error), result.stderr
    return result


class Host:
    """Runs checkpoint-host.c on a job, which it compiles into the current folder."""

    def __init__(self, job):
        self.library, self.ranks = Path("job.so").resolve(), job.world
        command = ["dtopt-compile", "-", "-o", self.library]
        subprocess.run(command, input=job.module(), text=True, check=True)

    def launch(self, *commands, **environment):
        words = [word for command in commands for word in command.split()]
        settings = [f"{name}={value}" for name, value in environment.items()]
        mpirun = [*MPIRUN, "-n", str(self.ranks)]
        host = ["env", *settings, "dtopt-test-checkpoint", self.library]
        return subprocess.run(
            mpirun + host + words, capture_output=True, text=True, check=False
        )

    def answers(self, *commands, **options):
        """Gives the answer to each command, which all ranks must share."""
        result = self.launch(*commands, **options)
        assert result.returncode == 0, result.stderr
        logs = {Path(f"log-{rank}").read_text() for rank in range(self.ranks)}
        assert len(logs) == 1, logs
        return logs.pop().split("\n")[:-1]
