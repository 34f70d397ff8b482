# SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
"""What a GradScaler tells a step that it has called."""

import warnings

import torch
from torch.amp.grad_scaler import OptState

from dtopt.diagnostics import Error
from dtopt.optimizer.lifecycle import Scaling

# Only with the scaler itself can `step` make all ranks' scales move together.
warnings.filterwarnings("ignore", "GradScaler is going to stop passing itself")


def report(
    optimizer: object, scaler: torch.amp.GradScaler, is_skipped: bool, device: object
) -> None:
    found = torch.tensor(float(is_skipped), dtype=torch.float32, device=device)
    record = scaler._per_optimizer_states[id(optimizer)]
    record["found_inf_per_device"] = {device: found}


def scaling_of(
    optimizer: torch.optim.Optimizer, scaler: torch.amp.GradScaler | None, ranks: int
) -> Scaling | None:
    if scaler is not None:
        record = scaler._per_optimizer_states[id(optimizer)]
        scale = scaler.get_scale() if record["stage"] is OptState.READY else None
        found = any(map(bool, record["found_inf_per_device"].values()))
        return Scaling(scale, found)
    # It sets these if `step` is wrapped, as by Accelerate.
    if not hasattr(optimizer, "found_inf"):
        return None
    if ranks > 1:
        raise Error(
            "this GradScaler is hidden from the optimizer, so the ranks' scales would "
            "drift apart; wrap the whole model in DistributedDataParallel, and leave "
            "clipping to the trainer"
        )
    scale = optimizer.grad_scale
    return Scaling(scale and float(scale), bool(optimizer.found_inf))
