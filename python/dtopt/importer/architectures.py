# SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
"""Chooses the classes of transformers that a config stands for."""

from functools import cache
from typing import Any

import transformers
from transformers.models.auto import modeling_auto

from dtopt.importer.config import OTHER_WAYS, Config
from dtopt.inputs import InputError

# For a config that names no class. Whole models come before their decoders.
_DEFAULTS = (
    "MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING_NAMES",
    "MODEL_FOR_SEQ_TO_SEQ_CAUSAL_LM_MAPPING_NAMES",
    "MODEL_FOR_SPEECH_SEQ_2_SEQ_MAPPING_NAMES",
    "MODEL_FOR_CAUSAL_LM_MAPPING_NAMES",
    "MODEL_MAPPING_NAMES",
)
_RELEASE = f"transformers {transformers.__version__}"


def choose_classes(config: Config) -> tuple[Any, Any]:
    """The config's class and the model's. Both are transformers' own."""
    given, named = config.values.get("model_type"), _named_class(config)
    family = str(given).strip().lower()
    family = next((f for f in transformers.CONFIG_MAPPING if f.lower() == family), "")
    if not family and named:
        # Kimi K2 has a type of its own, and DeepSeek's class.
        return named.config_class, named
    if not family and given is not None:
        raise _unknown(config, "model_type", given, "Upgrade it")
    if not named and (classes := config.values.get("architectures")):
        advice = "Upgrade it, or remove the key to get the family's usual class"
        raise _unknown(
            config, "architectures", classes[0], advice if family else "Upgrade it"
        )
    settings = transformers.CONFIG_MAPPING[family]
    if not named:
        return settings, _default_class(config, family)
    if _package(settings) not in (_package(named), _package(named.config_class)):
        problem = f"has {named.__name__}, which is not a class of model_type {given!r}"
        raise config.error("architectures", f"{problem}; correct it or remove it")
    return settings, named


def _package(kind: type) -> str:
    return kind.__module__.rpartition(".")[0]


def _folded(name: str) -> str:
    """Publishers' spellings differ: ERNIE's `Ernie4_5_ForCausalLM`, or `LLaMA`."""
    return name.strip().lower().replace("_", "")


@cache
def _exports() -> dict[str, str]:
    return {_folded(name): name for name in dir(transformers) if name[0].isupper()}


def _named_class(config: Config) -> Any:  # noqa: ANN401
    classes = config.values.get("architectures")
    if not classes:
        return None
    if not isinstance(classes, list) or [*map(type, classes)] != [str]:
        raise config.error("architectures", f"must list one class, not {classes!r}")
    name = _exports().get(_folded(classes[0]))
    return _model_class(name) if name else None


def _model_class(name: str) -> Any:  # noqa: ANN401
    kind: Any = getattr(transformers, name, None)
    if getattr(kind, "is_dummy", False):
        # It stands in for a class that needs another package, and says which.
        kind()
    is_model = transformers.PreTrainedModel in getattr(kind, "__mro__", ())
    return kind if is_model and kind.config_class else None


def _default_class(config: Config, family: str) -> Any:  # noqa: ANN401
    for table in _DEFAULTS:
        names = getattr(modeling_auto, table).get(family)
        if names and (kind := _model_class(names if type(names) is str else names[0])):
            return kind
    problem = f"{family!r} has no usual class; name one in architectures"
    raise config.error("model_type", problem)


def _unknown(config: Config, key: str, value: object, advice: str) -> InputError:
    if "auto_map" in config.values:
        advice = f"The repository's own code, in auto_map, is never run. {advice}"
    problem = f"{value!r} is unknown to {_RELEASE}. {advice}. {OTHER_WAYS}"
    return config.error(key, problem)
