"""dtopt's runtime and CUDA back end, from the archive's own libraries."""

import ctypes
from ctypes import POINTER, byref, c_char_p, c_int64, c_size_t, c_void_p
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from . import ROOT, UnavailableError, abi
from .rendezvous import FileRendezvous

LIBRARIES = [f"libdtopt_{name}.so.{abi.VERSION}" for name in ("runtime", "cuda")]


class DtoptError(Exception):
    pass


def require(error: bytes | None) -> None:
    if error is not None:
        raise DtoptError(error.decode(errors="replace"))


@cache
def libraries() -> tuple[ctypes.CDLL, ctypes.CDLL]:
    """Once the runtime is loaded, a module finds it by name wherever it lies."""
    try:
        core, cuda = (ctypes.CDLL(str(ROOT / "lib" / name)) for name in LIBRARIES)
    except OSError as error:
        raise UnavailableError(
            f"cannot load dtopt's libraries ({error}); they need the processor "
            "architecture of the machine that packed them, and a C and C++ library "
            "about as new"
        ) from None
    for name in ("create", "param_written", "signature", "call"):
        getattr(core, f"dtopt_job_{name}").restype = c_char_p
    core.dtopt_job_param.restype = POINTER(abi.Param)
    cuda.dtopt_cuda_create.restype = cuda.dtopt_nccl_create.restype = c_char_p
    cuda.dtopt_cuda_stream.restype = c_void_p
    return core, cuda


@dataclass(frozen=True)
class Buffer:
    """Memory of the device."""

    address: int
    type: int
    elements: int

    @property
    def size(self) -> int:
        return self.elements * abi.SIZES[self.type]


class Gpu:
    """One rank's device and communicator. They last as long as the process."""

    def __init__(self, ordinal: int, rendezvous: FileRendezvous) -> None:
        _, cuda = libraries()
        self.ordinal, self.rendezvous = ordinal, rendezvous
        self.device, self.communicator = POINTER(abi.Device)(), c_void_p()
        require(cuda.dtopt_cuda_create(None, byref(self.device)))
        self.table = self.device.contents
        require(self.table.select(self.table.self, ordinal))
        require(
            cuda.dtopt_nccl_create(
                self.device, byref(rendezvous.table), byref(self.communicator)
            )
        )
        self.stream = c_void_p(cuda.dtopt_cuda_stream(self.device))

    def allocate(self, element_type: int, elements: int) -> Buffer:
        memory, size = c_void_p(), elements * abi.SIZES[element_type]
        require(self.table.allocate(self.table.self, size, byref(memory)))
        return Buffer(memory.value or 0, element_type, elements)

    def release(self, buffer: Buffer) -> None:
        self.table.release(self.table.self, buffer.address, buffer.size)

    def write(self, buffer: Buffer, data: bytes) -> None:
        if len(data) != buffer.size:
            raise DtoptError(f"{len(data)} bytes do not fit a tensor of {buffer.size}")
        table = self.table
        require(table.copy_from_host(table.self, buffer.address, data, buffer.size))

    def read(self, buffer: Buffer) -> bytes:
        table, data = self.table, ctypes.create_string_buffer(buffer.size)
        require(table.copy_to_host(table.self, data, buffer.address, buffer.size))
        return data.raw

    def copy(self, to: int, source: int, size: int) -> None:
        require(self.table.copy(self.table.self, to, source, size))

    def synchronize(self) -> None:
        require(self.table.synchronize(self.table.self))


class Job:
    """`buffers` has its parameters and gradients, and the values of program "main",
    under the keys of a case's calls."""

    def __init__(self, gpu: Gpu, module: Path) -> None:
        self.gpu, self.core, self.handle = gpu, libraries()[0], c_void_p()
        require(
            self.core.dtopt_job_create(
                ctypes.CDLL(str(module)).dtopt_module_setup,
                gpu.device,
                gpu.communicator,
                c_int64(gpu.ordinal),
                byref(self.handle),
            )
        )
        self.buffers: dict[str, Buffer] = {}
        self.params: list[str] = []
        while found := self.core.dtopt_job_param(
            self.handle, c_size_t(len(self.params))
        ):
            param = found.contents
            name, tensor = param.name.decode(), param.tensor
            self.params.append(name)
            self.buffers[name] = Buffer(param.data, tensor.type, tensor.elements)
            self.buffers[f"{name}.grad"] = Buffer(
                param.gradient, param.gradient_type, tensor.elements
            )

        found = POINTER(abi.Signature)()
        require(self.core.dtopt_job_signature(self.handle, b"main", byref(found)))
        entry = found.contents
        self.values: list[Buffer] = []
        self.arguments = self._provide(
            "arg", [entry.arguments[i].contents for i in range(entry.argument_count)]
        )
        self.results = self._provide(
            "result", [entry.results[i].contents for i in range(entry.result_count)]
        )

    def _provide(self, key: str, values: list[abi.Value]) -> "ctypes.Array[c_void_p]":
        pointers = (c_void_p * len(values))()
        for index, value in enumerate(values):
            if not value.is_on_device:
                raise DtoptError(f"{key}{index} is not passed in the device's memory")
            buffer = self.gpu.allocate(value.tensor.type, value.tensor.elements)
            self.values.append(buffer)
            self.buffers[f"{key}{index}"] = buffer
            pointers[index] = buffer.address
        return pointers

    def write(self, key: str, data: bytes) -> None:
        self.gpu.write(self.buffers[key], data)
        if key in self.params:
            self.note_written(key)

    def note_written(self, param: str) -> None:
        index = c_size_t(self.params.index(param))
        require(self.core.dtopt_job_param_written(self.handle, index))

    def call(self, program: bytes = b"main") -> None:
        require(
            self.core.dtopt_job_call(self.handle, program, self.arguments, self.results)
        )

    def destroy(self) -> None:
        self.gpu.synchronize()
        self.core.dtopt_job_destroy(self.handle)
        for buffer in self.values:
            self.gpu.release(buffer)
