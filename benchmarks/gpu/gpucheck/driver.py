"""What the check asks of NVIDIA's driver itself: the cards, and graphs."""

import ctypes
import os
from collections.abc import Callable
from ctypes import byref, c_char_p, c_int, c_ulonglong, c_void_p
from functools import cache

from . import UnavailableError

NO_DEVICE = 100
CAPABILITY_MAJOR = 75
CAPTURE_MODE_GLOBAL = 0


class DriverError(Exception):
    pass


@cache
def library() -> ctypes.CDLL:
    try:
        return ctypes.CDLL(os.environ.get("DTOPT_CUDA_DRIVER", "libcuda.so.1"))
    except OSError as error:
        raise UnavailableError(
            f"cannot load the NVIDIA driver ({error}); check nvidia-smi, and start a "
            "container with its GPUs (docker run --gpus all)"
        ) from None


def require(function: str, status: int) -> None:
    if status != 0:
        text = c_char_p()
        library().cuGetErrorString(status, byref(text))
        reason = (text.value or b"unknown error").decode()
        raise DriverError(f"{function} failed: {reason} ({status})")


def call(function: str, *arguments: object) -> None:
    require(function, getattr(library(), function)(*arguments))


def ask(function: str, *arguments: object) -> int:
    answer = c_int()
    call(function, byref(answer), *arguments)
    return answer.value


def version() -> tuple[int, int]:
    """The newest CUDA that the driver runs."""
    major, rest = divmod(ask("cuDriverGetVersion"), 1000)
    return major, rest // 10


def name_of(device: int) -> str:
    if not hasattr(library(), "cuDeviceGetName"):
        return "stand-in, not a real GPU"
    name = ctypes.create_string_buffer(256)
    call("cuDeviceGetName", name, len(name), device)
    return name.value.decode()


def cards() -> list[str]:
    """The names of the visible GPUs, of which there is at least one."""
    try:
        status = library().cuInit(0)
        if status != NO_DEVICE:
            require("cuInit", status)
        count = 0 if status == NO_DEVICE else ask("cuDeviceGetCount")
    except (DriverError, AttributeError) as error:
        raise UnavailableError(f"the NVIDIA driver does not start: {error}") from None
    if count == 0:
        raise UnavailableError(
            "the NVIDIA driver finds no GPU; check nvidia-smi and CUDA_VISIBLE_DEVICES"
        )
    devices = [ask("cuDeviceGet", ordinal) for ordinal in range(count)]
    for ordinal, device in enumerate(devices):
        if (major := ask("cuDeviceGetAttribute", CAPABILITY_MAJOR, device)) < 8:
            raise UnavailableError(
                f"GPU {ordinal} has compute capability {major}.x, and dtopt needs 8.0 "
                "or later; choose others with CUDA_VISIBLE_DEVICES"
            )
    return [name_of(device) for device in devices]


class Graph:
    """What `work` puts on the stream, captured instead of run."""

    def __init__(self, stream: c_void_p, work: Callable[[], None]) -> None:
        self.stream, self.graph, self.executable = stream, c_void_p(), c_void_p()
        call("cuStreamBeginCapture_v2", stream, CAPTURE_MODE_GLOBAL)
        work()
        call("cuStreamEndCapture", stream, byref(self.graph))
        no_flags = c_ulonglong(0)
        call(
            "cuGraphInstantiateWithFlags", byref(self.executable), self.graph, no_flags
        )

    def launch(self) -> None:
        call("cuGraphLaunch", self.executable, self.stream)

    def destroy(self) -> None:
        """NCCL waits for this before it lets go of a communicator."""
        call("cuGraphExecDestroy", self.executable)
        call("cuGraphDestroy", self.graph)
