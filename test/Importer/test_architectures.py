"""A config gives the step of the module that transformers makes from it."""
# REQUIRES: transformers
# RUN: %pytest %s

import json
import logging
import os
import sys
from pathlib import Path
from unittest import mock

import pytest
import torch
import transformers
from commands import dtopt, refused, write_header

from dtopt.importer import import_model, meta_model
from dtopt.importer.families import tensors_of
from dtopt.importer.presets import PRESETS

transformers.logging.set_verbosity_error()
INPUTS, PATH = Path(__file__).with_name("Inputs"), Path("config.json")


@pytest.fixture(scope="module")
def attempts():
    """Those to use the network, which is forbidden from here on."""
    made = []

    def forbid_network(event, arguments):
        if event in ("socket.getaddrinfo", "socket.connect"):
            made.append(arguments)
            raise SystemExit(f"{event} was called")

    sys.addaudithook(forbid_network)
    return made


@pytest.fixture(autouse=True)
def the_callers_process_stays_as_it_was(attempts):
    environment, before = dict(os.environ), len(attempts)
    yield
    assert not attempts[before:]
    for key in "USE_HUB_KERNELS", "KERNELS_CACHE":
        assert os.environ.get(key) == environment.get(key)
    assert logging.getLogger().isEnabledFor(logging.ERROR) and not torch.ones(1).is_meta


def decided(step):
    return [step.to_json()[key] for key in ("tensors", "colors")]


def made(name, values):
    kind = getattr(transformers, name)
    config = kind.config_class.from_dict(json.loads(json.dumps(values)))
    with torch.device("meta"):
        return kind._from_config(config)


def imported(values, mesh="dp=2"):
    PATH.write_text(json.dumps(values, indent=1))
    return import_model(PATH, mesh)


def compare(name, values, extra=None, mesh="pp=2,dp=2,tp=2"):
    """`extra` is what the file has beside the module's config."""
    step = imported(values | (extra or {}), mesh)
    assert decided(step) == decided(import_model(made(name, values), mesh)), name
    assert not any(d.tensor.location.file != str(PATH) for d in step.decisions)
    assert f"Built as transformers' {name}." in step.summary()
    return step


def check_refused(wanted, values):
    PATH.write_text(json.dumps(values, indent=1))
    refused(wanted, "import", PATH)


TEXT = {"vocab_size": 98, "hidden_size": 32, "intermediate_size": 44, "head_dim": 8}
TEXT |= {"num_hidden_layers": 2, "num_attention_heads": 4, "num_key_value_heads": 2}
TEXT |= {"pad_token_id": 0}
VISION = {"hidden_size": 16, "intermediate_size": 24, "num_hidden_layers": 1}
VISION |= {"num_attention_heads": 2}
LLAMA = {"model_type": "llama", **TEXT}
DEEPSEEK = PRESETS["deepseek-v3"] | {"num_hidden_layers": 4, "n_routed_experts": 8}
EXPERTS = "pp=2,ep=2,tp=2"


def test_no_weights_are_allocated():
    # The weights would take 32 TiB.
    huge = LLAMA | {"vocab_size": 2**30, "hidden_size": 4096}
    assert compare("LlamaForCausalLM", huge).parameters > 2**43


def test_all_weights_of_xlnet_are_on_the_meta_device():
    with mock.patch.object(
        meta_model, "read_module", wraps=meta_model.read_module
    ) as read:
        compare("XLNetLMHeadModel", {"model_type": "xlnet", "n_layer": 1}, mesh="dp=2")
    assert all(weight.is_meta for weight in read.call_args.args[0].parameters())


def test_the_config_names_the_class():
    labels = {"architectures": ["LlamaForTokenClassification"], "num_labels": 3}
    compare("LlamaForTokenClassification", LLAMA | labels)


def test_quantization_is_ignored():
    oss = {"model_type": "gpt_oss", **TEXT, "num_local_experts": 4, "dtype": "bfloat16"}
    packed = {"quantization_config": {"quant_method": "mxfp4"}}
    step = compare("GptOssForCausalLM", oss, packed, EXPERTS)
    assert "quantization_config is ignored" in step.summary()
    assert {d.tensor.dtype for d in step.decisions} == {"bf16"}
    step.module.plan(target="cuda")


def test_layers_for_further_tokens_are_left_out():
    glm = {"model_type": "glm4_moe", **TEXT, "n_routed_experts": 4}
    compare("Glm4MoeForCausalLM", glm, {"num_nextn_predict_layers": 1}, EXPERTS)


def test_a_class_that_is_spelled_otherwise():
    ernie = {"model_type": "ernie4_5", **TEXT}
    compare("Ernie4_5ForCausalLM", ernie, {"architectures": ["Ernie4_5_ForCausalLM"]})


def test_towers_of_gemma():
    towers = {"text_config": TEXT, "vision_config": VISION}
    compare("Gemma3ForConditionalGeneration", {"model_type": "gemma3", **towers})
    step = imported({"model_type": "gemma3", **towers}, "tp=4")
    assert "tp = 4 does not divide num_key_value_heads = 2" in step.summary()


def test_towers_of_llama():
    text = TEXT | {"num_local_experts": 4}
    towers = {"text_config": text, "vision_config": VISION}
    step = compare("Llama4ForConditionalGeneration", {"model_type": "llama4", **towers})
    assert not any(
        "embed" in d.tensor.name and d.role.suits_muon for d in step.decisions
    )
    step = imported(
        {"model_type": "llama4", "architectures": ["Llama4ForCausalLM"]} | towers
    )
    assert decided(step) == decided(
        import_model(made("Llama4ForCausalLM", text), "dp=2")
    )


def test_a_repositorys_own_code_never_runs():
    # Kimi K2 has DeepSeek's class, and code of its own.
    Path("own.py").write_text("open('ran', 'w')")
    own = {"auto_map": dict.fromkeys(["AutoConfig", "AutoModelForCausalLM"], "own.Own")}
    kimi = {"model_type": "kimi_k2", "architectures": ["DeepseekV3ForCausalLM"], **own}
    kimi |= {"attn_implementation": "someone/kernel"}
    assert (
        "auto_map is ignored"
        in compare("DeepseekV3ForCausalLM", DEEPSEEK, kimi).summary()
    )
    check_refused("in auto_map, is never run", {"model_type": "own", **own})
    check_refused("in auto_map, is never run", LLAMA | own | {"architectures": ["Own"]})
    check_refused("fetches nothing", {"model_type": "dpt", "backbone": "someone/model"})
    assert not Path("ran").exists()


@pytest.mark.parametrize("preset", PRESETS.values(), ids=PRESETS)
def test_named_model(preset):
    # The named models have the tensors that transformers saves, with experts one by one.
    few = {
        "n_layer": 2,
        "num_hidden_layers": 4,
        "n_routed_experts": 8,
        "num_experts": 8,
    }
    sizes = {key: few.get(key, value) for key, value in preset.items()}
    saved = {}
    for t in imported(sizes).model.tensors:
        if len(t.shape) < 3:
            saved[t.name] = t.shape, t.aliases
            continue
        (stem, leaf), (count, rows, columns) = t.name.rsplit(".", 1), t.shape
        parts = ["gate_proj", "up_proj"] if leaf == "gate_up_proj" else [leaf]
        names = [f"{stem}.{n}.{part}.weight" for n in range(count) for part in parts]
        saved |= dict.fromkeys(names, ((rows // len(parts), columns), ()))
    named = {t.name: (t.shape, t.aliases) for t in tensors_of(sizes)}
    assert saved == named, saved.items() ^ named.items()


FAMILIES = json.loads((INPUTS / "families.json").read_text())["cases"]


@pytest.mark.parametrize(
    "case", FAMILIES, ids=lambda case: case["config"]["model_type"]
)
def test_a_config_and_its_checkpoint_agree(case):
    # A config and its checkpoint agree on all but the names and the stacking of experts.
    stored = import_model(write_header("bare/model.safetensors", case["saved"]))
    step = imported(case["config"], "dp=1")
    assert step.parameters == stored.parameters == case["parameters"], case["config"]


def test_the_real_config_of_gpt2():
    assert import_model(INPUTS / "gpt2/config.json").parameters == 124_439_808


def test_defaults_are_named():
    step = imported({key: LLAMA[key] for key in LLAMA if key != "vocab_size"})
    assert (
        "chosen by transformers: vocab_size = 32000, dtype = float32." in step.summary()
    )
    assert "chosen by" not in imported(LLAMA | {"dtype": "float32"}).summary()


def test_as_people_save_it():
    PATH.write_text(json.dumps(LLAMA | {"dtype": "float32"}, indent=1))
    text, clean = PATH.read_text(), dtopt("import", PATH, "--emit-ir")
    assert 'loc("config.json":2:2)' in clean
    for data in (
        text.encode("utf-8-sig"),
        text.replace("\n", "\r\n").encode(),
        text.replace('"llama"', '" LLaMA"')
        .replace("44", "44.0")
        .replace(": 0", ": 0.0")
        .encode()
        + b"\n\n",
    ):
        PATH.write_bytes(data)
        assert dtopt("import", PATH, "--emit-ir") == clean


WRONG_TOWER = {"model_type": "gemma3", "vision_config": VISION}
WRONG_TOWER["text_config"] = TEXT | {"intermediate_size": "44"}


REFUSED = {
    "config.json:2:2: error: model_type 'llama9' is unknown": {"model_type": "llama9"},
    ":5:2: error: intermediate_size is refused": LLAMA | {"intermediate_size": "44"},
    "text_config.intermediate_size is refused": WRONG_TOWER,
    "intermediate_size is -4": LLAMA | {"intermediate_size": -4},
    "hidden_act is refused": LLAMA | {"hidden_act": "nonesuch"},
    "must be spelled 'mlp_bias'": LLAMA | {"MLP_bias": True},
    "'AutoModel' is unknown": LLAMA | {"architectures": ["AutoModel"]},
    "not a class of model_type": LLAMA | {"architectures": ["GPT2Model"]},
    "from 1 to 16,384, not 100000": LLAMA | {"num_hidden_layers": 10**5},
    "must list one class": LLAMA | {"architectures": ["LlamaModel"] * 2},
    "moe_layer_freq must be 1": DEEPSEEK | {"moe_layer_freq": 2},
    "hidden_size means the same as n_embd": PRESETS["gpt2-124m"] | {"hidden_size": 24},
}


@pytest.mark.parametrize(("wanted", "values"), REFUSED.items(), ids=REFUSED)
def test_refused(wanted, values):
    check_refused(wanted, values)


def test_too_many_modules():
    with mock.patch.object(meta_model, "_MAX_MODULES", 100):
        check_refused("has more than 100 modules", LLAMA | {"num_hidden_layers": 12})
