# SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
"""Finds a model's parameters among the tensors of a checkpoint."""

import os
import re
from collections import defaultdict
from dataclasses import replace
from pathlib import Path, PurePosixPath

from dtopt import Location
from dtopt.importer.config import Config
from dtopt.importer.model import PACKING_TYPES, Model, Tensor
from dtopt.importer.roles import Role, classify, layer_of
from dtopt.importer.safetensors import Header, read_header
from dtopt.importer.wrappers import find_adapters
from dtopt.inputs import InputError
from dtopt.support import progress

_BUFFER = re.compile(
    r"(.*\.)?(inv_freq|freqs_cis|(cos|sin)_cached|masked_bias|causal_mask|attn_mask"
    r"|running_mean|running_var|e_score_correction_bias|expert_bias|_extra_state)"
)
_SCALE = re.compile(
    r".*[._](weight|input|output|activation|act|kv|k|v|q)_(global_)?"
    r"(scale(_inv|_2|_ub)?|zero_point|format|shape)|.*_proj_scale(s|_inv)?|.*\.SCB"
)
_PACKED = re.compile(r".*(\.qweight|\.weight_packed|_proj_blocks)")
# bitsandbytes keeps these below a packed weight's own name.
_BELOW_PACKED = re.compile(r"(.*)\.((nested_)?(absmax|quant_map)|quant_state\..*)")
_INPUT_SIDE = re.compile(
    r"emb|wte|wpe|stem|cls_token|(ln|layernorm)_pre|pre_layrnorm"
    r"|^(conv|bn)1\.|^shared\."
)
_SHARD = re.compile(r"(.*)-\d{5}-of-(\d{5})\.safetensors")
# Not `XLMRobertaModel`, nor `InternLM2ForSequenceClassification`.
_PREDICTS_TOKENS = re.compile(r"For\w*(LM|Generation)\b|LMHead|DoubleHeads")
_CLASSIFIER = re.compile(r"(^|\.)(classifier|classification_head|score|qa_outputs)\.")
_NOT_STORED_HEAD = "lm_head.weight"


def read_index(index: Config) -> Model:
    path, files = index.path, index.values["weight_map"]
    if not isinstance(files, dict):
        raise index.error("weight_map", "must map tensors to files")
    for name, file in files.items():
        parts = PurePosixPath(file).parts if isinstance(file, str) else ()
        if not parts or parts[0][0] == "/" or ".." in parts or "\0" in file:
            message = f"{file!r} is not a file in the index's folder"
            raise InputError(message, path, *index.places["weight_map", name])
    shards = {file: path.parent / file for file in sorted(set(files.values()))}
    # Several paths may name one file.
    paths = list(dict.fromkeys(shards.values()))
    headers = dict(zip(paths, _read_headers(paths, path), strict=True))
    tensors = []
    for name, file in files.items():
        place = index.places["weight_map", name]
        stored = headers[shards[file]].tensors.get(name)
        if stored is None:
            raise InputError(f"{name!r} is not in {file}", path, *place)
        location = Location(os.fspath(path), *place)
        tensors.append(replace(stored, location=location))
    model = _build_model(path, tensors, [*headers.values()], [path, *paths])
    names = {name for header in headers.values() for name in header.tensors}
    for name in sorted(names - files.keys()):
        model.notes.append(f"{name} is stored, but not in the index; it is left out.")
    return model


def read_files(paths: list[Path], source: Path) -> Model:
    """One file, or all those of a folder that has no index."""
    headers = _read_headers(paths, source)
    file_of: dict[str, Path] = {}
    for path, header in zip(paths, headers, strict=True):
        for name in header.tensors:
            if file_of.setdefault(name, path) != path:
                message = (
                    f"{name!r} is in {file_of[name].name} too; name the file to use"
                )
                raise InputError(message, path)
    tensors = [tensor for header in headers for tensor in header.tensors.values()]
    shard = _SHARD.fullmatch(paths[0].name)
    if shard and int(shard[2]) > len(paths):
        message = f"this is {len(paths)} of the model's {int(shard[2])} files"
        raise InputError(f"{message}; give its index or its config.json", source)
    return _build_model(source, tensors, headers, paths)


def _read_headers(paths: list[Path], source: Path) -> list[Header]:
    if missing := [path.name for path in paths if not path.exists()]:
        others = f" and {len(missing) - 1} more" if len(missing) > 1 else ""
        raise InputError(
            f"cannot find {missing[0]}{others}. Only the files' headers have the "
            "shapes; without them, import the model's config.json",
            source,
        )
    headers = []
    with progress.task("reading headers", len(paths)) as task:
        for path in paths:
            headers.append(read_header(path))
            task.update()
    return headers


def _build_model(
    source: Path, tensors: list[Tensor], headers: list[Header], files: list[Path]
) -> Model:
    model = Model(os.fspath(source), sorted(tensors, key=_forward_order), files=files)
    beside = files[0].with_name("config.json")
    if beside.is_file():
        model.config = Config.read(beside).values
        model.files = [*files, beside]
    _find_packed(model)
    _leave_out(model)
    # safetensors' save_model stores one name of a tied weight, and lists the others.
    aliases = defaultdict(list)
    for header in headers:
        for name, kept in header.metadata.items():
            aliases[kept].append(name)
    model.tensors = [
        replace(t, aliases=tuple(aliases[t.name])) if t.name in aliases else t
        for t in model.tensors
    ]
    _tie_head(model)
    return model


def _forward_order(tensor: Tensor) -> tuple[int, str]:
    """Headers are sorted by type and name, which says nothing of the model."""
    name = re.sub(r"\d+", lambda number: number[0].zfill(20), tensor.name)
    if layer_of(tensor.name):
        return 1 if re.search("encoder|vision|visual", name) else 2, name
    is_input = _INPUT_SIDE.search(tensor.name) and "embed_out" not in name
    return 0 if is_input else 3, name


def _is_weight(tensor: Tensor) -> bool:
    return tensor.name.endswith(("weight", "_proj"))


def _find_packed(model: Model) -> None:
    """bitsandbytes may store its bytes as floats, so names count as well as types."""
    names = {t.name for t in model.tensors}
    below = filter(None, map(_BELOW_PACKED.fullmatch, names))
    owners = {found[0]: found[1] for found in below if found[1] in names}
    packed = {*owners.values(), *filter(_PACKED.fullmatch, names)}
    for index, tensor in enumerate(model.tensors):
        name = tensor.name
        if name in packed or (_is_weight(tensor) and tensor.dtype in PACKING_TYPES):
            model.tensors[index] = replace(tensor, is_packed=True)
        # GPTQ and AWQ have float `scales` beside each `qweight`.
        elif name in owners or name.removesuffix("scales") + "qweight" in packed:
            model.left_out[name] = "quantization scale"


def _leave_out(model: Model) -> None:
    predictors = {layer_of(t.name) for t in model.tensors if ".eh_proj." in t.name}
    predictors.discard(None)
    for tensor in model.tensors:
        name, is_float = tensor.name, tensor.dtype.startswith(("f", "bf"))
        is_quantized = tensor.is_packed or (_is_weight(tensor) and tensor.dtype == "i8")
        if name in model.left_out:
            continue
        if name.startswith("mtp.") or layer_of(name) in predictors:
            model.left_out[name] = "multi-token prediction"
        elif _SCALE.fullmatch(name):
            model.left_out[name] = "quantization scale"
        elif _BUFFER.fullmatch(name):
            model.left_out[name] = "buffer"
        elif name.endswith(".bias") and len(tensor.shape) == 4:
            model.left_out[name] = "attention mask"
        elif not is_float and not is_quantized:
            model.left_out[name] = "no floats"


def _tie_head(model: Model) -> None:
    """Hugging Face stores a tied head not at all, or as a copy."""
    kept = [t for t in model.tensors if t.name not in model.left_out]
    adapters = find_adapters(t.name for t in kept)
    kept = [t for t in kept if t.name not in adapters]
    roles = classify(kept)
    tables = [t for t in kept if roles[t.name] is Role.EMBEDDING and len(t.shape) == 2]
    table = max(tables, key=lambda t: t.shape[0], default=None)
    is_tied = model.config.get("tie_word_embeddings")
    if table is None or table.aliases or is_tied is False:
        return
    heads = [t for t in kept if roles[t.name] is Role.HEAD]
    copies = [head for head in heads if head.shape == table.shape]
    if classes := model.config.get("architectures"):
        has_head = _PREDICTS_TOKENS.search(str(classes)) is not None
    else:
        has_head = not any(_CLASSIFIER.search(t.name) for t in kept)
    if copies and is_tied:
        model.tensors.remove(copies[0])
        head = copies[0].name
    elif not heads and has_head:
        head = _NOT_STORED_HEAD
        model.guessed_tie = None if is_tied else table.name
    else:
        return
    model.tensors[model.tensors.index(table)] = replace(table, aliases=(head,))
