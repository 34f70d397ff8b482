# SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
"""The compiled step of some parameters, bound to their tensors."""

import weakref
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from dtopt.compiler.driver import Option

from .engine import Engine
from .fingerprints import TensorFingerprints
from .framework import Framework, StepHost, Tensor
from .hosted import HostedTensors
from .model import Slices
from .replicas import Replicas, Replicated
from .shards import Shards
from .slots import Slot
from .specs import LocalGroup, Ranks, Shapes
from .weights import Weights


@dataclass(frozen=True)
class Description:
    """What a rank asks to have compiled."""

    groups: Sequence[LocalGroup]
    params: Sequence[Tensor]
    """The trained ones, in the order of the groups' specs."""
    state_shapes: Mapping[Tensor, Shapes]
    """For each trained parameter, the shapes of this rank's shard of its state."""
    replicas: Mapping[Tensor, Ranks]
    """Of frozen parameters too. A layer's other tensors inherit these replicas."""
    is_wrapped: bool
    """Whether a wrapper looks after the model's other tensors."""
    pipeline: Mapping[str, Option]
    agreed: Mapping[str, object]
    """Further options that ranks must not differ in."""
    clip_eps: float
    """What the framework's own clipping adds to the norm."""
    slices: Mapping[Tensor, Slices] = field(default_factory=dict)
    """The model's tensor-parallel slices that the framework sees as plain tensors."""
    overlaps: bool = False
    """Whether gradient reductions start in the backward pass."""


class Step:
    """All ranks make it together, and it then owns `host`."""

    def __init__(
        self,
        framework: Framework,
        host: StepHost,
        described: Description,
        names: Mapping[Tensor, str],
    ) -> None:
        self.framework, self.host, self.described = framework, host, described
        stream = host.stream
        self.on_stream = stream.entered
        with self.on_stream():
            self.engine = engine = Engine(
                host,
                described.groups,
                {"target": stream.target, **described.pipeline},
                described.agreed,
                clip_eps=described.clip_eps,
                overlaps=described.overlaps,
                connect=host.connect,
                **stream.for_engine(),
            )
            groups = [group for group in described.groups for _ in group.spec.params]
            state_holders = [
                (host.rank,) if g.spec.placed else g.replicas for g in groups
            ]
            self.shards = Shards(
                host, engine.params, state_holders, stream.to_host, engine.shards_state
            )
            self._finish = weakref.finalize(self, _finish, self.shards, host)
            self._finish.atexit = False
            specs = [spec for group in described.groups for spec in group.spec.params]
            slots = [
                Slot(framework, names[p], p, live, group, spec)
                for p, live, group, spec in zip(
                    described.params, engine.params, groups, specs, strict=True
                )
            ]
            self.hosted = HostedTensors(framework, engine.job, slots)
            is_on_cpu = stream.target == "cpu"
            self.weights = Weights(framework, slots, self.hosted, is_on_cpu)
        self.slots = {slot.param: slot for slot in slots}
        self.symbols = {slot.param: slot.live.name for slot in slots}
        self.replicas = Replicas(framework, host)
        self.compared = TensorFingerprints(slots, self.hosted, self.replicas, is_on_cpu)
        plan = engine.compiled.plan
        spread = {matrix["param"] for matrix in plan["matrices"] if "spread" in matrix}
        self._spread = [slot for slot in self.hosted.placed if slot.live.name in spread]

    @property
    def is_measured(self) -> bool:
        return self.engine.norm is not None

    @property
    def spread_gradients(self) -> list[Replicated]:
        """The hosted gradients from which replicas compute each other's updates."""
        gradients = self.hosted.gradients
        return [Replicated(s.name, gradients[s], s.replicas) for s in self._spread]

    def measure(self, max_norm: float, scale: object) -> Tensor:
        self.hosted.bind_storage()
        # A copy: the job reads its own to skip the step, and a log would keep it alive.
        return self.framework.from_dlpack(self.engine.measure(max_norm, scale)).clone()

    def release(self) -> None:
        """The allocator tracks only the job's stream, so that waits for all readers."""
        with self.on_stream():
            self.weights.detach_from_buckets()
            self._finish()


def _finish(shards: Shards, host: StepHost) -> None:
    shards.finish()
    host.release()
