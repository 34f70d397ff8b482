# SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
"""Lets a script that asks for CUDA run on the CPU.

The script is told that there is a GPU for each rank, so that it takes the path that it
would in the real job, while PyTorch's own code is told the truth.
"""

import contextlib
import functools
import sys
import threading
import time
from collections import defaultdict
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any, ClassVar

import torch
from torch.distributed import distributed_c10d as c10d

from . import batch_norm, external_tensors, wrappers
from .device_mode import LegacyType, OnCpu, classify, show, tensors_in
from .patching import edit_arguments, replace
from .places import Places, is_cuda, join, mark, storage_of

_MEMORY = 80 * 2**30
_PROPERTIES = SimpleNamespace(
    name="dtopt stand-in",
    major=8,
    minor=0,
    total_memory=_MEMORY,
    multi_processor_count=1,
    uuid="0",
)
_LEGACY_TYPES = "Half BFloat16 Float Double Byte Char Short Int Long Bool"


class _NoOpStream(contextlib.nullcontext["_NoOpStream"]):
    """A stream, an event, or a context that selects one. The CPU runs in order."""

    cuda_stream = stream_id = priority = 0
    device = torch.device("cuda")

    def __init__(self, *_: object, **__: object) -> None:
        super().__init__(self)
        self.time = time.monotonic()

    def record(self, *_: object, **__: object) -> "_NoOpStream":
        self.time = time.monotonic()
        return self

    record_event = wait = wait_event = wait_stream = synchronize = record

    def query(self) -> bool:
        return True

    def elapsed_time(self, end: "_NoOpStream") -> float:
        return max((end.time - self.time) * 1000, 1e-3)


class _DeviceGuard:
    """Stands in for torch.cuda.device."""

    places: ClassVar[Places]

    def __init__(self, device: object) -> None:
        self.device = device

    def __enter__(self) -> None:
        self.before = self.places.current
        self.places.select(self.device)

    def __exit__(self, *_: object) -> None:
        self.places.current = self.before


class _GpuGenerator(torch._C.Generator):
    @property
    def device(self) -> torch.device:
        return super().device if _is_torch_asking() else _NoOpStream.device


class _CpuGenerators(type):
    """The class of a stand-in for torch.Generator, which no TorchFunctionMode sees."""

    def __call__(cls, device: object = "cpu") -> Any:
        return _GpuGenerator() if is_cuda(device) else torch._C.Generator(device)

    def __instancecheck__(cls, instance: object) -> bool:
        return isinstance(instance, torch._C.Generator)


def _is_torch_asking() -> bool:
    """Whether the caller was called by PyTorch's own code."""
    return classify(sys._getframe(2).f_code.co_filename) != "script"


def _override_for_script(owner: Any, name: str, answer: Callable[..., object]) -> None:
    original = getattr(owner, name, None)
    if original is None:
        return

    @functools.wraps(original)
    def pretend(*args: object, **kwargs: object) -> object:
        return (original if _is_torch_asking() else answer)(*args, **kwargs)

    setattr(owner, name, pretend)


def _suggest_nccl() -> None:
    """A script that is told "gloo" for its GPU would be held to the wrong rules."""
    original = getattr(c10d, "get_default_backend_for_device", None)
    if original is None:
        return

    def suggest(device: object) -> object:
        is_gpu = is_cuda(device) and not _is_torch_asking()
        return "nccl" if is_gpu else original(device)

    replace(c10d, "get_default_backend_for_device", suggest)


def _always(value: object) -> Callable[..., object]:
    return lambda *_, **__: value


def _pretend_to_have_gpus(places: Places) -> None:
    answers: dict[object, str] = {
        True: "is_available is_bf16_supported is_tf32_supported",
        None: "init synchronize set_stream "
        "empty_cache set_rng_state set_rng_state_all reset_peak_memory_stats "
        "reset_max_memory_allocated set_per_process_memory_fraction ipc_collect "
        "reset_accumulated_memory_stats _record_memory_history _dump_snapshot",
        _NoOpStream(): "current_stream default_stream stream",
        _PROPERTIES.name: "get_device_name memory_summary",
        (_PROPERTIES.major, _PROPERTIES.minor): "get_device_capability",
        (_MEMORY, _MEMORY): "mem_get_info",
        0: "memory_allocated max_memory_allocated memory_reserved max_memory_reserved "
        "utilization initial_seed",
    }
    values = {name: value for value, names in answers.items() for name in names.split()}
    values |= {
        "is_current_stream_capturing": False,
        "get_device_properties": _PROPERTIES,
        "current_accelerator": torch.device("cuda"),
        "memory_stats": defaultdict(int),
    }
    functions = {name: _always(value) for name, value in values.items()}
    functions |= {
        "device_count": places.count,
        "get_rng_state": lambda *_, **__: torch.get_rng_state(),
        "get_rng_state_all": lambda: [torch.get_rng_state()] * places.count(),
        "is_initialized": lambda: places.is_initialized,
        "device_index": _DeviceGuard,
    }
    for ending in ("", "_index", "_idx"):
        functions[f"set_device{ending}"] = places.select
        functions[f"current_device{ending}"] = lambda: places.current
    accelerator = getattr(torch, "accelerator", None)
    owners = [torch.cuda, torch.cuda.memory, torch.cuda.random, accelerator]
    owners += [getattr(accelerator, part, None) for part in ("memory", "random")]
    for owner in owners:
        for name, function in functions.items():
            _override_for_script(owner, name, function)
    for name in ("range_push", "range_pop", "mark", "range"):
        _override_for_script(torch.cuda.nvtx, name, _always(_NoOpStream()))
    find_module = torch.get_device_module

    def find_module_of_gpus(device: object = None) -> object:
        return torch.cuda if device is None or is_cuda(device) else find_module(device)

    _override_for_script(torch, "get_device_module", find_module_of_gpus)
    _override_for_script(torch._C, "_get_accelerator", _always(torch.device("cuda")))
    _DeviceGuard.places = places
    torch.cuda.device = _DeviceGuard
    torch.cuda.Stream = torch.cuda.Event = _NoOpStream
    torch.Stream = torch.Event = _NoOpStream
    # It would start CUDA.
    torch._C._cuda_clearCublasWorkspaces = _always(None)


def _place_what_no_mode_sees(mode: OnCpu) -> None:
    places = mode.places
    for kind in _LEGACY_TYPES.split():
        name = f"{kind}Tensor"
        shared = {"original": getattr(torch, name), "places": places}
        for owner, device in [(torch, "cpu"), (torch.cuda, "cuda")]:
            setattr(owner, name, LegacyType(name, (), shared | {"device": device}))

    def choose_default(given: dict[str, Any]) -> None:
        kind = given["t"]
        if isinstance(kind, str):
            kind = functools.reduce(getattr, kind.split(".")[1:], torch)
        mode.default, given["t"] = places.read(kind.device), kind.original

    get_default_device = torch.get_default_device

    def construct(tensor: torch.Tensor, *args: object, **_: object) -> None:
        if type(tensor) is torch.Tensor and not tensors_in(args):
            mark(storage_of(tensor), places.resolve(mode.default))

    edit_arguments(torch, "set_default_tensor_type", choose_default)
    _override_for_script(
        torch, "get_default_device", lambda: show(places, get_default_device())
    )
    torch.Tensor.__init__ = construct
    torch.Generator = _CpuGenerators("Generator", (), {"__module__": "torch"})


def _enter_everywhere(mode: OnCpu) -> None:
    """A mode is for one thread, and off in backward(), which may run user code."""
    run_backward = torch.autograd._engine_run_backward
    run_thread = threading.Thread._bootstrap_inner  # type: ignore[attr-defined]

    def run_backward_on_cpu(roots: Any, *args: object, **kwargs: object) -> object:
        places = mode.places
        before = mode.backward, places.current
        mode.backward = join(list(map(places.of, tensors_in(roots))))
        # Autograd has a thread for each GPU.
        places.select(mode.backward)
        try:
            with mode:
                return run_backward(roots, *args, **kwargs)
        finally:
            mode.backward, places.current = before

    def run_thread_on_cpu(thread: threading.Thread) -> None:
        with mode:
            run_thread(thread)

    torch.autograd._engine_run_backward = run_backward_on_cpu
    threading.Thread._bootstrap_inner = run_thread_on_cpu  # type: ignore[attr-defined]
    mode.__enter__()


def install(places: Places) -> None:
    mode = OnCpu(places)

    def move_scaler(given: dict[str, Any]) -> None:
        if isinstance(places.read(given["device"]), int):
            given["device"] = "cpu"

    def move_autocast(given: dict[str, Any]) -> None:
        if is_cuda(given["device_type"]):
            given.update(device_type="cpu", dtype=given["dtype"] or torch.float16)

    _pretend_to_have_gpus(places)
    _suggest_nccl()
    _place_what_no_mode_sees(mode)
    batch_norm.install()
    external_tensors.install(places)
    wrappers.install(places)
    edit_arguments(torch.random, "fork_rng", lambda given: given.update(devices=[]))
    edit_arguments(torch.amp.GradScaler, "__init__", move_scaler)
    edit_arguments(torch.autocast, "__init__", move_autocast)
    _enter_everywhere(mode)
