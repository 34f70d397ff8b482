# SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
"""QK-clip: scales down the query and key weights of heads whose logits have grown."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from dtopt.diagnostics import Error

from .framework import Tensor
from .slots import Slot
from .specs import Ranks
from .step import Step


@dataclass(frozen=True, eq=False)
class Attention:
    """The parameters of one layer. `query` and `key` are a weight, or it and its bias.

    A fused weight is given as both, with the `query_outputs` and `key_outputs` in it,
    head after head. `key_heads` is for query heads that share their keys.
    `input_major` says that weights are [in, out], as Paddle's are by default.
    """

    query: Tensor | Sequence[Tensor]
    key: Tensor | Sequence[Tensor]
    heads: int
    key_heads: int | None = None
    query_outputs: Sequence[int] | slice | None = None
    key_outputs: Sequence[int] | slice | None = None
    input_major: bool | None = None


class _Target(NamedTuple):
    param: Tensor
    dim: int
    size: int
    """That of the dimension, or of this rank's slice if the heads are its own."""
    outputs: NDArray[np.intp]
    """Output indices, with a row for each head."""
    power: float


class QKClip:
    """For an optimizer's `qk_clip`. Each forward pass of training calls `observe`.

    After a step, a head whose largest logit S on any replica was above `threshold` has
    its query and key multiplied by √(threshold / S).
    """

    INPUT_MAJOR = False
    """How the framework's linear layers store their weights."""

    def __init__(self, layers: Sequence[Attention], threshold: float = 100.0) -> None:
        if not threshold > 0:
            raise ValueError(f"the threshold must be positive, and is {threshold}")
        self.layers, self.threshold = list(layers), threshold
        self._targets = [list(self._find_targets(n)) for n in range(len(self.layers))]
        self._seen: dict[int, Tensor] = {}
        self.dims = {t.param: t.dim for targets in self._targets for t in targets}
        """Each parameter's dimension of outputs."""
        self.largest: list[list[float]] = []
        """The last step's S for each layer and head; -inf where none was observed."""

    def _count_outputs(self, param: Tensor, dim: int) -> int:
        """The outputs that this rank's forward pass sees."""
        return int(param.shape[dim])

    def _find_targets(self, number: int) -> Iterator[_Target]:
        layer = self.layers[number]
        is_input_major = (
            self.INPUT_MAJOR if layer.input_major is None else layer.input_major
        )
        sides = [("query", layer.query, layer.query_outputs)]
        # A shared key stays, since scaling it would change the other heads' logits.
        if layer.key_heads in (None, layer.heads):
            sides.append(("key", layer.key, layer.key_outputs))
        if listed(layer.query)[0] is listed(layer.key)[0] and any(
            outputs is None for *_, outputs in sides
        ):
            raise ValueError(
                f"layer {number} has one weight as its query and its key; give their "
                "query_outputs and key_outputs"
            )
        counts = set()
        for side, params, given in sides:
            for param in listed(params):
                dim = len(param.shape) - 1 if is_input_major else 0
                size = self._count_outputs(param, dim)
                outputs = _outputs_among(size, given)
                counts.add(outputs.size)
                is_inside = outputs.size and 0 <= outputs.min() <= outputs.max() < size
                if not is_inside or layer.heads < 1 or outputs.size % layer.heads:
                    raise ValueError(
                        f"the {side} of layer {number} has the shape "
                        f"{tuple(param.shape)}, and its {outputs.size} outputs along "
                        f"dimension {dim} are not those of {layer.heads} heads there; "
                        "input_major says whether it is [in, out]"
                    )
                by_head = outputs.reshape(layer.heads, -1)
                yield _Target(param, dim, size, by_head, 1 / len(sides))
        if len(counts) > 1:
            raise ValueError(
                f"the query and key of layer {number} differ in their outputs, "
                f"{sorted(counts)}; if query heads share their keys, give key_heads"
            )

    def observe(self, layer: int, logits: Tensor) -> None:
        """Takes [batch, heads, ...] logits before the softmax, or one for each head."""
        heads, rank = self.layers[layer].heads, len(logits.shape)
        if not rank or logits.shape[rank > 1] != heads:
            raise ValueError(
                f"layer {layer} has {heads} heads, so its logits have the shape "
                f"[{heads}] or [batch, {heads}, ...], not {list(logits.shape)}"
            )
        if 0 not in logits.shape:
            # An overflow says nothing of how far to scale.
            own = logits.detach().nan_to_num(-math.inf, -math.inf, -math.inf)
            own = own.amax([0, *range(2, rank)]) if rank > 1 else own
            layer %= len(self.layers)
            self._seen[layer] = own.maximum(self._seen.get(layer, own))

    def check(self, trained: Sequence[Tensor]) -> None:
        known = set(trained)
        for number, targets in enumerate(self._targets):
            if any(target.param not in known for target in targets):
                raise Error(
                    f"qk_clip's layer {number} has a parameter that this optimizer "
                    "does not train"
                )

    def _agree(self, step: Step) -> None:
        seen = self._seen
        self.largest = [
            seen[number].tolist() if number in seen else [-math.inf] * layer.heads
            for number, layer in enumerate(self.layers)
        ]
        firsts = [(own[0], step.slots[own[0].param]) for own in self._targets]
        self._take_maxima(step, [slot.replicas for _, slot in firsts])
        self._take_maxima(
            step, [() if _has_own_heads(t, slot) else slot.shards for t, slot in firsts]
        )

    def _take_maxima(self, step: Step, partners: Sequence[Ranks]) -> None:
        """One all-reduce for all layers that have the same partners."""
        numbers: dict[Ranks, list[int]] = defaultdict(list)
        for number, ranks in enumerate(partners):
            numbers[ranks].append(number)
        for ranks, some in sorted(numbers.items()):
            own = [logit for number in some for logit in self.largest[number]]
            agreed = iter(step.host.maximum(ranks, own) if ranks[1:] else own)
            for number in some:
                self.largest[number] = [next(agreed) for _ in self.largest[number]]

    def forget(self) -> None:
        """Drops the logits, which are stale after a step that was not skipped."""
        self._seen = {}

    def prepare(self, step: Step) -> None:
        """All ranks call this just before the step, which applies the factors."""
        self._agree(step)
        factors: dict[Tensor, NDArray[np.float64]] = {}
        for logits, targets in zip(self.largest, self._targets, strict=True):
            gains = self.threshold / np.maximum(logits, self.threshold)[:, None]
            for target in targets if (gains < 1).any() else ():
                slot, outputs = step.slots[target.param], target.outputs
                shard = slot.live.shard
                if _has_own_heads(target, slot):
                    outputs = outputs + shard.origin[target.dim]
                own = factors.setdefault(target.param, np.ones(shard.whole[target.dim]))
                # Layers that share a weight scale it once.
                own[outputs] = np.minimum(own[outputs], gains**target.power)
        framework = step.framework
        for param, own in factors.items():
            place = step.slots[param].live.factors
            assert place
            framework.write(framework.from_dlpack(place), framework.from_numpy(own))


def _has_own_heads(target: _Target, slot: Slot) -> bool:
    return target.size < slot.live.shard.whole[target.dim]


def listed(params: Tensor | Sequence[Tensor]) -> Sequence[Tensor]:
    some = params if isinstance(params, list | tuple) else [params]
    for param in (param for param in some if not hasattr(param, "shape")):
        raise TypeError(
            "a query or key is a layer's weight, or a list of that and its bias, not a "
            + type(param).__name__
        )
    return some


def _outputs_among(size: int, given: Sequence[int] | slice | None) -> NDArray[np.intp]:
    if given is None or isinstance(given, slice):
        return np.arange(size)[given or slice(None)]
    return np.array(given, np.intp)
