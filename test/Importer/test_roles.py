"""Parameters get their roles from names, shapes, layer kinds and ties."""
# RUN: %pytest %s

from dtopt.importer import Parameter, Role, classify, owner_of


def expect(*rows):
    roles = classify(Parameter(*row[1:]) for row in rows)
    assert roles == {row[1]: Role(row[0]) for row in rows}, roles


def test_by_name():
    expect(
        ("embedding", "model.embed_tokens.weight", (99, 8)),
        ("matrix", "model.layers.0.self_attn.q_proj.weight", (8, 8)),
        ("other", "model.layers.0.self_attn.q_proj.bias", (8,)),
        ("other", "model.layers.0.self_attn.q_norm.weight", (2, 4)),
        ("router", "model.layers.0.mlp.gate.weight", (4, 8)),
        ("expert", "model.layers.0.mlp.experts.3.up_proj.weight", (16, 8)),
        ("matrix", "model.layers.0.mlp.shared_experts.up_proj.weight", (16, 8)),
        ("router", "model.layers.0.mlp.shared_expert_gate.weight", (1, 8)),
        ("expert", "model.layers.1.mlp.experts.gate_up_proj", (4, 32, 8)),
        ("other", "model.layers.1.mlp.experts.gate_up_proj_bias", (4, 32)),
        ("router", "model.layers.1.mlp.router.weight", (4, 8)),
        ("expert", "model.layers.3.ffn.expert_2.w1.weight", (16, 8)),
        ("router", "model.layers.3.ffn.gate.weight", (4, 8)),
        ("expert", "model.layers.4.ffn.expert_w1", (4, 16, 8)),
        # Without experts beside it, a gate is an ordinary matrix.
        ("matrix", "model.layers.2.mlp.gate.weight", (16, 8)),
        ("matrix", "model.layers.2.attention.output.weight", (8, 8)),
        ("other", "model.layers.2.mixer.conv1d.weight", (16, 8, 4)),
        ("other", "model.layers.2.mixer.A_log", (16, 4)),
        ("head", "lm_head.weight", (99, 8)),
    )


def test_by_kind_of_layer():
    expect(
        ("embedding", "0.weight", (99, 8), "embedding"),
        ("matrix", "1.weight", (8, 8), "linear"),
        ("other", "2.weight", (8, 8), "norm"),
        ("head", "3.weight", (99, 8), "linear"),
    )


def test_by_a_tie():
    expect(
        ("embedding", "decode.weight", (99, 8), "linear", ("tok_emb.weight",)),
        ("matrix", "time_embed.weight", (8, 8), "linear"),
    )


def test_a_vision_model():
    expect(
        ("embedding", "cls_token", (1, 1, 8)),
        ("embedding", "patch_embed.proj.weight", (8, 3, 4, 4)),
        ("matrix", "layer1.0.conv1.weight", (8, 8, 3, 3)),
        ("other", "layer1.0.depthwise.weight", (8, 1, 3, 3)),
        ("head", "fc.weight", (10, 8)),
    )


def test_a_vocabulary_as_large_as_a_hidden_layer_makes_no_head():
    expect(
        ("embedding", "wte.weight", (32, 8), None, ("lm_head.weight",)),
        ("matrix", "h.0.up.weight", (32, 8)),
        ("matrix", "h.1.up.weight", (32, 8)),
    )


def test_adapters():
    # An adapter's file has no adapted weights, and 4-bit ones have lost their shapes.
    expect(
        ("embedding", "base_model.model.lookup.lora_embedding_A", (2, 99)),
        ("matrix", "base_model.model.layers.0.q_proj.lora_A.weight", (2, 8)),
        ("other", "base_model.model.layers.0.q_proj.lora_magnitude_vector", (8,)),
        ("other", "base_model.model.layers.0.up.base_layer.weight", (32, 1), "linear"),
        ("matrix", "base_model.model.layers.0.up.lora_B.x.weight", (8, 2), "linear"),
        ("head", "base_model.model.lm_head.lora_B.weight", (99, 2)),
    )


def test_kinds_of_layers():
    linear = type("Linear", (), {})
    assert owner_of(type("Mine", (linear,), {})()) == "linear"
    assert owner_of(type("Conv1D", (), {})()) == "transposed"
    assert owner_of(type("LlamaRMSNorm", (), {})()) == "norm"
    assert owner_of(object()) is None
