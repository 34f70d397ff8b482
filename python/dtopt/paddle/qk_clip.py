# SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
"""QK-clip for Paddle's layers."""

from collections.abc import Container, Sequence

import paddle

from dtopt.diagnostics import Error
from dtopt.optimizer import qk_clip

from .slices import find_slicings
from .stream import no_grad_or_amp


class QKClip(qk_clip.QKClip):
    """For an optimizer's `qk_clip`. Weights are [in, out], unless a layer says not.

    Under tensor parallelism, a layer's heads and outputs are those that this rank's
    forward pass has: its own, or with `gather_output` all.
    """

    INPUT_MAJOR = True

    def __init__(
        self, layers: Sequence[qk_clip.Attention], threshold: float = 100.0
    ) -> None:
        layers = list(layers)
        self._slicings = find_slicings(
            {
                param: param.name
                for layer in layers
                for side in (layer.query, layer.key)
                for param in qk_clip.listed(side)
            }
        )
        super().__init__(layers, threshold)
        for number, targets in enumerate(self._targets):
            if len({self._gathers(t.param, t.dim) is False for t in targets}) > 1:
                raise ValueError(
                    f"only a part of the query and key of layer {number} is sliced by "
                    "heads; if all ranks share the key, give it a key_heads other "
                    "than heads, which leaves the key as it is"
                )

    def _gathers(self, param: paddle.Tensor, dim: int) -> bool | None:
        """None unless the outputs are sliced."""
        slicing = self._slicings.get(param)
        return slicing.is_gathered if slicing and slicing.axis == dim else None

    def _count_outputs(self, param: paddle.Tensor, dim: int) -> int:
        count = len(self._slicings[param].ranks) if self._gathers(param, dim) else 1
        return int(param.shape[dim]) * count

    def check_joined(self, joined: Container[paddle.Tensor]) -> None:
        for param, dim in self.dims.items():
            if self._gathers(param, dim) and param not in joined:
                raise Error(
                    f"qk_clip has all heads of {param.name!r}, whose layer gathers its "
                    "output; give the optimizer all ranks of that layer's mp_group"
                )

    def observe(self, layer: int, logits: paddle.Tensor) -> None:
        with no_grad_or_amp():
            # Paddle's amax takes no 16-bit floats.
            is_half = logits.element_size() == 2
            super().observe(layer, logits.astype("float32") if is_half else logits)
