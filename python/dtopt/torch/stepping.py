# SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
"""What PyTorch does before and after `Lifecycle.run`, on CPUs and on GPUs."""

from collections import deque
from collections.abc import Mapping, Sequence

import torch

from dtopt.optimizer.lifecycle import Lifecycle, Scaling
from dtopt.optimizer.skips import is_skipped
from dtopt.optimizer.step import Step

from .backward import Change, GradientSamples, to_compare
from .description import Config
from .host import Host
from .param_gather import ParamGatherOverlap
from .reducer import Reducer
from .samples import Samples
from .stream import Download


class Stepper:
    """It lasts as long as its compiled step."""

    def __init__(
        self,
        step: Step,
        host: Host,
        dtypes: Mapping[torch.Tensor, torch.dtype],
        config: Config,
    ) -> None:
        self._step, self._config, self.stream = step, config, host.stream
        # A wrapper's own sync may be under way in the same group.
        overlaps = config.overlap and not step.described.is_wrapped
        self.reducer = Reducer(step, host.stream, dtypes, overlaps)
        self.param_gather = ParamGatherOverlap(step, host.stream) if overlaps else None
        self._is_on_gpu = host.stream.target == "cuda"
        has_others = self._is_on_gpu and host.world_size > 1
        self.samples = Samples(step, host) if has_others else None
        self._norms: deque[Download | None] = deque()
        self.has_stepped = False

    def run(
        self,
        lifecycle: Lifecycle,
        settings: Sequence[Mapping[str, float]],
        changes: Mapping[torch.Tensor, Change],
        local: Sequence[GradientSamples],
        scaling: Scaling | None,
        scale: float | None,
    ) -> torch.Tensor | None:
        """Gives the gradient norm, if measured. One that is not finite means a skip.

        `scale` is what a GradScaler has divided the gradients by.
        """
        step, reducer, samples = self._step, self.reducer, self.samples
        overlaps_params = bool(self.param_gather and self.param_gather.may_overlap)
        with step.on_stream(), reducer.completed() as unused:
            reads_tensors = not self._is_on_gpu
            if samples and not self.stream.is_capturing:
                reads_tensors = samples.before_step(local, scale)
            norm = lifecycle.run(
                step,
                settings=settings,
                unused=unused if self._config.find_unused_parameters else [],
                changes=to_compare(step, changes),
                max_norm=self._config.max_grad_norm,
                scaling=scaling,
                reads_tensors=reads_tensors,
                overlaps_params=overlaps_params,
            )
            if samples:
                samples.after_step()
            if samples and not reads_tensors:
                samples.broadcast(lifecycle.buffers)
            reducer.reset()
            reducer.gradients.after_step()
        reducer.unreplicated.after_step(self.stream.is_capturing)
        if self.param_gather and overlaps_params:
            self.param_gather.after_step()
        self.has_stepped = True
        return norm

    def find_skips(self, norm: torch.Tensor | None) -> list[bool]:
        """Whether this step was skipped; on a GPU, each whose norm has arrived."""
        if not self._is_on_gpu:
            return [is_skipped(norm)]
        if self.stream.is_capturing:
            return []
        norms, found = self._norms, []
        norms.append(None if norm is None else self.stream.download(norm))
        while norms and (norms[0] is None or norms[0].has_arrived()):
            oldest = norms.popleft()
            found.append(is_skipped(oldest.wait() if oldest else None))
        return found
