"""Where the build is, and the variables that every test runs with."""

import os
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
BUILD = ROOT / os.environ.get("DTOPT_BUILD_DIR", "build")
MPIEXEC = os.environ.get("MPIEXEC", "mpiexec")
# Every run on several ranks has a time limit and stays on this machine.
MPIRUN = [
    *("timeout", "120", MPIEXEC, "--allow-run-as-root", "--oversubscribe"),
    *("--bind-to", "none", "--mca", "plm", "isolated", "--mca", "pml", "ob1"),
    *("--mca", "btl", "self,vader", "--mca", "oob_tcp_if_include", "lo"),
    *("--mca", "btl_vader_single_copy_mechanism", "none"),
]


def variables(build):
    return {
        "DTOPT_BUILD_DIR": str(build),
        "PATH": f"{build}/bin:{os.environ['PATH']}",
        "PYTHONPATH": f"{build}/python:{ROOT}/test/Support",
        "DTOPT_CACHE_DIR": f"{build}/test/cache",
        # Tests share the cores, so a rank that waits must not keep one.
        "OMPI_MCA_mpi_yield_when_idle": "1",
        "OPENBLAS_NUM_THREADS": "1",
        # Otherwise mpirun sleeps for two seconds whenever a rank fails.
        "OMPI_MCA_odls_base_sigkill_timeout": "0",
    }


def stand_ins(sdk, build=BUILD):
    """The variables with which a process finds a vendor's stand-in libraries."""
    target, _, _ = sdk.partition("-xre5")
    return {
        "TEST_TARGET": "cpu" if sdk == "processor" else target,
        "LD_LIBRARY_PATH": f"{build}/test/stand-ins/{sdk}",
    } | ({"STAND_IN_XPU": "legacy"} if sdk == "xpu-legacy" else {})


def cuda_beside_torch(build=BUILD):
    """PyTorch must get NVIDIA's own libraries, which have the stand-ins' names."""
    folder = f"{build}/test/stand-ins/cuda"
    return {
        "TEST_TARGET": "cuda",
        "DTOPT_CUDA_DRIVER": f"{folder}/libcuda.so.1",
        "DTOPT_CUBLAS": f"{folder}/libcublas.so.13",
        "DTOPT_NCCL": f"{folder}/libnccl.so.2",
    }
