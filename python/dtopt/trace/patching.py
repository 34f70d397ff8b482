"""Changes PyTorch's functions in the traced processes."""

import functools
import inspect
import sys
from collections.abc import Callable
from typing import Any


def replace(owner: Any, name: str, new: object) -> None:
    """Also in those of PyTorch's modules that have imported it by name."""
    old = getattr(owner, name)
    setattr(owner, name, new)
    for module_name, module in list(sys.modules.items()):
        is_public = module_name.startswith("torch.") and "._C" not in module_name
        if is_public and getattr(module, "__dict__", {}).get(name) is old:
            setattr(module, name, new)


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
