"""A run that stops and resumes is the run that never stopped."""
# RUN: %pytest %s

import copy
from pathlib import Path

import numpy as np
import pytest
import reference
from checkpoints import bits, mixed_job, read, run_job, sealed, write
from safetensors.numpy import load_file, save_file
from sharded import Color, Group, Job, Param

ADAM = {"adam": reference.AdamW()}


def test_same_bits():
    job = mixed_job(2)
    run_job(job, "--steps=4", "--save=all-{step}", "--save-every=2", "--outputs=a")
    assert sorted(map(str, Path().glob("all*"))) == ["all-2", "all-4"]
    result = run_job(job, "--steps=4", "--resume=all-2", "--save=end", "--outputs=b")
    assert "resumed after step 2 of 4" in result.stdout
    assert Path("end").read_bytes() == Path("all-4").read_bytes()
    assert Path("a").read_bytes() == Path("b").read_bytes()

    tensors, metadata = read("end")
    assert metadata == sealed(tensors, metadata)
    values = {name: tensors[name] for name in job.params}
    assert bits(values) == bits({n: load_file("a")[n] for n in values})
    assert tensors["matrix/step"] == 4
    master = tensors["half/master"]
    assert master.astype(values["half"].dtype).tobytes() == values["half"].tobytes()
    assert (master != values["half"].astype(np.float32)).any()


def test_other_plans_hold_the_same():
    # Its pieces span several chunks, and it fills buckets of its own.
    large = {"large": Param((2_200_003,), "adam")}
    run_job(mixed_job(2, **large), "--steps=2", "--save=two")
    nodes = copy.deepcopy(mixed_job(4, **large))
    nodes.mesh = {"node": 2, "local": 2}
    nodes.groups = {"all": Group(["node", "local"]), "node": Group(["local"])}
    nodes.colors = {"c": Color("all", "node")}
    for param in nodes.params.values():
        param.color = "c"
    for job, pipeline in [
        (mixed_job(1, **large), ""),
        (mixed_job(3, **large), "comm-buffer-mb=1 partition=size"),
        (nodes, ""),
    ]:
        run_job(job, "--steps=2", "--resume=two", "--save=copy", pipeline=pipeline)
        assert Path("copy").read_bytes() == Path("two").read_bytes()


def test_training_goes_on_with_more_ranks():
    """With {step} in --inputs, and a step that is skipped before the save."""
    inputs, *_ = mixed_job(2).play(seed=0)
    for step, by_rank in enumerate(inputs):
        for rank, tensors in enumerate([*by_rank, {"arg0": by_rank[0]["arg0"]}]):
            save_file({k: np.array(v) for k, v in tensors.items()}, f"in-{step}-{rank}")
    files = "--inputs=in-{step}-{rank}"
    run_job(mixed_job(2), files, "--steps=4", "--save=at-{step}", "--save-every=2")
    assert load_file("at-2")["bias/step"] == 1
    three = mixed_job(3)
    three.groups, three.colors = (
        {"dp": Group(["dp"])},
        {"c": Color("dp", divisor=2.0)},
    )
    for param in three.params.values():
        param.color = "c"
    run_job(three, files, "--steps=4", "--resume=at-2", "--save=end")
    end = load_file("end")
    for key, tensor in load_file("at-4").items():
        actual, expected = end[key].astype(float), tensor.astype(float)
        np.testing.assert_allclose(actual, expected, 1e-5, 1e-7, err_msg=key)


def test_instances_and_stages():
    def experts(replicas, count=2):
        return Job(
            {"dp": replicas, "ep": count},
            ADAM | {"muon": reference.Muon()},
            {
                "dense": Param((70,), "adam"),
                "experts": Param((3, 4, 6), "muon", "bf16", "own"),
                "table": Param((5,), color="own"),
                "last": Param((90,), "adam", ranks={"ep": [1]}),
            },
            {"dp": Group(["dp"])},
            {"own": Color("dp")},
        )

    run_job(experts(2), "--steps=2", "--save=four", "--outputs=out-{rank}")
    tensors = load_file("four")
    for rank in 0, 1:
        for name in "experts", "table":
            own = load_file(f"out-{rank}")[name]
            assert tensors[f"{name}@{rank}"].tobytes() == own.tobytes()
    assert tensors["experts@0"].tobytes() != tensors["experts@1"].tobytes()
    run_job(experts(1), "--steps=2", "--resume=four", "--save=two")
    assert Path("two").read_bytes() == Path("four").read_bytes()
    error = "'experts' has 2 in the file and 3 in the job"
    run_job(experts(1, 3), "--steps=2", "--resume=four", error=error)


def test_what_may_differ():
    run_job(mixed_job(2), "--steps=2", "--save=before")
    changed = mixed_job(
        2,
        frozen=Param((7,), "adam", "bf16"),
        bias=Param((301,)),
        half=Param((9, 31), "adam", "bf16", master=False),
    )
    run_job(changed, "--steps=2", "--resume=before", "--save=after")
    before, after = load_file("before"), load_file("after")
    kept = {k: v for k, v in before.items() if k != "half/master" and "bias/" not in k}
    zeros = np.zeros(7, np.float32)
    fresh = {
        "frozen/master": before["frozen"].astype(np.float32),
        "frozen/state/exp_avg": zeros,
        "frozen/state/exp_avg_sq": zeros,
        "frozen/step": np.array(0),
    }
    assert bits(after) == bits(kept | fresh)


def test_names_do_not_collide():
    names = ["w", "w/step", "w%2fstep", "w@0", "__metadata__", "é", r"\FF"]
    job = Job({"dp": 1}, ADAM, {name: Param((2,), "adam") for name in names})
    run_job(job, "--save=first")
    keys = {"w", "w%2fstep", "w%252fstep", "w%400", "%5f_metadata__", "é", "%ff"}
    assert {key for key in load_file("first") if "/" not in key} == keys
    run_job(job, "--resume=first", "--save=second")
    assert Path("first").read_bytes() == Path("second").read_bytes()


def test_steps_of_another_host():
    job = mixed_job(1)
    run_job(job, "--steps=3", "--save=own")
    tensors, metadata = read("own")
    del metadata["note.dtopt-run.steps"]
    write("foreign", tensors | {"bias/step": np.array(1)}, metadata)
    run_job(job, "--steps=4", "--resume=foreign", "--save=end")
    end = load_file("end")
    assert (end["bias/step"], end["half/step"]) == (2, 4)
    error = "own was saved after 3 steps, and --steps counts those too"
    run_job(job, "--resume=own", error=error)


@pytest.mark.parametrize(
    ("error", "options"),
    [
        ("--save-every needs --save", ["--save-every=2"]),
        ("takes no {rank}", ["--save=c-{rank}"]),
        ("cannot write nowhere/c", ["--save=nowhere/c"]),
        ("--outputs would replace", ["--save=c", "--outputs=./c"]),
        ("cannot write /dev/null: it is not a regular", ["--save=/dev/null"]),
    ],
    ids=["no_save", "rank", "no_folder", "outputs", "device"],
)
def test_mistakes_are_found_before_the_run(error, options):
    run_job(mixed_job(1), "--steps=1000000000", *options, error=error)


def test_state_that_no_checkpoint_holds():
    module = """dtopt.mesh [dp = 1]
        dtopt.param @w : tensor<2xf32>
        memref.global "private" @count : memref<f32> = dense<0.0>
        llvm.mlir.global internal @word(0 : i32) : i32
        ml_program.global private mutable @total(dense<0.0> : tensor<f32>) : tensor<f32>
        func.func private @get(%m: memref<f32>) -> f32 {
          %x = memref.load %m[] : memref<f32>
          return %x : f32
        }
        func.func private @rand() -> i32
        func.func private @set(%m: memref<f32>, %x: f32) {
          memref.store %x, %m[] : memref<f32>
          return
        }
        func.func @f(%x: f32, %n: i32) attributes {dtopt.ranks = #dtopt.ranks<>} {
          %m = memref.get_global @count : memref<f32>
          %view = memref.cast %m : memref<f32> to memref<f32>
          %old = func.call @get(%view) : (memref<f32>) -> f32
          %sum = ml_program.global_load @total : tensor<f32>
          // MORE
          return
        }"""
    run_job(module, "--save=c")
    for name, more in [
        ("count", "memref.store %x, %view[] : memref<f32>"),
        ("count", "func.call @set(%m, %x) : (memref<f32>, f32) -> ()"),
        (
            "word",
            "%p = llvm.mlir.addressof @word : !llvm.ptr llvm.store %n, %p : i32, !llvm.ptr",
        ),
        ("total", "ml_program.global_store @total = %sum : tensor<f32>"),
        ("rand", "%r = func.call @rand() : () -> i32"),
    ]:
        stateful = module.replace("// MORE", more)
        for option in ["--save=c", "--resume=c"]:
            run_job(stateful, option, error=f"@{name} may keep state")
    run_job(stateful)


def test_gradients_that_are_left_over():
    module = """dtopt.mesh [dp = 1]
        dtopt.sgd @sgd
        dtopt.param @w : tensor<2xf32> {optimizer = @sgd}
        func.func @f() attributes {dtopt.ranks = #dtopt.ranks<>} { return }"""
    result = run_job(module, "--save=c")
    assert "step 1 leaves gradients for the next" in result.stderr
