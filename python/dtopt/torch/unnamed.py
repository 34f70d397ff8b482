# SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
"""Finds parameters without names that are listed in another order than when saved.

A checkpoint knows them by their numbers alone, so it also notes what else tells them
apart: their names in the modules that hold them, and their first and last values.
"""

import gc
import json
import zlib
from collections import defaultdict
from collections.abc import Iterable, Mapping

import torch
from torch import nn

from dtopt.diagnostics import Error
from dtopt.optimizer.replicas import sample_of

from . import framework
from .checksums import as_bytes
from .placements import is_dtensor

_KEY = "torch marks of "

Tags = dict[torch.Tensor, list[str]]


def tag_values(params: Iterable[torch.Tensor]) -> Tags:
    return {param: _tag_value(param) for param in params}


def _tag_value(param: torch.Tensor) -> list[str]:
    if is_dtensor(param):
        return []
    sample = sample_of(framework, param)
    # All zeros or all ones identify no parameter.
    if not sample.any() or sample.eq(1).all():
        return []
    return [f"value {zlib.crc32(as_bytes(sample).numpy()):08x} {list(param.shape)}"]


def _find_names(params: Iterable[torch.Tensor]) -> Tags:
    found: Tags = {param: [] for param in params}
    modules = [
        one
        for one in (gc.get_objects() if found else ())
        if issubclass(type(one), nn.Module) and "_modules" in vars(one)
    ]
    inner = {id(child) for module in modules for child in module._modules.values()}
    for root in (module for module in modules if id(module) not in inner):
        for name, param in nn.Module.named_parameters(root):
            if param in found:
                parts = (p for p in name.split(".") if p not in ("module", "_orig_mod"))
                found[param].append(f"name {'.'.join(parts)}")
    return found


def _all_tags(symbols: Mapping[torch.Tensor, str], first: Tags) -> dict[str, Tags]:
    params = [param for param in symbols if param in first]
    values = {param: first[param] + _tag_value(param) for param in params}
    return {"name": _find_names(params), "value": values}


def to_notes(symbols: Mapping[torch.Tensor, str], first: Tags) -> dict[str, str]:
    """`first` has the tags of the unnamed parameters' first values."""
    names, values = _all_tags(symbols, first).values()
    return {
        _KEY + symbols[param]: json.dumps(sorted({*names[param], *values[param]}))
        for param in names
    }


def check_order(
    notes: Mapping[str, str], symbols: Mapping[torch.Tensor, str], first: Tags
) -> None:
    symbols_by_tag = defaultdict(list)
    for key, note in notes.items():
        for tag in json.loads(note) if key.startswith(_KEY) else ():
            symbols_by_tag[tag].append(key.removeprefix(_KEY))
    names, values = _all_tags(symbols, first if symbols_by_tag else {}).values()
    for param, own_names in names.items():
        by_name, by_value = (
            [symbol for tag in tags for symbol in symbols_by_tag[tag]]
            for tags in (own_names, values[param])
        )
        for saved_as in by_name, by_value:
            if saved_as and symbols[param] not in saved_as:
                known = f" ({own_names[0].removeprefix('name ')})" if own_names else ""
                raise Error(
                    f"{symbols[param]}{known} was saved as {saved_as[0]}, so loading "
                    "would swap values; list the parameters in the order of the save, "
                    "and from then on give their names, as model.named_parameters()"
                )
            if len(set(saved_as)) == 1:
                break
