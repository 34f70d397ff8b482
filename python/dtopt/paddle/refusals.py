"""What the optimizer cannot take, each with what to do instead."""

from collections.abc import Mapping

import paddle

from ..diagnostics import Error
from ..optimizer import checks

_FLOATS = (paddle.float16, paddle.bfloat16, paddle.float32, paddle.float64)


def check_tensors(params: Mapping[str, paddle.Tensor], place: paddle.CPUPlace) -> None:
    for name, param in params.items():
        if param.is_dist():
            raise Error(
                f"{name!r} is a distributed tensor of auto-parallel, which syncs its "
                "own gradient; give the optimizer plain tensors, and colors"
            )
        if not param._is_initialized() and param.size:
            raise Error(
                f"{name!r} has no values yet; initialize the model before making the "
                "optimizer"
            )
        if not (param.place.is_cpu_place() or param.place.is_gpu_place()):
            raise Error(
                f"{name!r} is on {param.place}, and not on a CPU or CUDA device"
            )
        if str(param.place) != str(place):
            raise Error(
                f"{name!r} is on {param.place} and the optimizer on {place}; move a "
                "model before making its optimizer"
            )
        if param.dtype not in _FLOATS or not param.is_dense():
            raise Error(f"{name!r} is no dense tensor of 16-, 32- or 64-bit floats")
    checks.check_disjoint({name: p.data_ptr() for name, p in params.items() if p.size})


def check_unwrapped(params: Mapping[str, paddle.Tensor]) -> None:
    checks.check_unwrapped(params, paddle.DataParallel, _params_of)


def _params_of(wrapper: paddle.DataParallel) -> list[paddle.Tensor]:
    return list(wrapper.parameters()) if "_sub_layers" in vars(wrapper) else []


def max_norm_of(clip: paddle.nn.ClipGradByGlobalNorm | None) -> float | None:
    if clip is None:
        return None
    if type(clip) is not paddle.nn.ClipGradByGlobalNorm:
        raise TypeError(
            f"grad_clip must be a paddle.nn.ClipGradByGlobalNorm, not "
            f"{type(clip).__name__}: synced gradients exist only in shards"
        )
    if not clip.clip_norm > 0:
        raise ValueError(f"clip_norm must be positive, and is {clip.clip_norm}")
    return float(clip.clip_norm)
