# SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
"""Paddle's tensors and layers, for the protocol `optimizer.framework.Framework`."""

import gc
import weakref
from collections.abc import Collection, Container, Iterable, Sequence
from typing import Any

import numpy as np
import paddle
from numpy.typing import NDArray

from dtopt import _runtime
from dtopt.importer.live import bare_layers
from dtopt.optimizer.checks import with_subclasses
from dtopt.optimizer.memory import Span, Spans, size_in_bytes, span_with

from . import layers
from .buffers import view_of

TENSOR, WRAPPER = paddle.Tensor, "paddle.DataParallel"
HOW_TO_CLIP = "grad_clip=ClipGradByGlobalNorm(...)"
HOW_TO_KEEP_LOCAL = "set its no_sync to True"
BROADCASTS_BUFFERS = COUNTS_ALIASES = False

_own_views: "weakref.WeakValueDictionary[int, paddle.Tensor]" = (
    weakref.WeakValueDictionary()
)


def from_dlpack(buffer: object) -> paddle.Tensor:
    view = view_of(buffer)
    _own_views[id(view)] = view
    return view


def from_numpy(array: NDArray[Any]) -> paddle.Tensor:
    return paddle.to_tensor(array, place=paddle.CPUPlace())


def to_numpy(tensor: paddle.Tensor) -> NDArray[Any]:
    return np.array(tensor.detach().contiguous().numpy(), order="C", copy=None)


def local_of(tensor: paddle.Tensor) -> paddle.Tensor:
    """A tensor-parallel layer's tensors are plain ones."""
    return tensor


whole_of = local_of


def copy_to_cpu(tensor: paddle.Tensor, dtype: object = None) -> paddle.Tensor:
    value = tensor.detach().astype(dtype or tensor.dtype).contiguous()
    return value._copy_to(paddle.CPUPlace(), True)


def write(target: paddle.Tensor, value: paddle.Tensor) -> None:
    if not target.size:
        return
    value = value.detach().astype(target.dtype).contiguous()
    if not value.place._equals(target.place):
        value = value._copy_to(target.place, True)
    if target.is_contiguous():
        target.detach().copy_(value, True)
    else:
        # Paddle's copies would not heed the strides.
        target.detach()[...] = value


def write_all(
    targets: Sequence[paddle.Tensor], values: Sequence[paddle.Tensor]
) -> None:
    for target, value in zip(targets, values, strict=True):
        write(target, value)


def move(param: paddle.Tensor, target: paddle.Tensor) -> paddle.Tensor:
    """What `detach()` or `.data` has given of the parameter moves along."""
    old = paddle.empty([0], param.dtype)
    old.get_tensor()._share_data_with(param.get_tensor())
    param.get_tensor()._share_data_with(target.get_tensor())
    return old


def find_aliased(params: Collection[paddle.Tensor]) -> set[paddle.Tensor]:
    """Paddle keeps no count of them, so this looks at the tensors that exist."""
    spans = Spans(span_of, params)
    return {
        param
        for tensor in _living_tensors()
        if id(tensor) not in _own_views
        for param in spans.overlapping(tensor)
        if not tensor._is_shared_underline_tensor_with(param)
    }


def _living_tensors() -> set[paddle.Tensor]:
    """The collector tracks neither plain tensors, nor a dict or tuple of only those."""
    kinds, found = set(with_subclasses(paddle.Tensor)), set()
    holders = gc.get_objects()
    while holders:
        held = gc.get_referents(*holders)
        found |= {one for one in held if type(one) in kinds}
        holders = [
            one for one in held if type(one) in (dict, tuple) and not gc.is_tracked(one)
        ]
    return found


def merge_writes(master: paddle.Tensor, value: paddle.Tensor) -> paddle.Tensor:
    wide = value.contiguous().astype(master.dtype)
    is_kept = master.astype(value.dtype).astype(master.dtype) == wide
    return master if is_kept.all() else paddle.where(is_kept, master, wide)


def checksums(tensors: Sequence[paddle.Tensor]) -> list[int]:
    return list(map(_checksum, tensors))


def _checksum(tensor: paddle.Tensor) -> int:
    if tensor.place.is_cpu_place() and tensor.is_contiguous() and tensor.size:
        return _runtime.checksums([tensor.data_ptr()], [size_in_bytes(tensor)])[0]
    array = to_numpy(tensor)
    return _runtime.checksums([array.ctypes.data], [array.nbytes])[0]


def metadata_of(tensor: paddle.Tensor) -> object:
    return tensor.dtype, tuple(tensor.shape), str(tensor.place)


def span_of(tensor: paddle.Tensor) -> Span:
    return span_with(tensor, tensor.strides) if is_plain(tensor) else (0, 0)


def version_of(tensor: paddle.Tensor) -> int:
    return int(tensor.inplace_version)


def bump_versions(tensors: Sequence[paddle.Tensor]) -> None:
    for tensor in tensors:
        tensor._bump_inplace_version()


def requires_grad(tensor: paddle.Tensor) -> bool:
    return not tensor.stop_gradient


def is_plain(tensor: paddle.Tensor) -> bool:
    return bool(tensor._is_initialized() and tensor.is_dense() and not tensor.is_dist())


def named_layers(model: paddle.nn.Layer) -> Iterable[tuple[str, paddle.nn.Layer]]:
    return bare_layers(model.named_sublayers(include_self=True)).items()


def unsaved_buffers(layer: paddle.nn.Layer) -> Container[str]:
    keys: set[str] = layer._non_persistable_buffer_names_set
    return keys


def find_wrapped(params: Collection[paddle.Tensor]) -> set[paddle.Tensor]:
    wrappers = layers.holding(params, paddle.DataParallel)
    return {param for wrapper in wrappers for param in wrapper.parameters()}
