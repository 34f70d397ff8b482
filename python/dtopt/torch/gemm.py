# SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
"""GEMMs in bf16 on a CPU, through PyTorch's oneDNN."""

import torch

from dtopt._runtime import Buffer

# Thinner strips would save more of a symmetric product, and each be slower.
_STRIP_WIDTH, _MOST_STRIPS = 128, 8


def has_bf16() -> bool:
    """Where the processor only emulates it, f32 is many times faster."""
    found = torch.cpu.get_capabilities()
    kinds = "avx512_bf16", "amx_bf16", "bf16"
    return torch.backends.mkldnn.is_available() and any(map(found.get, kinds))


def _symmetric_gemm(
    left: torch.Tensor,
    right: torch.Tensor,
    addend: torch.Tensor,
    result: torch.Tensor,
    factors: dict[str, float],
) -> None:
    """In strips of columns, which end at the diagonal and are mirrored."""
    side = len(result)
    width = _STRIP_WIDTH * -(-side // (_STRIP_WIDTH * _MOST_STRIPS))
    for start in range(0, side, width):
        end = start + width
        strip = torch.addmm(
            addend[:end, start:end], left[:end], right[:, start:end], **factors
        )
        result[:end, start:end] = strip
        result[start:end, :start] = strip[:start].T


@torch.no_grad()
def batched_gemm(
    left: Buffer,
    right: Buffer,
    addend: Buffer | None,
    result: Buffer,
    *,
    transposes: tuple[bool, bool],
    alpha: float,
    beta: float,
    is_symmetric: bool,
) -> None:
    operands = [
        torch.from_dlpack(operand).mT if is_transposed else torch.from_dlpack(operand)
        for operand, is_transposed in zip((left, right), transposes, strict=True)
    ]
    # Without an addend beta is 0, and PyTorch then reads none.
    operands += map(torch.from_dlpack, (addend or result, result))
    with torch.autocast("cpu", enabled=False):
        for a, b, c, d in zip(*operands, strict=True):
            if is_symmetric:
                _symmetric_gemm(a, b, c, d, {"alpha": alpha, "beta": beta})
            else:
                torch.addmm(c, a, b, alpha=alpha, beta=beta, out=d)
