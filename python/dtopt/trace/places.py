# SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
"""Keeps track of the device that each tensor is meant to be on.

A place is written on the tensor's storage, so that views share it. What C++ makes on
its own has none, and is never found at fault.
"""

import os
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, Literal

import torch

from .record import Device, Gpu, Request

# The CPU, the number of a GPU, or not known.
Place = Literal["cpu"] | int | None
# Plain "cuda", which is whichever GPU is current when it is used.
CURRENT = -1
# The device type of a mesh or DDP on GPUs. Only its identity tells it from the CPU's.
GPU_TYPE = "".join(["c", "pu"])


def is_cuda(device: object) -> bool:
    if isinstance(device, torch.device):
        return bool(device.type == "cuda")
    return isinstance(device, str) and device.partition(":")[0] == "cuda"


def storage_of(tensor: Any) -> Any:
    """None if it has no memory of its own."""
    with torch._C.DisableTorchFunction():
        while type(tensor).__name__ in ("DTensor", "AsyncCollectiveTensor"):
            tensor = tensor.elem if hasattr(tensor, "elem") else tensor._local_tensor
        try:
            if tensor.is_meta:
                return None
            return (tensor._values() if tensor.is_sparse else tensor).untyped_storage()
        except RuntimeError:
            return None


def mark(storage: Any, place: Place) -> None:
    if storage is not None:
        storage._dtopt_place = place


def marked(storage: object) -> Place:
    return getattr(storage, "_dtopt_place", None)


def join(places: list[Place]) -> Place:
    """The device of an op's result. An op may mix GPU tensors and CPU scalars."""
    for place in places:
        if isinstance(place, int):
            return place
    return "cpu" if places and None not in places else None


class _Thread(threading.local):
    # CUDA starts each thread on the first GPU.
    device = 0


class Places:
    """A rank's devices. `on_use` runs whenever the script names a GPU."""

    def __init__(self, request: Request, rank: int, on_use: Callable[[], None]) -> None:
        self.request = request
        self.machine = rank // request.ranks_per_node
        self.on_use = on_use
        # With --no-cuda, no device is checked.
        self.is_tracking = request.pretends_cuda
        # The device of the tensors that C++ makes for the current call.
        self.assumed: Place = None
        self._stand_ins: dict[Place, torch.device] = {}
        self._meanings: dict[int, Place] = {}
        self.restart()

    def restart(self) -> None:
        """As in a new process."""
        self._thread = _Thread()
        # CUDA reads CUDA_VISIBLE_DEVICES once, when it starts.
        self._visible: list[str] | None = None

    def initialize(self) -> None:
        self._visible = self._find_visible()

    @property
    def is_initialized(self) -> bool:
        return self._visible is not None

    def _find_visible(self) -> list[str]:
        """CUDA_VISIBLE_DEVICES is empty at first, which here means all GPUs."""
        if self._visible is not None:
            return self._visible
        return os.environ.get("CUDA_VISIBLE_DEVICES", "").replace(",", " ").split()

    def count(self) -> int:
        return len(self._find_visible()) or self.request.ranks_per_node

    @property
    def current(self) -> int:
        return self._thread.device

    @current.setter
    def current(self, device: int) -> None:
        self._thread.device = device

    def stand_in(self, place: Place) -> torch.device:
        """The CPU, in an object whose identity says what is meant."""
        if place not in self._stand_ins:
            with torch._C.DisableTorchFunction():
                device = self._stand_ins[place] = torch.device("cpu")
            self._meanings[id(device)] = place
        return self._stand_ins[place]

    def is_stand_in(self, device: object) -> bool:
        return id(device) in self._meanings

    def read(self, device: object) -> Place:
        """What a device argument names. A bare number is a GPU too."""
        if not self.is_tracking:
            return None
        if self.is_stand_in(device):
            return self._meanings[id(device)]
        if device is GPU_TYPE:
            return CURRENT
        if type(device) is int:
            self.on_use()
            return device
        if is_cuda(device):
            self.on_use()
            return int(str(device).partition(":")[2] or CURRENT)
        return "cpu" if str(device) == "cpu" else None

    def resolve(self, place: Place) -> Place:
        return self.current if place == CURRENT else place

    def select(self, device: object) -> None:
        place = self.resolve(self.read(device))
        if isinstance(place, int):
            self.current = place
            self.initialize()

    def of(self, tensor: Any) -> Place:
        place = marked(storage_of(tensor))
        if place is None and type(tensor).__name__ == "DTensor":
            return self.current if tensor._spec.mesh.device_type is GPU_TYPE else None
        return place

    @contextmanager
    def assuming(self, place: Place) -> Iterator[None]:
        before, self.assumed = self.assumed, place
        try:
            yield
        finally:
            self.assumed = before

    def identify(self, place: Place) -> Device:
        """As the machine names it, whichever GPUs this rank has made visible."""
        place = self.resolve(place) if self.is_tracking else None
        if not isinstance(place, int):
            return place
        visible = self._find_visible()
        if visible and place >= len(visible):
            return Gpu(self.machine, f"cuda:{place}", len(visible))
        name, size = (
            visible[place] if visible else str(place),
            self.request.ranks_per_node,
        )
        # The size of a lone machine is not known: its ranks may use several GPUs each.
        is_absent = self.request.nodes > 1 and name.isdecimal() and int(name) >= size
        return Gpu(self.machine, f"cuda:{name}", size if is_absent else None)

    def find_device(self, tensors: list[torch.Tensor]) -> Device:
        """The device of a call's tensors: the CPU if any of them is there."""
        places = list(map(self.of, tensors))
        if self.assumed is not None or not places:
            return self.identify(self.assumed)
        return self.identify("cpu" if "cpu" in places else join(places))
