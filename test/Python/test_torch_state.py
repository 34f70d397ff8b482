# REQUIRES: torch
# RUN: %pytest %s
"""Each way of saving resumes exactly, on any world size, or changes nothing."""

import copy
import shutil
from functools import partial
from pathlib import Path

import pytest
import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
from environment import ROOT
from forks import on_forks
from torch.distributed.checkpoint.state_dict import get_state_dict, set_state_dict
from torch_ranks import on_ranks, refused
from torch_twins import Model, Twins, mixed, place

import dtopt
from dtopt.torch import ShardedState

FROZEN = ROOT / "test/Formats/Inputs"


class Run:
    """bf16 with masters. Ranks see equal batches, whose mean is exact in f32."""

    def __init__(self, seed, frozen=False, **pipeline):
        torch.manual_seed(seed)
        self.model = Model().bfloat16()
        self.model.up.requires_grad_(not frozen)
        self.optimizer = dtopt.torch.Optimizer(
            mixed(self.model), grad_dtype=torch.float32, divisor=1, pipeline=pipeline
        )

    def train(self, steps):
        for step in steps:
            self.optimizer.zero_grad()
            # Only rank 0 adds to the sums, so every world size gives the same bits.
            (self.model(step, uses_side=step % 2) * (place()[0] == 0)).backward()
            self.optimizer.step()
            self.optimizer.param_groups[0]["lr"] *= 0.9
            self.optimizer.param_groups[1]["betas"] = 0.9, 0.99 - step / 100

    def snapshot(self):
        state = self.optimizer.state_dict()["state"]
        return copy.deepcopy(self.model.state_dict()), state


def save_all(folder, rank):
    run = Run(0)
    run.train(range(3))
    model, optimizer = run.model, run.optimizer
    whole = {"model": model.state_dict(), "optimizer": optimizer.state_dict()}
    if rank == 0:
        torch.save(whole, folder / "whole.pt")
    optimizer.save(folder / "one.safetensors")
    sharded = {"model": model, "optimizer": ShardedState(optimizer)}
    dcp.save(sharded, checkpoint_id=folder / "sharded")
    dcp.async_save(sharded, checkpoint_id=folder / "async").result()
    dcp.save(
        dict(enumerate(get_state_dict(model, optimizer))), checkpoint_id=folder / "fqn"
    )
    run.train(range(3, 6))
    return run.snapshot()


def load_whole(run, order):
    whole = torch.load("whole.pt")
    for part in order:
        getattr(run, part).load_state_dict(whole[part])


def load_sharded(run, path):
    dcp.load(
        {"model": run.model, "optimizer": ShardedState(run.optimizer)},
        checkpoint_id=path,
    )


def load_by_fqn(run):
    parts = dict(zip("01", get_state_dict(run.model, run.optimizer), strict=True))
    dcp.load(parts, checkpoint_id="fqn")
    set_state_dict(
        run.model,
        run.optimizer,
        model_state_dict=parts["0"],
        optim_state_dict=parts["1"],
    )


def resume_all(expected, _):
    for load in [
        partial(load_whole, order=["model", "optimizer"]),
        partial(load_whole, order=["optimizer", "model"]),
        lambda run: run.optimizer.load("one.safetensors"),
        partial(load_sharded, path="sharded"),
        partial(load_sharded, path="async"),
        load_by_fqn,
    ]:
        run = Run(1, comm_buffer_mb=0.0005, partition="size")
        load(run)
        run.train(range(3, 6))
        torch.testing.assert_close(run.snapshot(), expected, rtol=0, atol=0)


def to_and_from_stock(_):
    twins = Twins()
    twins.train(2)
    stock = twins.stock
    for optimizer in stock:
        optimizer.state.clear()
    # The same names and shapes, on the tensors that the stock optimizers have.
    other = dtopt.torch.Optimizer(mixed(twins.twin))
    other.load_state_dict(twins.optimizer.state_dict())
    other.export_state(*stock)
    twins.train(2)
    other.import_state(*stock)
    states = [o.state_dict()["state"] for o in (other, twins.optimizer)]
    for matrix in range(3):
        # torch.optim.Muon counts no steps.
        states[0][matrix]["step"] += 2
    torch.testing.assert_close(*states, rtol=0, atol=1e-9)

    for rule, options in (("adamw", {}), ("sgd", {"momentum": 0.9, "dampening": 0.5})):

        def unnamed(model, rule=rule, options=options):
            return [
                {"params": list(model.parameters()), "rule": rule, "lr": 0.1, **options}
            ]

        twins = Twins(unnamed)
        twins.train(2)
        twins.stock[0].load_state_dict(twins.optimizer.state_dict())
        twins.train(1)
        twins.optimizer = dtopt.torch.Optimizer(twins.model.parameters(), rule=rule)
        twins.optimizer.load_state_dict(twins.stock[0].state_dict())
        twins.train(1)


def mismatches(_):
    run = Run(1)
    run.train([1])
    before = run.snapshot(), run.optimizer.param_groups[0]["lr"]
    good = torch.load("whole.pt")["optimizer"]
    for spoil, message in [
        (lambda s: s["state"][8].update(exp_avg=torch.zeros(9)), r"exp_avg of 'norm.bias' should have the shape \(8,\)"),
        (lambda s: s["state"][8].pop("exp_avg_sq"), "'norm.bias' lacks 'exp_avg_sq'"),
        (lambda s: s["state"][8].update(step=-1), "cannot have taken -1"),
        (lambda s: s["param_groups"][1]["param_names"].__setitem__(1, "x"), "nothing for 'up.bias'"),
        (lambda s: s["param_groups"][1].update(rule="sgd"), "was saved with sgd"),
        (lambda s: s["param_groups"][1].update(eps=-1), "eps must lie"),
        (lambda s: s.pop("state"), "not an optimizer's state_dict"),
    ]:  # fmt: skip
        spoiled = copy.deepcopy(good)
        spoil(spoiled)
        with refused(message):
            run.optimizer.load_state_dict(spoiled)
    if dist.get_rank() == 0:
        damaged = bytearray(Path("one.safetensors").read_bytes())
        damaged[len(damaged) - 3000] ^= 1
        Path("damaged").write_bytes(damaged)
    for name in ("damaged", "absent"):
        with refused(name, dtopt.Error):
            run.optimizer.load(name)
    after = run.snapshot(), run.optimizer.param_groups[0]["lr"]
    torch.testing.assert_close(after, before, rtol=0, atol=0)


def frozen_since(expected, _):
    """A layer that is frozen at the resume has its state when it thaws."""
    for load in (
        partial(load_whole, order=["model", "optimizer"]),
        lambda run: run.optimizer.load("one.safetensors"),
    ):
        run = Run(1, frozen=True)
        load(run)
        run.model.requires_grad_(True)
        run.train(range(3, 6))
        torch.testing.assert_close(run.snapshot(), expected, rtol=0, atol=0)
    with refused("'up.weight' was saved with state"):
        load_sharded(Run(1, frozen=True), "sharded")


def counts_stay_exact(_):
    weight = torch.zeros(2, requires_grad=True)
    optimizer = dtopt.torch.Optimizer([weight])
    torch.set_default_dtype(torch.bfloat16)
    for count in 1001, 2**24 + 1:
        state = optimizer.state_dict()
        state["state"][0]["step"] = count
        optimizer.load_state_dict(state)
        assert int(optimizer.state_dict()["state"][0]["step"]) == count


def frozen_format(_):
    weight = torch.zeros(2, 3, requires_grad=True)
    optimizer = dtopt.torch.Optimizer([("w", weight)])
    for load in (
        lambda: dcp.load(
            {"o": ShardedState(optimizer)}, checkpoint_id=FROZEN / "torch-sharded-1"
        ),
        lambda: optimizer.load(FROZEN / "torch-1.safetensors"),
    ):
        optimizer.state.clear()
        optimizer.param_groups[0]["lr"] = 1
        load()
        [state] = optimizer.state_dict()["state"].values()
        assert state["exp_avg"].equal(torch.arange(6.0).view(2, 3) / 2)
        assert state["step"] == 1 and optimizer.param_groups[0]["lr"] == 0.25

    weight = torch.full([2, 3], -0.25, dtype=torch.bfloat16, requires_grad=True)
    optimizer = dtopt.torch.Optimizer([("w", weight)])
    saved = torch.load(FROZEN / "torch-state-dict-1.pt")
    optimizer.load_state_dict(saved)
    optimizer.save("passed-through")
    [state] = optimizer.state_dict()["state"].values()
    assert state["exp_avg"].equal(torch.arange(6.0).view(2, 3) / 2)
    assert state["master"][1].equal(saved["state"][0]["master"][1])
    assert state["step"] == 1 and optimizer.param_groups[0]["lr"] == 0.25

    layer = torch.nn.BatchNorm1d(3)
    layer.bias.requires_grad_(False)
    optimizer = dtopt.torch.Optimizer(layer.named_parameters(), model=layer)
    optimizer.load(FROZEN / "torch-model-1.safetensors")
    assert layer.running_mean.tolist() == [0, 1, 2] and layer.num_batches_tracked == 7
    layer.bias += 1
    with refused("'bias' is missing"):
        optimizer.load(FROZEN / "torch-model-1.safetensors")


def experts(rank):
    """One name on both ranks, and two tensors."""
    alone = [dist.new_group([0]), dist.new_group([1])][rank]

    def make():
        weight = torch.zeros(5, requires_grad=True)
        group = {"params": [("w", weight)], "process_group": alone}
        return weight, dtopt.torch.Optimizer([group], betas=(0.5, 0.5))

    weight, optimizer = make()
    weight.grad.fill_(rank + 1)
    optimizer.step()
    optimizer.save("experts")
    dcp.save({"o": ShardedState(optimizer)}, checkpoint_id="experts.dcp")
    first, second = make()[1], make()[1]
    first.load("experts")
    dcp.load({"o": ShardedState(second)}, checkpoint_id="experts.dcp")
    for loaded in (first, second):
        assert loaded.state_dict()["state"][0]["exp_avg"].eq((rank + 1) / 2).all()


@pytest.fixture(scope="module")
def first_run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("saved")
    return folder, on_ranks(2, partial(save_all, folder))[0]


@pytest.fixture
def expected(first_run, tmp_path):
    """Where the run on two ranks ended. Its files are copied to the test's folder."""
    folder, snapshot = first_run
    shutil.copytree(folder, tmp_path, dirs_exist_ok=True)
    return snapshot


def test_resuming_on_more_ranks(expected):
    on_ranks(3, partial(resume_all, expected))


def test_resuming_without_a_process_group(expected):
    on_forks(1, partial(resume_all, expected))


def test_frozen_since(expected):
    on_forks(1, partial(frozen_since, expected))


@pytest.mark.usefixtures("expected")
def test_mismatches_change_nothing():
    on_ranks(3, mismatches)


@pytest.mark.parametrize("check", [experts, to_and_from_stock])
def test_on_two_ranks(check):
    on_ranks(2, check)


@pytest.mark.parametrize("check", [frozen_format, counts_stay_exact])
def test_without_a_process_group(check):
    on_forks(1, check)
