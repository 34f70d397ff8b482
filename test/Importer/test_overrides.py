"""Options and overrides change what they name, and refuse what cannot be meant."""
# RUN: %pytest %s

import json
import re
from pathlib import Path

import pytest
from commands import dtopt, refused, write_header

from dtopt import Module

LAYER = {
    "attn.qkv_proj.weight": [32, 16],
    "attn.qkv_proj.bias": [32],
    "attn.o_proj.weight": [16, 16],
    "attn.q_norm.weight": [4],
    "norm.weight": [16],
    "ffn.bank.0.weight": [8, 16],
    "ffn.bank.1.weight": [8, 16],
}
MODEL = "m.safetensors"


@pytest.fixture(autouse=True)
def model():
    tensors = {f"layers.{n}.{name}": s for n in range(4) for name, s in LAYER.items()}
    write_header(MODEL, tensors | {"wte.weight": [51, 16], "head.weight": [51, 16]})


def ir(*options):
    """The declarations by name. Each module passes the whole pipeline."""
    dtopt("import", MODEL, "-o", "step.mlir", *options)
    Module.load("step.mlir").plan()
    text = Path("step.mlir").read_text()
    return dict(re.findall(r"^dtopt\.\w+ @(\S+) ?(.*?) loc\(", text, re.M)) | {"": text}


def has(step, name, *parts):
    assert all(part in step[name] for part in parts), step[name]


def test_stages_and_slices():
    step = ir("--mesh", " PP = 2; dp=3 tp=2,")
    has(
        step,
        "layers.2.attn.qkv_proj.weight",
        "<16x16xf32>",
        "<pp = 1>",
        "split = [8, 4, 4]",
    )
    has(step, "layers.2.attn.qkv_proj.bias", "<16xf32>", "@adamw")
    has(step, "layers.1.attn.o_proj.weight", "<16x8xf32>", "<pp = 0>", "slice_dim = 1")
    has(step, "head.weight", "<26x16xf32>", "<pp = 1>")
    has(step, "layers.0.norm.weight", "@tp_replicated")
    has(step, "layers.0.attn.q_norm.weight", "@tp_summed")
    assert step["tp_replicated"] == "{sync = @dp_tp, divisor = 6}"
    assert step["tp_summed"] == "{sync = @dp_tp, divisor = 3}"


def test_sequence_parallel():
    has(ir("--mesh=tp=2", "--sequence-parallel"), "layers.0.norm.weight", "@tp_summed")


def test_shard_and_context_axes():
    has(
        ir("--mesh=dp_replicate=2,dp_shard=2,cp=3"),
        "dense",
        "shard = @dp_shard_cp,",
        "= 12",
    )


def test_adamw_alone():
    assert "@muon" not in ir("--optimizer=AdamW")[""]


def test_many_overrides_at_once():
    step = ir(
        *(
            "--mesh=pp=2,ep=2,tp=2",
            "--layers-per-stage=1,3",
            "--stage=layers.3.norm.*=0,1",
        ),
        *("--freeze=layers.0.*", "--muon=layers.0.attn.*", "--sgd=*.o_proj.*"),
        *(
            "--expert=*.bank.*",
            "--slice=*.bank.*=input",
            "--input-major=layers.3.ffn.*",
        ),
        *(
            "--split=layers.1.*qkv*=none",
            "--split=layers.2.*qkv*=8,4,4:join",
            "--skip=*q_norm*",
        ),
        *(
            "--dtype=bf16",
            "--grad-type=f16",
            "--clip=0.5",
            "--set=muon.weight_decay=1e-2",
        ),
        *("--set=muon.coefficients=polar_express", "--set=sgd.momentum=.9"),
    )
    assert "optimizer" not in step["layers.0.attn.qkv_proj.bias"]
    has(step, "layers.0.attn.qkv_proj.weight", "@muon,", "xbf16>", "grad_type = f16")
    has(step, "layers.0.attn.o_proj.weight", "@sgd")
    has(
        step, "layers.1.ffn.bank.1.weight", "<8x8xbf16>", "@experts", "<pp = 1, ep = 1>"
    )
    has(
        step, "layers.3.ffn.bank.0.weight", "<4x16xbf16>", "@muon_input_major", "ep = 0"
    )
    has(step, "layers.3.norm.weight", "<pp = [0, 1]>")
    assert (
        "split" not in step["layers.1.attn.qkv_proj.weight"]
        and "q_norm" not in step[""]
    )
    has(step, "layers.2.attn.qkv_proj.weight", "split = [8, 4, 4], split_join = true")
    has(step, "muon_input_major", "weight_decay = 0.01", '"polar_express"')
    has(step, "", "dtopt.grad_norm", "arith.constant 0.5")


def test_summary():
    summary = dtopt("import", MODEL, "--mesh=pp=2")
    assert re.search(
        r"layers\.\*\.attn\.qkv_proj\.weight +4 +32x16xf32 +matrix +muon .*split 16,8,8",
        summary,
    )
    assert "Layers per stage: 2,2." in summary


REFUSED = [
    ("'*.attn.o_proj.weight' would match", ["--adamw=.attn.o_proj.weight"]),
    ("--freeze 'nothing' matches no tensor", ["--freeze=nothing"]),
    ("matches no tensor", ["--slice=nothing=none"]),
    ("matches no matrix", ["--muon=*norm*"]),
    ("matches no matrix whose rule heeds a split", ["--split=head.*=3"]),
    ("does not fill the 32 outputs", ["--split=*qkv*=5,5"]),
    ("needs numbers", ["--split=*qkv*=a"]),
    ("write PATTERN=SIZES", ["--split=*qkv*"]),
    ("needs output, input or none", ["--slice=*=rows"]),
    ("would tie the shapes", ["--tie=head.*=layers.0.norm.weight"]),
    ("every parameter is frozen", ["--freeze=*"]),
    ("names stage 2; the last is 1", ["--mesh=pp=2", "--stage=head.*=2"]),
    ("add up to 4", ["--mesh=pp=2", "--layers-per-stage=1,1"]),
    ("the model has 4 numbered layers", ["--mesh=pp=5"]),
    ("the model has no experts", ["--mesh=ep=2"]),
    ("of 2 experts, which ep = 3 does not divide", ["--mesh=ep=3", "--expert=*bank*"]),
    ("m.safetensors:1:", ["--mesh=tp=3"]),
    ("the axis 'xp' is none of", ["--mesh=xp=2"]),
    ("has dp twice", ["--mesh=dp=2,dp=2"]),
    ("must be 1 or more", ["--mesh=dp=0"]),
    ("'dp:2' is not an axis", ["--mesh=dp:2"]),
    ("at most 16,777,216 ranks", ["--mesh=dp=99999999"]),
    ("[unknown-attribute]", ["--set=muon.decay=1"]),
    ("[bad-attribute]", ["--set=adamw.beta1=2"]),
    ("sgd, which trains nothing", ["--set=sgd.momentum=0.9"]),
    ("must be above 0", ["--clip=nan"]),
]


@pytest.mark.parametrize(
    ("wanted", "options"), REFUSED, ids=[wanted for wanted, _ in REFUSED]
)
def test_refused(wanted, options):
    Path("step.mlir").write_text("old")
    refused(wanted, "import", MODEL, "-o", "step.mlir", *options)
    assert Path("step.mlir").read_text() == "old"


def test_count_of_parameters():
    assert (
        json.loads(dtopt("import", MODEL, "--json"))["parameters"] == 2 * 816 + 4 * 1076
    )
