"""State in bf16 and halved master copies; see docs/memory.md."""
# RUN: %pytest %s
# RUN: %if cuda-stand-ins %{ %on_cuda %pytest %s -k no_layout_matters %}

import tempfile

import numpy as np
import pytest
from ml_dtypes import bfloat16
from running import run
from safetensors.numpy import load_file

import dtopt

# Its result is exact on any layout, though it sees matrices, and shows both states.
SUMMING = """
!T = !dtopt.tensor<rows, columns>
dtopt.rule @summing(%w: !T, %g: !T, %lr: f64, %t: f64) {
  %before = dtopt.state "before" : !T
  %sum = dtopt.state "sum" : !T
  %peak = dtopt.aggregate max %g : !T
  %scaled = dtopt.map arith.divf(%g, %peak) : !T, f64
  %sum1 = dtopt.map arith.addf(%sum, %scaled) : !T, !T
  %both = dtopt.map arith.addf(%sum1, %before) : !T, !T
  %step = dtopt.map arith.divf(%both, %t) : !T, f64
  %w1 = dtopt.map arith.subf(%w, %step) : !T, !T
  dtopt.apply %w1, %w, %sum1 : !T, !T, !T
}
dtopt.adamw @adam
"""
STEP = """
func.func @update(%lr: f64 {dtopt.uniform = "lr"}) attributes {dtopt.ranks = #dtopt.ranks<>} {
  dtopt.sync_grads
  dtopt.step @summing lr %lr : f64
  dtopt.step @adam lr %lr : f64
  return
}
"""
# Each one's rule, type, dimension of slices, and further attributes.
PARAMS = {
    "flat": ("adam", "f32", 0, ""),
    "halved": ("adam", "bf16", 1, ""),
    "bare": ("adam", "bf16", 1, ", master = false"),
    "f16": ("adam", "f16", 0, ""),
    "matrix": ("summing", "f32", 1, ""),
    "blocks": ("summing", "bf16", 0, ", split = [20, 13], split_dim = 1"),
}
SHAPE, TYPES = (12, 66), {"f32": np.float32, "bf16": bfloat16, "f16": np.float16}


def train(replicas, slices, steps, *options, pipeline="", seed=0):
    lines = [
        f"dtopt.mesh [dp = {replicas}, tp = {slices}]",
        "dtopt.group @dp axes [dp]\ndtopt.group @tp axes [tp]",
        "dtopt.color @c {sync = @dp, reduced = true}",
    ]
    inputs = [
        [{"arg0": np.float64(0.01)} for _ in range(replicas * slices)]
        for _ in range(steps)
    ]
    for number, (name, (rule, dtype, dim, more)) in enumerate(PARAMS.items()):
        rows, columns = np.split(np.empty(SHAPE), slices, dim)[0].shape
        lines.append(
            f"dtopt.param @{name} : tensor<{rows}x{columns}x{dtype}> {{optimizer = @{rule}, "
            f"color = @c, slice_of = @tp, slice_dim = {dim}, state_type = bf16, "
            f"rounding_seed = {seed}{more}}}"
        )
        random = np.random.default_rng(number)
        wholes = [(0, name, random.normal(size=SHAPE).astype(TYPES[dtype]))]
        wholes += [
            (n, f"{name}.grad", random.normal(size=SHAPE).astype("f4"))
            for n in range(steps)
        ]
        for step, key, whole in wholes:
            for rank, own in enumerate(inputs[step]):
                own[key] = np.split(whole, slices, dim)[rank % slices]
    outputs = run(
        "\n".join(lines) + SUMMING + STEP, inputs, *options, pipeline=pipeline
    )
    return {
        name: np.concatenate([own[name] for own in outputs[:slices]], dim).tobytes()
        for name, (_, _, dim, _) in PARAMS.items()
    }


class OneRank:
    def __init__(self, rule, dtype, size=1 << 16, **attributes):
        builder = dtopt.Builder(dp=1)
        optimizer = builder.rule(rule[0], **rule[1])
        builder.param("w", [size], dtype, optimizer=optimizer, **attributes)
        entry = builder.entry("step")
        entry.sync_grads()
        entry.step(optimizer, entry.argument("f64", uniform="lr"))
        self.compiled = builder.module().compile()
        self.job = dtopt.Job(self.compiled)
        live = self.job.params["w"]
        self.value = np.from_dlpack(live.data.for_numpy()).view(TYPES[dtype])
        self.gradient = np.from_dlpack(live.gradient)

    def step(self, gradient, lr, count=1):
        for _ in range(count):
            self.gradient[:] = gradient
            self.job.call("main", lr)

    def saved(self):
        with tempfile.TemporaryDirectory() as folder:
            self.job.save(f"{folder}/file")
            return load_file(f"{folder}/file")

    def load(self, other):
        with tempfile.TemporaryDirectory() as folder:
            other.job.save(f"{folder}/file")
            self.job.load(f"{folder}/file")


ADAM, SGD = ("adamw", {}), ("sgd", {})


def test_no_layout_matters():
    alone = train(1, 1, 3)
    assert train(3, 1, 3, pipeline="comm-buffer-mb=0") == alone
    assert train(2, 2, 3, pipeline="shared-memory=false") == alone


def test_a_resume_does_not_matter_and_the_seed_does():
    train(3, 1, 2, "--save=file")
    resumed = train(2, 1, 4, "--resume=file")
    assert resumed == train(1, 1, 4)
    for name, value in train(1, 1, 4, seed=1).items():
        assert value != resumed[name], name


def test_small_changes_add_up():
    """Rounded to nearest, neither the second moment nor the weight would move."""
    own = OneRank(ADAM, "bf16", state_type="bf16", master=False)
    own.value[:] = 1
    own.step(1, 1e-4, 100)
    assert own.value.astype("f8").mean() == pytest.approx(0.9899, abs=2e-4)
    own.step(0, 0, 500)
    moment = own.saved()["w/state/exp_avg_sq"]
    wanted = (1 - 0.999**100) * 0.999**500
    assert moment.mean(dtype="f8") / wanted == pytest.approx(1, abs=1e-3)
    # Each step's error is at most a bf16's spacing, and they are independent.
    assert moment.std() / wanted < 2**-8 * 600**0.5
    assert abs(np.corrcoef(moment[1:], moment[:-1])[0, 1]) < 0.02


def test_half_a_master_copy_is_exact():
    whole, halved = OneRank(SGD, "bf16"), OneRank(SGD, "bf16", state_type="bf16")
    # Every lower half occurs, and so does each kind of tie.
    masters = np.arange(1 << 16, dtype="u4") * 0x10001 % 0x7E000000 + 0x800000
    masters[:4] = [0x3F808000, 0x3F818000, 0xBF808000, 0x3F7FFFFF]
    masters = masters.view("f4")
    for own in whole, halved:
        own.step(-masters, 1)
        own.step(0, 1)
        np.testing.assert_array_equal(own.saved()["w/master"], masters)
    differs = whole.value != halved.value
    assert np.flatnonzero(differs).tolist() == [0, 2, 0x8000][: differs.sum()]
    halved.load(whole)
    halved.step(0, 1)
    np.testing.assert_allclose(halved.saved()["w/master"], masters, 2**-23)
    np.testing.assert_array_equal(halved.value, whole.value)


def test_a_written_weight_stays():
    own = OneRank(SGD, "bf16", size=64, state_type="bf16")
    own.step(np.linspace(-1, 1, 64), 1)
    written = np.tile(np.array([0, np.inf, 3, -1e-30], bfloat16), 16)
    own.value[:] = written
    own.step(0, 1)
    # Infinity times a decay of zero is NaN.
    finite = np.isfinite(written)
    np.testing.assert_array_equal(own.value[finite], written[finite])


def test_the_plan_reports_it():
    size, found = 1 << 16, []
    for own in OneRank(ADAM, "bf16"), OneRank(ADAM, "bf16", state_type="bf16"):
        [bucket] = own.compiled.plan["buckets"]
        # The weights and f32 gradients take 6 bytes.
        kept = own.job.memory / size - 6
        found.append((bucket["state_type"], bucket["state_bytes_per_element"], kept))
        assert own.compiled.plan["memory"][0]["state"] == kept * size
    assert found == [("f32", 12, 12), ("bf16", 6, 6)]


def test_an_xpu_refuses():
    module = OneRank(ADAM, "bf16", state_type="bf16").compiled.module
    with pytest.raises(dtopt.CompileError, match="state_type = bf16 needs each"):
        module.compile(target="xpu")
