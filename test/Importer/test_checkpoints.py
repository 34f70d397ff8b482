"""Safetensors files, indexes and folders: what is a parameter, and what is damage."""
# RUN: %pytest %s

import json
import os
import re
from pathlib import Path

import pytest
from commands import dtopt, refused, write_header

from dtopt import Module


def imported(*arguments):
    result = json.loads(dtopt("import", "--json", *arguments))
    return result, {tensor["name"]: tensor for tensor in result["tensors"]}


def test_the_data_is_never_read():
    # This file is a hole of 64 GiB.
    big = write_header("big.safetensors", {"a.0.w": [2**17, 2**17]}, data=True)
    assert imported(big)[0]["parameters"] == 2**34
    column = int(re.search(r"param .*:1:(\d+)", dtopt("import", big, "--emit-ir"))[1])
    with big.open("rb") as file:
        assert file.read(64)[column - 1 :].startswith(b'"a.0.w"')


# An index in the manner of DeepSeek-V3's.
FIRST = {
    "model.embed_tokens.weight": ("BF16", [50, 8]),
    "model.layers.0.mlp.experts.0.up_proj.weight": ("F8_E4M3", [16, 8]),
    "model.layers.0.mlp.experts.0.up_proj.weight_scale_inv": [1, 1],
    "model.layers.0.mlp.gate.weight": ("BF16", [2, 8]),
    "model.layers.0.mlp.gate.e_score_correction_bias": [2],
    "model.layers.0.self_attn.rotary_emb.inv_freq": [4],
    "model.position_ids": ("I64", [1, 9]),
}
SECOND = {
    "lm_head.weight": ("BF16", [50, 8]),
    "model.layers.1.eh_proj.weight": ("BF16", [8, 16]),
    "model.layers.1.shared_head.head.weight": ("BF16", [50, 8]),
}
FILES = [f"ds/model-0000{n}-of-00002.safetensors" for n in (1, 2)]
INDEX = Path("ds/model.safetensors.index.json")


def write_shards():
    weights = {}
    for file, tensors in zip(FILES, (FIRST, SECOND), strict=True):
        weights |= dict.fromkeys(tensors, write_header(file, tensors, data=True).name)
    return weights


def test_an_index():
    weights = write_shards()
    unindexed, _ = imported("ds")
    INDEX.write_text(json.dumps({"metadata": {}, "weight_map": weights}, indent=1))
    result, tensors = imported("ds")
    assert result == imported(INDEX)[0] and result["tensors"] == unindexed["tensors"]
    assert result["parameters"] == 2 * 400 + 128 + 16
    assert [t["role"] for t in tensors.values()] == [
        "embedding",
        "expert",
        "router",
        "head",
    ]
    assert {t["type"] for t in tensors.values()} == {"bf16"} and len(
        result["left_out"]
    ) == 6
    assert imported("ds", "--keep", "*.eh_proj.*")[0]["parameters"] == 944 + 128
    [line] = [
        s for s in dtopt("import", "ds", "--emit-ir").splitlines() if "@lm_head" in s
    ]
    assert line.endswith(f'loc("{INDEX}":11:3)')
    assert '"lm_head.weight"' in INDEX.read_text().splitlines()[10]

    refused("this is 1 of the model's 2 files", "import", FILES[0])
    refused("this is the input", "import", "ds", "-o", FILES[1])


WRONG_ENTRIES = {
    ":3:1: error: 'lost' is not in model-00001": {"lost": Path(FILES[0]).name},
    "cannot find gone.safetensors": {"x": "gone.safetensors"},
    "'../big' is not a file in the index's folder": {"x": "../big"},
    "7 is not a file": {"x": 7},
}


@pytest.mark.parametrize(("wanted", "entry"), WRONG_ENTRIES.items(), ids=WRONG_ENTRIES)
def test_a_wrong_index(wanted, entry):
    write_shards()
    INDEX.write_text(json.dumps({"weight_map": entry}, indent=""))
    refused(wanted, "import", INDEX)


# A tied head is not stored, is stored as a copy, or is named in the metadata.
BODY = {
    "embed.weight": [50, 8],
    "layers.0.w.weight": [8, 8],
    "layers.1.w.weight": [8, 8],
}
HEAD = {"head.weight": [50, 8]}


TIES = {
    "not-stored": (BODY, None, None, [], [0, 1], 528),
    "untied": (BODY, None, None, ["--untie", "embed.*"], [0], 528),
    "untied-against-the-config": (BODY, None, True, ["--untie", "embed.*"], [0], 928),
    "config-says-no": (BODY, None, False, [], [0], 528),
    "in-the-metadata": (BODY, {"head.weight": "embed.weight"}, False, [], [0, 1], 528),
    "a-copy": (BODY | HEAD, None, True, [], [0, 1], 528),
    "two-tensors": (BODY | HEAD, None, None, [], [0], 928),
    "by-option": (
        BODY | HEAD,
        None,
        None,
        ["--tie", "head.*=embed.weight"],
        [0, 1],
        528,
    ),
}


@pytest.mark.parametrize(
    ("stored", "metadata", "tied", "options", "stages", "count"),
    TIES.values(),
    ids=TIES,
)
def test_a_tied_head(stored, metadata, tied, options, stages, count):
    write_header("tie/model.safetensors", stored, metadata)
    Path("tie/config.json").write_text(json.dumps({"tie_word_embeddings": tied}))
    result, tensors = imported("tie", "--mesh=pp=2", *options)
    assert (tensors["embed.weight"]["stages"], result["parameters"]) == (stages, count)


CLASSES = {
    "masked-lm": (["XLMRobertaForMaskedLM"], {}, ["lm_head.weight"]),
    "generation": (["T5ForConditionalGeneration"], {}, ["lm_head.weight"]),
    "bare": (["XLMRobertaModel"], {}, []),
    "classification": (
        ["SmolLM3ForSequenceClassification"],
        {"score.weight": [1, 8]},
        [],
    ),
    "score": (None, {"score.weight": [1, 8]}, []),
    "classifier": (None, {"classifier.out_proj.weight": [3, 8]}, []),
}


@pytest.mark.parametrize(("classes", "extra", "aliases"), CLASSES.values(), ids=CLASSES)
def test_a_model_that_predicts_no_tokens_has_no_head_to_tie(classes, extra, aliases):
    write_header("tie/model.safetensors", BODY | extra)
    config = {"tie_word_embeddings": True, "architectures": classes}
    Path("tie/config.json").write_text(json.dumps(config))
    assert imported("tie")[1]["embed.weight"]["tied_to"] == aliases, classes


def test_names_stay_names_in_the_ir_and_in_the_terminal():
    names = ["muon", "dp", "dense", "update", 'a"} loc(\n\x1b[2J', "层.0.w", "\ud800"]
    odd = write_header("odd.safetensors", dict.fromkeys(names, ("F32", [4, 4])))
    assert "\x1b" not in dtopt("import", odd, "--mesh=dp=2", "-o", "odd.mlir")
    plan = Module.load("odd.mlir").plan()
    assert {matrix["param"] for matrix in plan["matrices"]} >= set(names[:-1])


HEADER = json.dumps(
    {
        "a": {"dtype": "F32", "shape": [2, 2], "data_offsets": [0, 16]},
        "b": {"dtype": "F32", "shape": [2], "data_offsets": [16, 24]},
    }
).encode()
GOOD = len(HEADER).to_bytes(8, "little") + HEADER + bytes(24)


DAMAGED = {
    "damaged safetensors file: empty": b"",
    "its tensors take 24 bytes, but 23 follow": GOOD[:-1],
    "its header takes": GOOD[:40],
    "it does not start with a header": b"\xff" * 8 + GOOD[8:],
    "in its header, this is not JSON": GOOD.replace(b'"shape":', b'"shape";'),
    "its header is not UTF-8": GOOD.replace(b'"a"', b'"\xff"'),
    "the key 'a' is given twice": GOOD.replace(b'"b"', b'"a"'),
    "'a' has the unknown type 'F33'": GOOD.replace(b"F32", b"F33"),
    "'a' has no valid shape": GOOD.replace(b"[2, 2]", b"[2,-2]"),
    "'a' is F32 [2, 3], but takes 16 bytes": GOOD.replace(b"[2, 2]", b"[2, 3]"),
    "'b' does not start where": GOOD.replace(b"[16, 24]", b"[12, 20]"),
    "a Git LFS pointer": b"version https://git-lfs.github.com/spec/v1\n",
    "a PyTorch pickle": b"PK\x03\x04" + bytes(60),
}


@pytest.mark.parametrize(("wanted", "data"), DAMAGED.items(), ids=DAMAGED)
def test_a_damaged_file(wanted, data):
    Path("bad.safetensors").write_bytes(data)
    refused(wanted, "import", "bad.safetensors")
    refused("bad.safetensors: error: ", "import", "bad.safetensors")


def test_too_large_a_header():
    with open("bad.safetensors", "wb") as file:
        file.write((2**31).to_bytes(8, "little") + b"{")
        file.truncate(2**32)
    refused("is more than the format's", "import", "bad.safetensors")


def test_a_pipe():
    os.mkfifo("bad.safetensors")
    refused("not a regular file", "import", "bad.safetensors")


def test_packed_weights():
    packed = write_header(
        "packed.safetensors", {"layers.0.q_proj.qweight": ("I32", [1, 8])}
    )
    refused("quantized and packed", "import", packed)


def test_frozen_weights_stay_as_they_are_stored():
    quantized = {
        "layers.0.o_proj.weight": ("BF16", [8, 8]),
        "layers.0.q_proj.weight": ("F8_E4M3", [8, 8]),
        "layers.0.k_proj.weight": ("F8_E4M3", [8, 8]),
        "layers.0.experts.down_proj_blocks": ("U8", [2, 8, 1, 16]),
        "layers.0.v_proj.qweight": ("I32", [1, 8]),
        "layers.0.up_proj.weight": ("BF16", [16, 1]),
    }
    scales = {
        "layers.0.experts.down_proj_scales": ("U8", [2, 8, 1]),
        "layers.0.v_proj.scales": ("BF16", [2, 8]),
        "layers.0.up_proj.weight.absmax": ("F32", [1]),
        "layers.0.up_proj.weight.quant_map": ("F32", [16]),
    }
    mixed = write_header("mixed.safetensors", quantized | scales)
    held = ["--freeze=*", "--muon=*.o_proj.*", "--mesh=fsdp=2,ep=2", "--dtype=f32"]
    for options, types in [
        ([], "f32 f8E4M3FN f8E4M3FN ui8 i32 bf16"),
        (["--muon=*.q_proj.*"], "f32 f32 f8E4M3FN ui8 i32 bf16"),
    ]:
        result, tensors = imported(mixed, *held, *options)
        assert [tensors[name]["type"] for name in quantized] == types.split(), tensors
        assert result["left_out"] == dict.fromkeys(scales, "quantization scale")
    assert imported(mixed, *held)[0]["unsharded"]["parameters"] == 256 + 128 + 128 + 64
    refused(
        "'layers.0.up_proj.weight' is quantized", "import", mixed, *held, "--sgd=*up*"
    )
    assert len(imported(mixed, "--skip=*", "--keep=*.q_proj.*")[1]) == 1


def test_towers():
    # A tower comes before the language model, however the names are sorted.
    stages = {
        "language_model.embed_tokens.weight": [0, 3],
        "vision_model.positional_embedding_vlm": [0],
        "vision_model.layernorm_pre.weight": [0],
        "vision_model.layers.0.fc1.weight": [0],
        "vision_model.layers.1.fc1.weight": [1],
        "vision_model.post_layernorm.weight": [1],
        "multi_modal_projector.linear.weight": [1],
        "language_model.layers.0.vision_moe.weight": [2],
        "language_model.layers.1.fc1.weight": [3],
    }
    shapes = {name: [50 if "tokens" in name else 8, 8] for name in stages}
    _, tensors = imported(write_header("towers.safetensors", shapes), "--mesh=pp=4")
    assert {name: tensor["stages"] for name, tensor in tensors.items()} == stages, (
        tensors
    )


def test_a_file_without_parameters():
    refused("it has no parameters", "import", write_header("none.safetensors", {}))


def test_an_empty_folder():
    os.mkdir("empty")
    refused("it holds no safetensors file", "import", "empty")
