"""Lets a script that asks for CUDA run on the CPU.

Each CUDA device that it names becomes the CPU. The script is told that there is a GPU
for each rank, so that it takes the path that it would in the real job, while PyTorch's
own code is told the truth.
"""

import contextlib
import functools
import os
import sys
import time
from collections import defaultdict
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

import torch
from torch.distributed import distributed_c10d as c10d
from torch.distributed.device_mesh import DeviceMesh
from torch.overrides import TorchFunctionMode

from . import batch_norm
from .patching import edit_arguments, replace

_TORCH = os.path.dirname(torch.__file__) + os.sep
_MEMORY = 80 * 2**30
_PROPERTIES = SimpleNamespace(
    name="dtopt stand-in",
    major=8,
    minor=0,
    total_memory=_MEMORY,
    multi_processor_count=1,
    uuid="0",
)
# What the script gets for a CUDA device. Only its identity tells it from the CPU.
_GPU = torch.device("cpu")


def _is_cuda(device: object) -> bool:
    if isinstance(device, torch.device):
        return bool(device.type == "cuda")
    return isinstance(device, str) and device.partition(":")[0] == "cuda"


class _Idle(contextlib.nullcontext["_Idle"]):
    """A stream, an event, or a context that selects one. The CPU runs in order."""

    cuda_stream = stream_id = priority = 0
    device = _GPU

    def __init__(self, *_: object, **__: object) -> None:
        super().__init__(self)
        self.time = time.monotonic()

    def record(self, *_: object, **__: object) -> "_Idle":
        self.time = time.monotonic()
        return self

    record_event = wait = wait_event = wait_stream = synchronize = record

    def query(self) -> bool:
        return True

    def elapsed_time(self, end: "_Idle") -> float:
        return max((end.time - self.time) * 1000, 1e-3)


class _OnCpu(TorchFunctionMode):
    def __init__(self, on_use: Callable[[], None]) -> None:
        super().__init__()
        self.on_use = on_use

    def move(self, device: object) -> object:
        """A bare number is a CUDA device too."""
        if type(device) is int or _is_cuda(device):
            self.on_use()
            return "cpu"
        return device

    def __torch_function__(
        self,
        function: Any,
        types: object,
        args: tuple[Any, ...] = (),
        kwargs: dict[str, Any] | None = None,
    ) -> object:
        kwargs = dict(kwargs or {})
        name = getattr(function, "__name__", "")
        if function is torch.device:
            named = args[0] if args else kwargs.get("type", kwargs.get("device"))
            if named is _GPU or self.move(named) is not named:
                return _GPU
        elif name == "type" and len(args) > 1 and isinstance(args[1], str):
            args = (args[0], args[1].replace(".cuda.", "."), *args[2:])
        elif name in ("cuda", "pin_memory", "record_stream"):
            self.on_use()
            return args[0]
        elif name in ("to", "_parse_to"):
            at = int(name == "to")
            args = (*args[:at], *map(self.move, args[at : at + 1]), *args[at + 1 :])
        if "device" in kwargs:
            kwargs["device"] = self.move(kwargs["device"])
        if kwargs.get("pin_memory"):
            kwargs["pin_memory"] = False
        return function(*args, **kwargs)


class _CpuGenerators(type):
    """The class of a stand-in for torch.Generator, which no mode sees."""

    def __call__(cls, device: object = "cpu") -> Any:
        return torch._C.Generator("cpu" if _is_cuda(device) else device)

    def __instancecheck__(cls, instance: object) -> bool:
        return isinstance(instance, torch._C.Generator)


def _is_torch_asking() -> bool:
    """Whether the caller was called by PyTorch's own code."""
    return sys._getframe(2).f_code.co_filename.startswith(_TORCH)


def _answer(owner: Any, name: str, value: object) -> None:
    original = getattr(owner, name, None)
    if original is None:
        return

    @functools.wraps(original)
    def pretend(*args: object, **kwargs: object) -> object:
        return original(*args, **kwargs) if _is_torch_asking() else value

    setattr(owner, name, pretend)


def _suggest_nccl() -> None:
    """A script that is told "gloo" for its GPU would be held to the wrong rules."""
    original = getattr(c10d, "get_default_backend_for_device", None)
    if original is None:
        return

    def suggest(device: object) -> object:
        is_gpu = device is _GPU or _is_cuda(device)
        return "nccl" if is_gpu and not _is_torch_asking() else original(device)

    replace(c10d, "get_default_backend_for_device", suggest)


def _pretend_to_have_gpus(rank: int, world: int) -> None:
    answers: dict[object, str] = {
        True: "is_available is_bf16_supported is_initialized",
        None: "init set_device set_device_index set_device_idx synchronize set_stream "
        "empty_cache set_rng_state set_rng_state_all reset_peak_memory_stats "
        "reset_max_memory_allocated set_per_process_memory_fraction ipc_collect "
        "reset_accumulated_memory_stats _record_memory_history _dump_snapshot",
        _Idle(): "current_stream default_stream stream device_index",
        _PROPERTIES.name: "get_device_name memory_summary",
        (_PROPERTIES.major, _PROPERTIES.minor): "get_device_capability",
        (_MEMORY, _MEMORY): "mem_get_info",
        0: "memory_allocated max_memory_allocated memory_reserved max_memory_reserved "
        "utilization initial_seed",
    }
    values = {name: value for value, names in answers.items() for name in names.split()}
    values |= {
        "device_count": world,
        "current_device": rank,
        "current_device_index": rank,
        "get_device_properties": _PROPERTIES,
        "current_accelerator": torch.device("cuda"),
        "get_rng_state": torch.get_rng_state(),
        "get_rng_state_all": [torch.get_rng_state()] * world,
        "memory_stats": defaultdict(int),
    }
    for owner in (torch.cuda, torch.cuda.memory, getattr(torch, "accelerator", None)):
        for name, value in values.items():
            _answer(owner, name, value)
    for name in ("range_push", "range_pop", "mark", "range"):
        _answer(torch.cuda.nvtx, name, _Idle())
    torch.cuda.Stream = torch.cuda.Event = torch.cuda.device = _Idle
    torch.Stream = torch.Event = _Idle
    for kind in ("Half", "BFloat16", "Float", "Double", "Byte", "Int", "Long", "Bool"):
        setattr(torch.cuda, f"{kind}Tensor", getattr(torch, f"{kind}Tensor"))


def install(rank: int, world: int, on_use: Callable[[], None]) -> None:
    mode = _OnCpu(on_use)

    def move(name: str) -> Callable[[dict[str, Any]], None]:
        return lambda given: given.update({name: mode.move(given[name])})

    def move_autocast(given: dict[str, Any]) -> None:
        if _is_cuda(given["device_type"]):
            given.update(device_type="cpu", dtype=given["dtype"] or torch.float16)

    _pretend_to_have_gpus(rank, world)
    _suggest_nccl()
    batch_norm.install()
    edit_arguments(torch.random, "fork_rng", lambda given: given.update(devices=[]))
    edit_arguments(DeviceMesh, "__init__", move("device_type"))
    edit_arguments(torch.amp.GradScaler, "__init__", move("device"))
    edit_arguments(torch.autocast, "__init__", move_autocast)
    edit_arguments(
        torch.nn.parallel.DistributedDataParallel,
        "__init__",
        lambda given: given.update(device_ids=None, output_device=None),
    )
    torch.serialization.register_package(
        0, lambda _: None, lambda storage, place: storage if _is_cuda(place) else None
    )

    torch.Generator = _CpuGenerators("Generator", (), {})

    # The mode is off while it handles backward(), which may run the script's code.
    run_backward = torch.autograd._engine_run_backward

    def run_backward_on_cpu(*args: object, **kwargs: object) -> object:
        with mode:
            return run_backward(*args, **kwargs)

    torch.autograd._engine_run_backward = run_backward_on_cpu
    mode.__enter__()
