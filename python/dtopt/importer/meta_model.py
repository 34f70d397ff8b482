# SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
"""Has transformers build a config's model on the meta device, and reads that."""

import copy
import itertools
import logging
import os
import re
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any
from unittest import mock

import torch
from huggingface_hub import constants
from torch.nn.modules.module import (
    register_module_module_registration_hook,
    register_module_parameter_registration_hook,
)
from transformers import PreTrainedConfig

from dtopt.importer.architectures import choose_classes
from dtopt.importer.config import (
    MAIN_SIZES,
    OTHER_WAYS,
    Config,
    Key,
    is_size,
    sections,
)
from dtopt.importer.model import Model
from dtopt.importer.torch_module import read_module
from dtopt.inputs import InputError

_MAX_MODULES = 2**17
# These change no parameter that is trained, and can name code to fetch and run.
_IGNORED = re.compile(
    r"auto_map|custom_pipelines|quantization_config|_?(attn|experts)_implementation.*"
)
_WIDTHS = (*MAIN_SIZES, "intermediate_size", "num_key_value_heads")


def read_config(config: Config) -> Model:
    with _offline(), _quiet():
        try:
            module, notes = _build(config)
        except InputError:
            raise
        except Exception as problem:
            # Each family raises what it likes.
            raise _explain(config, problem) from None
    try:
        model = read_module(module, config.location)
    except InputError as problem:
        raise InputError(problem.message, config.path) from None
    model.source, model.files, model.notes = (
        os.fspath(config.path),
        [config.path],
        notes,
    )
    return model


def _build(config: Config) -> tuple[Any, list[str]]:
    settings_class, model_class = choose_classes(config)
    values = PreTrainedConfig._decode_special_floats(copy.deepcopy(config.values))
    for _, section in sections(values):
        for key in list(filter(_IGNORED.fullmatch, section)):
            del section[key]
    values["model_type"] = settings_class.model_type
    settings = settings_class.from_dict(values)
    parts = list(_parts(settings, config.values))
    for at, part, given in parts:
        _check(config, at, part, given)
    notes = [f"Built as transformers' {model_class.__name__}.", *_notes(config, parts)]
    dtype = settings.dtype
    if not isinstance(settings, model_class.config_class):
        # The class is for one tower, as Llama 4's for text is.
        towers = (p for _, p, _ in parts if isinstance(p, model_class.config_class))
        settings = next(towers, settings)
    with _on_meta(), _few_modules(config):
        return model_class._from_config(settings, dtype=dtype or settings.dtype), notes


_Part = tuple[Key, Any, dict[str, Any]]


def _parts(settings: Any, given: object, at: Key = ()) -> Iterator[_Part]:  # noqa: ANN401
    """Each config that transformers has made, with what the file says of it."""
    given = given if isinstance(given, dict) else {}
    yield at, settings, given
    for name, part in vars(settings).items():
        if isinstance(part, PreTrainedConfig):
            yield from _parts(part, given.get(name), (*at, name))


def _check(config: Config, at: Key, part: Any, given: dict[str, Any]) -> None:  # noqa: ANN401
    """For what transformers passes over in silence."""
    known = vars(part).keys() | part.attribute_map.keys()
    for name in given:
        meant = name.strip().lower()
        if meant not in given and meant in known and not hasattr(type(part), name):
            raise config.error((*at, name), f"must be spelled {meant!r}")
    for synonym, name in part.attribute_map.items():
        both = given.get(synonym), given.get(name)
        if synonym in MAIN_SIZES and None not in both and both[0] != both[1]:
            problem = f"means the same as {name}, but differs from it"
            raise config.error((*at, synonym), problem)
    # DeepSeek's own code heeds it.
    is_deepseek = part.model_type in ("deepseek_v2", "deepseek_v3")
    if is_deepseek and given.get("moe_layer_freq") not in (None, 1):
        problem = f"must be 1, since transformers ignores it. {OTHER_WAYS}"
        raise config.error((*at, "moe_layer_freq"), problem)


def _notes(config: Config, parts: list[_Part]) -> Iterator[str]:
    keys = {key for _, part in sections(config.values) for key in part if part[key]}
    if "auto_map" in keys:
        yield "auto_map is ignored: the repository's own code is never run."
    if "quantization_config" in keys:
        yield "quantization_config is ignored: weights are trained unquantized."
    if "num_nextn_predict_layers" in keys:
        yield "Multi-token prediction layers are left out, unless that class has them."
    stated = {*config.values}
    defaults = [
        f"{'.'.join((*at, name))} = {value}"
        for at, part, given in parts
        for name, value in vars(part).items()
        if type(value) is int
        and (name in _WIDTHS or name.endswith("_experts"))
        and name not in {part.attribute_map.get(key, key) for key in given or stated}
    ]
    if all(part.dtype is None for _, part, _ in parts):
        defaults.append("dtype = float32")
    if defaults:
        yield f"Not given, and so chosen by transformers: {', '.join(defaults)}."


def _explain(config: Config, problem: Exception) -> InputError:
    """Points at the first key that the message names, or else at an unlikely size."""
    reason = " ".join(str(problem).split()) or type(problem).__name__
    if type(problem).__name__ == "OfflineModeIsEnabled":
        reason = "it refers to a model on the Hub, and dtopt fetches nothing"
    elif isinstance(problem, KeyError):
        reason = f"{reason} is unknown or missing"
    given = [
        ((*at, name), value)
        for at, section in sections(config.values)
        for name, value in section.items()
    ]
    words = re.findall(r"['`](\w+)['`]|(\w+_\w+)", reason)
    for word in map("".join, words):
        keys = [(k, v) for k, v in given if word in (k[-1], v)]
        # Towers have keys of the same name.
        keys = [(k, v) for k, v in keys if repr(v) in reason] or keys
        if len(keys) == 1:
            return config.error(keys[0][0], f"is refused by transformers: {reason}")
    message = f"transformers cannot build this model: {reason}"
    if isinstance(problem, (RuntimeError, ZeroDivisionError)):
        for key, value in given:
            is_shown = is_size(key[-1]) and type(value) is int and value < 1
            if is_shown and str(value) in (re.findall(r"-\d+", reason) or ["0"]):
                return config.error(key, f"is {value}, and {message}")
    if isinstance(problem, (TypeError, AttributeError)):
        nulls = [".".join(k) for k, v in given if v is None and is_size(k[-1])]
        message += f". These sizes are null: {', '.join(nulls)}" if nulls else ""
    return InputError(message, config.path)


@contextmanager
def _offline() -> Iterator[None]:
    """Some families ask the Hub for a backbone's config, or load kernels from it."""
    with (
        mock.patch.object(constants, "HF_HUB_OFFLINE", True),
        mock.patch.dict(os.environ, USE_HUB_KERNELS="NO", KERNELS_CACHE=os.devnull),
    ):
        yield


@contextmanager
def _quiet() -> Iterator[None]:
    """Its warnings are about running the model."""
    with warnings.catch_warnings(), ExitStack() as undo:
        warnings.simplefilter("ignore")
        undo.callback(logging.disable, logging.root.manager.disable)
        logging.disable()
        yield


@contextmanager
def _on_meta() -> Iterator[None]:
    """XLNet's `torch.FloatTensor` does not heed the default device."""

    def move(_: object, __: str, weight: torch.Tensor) -> torch.Tensor:
        if weight.is_meta:
            return weight
        return torch.nn.Parameter(weight.to("meta"), weight.requires_grad)

    with torch.device("meta"), register_module_parameter_registration_hook(move):
        yield


@contextmanager
def _few_modules(config: Config) -> Iterator[None]:
    """Counts, since any key may multiply the layers."""
    made = itertools.count(1)

    def count(*_: object) -> None:
        if next(made) > _MAX_MODULES:
            message = f"its model has more than {_MAX_MODULES:,} modules"
            raise InputError(f"{message}; check its numbers of layers", config.path)

    with register_module_module_registration_hook(count):
        yield
