"""Any safetensors header, index or config.json is imported, or refused.

An input's first byte chooses the file's kind, and its second the mesh.
"""
# RUN: %python %s

import json
import math
import zlib
from unittest import mock

import file_fuzzing as fuzzing
from commands import BYTES, write_header

with fuzzing.instrumented():
    from dtopt import CompileError
    from dtopt.importer import import_model
    from dtopt.importer.presets import PRESETS

folder = fuzzing.scratch_folder()
MESHES = ["dp=2", "pp=2,dp=2", "tp=2", "ep=2,tp=2"]
WORDS = [
    "0",
    "1",
    "999999999",
    "weight",
    "bias",
    "experts",
    "gate",
    "gate_up_proj",
    "down_proj",
    "qkv_proj",
    "c_attn",
    "o_proj",
    "query_key_value",
    "fc1",
    "fc2",
    "wte",
    "lm_head",
    "eh_proj",
    "qweight",
    "weight_scale",
    "mlp",
    "shared",
    "muon",
    "gpt2",
    "mixtral",
    "phi3",
    "gemma",
    "qwen2_moe",
    "deepseek_v2",
    "I32",
    "F8_E4M3",
]
TENSORS = {
    "wte.weight": [9, 4],
    "h.0.attn.c_attn.weight": [4, 12],
    "h.0.attn.c_proj.weight": [4, 4],
    "h.0.attn.c_attn.bias": ("BF16", [12]),
    "h.1.mlp.gate.weight": [2, 4],
    "h.1.mlp.experts.0.w1.weight": [8, 4],
    "h.1.mlp.experts.1.w1.weight": [8, 4],
    "h.1.moe.experts.gate_up_proj": [2, 4, 8],
    "h.1.moe.experts.down_proj": ("F8_E4M3", [2, 4, 4]),
}
shard = write_header(folder / "shard.safetensors", TENSORS, {"lm_head": "wte.weight"})


def seeds():
    index = {"weight_map": dict.fromkeys(TENSORS, shard.name)}
    yield b"\0\3" + write_header(folder / "dense", {"w": [2, 2]}).read_bytes()[8:]
    for mesh in range(len(MESHES)):
        yield bytes([0, mesh]) + shard.read_bytes()[8:]
        yield bytes([1, mesh]) + json.dumps(index).encode()
    small = dict.fromkeys(["n_layer", "num_hidden_layers", "n_routed_experts"], 2)
    small |= {"num_experts": 2, "first_k_dense_replace": 1}
    for mesh, config in enumerate(PRESETS.values()):
        yield bytes([1, mesh]) + json.dumps(config | small).encode()
    yield b"\2\0" + shard.read_bytes()


def repair_offsets(header):
    end = 0
    for entry in header.values():
        try:
            start, end = (
                end,
                end + BYTES[entry["dtype"]] * math.prod(map(abs, entry["shape"])),
            )
            entry["data_offsets"] = [start, end]
        except (LookupError, TypeError, OverflowError):
            continue


def mutate(data, draw):
    try:
        document = json.loads(data[2:])
    except (ValueError, RecursionError):
        document = None
    if draw.random() < 0.15 or not isinstance(document, dict):
        return fuzzing.mutate_bytes(data, draw)
    fuzzing.mutate_tree(document, draw, WORDS)
    if draw.random() < 0.9:
        repair_offsets(document)
    return data[:2] + json.dumps(document).encode()


# Large models are as valid as small ones, only slower.
@mock.patch.multiple("dtopt.importer.config", _MAX_LAYERS=8, _MAX_EXPERTS=32)
def attempt(data):
    kind, mesh, content = *data[:2].ljust(2), data[2:]
    path = folder / ["model.safetensors", "model.json", "model"][kind % 3]
    length = len(content).to_bytes(8, "little") if kind % 3 == 0 else b""
    path.write_bytes(length + content)
    step = fuzzing.outcome(lambda: import_model(path, MESHES[mesh % 4]), folder)
    if step is None:
        return "refused"
    assert step.summary() and json.dumps(step.to_json()) and step.module.text.encode()
    if kind % 3 == 0:
        header = json.loads(content)
        for tensor in step.model.tensors:
            assert list(tensor.shape) == header[tensor.name]["shape"]
    if zlib.crc32(data) % 4 == 0:
        try:
            step.module.verify()
        except CompileError as refusal:
            assert refusal.diagnostics[0].rule, refusal
    return "imported"


fuzzing.fuzz(attempt, [*seeds()], mutate, 200, ["refused", "imported"])
