# SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
"""A model as every reader gives it."""

import math
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from dtopt import Location
from dtopt.importer.roles import Parameter

_FLOAT_BYTES = {"f16": 2, "bf16": 2, "f32": 4, "f64": 8}
FLOAT_TYPES = tuple(_FLOAT_BYTES)
# Only frozen tensors have these. Their names in safetensors, in PyTorch and in the IR.
_FROZEN_TYPES = [
    ("f8_e4m3", "float8_e4m3fn", "f8E4M3FN", 1),
    ("f8_e4m3fnuz", "float8_e4m3fnuz", "f8E4M3FNUZ", 1),
    ("f8_e5m2", "float8_e5m2", "f8E5M2", 1),
    ("f8_e5m2fnuz", "float8_e5m2fnuz", "f8E5M2FNUZ", 1),
    ("f8_e8m0", "float8_e8m0fnu", "f8E8M0FNU", 1),
    ("bool", "bool", "i1", 1),
    *((f"i{n}", f"int{n}", f"i{n}", n // 8) for n in (8, 16, 32, 64)),
    *((f"u{n}", f"uint{n}", f"ui{n}", n // 8) for n in (8, 16, 32, 64)),
]
FROZEN_TYPES = {name: own for *names, own, _ in _FROZEN_TYPES for name in names}
# Weights of these types hold several in each element.
PACKING_TYPES = ("ui8", "i32")
ELEMENT_BYTES = _FLOAT_BYTES | {own: size for _, _, own, size in _FROZEN_TYPES}


@dataclass(frozen=True)
class Tensor(Parameter):
    dtype: str = "f32"
    location: Location | None = None
    trainable: bool = True
    is_packed: bool = False
    """Whether an element holds several weights, so that its shape is not theirs."""

    @property
    def elements(self) -> int:
        return math.prod(self.shape)


@dataclass
class Model:
    source: str
    tensors: list[Tensor]
    """In the order of the forward pass, as far as that is known."""
    config: dict[str, Any] = field(default_factory=dict)
    """Its Hugging Face configuration, if it has one."""
    inner_configs: dict[str, dict[str, Any]] = field(default_factory=dict)
    """Those of a module's layers, by path."""
    input_major: bool = False
    """Whether matrices are [in, out] as a rule, as Paddle's are."""
    left_out: dict[str, str] = field(default_factory=dict)
    """By name, why each of `tensors` that is not a parameter is left out."""
    guessed_tie: str | None = None
    """The embedding whose head was not stored, and is taken to be tied to it."""
    files: list[Path] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    def config_at(self, name: str) -> dict[str, Any]:
        """That of the innermost layer around a tensor that has one."""
        while name and name not in self.inner_configs:
            name = name.rpartition(".")[0]
        return self.inner_configs.get(name, self.config)
