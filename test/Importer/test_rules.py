"""Each rule reaches the tensors that it suits, and sees them as one device would."""
# RUN: %pytest %s

import json
import re
import shutil
from pathlib import Path

import numpy as np
import pytest
from commands import dtopt, refused, write_header
from running import run

from dtopt import Module

HERE, LR = Path(__file__).parent, 0.1
MODEL, SIDED = "m.safetensors", "sided.mlir"
NORMUON = HERE / "../Rules/Inputs/normuon.mlir"
# Each tensor's shape, the axis that tp divides, and its rule in the run.
TENSORS = {
    "wte.weight": ([10, 4], 0, "adafactor"),
    "h.0.attn.c_attn.weight": ([4, 12], 1, "sided"),
    "h.0.attn.c_attn.bias": ([12], 0, "lamb"),
    "h.0.attn.c_proj.weight": ([4, 4], 0, "lamb"),
    "h.0.mlp.up_proj.weight": ([6, 4], 0, "sided"),
    "h.0.mlp.up_proj.bias": ([6], 0, "adafactor"),
    "h.0.moe.experts.up_proj": ([4, 6, 4], 1, "lamb"),
    "h.0.moe.experts.up_proj_bias": ([4, 6], 1, "sided"),
}


@pytest.fixture(autouse=True)
def files():
    write_header(MODEL, {name: row[0] for name, row in TENSORS.items()})
    shutil.copy(HERE / "Inputs/sided.mlir", SIDED)
    Path("two.mlir").write_text(
        Path(SIDED).read_text() + re.sub(r"(?m)^!.*", "", NORMUON.read_text())
    )
    Path("broken.mlir").write_text("dtopt.rule @r(")


def stepped(rule, w, g):
    """The first step, for a matrix or a vector."""
    if rule == "lamb":
        u = g / (abs(g) + 1e-6) + 0.01 * w
        return w - LR * np.linalg.norm(w) / np.linalg.norm(u) * u
    if rule == "adafactor":
        v = g * g
        u = g / np.sqrt(np.outer(v.mean(1), v.mean(0)) / v.mean() if g.ndim > 1 else v)
        return w - LR * np.sqrt(np.mean(w * w)) / max(1, np.sqrt(np.mean(u * u))) * u
    matrix, grad = w.reshape(len(w), -1), g.reshape(len(w), -1)
    outer = np.outer(np.linalg.norm(grad, axis=1), matrix.mean(0))
    return w + (outer * 2 / matrix.shape[1]).reshape(w.shape)


def test_the_step_is_that_of_one_device():
    random, ranks = np.random.default_rng(0), list(np.ndindex(2, 2))
    inputs, expected = [{} for _ in ranks], [{} for _ in ranks]
    for name, (shape, axis, rule) in TENSORS.items():
        w, g = random.standard_normal((2, *shape), np.float32)
        if "experts" in name:
            after = np.stack(
                [
                    stepped(rule, *np.atleast_2d(*own))
                    for own in zip(w, g / 2, strict=True)
                ]
            ).reshape(shape)
        else:
            after = stepped(rule, w, g)
        for rank, (ep, tp) in enumerate(ranks):
            own = [np.split(whole, 2, axis)[tp] for whole in (w, g, after)]
            own = [np.split(part, 2)[ep] for part in own] if "experts" in name else own
            inputs[rank][name], inputs[rank][f"{name}.grad"], expected[rank][name] = own
    options = [f"--train={name}={row[2]}" for name, row in TENSORS.items()]
    options += [f"--optimizer={SIDED}", "--set=Sided.Gain=2", "--mesh=ep=2,tp=2"]
    outputs = run(dtopt("import", MODEL, *options, "-o-"), [inputs], f"--set=lr={LR}")
    for got, wanted in zip(outputs, expected, strict=True):
        for name in wanted:
            np.testing.assert_allclose(got[name], wanted[name], atol=1e-5, err_msg=name)


def ir(*options):
    """Each parameter's attributes, with those of its rule in place of the symbol."""
    text = dtopt("import", MODEL, "--mesh=dp=2,tp=2", "-o-", *options)
    Module(text).plan()
    ops = dict(re.findall(r"^dtopt\.(?!rule)\w+ @(\S+) ?(.*?) loc\(", text, re.M))
    return [
        re.sub(r"optimizer = @(\w+)", lambda m: f"{m[1]} {ops[m[1]]}", ops[name])
        for name in TENSORS
    ]


def having(word, step):
    return [number for number, line in enumerate(step) if word in line]


EVERY, HIDDEN = list(range(len(TENSORS))), [1, 3, 4, 6]


def test_cautious_normuon():
    step = ir("--optimizer=NorMuon", "--cautious")
    assert having("normuon", step) == having("slice_of", step) == HIDDEN
    assert having("input_major = true", step) == [1, 3] and having("split", step) == [1]
    assert having("cautious = true", step) == EVERY and having("adamw", step) == [
        0,
        2,
        5,
        7,
    ]


def test_a_rule_from_a_file():
    step = ir(f"--optimizer={NORMUON}", "--set=normuon.beta2=0")
    assert having("beta2 = 0", step) == HIDDEN and having("split", step) == [1]
    assert having("adamw", step) == [0, 2, 5, 7]


def test_lion_on_a_hyperball():
    step = ir("--optimizer=lion", "--hyperball")
    assert having("lion", step) == EVERY and not having("split", step)
    assert having("hyperball = true", step) == having("slice_of", step) == HIDDEN


def test_adafactor():
    step = ir("--optimizer=adafactor")
    assert (
        having("factored = false", step) == [2, 5, 7]
        and having("slice_of", step) == EVERY
    )


def test_a_convolution_is_no_stack():
    audio = write_header("audio.safetensors", {"h.0.conv1d.weight": [4, 3, 2]})
    assert "stack = false" in dtopt("import", audio, "--optimizer=lamb", "-o-")
    # A 3D tensor is never sliced along dimension 0, which is a filter's rows.
    options = "--optimizer=adafactor", "--mesh=tp=3", "--slice=*conv1d*=output"
    text = dtopt("import", audio, *options, "-o-")
    assert "tensor<4x1x2x" in text and "slice_dim = 1" in text


def test_state_dtype():
    step = ir("--optimizer=adamw", "--state-dtype=bf16", "--freeze=wte.*")
    assert having("state_type = bf16", step) == having("slice_of", step) == EVERY[1:]


def test_only_the_first_half_of_an_adapter_is_on_a_hyperball():
    lora = {f"h.0.q_proj.lora_{part}.weight": [4, 4] for part in "AB"}
    told = dtopt("import", write_header("l.safetensors", lora), "--hyperball", "--json")
    assert [tensor["hyperball"] for tensor in json.loads(told)["tensors"]] == [
        True,
        False,
    ]


def test_one_of_two_rules_in_a_file():
    assert " Sided " in dtopt("import", MODEL, "--optimizer=two.mlir@Sided")


REFUSED = [
    ("'adam' is none of muon, normuon", ["--optimizer=adam"]),
    ("'Sided', 'normuon', as in two.mlir@NAME", ["--optimizer=two.mlir"]),
    ("broken.mlir:1:", ["--optimizer=broken.mlir"]),
    ("this is the input", [f"--optimizer={SIDED}", "-o", SIDED]),
    ("write it into 'Sided'", [f"--optimizer={SIDED}", "--cautious"]),
    ("no setting 'loss'; it has Gain", [f"--optimizer={SIDED}", "--set=sided.loss=1"]),
    ("'adam' is none of", ["--train=*=adam"]),
    ("none is trained", ["--hyperball", "--freeze=h.*"]),
]


@pytest.mark.parametrize(
    ("wanted", "options"), REFUSED, ids=[wanted for wanted, _ in REFUSED]
)
def test_refused(wanted, options):
    refused(wanted, "import", MODEL, *options)
