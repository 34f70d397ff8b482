"""What the benchmarks of the step share."""

import os
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from dtopt.importer.roles import layer_of
from dtopt.importer.sources import read_preset

HERE = Path(__file__).resolve().parent
RANKS = 2
ONE_THREAD = {
    "OMP_NUM_THREADS": "1",
    "MKL_NUM_THREADS": "1",
    "OPENBLAS_NUM_THREADS": "1",
    "GLOO_SOCKET_IFNAME": "lo",
}


class Tensor(NamedTuple):
    """Matrices are [out, in], as PyTorch's linear layers store them."""

    name: str
    shape: tuple[int, ...]
    suits_muon: bool = False


def tensors_of(model: str) -> list[Tensor]:
    if model == "small-tensors":
        return [Tensor(f"t{index}", (1000,)) for index in range(2000)]
    return [
        Tensor(
            tensor.name,
            tensor.shape[::-1] if tensor.owner == "transposed" else tensor.shape,
            len(tensor.shape) == 2 and layer_of(tensor.name) is not None,
        )
        for tensor in read_preset(model).tensors
    ]


def output_of(*command: object, **environment: str) -> str:
    """`timeout` ends a launcher with a signal that it passes on to its ranks."""
    return subprocess.check_output(
        ["timeout", "900", *map(str, command)],
        env=os.environ | ONE_THREAD | environment,
        text=True,
    )


def torchrun(script: str, *arguments: object, prefix: Sequence[str] = ()) -> str:
    return output_of(
        *prefix,
        *(sys.executable, "-m", "torch.distributed.run", f"--nproc-per-node={RANKS}"),
        *("--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0"),
        *("--local-addr=127.0.0.1", HERE / script, *arguments),
    )
