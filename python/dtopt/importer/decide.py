# SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
"""Makes every decision about a model, with the user's overrides on top."""

import itertools
import math
import re
from collections.abc import Sequence
from dataclasses import replace

from dtopt.importer import fusion, sharding, slicing, stages
from dtopt.importer.decision import Color, Decision
from dtopt.importer.mesh import DATA_AXES, FSDP_AXES, Mesh
from dtopt.importer.model import ELEMENT_BYTES, FLOAT_TYPES, Model, Tensor
from dtopt.importer.options import Options
from dtopt.importer.roles import Role, belongs_to_experts, classify, leaf_of
from dtopt.importer.rules import LIBRARY
from dtopt.importer.wrappers import find_adapters
from dtopt.inputs import InputError
from dtopt.ir.rule import ELEMENTWISE

# Each rank along tp applies these to its own heads, and so has a part of the gradient.
_PER_HEAD = re.compile(r"[qk]_(layer)?norm|sinks")
_IMAGE_INPUT = re.compile(r"patch_embed|(^|[._])positional_embedding\w*$")


def decide(model: Model, mesh: Mesh, options: Options) -> list[Decision]:
    """Adds to the model's notes what a table of the decisions would not show."""
    tensors = _retie(_choose_tensors(model, options), model, options)
    by_name = decide_updates(model, tensors, options)
    decisions = list(by_name.values())
    model.notes += _choose_types(decisions, options)

    sides = {t.name: slicing.parse_side(o) for o, t in options.each(tensors, "slice")}
    if mesh["tp"] > 1:
        model.notes += slicing.slice_tensors(decisions, sides, mesh["tp"])
        _note_cut_heads(model, mesh["tp"])
    if mesh["ep"] > 1:
        slicing.spread_experts(decisions, mesh["ep"])
    _place_on_stages(by_name, model, mesh["pp"], options)
    for decision in decisions:
        decision.color = _color_of(decision, mesh, options)
    if mesh.shards_fully:
        model.notes += sharding.shard_fully(decisions, mesh)
    return decisions


def decide_updates(
    model: Model, tensors: Sequence[Tensor], options: Options
) -> dict[str, Decision]:
    """All that needs no mesh: role, rule and layout. `param_groups` calls this too."""
    by_name = _assign_roles(tensors, model, options)
    _override_rules(by_name, tensors, options)
    _choose_variants(by_name, options)
    _find_layouts(by_name, model, options)
    return by_name


def _choose_tensors(model: Model, options: Options) -> list[Tensor]:
    for override, tensor in options.each(model.tensors, "skip", "keep"):
        model.left_out.pop(tensor.name, None)
        if override.action == "skip":
            model.left_out[tensor.name] = "--skip"
    tensors = [t for t in model.tensors if t.name not in model.left_out]
    if not tensors:
        raise InputError("it has no parameters", model.source)
    # Their layers' classes do not show that they embed, as a convolution's name does.
    return [
        replace(t, owner="embedding")
        if t.owner in (None, "linear") and _IMAGE_INPUT.search(t.name)
        else t
        for t in tensors
    ]


def _choose_types(decisions: Sequence[Decision], options: Options) -> list[str]:
    """Only frozen tensors stay quantized. Returns notes."""
    widened, notes = [], []
    for decision in decisions:
        tensor = decision.tensor
        if tensor.is_packed and decision.optimizer:
            raise InputError(
                f"{tensor.name!r} is quantized and packed, which hides its shape; "
                "to train it, import the model's config.json, or else --freeze it"
            )
        is_held = tensor.dtype in (FLOAT_TYPES if decision.optimizer else ELEMENT_BYTES)
        is_plain = tensor.dtype in FLOAT_TYPES and not tensor.is_packed
        if not is_held:
            widened.append(tensor.dtype)
        if not is_held or (is_plain and options.dtype):
            decision.tensor = replace(tensor, dtype=options.dtype or "bf16")
    if widened:
        notes.append(
            f"Weights stored as {' or '.join(sorted(set(widened)))} ({len(widened):,}) "
            f"become {options.dtype or 'bf16'}."
        )
    if packed := sum(decision.tensor.is_packed for decision in decisions):
        notes.append(f"Packed weights ({packed:,}) are held and counted as stored.")
    return notes


def _retie(tensors: list[Tensor], model: Model, options: Options) -> list[Tensor]:
    for _, tensor in options.each(list(tensors), "untie"):
        if tensor.aliases and tensor in tensors:
            tensors[tensors.index(tensor)] = replace(tensor, aliases=())
            # A head that no file holds is not a parameter of its own.
            if tensor.name != model.guessed_tie:
                copy = replace(tensor, aliases=(), owner=None)
                tensors += [replace(copy, name=alias) for alias in tensor.aliases]
    for override, tensor in options.each(list(tensors), "tie"):
        kept = next((t for t in tensors if override.value in t.names), None)
        if not kept:
            raise override.error(f"names {override.value!r}, which is not a parameter")
        if kept.shape != tensor.shape:
            shapes = f"{list(tensor.shape)} and {list(kept.shape)}"
            raise override.error(f"would tie the shapes {shapes}")
        if tensor.name not in kept.names:
            aliases = tuple(dict.fromkeys(kept.aliases + tensor.names))
            tensors[tensors.index(kept)] = replace(kept, aliases=aliases)
            tensors = [t for t in tensors if t.name != tensor.name]
    if any(t.name == model.guessed_tie and t.aliases for t in tensors):
        model.notes.append(
            f"No head is stored, so it is taken to be {model.guessed_tie}. If the "
            "model has none, give --untie."
        )
    return tensors


def _assign_roles(
    tensors: Sequence[Tensor], model: Model, options: Options
) -> dict[str, Decision]:
    # Roles are told by shapes in which a linear weight is [out, in].
    roles = classify(
        replace(t, shape=t.shape[::-1])
        if model.input_major and t.owner == "linear"
        else t
        for t in tensors
    )
    overridden = {t.name: o.action for o, t in options.each(tensors, "expert", "dense")}
    by_name, is_for_matrices = {}, options.orthogonalizes(options.name)
    for tensor in tensors:
        role, rule = roles[tensor.name], options.name
        is_expert = belongs_to_experts(tensor) and role is not Role.ROUTER
        if tensor.name in overridden:
            is_expert = overridden[tensor.name] == "expert"
            if role.suits_muon or (is_expert and len(tensor.shape) == 3):
                role = Role.EXPERT if is_expert else Role.MATRIX
        if is_for_matrices and not role.suits_muon:
            rule = "adamw"
        optimizer = rule if tensor.trainable else None
        by_name[tensor.name] = Decision(
            tensor, role, optimizer, tensor.shape, is_expert
        )
    return by_name


def _override_rules(
    by_name: dict[str, Decision], tensors: Sequence[Tensor], options: Options
) -> None:
    for override in options.overrides:
        if override.action not in (*LIBRARY, "train", "freeze"):
            continue
        chosen, rule = override.select(tensors), None
        if override.action != "freeze":
            is_named = override.action == "train"
            rule = options.find_name(
                override.value.strip() if is_named else override.action
            )
        if options.orthogonalizes(rule):
            chosen = [t for t in chosen if len(t.shape) > 1 and t.name[-4:] != "bias"]
            if not chosen:
                raise override.error("matches no matrix")
        for tensor in chosen:
            by_name[tensor.name].optimizer = rule
    used = {decision.optimizer for decision in by_name.values()}
    if used == {None}:
        raise InputError("every parameter is frozen, so there is no step")
    if idle := sorted(set(map(options.find_name, options.rules)) - used):
        raise InputError(f"attributes are set for {idle[0]}, which trains nothing")


def _choose_variants(by_name: dict[str, Decision], options: Options) -> None:
    """Hyperball keeps a weight's norm, so one that starts as zero would never move."""
    adapters = find_adapters(by_name) if options.hyperball else {}
    used = {d.optimizer for d in by_name.values() if d.optimizer}
    elementwise = {
        name
        for name in used
        if options.rule_named(name) in ELEMENTWISE
        and not options.attributes_of(name).get("hyperball")
    }
    for name, decision in by_name.items():
        if not decision.optimizer:
            continue
        if options.hyperball:
            is_hidden = decision.role.suits_muon or options.orthogonalizes(
                decision.optimizer
            )
            starts_as_zero = name in adapters and adapters[name].part == "lora_b"
            decision.hyperball = is_hidden and not starts_as_zero
        decision.sees_matrices = (
            decision.hyperball or decision.optimizer not in elementwise
        )
    if options.hyperball and not any(d.hyperball for d in by_name.values()):
        raise InputError("--hyperball is for hidden matrices, and none is trained")


def _find_layouts(by_name: dict[str, Decision], model: Model, options: Options) -> None:
    decisions = list(by_name.values())
    tensors = [decision.tensor for decision in decisions]
    fusion.find_input_major(decisions, model.input_major)
    for _, tensor in options.each(tensors, "input-major"):
        decision = by_name[tensor.name]
        is_matrix = len(tensor.shape) in (2, 3) and decision.role is not Role.EMBEDDING
        decision.input_major = is_matrix
    rules = {decision.optimizer for decision in decisions}
    orthogonalizing = set(filter(options.orthogonalizes, rules))
    undecided = {d.tensor.name for d in decisions if d.optimizer in orthogonalizing}
    for override in options.overrides:
        if override.action == "split":
            matched = [by_name[tensor.name] for tensor in override.select(tensors)]
            matrices = [
                d
                for d in matched
                if d.optimizer in orthogonalizing
                or (d.role.suits_muon and (d.sees_matrices or options.qk_clip))
            ]
            if not matrices:
                raise override.error("matches no matrix whose rule heeds a split")
            for decision in matrices:
                decision.split = fusion.parse_split(override, decision)
                undecided.discard(decision.tensor.name)
    fusion.find_splits(decisions, model, undecided)


def _note_cut_heads(model: Model, parts: int) -> None:
    # A multimodal model has its heads in its towers' configs.
    configs = [model.config, *model.inner_configs.values()]
    keys = "num_key_value_heads", "num_attention_heads", "n_head"
    for key, config in itertools.product(keys, configs):
        if type(heads := config.get(key)) is int and heads % parts:
            model.notes.append(
                f"tp = {parts} does not divide {key} = {heads}, so slices cut through "
                "heads. If your framework repeats them instead, give --slice."
            )
            return


def _place_on_stages(
    by_name: dict[str, Decision], model: Model, count: int, options: Options
) -> None:
    decisions = stages.in_forward_order(list(by_name.values()))
    layers = stages.find_layers(decisions)
    counts = stages.count_layers(len(layers), count, options.layers_per_stage)
    stages.assign_stages(decisions, layers, counts)
    if count > 1:
        model.notes.append(f"Layers per stage: {','.join(map(str, counts))}.")
    for override, tensor in options.each([d.tensor for d in decisions], "stage"):
        chosen = sorted(set(override.numbers(override.value)))
        if chosen[-1] >= count:
            raise override.error(f"names stage {chosen[-1]}; the last is {count - 1}")
        by_name[tensor.name].stages = tuple(chosen)


def _color_of(decision: Decision, mesh: Mesh, options: Options) -> Color:
    """The divisor makes every gradient the mean over the whole batch."""
    axes, words = set(DATA_AXES), []
    divisor = math.prod(mesh[axis] for axis in DATA_AXES)
    tied = decision.stages if len(decision.stages) > 1 else ()
    if tied:
        axes.add("pp")
        words.append("tied_" + "_".join(map(str, tied)))
    if decision.is_expert:
        axes.remove("ep")
        words.append("experts")
    if mesh["tp"] > 1 and not decision.sliced:
        axes.add("tp")
        leaf = leaf_of(decision.tensor.name)
        is_partial = options.sequence_parallel or _PER_HEAD.fullmatch(leaf)
        words.append("tp_summed" if is_partial else "tp_replicated")
        divisor *= 1 if is_partial else mesh["tp"]
    sync, shard = mesh.along(axes), mesh.along(axes - {"dp_replicate"})
    if mesh.shards_fully:
        shard = mesh.along(axes & set(FSDP_AXES)) if decision.shape else ()
        words += [] if decision.shape else ["scalars"]
    name = "_".join(words) or "dense"
    return Color(name, sync, shard, tied, divisor, mesh.shards_fully)
