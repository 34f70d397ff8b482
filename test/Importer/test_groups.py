"""param_groups decides as import does, on real architectures, bare and under PEFT."""
# REQUIRES: transformers, peft
# RUN: %pytest %s

from fnmatch import filter as matching

import peft
import pytest
import torch
import transformers
from torch import nn

from dtopt.importer import import_model
from dtopt.torch import param_groups

transformers.logging.set_verbosity_error()
SIZES = {"vocab_size": 50, "hidden_size": 16, "num_hidden_layers": 1}
SIZES |= {"num_attention_heads": 4, "pad_token_id": 0}
GROUPED = {"num_key_value_heads": 2, "intermediate_size": 24}
ROUTED = GROUPED | {"num_local_experts": 2, "num_experts_per_tok": 1, "head_dim": 4}
LATENT = {"n_routed_experts": 2, "moe_intermediate_size": 6, "first_k_dense_replace": 0}
ADAMW = "adamw"


def muon(*sizes, join=False, transposed=False):
    return "muon", transposed, (sizes, int(transposed), join) if sizes else None


def make(kind, **keys):
    kind = getattr(transformers, kind)
    return kind(kind.config_class(**SIZES | keys))


def of_groups(model):
    found = {}
    for group in param_groups(model):
        for name, _ in group["params"]:
            sizes = group.get("split", {}).get(name)
            split = sizes and (tuple(sizes), group["split_dim"], group["split_join"])
            layout = "muon", group.get("input_major", False), split
            found[name] = layout if group["rule"] == "muon" else group["rule"]
    return found


def of_import(source):
    return {
        d.tensor.name: d.optimizer
        if d.optimizer != "muon"
        else muon(
            *(d.split.sizes if d.split else ()),
            join=bool(d.split and d.split.join),
            transposed=d.input_major,
        )
        for d in import_model(source).decisions
    }


def check(model, wanted):
    """Frozen parameters are sorted too, since they may thaw."""
    found = of_groups(model)
    assert found == of_import(model.requires_grad_())
    for pattern, decision in wanted.items():
        got = {found[name] for name in matching(found, pattern)}
        assert got == {decision}, (type(model).__name__, pattern, got)
    return found


HEADS = {"*query_key_value.weight": muon(4, 4, 4, join=True)}
STACKS = {"*experts.gate_up_proj": muon(24, 24), "*experts.down_proj": muon()}
TRANSPOSED = {"*experts.down_proj": muon(transposed=True), "*router.weight": ADAMW}


ARCHITECTURES = [
    ("GPT2LMHeadModel", {}, {"*c_attn.weight": muon(16, 16, 16, transposed=True)}),
    ("GPTNeoXForCausalLM", {"intermediate_size": 24}, HEADS),
    ("BloomForCausalLM", {}, HEADS),
    ("FalconForCausalLM", {}, {"*key_value.weight": muon(16, 4, 4, join=True)}),
    ("FalconForCausalLM", {"new_decoder_architecture": True, "num_kv_heads": 2}, {"*key_value.weight": muon(8, 4, 4, join=True)}),
    ("GPTBigCodeModel", {"multi_query": False}, {"*c_attn.weight": muon(4, 4, 4, join=True)}),
    ("CodeGenModel", {"n_head": 8, "num_attention_heads": 8}, {"*qkv_proj.weight": muon(4, 4, 4, join=True)}),
    ("Phi3ForCausalLM", GROUPED, {"*qkv*": muon(16, 8, 8), "*gate_up*": muon(24, 24)}),
    ("BertForMaskedLM", GROUPED, {"*query.weight": muon(), "*embeddings*": ADAMW}),
    ("T5ForConditionalGeneration", {"d_kv": 4, "d_ff": 24}, {"*.wi.*": muon(), "*relative*": ADAMW}),
    ("ViTForImageClassification", GROUPED, {"*embeddings*": ADAMW, "classifier*": ADAMW}),
    ("MixtralForCausalLM", ROUTED, STACKS | {"*.gate.weight": ADAMW}),
    ("Qwen3MoeForCausalLM", ROUTED | {"moe_intermediate_size": 24}, STACKS),
    ("DeepseekV3ForCausalLM", LATENT | {"num_key_value_heads": 4}, {"*gate_up_proj": muon(6, 6)}),
    ("GptOssForCausalLM", ROUTED, TRANSPOSED | {"*gate_up_proj": muon(1, 1, join=True, transposed=True), "*bias": ADAMW}),
    ("Llama4ForCausalLM", ROUTED, TRANSPOSED | {"*gate_up_proj": muon(24, 24, transposed=True)}),
]  # fmt: skip


@pytest.mark.parametrize(
    ("kind", "keys", "wanted"), ARCHITECTURES, ids=[row[0] for row in ARCHITECTURES]
)
def test_architecture(kind, keys, wanted):
    model = make(kind, **keys)
    found = check(model, wanted)
    # Its checkpoint has no layers' classes, and may name some tensors otherwise.
    model.save_pretrained(kind)
    saved = of_import(kind)
    shared = saved.keys() & found.keys()
    assert shared and all(saved[name] == found[name] for name in shared), kind
    # The config is found inside a module of the user's.
    outer = of_groups(nn.ModuleDict({"net": torch.compile(model)}))
    assert outer == {f"net.{name}": decision for name, decision in found.items()}


def adapted(model, wanted, config=peft.LoraConfig, **keys):
    """What the model had before is sorted as it was."""
    names = {parameter: name for name, parameter in model.named_parameters()}
    before = of_groups(model)
    model = peft.get_peft_model(model, config(**keys))
    found = check(model, wanted)
    for name, parameter in model.named_parameters():
        if parameter in names and "classifier" not in name:
            assert found[name] == before[names[parameter]], name


ENDS = {"*embed_tokens*": ADAMW, "*q_proj.lora*": muon()}


def test_lora_with_a_classifier():
    adapted(
        make("LlamaForSequenceClassification", **GROUPED),
        ENDS | {"*score.modules_to_save*": ADAMW},
        task_type="SEQ_CLS",
        target_modules=["q_proj", "embed_tokens"],
    )


EMBEDDINGS = {
    "adapted": {"target_modules": ["q_proj", "lm_head", "embed_tokens"]},
    "saved": {
        "target_modules": ["q_proj"],
        "modules_to_save": ["lm_head", "embed_tokens"],
    },
    "some-tokens": {"target_modules": ["q_proj"], "trainable_token_indices": [1, 2]},
}


@pytest.mark.parametrize("is_tied", [False, True], ids=["untied", "tied"])
@pytest.mark.parametrize("keys", EMBEDDINGS.values(), ids=EMBEDDINGS)
def test_lora_with_embeddings(is_tied, keys):
    model = make("LlamaForCausalLM", **GROUPED, tie_word_embeddings=is_tied)
    has_head = not is_tied or len(keys) == 1 or "modules_to_save" in keys
    adapted(model, ENDS | ({"*lm_head*": ADAMW} if has_head else {}), **keys)


def test_dora_on_transposed_weights():
    adapted(
        make("GPT2LMHeadModel"),
        {
            "*c_attn.lora_A*": muon(),
            "*c_attn.lora_B*": muon(16, 16, 16),
            "*vector*": ADAMW,
        },
        target_modules=["c_attn"],
        fan_in_fan_out=True,
        use_dora=True,
    )


def test_lora_head_by_head():
    adapted(
        make("GPTNeoXForCausalLM", intermediate_size=24),
        {"*lora_B*": muon(4, 4, 4, join=True)},
        target_modules=["query_key_value"],
    )


def test_lora_beside_a_saved_module():
    adapted(
        make("Phi3ForCausalLM", **GROUPED),
        {"*qkv_proj.lora_B*": muon(16, 8, 8), "*save.default.gate_up*": muon(24, 24)},
        target_modules=["qkv_proj", "o_proj"],
        modules_to_save=["mlp"],
    )


def test_lora_on_experts():
    adapted(
        make("GptOssForCausalLM", **ROUTED),
        {"*router.lora*": ADAMW, "*experts*lora*": muon()},
        target_modules=[],
        target_parameters=[
            "experts.gate_up_proj",
            "experts.down_proj",
            "router.weight",
        ],
    )


def test_lora_with_a_classifier_of_two_layers():
    adapted(
        make("RobertaForSequenceClassification", **GROUPED),
        {"*classifier*": ADAMW, "*lora*": muon()},
        task_type="SEQ_CLS",
    )


def test_loha():
    adapted(
        make("LlamaForCausalLM", **GROUPED),
        {"*lm_head.hada*": ADAMW, "*q_proj.hada*": muon()},
        peft.LoHaConfig,
        target_modules=["q_proj", "lm_head"],
    )


def test_lora_on_pytorchs_attention():
    adapted(
        nn.TransformerEncoderLayer(16, 4, 24),
        {"*self_attn.lora_B*": muon(16, 16, 16), "*out_proj.lora_B*": muon()},
        target_modules=["self_attn"],
    )


def test_lora_on_a_head_that_only_its_shape_tells():
    adapted(
        nn.Sequential(nn.Embedding(50, 16), nn.Linear(16, 16), nn.Linear(16, 50)),
        {"*.0.*": ADAMW, "*.1.lora*": muon(), "*.2.*": ADAMW},
        target_modules=["0", "1", "2"],
    )
