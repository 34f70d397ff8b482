"""Each rule reaches the tensors that it suits, and sees them as one device would."""
# RUN: rm -rf %t && mkdir %t && cd %t && %python %s %S

import json
import re
import shutil
import sys
from pathlib import Path

import numpy as np
from commands import dtopt, refused, write_header
from running import run

from dtopt import Module

here, LR = Path(sys.argv[1]), 0.1
sided = shutil.copy(here / "Inputs/sided.mlir", "sided.mlir")
normuon = here / "../Rules/Inputs/normuon.mlir"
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
model = write_header("m.safetensors", {name: row[0] for name, row in TENSORS.items()})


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


random, ranks = np.random.default_rng(0), list(np.ndindex(2, 2))
inputs, expected = [{} for _ in ranks], [{} for _ in ranks]
for name, (shape, axis, rule) in TENSORS.items():
    w, g = random.standard_normal((2, *shape), np.float32)
    if "experts" in name:
        after = np.stack(
            [stepped(rule, *np.atleast_2d(*own)) for own in zip(w, g / 2, strict=True)]
        ).reshape(shape)
    else:
        after = stepped(rule, w, g)
    for rank, (ep, tp) in enumerate(ranks):
        own = [np.split(whole, 2, axis)[tp] for whole in (w, g, after)]
        own = [np.split(part, 2)[ep] for part in own] if "experts" in name else own
        inputs[rank][name], inputs[rank][f"{name}.grad"], expected[rank][name] = own
options = [f"--train={name}={row[2]}" for name, row in TENSORS.items()]
options += [f"--optimizer={sided}", "--set=Sided.Gain=2", "--mesh=ep=2,tp=2"]
outputs = run(dtopt("import", model, *options, "-o-"), [inputs], f"--set=lr={LR}")
for got, wanted in zip(outputs, expected, strict=True):
    for name in wanted:
        np.testing.assert_allclose(got[name], wanted[name], atol=1e-5, err_msg=name)


def ir(*options):
    """Each parameter's attributes, with those of its rule in place of the symbol."""
    text = dtopt("import", model, "--mesh=dp=2,tp=2", "-o-", *options)
    Module(text).plan()
    ops = dict(re.findall(r"^dtopt\.(?!rule)\w+ @(\S+) ?(.*?) loc\(", text, re.M))
    return [
        re.sub(r"optimizer = @(\w+)", lambda m: f"{m[1]} {ops[m[1]]}", ops[name])
        for name in TENSORS
    ]


def having(word, step):
    return [number for number, line in enumerate(step) if word in line]


EVERY, HIDDEN = list(range(len(TENSORS))), [1, 3, 4, 6]
step = ir("--optimizer=NorMuon", "--cautious")
assert having("normuon", step) == having("slice_of", step) == HIDDEN
assert having("input_major = true", step) == [1, 3] and having("split", step) == [1]
assert having("cautious = true", step) == EVERY and having("adamw", step) == [
    0,
    2,
    5,
    7,
]

step = ir(f"--optimizer={normuon}", "--set=normuon.beta2=0")
assert having("beta2 = 0", step) == HIDDEN and having("split", step) == [1]
assert having("adamw", step) == [0, 2, 5, 7]

step = ir("--optimizer=lion", "--hyperball")
assert having("lion", step) == EVERY and not having("split", step)
assert having("hyperball = true", step) == having("slice_of", step) == HIDDEN

step = ir("--optimizer=adafactor")
assert (
    having("factored = false", step) == [2, 5, 7] and having("slice_of", step) == EVERY
)

audio = write_header("audio.safetensors", {"h.0.conv1d.weight": [4, 3, 2]})
assert "stack = false" in dtopt("import", audio, "--optimizer=lamb", "-o-")
# A 3D tensor is never sliced along dimension 0, which is a filter's rows.
options = "--optimizer=adafactor", "--mesh=tp=3", "--slice=*conv1d*=output"
text = dtopt("import", audio, *options, "-o-")
assert "tensor<4x1x2x" in text and "slice_dim = 1" in text

step = ir("--optimizer=adamw", "--state-dtype=bf16", "--freeze=wte.*")
assert having("state_type = bf16", step) == having("slice_of", step) == EVERY[1:]

lora = {f"h.0.q_proj.lora_{part}.weight": [4, 4] for part in "AB"}
told = dtopt("import", write_header("l.safetensors", lora), "--hyperball", "--json")
assert [tensor["hyperball"] for tensor in json.loads(told)["tensors"]] == [True, False]

Path("two.mlir").write_text(
    Path(sided).read_text() + re.sub(r"(?m)^!.*", "", normuon.read_text())
)
assert " Sided " in dtopt("import", model, "--optimizer=two.mlir@Sided")
Path("broken.mlir").write_text("dtopt.rule @r(")
for wanted, *options in [
    ("'adam' is none of muon, normuon", "--optimizer=adam"),
    ("'Sided', 'normuon', as in two.mlir@NAME", "--optimizer=two.mlir"),
    ("broken.mlir:1:", "--optimizer=broken.mlir"),
    ("this is the input", f"--optimizer={sided}", "-o", sided),
    ("write it into 'Sided'", f"--optimizer={sided}", "--cautious"),
    ("no setting 'loss'; it has Gain", f"--optimizer={sided}", "--set=sided.loss=1"),
    ("'adam' is none of", "--train=*=adam"),
    ("none is trained", "--hyperball", "--freeze=h.*"),
]:
    refused(wanted, "import", model, *options)
