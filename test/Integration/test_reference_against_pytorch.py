"""The reference that judges dtopt is itself judged by PyTorch."""
# REQUIRES: torch
# RUN: %pytest %s

import numpy as np
import pytest
import torch
import torch._dynamo  # The first optimizer would import it, perhaps under a patch.
from reference import SGD, AdamW, Muon, Parameter


def compare(rule, optimizer_class, tolerance=1e-11, **options):
    """The tolerance is relative to the whole change of the weight."""
    random = np.random.default_rng(0)
    for shape in [(24, 40), (40, 24)]:
        start = random.normal(size=shape)
        ours, theirs = (
            Parameter(start.copy()),
            torch.tensor(start, requires_grad=True),
        )
        optimizer = optimizer_class([theirs], lr=0.02, **options)
        for _ in range(6):
            grad = random.normal(size=shape)
            rule.step(ours, grad, 0.02)
            theirs.grad = torch.tensor(grad)
            optimizer.step()
        error = np.linalg.norm(ours.value - theirs.detach().numpy())
        assert error / np.linalg.norm(ours.value - start) < tolerance


@pytest.mark.parametrize(
    "options",
    [{}, {"momentum": 0.9, "weight_decay": 0.1}, {"momentum": 0.8, "nesterov": True}],
    ids=["plain", "momentum", "nesterov"],
)
def test_sgd(options):
    compare(SGD(**options), torch.optim.SGD, **options)


def test_adamw():
    compare(AdamW(), torch.optim.AdamW)
    options = {"eps": 1e-3, "weight_decay": 0.2}
    compare(
        AdamW(0.8, 0.95, **options), torch.optim.AdamW, betas=(0.8, 0.95), **options
    )


def test_muon_as_shipped():
    """PyTorch iterates in bf16."""
    compare(Muon(), torch.optim.Muon, tolerance=0.03)


def test_muon_without_its_cast_to_bf16(monkeypatch):
    # Releases spell the cast in either way.
    monkeypatch.setattr(torch.Tensor, "bfloat16", torch.Tensor.clone)
    monkeypatch.setattr(torch, "bfloat16", torch.float64)
    compare(Muon(), torch.optim.Muon)
    compare(
        Muon(0.8, False, 0.3, steps=3, scale="match_adamw"),
        torch.optim.Muon,
        momentum=0.8,
        nesterov=False,
        weight_decay=0.3,
        ns_steps=3,
        adjust_lr_fn="match_rms_adamw",
    )
