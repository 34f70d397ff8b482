"""A worker that connects the ranks with NCCL alone. If it fails, the machine is at
fault; if it does not, any later failure is dtopt's."""

import ctypes
import os
import struct
from ctypes import byref, c_char_p, c_size_t, c_ubyte, c_void_p

from . import UnavailableError, abi
from .processes import Task

NCCL_F32, NCCL_SUM = 7, 0


class UniqueId(ctypes.Structure):
    _fields_ = (("internal", c_ubyte * 128),)


def work(task: Task) -> None:
    try:
        nccl = ctypes.CDLL(os.environ.get("DTOPT_NCCL", "libnccl.so.2"))
    except OSError as error:
        raise UnavailableError(f"cannot load NCCL ({error})") from None
    nccl.ncclGetErrorString.restype = c_char_p

    def call(function: str, *arguments: object) -> None:
        if status := getattr(nccl, function)(*arguments):
            reason = nccl.ncclGetErrorString(status).decode()
            raise UnavailableError(f"{function} failed: {reason} ({status})")

    gpu = task.open_gpu()
    code, own, communicator = ctypes.c_int(), UniqueId(), c_void_p()
    call("ncclGetVersion", byref(code))
    if task.rank == 0:
        call("ncclGetUniqueId", byref(own))
    shared = gpu.rendezvous.share(tuple(range(task.ranks)), bytes(own))
    unique = UniqueId.from_buffer_copy(shared)
    call("ncclCommInitRank", byref(communicator), task.ranks, unique, task.rank)

    # NCCL makes its connections when they are first used.
    buffer = gpu.allocate(abi.TYPES.index("f32"), 1)
    gpu.write(buffer, struct.pack("f", 1))
    in_place = (c_void_p(buffer.address),) * 2
    one_sum = c_size_t(1), NCCL_F32, NCCL_SUM
    call("ncclAllReduce", *in_place, *one_sum, communicator, gpu.stream)
    if gpu.read(buffer) != struct.pack("f", task.ranks):
        raise UnavailableError("NCCL's own all-reduce gives a wrong sum")
    call("ncclCommDestroy", communicator)
    number = code.value
    task.report({"nccl": f"{number // 10000}.{number // 100 % 100}.{number % 100}"})
