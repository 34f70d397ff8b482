# SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
"""The life cycle of an optimizer: describe, compile, bind, step, save and load.

A model may be wrapped, cast or moved after its optimizer is made. The step is then
dropped, and its state waits on the CPU until a call of all ranks needs the next one.
"""

import contextlib
import math
import weakref
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, Protocol, TypeVar

from dtopt.diagnostics import Error
from dtopt.runtime.job import Path, read_notes
from dtopt.support.collector import without_collector

from . import checks, comparison, model, model_notes, state
from .framework import Framework, Layer, StepHost, Tensor
from .memory import Spans, find_overlap
from .qk_clip import QKClip
from .replicas import InitialBroadcast, Replicated
from .skips import Skips, is_skipped
from .specs import Ranks, together
from .state import State
from .step import Description, Step

Host = TypeVar("Host", bound=StepHost)

_lifecycles: "weakref.WeakSet[Lifecycle]" = weakref.WeakSet()


class Scaling(NamedTuple):
    """What a GradScaler tells a step that it has called."""

    scale: float | None
    """What the gradients have yet to be divided by; None if they are unscaled."""
    has_overflowed: bool
    """Whether the scaler has seen that on this rank, perhaps before some clipping."""


class Adapter(Protocol[Host]):
    """One optimizer's groups, wrappers and gradients, as its framework has them."""

    def connect(self) -> Host:
        """All ranks call this, for a new step. It first calls `track_params`."""

    def describe(self, host: Host, kept: Collection[Tensor], /) -> Description:
        """All ranks call this. Frozen parameters are left out, but for those `kept`."""

    def marked_replicas(
        self, model: Layer, name: str, tensor: Tensor, /
    ) -> Ranks | None:
        """The replicas of an untrained tensor, if the script has marked them."""

    def attach(self, step: Step, /) -> None:
        """Connects the parameters' gradients to a new step."""

    def detach(self, step: Step, /) -> None:
        """Disconnects them again, or raises and changes nothing."""

    def is_outdated(self, step: Step, /) -> bool: ...

    def to_notes(self, step: Step, /) -> dict[str, str]:
        """All ranks call this. It gives the options that a checkpoint is to hold."""

    def from_notes(
        self, step: Step, notes: Mapping[str, str], path: Path, /
    ) -> Callable[[], None]:
        """Checks the saved options, and gives a function that applies them."""


class Lifecycle:
    """All ranks call its methods together, unless one says otherwise.

    It holds its adapter weakly, so that dropping the optimizer frees the state at once.
    `timeout` is how many seconds a rank waits for the others at a barrier.
    """

    def __init__(
        self,
        framework: Framework,
        adapter: Adapter[Host],
        note_format: model_notes.NoteFormat,
        given: Layer | None,
        qk_clip: QKClip | None = None,
    ) -> None:
        self.qk_clip = qk_clip
        self._framework, self._note_format, self._given = framework, note_format, given
        self._adapter: Adapter[Any] = weakref.proxy(adapter)
        self.step: Step | None = None
        self.names: Mapping[Tensor, str] = {}
        self.models: list[Layer] = []
        self.pending: dict[Tensor, State] = {}
        """Whole states that no step has taken yet, and those of frozen parameters."""
        self.initial = InitialBroadcast(framework)
        self.started: set[Tensor] = set()
        """Parameters that have had their initial broadcast, or are past it."""
        self._was_bound = False
        self._buffers: list[model.Untrained] = []
        self._unmanaged = model.UnmanagedParams(framework, ())
        self.skips = Skips()
        self.grad_norm: Tensor | None = None
        _lifecycles.add(self)

    def track_params(self, names: Mapping[Tensor, str]) -> None:
        """A rank may do this alone. It takes the optimizer's parameters."""
        if not names:
            raise ValueError("the optimizer got no parameters")
        if self._given is not None:
            self.models = [self._given]
        elif any(param not in self.names for param in names):
            self.models = model.models_of(self._framework, names)
        self.names = names
        self.started.intersection_update(names)
        self.pending = {p: whole for p, whole in self.pending.items() if p in names}

    def bound(self, timeout: float | None) -> Step:
        step = self.step
        if not step or self._adapter.is_outdated(step) or step.weights.metadata_changed:
            return self.rebind(timeout)
        return step

    @without_collector()
    def rebind(self, timeout: float | None, also: Iterable[Tensor] = ()) -> Step:
        """The new step has room for the state of `also` too."""
        self._wait_for_all("recompile", timeout)
        self.unbind()
        host = self._adapter.connect()
        try:
            kept = {*also, *(p for p, whole in self.pending.items() if whole)}
            described = self._adapter.describe(host, kept)
            shared = together(host, lambda: self._check(host, described))
            step = Step(self._framework, host, described, self.names)
        except BaseException:
            host.release()
            raise
        with step.on_stream():
            self._adapter.attach(step)
            self.step = step
            try:
                self._start_replicas(step, shared)
                self._give_placed_state()
            except Error:
                # Or the next call would train replicas that never became equal.
                self.unbind()
                raise
        return step

    def _check(self, host: StepHost, described: Description) -> list[model.Untrained]:
        """Checks the description, and gives the untrained tensors with replicas."""
        for group in described.groups:
            checks.check_matrices(group.spec)
        named = [(self.names[p], self._framework.local_of(p)) for p in described.params]
        if problem := find_overlap(named):
            raise Error(problem)
        for param, (name, local) in zip(described.params, named, strict=True):
            shapes = described.state_shapes[param]
            state.check_fit(name, local, shapes, self.pending.get(param, {}))
        if self.qk_clip:
            self.qk_clip.check(described.params)
        found = () if described.is_wrapped else self._find_untrained(host, described)
        return [item for item in found if len(item.replicas) > 1]

    def _find_untrained(
        self, host: StepHost, described: Description
    ) -> Iterator[model.Untrained]:
        return model.find_untrained(
            self._framework,
            self.models,
            described.replicas,
            described.params,
            self._adapter.marked_replicas,
            host.rank,
        )

    def _start_replicas(self, step: Step, shared: list[model.Untrained]) -> None:
        framework = self._framework
        self._unmanaged = model.UnmanagedParams(framework, shared)
        if framework.BROADCASTS_BUFFERS:
            self._buffers = [i for i in shared if i.is_buffer and i.is_saved]
        else:
            shared = [item for item in shared if item.is_saved and not self._was_bound]
        # By the job's names, since stages may call a shared weight differently.
        items = [
            Replicated(slot.live.name, param, slot.replicas)
            for param, slot in step.slots.items()
            if not slot.is_reduced and param not in self.started
        ]
        # Trainable ones are another optimizer's, which may have other replicas.
        items += model.replicated(
            item
            for item in shared
            if (tensor := item.tensor) is not None
            and (item.is_buffer or not framework.requires_grad(tensor))
        )
        self.initial.make(step.replicas, items)
        self.started.update(step.slots)
        self._was_bound = True

    def load_states(self, states: Mapping[Tensor, State]) -> None:
        """A rank may do this alone.

        Sharded state waits for the next step, as another rank may be reading the old.
        """
        self.pending |= states
        if not self.step:
            self.pending = {p: whole for p, whole in self.pending.items() if whole}
        self._give_placed_state()

    def _give_placed_state(self) -> None:
        step = self.step
        slots = step.hosted.placed if step and self.pending else ()
        if taken := [s.param for s in slots if s.param in self.pending]:
            assert step
            # State for a changed model waits until the step is compiled anew.
            if self._adapter.is_outdated(step) or step.weights.metadata_changed:
                return
            with step.on_stream():
                state.scatter(step, ((p, self.pending.pop(p)) for p in taken))
            step.hosted.is_written = True

    def unbind(self, *, keeps_state: bool = True) -> None:
        """A rank may do this alone."""
        if step := self.step:
            fetched = state.fetch(step, self.pending) if keeps_state else {}
            with step.on_stream():
                self._adapter.detach(step)
            self.step, self.pending = None, self.pending | fetched
            step.release()

    def close(self) -> None:
        """A rank may do this alone."""
        self.unbind(keeps_state=False)
        self.names, self.pending = {}, {}

    def _wait_for_all(self, call: str, timeout: float | None) -> None:
        if self.step and (barrier := (host := self.step.host).barrier):
            barrier.wait(call, host.rank, timeout or host.time_limit or 0)

    def enter(self, call: str, timeout: float | None) -> Step:
        """Starts a collective call. A rank that makes it alone gets an error."""
        self._wait_for_all(call, timeout)
        return self.bound(timeout)

    def mark_training_started(self) -> None:
        """From now on, a later wrapper does not undo the initial broadcast."""
        self.initial.forget()
        if self.step:
            self.step.weights.original_storage.clear()

    @property
    def buffers(self) -> list[Replicated]:
        """The model's buffers that are broadcast in each step."""
        return model.replicated(self._buffers)

    def _is_in_other_optimizer(self, param: Tensor) -> bool:
        return any(param in other.names for other in _lifecycles if other is not self)

    def run(
        self,
        step: Step,
        *,
        settings: Sequence[Mapping[str, float]],
        unused: list[int],
        changes: comparison.LocalChanges,
        max_norm: float | None,
        scaling: Scaling | None,
        problem: str | None = None,
        clip: Callable[[], Tensor] | None = None,
        reads_tensors: bool = True,
        overlaps_params: bool = False,
    ) -> Tensor | None:
        """Steps, once the buckets hold the gradients. Gives their norm, if measured.

        If that is not finite, the step was skipped. A problem on any rank is raised on
        all. `clip` is the framework's own clipping, in place of `max_norm`, and gives
        the norm before it. Without `reads_tensors`, the caller compares replicas and
        broadcasts `buffers`. With `overlaps_params`, it waits for the all-gather.
        """
        self.mark_training_started()
        step.engine.configure(dict(enumerate(settings)))
        overlap = step.weights.copy_in_for_step()
        scale = scaling and scaling.scale
        found = comparison.before_step(
            step,
            changes=changes,
            loaded=self.pending,
            buffers=self.buffers,
            numbers={
                "the limit of the norm": max_norm or 0,
                "the use of a GradScaler": scaling is not None,
                "the GradScaler's scale": scale or 1.0,
            },
            problem=problem
            or overlap
            or self._unmanaged.find_unsynced(self._is_in_other_optimizer),
            flags={
                "unused": bool(unused),
                "others unused": not step.engine.are_marked(unused),
                "overflow": bool(scaling and scaling.has_overflowed),
            },
            reads_tensors=reads_tensors,
        )
        # So the norm is not finite, even if clipping has hidden the overflow.
        scale = math.nan if "overflow" in found else scale
        divisor = None if scale is None else step.host.scalar(scale)
        was_measured, unclipped = step.is_measured, clip() if clip else None
        norm = self.grad_norm if was_measured else None
        with self.changing(step):
            if max_norm or "overflow" in found or (scaling and not was_measured):
                limit = math.inf if clip or not max_norm else max_norm
                norm, divisor = step.measure(limit, divisor), None
            if self.qk_clip:
                self.qk_clip.prepare(step)
            if "unused" in found:
                step.engine.mark_unused(unused if "others unused" in found else None)
            job = step.engine.job
            job.overlap_params(overlaps_params and step.weights.are_in_buckets)
            step.engine.step(divisor)
            step.weights.copy_out()
        if not was_measured:
            self.grad_norm = unclipped if clip else norm
        if self.qk_clip and not is_skipped(norm):
            self.qk_clip.forget()
        return norm

    @contextlib.contextmanager
    def changing(self, step: Step) -> Iterator[None]:
        """Locks the state, and loads what is pending. A desync check comes first."""
        with step.shards.changing():
            try:
                if taken := [p for p in self.pending if p in step.slots]:
                    state.scatter(step, ((p, self.pending[p]) for p in taken))
                for param in taken:
                    del self.pending[param]
                yield
            finally:
                step.host.stream.record_state_ready()

    def whole_state(
        self, specs: Mapping[Tensor, state.StateSpec]
    ) -> dict[Tensor, State]:
        """A rank may call this alone. It gives copies on the CPU."""
        framework = self._framework
        skipped = {*self.pending, *(self.names.keys() - specs.keys())}
        fetched = state.fetch(self.step, skipped) if self.step else {}
        return {
            param: state.complete(
                framework, param, spec, known or {}, copies=param not in fetched
            )
            for param, spec in specs.items()
            if (known := fetched.get(param) or self.pending.get(param))
            or framework.requires_grad(param)
        }

    def flush_state(
        self, call: str, timeout: float | None, frozen: Iterable[Tensor] = ()
    ) -> Step:
        """Moves all pending state into the step, and makes room for `frozen`."""
        step = self.bound(timeout)
        wanted = [*frozen, *(param for param, whole in self.pending.items() if whole)]
        if any(step.host.all_gather(any(p not in step.slots for p in wanted))):
            step = self.rebind(timeout, wanted)
        with step.on_stream():
            if comparison.before_flush(step, call, self.pending):
                with self.changing(step):
                    pass
        return step

    def _find_model_tensors(self, step: Step) -> list[model.Untrained] | None:
        """The model's tensors that no optimizer saves. None without a model."""

        def find() -> list[model.Untrained]:
            trained = Spans(self._framework.span_of, step.slots)
            return [
                item
                for item in self._find_untrained(step.host, step.described)
                if item.is_saved and (tensor := item.tensor) is not None
                if tensor in self.names or not self._is_in_other_optimizer(tensor)
                if not trained.contains(tensor)
            ]

        items = model_notes.disambiguate_names(
            self._note_format, step, together(step.host, find)
        )
        return items if self.models else None

    def save(self, path: Path, timeout: float | None) -> None:
        self.enter("save", timeout)
        step = self.flush_state("save", timeout)
        notes = self._adapter.to_notes(step)
        with step.on_stream():
            notes |= model_notes.to_notes(
                self._note_format, step, self._find_model_tensors(step)
            )
            with step.weights.synced_to_params():
                comparison.before_saving(step)
                step.engine.job.save(path, notes)

    def load(self, path: Path, timeout: float | None) -> None:
        framework, note_format = self._framework, self._note_format
        notes = together(self.enter("load", timeout).host, lambda: read_notes(path))
        # Some may have been trained before they were frozen.
        saved = [p for p, n in self.names.items() if note_format.trained + n in notes]
        step = self.flush_state("load", timeout, saved)
        items = self._find_model_tensors(step)
        sums = model_notes.checksum_sharded(note_format, step, items)

        def read() -> tuple[Callable[[], None], dict[Tensor, Tensor]]:
            take = self._adapter.from_notes(step, notes, path)
            return take, dict(
                model_notes.from_notes(note_format, step, items, sums, notes, path)
            )

        take_options, values = together(step.host, read)
        with step.on_stream(), self.changing(step):
            step.weights.copy_in()
            step.engine.job.load(path)
            step.weights.copy_out()
            for tensor, value in values.items():
                framework.write(tensor, value)
            framework.bump_versions(list(values))
        take_options()
