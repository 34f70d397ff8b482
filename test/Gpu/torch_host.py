"""PyTorch as the host of a dtopt.Job, with the methods of driver.DriverHost."""

import numpy as np
import torch
from running import DTYPES

import dtopt.torch

TYPES = {
    "f16": torch.float16,
    "bf16": torch.bfloat16,
    "f32": torch.float32,
    "f64": torch.float64,
    "i1": torch.bool,
    "i8": torch.int8,
    "i32": torch.int32,
    "i64": torch.int64,
}


class TorchHost:
    def __init__(self, device, rank, *, has_own_stream):
        self._device, self.rank, self.target = device, rank, device.type
        if has_own_stream and device.type == "cuda":
            torch.cuda.set_stream(torch.cuda.Stream())
        self.communicator = dtopt.torch.Communicator(device=device)

    def job(self, compiled, **options):
        if self.target == "cuda":
            options = {
                "device": self._device.index,
                "stream": torch.cuda.current_stream().cuda_stream,
                "allocate": self._allocate,
            } | options
        return dtopt.Job(compiled, self.communicator, **options)

    def _allocate(self, size):
        return torch.zeros(size, dtype=torch.int8, device=self._device)

    def upload(self, array):
        [dtype] = [name for name, known in DTYPES.items() if known == array.dtype]
        # PyTorch does not know NumPy's bf16.
        data = torch.from_numpy(array.flatten().view(np.uint8))
        return data.view(TYPES[dtype]).view(array.shape).to(self._device)

    def address_of(self, tensor):
        return tensor.data_ptr()

    def write(self, buffer, values):
        tensor = torch.from_dlpack(buffer)
        tensor.copy_(self.upload(np.asarray(values).astype(_numpy_type(tensor))))

    def read(self, buffer):
        tensor = torch.from_dlpack(buffer)
        assert tensor.device == self._device
        data = tensor.to("cpu", copy=True).flatten().view(torch.uint8).numpy()
        return data.view(_numpy_type(tensor)).reshape(tensor.shape)

    def capture(self, work):
        return self.capture_on(self._device, work)

    @staticmethod
    def capture_on(device, work):
        if device.type == "cpu":
            return work
        graph, stream = torch.cuda.CUDAGraph(), torch.cuda.current_stream()
        # The process groups' watchdogs go on asking about events.
        with torch.cuda.graph(graph, stream=stream, capture_error_mode="thread_local"):
            result = work()

        def replay():
            graph.replay()
            return result

        return replay


def _numpy_type(tensor):
    return next(DTYPES[name] for name, known in TYPES.items() if known == tensor.dtype)
