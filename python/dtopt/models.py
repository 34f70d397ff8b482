"""Writes the optimizer step of a well-known model in dtopt's input language.

`dtopt import` does that for any model, on any mesh.
"""

import argparse
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from dtopt.importer.roles import layer_of
from dtopt.importer.sources import read_preset


@dataclass(frozen=True)
class Tensor:
    """A parameter. Matrices are [out, in], as PyTorch's linear layers store them."""

    name: str
    shape: tuple[int, ...]
    in_block: bool = True

    @property
    def suits_muon(self) -> bool:
        """Muon is for the hidden matrices, not for embeddings, heads or vectors."""
        return self.in_block and len(self.shape) == 2


def _tensors(preset: str) -> Iterator[Tensor]:
    """The importer's, without the names' common prefix, and all as [out, in]."""
    for tensor in read_preset(preset).tensors:
        name = tensor.name.removeprefix("transformer.").removeprefix("model.")
        shape = tensor.shape[::-1] if tensor.owner == "transposed" else tensor.shape
        yield Tensor(name, shape, in_block=layer_of(name) is not None)


def gpt2_124m() -> Iterator[Tensor]:
    """GPT-2 small. Its output head is the token embedding."""
    return _tensors("gpt2-124m")


def llama3_8b() -> Iterator[Tensor]:
    """Llama-3 8B."""
    return _tensors("llama3-8b")


MODELS: dict[str, Callable[[], Iterator[Tensor]]] = {
    "gpt2-124m": gpt2_124m,
    "llama3-8b": llama3_8b,
}


def step_module(
    model: str, *, ranks: int = 2, optimizer: str = "muon", dtype: str = "f32"
) -> str:
    """A data-parallel step: "adamw" on everything, or "muon" where it suits."""
    tensors = list(MODELS[model]())
    rules = ["muon", "adamw"] if optimizer == "muon" else ["adamw"]
    count = sum(math.prod(tensor.shape) for tensor in tensors)
    lines = [
        f"// The optimizer step of {model}: {count:,} parameters. Written by",
        f"// python3 -m dtopt.models {model} --ranks {ranks}"
        f" --optimizer {optimizer} --dtype {dtype}",
        "",
        f"dtopt.mesh [dp = {ranks}]",
        *(f"dtopt.{rule} @{rule}" for rule in rules),
        "",
    ]
    for tensor in tensors:
        rule = optimizer if tensor.suits_muon else "adamw"
        shape = "x".join(map(str, tensor.shape))
        lines.append(
            f'dtopt.param @"{tensor.name}" : tensor<{shape}x{dtype}>'
            f" {{optimizer = @{rule}}}"
        )
    lines += [
        "",
        'func.func @update(%lr: f32 {dtopt.uniform = "lr"})',
        "    attributes {dtopt.ranks = #dtopt.ranks<>} {",
        "  dtopt.sync_grads",
        *(f"  dtopt.step @{rule} lr %lr : f32" for rule in rules),
        "  dtopt.zero_grads",
        "  return",
        "}",
    ]
    return "\n".join(lines)


def main() -> None:
    parser = argparse.ArgumentParser(
        prog="python3 -m dtopt.models", description=__doc__
    )
    parser.add_argument("model", choices=MODELS)
    parser.add_argument("--ranks", type=int, default=2)
    parser.add_argument("--optimizer", choices=["muon", "adamw"], default="muon")
    parser.add_argument("--dtype", choices=["f16", "bf16", "f32", "f64"], default="f32")
    args = parser.parse_args()
    if args.ranks < 1:
        parser.error("--ranks must be 1 or more")
    print(
        step_module(
            args.model, ranks=args.ranks, optimizer=args.optimizer, dtype=args.dtype
        )
    )


if __name__ == "__main__":
    main()
