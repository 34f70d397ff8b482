"""The tensors that a config.json stands for, named as its checkpoints name them."""

import os
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

from dtopt.importer.config import Config
from dtopt.importer.layers import (
    Block,
    Scope,
    attention,
    deepseek_mlp,
    fused_attention,
    fused_mlp,
    gated_mlp,
    latent_attention,
    mixtral_mlp,
    qwen2_attention,
    qwen2_moe_mlp,
    qwen3_attention,
    qwen3_moe_mlp,
    unbiased_attention,
    unbiased_mlp,
)
from dtopt.importer.model import Model, Tensor
from dtopt.inputs import InputError

_OTHER_WAYS = (
    "Import its safetensors file or index, of which only the headers are read; or, "
    "in Python, give dtopt.importer.import_model a module on the meta device"
)


def _with_head(
    config: Config, body: Iterator[Tensor], is_tied: bool
) -> Iterator[Tensor]:
    """The body starts with the token embedding."""
    table = next(body)
    is_tied = config.flag("tie_word_embeddings", is_tied)
    yield replace(table, aliases=("lm_head.weight",)) if is_tied else table
    yield from body
    if not is_tied:
        yield replace(table, name="lm_head.weight", owner="linear")


def _gpt2_body(config: Config) -> Iterator[Tensor]:
    if config.flag("add_cross_attention"):
        raise config.error("add_cross_attention", f"is not covered. {_OTHER_WAYS}")
    hidden = config.size("n_embd")
    inner = config.size("n_inner", 4 * hidden)
    root = Scope(config, "transformer", "n_embd")
    yield root.at("wte", "vocab_size").table(hidden)
    yield root.at("wpe", "n_positions").table(hidden)
    for index in config.layers("n_layer"):
        layer = root.at(f"h.{index}", "n_layer")
        yield from layer.norm("ln_1", hidden, bias=True)
        yield from layer.at("attn", "n_head").transposed("c_attn", hidden, 3 * hidden)
        yield from layer.at("attn", "n_head").transposed("c_proj", hidden, hidden)
        yield from layer.norm("ln_2", hidden, bias=True)
        yield from layer.at("mlp", "n_embd").transposed("c_fc", hidden, inner)
        yield from layer.at("mlp", "n_embd").transposed("c_proj", inner, hidden)
    yield from root.norm("ln_f", hidden, bias=True)


def _gpt2(config: Config) -> Iterator[Tensor]:
    return _with_head(config, _gpt2_body(config), is_tied=True)


@dataclass(frozen=True)
class _Decoder:
    """Llama, and the families that replace its attention or its MLP."""

    attention: Block
    mlp: Block
    is_tied: bool = False
    needs: tuple[str, ...] = ()
    """Keys whose default in this family is a constant, and so no safe guess."""

    def __call__(self, config: Config) -> Iterator[Tensor]:
        for key in self.needs:
            if key not in config.values:
                config.size(key)
        return _with_head(config, self._body(config), self.is_tied)

    def _body(self, config: Config) -> Iterator[Tensor]:
        hidden = config.size("hidden_size")
        root = Scope(config, "model", "hidden_size")
        yield root.at("embed_tokens", "vocab_size").table(hidden)
        for index in config.layers("num_hidden_layers"):
            layer = root.at(f"layers.{index}", "num_hidden_layers")
            yield from layer.norm("input_layernorm", hidden)
            yield from self.attention(layer, index)
            yield from layer.norm("post_attention_layernorm", hidden)
            yield from self.mlp(layer, index)
        yield from root.norm("norm", hidden)


_KV = ("num_key_value_heads",)
_KV_AND_SIZE = (*_KV, "head_dim")
FAMILIES: dict[str, Callable[[Config], Iterator[Tensor]]] = {
    "gpt2": _gpt2,
    "llama": _Decoder(attention, gated_mlp),
    "mistral": _Decoder(unbiased_attention, unbiased_mlp, needs=_KV),
    "mixtral": _Decoder(unbiased_attention, mixtral_mlp, needs=_KV),
    "gemma": _Decoder(attention, unbiased_mlp, is_tied=True, needs=_KV_AND_SIZE),
    "phi3": _Decoder(fused_attention, fused_mlp),
    "qwen2": _Decoder(qwen2_attention, unbiased_mlp, needs=_KV),
    "qwen2_moe": _Decoder(qwen2_attention, qwen2_moe_mlp, needs=_KV),
    "qwen3": _Decoder(qwen3_attention, unbiased_mlp, needs=_KV_AND_SIZE),
    "qwen3_moe": _Decoder(qwen3_attention, qwen3_moe_mlp, needs=_KV),
    "deepseek_v2": _Decoder(latent_attention, deepseek_mlp, needs=("q_lora_rank",)),
    "deepseek_v3": _Decoder(latent_attention, deepseek_mlp, needs=("q_lora_rank",)),
}


def _family_of(config: Config) -> str:
    given = config.get("model_type")
    if given is None:
        # `Qwen3MoeForCausalLM` says as much as `qwen3_moe`.
        classes = str(config.get("architectures")).lower()
        for family in FAMILIES:
            stem = family.replace("_", "")
            if f"'{stem}for" in classes or f"'{stem}lmhead" in classes:
                return family
        message = "it has no model_type or weight_map, so it is no config.json or index"
        raise InputError(message, config.path)
    family = str(given).strip().lower()
    if family not in FAMILIES:
        known = ", ".join(FAMILIES)
        raise config.error("model_type", f"{given!r} is none of {known}. {_OTHER_WAYS}")
    return family


def read_config(config: Config) -> Model:
    family = _family_of(config)
    tensors = list(FAMILIES[family](config))
    values = config.values | {"model_type": family}
    model = Model(os.fspath(config.path), tensors, values)
    if config.places:
        model.files.append(config.path)
    if config.get("num_nextn_predict_layers"):
        model.notes.append("The multi-token prediction layers are left out.")
    classes = config.get("architectures")
    if classes and "LM" not in str(classes):
        model.notes.append(f"This is the language model, not {classes}'s own head.")
    return model
