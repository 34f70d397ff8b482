# SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
"""Gives the job the addresses of tensors that stay in the framework's storage."""

from collections.abc import Mapping, Sequence
from itertools import compress
from operator import not_

from dtopt.runtime.job import Job

from .framework import Framework, Tensor
from .slots import Slot


class HostedTensors:
    """The job works in their own memory, or in a copy of one that is not row-major.

    Per-step loops use C builtins, as there may be thousands of parameters.
    """

    def __init__(self, framework: Framework, job: Job, slots: Sequence[Slot]) -> None:
        self._framework, self._job = framework, job
        self.slots = [slot for slot in slots if slot.is_hosted]
        self.placed = [slot for slot in slots if slot.is_placed]
        """Those of `slots` that are a sharded model's."""
        self.gradient_slots = [slot for slot in slots if slot.has_host_gradient]
        """`slots`, and those of which only the gradient stays in that storage."""
        self._params = [slot.param for slot in self.slots]
        self._metadata = [slot.metadata for slot in self.slots]
        self._names = [slot.live.name for slot in self.slots]
        self._gradient_names = [slot.live.name for slot in self.gradient_slots]
        self._copies: dict[Slot, Tensor] = {}
        self.gradients: Mapping[Slot, Tensor] = {}
        """This rank's elements of each, row-major, from their sync to the step."""
        self.addresses: list[int] = []
        self.gradient_addresses: list[int] = []
        """These two are what `bind_storage` has last given the job."""
        self.is_written = False
        """Whether any state of `placed` has been loaded or assigned outside a step."""

    @property
    def metadata_changed(self) -> bool:
        return list(map(self._framework.metadata_of, self._params)) != self._metadata

    def bind_storage(self) -> None:
        """Before each call, save or load: a framework may move either at any time."""
        if not self.gradient_slots:
            return
        tensor, values = self._framework.TENSOR, list(self._params)
        if self.placed:
            values = list(map(self._framework.local_of, values))
        self._copies = {}
        strided = map(not_, map(tensor.is_contiguous, values))
        for index in compress(range(len(values)), strided):
            values[index] = values[index].detach().contiguous()
            self._copies[self.slots[index]] = values[index]
        self.addresses = list(map(tensor.data_ptr, values))
        given = self.gradient_slots if self.gradients else ()
        gradients = map(self.gradients.__getitem__, given)
        self.gradient_addresses = list(map(tensor.data_ptr, gradients))
        self._job.set_storage(
            dict(zip(self._names, self.addresses, strict=True)),
            dict(zip(self._gradient_names, self.gradient_addresses, strict=False))
            or None,
        )

    def drop_copies(self) -> None:
        """For when the job has only read the parameters."""
        self._copies = {}

    def copy_out(self) -> None:
        """For when the job has written the parameters."""
        framework = self._framework
        while self._copies:
            slot, copy = self._copies.popitem()
            framework.write(framework.local_of(slot.param), copy)
        framework.bump_versions(self._params)
