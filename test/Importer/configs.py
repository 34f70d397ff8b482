"""Configs give the tensors that transformers saves, and the published counts."""
# RUN: rm -rf %t && mkdir %t && cd %t && %python %s %S/Inputs

import json
import sys
from pathlib import Path

from commands import dtopt, refused, write_header

from dtopt.importer import import_model
from dtopt.importer.families import FAMILIES
from dtopt.importer.presets import PRESETS

inputs, config = Path(sys.argv[1]), Path("config.json")


def decided(step):
    """Whatever the source, the order and the prefix of the names."""
    return {
        d.tensor.name.removeprefix("transformer."): (
            (d.shape, d.role, d.optimizer, d.tensor.aliases, d.color),
            (d.split, d.input_major, d.sliced, d.stages, d.expert_rank),
        )
        for d in step.decisions
    }


cases = json.loads((inputs / "families.json").read_text())["cases"]
assert {case["config"]["model_type"] for case in cases} == set(FAMILIES)
for case in cases:
    config.write_text(json.dumps(case["config"]))
    mesh = {"pp": case["config"].get("num_hidden_layers", 1), "dp": 2, "tp": 2}
    mesh["ep"] = 2 if any(".experts." in name for name in case["saved"]) else 1
    step = import_model(config, mesh)
    saved = import_model(write_header("bare/model.safetensors", case["saved"]), mesh)
    assert step.parameters == case["parameters"], case["config"]
    assert decided(step) == decided(saved), case["config"]
    step.module.plan(target="cuda")

# openai-community/gpt2's own config and header.
mesh = "pp=4,dp=2,tp=2"
real = import_model(inputs / "gpt2", mesh)
assert decided(real) == decided(import_model(inputs / "gpt2/config.json", mesh))
assert decided(real) == decided(import_model("gpt2-124m", mesh))
assert len(real.model.left_out) == 12

PUBLISHED = {
    "gpt2-124m": 124_439_808,
    "llama3-8b": 8_030_261_248,
    "llama3-70b": 70_553_706_496,
    "qwen3-30b-a3b": 30_532_122_624,
    "deepseek-v3": 671_026_404_352,
}
for name, count in PUBLISHED.items():
    config.write_text(json.dumps(PRESETS[name]))
    assert import_model(config, "pp=4,dp=64").parameters == count, name

# A parameter points at the key that gives its size.
llama = cases[2]["config"]
text = json.dumps(llama, indent=2)
config.write_text(text)
clean = dtopt("import", config, "--emit-ir")
[line] = [line for line in clean.splitlines() if "layers.1.mlp.up_proj" in line]
assert line.endswith('loc("config.json":5:3)')
assert text.splitlines()[4].startswith('  "intermediate_size"')

for data in (
    text.encode("utf-8-sig"),
    text.encode("utf-16"),
    text.replace("\n", "\r\n").encode(),
    text.replace('"llama"', '" LLaMA"').replace("44", "44.0").encode() + b"\n\n",
):
    config.write_bytes(data)
    assert dtopt("import", config, "--emit-ir") == clean

for wanted, broken in {
    "config.json:2:3: error: model_type 'rwkv' is none of": text.replace(
        "llama", "rwkv"
    ),
    "a module on the meta device": text.replace("llama", "rwkv"),
    ":5:3: error: intermediate_size must be a whole": text.replace("44", '"44"'),
    "not True": text.replace("44", "true"),
    "not -4": text.replace("44", "-4"),
    "vocab_size is needed": text.replace("vocab_size", "size"),
    "must be spelled 'num_key_value_heads'": text.replace("num_key", "Num_Key"),
    "must divide num_attention_heads": text.replace(
        'value_heads": 2', 'value_heads": 3'
    ),
    "'hidden_size' is given twice": text.replace("vocab_size", "hidden_size"),
    "remove the comma": text.replace("\n}", ",\n}"),
    "remove the comment": text.replace("44,", "44, // wide"),
    "it starts with 'My model'": "My model\n" + text,
    "it ends too early": text[:-9],
    "the file is empty": "",
    "1:65: error: this JSON nests more than 64 deep": "[" * 100_000,
    "expected a JSON object": "[]",
    "no model_type or weight_map": "{}",
}.items():
    config.write_text(broken)
    refused(wanted, "import", config)
refused("no such file or folder, and none of the models", "import", "llama9")
