# SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
"""Tells the kinds of model apart, by content where there is any."""

import os
from pathlib import Path

from dtopt.importer.checkpoint import read_files, read_index
from dtopt.importer.config import OTHER_WAYS, Config
from dtopt.importer.families import tensors_of
from dtopt.importer.model import Model
from dtopt.importer.presets import PRESETS
from dtopt.importer.safetensors import read_head, starts_like_safetensors
from dtopt.importer.torch_module import TorchModule, read_module
from dtopt.inputs import InputError, StrPath, reading


def read_preset(name: str) -> Model:
    return Model(name, tensors_of(PRESETS[name]), dict(PRESETS[name]))


def read_model(source: StrPath | TorchModule) -> Model:
    if isinstance(source, TorchModule):
        return read_module(source)
    path = Path(source)
    with reading(path):
        if path.is_dir():
            return _read_folder(path)
        if path.exists():
            return _read_file(path)
    if (name := os.fspath(source).lower()) in PRESETS:
        return read_preset(name)
    known = ", ".join(PRESETS)
    raise InputError(f"no such file or folder, and none of the models {known}", path)


def _read_file(path: Path) -> Model:
    is_named_so = path.suffix.lower() == ".safetensors"
    if is_named_so or starts_like_safetensors(read_head(path)):
        return read_files([path], path)
    config = Config.read(path)
    return read_index(config) if "weight_map" in config.values else _read_config(config)


def _read_config(config: Config) -> Model:
    given = {key.strip().lower(): key for key in config.values}
    for key in "model_type", "architectures", "dtype", "torch_dtype":
        if key in given and key not in config.values:
            raise config.error(given[key], f"must be spelled {key!r}")
    if not config.values.get("model_type") and not config.values.get("architectures"):
        message = (
            "it has no model_type or weight_map, so it is not a config.json or index"
        )
        raise InputError(message, config.path)
    config.check()
    try:
        # It takes seconds to load, and nothing else needs it.
        from dtopt.importer.meta_model import read_config
    except ImportError as problem:
        raise InputError(
            f"a config needs transformers 5 and PyTorch ({problem}): pip install "
            f"torch 'transformers>=5.27'. {OTHER_WAYS}",
            config.path,
        ) from None
    return read_config(config)


def _read_folder(folder: Path) -> Model:
    """Headers say more than a config does, so they come first."""
    files = {path.name.lower(): path for path in sorted(folder.iterdir())}

    def ending(suffix: str) -> list[Path]:
        # macOS leaves a hidden twin beside each file on a foreign disk.
        found = [p for n, p in files.items() if n.endswith(suffix) and n[0] != "."]
        return [p for p in found if p.name.lower() == "model" + suffix] or found

    shards, indexes = ending(".safetensors"), ending(".safetensors.index.json")
    if "config.json" in files and not shards:
        return _read_file(files["config.json"])
    if len(indexes) > 1:
        names = " and ".join(path.name for path in indexes)
        raise InputError(f"it holds {names}; name the one to use", folder)
    if indexes:
        return _read_file(indexes[0])
    if shards:
        return read_files(shards, shards[0] if len(shards) == 1 else folder)
    raise InputError("it holds no safetensors file, index or config.json", folder)
