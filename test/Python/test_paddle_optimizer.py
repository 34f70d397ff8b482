# REQUIRES: paddle
# RUN: %pytest %s
"""On any number of ranks it does what Paddle's optimizers do in one process."""

import copy
import gc
import math
import threading
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
import reference
from forks import refused
from paddle_ranks import (
    Model,
    assert_alike,
    dist,
    nn,
    on_ranks,
    paddle,
    train,
)

import dtopt
from dtopt.paddle import Optimizer, param_groups

stock, schedules = paddle.optimizer, paddle.optimizer.lr
size = dist.get_world_size


def adamw_with_all_options(rank):
    def options():
        cosine = schedules.CosineAnnealingDecay(0.02, 10)
        return {
            "learning_rate": schedules.LinearWarmup(cosine, 2, 0.001, 0.02),
            "beta2": 0.95,
            "weight_decay": 0.3,
            "apply_decay_param_fun": lambda name: ".b_" not in name,
            "grad_clip": nn.ClipGradByGlobalNorm(0.5),
        }

    def uses_spare(step, rank):
        """By nobody while it has no gradient, or a zero one; later by one rank."""
        return step in (2, 6) or (step == 4 and rank == 0)

    # Replicas start from the first rank's values.
    model, twin = Model(seed=rank), Model()
    optimizer = Optimizer(parameters=model.parameters(), **options())
    address = model.up.weight.data_ptr()
    train(model, optimizer, range(1, 9), uses_spare=uses_spare)
    peer = stock.AdamW(parameters=twin.parameters(), **options())
    train(twin, peer, range(1, 9), size(), uses_spare)
    assert_alike(model, twin)
    assert optimizer.get_lr() == peer.get_lr() and float(optimizer.grad_norm) > 0.5
    assert model.up.weight.data_ptr() == address


def groups_that_change(rank):
    """Momentum and SGD, with factors, sparse gradients, and a layer that thaws."""
    model, twin = Model(sparse=True), Model()
    for one in model, twin:
        one.spare.weight.stop_gradient = True
        one.up.bias.regularizer = paddle.regularizer.L2Decay(0.5)

    def parts(one):
        return one.parameters()[:-2], one.head.parameters()

    body, head = parts(model)
    groups = [
        {"params": body, "use_nesterov": True, "weight_decay": 0.1},
        {"params": head, "rule": "sgd", "learning_rate": 0.25},
    ]
    optimizer = Optimizer(0.1, groups, rule="momentum", comm_buffer_size_MB=1)
    body, head = parts(twin)
    peers = [
        stock.Momentum(0.1, parameters=body, use_nesterov=True, weight_decay=0.1),
        stock.SGD(0.1, head),
    ]
    for param in head:
        param.optimize_attr["learning_rate"] = 0.25
    for step in range(6):
        for one, optimizers, ranks in (
            (model, [optimizer], [rank]),
            (twin, peers, range(size())),
        ):
            one.spare.weight.stop_gradient = step < 2
            one.down.weight.stop_gradient = step == 3
            if step == 4:
                one.set_state_dict(Model(seed=7).state_dict())
            loss = sum(one(step, own) for own in ranks) / len(ranks)
            loss.backward()
            for each in optimizers:
                each.set_lr(0.1 / (step + 1))
                each.minimize(loss)
                each.clear_grad()
    assert_alike(model, twin)


def muon_in_paddles_layout(rank):
    for version, scale in (1, math.sqrt(20 / 8)), (3, math.sqrt(20)):
        model, twin = Model(), Model()
        groups = param_groups(model, muon={"muon_version": version})
        names = [name for name, _ in groups[0]["params"]]
        assert names == ["up.weight", "down.weight", "spare.weight"], names
        optimizer = Optimizer(0.05, groups)
        before = twin.up.weight.numpy().astype(np.float64)
        train(model, optimizer, [0])
        sum(twin(0, own) for own in range(size())).backward()
        # PyTorch's rule on the transpose, with Paddle's scale in place of its own.
        transposed = reference.Parameter(before.T.copy())
        factor = 0.2 * scale / math.sqrt(20 / 8)
        rule = reference.Muon(weight_decay=0.01, eps=1e-9, extra_scale=factor)
        rule.step(transposed, twin.up.weight.grad.numpy().T.astype(np.float64), 0.05)
        np.testing.assert_allclose(model.up.weight.numpy(), transposed.value.T, 0, 2e-5)


def tables_start_again(rank):
    quintic, simple = reference.COEFFICIENTS["quintic"], (3.4445, -4.7750, 2.0315)
    aol = [
        (4.0098, -7.0585, 2.4635),
        (3.4585, -5.5479, 2.5959),
        (2.7573, -3.2939, 1.4254),
        (2.7215, -3.0494, 1.3169),
    ]
    gentle = (2.0, -1.5, 0.5)
    gradient = np.random.default_rng(0).normal(size=(6, 6))
    for kind, custom, rows in [
        ("quintic", None, [*quintic, quintic[0]]),
        ("aol", None, [*aol, aol[0]]),
        ("deepseekv4", None, [*[simple] * 8, gentle, gentle, simple]),
        ("custom", [simple, gentle], [simple, gentle, simple]),
    ]:
        x = gradient / np.linalg.norm(gradient)
        for a, b, c in rows:
            x = a * x + (b * x @ x.T + c * x @ x.T @ x @ x.T) @ x
        weight = nn.Linear(6, 6, nn.initializer.Constant(0.0)).weight
        keys = {"ns_coeff_type": kind, "ns_coeffs": custom, "ns_steps": len(rows)}
        optimizer = Optimizer(5.0, [weight], rule="muon", **keys)
        (weight * paddle.to_tensor(gradient, "float32")).sum().backward()
        optimizer.step()
        np.testing.assert_allclose(-weight.numpy(), x, 0, 2e-3, err_msg=kind)


def leaves_nothing_behind(rank):
    def census():
        for thread in threading.enumerate():
            if thread.name == "dtopt":
                thread.join(10)
                assert not thread.is_alive()
        return len(list(Path("/proc/self/fd").iterdir()))

    model, counts = Model(), []
    gc.disable()
    for _ in range(2):
        optimizer = Optimizer(0.1, model.parameters())
        model(0, rank).backward()
        optimizer.step()
        optimizer.clear_gradients()
        del optimizer
        census()
        dist.barrier()
        counts.append(census())
        dist.barrier()
    gc.enable()
    assert counts[1] <= counts[0], counts


def without_further_groups(rank):
    """A lone matrix would be cut, and two machines would each make a group."""
    paddle.seed(0)
    weight = nn.Linear(128, 512).weight
    before = weight.numpy()
    gc.collect()
    with mock.patch("socket.gethostname", lambda: f"machine {rank}"):
        optimizer = Optimizer(0.1, [weight], rule="muon", weight_decay=0)
    assert "dtopt-buckets" not in Path("/proc/self/maps").read_text()
    (weight[0, 0] * (rank + 1)).backward()
    optimizer.step()
    assert np.argwhere(weight.numpy() != before).tolist() == [[0, 0]]


def cut_among_some(rank):
    """Ranks 0 and 1 share the larger matrix, in a group that the script never made."""
    results = []
    for cuts in (True, False):
        paddle.seed(0)
        params = [nn.Linear(96, width).weight for width in (768, 96)]
        optimizer = Optimizer(0.1, params, rule="muon", pipeline={"cut_matrices": cuts})
        matrices = optimizer.plan["matrices"]
        assert matrices[0]["owners"] == [0, 1][: 1 + cuts], matrices
        paddle.seed(rank)
        sum((param * paddle.randn(param.shape)).sum() for param in params).backward()
        optimizer.step()
        results.append(params[0].numpy())
    np.testing.assert_allclose(*results, 0, 1e-6)


def one_rank_thaws(rank):
    weights = [nn.Linear(2, 2, nn.initializer.Constant(0.0)).weight for _ in range(2)]
    alone = [dist.new_group([own]) for own in range(size())][rank]
    weights[1].color = {"color": "own", "group": alone, "divisor": 1}
    weights[1].stop_gradient = True
    optimizer = Optimizer(1.0, list(zip("ab", weights, strict=True)), rule="sgd")
    if rank == 0:
        weights[1].stop_gradient = False
    else:
        optimizer.recompile()
    (weights[0] + weights[1]).sum().backward()
    optimizer.step()
    assert [float(weight.mean()) for weight in weights] == [-1, rank - 1]


def stages_pass_the_checks(rank):
    """No rank knows the other's rate, which the step takes as a uniform argument."""
    own = nn.Linear(2, 2 + rank, nn.initializer.Constant(0.0)).weight
    alone = [dist.new_group([one]) for one in range(size())][rank]
    own.color = {"color": "own", "group": alone, "divisor": 1}
    with mock.patch.dict("os.environ", DTOPT_CHECK="1"):
        optimizer = Optimizer(1.0 + rank, [("own", own)], rule="sgd")
    own.sum().backward()
    optimizer.step()
    assert float(own.mean()) == -1 - rank


def moved_behind_its_back(rank):
    model, twin = Model(), Model()
    for one, kind, ranks in (model, Optimizer, None), (twin, stock.AdamW, size()):
        optimizer = kind(0.01, parameters=one.parameters())
        train(one, optimizer, [1], ranks)
        a, b = one.down.bias, one.spare.bias
        a.data, b.data = b.detach(), a.detach()
        turned = one.spare.weight.detach().T
        # Paddle's own AdamW would not heed the strides.
        one.spare.weight.data = turned if one is model else turned.contiguous()
        train(one, optimizer, [2, 3], ranks)
    assert_alike(model, twin)


def experts_in_a_second_color(rank):
    """The last rank has an expert of its own, and the others share one."""
    sets = [list(range(size() - 1)), [size() - 1]]
    groups = [dist.new_group(ranks) for ranks in sets]
    which = int(rank == size() - 1)
    model, twin = Model(), Model()
    experts = [Model(seed=number + 1).spare for number in range(2)]
    model.spare.set_state_dict(experts[which].state_dict())
    for param in model.spare.parameters():
        param.color = {"color": "moe", "group": groups[which], "divisor": size()}
    model.up.weight.color, model.up.bias.color, model.head.bias.color = -1, None, 3

    def make(kind, parameters, **more):
        return kind(
            0.1, parameters=parameters, grad_clip=nn.ClipGradByGlobalNorm(0.5), **more
        )

    optimizer = make(Optimizer, model.named_parameters(), rule="momentum")
    train(model, optimizer, range(5))
    dense = [p for name, p in twin.named_parameters() if "spare" not in name]
    for param in experts[1].parameters():
        param.name += "_other"
    peer = make(stock.Momentum, dense + [p for e in experts for p in e.parameters()])
    for step in range(5):
        for own in range(size()):
            twin.spare = experts[int(own == size() - 1)]
            (twin(step, own) / size()).backward()
        peer.step()
        peer.clear_grad()
    twin.spare = experts[which]
    assert_alike(model, twin)

    model.head.weight.color = "moe"
    with refused("color 'moe' has two groups", dtopt.Error):
        Optimizer(0.1, model.parameters())


def mistakes_on_several_ranks(rank):
    model = Model()
    with refused("beta1 .* is 0.5 on rank 0 and 0.75 on rank 1", dtopt.Error):
        Optimizer(0.1, model.parameters(), beta1=0.75 if rank else 0.5)
    optimizer = Optimizer(0.1, model.parameters())
    optimizer.patience = 0.2
    if rank == 0:
        with refused(
            r"rank 1 did not arrive.*: all 2 ranks must call save\(\) together",
            dtopt.Error,
        ):
            optimizer.save("alone")
        optimizer._param_groups[0]["amsgrad"] = True
        with refused(r"compile the step anew together.*recompile\(\)", dtopt.Error):
            optimizer.step()
        optimizer._param_groups[0]["amsgrad"] = False
    dist.barrier()
    model(0, rank).backward()
    optimizer.set_lr(0.1 + rank)
    with refused("lr of the group .* is 0.1 on rank 0 and 1.1 on rank 1", dtopt.Error):
        optimizer.step()
    optimizer.set_lr(0.1)
    assert_alike(model, Model(), 0)
    model.up.bias.set_value(paddle.full([20], float(rank)))
    optimizer.patience = None
    for use in optimizer.step, lambda: optimizer.save("mixed"):
        with refused("'linear_0.b_0' differs between", dtopt.Error):
            use()
    assert (model.up.bias.numpy() == rank).all()


def weights_one_bit_apart(rank):
    weight = nn.Linear(2, 2).to(dtype="bfloat16").weight
    optimizer = Optimizer(0.1, [("w", weight)])
    weight.set_value(paddle.full([2, 2], 1 + rank / 128).astype("bfloat16"))
    with refused("'w' differs between rank 0 and rank 1", dtopt.Error):
        optimizer.step()


def mistakes(rank):
    model = Model()
    weight = model.up.weight
    for message, parameters, options in [
        ("did you mean 'weight_decay'", [weight], {"weight_decy": 0.1}),
        ("none of the optimizer's rules has", [weight], {"momentum": 0.9}),
        ("rule is one of", [weight], {"rule": "soap"}),
        ("beta1 must lie in", [weight], {"beta1": 1.0}),
        (
            "must be a paddle.nn.ClipGradByG",
            [weight],
            {"grad_clip": nn.ClipGradByValue(1)},
        ),
        ("L1Decay", [weight], {"weight_decay": paddle.regularizer.L1Decay(0.1)}),
        ("has no 'grad_clip'", [{"params": [weight], "grad_clip": None}], {}),
        ("Muon takes matrices", model.parameters(), {"rule": "muon"}),
        ("ns_coeff_type is one of", [weight], {"rule": "muon", "ns_coeff_type": "x"}),
        ("together", [weight], {"rule": "muon", "ns_coeffs": [(1, 0, 0)]}),
        ("ns_steps lies in", [weight], {"rule": "muon", "ns_steps": 10**9}),
        ("listed twice", [weight, weight], {}),
        ("must be a list", weight, {}),
        ("no parameters", [], {}),
        ("comm-buffer-mb", [weight], {"comm_buffer_size_MB": -1}),
        ("paddle.distributed", [{"params": [weight], "color": {"group": 3}}], {}),
    ]:
        with refused(message):
            Optimizer(0.1, parameters, **options)
    optimizer = Optimizer(0.1, [weight])
    with refused("Muon takes matrices"):
        optimizer._add_param_group({"params": [model.up.bias], "rule": "muon"})
    optimizer.step()
    paddle.ones([9, 20])._share_underline_tensor_to(weight)
    with refused(r"has become \[9, 20\]", dtopt.Error):
        optimizer.step()
    weight.need_clip = False
    with refused("need_clip=False"):
        Optimizer(0.1, [weight], grad_clip=nn.ClipGradByGlobalNorm(1))


def buckets(rank):
    layers = [nn.Linear(512, 400, bias_attr=False) for _ in range(3)]
    weights = [layer.weight for layer in layers]
    optimizer = Optimizer(
        0.5, weights, rule="sgd", comm_buffer_size_MB=1, lr_ratio=lambda p: 0.5
    )
    assert len(optimizer.plan["buckets"]) > 1
    assert len(Optimizer(0.5, [Model().up.weight]).plan["buckets"]) == 1
    before = weights[0].numpy()
    weights[0].sum().backward()
    optimizer.step()
    np.testing.assert_array_equal(weights[0].numpy(), before - 0.25)


def odd_tensors(rank):
    def make():
        layer = nn.Layer()
        for name, shape in {
            "a": [3, 2],
            "b": [3, 2],
            "gain": [],
            "none": [0, 2],
        }.items():
            value = nn.initializer.Constant(len(name))
            layer.add_parameter(
                name, layer.create_parameter(shape, default_initializer=value)
            )
        return layer

    def descend(layer, optimizer):
        for step in range(3):
            # Two passes, whose gradients are one tensor for a and b, and transposed.
            for _ in range(2):
                both = (layer.a + layer.b).T * paddle.arange(3.0) * layer.gain
                (both**2).sum().backward()
            optimizer.step()
            optimizer.clear_grad(step == 0)

    model, twin = make(), make()
    optimizer = Optimizer(0.1, model.parameters(), amsgrad=True, beta2=0.5)
    copied = copy.deepcopy(model)
    descend(model, optimizer)
    assert_alike(copied, twin, 0)
    descend(
        twin, stock.AdamW(0.1, parameters=twin.parameters(), amsgrad=True, beta2=0.5)
    )
    optimizer.set_state_dict(optimizer.state_dict())
    del optimizer
    gc.collect()
    assert_alike(model, twin)


@pytest.mark.parametrize(
    "check",
    [adamw_with_all_options, groups_that_change, mistakes, buckets, tables_start_again],
)
def test_on_one_rank(check):
    on_ranks(1, check)


@pytest.mark.parametrize(
    "check",
    [
        leaves_nothing_behind,
        adamw_with_all_options,
        groups_that_change,
        odd_tensors,
        one_rank_thaws,
        stages_pass_the_checks,
        moved_behind_its_back,
        muon_in_paddles_layout,
        mistakes_on_several_ranks,
        weights_one_bit_apart,
    ],
)
def test_on_two_ranks(check):
    on_ranks(2, check)


@pytest.mark.parametrize(
    "check",
    [
        without_further_groups,
        cut_among_some,
        adamw_with_all_options,
        experts_in_a_second_color,
    ],
)
def test_on_three_ranks(check):
    on_ranks(3, check)
