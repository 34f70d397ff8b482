"""What the gradient ops mean, within a call and between calls."""
# RUN: %pytest %s

import numpy as np
import pytest
from numpy.testing import assert_allclose
from running import run

HEAD = """
    dtopt.mesh [dp = 2]
    dtopt.group @dp axes [dp]
    dtopt.color @c {sync = @dp}
    dtopt.sgd @o
    dtopt.param @a : tensor<20xf32> {optimizer = @o, color = @c}
    dtopt.param @b : tensor<20xf32> {optimizer = @o, color = @c}
"""
ALL = "dtopt.ranks = #dtopt.ranks<>"
LR = '%lr: f32 {dtopt.uniform = "lr"}'
RAMP = np.arange(20, dtype=np.float32)


def inputs(**extra):
    """The mean gradients are 2·RAMP for @a and 4·RAMP for @b."""
    return [
        {
            "a": 0 * RAMP,
            "b": 0 * RAMP,
            "a.grad": weight * RAMP,
            "b.grad": 2 * weight * RAMP,
        }
        | {key: values[rank] for key, values in extra.items()}
        for rank, weight in enumerate([1, 3])
    ]


def check(functions, steps, expected, *options):
    for output in run(HEAD + functions, steps, *options):
        for key, value in expected.items():
            assert_allclose(output[key], value, rtol=1e-6, err_msg=key)


def test_lists_choose_parameters():
    functions = f"""func.func @f({LR}) -> (f32, f32) attributes {{{ALL}}} {{
        dtopt.sync_grads of [@b]
        %b = dtopt.grad_norm of [@b] : f32
        dtopt.zero_grads of [@a]
        dtopt.sync_grads of [@a]
        dtopt.scale_grads %lr of [@b] : f32
        %both = dtopt.grad_norm of [@c, @b] : f32
        dtopt.step @o lr %lr : f32
        return %b, %both : f32, f32
    }}"""
    norm = np.linalg.norm(RAMP)
    expected = {"a": 0 * RAMP, "b": -RAMP, "result0": 4 * norm, "result1": 2 * norm}
    check(functions, [inputs()], expected, "--set=lr=0.5")


def test_local_gradients_are_accumulated_and_weighed():
    functions = f"""func.func @f(%g: tensor<20xbf16>, %share: f32, {LR})
        attributes {{{ALL}}} {{
        dtopt.accumulate @a, %g : tensor<20xbf16>
        dtopt.scale_grads %share : f32
        dtopt.accumulate @a, %g : tensor<20xbf16>
        dtopt.sync_grads
        dtopt.step @o lr %lr : f32
        return
    }}"""
    step = inputs(arg0=[RAMP, 2 * RAMP], arg1=[np.float32(4), np.float32(2)])
    expected = {"a": -(9 + 12) / 2 * RAMP, "b": -(8 + 12) / 2 * RAMP}
    check(functions, [step], expected, "--set=lr=1")


def test_local_gradients_last_and_synced_ones_do_not():
    functions = f"""func.func @f(%steps: i1 {{dtopt.uniform = "steps"}}, {LR})
        attributes {{{ALL}}} {{
        scf.if %steps {{
          dtopt.sync_grads
          dtopt.step @o lr %lr : f32
        }}
        return
    }}"""
    steps = [inputs(arg0=[np.bool_(flag)] * 2) for flag in (False, True, True)]
    check(functions, steps, {"a": -3 * 2 * RAMP}, "--set=lr=1")


def test_a_branch_zeroes_only_when_it_is_taken():
    functions = f"""func.func @f({LR}) attributes {{{ALL}}} {{
        %never = arith.cmpf one, %lr, %lr : f32
        scf.if %never {{
          dtopt.zero_grads
        }}
        dtopt.sync_grads
        %always = math.isfinite %lr : f32
        scf.if %always {{
          dtopt.step @o lr %lr : f32
          dtopt.zero_grads
        }} else {{
          dtopt.zero_grads
        }}
        return
    }}"""
    check(functions, [inputs()] * 2, {"a": -4 * RAMP}, "--set=lr=1")


def test_a_read_keeps_its_value():
    functions = f"""func.func @f({LR}) -> (tensor<20xf32>, tensor<20xf32>)
        attributes {{{ALL}}} {{
        %before = dtopt.read @a : tensor<20xf32>
        dtopt.sync_grads
        dtopt.step @o lr %lr : f32
        %after = dtopt.read @a : tensor<20xf32>
        return %before, %after : tensor<20xf32>, tensor<20xf32>
    }}"""
    expected = {"result0": -2 * RAMP, "result1": -4 * RAMP}
    check(functions, [inputs()] * 2, expected, "--set=lr=1")


def test_synced_gradients_are_handed_over():
    functions = f"""
    func.func @measure({LR}) attributes
        {{{ALL}, dtopt.program = "measure", dtopt.grads_out = "synced"}} {{
        dtopt.sync_grads
        dtopt.scale_grads %lr : f32
        return
    }}
    func.func @update({LR}) attributes
        {{{ALL}, dtopt.program = "update", dtopt.grads_in = "synced"}} {{
        dtopt.step @o lr %lr : f32
        return
    }}"""
    options = ["--program=measure", "--program=update", "--set=lr=0.5"]
    check(functions, [inputs()] * 2, {"a": -RAMP, "b": -2 * RAMP}, *options)


@pytest.mark.parametrize(
    "pipeline", ["", "shared-memory=false"], ids=["shared_memory", "messages"]
)
def test_reduced_gradients_are_neither_summed_nor_divided(pipeline):
    """Three replicas, each with a part of @a. Stale gradients would add up."""
    module = f"""
    dtopt.mesh [dp = 3]
    dtopt.group @dp axes [dp]
    dtopt.color @reduced {{sync = @dp, reduced = true}}
    dtopt.color @local {{sync = @dp}}
    dtopt.sgd @o
    dtopt.param @a : tensor<2000xf32> {{optimizer = @o, color = @reduced}}
    dtopt.param @b : tensor<20xf32> {{optimizer = @o, color = @local}}
    func.func @f({LR}) -> f32 attributes {{{ALL}}} {{
        dtopt.sync_grads
        %norm = dtopt.grad_norm : f32
        dtopt.step @o lr %lr : f32
        return %norm : f32
    }}"""
    long = np.arange(2000, dtype=np.float32)
    step = [
        {"a": 0 * long, "b": 0 * RAMP, "a.grad": long, "b.grad": rank * RAMP}
        for rank in range(3)
    ]
    norm = np.hypot(np.linalg.norm(long), np.linalg.norm(RAMP))
    for output in run(module, [step] * 2, "--set=lr=1", pipeline=pipeline):
        assert_allclose(output["a"], -2 * long)
        assert_allclose(output["b"], -2 * RAMP)
        assert_allclose(output["result0"], norm, rtol=1e-5)
