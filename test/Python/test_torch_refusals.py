# REQUIRES: torch
# RUN: %pytest %s
"""Mistakes get a message on every rank, never a hang or a wrong result."""

import copy
import os
import warnings

import pytest
import torch
import torch.distributed as dist
from forks import on_forks
from torch import nn
from torch.distributed.fsdp import FullyShardedDataParallel
from torch_ranks import on_ranks, refused
from torch_twins import Model

import dtopt
from dtopt.torch import Optimizer, param_groups


def plans_differ(rank):
    def make(
        width=3, name="w", dtype=torch.float32, frozen=False, group=None, **options
    ):
        weight = torch.zeros(2, width, dtype=dtype, requires_grad=not frozen)
        params = [("b", torch.zeros(2, requires_grad=True)), (name, weight)]
        Optimizer([{"params": params, **(group or {})}], **options)

    alone = [dist.new_group([0]), dist.new_group([1])][rank]
    for change, message in [
        (
            {"width": 4},
            r"the shape of 'w' is \(2, 3\) on rank 0 and \(2, 4\) on rank 1",
        ),
        ({"dtype": torch.bfloat16}, "the dtype of 'w' is 'f32' on rank 0 and 'bf16'"),
        ({"name": "v"}, "parameter 1 of the group of 'b' is 'w' on rank 0 and 'v'"),
        ({"frozen": True}, "parameter 1 of the group of 'b' is 'w' on rank 0 and None"),
        ({"rule": "sgd"}, "rule of the group of 'b' is 'adamw' on rank 0 and 'sgd'"),
        ({"lr": 0.5}, "lr of the group of 'b' is 0.001 on rank 0 and 0.5"),
        ({"max_grad_norm": 1.0}, "max_grad_norm is None on rank 0 and 1.0"),
        ({"pipeline": {"comm_buffer_mb": 1}}, "comm_buffer_mb is None on rank 0 and 1"),
        ({"group": {"process_group": alone}}, r"groups that sync over ranks \[0, 1\]"),
        ({"rule": "muon"}, "Muon takes matrices, and 'b'"),
    ]:
        with refused(message, (dtopt.Error, ValueError)):
            make(**(change if rank else {}))

    a, b = nn.Linear(2, 2).parameters()
    with refused(r"color 'x' has two groups on rank 0: ranks \[0, 1\] and \[0\]"):
        Optimizer([{"params": a}, {"params": b, "process_group": alone}], color="x")
    with warnings.catch_warnings(record=True) as heard:
        Optimizer([{"params": a}, {"params": b, "process_group": alone}])
    assert "ambiguous-divisor" in str(heard[0].message)


def fully_sharded(_):
    flat = FullyShardedDataParallel(nn.Linear(4, 4), device_id=torch.device("cpu"))
    with refused("flat parameters hide their shapes; shard the model with fully_shard"):
        Optimizer(flat.parameters())


def saving_alone(rank):
    optimizer = Optimizer(Model().parameters())
    if rank == 0:
        optimizer.patience = 0.2
        with refused("rank 1 did not arrive.*: all 2 ranks must call save"):
            optimizer.save("never")
        optimizer.param_groups[0]["amsgrad"] = True
        with refused(
            r"rank . did not arrive.*compile the step anew together.*recompile\(\)"
        ):
            optimizer.step()
        optimizer.param_groups[0]["amsgrad"] = False
        optimizer.patience = 100
    dist.barrier()
    optimizer.step()


def bad_arguments(_):
    model = Model()
    matrix = [("m", model.up.weight)]
    alias = nn.Parameter(model.up.weight.data)
    for message, params, options in [
        ("rule is one of sgd, adamw, lion", matrix, {"rule": "adam"}),
        ("did you mean 'weight_decay'", matrix, {"weight_decy": 0}),
        ("did you mean 'weight_decay'", [{"params": matrix, "weight-decay": 0}], {}),
        (
            "rule 'muon' has no 'betas'",
            [{"params": matrix, "rule": "muon", "betas": 1}],
            {},
        ),
        (r"beta2 must lie in \[0, 1\)", matrix, {"betas": (0.9, 1)}),
        ("lr must lie in", matrix, {"lr": -1}),
        ("bad-split", matrix, {"rule": "muon", "split": [5]}),
        ("split names 'x'", matrix, {"rule": "muon", "split": {"x": [4]}}),
        ("two parameters have the name 'm'", [*matrix, ("m", model.up.bias)], {}),
        ("two parameters in one memory", [*matrix, ("alias", alias)], {}),
        ("has no values", nn.Linear(2, 2, device="meta").parameters(), {}),
        (
            "not a dense tensor",
            [torch.zeros(2, dtype=torch.cfloat, requires_grad=True)],
            {},
        ),
        ("needs torch.distributed", matrix, {"process_group": 1}),
        ("no parameters", [{"params": []}], {}),
    ]:
        with refused(message):
            Optimizer(params, **options)


def a_copy_of_the_optimizer(_):
    optimizer = Optimizer(Model().parameters())
    with refused("use state_dict"):
        copy.deepcopy(optimizer)


def a_backward_pass_after_clipping(_):
    model = Model()
    optimizer = Optimizer(model.parameters())
    optimizer.clip_grad_norm_(1)
    with refused("after clip_grad_norm_"):
        model(0).backward()
    optimizer.zero_grad()


def launched_without_a_process_group(_):
    os.environ["WORLD_SIZE"] = "2"
    optimizer = Optimizer(Model().parameters())
    with refused("would train alone"):
        optimizer.step()


def ignored_by_a_wrapper_that_is_absent(_):
    model = Model()
    model._ddp_params_and_buffers_to_ignore = ["side.weight"]
    optimizer = Optimizer(model.parameters(), model=model)
    with refused("'side.weight' is in the model's _ddp_params.*process_group"):
        optimizer.step()


def exclusions(_):
    groups = param_groups(torch.compile(Model()), exclude="side.*")
    assert [[name for name, _ in group["params"]] for group in groups] == [
        ["up.weight", "down.weight"],
        ["embed.weight", "up.bias", "side.weight", "side.bias", "down.bias", "norm.weight", "norm.bias"],
    ]  # fmt: skip
    with refused("no parameter matches"):
        param_groups(Model(), exclude=["sid.*"])


@pytest.mark.parametrize(
    "check",
    [plans_differ, fully_sharded, saving_alone, ignored_by_a_wrapper_that_is_absent],
)
def test_on_two_ranks(check):
    on_ranks(2, check)


@pytest.mark.parametrize(
    "check",
    [
        bad_arguments,
        a_copy_of_the_optimizer,
        a_backward_pass_after_clipping,
        launched_without_a_process_group,
        exclusions,
    ],
)
def test_without_a_process_group(check):
    on_forks(1, check)
