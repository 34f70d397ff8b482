"""Modules against the reference, under dtopt-run and under dtopt.Job with each host."""

import dataclasses
import functools
import itertools

import collectives
import numpy as np
import pytest
import running
from playing import play
from reference import SGD, AdamW, Muon, Parameter
from running import DTYPES, tensor_type
from sharded import Job, Param, PlannedJob, cut

ALL = "dtopt.ranks = #dtopt.ranks<>"
VECTOR = "tensor<1000xf32>"


@pytest.fixture(params=["torch", "driver", "dtopt_run"])
def run(request, launcher, monkeypatch):
    """As running.run."""
    if request.param == "torch":
        monkeypatch.setattr("sharded.TARGET", launcher.machine.torch_device)

    def on_route(module, inputs, pipeline=""):
        if request.param == "dtopt_run":
            return launcher.with_dtopt_run(
                lambda: running.run(module, inputs, pipeline=pipeline)
            )
        return launcher.with_host(
            request.param, lambda host: play(host, module, inputs, pipeline)
        )

    return on_route


def directions(run, ranks, shapes, rule, attributes=""):
    """Muon's first update of each matrix, and the reference's."""
    random = np.random.default_rng(0)
    grads = {f"w{i}": random.normal(size=s).astype("f") for i, s in enumerate(shapes)}
    params = "\n".join(
        f"dtopt.param @{name} : {tensor_type(grad.shape, 'f32')} {{optimizer = @o}}"
        for name, grad in grads.items()
    )
    module = f"""dtopt.mesh [dp = {ranks}]
        dtopt.muon @o {{steps = {rule.steps}{attributes}}}
        {params}
        func.func @main() attributes {{{ALL}}} {{
          %lr = arith.constant 1.0 : f32
          dtopt.sync_grads
          dtopt.step @o lr %lr : f32
          return
        }}"""
    inputs = {f"{name}.grad": grad for name, grad in grads.items()}
    inputs |= {name: np.zeros_like(grad) for name, grad in grads.items()}
    outputs = run(module, [[inputs] * ranks])
    for name, grad in grads.items():
        rule.step(expected := Parameter(np.zeros(grad.shape)), grad.astype("d"), 1)
        for output in outputs:
            yield output[name], expected.value


def check_directions(pairs, limit):
    norm = functools.partial(np.linalg.norm, axis=(-2, -1))
    for found, wanted in pairs:
        error = np.max(norm(found - wanted) / norm(wanted))
        assert error < limit, f"a matrix of {found.shape} is off by {error:.2g}"


def test_rules_and_types(run, ranks):
    """With clipping, and a step that overflows on one rank."""
    rules = {
        "sgd": SGD(momentum=0.9, weight_decay=0.1, nesterov=True),
        "adamw": AdamW(beta2=0.9999, weight_decay=0.1),
        "muon": Muon(),
    }
    storage = [(dtype, dtype) for dtype in ("f16", "bf16", "f32", "f64")]
    storage += [("f16", "f32"), ("bf16", "f32")]
    params = {
        f"{rule}.{dtype}.{summed}": Param((13, 37), rule, dtype, grad_type=summed)
        for rule, (dtype, summed) in itertools.product(rules, storage)
    }
    # Many blocks of threads, and a ragged end.
    params["long"] = Param((20_003,), "adamw")
    Job({"dp": ranks}, rules, params).check(run=run)


def test_stacks_and_splits(run, ranks):
    plain = Param((16, 48), "muon")
    changes = {
        "wide": {},
        "tall": {"shape": (75, 19)},
        "stack": {"shape": (4, 16, 40)},
        "split": {"split": [4, 2, 2]},
        "joined": {"split": [5, 7], "split_dim": 1, "split_join": True},
    }
    params = {name: dataclasses.replace(plain, **c) for name, c in changes.items()}
    rules = {"muon": Muon(coefficients="quintic", scale="match_adamw")}
    Job({"dp": ranks}, rules, params).check("comm-buffer-mb=0.01", run=run)


def test_muon_in_f16(run, ranks):
    shapes = [(64, 192), (75, 19), (4, 16, 40)]
    check_directions(directions(run, ranks, shapes, Muon()), 0.01)


@pytest.mark.parametrize("ranks", [1])
@pytest.mark.parametrize("dtype", ["f32", "f16"])
def test_strips(run, launcher, ranks, dtype):
    """Enough matrices that half of each one's rows fill the GPU."""
    shape = (launcher.machine.processors * 3 // 2, 300, 301)
    pairs = directions(
        run, ranks, [shape], Muon(steps=1), f", iteration_type = {dtype}"
    )
    check_directions(pairs, {"f32": 1e-5, "f16": 2e-3}[dtype])


@pytest.mark.parametrize("ranks", [2])
def test_cut_matrices(run, ranks):
    shapes = {"tall": (67, 14), "wide": (15, 63), "stack": (2, 8, 24)}
    params = {name: Param(shape, "muon") for name, shape in shapes.items()}
    cuts = {"tall": cut(2, 0), "wide": cut(2, 0), "stack": cut(2, 0, 0)}
    PlannedJob({"dp": ranks}, {"muon": Muon()}, params, decisions=cuts).check(run=run)


@pytest.mark.parametrize("ranks", [2, 4])
def test_sums_that_round(run, ranks):
    """Each is rounded once at most, where a ring would round it at every hop."""
    module = f"""dtopt.mesh [dp = {ranks}]
        dtopt.sgd @sgd
        dtopt.muon @muon {{momentum = 0.0, weight_decay = 0.0, steps = 0, iteration_type = f32}}
        dtopt.param @flat : tensor<64x64xf32> {{optimizer = @sgd, grad_type = bf16}}
        dtopt.param @owned : tensor<64x64xf32> {{optimizer = @muon, grad_type = bf16}}
        func.func @main() attributes {{{ALL}}} {{
          %lr = arith.constant 1.0 : f32
          dtopt.sync_grads
          dtopt.step @sgd lr %lr : f32
          dtopt.step @muon lr %lr : f32
          return
        }}"""
    grads = np.random.default_rng(0).normal(size=(ranks, 64, 64)).astype(DTYPES["bf16"])
    zeros = dict.fromkeys(["flat", "owned"], np.zeros((64, 64), "f"))
    inputs = [zeros | {"flat.grad": grad, "owned.grad": grad} for grad in grads]
    mean = grads.astype("d").mean(0)
    for output in run(module, [inputs]):
        np.testing.assert_allclose(-output["flat"], mean, 1.1 * 2**-8, 1e-6)
        # Without steps, Muon only divides by the norm.
        direction = mean / np.linalg.norm(mean)
        np.testing.assert_allclose(-output["owned"], direction, 1.1 * 2**-8, 1e-7)


def test_communication(run, ranks):
    """Every op in every type."""
    rows, random = 2 * ranks, np.random.default_rng(0)
    values = {dtype: collectives.draw(dtype, ranks, rows, random) for dtype in DTYPES}
    module = f"dtopt.mesh [dp = {ranks}]\ndtopt.group @g axes [dp]\n"
    module += collectives.entry(list(DTYPES), list(range(ranks)), rows)
    inputs = [
        {f"arg{index}": xs[rank] for index, xs in enumerate(values.values())}
        for rank in range(ranks)
    ]
    for rank, output in enumerate(run(module, [inputs])):
        collectives.check(output, values, rank)


def on_two_ranks(groups, results, *bodies):
    """Each rank's body takes %x, and gives %r0, %r1 and so on."""
    types = ", ".join([VECTOR] * results)
    names = ", ".join(f"%r{index}" for index in range(results))
    lines = ["dtopt.mesh [dp = 2]", f"!t = {VECTOR}"]
    lines += [f"dtopt.group @g{index} axes [dp]" for index in range(groups)]
    lines += [
        f"""func.func @on{rank}(%x: !t) -> ({types})
            attributes {{dtopt.ranks = #dtopt.ranks<dp = {rank}>}} {{
          {body}
          return {names} : {types}
        }}"""
        for rank, body in enumerate(bodies)
    ]
    return "\n".join(lines)


@pytest.mark.parametrize("ranks", [2])
def test_first_messages(run, ranks):
    """NCCL connects both directions at once for one rank, and in turn for the other."""
    batched = """%pending = dtopt.start {
          dtopt.send %x to 1 in @g0 : !t
          %y = dtopt.recv from 1 in @g0 : !t
          dtopt.yield %y : !t
        } : !dtopt.future<!t>
        %r0 = dtopt.wait %pending : !dtopt.future<!t>"""
    singly = """%r0 = dtopt.recv from 0 in @g0 : !t
        dtopt.send %x to 0 in @g0 : !t"""
    xs = np.arange(2000, dtype="f").reshape(2, -1)
    outputs = run(on_two_ranks(1, 1, batched, singly), [[{"arg0": x} for x in xs]] * 2)
    np.testing.assert_array_equal([output["result0"] for output in outputs], xs[::-1])


@pytest.mark.parametrize("ranks", [2])
def test_batched_groups(run, ranks):
    """NCCL connects a batch's groups in an order of its own. With four, that shows."""
    reductions = ["sum", "prod", "min", "max"]
    ops = [f"dtopt.all_reduce {r} %x in @g{i} : !t" for i, r in enumerate(reductions)]
    future = "!dtopt.future<!t, !t, !t, !t>"
    batched = f"""%pending = dtopt.start {{
          {" ".join(f"%y{index} = {op}" for index, op in enumerate(ops))}
          dtopt.yield %y0, %y1, %y2, %y3 : !t, !t, !t, !t
        }} : {future}
        %r0, %r1, %r2, %r3 = dtopt.wait %pending : {future}"""
    singly = "\n".join(f"%r{index} = {op}" for index, op in enumerate(ops))
    xs = np.arange(2000, dtype="f").reshape(2, -1)
    module = on_two_ranks(4, 4, batched, singly)
    for output in run(module, [[{"arg0": x} for x in xs]] * 2):
        for index, name in enumerate(reductions):
            expected = collectives.reduce(name, xs)
            np.testing.assert_array_equal(output[f"result{index}"], expected, name)


def test_linalg_around_a_step(run, ranks):
    """A regression's forward and backward passes. tanh needs NVIDIA's libdevice."""
    module = f"""dtopt.mesh [dp = {ranks}]
        dtopt.sgd @sgd {{momentum = 0.5}}
        !x = tensor<19x45xf32>
        !w = tensor<45x23xf32>
        !y = tensor<19x23xf32>
        dtopt.param @w : !w {{optimizer = @sgd}}
        #lhs_transposed = [affine_map<(m, n, k) -> (k, m)>,
            affine_map<(m, n, k) -> (k, n)>, affine_map<(m, n, k) -> (m, n)>]
        func.func @train(%x: !x, %target: !y, %lr: f32 {{dtopt.uniform = "lr"}}) -> f32
            attributes {{{ALL}}} {{
          %h = math.tanh %x : !x
          %w = dtopt.read @w : !w
          %no_y = arith.constant dense<0.0> : !y
          %y = linalg.matmul ins(%h, %w : !x, !w) outs(%no_y : !y) -> !y
          %error = arith.subf %y, %target : !y
          %squares = arith.mulf %error, %error : !y
          %no_loss = arith.constant dense<0.0> : tensor<f32>
          %sum = linalg.reduce {{ arith.addf }} ins(%squares : !y)
              outs(%no_loss : tensor<f32>) dimensions = [0, 1]
          %loss = tensor.extract %sum[] : tensor<f32>
          %dy = arith.addf %error, %error : !y
          %no_dw = arith.constant dense<0.0> : !w
          %dw = linalg.matmul indexing_maps = #lhs_transposed
              ins(%h, %dy : !x, !y) outs(%no_dw : !w) -> !w
          dtopt.accumulate @w, %dw : !w
          dtopt.sync_grads
          dtopt.step @sgd lr %lr : f32
          return %loss : f32
        }}"""
    random, inputs = np.random.default_rng(0), []
    start = random.normal(0, 0.1, (45, 23)).astype("f")
    w = Parameter(start.astype("d"))
    for lr in np.float32([0.002, 0.001, 0.003]):
        xs, targets = (random.normal(size=(ranks, 19, n)).astype("f") for n in (45, 23))
        pairs = zip(xs, targets, strict=True)
        inputs.append([{"arg0": x, "arg1": y, "arg2": lr} for x, y in pairs])
        hidden = np.tanh(xs.astype("d"))
        errors = hidden @ w.value - targets
        grad = np.mean(2 * hidden.swapaxes(1, 2) @ errors, 0)
        SGD(momentum=0.5).step(w, grad, float(lr))
    inputs[0] = [own | {"w": start} for own in inputs[0]]
    for output, error in zip(run(module, inputs), errors, strict=True):
        np.testing.assert_allclose(output["result0"], np.sum(error**2), 2e-5)
        np.testing.assert_allclose(output["w"], w.value, 0, 2e-6)
