# SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
"""PyTorch's tensors and modules, for the protocol `optimizer.framework.Framework`."""

import re
from collections.abc import Collection, Container, Iterator, Sequence
from typing import Any

import torch
from numpy.typing import NDArray
from torch import nn
from torch.nn.parallel import DistributedDataParallel

from dtopt.optimizer.memory import Span, span_with

from .checksums import as_bytes
from .checksums import checksums as checksums
from .placements import is_dtensor, layout_of
from .placements import local_of as local_of
from .placements import whole_of as whole_of
from .wrappers import find_wrapped as find_wrapped

TENSOR, WRAPPER = torch.Tensor, "DistributedDataParallel"
HOW_TO_CLIP = "the optimizer's clip_grad_norm_() or max_grad_norm"
HOW_TO_KEEP_LOCAL = "list it in the model's _ddp_params_and_buffers_to_ignore"
BROADCASTS_BUFFERS = COUNTS_ALIASES = True

_IN_NUMPY = (torch.float16, torch.float32, torch.float64)

from_dlpack, from_numpy = torch.from_dlpack, torch.from_numpy
bump_versions = torch.autograd.graph.increment_version


def to_numpy(tensor: torch.Tensor) -> NDArray[Any]:
    raw = as_bytes(tensor).cpu()
    if tensor.dtype == torch.bfloat16:
        raw = raw.view(torch.uint16)
    array: NDArray[Any] = (
        raw.view(tensor.dtype) if tensor.dtype in _IN_NUMPY else raw
    ).numpy()
    return array


def copy_to_cpu(tensor: torch.Tensor, dtype: object = None) -> torch.Tensor:
    return tensor.detach().to("cpu", dtype, copy=True)


def write(target: torch.Tensor, value: torch.Tensor) -> None:
    if is_dtensor(target):
        target, value = (
            local_of(target),
            value[layout_of("", target).box_in(value.shape)],
        )
    target.data.copy_(value.data)


def write_all(targets: Sequence[torch.Tensor], values: Sequence[torch.Tensor]) -> None:
    if targets:
        torch._foreach_copy_([t.data for t in targets], [v.data for v in values])


def move(param: torch.Tensor, target: torch.Tensor) -> torch.Tensor:
    old, param.data = param.data, target
    return old


def find_aliased(params: Collection[torch.Tensor]) -> set[torch.Tensor]:
    return set(filter(_is_aliased, params))


def _is_aliased(param: torch.Tensor) -> bool:
    storage = param.untyped_storage()
    # The parameter and `storage` are two users.
    users = torch._C._storage_Use_Count(storage._cdata)
    return bool(users > 2 or (param.is_cpu and storage.is_shared()))


def merge_writes(master: torch.Tensor, value: torch.Tensor) -> torch.Tensor:
    is_kept = master.to(value.dtype) == value
    return master if is_kept.all() else torch.where(is_kept, master, value)


def metadata_of(tensor: torch.Tensor) -> object:
    return tensor.dtype, tensor.shape, tensor.device, getattr(tensor, "placements", ())


def span_of(tensor: torch.Tensor) -> Span:
    local = local_of(tensor)
    return span_with(local, local.stride())


def version_of(tensor: torch.Tensor) -> int:
    return 0 if tensor.is_inference() else int(tensor._version)


def requires_grad(tensor: torch.Tensor) -> bool:
    return bool(tensor.requires_grad)


def is_plain(tensor: torch.Tensor) -> bool:
    if nn.parameter.is_lazy(tensor) or tensor.is_meta:
        return False
    is_dense = tensor.layout == torch.strided and not tensor.is_quantized
    return is_dense and type(tensor.data) is torch.Tensor


def unwrap(model: nn.Module) -> nn.Module:
    if isinstance(model, DistributedDataParallel):
        return unwrap(model.module)
    inner = model._modules.get("_orig_mod")
    return model if inner is None else unwrap(inner)


def without_compile(path: str) -> str:
    return re.sub(r"(^|\.)_orig_mod\b", "", path).lstrip(".")


def named_layers(model: nn.Module) -> Iterator[tuple[str, nn.Module]]:
    return ((without_compile(path), layer) for path, layer in model.named_modules())


def unsaved_buffers(layer: nn.Module) -> Container[str]:
    keys: set[str] = layer._non_persistent_buffers_set
    return keys
