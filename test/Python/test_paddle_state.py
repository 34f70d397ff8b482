# REQUIRES: paddle
# RUN: %pytest %s
"""State resumes exactly, and moves between world sizes, Paddle and dtopt-run."""

import contextlib
import re
import shutil
from pathlib import Path

import ml_dtypes  # noqa: F401 (safetensors then reads bf16)
import numpy as np
import pytest
from environment import ROOT
from forks import refused
from paddle_ranks import Model, assert_alike, dist, nn, on_ranks, paddle, train
from running import dtopt_run
from safetensors.numpy import load_file

import dtopt
from dtopt.paddle import Optimizer, param_groups

stock = paddle.optimizer


def schedule():
    return stock.lr.LinearWarmup(stock.lr.ExponentialDecay(0.02, 0.8), 2, 0.001, 0.02)


def start(seed=0):
    model = Model(seed)
    return model, Optimizer(schedule(), param_groups(model))


def save_midway(rank):
    model, optimizer = start()
    train(model, optimizer, range(4))
    optimizer.save("two-ranks")
    for number, saved in enumerate([optimizer.state_dict(), model.state_dict()]):
        paddle.save(saved, f"{rank}-{number}")
    return model, optimizer


def resume_exactly(rank):
    model, optimizer = save_midway(rank)
    train(model, optimizer, range(4, 7))

    again, optimizer = start(seed=1)
    optimizer.load("two-ranks")
    train(again, optimizer, range(4, 7))
    assert_alike(again, model, 0)

    again, optimizer = start(seed=2)
    optimizer.set_state_dict(paddle.load(f"{rank}-0"))
    again.set_state_dict(paddle.load(f"{rank}-1"))
    train(again, optimizer, range(4, 7))
    assert_alike(again, model, 0)


def saving_an_average(rank):
    """What is saved is the average, and training goes on as if it had not been."""

    def run(swap):
        weight = nn.Linear(10, 30, nn.initializer.Constant(1.0)).weight
        weight.data = weight.astype("bfloat16")
        optimizer = Optimizer(1e-4, [("w", weight)], rule="sgd", multi_precision=True)
        for step in range(3):
            weight.astype("float32").sum().backward()
            optimizer.step()
            optimizer.clear_grad()
            if swap and step == 1:
                with swap(weight, paddle.full_like(weight, 3)):
                    optimizer.save("average")
                    [master] = optimizer.state_dict()["master_weights"].values()
                assert (master.numpy() == 3).all()
                assert (load_file("average")["w"] == 3).all()
        [master] = optimizer.state_dict()["master_weights"].values()
        return master.numpy()

    @contextlib.contextmanager
    def by_value(weight, average):
        own = weight.detach().clone()
        weight.set_value(average)
        yield
        weight.set_value(own)

    @contextlib.contextmanager
    def by_pointer(weight, average):
        own, weight.data = weight.detach(), average
        yield
        weight.data = own

    for swap in by_value, by_pointer:
        np.testing.assert_array_equal(run(swap), run(None))


def frozen_since(rank):
    """A layer that is frozen at the resume has its state when it thaws."""

    def finish(model, optimizer):
        train(model, optimizer, [2])
        model.up.weight.stop_gradient = False
        train(model, optimizer, [3])

    model, optimizer = start()
    train(model, optimizer, range(2))
    model.up.weight.stop_gradient = True
    optimizer.save("frozen")
    state = optimizer.state_dict()
    values = {name: value.numpy() for name, value in model.state_dict().items()}
    finish(model, optimizer)
    for from_file in True, False:
        again = Model(seed=1)
        again.up.weight.stop_gradient = True
        optimizer = Optimizer(schedule(), param_groups(again))
        if from_file:
            optimizer.load("frozen")
        else:
            again.set_state_dict(values)
            optimizer.set_state_dict(state)
        finish(again, optimizer)
        assert_alike(again, model, 0)


def resume_on_more_ranks(rank):
    model, optimizer = start(seed=3)
    optimizer.load("two-ranks")
    train(model, optimizer, range(4, 7))
    optimizer.save("three-ranks")


def statistics_in_a_wrapper(rank):
    """Two ranks save and load their own. Three all load the first one's."""
    model, is_pair = nn.BatchNorm1D(3), dist.get_world_size() == 2
    model.register_buffer("table", paddle.zeros([2]))
    wrapper = paddle.DataParallel(model)
    optimizer = Optimizer(0.1, model.named_parameters(), model=wrapper)
    if is_pair:
        model.table.fill_(rank + 1)
        optimizer.save("statistics")
        model.table.zero_()
    optimizer.load("statistics")
    assert model.table.tolist() == [1 + rank * is_pair] * 2


def as_one_process(rank):
    model, optimizer = start()
    train(model, optimizer, range(4), ranks=2)
    train(model, optimizer, range(4, 7), ranks=3)
    saved = load_file("three-ranks")
    for name, param in model.named_parameters():
        np.testing.assert_allclose(saved[name], param.numpy(), 0, 1e-4, err_msg=name)


def to_and_from_paddle(rank):
    for rule, kind in ("adamw", stock.AdamW), ("momentum", stock.Momentum):
        size = dist.get_world_size()
        twin = Model()
        train(twin, kind(schedule(), parameters=twin.parameters()), range(9), size)

        model = Model()
        first = kind(schedule(), parameters=model.parameters())
        train(model, first, range(3), size)
        second = Optimizer(schedule(), model.parameters(), rule=rule)
        second.set_state_dict(first.state_dict())
        train(model, second, range(3, 6))
        # As in a new process, whose first optimizer it would be.
        with paddle.utils.unique_name.guard():
            third = kind(schedule(), parameters=model.parameters())
            third.set_state_dict(second.state_dict())
            train(model, third, range(6, 9), size)
        assert_alike(model, twin)


def masters_to_paddle(rank):
    with paddle.utils.unique_name.guard():
        weight = nn.Linear(4, 4).to(dtype="bfloat16").weight
        optimizer = Optimizer(0.1, [weight], multi_precision=True)
        weight.astype("float32").sum().backward()
        optimizer.step()
        saved = optimizer.state_dict()
        peer = stock.AdamW(0.1, parameters=[weight], multi_precision=True)
        peer.set_state_dict(saved)
        # Paddle has no 16-bit AdamW on a CPU, but it can take up the state.
        peer.helper = paddle.base.layer_helper.LayerHelper("adamw")
        peer._create_accumulators(paddle.static.Program().global_block(), [weight])
    other = Optimizer(0.1, [weight], multi_precision=True)
    other.set_state_dict(peer.state_dict())
    back = other.state_dict()
    assert back.keys() == saved.keys()
    for key in back.keys() - {"master_weights"}:
        np.testing.assert_array_equal(back[key].numpy(), saved[key].numpy())


def refusals_change_nothing(rank):
    model, optimizer = start()
    twin, untouched = start()
    good = paddle.load("0-0")
    key = "linear_0.b_0_moment1_0"
    for message, given in {
        r"should have the shape \(20,\)": good | {key: paddle.zeros([3])},
        "'linear_0.b_0' lacks 'moment1'": {k: v for k, v in good.items() if k != key},
        "has 'velocity', which its rule has not": good | {"linear_0.b_0_velocity_0": 0},
        "has 'other', which this optimizer has not": good | {"other_moment1_0": 0},
        "'up.weight', which is not an optimizer's state": good | {"up.weight": 0},
        "lacks LR_Scheduler": {k: v for k, v in good.items() if k != "LR_Scheduler"},
        "last_lr": good | {"LR_Scheduler": {"last_epoch": 5}},
    }.items():
        with refused(message):
            optimizer.set_state_dict(given)
    Path("damaged").write_bytes(Path("two-ranks").read_bytes()[:-4] + b"oops")
    with refused("cannot load damaged: it is damaged", dtopt.Error):
        optimizer.load("damaged")
    train(model, optimizer, range(2))
    train(twin, untouched, range(2))
    assert_alike(model, twin, 0)
    model.up.bias.name = model.up.weight.name
    with refused("'up.weight' and 'up.bias' both have the param.name", dtopt.Error):
        optimizer.state_dict()


def layers_in_another_order(rank):
    def make(names, in_model):
        with paddle.utils.unique_name.guard():
            layers = {name: nn.Linear(3, 3) for name in names}
        if in_model:
            model = nn.LayerDict(layers)
            return model, model.parameters()
        return layers, [*layers["a"].parameters(), *layers["b"].parameters()]

    for in_model in False, True:
        model, params = make("ab", in_model)
        Optimizer(0.1, params).save("unnamed")
        other, params = make("ba", in_model)
        before = other["a"].weight.numpy()
        with refused("'linear_..w_0' was .* when it was saved", dtopt.Error):
            Optimizer(0.1, params).load("unnamed")
        np.testing.assert_array_equal(other["a"].weight.numpy(), before)
    again, params = make("ab", in_model=True)
    Optimizer(0.1, params[::-1]).load("unnamed")
    assert_alike(again, model, 0)


def through_dtopt_run(rank):
    module = """dtopt.mesh [dp = 2]
        dtopt.adamw @adam
        dtopt.param @weight : tensor<2x3xf32> {optimizer = @adam}
        func.func @f(%lr: f32 {dtopt.uniform = "lr"})
            attributes {dtopt.ranks = #dtopt.ranks<>} {
          dtopt.sync_grads
          dtopt.step @adam lr %lr : f32
          return
        }"""
    # An earlier release saved it after three steps of this schedule.
    frozen = ROOT / "test/Formats/Inputs/paddle-1.safetensors"
    layer = nn.Linear(2, 3, bias_attr=False)
    optimizer = Optimizer(schedule(), layer.named_parameters())
    optimizer.load(frozen)
    assert optimizer.get_lr() == 0.02 * 0.8
    optimizer.save("python")
    result = dtopt_run("-", "--steps=5", "--resume=python", "--save=run", input=module)
    assert "resumed after step 3 of 5" in result.stdout, result.stderr
    optimizer.load("run")
    np.testing.assert_array_equal(layer.weight.numpy(), load_file("run")["weight"])
    assert optimizer.state_dict()[f"{layer.weight.name}_step_0"].item() == 5

    layer = nn.BatchNorm1D(3)
    optimizer = Optimizer(0.1, layer.named_parameters(), model=layer)
    optimizer.load(frozen.with_name("paddle-model-1.safetensors"))
    assert layer._mean.tolist() == [0, 1, 2]


def the_manual(rank):
    page = (ROOT / "docs/paddle.md").read_text()
    names = {}
    paddle.seed(0)
    for example in re.findall(r"```python\n(.*?)```", page, re.DOTALL):
        exec(example, names)
    assert float(names["loss"]) < 0.5
    [change] = re.findall(r"```diff\n(.*?)```", page, re.DOTALL)
    names["model"] = nn.Linear(2, 2)
    exec(re.sub(r"(?m)^-.*|^[+ ]", "", change), names)
    names["model"](paddle.full([1, 2], rank, "float32")).sum().backward()
    names["optimizer"].step()
    assert names["model"]._layers.weight.grad.tolist() == [[0.5, 0.5]] * 2


@pytest.fixture(scope="module")
def from_two_ranks(tmp_path_factory):
    folder = tmp_path_factory.mktemp("two-ranks")
    on_ranks(2, save_midway, folder=folder)
    return folder


@pytest.fixture
def folder(from_two_ranks, tmp_path):
    """It has the files that two ranks have saved after four steps."""
    return shutil.copytree(from_two_ranks, tmp_path, dirs_exist_ok=True)


def test_resuming_on_more_ranks(folder):
    on_ranks(3, resume_on_more_ranks, folder=folder)
    on_ranks(1, as_one_process, folder=folder)


def test_refusals_change_nothing(folder):
    on_ranks(1, refusals_change_nothing, folder=folder)


def test_statistics_in_a_wrapper(tmp_path):
    for count in 2, 3:
        on_ranks(count, statistics_in_a_wrapper, folder=tmp_path)


@pytest.mark.parametrize(
    "check", [masters_to_paddle, layers_in_another_order, through_dtopt_run]
)
def test_on_one_rank(check):
    on_ranks(1, check)


@pytest.mark.parametrize(
    "check",
    [resume_exactly, saving_an_average, frozen_since, to_and_from_paddle, the_manual],
)
def test_on_two_ranks(check):
    on_ranks(2, check)
