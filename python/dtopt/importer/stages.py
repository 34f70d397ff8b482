# SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
"""Assigns a model's layers to the stages of a pipeline."""

import re
from collections import Counter
from collections.abc import Sequence

from dtopt.importer.decision import Decision
from dtopt.importer.roles import Role, layer_of, names_embedding
from dtopt.inputs import InputError

Layer = tuple[str, int]

# A list of blocks with less than this share of the largest one's elements, such as a
# classifier's, goes with its neighbours.
_LEAST_SHARE = 0.1
_TOWER = re.compile(
    r"vision|visual|audio_(tower|encoder)|(modal|mm)_projector|resampler|connector"
)


def in_forward_order(decisions: Sequence[Decision]) -> list[Decision]:
    """Towers and their projectors feed the language model, wherever they are listed."""
    tables: list[Decision] = []
    towers: list[Decision] = []
    rest: list[Decision] = []
    has_begun = False
    for decision in decisions:
        layer = layer_of(name := decision.tensor.name)
        if _TOWER.search(layer[0] if layer else name):
            towers.append(decision)
            continue
        has_begun = has_begun or layer is not None
        is_first = decision.role is Role.EMBEDDING and not has_begun
        (tables if is_first else rest).append(decision)
    return [*tables, *towers, *rest]


def find_layers(decisions: Sequence[Decision]) -> list[Layer]:
    elements: Counter[str] = Counter()
    layers: dict[Layer, None] = {}
    for decision in decisions:
        layer = layer_of(decision.tensor.name)
        if layer and decision.role not in (Role.EMBEDDING, Role.HEAD):
            elements[layer[0]] += decision.tensor.elements
            layers[layer] = None
    least = _LEAST_SHARE * max(elements.values(), default=0)
    return [layer for layer in layers if elements[layer[0]] >= least]


def count_layers(layers: int, stages: int, given: Sequence[int] | None) -> list[int]:
    """By stage. The ends, which hold the embedding and the head, get the fewest."""
    if given is not None:
        if len(given) != stages or sum(given) != layers or min(given) < 0:
            raise InputError(
                f"the layers per stage must be {stages} numbers that add up to "
                f"{layers}, not {list(given)}"
            )
        return list(given)
    if layers < stages > 1:
        raise InputError(f"pp = {stages}, but the model has {layers} numbered layers")
    share, rest = divmod(layers, stages)
    first = (stages - rest) // 2
    return [share + (first <= stage < first + rest) for stage in range(stages)]


def assign_stages(
    decisions: Sequence[Decision], layers: Sequence[Layer], counts: Sequence[int]
) -> None:
    layer_stages = (stage for stage, count in enumerate(counts) for _ in range(count))
    stage_of: dict[Layer | None, int] = dict(zip(layers, layer_stages, strict=True))
    last, current = len(counts) - 1, 0
    for decision in decisions:
        name = decision.tensor.name
        if (layer := layer_of(name)) in stage_of:
            stage = stage_of[layer]
            # What follows the last layer is on the last stage, even if that has none.
            current = last if layer == layers[-1] else stage
        elif decision.role is Role.HEAD:
            stage = last
        elif decision.role is Role.EMBEDDING and current == last:
            stage = 0
        else:
            stage = current
        # A tied weight is wherever one of its names is used.
        stages = {stage}
        if decision.role is Role.EMBEDDING and decision.tensor.aliases:
            has_head = not all(map(names_embedding, decision.tensor.names))
            stages |= {0, last} if has_head else {0}
        for alias in decision.tensor.aliases:
            stages.add(stage_of.get(layer_of(alias), stage))
        decision.stages = tuple(sorted(stages))
