"""With fsdp, a step gives the unsharded one's result, and its report ZeRO-3's memory."""
# RUN: %pytest %s

import json
import math
import re
from pathlib import Path

import numpy as np
import pytest
from commands import dtopt, refused, write_header
from running import run

from dtopt.importer import import_model
from dtopt.report import report

MESH = {"fsdp": 2, "ep": 2, "tp": 2}
# Each tensor's shape, and the dimension that tp divides. Some shards are empty.
TENSORS = {
    "wte.weight": ([10, 8], 0),
    "h.0.attn.c_attn.weight": ([8, 24], 1),
    "h.0.attn.c_attn.bias": ([24], 0),
    "h.0.attn.c_proj.weight": ([8, 8], 0),
    "h.1.attn.qkv_proj.weight": ([24, 8], 0),
    "h.1.attn.o_proj.weight": ([8, 8], 1),
    "h.1.mlp.experts.down_proj": ([6, 8, 4], 2),
    "h.1.mlp.gate.weight": ([6, 8], None),
    "h.1.scale": ([], None),
}


@pytest.fixture(autouse=True)
def model():
    write_header("m/model.safetensors", {name: row[0] for name, row in TENSORS.items()})
    Path("m/config.json").write_text('{"num_attention_heads": 4, "hidden_size": 8}')


def chunk(array, dimension, count, place):
    each = math.ceil(array.shape[dimension] / count)
    return array.take(range(array.shape[dimension])[place * each :][:each], dimension)


def slice_of(name, whole, tp):
    dimension = TENSORS[name.removesuffix(".grad")][1]
    return whole if dimension is None else chunk(whole, dimension, 2, tp)


def stepped(mesh, inputs):
    step = import_model("m", mesh, qk_clip=30, clip=1)
    return run(step.module.text, [inputs] * 2, "--set=lr=0.1")


def test_the_step_is_the_unsharded_one():
    random = np.random.default_rng(0)
    given = {
        name + suffix: random.standard_normal(shape, np.float32)
        for name, (shape, _) in TENSORS.items()
        for suffix in ("", ".grad")
    }
    ranks = list(np.ndindex(*MESH.values()))
    logits = random.uniform(10, 60, (2, 2, 2, 2, 2)).astype(np.float32)
    slices = [
        {name: slice_of(name, whole, tp) for name, whole in given.items()}
        | {"arg1": logits.max((0, 1))[tp]}
        for tp in (0, 1)
    ]
    unsharded = stepped("tp=2", slices)
    sharded = stepped(MESH, [given | {"arg1": logits[rank]} for rank in ranks])
    for (fsdp, ep, tp), got in zip(ranks, sharded, strict=True):
        for name in TENSORS:
            wanted = unsharded[tp][name]
            if "experts" in name:
                wanted = chunk(chunk(wanted, 0, 2, ep), 0, 2, fsdp)
            elif wanted.shape:
                wanted = chunk(wanted, 0, 4, 2 * fsdp + ep)
            assert got[name].shape == wanted.shape, name
            np.testing.assert_allclose(got[name], wanted, atol=2e-5, err_msg=name)


def test_the_report_counts_all_matrices_of_a_stack():
    # A stack has rows for one rank's layers, but all of its matrices are counted.
    shown = report(import_model("m", MESH).module.plan())
    assert "9 tensors, 8 sharded, 14 matrices" in shown.text()
    assert "owners are positions" not in shown.html() and "Classic" not in shown.html()


def test_empty_shards_are_noted():
    assert "some ranks hold none" in dtopt("import", "m", "--mesh=fsdp=8")


def test_a_rank_unshards_only_its_own_experts():
    experts = {f"h.0.mlp.experts.{n}.up_proj.weight": [16, 8] for n in range(4)}
    write_header("e.safetensors", experts | {"h.0.norm.weight": [8]})
    options = "e.safetensors", "--mesh=ep=2,fsdp=2,tp=2", "--freeze=*norm*", "--json"
    layer = json.loads(dtopt("import", *options, "--grad-type=bf16"))["unsharded"]
    assert layer == {"layer": "h.0", "parameters": 4 * (128 + 8), "gradients": 2 * 128}


# Llama 3 70B in bf16: Muon keeps 8 bytes an element, and AdamW 12.
ALL, MATRICES, TABLE = 70_553_706_496, 68_451_041_280, 128_256 * 8192


def memory_of_llama(mesh, shards, tp):
    assert f"{ALL:,} parameters" in dtopt(
        "import", "llama3-70b", f"--mesh={mesh}", "-o=70b.mlir"
    )
    figures = json.loads(dtopt("report", "70b.mlir", "--json"))
    memory, layer = figures["memory"], figures["unsharded"]
    state = 8 * MATRICES + 12 * (ALL - MATRICES)
    for part, size in ("parameters", 2 * ALL), ("gradients", 2 * ALL), ("state", state):
        assert 1 <= memory[part] / (size / shards) < 1.001, (part, memory)
    assert layer["parameters"] == layer["gradients"] == 2 * TABLE // tp
    return memory


def test_memory_with_fsdp_alone():
    memory_of_llama("fsdp=64", 64, 1)


def test_memory_and_fit_on_four_axes():
    tp = 8
    need = memory_of_llama("dp=4,fsdp=16,cp=2,tp=8", 256, tp)["total"] + 4 * TABLE // tp
    text = dtopt("report", "70b.mlir", f"--device={need}B")
    assert "501 MiB more for an unsharded layer, which leaves 0 B" in text
    assert re.search(r"dense +muon +bf16, bf16 +host's +256 +4 +1 ", text), text
    text = dtopt("report", "70b.mlir", f"--device={need - 1}B", status=1)
    assert "1 B too much. 1,024 ranks are over" in text


def test_a_plan_without_the_unsharded_layer():
    plan = import_model("m", MESH).module.plan()
    assert "FSDP unshards is h.1:" in report(plan).text()
    del plan["unsharded"]
    assert "forward and backward are not counted" in report(plan).text()


def test_a_damaged_module():
    Path("cut.mlir").write_text(import_model("m", MESH).module.text.replace("}", "", 1))
    refused("import the model again", "report", "cut.mlir")


def test_dp_shard_beside_fsdp():
    refused("give one of them", "import", "m", "--mesh=dp_shard=2,fsdp=2")
