# SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
"""Changes PyTorch's functions in the traced processes."""

import functools
import importlib.util
import inspect
import sys
from collections.abc import Callable
from types import ModuleType
from typing import Any


def replace(owner: Any, name: str, new: object) -> None:
    """Also where the owner's package, such as torch.distributed, has imported it."""
    old = getattr(owner, name)
    setattr(owner, name, new)
    if not isinstance(owner, ModuleType) or "." not in owner.__name__:
        return
    package = ".".join(owner.__name__.split(".")[:2])
    for module in [
        sys.modules[one] for one in [*sys.modules] if one.startswith(package)
    ]:
        if getattr(module, "__dict__", {}).get(name) is old:
            setattr(module, name, new)


class _ImportHook:
    def __init__(self, name: str, edit: Callable[[ModuleType], None]) -> None:
        self.name = name
        self.edit = edit

    def find_spec(self, name: str, *_: object) -> Any:
        if name != self.name:
            return None
        sys.meta_path.remove(self)
        spec: Any = importlib.util.find_spec(name)
        load = spec.loader.exec_module

        def load_and_edit(module: ModuleType) -> None:
            load(module)
            self.edit(module)

        spec.loader.exec_module = load_and_edit
        return spec


def on_import(name: str, edit: Callable[[ModuleType], None]) -> None:
    """For a module that is slow to import, and that few scripts use."""
    if name in sys.modules:
        edit(sys.modules[name])
    else:
        sys.meta_path.insert(0, _ImportHook(name, edit))


def edit_arguments(
    owner: Any, name: str, edit: Callable[[dict[str, Any]], object]
) -> None:
    """`edit` may change the arguments, by name, before each call."""
    original = getattr(owner, name)
    signature = inspect.signature(original)

    @functools.wraps(original)
    def wrapper(*args: object, **kwargs: object) -> object:
        bound = signature.bind(*args, **kwargs)
        bound.apply_defaults()
        edit(bound.arguments)
        return original(*bound.args, **bound.kwargs)

    replace(owner, name, wrapper)
