# SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
"""Gives each parameter of a Muon group to Muon or AdamW, as Paddle's Muon does."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import paddle

from dtopt.ir.rule import LIKE_MUON

from .formulas import is_input_major
from .options import INNER_ADAMW, OF_ROUTING, Group
from .slices import Slicing, find_slicings
from .split_inference import SplitFinder, SplitFunction


@dataclass
class MuonParamInfo:
    """An entry of `muon_param_info_map`. Paddle's own class serves as well."""

    use_muon: bool = True
    use_hyperball: bool = False
    split_concat_func: SplitFunction | None = None


def routes_of(
    group: Group, pairs: Sequence[tuple[str, paddle.Tensor]]
) -> Iterator[Group | None]:
    """For each parameter, the keys that take the place of the group's.

    They are None unless the group has AdamW inside.
    """
    is_routed = group["rule"] in LIKE_MUON and any(
        group[key] is not None for key in OF_ROUTING
    )
    finder = SplitFinder()
    slicings = find_slicings({p: name for name, p in pairs if is_routed})
    for name, param in pairs:
        slicing = slicings.get(param)
        yield _route(name, param, group, finder, slicing) if is_routed else None


def keys_of(group: Group, route: Group) -> Group:
    # Paddle's Muon does not heed the factor of a ParamAttr.
    keys = {"learning_rate": 1.0, **group, **route}
    for key, default in INNER_ADAMW.items() if keys["rule"] == "adamw" else ():
        given = group[f"adam_{key}"]
        keys[key] = default if given is None else given
    return keys


def _route(
    name: str,
    param: paddle.Tensor,
    group: Group,
    finder: SplitFinder,
    slicing: Slicing | None,
) -> Group:
    info = _info_of(name, param, group)
    has_hyperball = getattr(info, "use_hyperball", False)
    route: Group = {"hyperball": True} if has_hyperball else {}
    if not info.use_muon:
        route = {"rule": "adamw", "amsgrad": False, "hyperball": False, "split": None}
        if not has_hyperball:
            return route
        if param.ndim > 3:
            raise ValueError(
                f"{name!r} has use_hyperball and the shape {param.shape}, for which "
                "Paddle keeps a norm for each kernel of the last two dimensions. For "
                "one norm, give it a group of its own with hyperball=True"
            )
        route["use_hyperball"] = True
    function = getattr(info, "split_concat_func", None)
    seen = tuple(getattr(param, "original_shape", param.shape))
    if seen != tuple(param.shape):
        is_rows = len(seen) == 3 and (seen[0] * seen[1], seen[2]) == tuple(param.shape)
        # Its split_axis would not tell sliced experts from sliced rows.
        if function or not is_rows or (slicing and slicing.axis == 0):
            raise ValueError(
                f"{name!r} has the shape {param.shape}, and the original_shape "
                f"{list(seen)}; keep the parameter in that shape"
            )
        route |= {"split": seen[1], "split_dim": 0, "split_join": False}
    if function:
        cut = (
            finder.find_sliced(name, function, seen, slicing)
            if slicing
            else finder.find(name, function, seen)
        )
        route |= {"split": cut.split, "split_dim": cut.dim, "split_join": cut.join}
        route["input_major"] = is_input_major(group, param) != cut.is_transposed
    return route


def _info_of(name: str, param: paddle.Tensor, group: Group) -> MuonParamInfo:
    infos, patterns = group["muon_param_info_map"], group["muon_exclude_patterns"]
    if not isinstance(infos, Mapping | None):
        raise TypeError(f"muon_param_info_map is a dict by param.name, not {infos!r}")
    info: MuonParamInfo | None = (
        infos.get(param.name, infos.get(name)) if infos else None
    )
    if info is not None:
        if not hasattr(info, "use_muon"):
            raise TypeError(
                f"muon_param_info_map has {info!r} for {name!r}, and no MuonParamInfo"
            )
        return info
    if patterns is None:
        if infos is not None and not param.stop_gradient:
            raise ValueError(
                f"muon_param_info_map has nothing for {param.name!r}; add it, or give "
                "muon_exclude_patterns, such as ['embed', 'lm_head']"
            )
        return MuonParamInfo(param.ndim > 1)
    is_excluded = any(
        pattern.lower() in known.lower()
        for pattern in ([patterns] if isinstance(patterns, str) else patterns)
        for known in (name, param.name)
    )
    rank = len(getattr(param, "original_shape", param.shape))
    return MuonParamInfo(rank in (2, 3) and not is_excluded)
