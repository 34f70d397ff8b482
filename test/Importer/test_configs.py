"""Named models, and what is said of a config before transformers is needed."""
# RUN: %pytest %s

import json
import math
import sys
from pathlib import Path

import pytest
from commands import refused

from dtopt.importer import import_model
from dtopt.importer.presets import PRESETS
from dtopt.importer.sources import read_preset

INPUTS, CONFIG = Path(__file__).with_name("Inputs"), Path("config.json")


@pytest.fixture(autouse=True)
def as_if_not_installed(monkeypatch):
    for name in "torch", "transformers":
        monkeypatch.setitem(sys.modules, name, None)


def decided(step):
    """Whatever the source, the order and the prefix of the names."""
    return {
        d.tensor.name.removeprefix("transformer."): (
            (d.shape, d.role, d.optimizer, d.tensor.aliases, d.color),
            (d.split, d.input_major, d.sliced, d.stages, d.expert_rank),
        )
        for d in step.decisions
    }


def test_the_named_gpt2_is_the_real_one():
    # openai-community/gpt2's own config and header.
    mesh = "pp=4,dp=2,tp=2"
    real = import_model(INPUTS / "gpt2", mesh)
    assert decided(real) == decided(import_model("gpt2-124m", mesh))
    assert len(real.model.left_out) == 12


PUBLISHED = {
    "gpt2-124m": 124_439_808,
    "llama3-8b": 8_030_261_248,
    "llama3-70b": 70_553_706_496,
    "qwen3-30b-a3b": 30_532_122_624,
    "deepseek-v3": 671_026_404_352,
}


@pytest.mark.parametrize("name", PRESETS)
def test_published_count_of_parameters(name):
    shapes = [tensor.shape for tensor in read_preset(name).tensors]
    assert sum(map(math.prod, shapes)) == PUBLISHED[name], name


TEXT = json.dumps(PRESETS["llama3-8b"], indent=2)
TOWER = '"llava", "text_config": {\n"depths": [2, 1e9]}'


BROKEN = {
    "pip install torch 'transformers>=5.27'": TEXT,
    ":4:3: error: vocab_size must be a whole": TEXT.replace("128256", "0"),
    "not -4": TEXT.replace("4096", "-4"),
    ":3:1: error: text_config.depths must be": TEXT.replace('"llama"', TOWER),
    "from 1 to 1,048,576": TEXT.replace("128256", '8, "num_labels": 2000000000'),
    "dtype must be one of": TEXT.replace("bfloat16", "int4"),
    "must be spelled 'dtype'": TEXT.replace("dtype", "DType"),
    "'hidden_size' is given twice": TEXT.replace("vocab_size", "hidden_size"),
    "this is not JSON": TEXT.replace("\n}", ",\n}"),
    ":6:24: error: this is not JSON": TEXT.replace("4096,", "4096, // wide"),
    ":1:1: error: this is not JSON": "My model\n" + TEXT,
    "the file is empty": "",
    "this JSON nests more than 64 deep": "[" * 100_000,
    "expected a JSON object": "[]",
    "no model_type or weight_map": "{}",
}


@pytest.mark.parametrize(("wanted", "broken"), BROKEN.items(), ids=BROKEN)
def test_a_broken_config(wanted, broken):
    CONFIG.write_text(broken)
    refused(wanted, "import", CONFIG)


def test_a_config_in_utf_16():
    CONFIG.write_text(TEXT, "utf-16")
    refused("save it as UTF-8", "import", CONFIG)


def test_an_unknown_name():
    refused("no such file or folder, and none of the models", "import", "llama9")
