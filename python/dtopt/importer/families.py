# SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
"""The tensors of the named models, as their checkpoints name them."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

from dtopt.importer.config import TORCH_TYPES
from dtopt.importer.model import Tensor

Sizes = dict[str, Any]


@dataclass(frozen=True)
class _Scope:
    path: str
    dtype: str

    def at(self, name: str) -> "_Scope":
        return _Scope(f"{self.path}.{name}", self.dtype)

    def table(self, name: str, rows: int, width: int) -> Tensor:
        name = f"{self.path}.{name}.weight"
        return Tensor(name, (rows, width), "embedding", (), self.dtype)

    def norm(self, name: str, size: int) -> Tensor:
        return Tensor(f"{self.path}.{name}.weight", (size,), "norm", (), self.dtype)

    def linear(self, name: str, inputs: int, outputs: int) -> Tensor:
        name = f"{self.path}.{name}.weight"
        return Tensor(name, (outputs, inputs), "linear", (), self.dtype)

    def transposed(self, name: str, inputs: int, outputs: int) -> Tensor:
        name = f"{self.path}.{name}.weight"
        return Tensor(name, (inputs, outputs), "transposed", (), self.dtype)


def tensors_of(sizes: Sizes) -> list[Tensor]:
    dtype = TORCH_TYPES[sizes.get("dtype", "float32")]
    if sizes["model_type"] == "gpt2":
        return list(_gpt2(_Scope("transformer", dtype), sizes))
    return list(_decoder(_Scope("model", dtype), sizes))


def _with_biases(*weights: Tensor) -> Iterator[Tensor]:
    for weight in weights:
        name = weight.name.removesuffix("weight") + "bias"
        yield weight
        yield replace(weight, name=name, shape=weight.shape[-1:])


def _gpt2(root: _Scope, sizes: Sizes) -> Iterator[Tensor]:
    hidden = sizes["n_embd"]
    table = root.table("wte", sizes["vocab_size"], hidden)
    yield replace(table, aliases=("lm_head.weight",))
    yield root.table("wpe", sizes["n_positions"], hidden)
    for index in range(sizes["n_layer"]):
        layer = root.at(f"h.{index}")
        yield from _with_biases(
            layer.norm("ln_1", hidden),
            layer.transposed("attn.c_attn", hidden, 3 * hidden),
            layer.transposed("attn.c_proj", hidden, hidden),
            layer.norm("ln_2", hidden),
            layer.transposed("mlp.c_fc", hidden, 4 * hidden),
            layer.transposed("mlp.c_proj", 4 * hidden, hidden),
        )
    yield from _with_biases(root.norm("ln_f", hidden))


def _decoder(root: _Scope, sizes: Sizes) -> Iterator[Tensor]:
    """Llama, and the families that replace its attention or its MLP."""
    hidden = sizes["hidden_size"]
    attention = _latent_attention if "kv_lora_rank" in sizes else _attention
    table = root.table("embed_tokens", sizes["vocab_size"], hidden)
    yield table
    for index in range(sizes["num_hidden_layers"]):
        layer = root.at(f"layers.{index}")
        yield layer.norm("input_layernorm", hidden)
        yield from attention(layer.at("self_attn"), hidden, sizes)
        yield layer.norm("post_attention_layernorm", hidden)
        yield from _mlp(layer.at("mlp"), hidden, sizes, index)
    yield root.norm("norm", hidden)
    yield replace(table, name="lm_head.weight", owner="linear")


def _attention(scope: _Scope, hidden: int, sizes: Sizes) -> Iterator[Tensor]:
    heads = sizes["num_attention_heads"]
    size = sizes.get("head_dim", hidden // heads)
    yield scope.linear("q_proj", hidden, heads * size)
    for name in "k_proj", "v_proj":
        yield scope.linear(name, hidden, sizes["num_key_value_heads"] * size)
    yield scope.linear("o_proj", heads * size, hidden)
    if sizes["model_type"] == "qwen3_moe":
        yield scope.norm("q_norm", size)
        yield scope.norm("k_norm", size)


def _latent_attention(scope: _Scope, hidden: int, sizes: Sizes) -> Iterator[Tensor]:
    heads, value = sizes["num_attention_heads"], sizes["v_head_dim"]
    plain, rotary = sizes["qk_nope_head_dim"], sizes["qk_rope_head_dim"]
    rank, latent = sizes["q_lora_rank"], sizes["kv_lora_rank"]
    yield scope.linear("q_a_proj", hidden, rank)
    yield scope.norm("q_a_layernorm", rank)
    yield scope.linear("q_b_proj", rank, heads * (plain + rotary))
    yield scope.linear("kv_a_proj_with_mqa", hidden, latent + rotary)
    yield scope.norm("kv_a_layernorm", latent)
    yield scope.linear("kv_b_proj", latent, heads * (plain + value))
    yield scope.linear("o_proj", heads * value, hidden)


def _mlp(scope: _Scope, hidden: int, sizes: Sizes, index: int) -> Iterator[Tensor]:
    experts = sizes.get("num_experts") or sizes.get("n_routed_experts")
    if not experts or index < sizes.get("first_k_dense_replace", 0):
        yield from _gated(scope, hidden, sizes["intermediate_size"])
        return
    inner = sizes["moe_intermediate_size"]
    yield scope.linear("gate", hidden, experts)
    for expert in range(experts):
        yield from _gated(scope.at(f"experts.{expert}"), hidden, inner)
    if shared := sizes.get("n_shared_experts"):
        yield from _gated(scope.at("shared_experts"), hidden, shared * inner)


def _gated(scope: _Scope, hidden: int, inner: int) -> Iterator[Tensor]:
    yield scope.linear("gate_proj", hidden, inner)
    yield scope.linear("up_proj", hidden, inner)
    yield scope.linear("down_proj", inner, hidden)
