"""Has dtopt.torch take CPU tensors for a GPU's, and step them on the stand-ins.

The job is compiled for cuda, and its kernels are the PTX that a GPU would get. What
torch.cuda would do is played here, so this shows nothing of PyTorch's own side.
"""

import contextlib
import ctypes
import os
import sys
from collections import Counter
from ctypes import c_ulonglong, c_void_p
from pathlib import Path
from unittest import mock

import torch
from torch.multiprocessing.reductions import StorageWeakRef
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from dtopt.torch import backward, communicator, framework, host, stream

sys.path.append(str(Path(__file__).parents[1] / "Gpu"))
import driver

DLPACK_CPU = 1
aten = torch.ops.aten
_WAITING = {aten._local_scalar_dense, aten.equal, aten.is_nonzero, aten.nonzero}


class _Relabelled:
    def __init__(self, value, device_type):
        self._value, self._type = value, device_type

    def __dlpack__(self, **_):
        capsule = self._value()
        driver._DLTensor.of(capsule).device_type = self._type
        return capsule

    def __dlpack_device__(self):
        return self._type, 0


class _Event:
    def __init__(self, gpu):
        self._gpu, self._time = gpu, gpu.time

    def record(self, _):
        self._time = self._gpu.time

    def query(self):
        return self._gpu.time >= self._time + self._gpu.lag

    def synchronize(self):
        self._gpu.waits["event"] += 1


class _Stream:
    def __init__(self, gpu, handle=0):
        self._gpu, self.cuda_stream, self.is_capturing = gpu, handle, False

    def wait_stream(self, other):
        if other.is_capturing and not self.is_capturing:
            self.is_capturing, self._gpu.joined = True, self
            handle = c_void_p(self.cuda_stream)
            driver.call("cuStreamBeginCapture_v2", handle, driver.GLOBAL_CAPTURE)

    def wait_event(self, _):
        pass

    def record_event(self):
        return _Event(self._gpu)


class Gpu(TorchDispatchMode):
    """Make one in a rank. As a context, it counts what the work in it costs.

    The device is `lag` ticks of `time` behind the host.
    """

    def __init__(self, log):
        super().__init__()
        os.environ |= {"STAND_IN_HOST_MEMORY": "1", "STAND_IN_LOG": str(log)}
        self._log = Path(f"{log}.0")
        self.time, self.lag, self.joined = 0, 0, None
        self.waits, self.bytes, self.launches = Counter(), 0, 0
        self._on_device, self._is_in_transfer = set(), False
        self._current = _Stream(self)
        # PyTorch looks for GPUs once, and must not find the stand-in.
        torch._C._cuda_getDeviceCount()
        driver.DriverHost(0, 0, has_own_stream=False)
        driver._library().standInKernelBytes.restype = ctypes.c_uint64
        self._play_cuda()
        self._relabel()
        self._watch_reads()

    def _play_cuda(self):
        def make_stream(_, priority=0):
            # That is one for reading the state, which any thread may do.
            if priority:
                return _Stream(self)
            made = driver.ask(c_void_p, "cuStreamCreate", driver.NON_BLOCKING)
            return _Stream(self, made.value)

        @contextlib.contextmanager
        def use(chosen):
            if not chosen.cuda_stream:
                yield
                return
            before, self._current = self._current, chosen
            try:
                yield
            finally:
                self._current = before

        cuda = mock.Mock(
            Stream=make_stream,
            Event=lambda **_: _Event(self),
            stream=use,
            current_stream=lambda _: self._current,
            is_current_stream_capturing=lambda: self._current.is_capturing,
        )

        def zeros(size, **_):
            aligned = torch.zeros(size + 256, dtype=torch.int8)
            return self.take(aligned[-aligned.data_ptr() % 256 :][:size])

        stream.torch = mock.Mock(cuda=cuda, zeros=zeros, from_dlpack=self._view)
        host.JobStream = lambda _: stream.JobStream(torch.device("cuda", 0))

        def start(own, transfers):
            self._is_in_transfer = True
            own.wait(own._start(transfers))
            self._is_in_transfer = False
            return []

        communicator.Communicator.start = start

    def _relabel(self):
        self._from_dlpack = torch.from_dlpack
        torch.from_dlpack = framework.from_dlpack = self._view
        export = torch.utils.dlpack.to_dlpack
        torch.Tensor.__dlpack__ = lambda tensor, **_: _Relabelled(
            lambda: export(tensor), driver.DLPACK_CUDA
        ).__dlpack__()

    def _view(self, buffer):
        return self.take(self._from_dlpack(_Relabelled(buffer.__dlpack__, DLPACK_CPU)))

    def _watch_reads(self):
        """These pass PyTorch's dispatcher by."""

        def watch(owner, name):
            plain = getattr(owner, name)

            def counted(first, *rest):
                self.waits.update(name for t in tree_leaves(first) if self._has(t))
                return plain(first, *rest)

            setattr(owner, name, counted)

        for name in "tolist", "numpy":
            watch(torch.Tensor, name)
        for module in framework, backward:
            watch(module, "checksums")
        watch(backward, "_norm_of")

    def take(self, tensor):
        """It counts as the device's from now on, as does what is made from it."""
        self._on_device.add(StorageWeakRef(tensor.untyped_storage()))
        return tensor

    def live_memory(self):
        return {block for block in self._on_device if not block.expired()}

    def _has(self, tensor):
        if not isinstance(tensor, torch.Tensor) or tensor.is_sparse:
            return False
        with torch._C.DisableTorchFunctionSubclass():
            return StorageWeakRef(tensor.untyped_storage()) in self._on_device

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        result, kind = function(*args, **kwargs or {}), function.overloadpacket
        inputs = list(filter(self._has, tree_leaves((args, kwargs))))
        if not inputs or self._is_in_transfer or function.namespace != "aten":
            return result
        if kind in _WAITING:
            self.waits[kind.__name__] += 1
        is_download = kind is aten._to_copy and kwargs.get("non_blocking")
        outputs = [t for t in tree_leaves(result) if isinstance(t, torch.Tensor)]
        made = [t for t in outputs if not self._has(t)]
        with torch._C.DisableTorchFunctionSubclass():
            for tensor in () if is_download else made:
                self.take(tensor)
            if not function.is_view and kind is not aten.empty_like:
                self.launches += 1
                self.bytes += sum(tensor.nbytes for tensor in inputs + made)
        return result

    def __enter__(self):
        self.waits, self.launches = Counter(), 0
        self.bytes = -driver._library().standInKernelBytes()
        self._calls_before = len(self._log.read_text().splitlines())
        return super().__enter__()

    def __exit__(self, *problem):
        self.bytes += driver._library().standInKernelBytes()
        self.calls = self._log.read_text().splitlines()[self._calls_before :]
        for name, *rest in map(str.split, self.calls):
            if name.endswith(("Synchronize", "Query")) or "DtoH" in name:
                self.waits[name] += 1
            self.launches += name.startswith(("cuLaunch", "cuMem", "cublasLtMatmul"))
            if name.startswith(("cuMemset", "cuMemcpy")):
                size = int(rest[0].removeprefix("bytes="))
                self.bytes += size * (2 if "DtoD" in name else 1)
        return super().__exit__(*problem)

    def capture(self, work):
        """It gives a function that replays the job's part of the work."""
        self._current.is_capturing, graph = True, c_void_p()
        try:
            work()
        finally:
            self._current.is_capturing = False
            if joined := self.joined:
                self.joined, joined.is_capturing = None, False
                handle = c_void_p(joined.cuda_stream)
                driver.call("cuStreamEndCapture", handle, ctypes.byref(graph))
        ready = driver.ask(
            c_void_p, "cuGraphInstantiateWithFlags", graph, c_ulonglong(0)
        )
        return lambda: driver.call("cuGraphLaunch", ready, handle)
