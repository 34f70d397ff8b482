# SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
"""Gives the job the addresses of tensors that stay in the framework's storage."""

from collections.abc import Mapping, Sequence

from dtopt.runtime.job import Job

from .framework import Framework, Tensor
from .slots import Slot


class HostedTensors:
    """The job works in their own memory, or in a copy of one that is not row-major."""

    def __init__(self, framework: Framework, job: Job, slots: Sequence[Slot]) -> None:
        self._framework, self._job = framework, job
        self.slots = [slot for slot in slots if slot.is_hosted]
        self.gradient_slots = [slot for slot in slots if slot.has_host_gradient]
        """`slots`, and those of which only the gradient stays in that storage."""
        self._params = [slot.param for slot in self.slots]
        self._copies: dict[Slot, Tensor] = {}
        self.gradients: Mapping[Slot, Tensor] = {}
        """This rank's elements of each, row-major, from their sync to the step."""
        self.is_written = False
        """Whether any of their state has been loaded or assigned outside a step."""

    def bind_storage(self) -> None:
        """Before each call, save or load: a framework may move either at any time."""
        if not self.gradient_slots:
            return
        values = list(map(self._framework.local_of, self._params))
        self._copies = {
            slot: value.detach().contiguous()
            for slot, value in zip(self.slots, values, strict=True)
            if not value.is_contiguous()
        }
        data = {
            slot.live.name: self._copies.get(slot, value).data_ptr()
            for slot, value in zip(self.slots, values, strict=True)
        }
        gradients = {s.live.name: g.data_ptr() for s, g in self.gradients.items()}
        self._job.set_storage(data, gradients or None)

    def copy_out(self) -> None:
        """For when the job has written the parameters."""
        framework = self._framework
        while self._copies:
            slot, copy = self._copies.popitem()
            framework.write(framework.local_of(slot.param), copy)
        framework.bump_versions(self._params)
