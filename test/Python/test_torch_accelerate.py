# REQUIRES: torch, accelerate
# RUN: %pytest %s
"""Accelerate, with only the optimizer changed, ends where AdamW does."""

import pytest
import torch
from accelerate import Accelerator, FullyShardedDataParallelPlugin
from torch import nn
from trainers import (
    DEVICE,
    RANKS,
    accelerate_fsdp,
    as_under_torchrun,
    compare,
    compare_muon,
    flat,
)

import dtopt.torch

torch.manual_seed(0)
DATA = torch.utils.data.TensorDataset(torch.randn(32, 8) * 5, torch.randn(32, 4))


def make_model():
    torch.manual_seed(0)
    hidden = nn.Linear(40, 9), nn.Tanh()
    return nn.Sequential(nn.Linear(8, 40), nn.Tanh(), *hidden, nn.Linear(9, 4))


def train(kind, folder, resumes, *, scales=False, fsdp=None, takes_model=False):
    model = make_model()
    start = flat(model)
    # The first time, there is no process group yet.
    optimizer = kind(model) if takes_model else kind(model.parameters(), lr=0.01)
    schedule = torch.optim.lr_scheduler.StepLR(optimizer, 2, 0.8)
    plugin = (
        None if fsdp is None else FullyShardedDataParallelPlugin(fsdp_version=2, **fsdp)
    )
    accelerator = Accelerator(
        cpu=DEVICE == "cpu", gradient_accumulation_steps=2, fsdp_plugin=plugin
    )
    if scales:
        # Accelerate makes one only for a GPU. This scale overflows at first.
        accelerator.scaler = torch.amp.GradScaler("cpu", init_scale=2.0**127)
    model, optimizer, loader, schedule = accelerator.prepare(
        model, optimizer, torch.utils.data.DataLoader(DATA, 8 // RANKS), schedule
    )
    if resumes:
        accelerator.load_state(folder)
    for epoch in range(3 if resumes else 0, 6):
        for x, y in loader:
            with accelerator.accumulate(model):
                accelerator.backward(nn.functional.mse_loss(model(x), y) * 8)
                if accelerator.sync_gradients and not scales:
                    accelerator.clip_grad_norm_(model.parameters(), 1.0)
                optimizer.step()
                schedule.step()
                optimizer.zero_grad()
        if epoch == 2:
            accelerator.save_state(folder)
            accelerator.wait_for_everyone()
    assert not scales or accelerator.scaler.get_scale() < 2.0**127
    assert (fsdp is not None) == all(
        hasattr(p, "placements") for p in model.parameters()
    )
    return start, flat(model)


def dtopt_first():
    _, got = train(dtopt.torch.Optimizer, "first", False)
    torch.testing.assert_close(got, train(torch.optim.AdamW, "first", False)[1], rtol=0, atol=1e-5)  # fmt: skip


def under_fsdp():
    """The optimizer is made before the model is sharded."""
    with accelerate_fsdp():
        compare(train, "FSDP2 ", fsdp={})
    with accelerate_fsdp():
        compare_muon(train, make_model(), fsdp={}, takes_model=True)


def test_dtopt_before_there_is_a_process_group():
    as_under_torchrun(dtopt_first)


@pytest.mark.parametrize(
    ("count", "scales"),
    [(2, False), (2, True), (1, True)],
    ids=["plain", "scaled", "scaled-on-one-rank"],
)
def test_training(count, scales):
    as_under_torchrun(lambda: compare(train, scales=scales), count)


def test_under_fsdp():
    as_under_torchrun(under_fsdp)
