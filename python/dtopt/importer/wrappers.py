# SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
"""Sees through the names that PEFT and other wrappers give to a model's tensors."""

import re
from collections.abc import Iterable
from typing import NamedTuple

_WRAPPER = re.compile(
    r"(?<![^.])(?:base_layer|original_module|modules_to_save\.[^.]+|token_adapter"
    r"|_orig_mod|_checkpoint_wrapped_module|_fsdp_wrapped_module)\."
)
_LORA = re.compile(r"lora_(embedding_)?[ab]", re.IGNORECASE)


class Adapter(NamedTuple):
    layer: str
    """The plain path of the layer that it adapts."""
    part: str
    """Such as `lora_b`."""

    @property
    def weights(self) -> tuple[str, str]:
        """The plain names that the adapted weight may have."""
        return f"{self.layer}.weight", f"{self.layer}.in_proj_weight"


def plain(name: str) -> str:
    """What the tensor, or the one that it is a copy of, is called in the bare model."""
    return _WRAPPER.sub("", name)


def find_adapters(names: Iterable[str]) -> dict[str, Adapter]:
    """LoRA's factors, and whatever else PEFT has put beside a `base_layer`."""
    paths = {name: name.split(".") for name in names}
    adapted = {
        tuple(path[:depth])
        for path in paths.values()
        for depth, part in enumerate(path)
        if part == "base_layer"
    }
    adapters = {}
    for name, path in paths.items():
        for depth, part in enumerate(path[1:], 1):
            is_beside = part != "base_layer" and tuple(path[:depth]) in adapted
            if is_beside or _LORA.fullmatch(part):
                layer = plain(".".join(path[:depth]) + ".")[:-1]
                adapters[name] = Adapter(layer, part.lower())
                break
    return adapters
