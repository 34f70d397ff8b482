"""Parameter groups as they are saved, and how saved ones are matched with live ones."""

import copy
import json
from collections.abc import Mapping, Sequence
from typing import Any

import torch

from ..diagnostics import Error
from ..job import Path, read_note
from ..optimizer.agreement import digest_of
from . import options, state
from .options import Group
from .step import Step, named

NOTE_VERSION = 1


def portable(group: Group) -> Group:
    """A copy of the group's options, without tensors' places."""
    hidden = ("params", "process_group")
    return copy.deepcopy({k: v for k, v in group.items() if k not in hidden})


def with_options(group: Group, saved: Mapping[str, Any], what: str) -> Group:
    """The group as it would be after loading `saved`, which is checked."""
    rule = saved.get("rule") or _stock_rule(saved) or group["rule"]
    if rule != group["rule"]:
        raise Error(f"{what} was saved with {rule}, and now has {group['rule']}")
    taken = {k: v for k, v in saved.items() if k not in options.PLACEMENT}
    loaded = group | copy.deepcopy(taken)
    if rule == "adamw" and "betas" in saved and "momentum" not in saved:
        loaded.pop("momentum", None)
    options.settings_of(loaded)
    options.attributes_of(loaded)
    return loaded


def _stock_rule(saved: Mapping[str, Any]) -> str | None:
    marks = {"ns_steps": "muon", "amsgrad": "adamw", "dampening": "sgd"}
    return next((rule for key, rule in marks.items() if key in saved), None)


def check_states(
    groups: Sequence[Group], states: Mapping[torch.Tensor, state.State]
) -> None:
    for group, pairs in zip(groups, named(groups), strict=True):
        keys = ["momentum_buffer"]
        if group["rule"] == "adamw":
            keys = [
                "exp_avg",
                "exp_avg_sq",
                *["max_exp_avg_sq"] * bool(group["amsgrad"]),
            ]
        for name, param in pairs:
            state.check(name, param, keys, states.get(param, {}))


def match(
    groups: Sequence[Group], saved: Mapping[str, Any]
) -> tuple[list[Group], dict[torch.Tensor, state.State]]:
    """Reads a state_dict: by name if both sides have names, else by position."""
    if not {"state", "param_groups"} <= saved.keys():
        raise Error("this is no optimizer's state_dict: it lacks state or param_groups")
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
            states[param] = saved["state"].get(entry, {})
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
        if options.settings_of(other) != options.settings_of(first):
            raise Error(f"{what} joins parameters that were saved with other settings")
    return first


def to_note(group: Group) -> str:
    """The group's options as JSON. A key of the user's that JSON lacks is left out."""
    kept = {}
    for key, value in group.items():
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


def _symbols(group: Group, step: Step) -> list[str]:
    return [step.symbols[param] for param in group["params"] if param in step.symbols]


def to_notes(groups: Sequence[Group], step: Step) -> dict[str, str]:
    """A later job may group otherwise, so each parameter points to its options."""
    notes = {}
    for group in groups:
        note = to_note(group)
        notes[key := f"torch options {digest_of(note)}"] = note
        notes |= {f"torch group of {name}": key for name in _symbols(group, step)}
    return notes


def from_notes(path: Path, groups: Sequence[Group], step: Step) -> list[Group]:
    """Each group as its first and last parameters were saved, if PyTorch saved them."""
    loaded = []
    for group in groups:
        names = _symbols(group, step)
        keys = {read_note(path, f"torch group of {n}") for n in names[:1] + names[-1:]}
        notes = [read_note(path, key) for key in sorted(filter(None, keys))]
        loaded.append(join_options(group, [from_note(n, group) for n in notes if n]))
    return loaded


def frozen_but_saved(path: Path, groups: Sequence[Group]) -> list[torch.Tensor]:
    """They were trained before they were frozen, and their values are in the file."""
    return [
        param
        for pairs in named(groups)
        for name, param in pairs
        if not param.requires_grad and read_note(path, f"torch group of {name}")
    ]
