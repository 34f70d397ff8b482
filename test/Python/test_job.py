# RUN: %pytest %s
"""dtopt.Job, with NumPy as its framework."""

import gc
import weakref

import ml_dtypes
import numpy as np
import pytest
import reference

import dtopt
from dtopt.runtime.job import Alone


def refused(kind, text, function, *arguments, **options):
    try:
        function(*arguments, **options)
    except kind as problem:
        assert text in str(problem), problem
    else:
        raise AssertionError(f"nothing was refused with {text!r}")


MODULE = """
dtopt.mesh [dp = 1]
dtopt.group @dp axes [dp]
dtopt.adamw @adam
dtopt.param @a : tensor<2x3xf64> {optimizer = @adam}
dtopt.param @b : tensor<3xf64> {optimizer = @adam}
dtopt.param @frozen : tensor<0xbf16>
func.func @main(%lr: f64 {dtopt.uniform = "lr"}) attributes {dtopt.ranks = #dtopt.ranks<>} {
  dtopt.sync_grads
  dtopt.step @adam lr %lr : f64
  return
}
func.func @scale(%by: f32) attributes {dtopt.ranks = #dtopt.ranks<>, dtopt.program = "scale"} {
  dtopt.scale_grads %by : f32
  return
}
func.func @echo(%x: tensor<2x2xi32>, %n: i8) -> (tensor<2x2xi32>, i8)
    attributes {dtopt.ranks = #dtopt.ranks<>, dtopt.program = "echo"} {
  %y = dtopt.all_gather %x in @dp : tensor<2x2xi32> -> tensor<2x2xi32>
  return %y, %n : tensor<2x2xi32>, i8
}
func.func @narrow(%x: tensor<2xf8E4M3FN>, %h: tensor<2xbf16>, %u: ui64, %s: f8E5M2)
    -> (tensor<2xf8E4M3FN>, tensor<2xbf16>, ui64, f8E5M2)
    attributes {dtopt.ranks = #dtopt.ranks<>, dtopt.program = "narrow"} {
  %y = dtopt.all_gather %x in @dp : tensor<2xf8E4M3FN> -> tensor<2xf8E4M3FN>
  return %y, %h, %u, %s : tensor<2xf8E4M3FN>, tensor<2xbf16>, ui64, f8E5M2
}"""


@pytest.fixture(scope="module")
def compiled():
    return dtopt.Module(MODULE).compile()


@pytest.fixture
def job(compiled):
    return dtopt.Job(compiled)


def test_buffers(job):
    frozen, data = job.params["frozen"], job.params["a"].data
    assert frozen.gradient is None and frozen.data.dtype == "bf16"
    assert np.from_dlpack(data).ctypes.data == data.address


def test_steps_with_settings_and_tunings(job):
    data = {name: np.from_dlpack(job.params[name].data) for name in "ab"}
    gradients = {name: np.from_dlpack(job.params[name].gradient) for name in "ab"}
    random = np.random.default_rng(0)
    expected = {name: reference.Parameter(np.zeros_like(data[name])) for name in "ab"}
    for beta1, unused in [(0.9, ""), (0.5, "b"), (0.7, "b"), (0.7, "a"), (0.0, "")]:
        job.set("adam", beta1=beta1)
        for name in sorted({"a", "b"} - set(unused)):
            gradients[name][...] = random.normal(size=data[name].shape)
            reference.AdamW(beta1=beta1).step(expected[name], gradients[name], 0.1)
        assert job.mark_unused(unused) == list(unused)
        job.call("main", 0.1)
    for name in "ab":
        np.testing.assert_allclose(data[name], expected[name].value, atol=1e-14)
        [piece] = job.params[name].pieces
        mean = np.from_dlpack(piece.state["exp_avg"])
        np.testing.assert_allclose(mean, expected[name].state["m"].ravel(), atol=1e-14)
    assert job.step_counts() == {"a": 4, "b": 3, "frozen": 0}

    # A tuning starts from the rule's settings, and step counts outlast it.
    job.set_tunings({"b": 2})
    job.set("adam", beta1=0.3)
    job.tune([(2, "weight_decay", 0.5)])
    for changes, text in [
        ([(2, "eps", 1.0), (2, "beta2", 1.0)], "beta2 of @adam must lie in [0, 1)"),
        ([(2, "beta", 0.5)], "has no setting 'beta'"),
        ([(0, "eps", 1.0)], "trains no parameter of tuning 0"),
    ]:
        refused(dtopt.Error, text, job.tune, changes)
    refused(dtopt.Error, "from 0 to 2, and not 3", job.set_tunings, {"a": 3})
    refused(ValueError, "a factor for each tuning", job.scale_rates, np.ones(2))
    job.scale_rates(factors := np.full(3, np.nan))
    rules = {"a": reference.AdamW(0.3), "b": reference.AdamW(0.0, weight_decay=0.5)}
    for factors[2] in 2, 0.25:
        for name, rate in ("a", 0.1), ("b", 0.1 * factors[2]):
            gradients[name][...] = random.normal(size=data[name].shape)
            rules[name].step(expected[name], gradients[name], rate)
        job.call("main", 0.1)
    for name in "ab":
        np.testing.assert_allclose(data[name], expected[name].value, atol=1e-14)


SQUARE = np.arange(4, dtype=np.int32).reshape(2, 2)
WRONG_TENSORS = {
    "transposed": SQUARE.T,
    "i64": SQUARE.astype(np.int64),
    "flat": SQUARE.ravel(),
    "list": [[0, 1], [2, 3]],
    "number": 1,
}


def test_arguments_and_results(job):
    y, n = map(np.from_dlpack, job.call("echo", SQUARE, -7))
    assert (y == SQUARE).all() and n == -7


@pytest.mark.parametrize("wrong", WRONG_TENSORS.values(), ids=WRONG_TENSORS)
def test_a_wrong_tensor(job, wrong):
    refused(
        TypeError, "argument 0 must be a contiguous i32", job.call, "echo", wrong, 1
    )
    job.call("echo", SQUARE, 1)


@pytest.mark.parametrize("wrong", [300, 0.5])
def test_a_wrong_number(job, wrong):
    refused(TypeError, "argument 1 is not of type i8", job.call, "echo", SQUARE, wrong)
    job.call("echo", SQUARE, 1)


def test_narrow_and_unsigned_types(job):
    fp8 = np.array([1.125, -448], ml_dtypes.float8_e4m3fn)
    given = [
        fp8,
        fp8.astype(np.float32).astype(ml_dtypes.bfloat16),
        np.array(2**64 - 1),
    ]
    results = job.call("narrow", *given[:2], 2**64 - 1, 1.3)
    for result, wanted in zip(
        results, [*given, ml_dtypes.float8_e5m2(1.25)], strict=True
    ):
        assert result.dtype == dtopt.TensorType([], wanted.dtype).dtype
        assert np.from_dlpack(result.for_numpy()).tobytes() == wanted.tobytes()
    for wrong in (fp8.view(np.uint8), fp8.view(ml_dtypes.float8_e4m3)):
        refused(
            TypeError, "contiguous f8E4M3FN", job.call, "narrow", wrong, given[1], 0, 0
        )
    refused(
        TypeError,
        "argument 2 is not of type ui64",
        job.call,
        "narrow",
        *given[:2],
        -1,
        0,
    )


def test_wrong_calls(job):
    refused(TypeError, "takes 2 arguments", job.call, "echo")
    refused(dtopt.Error, 'no program "other"', job.call, "other")
    job.call("main", 0.1)


def test_wrong_settings(job):
    refused(
        dtopt.Error, "it has beta1, beta2, eps, weight_decay", job.set, "adam", beta=0
    )
    refused(dtopt.Error, "must lie in [0, 1)", job.set, "adam", beta2=float("nan"))
    refused(dtopt.Error, "no optimizer @sgd", job.set, "sgd", momentum=0)
    refused(dtopt.Error, "cannot have taken -1", job.set_step_counts, {"a": -1})
    job.call("main", 0.1)


def test_buffers_outlive_a_job_whose_gradients_are_marked_final(compiled):
    job = dtopt.Job(compiled)
    data = np.from_dlpack(job.params["a"].data)
    data[...] = 3
    job.mark_all_final()
    refused(dtopt.Error, "marked final", job.call, "scale", 2)
    del job
    gc.collect()
    assert (data == 3).all()


class Group:
    pass


class KeepsBuffers(Alone):
    def create_group(self, ranks):
        return Group()

    def start(self, transfers):
        [transfer] = transfers
        self.group = weakref.ref(transfer.group)
        self.buffers = transfer.input, transfer.output


def test_a_transfers_buffers_do_not_keep_its_group_alive(compiled):
    """Gloo aborts if a thread of its own drops the last reference to its group."""
    communicator = KeepsBuffers()
    dtopt.Job(compiled, communicator).call("echo", SQUARE, 1)
    gc.collect()
    assert communicator.group() is None


class Interrupted(Alone):
    def start(self, transfers):
        raise KeyboardInterrupt("by the user")


def test_no_call_follows_an_interrupted_one(compiled):
    job = dtopt.Job(compiled, Interrupted())
    refused(KeyboardInterrupt, "by the user", job.call, "echo", SQUARE, 1)
    refused(dtopt.Error, "an earlier call failed", job.call, "main", 0.1)


def test_a_module_with_state_of_its_own_is_not_saved():
    counting = dtopt.Module("""
    dtopt.mesh [dp = 1]
    memref.global "private" @calls : memref<i64> = dense<0>
    func.func @main(%n: i64) attributes {dtopt.ranks = #dtopt.ranks<>} {
      %calls = memref.get_global @calls : memref<i64>
      memref.store %n, %calls[] : memref<i64>
      return
    }""")
    refused(
        dtopt.Error,
        "@calls may keep state",
        dtopt.Job(counting.compile()).save,
        "never",
    )
