# SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
"""Runs each op on the CPU, and notes where its results are meant to be.

The script and its libraries see the devices that they named. PyTorch's own code sees
the CPU, so that it picks kernels that run.
"""

import functools
import os
import re
import sys
from collections.abc import Iterable
from types import FrameType
from typing import Any, Literal

import torch
from torch.overrides import TorchFunctionMode
from torch.utils import _device

from .places import CURRENT, GPU_TYPE, Place, Places, join, mark, marked, storage_of

Caller = Literal["script", "torch", "sharding", "forwarding"]

_TORCH = os.path.dirname(torch.__file__) + os.sep
_OURS = os.path.dirname(os.path.dirname(__file__)) + os.sep
_SHARDING = re.compile(r"distributed/(?!distributed_c10d|_functional_coll|nn/|c10d_)")
_DEVICE_QUERIES = {"device", "is_cuda", "is_cpu", "get_device"}
_COPIERS = {"tensor", "as_tensor", "asarray"}


@functools.cache
def classify(file: str) -> Caller:
    """`sharding` is code that would move tensors to a GPU, if it saw one."""
    if not file.startswith(_TORCH):
        return "torch" if file.startswith(_OURS) else "script"
    name = file.removeprefix(_TORCH)
    if name in ("overrides.py", "utils/_device.py"):
        return "forwarding"
    return "sharding" if _SHARDING.match(name) else "torch"


def _find_caller(frame: FrameType) -> Caller:
    while (
        caller := classify(frame.f_code.co_filename)
    ) == "forwarding" and frame.f_back:
        if frame.f_code.co_name == "__init__":
            return "torch"
        frame = frame.f_back
    return caller


def tensors_in(values: Iterable[object]) -> list[torch.Tensor]:
    found = []
    for value in values:
        if isinstance(value, torch.Tensor):
            found.append(value)
        elif isinstance(value, list | tuple):
            found += [one for one in value if isinstance(one, torch.Tensor)]
    return found


class LegacyType(type):
    """The class of a stand-in for a type such as torch.cuda.FloatTensor."""

    original: Any
    places: Places
    device: str

    def __call__(cls, *args: object, **kwargs: object) -> Any:
        kwargs.pop("device", None)
        made = cls.original(*args, **kwargs)
        place = cls.places.resolve(cls.places.read(cls.device))
        if not any(isinstance(one, torch.Tensor) for one in args):
            mark(storage_of(made), place)
        return made

    def __instancecheck__(cls, instance: object) -> bool:
        return isinstance(instance, cls.original)

    def __getattr__(cls, name: str) -> object:
        return getattr(cls.original, name)


class OnCpu(TorchFunctionMode):
    def __init__(self, places: Places) -> None:
        super().__init__()
        self.places = places
        # What torch.set_default_tensor_type has chosen.
        self.default: Place = "cpu"
        # Where the backward pass that now runs has started.
        self.backward: Place = None

    def _make_device(self, caller: Caller, args: Any, kwargs: Any) -> torch.device:
        named = args[0] if args else kwargs.get("type", kwargs.get("device"))
        index = args[1] if len(args) > 1 else kwargs.get("index")
        place = self.places.read(named)
        if place == CURRENT and index is not None:
            place = int(index)
        if isinstance(place, int) and caller == "script":
            return torch.device("cuda", None if place == CURRENT else place)
        if isinstance(place, int) or self.places.is_stand_in(named):
            return self.places.stand_in(place)
        if place == "cpu" and caller == "sharding":
            return self.places.stand_in(None)
        return torch.device(*args, **kwargs)

    def _answer_query(
        self, query: str, tensor: Any, caller: Caller, actual: Any
    ) -> object:
        place = self.places.of(tensor)
        if place == "cpu" and caller == "sharding":
            mark(storage_of(tensor), place := None)
        if tensor.is_meta:
            return actual
        if place is None and caller == "script":
            place = self.backward
        if caller != "script" or not isinstance(place, int):
            return self.places.stand_in(place) if query == "device" else actual
        if query == "device":
            return torch.device("cuda", place)
        return place if query == "get_device" else query == "is_cuda"

    def _redirect(self, device: object, caller: Caller) -> tuple[object, Place]:
        """The device to use, and the one that is meant."""
        place = self.places.read(device)
        # PyTorch may have it from a GPU's tensor, which said that it is on the CPU.
        if place == "cpu" and caller != "script":
            return device, place if self.places.is_stand_in(device) else None
        return "cpu" if isinstance(place, int) else device, self.places.resolve(place)

    def _place_of_new(self) -> Place:
        chosen = _device.CURRENT_DEVICE
        place = self.default if chosen is None else self.places.read(chosen)
        return self.places.resolve(place)

    def _put(self, result: Any, source: object, place: Place) -> object:
        """A move to another device copies; on the CPU it would not, so this clones."""
        if not isinstance(result, torch.Tensor):
            return result
        storage = storage_of(result)
        if isinstance(place, int):
            self.places.initialize()
        if isinstance(source, torch.Tensor) and storage is storage_of(source):
            before = marked(storage)
            if before is None:
                # It may be there already, and must then stay the same tensor.
                mark(storage, None if place == "cpu" else place)
                return result
            if before == place or (place is None and before != "cpu"):
                return result
            storage = storage_of(result := result.clone())
        mark(storage, place)
        return result

    def _move(self, name: str, caller: Caller, args: Any, kwargs: Any) -> object:
        """Handles the methods that name their target in a way of their own."""
        tensor, *rest = args
        target = rest[0] if rest else kwargs.get("device")
        if name == "cuda":
            place = self.places.read("cuda" if target is None else target)
            return self._put(tensor, tensor, self.places.resolve(place))
        if name == "cpu":
            place = None if caller == "sharding" else "cpu"
            return self._put(tensor.cpu(*rest, **kwargs), tensor, place)
        if isinstance(target, torch.Tensor):
            result = getattr(tensor, name)(*rest, **kwargs)
            return self._put(result, tensor, self.places.of(target))
        if name == "to":
            device, place = self._redirect(target, caller)
            return self._put(tensor.to(device, *rest[1:], **kwargs), tensor, place)
        if isinstance(target, LegacyType):
            device, kind = target.device, target.original
        else:
            device = "cuda" if ".cuda." in target else "cpu"
            kind = target.replace(".cuda.", ".")
        place = self.places.of(tensor)
        if device == "cpu" or not isinstance(place, int):
            place = self._redirect(device, caller)[1]
        return self._put(tensor.type(kind, *rest[1:], **kwargs), tensor, place)

    def _parse_to(self, args: Any, kwargs: Any) -> object:
        """Parses the script's arguments to Module.to, and keeps the device it means."""
        named = kwargs.get("device", args[0] if args else None)
        if isinstance(named, torch.Tensor):
            place = self.places.of(named)
        elif isinstance(place := self.places.read(named), int):
            if "device" in kwargs:
                kwargs["device"] = "cpu"
            else:
                args = ("cpu", *args[1:])
        device, *rest = torch._C._nn._parse_to(*args, **kwargs)
        is_cpu = device is not None and device.type == "cpu"
        return self.places.stand_in(place) if is_cpu else device, *rest

    def _compute(
        self, function: Any, name: str, caller: Caller, args: Any, kwargs: Any
    ) -> object:
        """Runs the op, and gives its results the device of its inputs."""
        copies = name in _COPIERS and args and isinstance(args[0], torch.Tensor)
        # torch.normal also has a form that takes only numbers.
        draws = name == "normal" and not tensors_in([*args, *kwargs.values()])
        if draws or (function in _device._device_constructors() and not copies):
            inputs = tensors_in([kwargs.get("out")])
            place = self._place_of_new()
        else:
            inputs = tensors_in([*args, *kwargs.values()])
            place = join(list(map(self.places.of, inputs)))
        if place == "cpu" and caller == "sharding":
            place = None
        if getattr(function, "_qualified_op_name", "").startswith("_c10d"):
            with self.places.assuming(place):
                result = function(*args, **kwargs)
        else:
            result = function(*args, **kwargs)
        for tensor in tensors_in([result]) if place is not None else ():
            storage = storage_of(tensor)
            is_new = marked(storage) is None
            if is_new and all(storage is not storage_of(one) for one in inputs):
                mark(storage, place)
        return result

    def __torch_function__(
        self,
        function: Any,
        types: object,
        args: tuple[Any, ...] = (),
        kwargs: dict[str, Any] | None = None,
    ) -> object:
        kwargs = dict(kwargs or {})
        caller = _find_caller(sys._getframe(1))
        name = getattr(function, "__name__", "")
        if name == "__get__":
            name = getattr(function.__self__, "__name__", "")
        if function is torch.device:
            return self._make_device(caller, args, kwargs)
        if name == "_parse_to":
            return self._parse_to(args, kwargs)
        if name in _DEVICE_QUERIES and args and isinstance(args[0], torch.Tensor):
            return self._answer_query(name, args[0], caller, function(*args, **kwargs))
        if name in ("pin_memory", "record_stream"):
            self.places.on_use()
            return args[0]
        if name == "to" and "tensor" in kwargs:
            args = (*args, kwargs.pop("tensor"))
        target = args[1] if len(args) > 1 else None
        if (
            name in ("cuda", "cpu")
            or (name in ("to", "type_as") and isinstance(target, torch.Tensor))
            or (name == "to" and isinstance(target, str | int | torch.device))
            or (name == "type" and isinstance(target, str | LegacyType))
        ):
            return self._move(name, caller, args, kwargs)
        if name == "type" and len(args) == 1 and not kwargs and caller == "script":
            is_on_gpu = isinstance(self.places.of(args[0]), int)
            return function(*args).replace(".", ".cuda." if is_on_gpu else ".", 1)
        if kwargs.get("pin_memory"):
            kwargs["pin_memory"] = False
        if kwargs.get("device") is None:
            return self._compute(function, name, caller, args, kwargs)
        kwargs["device"], place = self._redirect(kwargs["device"], caller)
        source = args[0] if args else None
        if kwargs.get("out") is not None:
            return function(*args, **kwargs)
        return self._put(function(*args, **kwargs), source, place)


def show(places: Places, device: Any) -> object:
    """What the script is to see of a device, or a mesh's type, that PyTorch holds."""
    if device is GPU_TYPE:
        return "cuda"
    place = places.resolve(places.read(device))
    with torch._C.DisableTorchFunction():
        return torch.device("cuda", place) if isinstance(place, int) else device
