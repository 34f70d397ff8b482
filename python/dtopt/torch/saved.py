# SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
"""Parameter groups as they are saved, and how saved ones are matched with live ones."""

import copy
import json
from collections.abc import Mapping, Sequence
from typing import Any

import torch

from dtopt.diagnostics import Error
from dtopt.optimizer.agreement import digest_of
from dtopt.optimizer.checks import rule_name_of
from dtopt.optimizer.state import State

from . import options, state
from .description import named
from .notes import FORMAT
from .options import Group
from .placements import is_dtensor

NOTE_VERSION = 1
_NOT_LOADED = [key for key in options.PLACEMENT if key not in ("params", "param_names")]
_DTYPES = {str(t): t for t in (torch.half, torch.bfloat16, torch.float, torch.double)}

Symbols = Mapping[torch.Tensor, str]
"""What a checkpoint calls each trained parameter."""


def portable(group: Group) -> Group:
    """A copy of the group's options, without its tensors and process group."""
    # torch.distributed.checkpoint expects each key that the live group has.
    saved = group | {"params": None, "process_group": None, "rule": rule_name_of(group)}
    if any(map(is_dtensor, group["params"])):
        saved |= _for_sharded(group)
    return copy.deepcopy(saved)


def _for_sharded(group: Group) -> Group:
    """torch.distributed.checkpoint gathers no dtype, and wants each key in its file.

    A stock optimizer's file lacks dtopt's own. An empty dict is not looked for.
    """
    overrides: Group = {key: {} for key in _NOT_LOADED if key in group}
    if group["rule"] in ("adamw", "sgd"):
        overrides["rule"] = {}
    if isinstance(dtype := group.get("iteration_dtype"), torch.dtype):
        overrides["iteration_dtype"] = str(dtype)
    return overrides


def with_options(group: Group, saved: Mapping[str, Any], what: str) -> Group:
    """The group as it would be after loading `saved`, which is checked."""
    # A rule of the user's may take a stock optimizer's state, if that fits.
    stock = _stock_rule(saved) if isinstance(group["rule"], str) else None
    rule = saved.get("rule") or stock or rule_name_of(group)
    if rule != rule_name_of(group):
        raise Error(f"{what} was saved with {rule}, and now has {rule_name_of(group)}")
    taken = {k: v for k, v in saved.items() if k not in (*options.PLACEMENT, "rule")}
    loaded = group | copy.deepcopy(taken)
    if dtype := _DTYPES.get(taken.get("iteration_dtype", "")):
        loaded["iteration_dtype"] = dtype
    if "momentum" not in options.defaults_of(group["rule"]) and "momentum" not in saved:
        loaded.pop("momentum", None)
    options.settings_of(loaded)
    options.attributes_of(loaded)
    return loaded


def _stock_rule(saved: Mapping[str, Any]) -> str | None:
    marks = {"ns_steps": "muon", "amsgrad": "adamw", "dampening": "sgd"}
    marks["beta2_decay"] = "adafactor"
    return next((rule for key, rule in marks.items() if key in saved), None)


def check_states(groups: Sequence[Group], states: Mapping[torch.Tensor, State]) -> None:
    for group, pairs in zip(groups, named(groups), strict=True):
        for name, param in pairs:
            state.check(name, param, group, states.get(param, {}))


def match(
    groups: Sequence[Group], saved: Mapping[str, Any]
) -> tuple[list[Group], dict[torch.Tensor, State]]:
    """Reads a state_dict: by name if both sides have names, else by position."""
    if not {"state", "param_groups"} <= saved.keys():
        raise Error(
            "this is not an optimizer's state_dict: it lacks state or param_groups"
        )
    theirs = saved["param_groups"]
    by_name = all(
        "param_names" in group for group in (*groups, *theirs) if group["params"]
    )
    found = {
        name if by_name else (number, place): (group, key)
        for number, group in enumerate(theirs)
        for place, (key, name) in enumerate(
            zip(group["params"], group.get("param_names", group["params"]), strict=True)
        )
    }
    loaded, states = [], {}
    for number, (group, pairs) in enumerate(zip(groups, named(groups), strict=True)):
        sources = []
        for place, (name, param) in enumerate(pairs):
            if (key := name if by_name else (number, place)) not in found:
                raise Error(f"the state_dict has nothing for {name!r}")
            source, entry = found.pop(key)
            sources.append(source)
            states[param] = state.with_count(saved["state"].get(entry, {}), source)
        loaded.append(join_options(group, sources))
    for key in found:
        what = repr(key) if by_name else f"parameter {key[1]} of group {key[0]}"
        raise Error(f"the state_dict has {what}, which this optimizer has not")
    check_states(loaded, states)
    return loaded, states


def join_options(group: Group, sources: Sequence[Mapping[str, Any]]) -> Group:
    """`sources` has the saved group of each parameter, and they must agree."""
    what = f"the group of {next(iter(group.get('param_names', ())), 'a parameter')!r}"
    distinct = {id(source): source for source in sources}.values()
    first, *others = [with_options(group, source, what) for source in distinct] or [
        group
    ]
    for other in others:
        if _settings_and_form(other) != _settings_and_form(first):
            raise Error(f"{what} joins parameters that were saved with other settings")
    return first | _join_splits(group, [first, *others])


def _settings_and_form(group: Group) -> object:
    return options.settings_of(group), options.attributes_of(group), group["maximize"]


def _join_splits(group: Group, loaded: Sequence[Group]) -> Group:
    """A `split` by name may have been saved with groups that were divided otherwise."""
    by_name = [other for other in loaded if isinstance(other.get("split"), Mapping)]
    if not by_name or "param_names" not in group:
        return {}
    names = set(group["param_names"])
    own = [other for other in by_name if names & other["split"].keys()]
    split = {n: s for other in own for n, s in other["split"].items() if n in names}
    joined: Group = {"split": split}
    for key in "split_dim", "split_join":
        values = {other.get(key, 0) for other in own}
        joined[key] = values.pop() if len(values) == 1 else group.get(key, 0)
    return joined


def to_note(group: Group) -> str:
    """The group's options as JSON. A key of the user's that JSON lacks is left out."""
    kept = {}
    for key, value in (group | {"rule": rule_name_of(group)}).items():
        if key not in (*options.PLACEMENT, "iteration_dtype"):
            plain = value.tolist() if hasattr(value, "tolist") else value
            try:
                kept[str(key)] = json.loads(json.dumps(plain, default=float))
            except (TypeError, ValueError):
                continue
    return json.dumps({"version": NOTE_VERSION, "options": kept})


def from_note(note: str, group: Group) -> Group:
    content = json.loads(note)
    if content["version"] > NOTE_VERSION:
        raise Error(
            f"a later dtopt saved these options, as version {content['version']}"
        )
    return {
        key: tuple(value)
        if isinstance(value, list) and isinstance(group.get(key), tuple)
        else value
        for key, value in content["options"].items()
    }


def _keys(group: Group, symbols: Symbols) -> list[str]:
    return [FORMAT.trained + symbols[p] for p in group["params"] if p in symbols]


def to_notes(groups: Sequence[Group], symbols: Symbols) -> dict[str, str]:
    """A later job may group otherwise, so each parameter points to its options."""
    notes = {}
    for group in groups:
        note = to_note(group)
        notes[key := f"torch options {digest_of(note)}"] = note
        notes |= dict.fromkeys(_keys(group, symbols), key)
    return notes


def from_notes(
    notes: Mapping[str, str], groups: Sequence[Group], symbols: Symbols
) -> list[Group]:
    """Each group as its parameters were saved, if PyTorch saved them."""
    loaded = []
    for group in groups:
        keys = set(map(notes.get, _keys(group, symbols)))
        sources = [from_note(notes[key], group) for key in sorted(filter(None, keys))]
        loaded.append(join_options(group, sources))
    return loaded


def take_options(groups: Sequence[Group], loaded: Sequence[Group]) -> None:
    for group, given in zip(groups, loaded, strict=True):
        taken = dict(given)
        group.clear()
        group.update(taken)
