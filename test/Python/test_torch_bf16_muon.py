"""Muon in bf16 errs no more than torch.optim.Muon, whichever library multiplies."""
# REQUIRES: torch
# RUN: %pytest %s

from unittest import mock

import torch
from torch_ranks import exact_stock_muon, on_ranks

import dtopt.torch
from dtopt.torch import gemm


def hard_matrices(rows, columns):
    noise, index = torch.randn(rows, columns), torch.arange(rows)
    left, _, right = torch.linalg.svd(noise, full_matrices=False)
    spectra = (-index / 8).exp(), 1 / (index + 1), (index < 1) + 0.01
    parallel = torch.randn(columns) + 0.01 * noise
    return [noise, parallel, *(left * values @ right for values in spectra)]


def directions(make, gradients, dtype=torch.float32):
    params = [torch.zeros_like(g, dtype=dtype, requires_grad=True) for g in gradients]
    optimizer = make(params, lr=1, weight_decay=0)
    for param, gradient in zip(params, gradients, strict=True):
        param.grad = gradient.to(dtype)
    optimizer.step()
    return [param.detach().double() for param in params]


def own(params, **keys):
    return dtopt.torch.Optimizer(
        params, rule="muon", iteration_dtype=torch.bfloat16, **keys
    )


def check(_):
    torch.manual_seed(0)
    # 150 rows take two strips.
    wide = [*hard_matrices(150, 200), *hard_matrices(24, 90), torch.zeros(8, 8)]
    gradients = wide + [one.T.contiguous() for one in wide]
    stock = directions(torch.optim.Muon, gradients)
    with exact_stock_muon():
        exact = directions(torch.optim.Muon, gradients, torch.float64)
    for has_bf16 in False, True:
        with (
            mock.patch.object(gemm, "has_bf16", return_value=has_bf16),
            mock.patch.object(gemm, "batched_gemm", wraps=gemm.batched_gemm) as used,
        ):
            found = directions(own, gradients)
        assert used.called == has_bf16
        ratios = [
            (mine - right).norm() / (theirs - right).norm()
            for mine, theirs, right in zip(found, stock, exact, strict=True)
            if right.any()
        ]
        assert not found[-1].any()
        # Each error is rounding's noise, and varies by chance.
        assert max(ratios) < 1.25 and sum(ratios) / len(ratios) <= 1, ratios
        print(f"largest {max(ratios):.2f}, mean {sum(ratios) / len(ratios):.2f}")


def test_errors_on_hard_matrices():
    on_ranks(2, check)
