# SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
"""What ties a framework's parameter to the job's."""

import math

from dtopt.runtime.job import LiveParam

from .framework import Framework, Tensor
from .specs import LocalGroup, ParamSpec

_ITEM_SIZES = {"f16": 2, "bf16": 2, "f32": 4, "f64": 8}


class Slot:
    """A parameter in a step, with what this rank keeps of its state."""

    def __init__(
        self,
        framework: Framework,
        name: str,
        param: Tensor,
        live: LiveParam,
        group: LocalGroup,
        spec: ParamSpec,
    ) -> None:
        self.name, self.param, self.live = name, param, live
        self.replicas, self.shards = group.replicas, group.shards
        self.is_reduced, self.is_hosted = group.spec.reduced, group.spec.hosted
        self.has_host_gradient = group.spec.host_gradients
        self.is_placed = group.spec.placed
        self.metadata, self._local_of = framework.metadata_of(param), framework.local_of
        self.dtype, self.item_size = param.dtype, int(param.element_size())
        self.elements = math.prod(live.shard.shape)
        """Of this rank's shard, as the two sizes in bytes are."""
        self.size = self.elements * self.item_size
        self.gradient_size = self.elements * _ITEM_SIZES[spec.grad_dtype]
        view = framework.from_dlpack
        # The model gets views of its own, since it can point those at other memory.
        self.data: Tensor = live.data and view(live.data)
        self.gradient: Tensor = live.gradient and view(live.gradient)
        """These two view the buckets, and are None for the framework's own storage."""
        self.state = {
            key: {first: view(run) for first, run in state.runs.items()}
            for key, state in live.states.items()
        }
        """The runs that this rank keeps of each flat state, by their first elements."""
        master = live.states.get("master")
        self.has_half_master = master is not None and master.dtype == "i16"

    def values_at(self, first: int, run: Tensor) -> Tensor:
        """The parameter's elements that go with a run of its master copy."""
        values = self._local_of(self.param).detach().reshape([-1])
        return values[first : first + run.shape[0]]

    @property
    def is_in_bucket(self) -> bool:
        param = self.param
        return bool(param.data_ptr() == self.data.data_ptr() and param.is_contiguous())

    def new_view(self, framework: Framework) -> Tensor:
        assert self.live.data
        return framework.from_dlpack(self.live.data)
