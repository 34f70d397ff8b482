"""Named models, and what is said of a config before transformers is needed."""
# RUN: rm -rf %t && mkdir %t && cd %t && %python %s %S/Inputs

import json
import math
import sys
from pathlib import Path

from commands import refused

from dtopt.importer import import_model
from dtopt.importer.presets import PRESETS
from dtopt.importer.sources import read_preset

# As if they were not installed.
sys.modules.update(torch=None, transformers=None)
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


# openai-community/gpt2's own config and header.
mesh = "pp=4,dp=2,tp=2"
real = import_model(inputs / "gpt2", mesh)
assert decided(real) == decided(import_model("gpt2-124m", mesh))
assert len(real.model.left_out) == 12

PUBLISHED = {
    "gpt2-124m": 124_439_808,
    "llama3-8b": 8_030_261_248,
    "llama3-70b": 70_553_706_496,
    "qwen3-30b-a3b": 30_532_122_624,
    "deepseek-v3": 671_026_404_352,
}
for name in PRESETS:
    shapes = [tensor.shape for tensor in read_preset(name).tensors]
    assert sum(map(math.prod, shapes)) == PUBLISHED[name], name

text = json.dumps(PRESETS["llama3-8b"], indent=2)
tower = '"llava", "text_config": {\n"depths": [2, 1e9]}'
for wanted, broken in {
    "pip install torch 'transformers>=5.27'": text,
    ":4:3: error: vocab_size must be a whole": text.replace("128256", "0"),
    "not -4": text.replace("4096", "-4"),
    ":3:1: error: text_config.depths must be": text.replace('"llama"', tower),
    "from 1 to 1,048,576": text.replace("128256", '8, "num_labels": 2000000000'),
    "dtype must be one of": text.replace("bfloat16", "int4"),
    "must be spelled 'dtype'": text.replace("dtype", "DType"),
    "'hidden_size' is given twice": text.replace("vocab_size", "hidden_size"),
    "this is not JSON": text.replace("\n}", ",\n}"),
    ":3:22: error: this is not JSON": text.replace("4096,", "4096, // wide"),
    ":1:1: error: this is not JSON": "My model\n" + text,
    "the file is empty": "",
    "this JSON nests more than 64 deep": "[" * 100_000,
    "expected a JSON object": "[]",
    "no model_type or weight_map": "{}",
}.items():
    config.write_text(broken)
    refused(wanted, "import", config)
config.write_text(text, "utf-16")
refused("save it as UTF-8", "import", config)
refused("no such file or folder, and none of the models", "import", "llama9")
