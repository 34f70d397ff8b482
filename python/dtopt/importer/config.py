# SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
"""A Hugging Face config.json: checked values, and where each stands."""

import os
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from dtopt import Location
from dtopt.importer.safetensors import read_head, refuse_other_format
from dtopt.inputs import InputError, read_text
from dtopt.support.json_input import key_places, parse_object

# The path to a value, such as ("text_config", "hidden_size").
Key = tuple[str, ...]

# An index is read as a config is.
_MAX_BYTES = 2**28
_MAX_SIZE = 2**31 - 1
_MAX_LAYERS = 2**14
# In all layers together.
_MAX_EXPERTS = 2**19
_MAX_LABELS = 2**20
_LAYERS = re.compile(r"(.*_)?(layers?|depths?|blocks)")
_EXPERTS = re.compile(r"(moe_)?(n|num)_(local_|routed_)?experts")
_SIZE = re.compile(r"(n|num|d)_.*|.*_(size|dim|rank|heads|experts|embeddings|channels)")
# Other sizes may be 0 or -1, for "none".
MAIN_SIZES = (
    *("vocab_size", "hidden_size", "num_hidden_layers", "num_attention_heads"),
    *("n_embd", "n_layer", "n_head"),
)
TORCH_TYPES = {"float16": "f16", "bfloat16": "bf16", "float32": "f32", "float64": "f64"}
OTHER_WAYS = (
    "You can also import its safetensors file or index, of which only the headers are "
    "read, or give dtopt.importer.import_model a module on the meta device"
)


def sections(
    values: dict[str, Any], at: Key = ()
) -> Iterator[tuple[Key, dict[str, Any]]]:
    """The config, and then each object within it."""
    yield at, values
    for name, value in values.items():
        if isinstance(value, dict):
            yield from sections(value, (*at, name))


def is_size(name: str) -> bool:
    return bool(_LAYERS.fullmatch(name) or _SIZE.fullmatch(name))


@dataclass(frozen=True)
class Config:
    path: Path
    values: dict[str, Any]
    places: dict[Key, tuple[int, int]]

    @staticmethod
    def read(path: Path) -> "Config":
        refuse_other_format(read_head(path), path)
        text = read_text(path, _MAX_BYTES)
        return Config(path, parse_object(text, path), key_places(text, depth=3))

    @property
    def location(self) -> Location:
        """Of the key that says which model it is."""
        place = self.places.get(("model_type",)) or self.places["architectures",]
        return Location(os.fspath(self.path), *place)

    def error(self, key: str | Key, problem: str) -> InputError:
        key = (key,) if isinstance(key, str) else key
        place = self.places.get(key[:3], ())
        return InputError(f"{'.'.join(key)} {problem}", self.path, *place)

    def check(self) -> None:
        """Refuses, before anything is built, what would take all memory or time.

        It also normalizes sizes and types to what transformers expects.
        """
        for at, section in sections(self.values):
            for name, value in section.items():
                if name in ("dtype", "torch_dtype") and value is not None and not at:
                    section[name] = self._dtype(name, value)
                elif is_size(name) or name.endswith("_token_id"):
                    section[name] = self._size((*at, name), value, section)

    def _dtype(self, key: str, value: object) -> str:
        name = str(value).strip().lower().removeprefix("torch.")
        if name not in TORCH_TYPES:
            raise self.error(
                key, f"must be one of {', '.join(TORCH_TYPES)}, not {name!r}"
            )
        return name

    def _size(self, key: Key, value: object, section: dict[str, Any]) -> object:
        """Other kinds of value are for transformers to judge."""
        if isinstance(value, list):
            return [self._size(key, member, section) for member in value]
        if isinstance(value, float) and value.is_integer():
            value = int(value)
        most = _limit(key[-1], section)
        if type(value) is int and (
            value > most or (value < 1 and key[-1] in MAIN_SIZES)
        ):
            wanted = f"a whole number from 1 to {most:,}"
            raise self.error(key, f"must be {wanted}, not {value!r}")
        return value


def _limit(name: str, section: dict[str, Any]) -> int:
    if _LAYERS.fullmatch(name):
        return _MAX_LAYERS
    if _EXPERTS.fullmatch(name):
        layers = section.get("num_hidden_layers")
        is_known = type(layers) is int and 0 < layers <= _MAX_LAYERS
        return _MAX_EXPERTS // (section["num_hidden_layers"] if is_known else 1)
    return _MAX_LABELS if name == "num_labels" else _MAX_SIZE
