"""A config gives the step of the module that transformers makes from it."""
# REQUIRES: transformers
# RUN: rm -rf %t && mkdir %t && cd %t && %python %s %S/Inputs

import json
import logging
import os
import sys
from pathlib import Path
from unittest import mock

import torch
import transformers
from commands import dtopt, refused, write_header

from dtopt.importer import import_model, meta_model
from dtopt.importer.families import tensors_of
from dtopt.importer.presets import PRESETS

transformers.logging.set_verbosity_error()
inputs, path = Path(sys.argv[1]), Path("config.json")
environment, attempts = dict(os.environ), []


def forbid_network(event, arguments):
    if event in ("socket.getaddrinfo", "socket.connect"):
        attempts.append(arguments)
        raise SystemExit(f"{event} was called")


sys.addaudithook(forbid_network)


def decided(step):
    return [step.to_json()[key] for key in ("tensors", "colors")]


def made(name, values):
    kind = getattr(transformers, name)
    config = kind.config_class.from_dict(json.loads(json.dumps(values)))
    with torch.device("meta"):
        return kind._from_config(config)


def imported(values, mesh="dp=2"):
    path.write_text(json.dumps(values, indent=1))
    return import_model(path, mesh)


def compare(name, values, extra=None, mesh="pp=2,dp=2,tp=2"):
    """`extra` is what the file has beside the module's config."""
    step = imported(values | (extra or {}), mesh)
    assert decided(step) == decided(import_model(made(name, values), mesh)), name
    assert not any(d.tensor.location.file != str(path) for d in step.decisions)
    assert f"Built as transformers' {name}." in step.summary()
    return step


def check_refused(wanted, values):
    path.write_text(json.dumps(values, indent=1))
    refused(wanted, "import", path)


TEXT = {"vocab_size": 98, "hidden_size": 32, "intermediate_size": 44, "head_dim": 8}
TEXT |= {"num_hidden_layers": 2, "num_attention_heads": 4, "num_key_value_heads": 2}
TEXT |= {"pad_token_id": 0}
VISION = {"hidden_size": 16, "intermediate_size": 24, "num_hidden_layers": 1}
VISION |= {"num_attention_heads": 2}
LLAMA = {"model_type": "llama", **TEXT}
EXPERTS = "pp=2,ep=2,tp=2"

# The weights would take 32 TiB.
huge = LLAMA | {"vocab_size": 2**30, "hidden_size": 4096}
assert compare("LlamaForCausalLM", huge).parameters > 2**43
with mock.patch.object(meta_model, "read_module", wraps=meta_model.read_module) as read:
    compare("XLNetLMHeadModel", {"model_type": "xlnet", "n_layer": 1}, mesh="dp=2")
assert all(weight.is_meta for weight in read.call_args.args[0].parameters())
labels = {"architectures": ["LlamaForTokenClassification"], "num_labels": 3}
compare("LlamaForTokenClassification", LLAMA | labels)

oss = {"model_type": "gpt_oss", **TEXT, "num_local_experts": 4, "dtype": "bfloat16"}
packed = {"quantization_config": {"quant_method": "mxfp4"}}
step = compare("GptOssForCausalLM", oss, packed, EXPERTS)
assert "quantization_config is ignored" in step.summary()
assert {d.tensor.dtype for d in step.decisions} == {"bf16"}
step.module.plan(target="cuda")
glm = {"model_type": "glm4_moe", **TEXT, "n_routed_experts": 4}
compare("Glm4MoeForCausalLM", glm, {"num_nextn_predict_layers": 1}, EXPERTS)
ernie = {"model_type": "ernie4_5", **TEXT}
compare("Ernie4_5ForCausalLM", ernie, {"architectures": ["Ernie4_5_ForCausalLM"]})

towers = {"text_config": TEXT, "vision_config": VISION}
compare("Gemma3ForConditionalGeneration", {"model_type": "gemma3", **towers})
step = imported({"model_type": "gemma3", **towers}, "tp=4")
assert "tp = 4 does not divide num_key_value_heads = 2" in step.summary()
towers["text_config"] = text = TEXT | {"num_local_experts": 4}
step = compare("Llama4ForConditionalGeneration", {"model_type": "llama4", **towers})
assert not any("embed" in d.tensor.name and d.role.suits_muon for d in step.decisions)
step = imported(
    {"model_type": "llama4", "architectures": ["Llama4ForCausalLM"]} | towers
)
assert decided(step) == decided(import_model(made("Llama4ForCausalLM", text), "dp=2"))

# Kimi K2 has DeepSeek's class, and code of its own.
Path("own.py").write_text("open('ran', 'w')")
own = {"auto_map": dict.fromkeys(["AutoConfig", "AutoModelForCausalLM"], "own.Own")}
kimi = {"model_type": "kimi_k2", "architectures": ["DeepseekV3ForCausalLM"], **own}
kimi |= {"attn_implementation": "someone/kernel"}
deepseek = PRESETS["deepseek-v3"] | {"num_hidden_layers": 4, "n_routed_experts": 8}
assert (
    "auto_map is ignored" in compare("DeepseekV3ForCausalLM", deepseek, kimi).summary()
)
check_refused("in auto_map, is never run", {"model_type": "own", **own})
check_refused("in auto_map, is never run", LLAMA | own | {"architectures": ["Own"]})
check_refused("fetches nothing", {"model_type": "dpt", "backbone": "someone/model"})
assert not Path("ran").exists() and not attempts

# The named models have the tensors that transformers saves, with experts one by one.
for preset in PRESETS.values():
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

# A config and its checkpoint agree on all but the names and the stacking of experts.
for case in json.loads((inputs / "families.json").read_text())["cases"]:
    stored = import_model(write_header("bare/model.safetensors", case["saved"]))
    step = imported(case["config"], "dp=1")
    assert step.parameters == stored.parameters == case["parameters"], case["config"]
assert import_model(inputs / "gpt2/config.json").parameters == 124_439_808

step = imported({key: LLAMA[key] for key in LLAMA if key != "vocab_size"})
assert "chosen by transformers: vocab_size = 32000, dtype = float32." in step.summary()
assert "chosen by" not in imported(LLAMA | {"dtype": "float32"}).summary()
text, clean = path.read_text(), dtopt("import", path, "--emit-ir")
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
    path.write_bytes(data)
    assert dtopt("import", path, "--emit-ir") == clean

wrong = {"model_type": "gemma3", "vision_config": VISION}
wrong["text_config"] = TEXT | {"intermediate_size": "44"}
for wanted, values in {
    "config.json:2:2: error: model_type 'llama9' is unknown": {"model_type": "llama9"},
    ":5:2: error: intermediate_size is refused": LLAMA | {"intermediate_size": "44"},
    "text_config.intermediate_size is refused": wrong,
    "intermediate_size is -4": LLAMA | {"intermediate_size": -4},
    "hidden_act is refused": LLAMA | {"hidden_act": "nonesuch"},
    "must be spelled 'mlp_bias'": LLAMA | {"MLP_bias": True},
    "'AutoModel' is unknown": LLAMA | {"architectures": ["AutoModel"]},
    "no class of model_type": LLAMA | {"architectures": ["GPT2Model"]},
    "from 1 to 16,384, not 100000": LLAMA | {"num_hidden_layers": 10**5},
    "must list one class": LLAMA | {"architectures": ["LlamaModel"] * 2},
    "moe_layer_freq must be 1": deepseek | {"moe_layer_freq": 2},
    "hidden_size means the same as n_embd": PRESETS["gpt2-124m"] | {"hidden_size": 24},
}.items():
    check_refused(wanted, values)
with mock.patch.object(meta_model, "_MAX_MODULES", 100):
    check_refused("has more than 100 modules", LLAMA | {"num_hidden_layers": 12})

# The caller's process is as it was.
for key in "USE_HUB_KERNELS", "KERNELS_CACHE":
    assert os.environ.get(key) == environment.get(key)
assert logging.getLogger().isEnabledFor(logging.ERROR) and not torch.ones(1).is_meta
