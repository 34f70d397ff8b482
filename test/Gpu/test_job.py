"""What only a host in Python can do: streams, its own memory, and graphs."""

import gc

import numpy as np
import pytest
import running
from placed import Placed, PlacedJob
from playing import play
from reference import AdamW, Muon, Parameter
from sharded import Job, Param

import dtopt

STEP = """dtopt.mesh [dp = RANKS]
    dtopt.adamw @adam
    dtopt.param @a : tensor<5x300xf32> {optimizer = @adam}
    dtopt.param @b : tensor<700xf32> {optimizer = @adam}
    func.func @main(%lr: f64 {dtopt.uniform = "lr"}) -> f64
        attributes {dtopt.ranks = #dtopt.ranks<>} {
      dtopt.sync_grads
      %norm = dtopt.grad_norm : f64
      dtopt.step @adam lr %lr : f64
      dtopt.zero_grads
      return %norm : f64
    }"""


def compile_step(host, ranks):
    return dtopt.Module(STEP.replace("RANKS", str(ranks))).compile(target=host.target)


def mixed_step(ranks):
    """Its module and inputs. Rates change, and one step is skipped."""
    params = {"w": Param((3, 16, 40), "muon"), "b": Param((5001,), "adamw", "bf16")}
    job = Job({"dp": ranks}, {"muon": Muon(), "adamw": AdamW()}, params)
    # Muon's default type, as in training.
    return job.module().replace(", iteration_type = f32", ""), job.play(0)[0]


def check_same(first, second, inputs):
    assert (first["w"] != inputs[0][0]["w"]).mean() > 0.9, "nothing was stepped"
    for key, value in first.items():
        assert value.tobytes() == second[key].tobytes(), f"the bits of {key} differ"


@pytest.mark.parametrize("kind", ["torch", "driver"])
@pytest.mark.parametrize("memory", ["lent", "own"])
def test_state(launcher, ranks, kind, memory):
    """Settings, unused parameters and a checkpoint. The host's waits must suffice."""

    def main(host):
        options = {"allocate": None} if memory == "own" else {}
        job = host.job(compile_step(host, ranks), **options)
        random = np.random.default_rng(0)
        wanted = {n: Parameter(np.zeros(p.data.shape)) for n, p in job.params.items()}
        for beta1, unused in (0.9, ""), (0.5, "b"), (0.7, "a"):
            job.set("adam", beta1=beta1)
            squares = 0
            for name in sorted(wanted.keys() - set(unused)):
                grads = random.integers(-9, 9, (ranks, *wanted[name].value.shape)) / 8
                host.write(job.params[name].gradient, grads[host.rank])
                AdamW(beta1=beta1).step(wanted[name], grads.mean(0), 0.1)
                squares += np.sum(grads.mean(0) ** 2)
            assert job.mark_unused(unused) == list(unused)
            [norm] = job.call("main", 0.1)
            np.testing.assert_allclose(host.read(norm), squares**0.5, 1e-6)
        job.save("checkpoint")
        job = host.job(compile_step(host, ranks), **options)
        job.load("checkpoint")
        assert job.step_counts() == {"a": 2, "b": 2}
        for name, param in job.params.items():
            np.testing.assert_allclose(
                host.read(param.data), wanted[name].value, 0, 1e-6
            )
            for piece in param.pieces:
                mean = wanted[name].state["m"].ravel()[piece.first :][: piece.count]
                found = host.read(piece.state["exp_avg"])
                np.testing.assert_allclose(found, mean, 0, 1e-6)

    launcher.with_host(kind, main, has_own_stream=memory == "lent")


@pytest.mark.parametrize("kind", ["torch", "driver"])
def test_host_storage(launcher, ranks, kind):
    """Shards stay in the host's memory, and each step's gradients lie elsewhere."""
    params = {
        "rows": Placed((37, 16), "muon", [("dp", 0)], dtype="f32"),
        "columns": Placed((3, 8, 21), "muon", [("dp", 2)], dtype="f32"),
        "vector": Placed((5001,), "adamw", [("dp", 0)], dtype="f32"),
        "copied": Placed((7,), "adamw", dtype="f32"),
    }
    placed = PlacedJob({"dp": ranks}, {"muon": Muon(), "adamw": AdamW()}, params)
    random = np.random.default_rng(0)
    wholes = placed.start(random)
    inputs = placed.advance(wholes, random, [0.05, 0.04, 0.03])
    module = placed.module().replace("type = f64", "type = f32")

    def main(host):
        def shards(step, suffix=""):
            boxes = {n: p.box(placed.mesh, host.rank) for n, p in params.items()}
            given = {n: step[host.rank][n + suffix][box] for n, box in boxes.items()}
            return {n: host.upload(x.astype("f")) for n, x in given.items()}

        def addresses(tensors):
            return {name: host.address_of(x) for name, x in tensors.items()}

        job = host.job(dtopt.Module(module).compile(target=host.target))
        data, gradients = shards(inputs[0]), [shards(step, ".grad") for step in inputs]
        for step, own in zip(inputs, gradients, strict=True):
            job.set_storage(addresses(data), addresses(own))
            job.call("main", float(step[0]["arg0"]))
        return {name: host.read(tensor) for name, tensor in data.items()}

    placed.compare(launcher.with_host(kind, main, has_own_stream=True), wholes, 1e-5)


@pytest.mark.parametrize("ranks", [1])
def test_lent_memory_and_arguments(launcher, ranks):
    def main(host):
        compiled = compile_step(host, ranks)
        job = host.job(compiled)
        assert host.bytes_in_use >= job.memory > 0
        for wrong in np.zeros(()), host.upload(np.zeros((), "f")):
            with pytest.raises(TypeError, match=r"f64 tensor .* on the job's device"):
                job.call("main", wrong)
        kept = job.params["a"].data
        del job, wrong
        gc.collect()
        assert host.bytes_in_use and not host.read(kept).any()
        del kept
        gc.collect()
        assert host.bytes_in_use == 0
        with pytest.raises(TypeError, match=r"`allocate` gives .* the job's device"):
            host.job(compiled, allocate=lambda size: np.zeros(size, np.int8))

    launcher.with_host("driver", main)


@pytest.mark.parametrize(("kind", "ranks"), [("torch", 1), ("torch", 2), ("driver", 1)])
def test_graph_replay(launcher, ranks, kind):
    """A job's first call is captured, so nothing may connect or allocate in it."""
    module, inputs = mixed_step(ranks)

    def main(host):
        replayed = play(host, module, inputs, replays=True)
        check_same(play(host, module, inputs), replayed, inputs)

    launcher.with_host(kind, main, has_own_stream=True)
    if kind == "torch" and launcher.machine.torch_device == "cpu":
        pytest.skip("not tried: a CPU has no graphs, so the calls were only repeated")


def test_the_same_bits_in_each_run(launcher, ranks):
    module, inputs = mixed_step(ranks)

    def main():
        for pair in zip(*(running.run(module, inputs) for _ in "12"), strict=True):
            check_same(*pair, inputs)

    launcher.with_dtopt_run(main)
