# SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
"""Shards parameters fully, as FSDP2 does, and finds the largest unsharded layer."""

import json
import math
import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Any

from dtopt import Module
from dtopt.importer.decision import Cut, Decision
from dtopt.importer.mesh import Mesh
from dtopt.importer.model import ELEMENT_BYTES
from dtopt.importer.options import Options
from dtopt.importer.roles import layer_of
from dtopt.importer.stages import find_layers
from dtopt.inputs import InputError

# The step never holds an unsharded layer, so the language has no word for one.
_COMMENT = "// The largest layer that FSDP unshards, in bytes: "


def shard_fully(decisions: Sequence[Decision], mesh: Mesh) -> list[str]:
    """Cuts by ep and tp first, and then along dimension 0. Returns notes."""
    for decision in decisions:
        cuts = []
        if decision.is_expert and decision.expert_rank is None and mesh["ep"] > 1:
            cuts.append(Cut(("ep",), 0, mesh["ep"]))
        if decision.sliced:
            cuts.append(Cut(("tp",), decision.dimension(decision.sliced), mesh["tp"]))
        if axes := decision.color and decision.color.shard:
            cuts.append(Cut(axes, 0, math.prod(mesh[axis] for axis in axes)))
        decision.cuts = tuple(cuts)
    for decision in decisions:
        if decision.is_stack and decision.shape[0] < decision.fsdp_shards:
            return [
                f"Dimension 0 of {decision.tensor.name} has {decision.shape[0]:,} "
                f"entries for {decision.fsdp_shards:,} shards, so some ranks hold "
                "none of it. Moving ranks from fsdp to dp costs it no memory."
            ]
    return []


def gradient_type(decision: Decision, options: Options) -> str:
    """FSDP gives a shard's gradient the shard's type."""
    return options.grad_type or decision.tensor.dtype


@dataclass(frozen=True)
class Unsharded:
    """The bytes of a layer on one rank, during its backward pass."""

    layer: str
    parameters: int
    gradients: int

    @property
    def comment(self) -> str:
        return _COMMENT + json.dumps(asdict(self))


def find_unsharded(decisions: Sequence[Decision], options: Options) -> Unsharded | None:
    """A layer is a numbered block, or outside those the module that has a tensor."""
    blocks = set(find_layers(decisions))
    # By layer, and then by place along ep; None is every place.
    held: dict[str, dict[int | None, Counter[str]]] = defaultdict(
        lambda: defaultdict(Counter)
    )
    for decision in decisions:
        if decision.fsdp_shards == 1:
            continue
        name, elements = decision.tensor.name, math.prod(decision.shape)
        if (block := layer_of(name)) and block in blocks:
            layer = f"{block[0]}.{block[1]}".lstrip(".")
        else:
            layer = name.rpartition(".")[0] or name
        sizes = held[layer][decision.expert_rank]
        sizes["parameters"] += elements * ELEMENT_BYTES[decision.tensor.dtype]
        if decision.optimizer:
            width = ELEMENT_BYTES[gradient_type(decision, options)]
            sizes["gradients"] += elements * width
    found = []
    for layer, places in held.items():
        sizes = places.pop(None, Counter())
        if places:
            sizes += max(places.values(), key=Counter[str].total)
        found.append(Unsharded(layer, sizes["parameters"], sizes["gradients"]))
    return max(found, key=lambda one: one.parameters + one.gradients, default=None)


def read_unsharded(module: Module) -> dict[str, Any]:
    """The key that an imported module adds to its plan, if any."""
    found = re.search(f"^{_COMMENT}(.*)", module.text[:8192], re.MULTILINE)
    if not found:
        return {}
    try:
        return {"unsharded": json.loads(found[1])}
    except (ValueError, RecursionError):
        problem = (
            "the comment on the unsharded layer is damaged; import the model again"
        )
        raise InputError(problem, module.name) from None


class ImportedModule(Module):
    def plan(self, **options: Any) -> dict[str, Any]:  # noqa: ANN401
        return super().plan(**options) | read_unsharded(self)
