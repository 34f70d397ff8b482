# SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
"""The life cycle's `Adapter` for PyTorch: an optimizer's groups, wrappers and hooks."""

import contextlib
import os
from collections.abc import Callable, Collection, Mapping, Sequence
from functools import partial

import torch
import torch.distributed as dist
from torch import nn

from dtopt.diagnostics import Error
from dtopt.optimizer.agreement import PlansDifferError
from dtopt.optimizer.lifecycle import Lifecycle
from dtopt.optimizer.qk_clip import QKClip
from dtopt.optimizer.specs import Ranks, together
from dtopt.optimizer.state import State
from dtopt.optimizer.step import Description, Step
from dtopt.runtime.job import Path, read_notes
from dtopt.support.collector import without_collector

from . import (
    framework,
    fsdp,
    meshes,
    notes,
    saved,
    unnamed,
    wrappers,
)
from .backward import BackwardHooks
from .communicator import as_process_group
from .description import Config, Grouping, check_params, names_of
from .filters import look_for_filters
from .gradients import match_type
from .graphs import GraphSettings
from .host import Host
from .options import Group
from .placements import is_dtensor
from .state_access import StateAccess
from .state_view import Entries
from .stepping import Stepper


class Binding:
    grouping: Grouping
    """The grouping of the current compiled step."""

    def __init__(
        self,
        groups: Sequence[Group],
        entries: Entries,
        process_group: object,
        config: Config,
        given: nn.Module | None,
        qk_clip: QKClip | None,
    ) -> None:
        self.groups, self.config = groups, config
        self._process_group = process_group
        model = None if given is None else framework.unwrap(given)
        self.lifecycle = Lifecycle(framework, self, notes.FORMAT, model, qk_clip)
        self.state = StateAccess(entries, self.lifecycle)
        self.stepper: Stepper | None = None
        self._graph_settings: GraphSettings | None = None
        self.wrapped: wrappers.Wrapped = {}
        self._initial_tags: unnamed.Tags = {}
        self._implicit_replicas = meshes.ImplicitReplicas()
        # A global norm or a checkpoint also spans ranks outside a model's meshes.
        self._spans_all = config.max_grad_norm is not None
        self.has_stepped = False
        self.in_no_sync = False
        self.hooks = BackwardHooks(self._on_gradient)
        self._was_distributed = self._is_closed = False
        wrappers.listen(self)

    @without_collector()
    def start(self) -> None:
        """Compiles now, unless the script may have more to do first."""
        # Accelerate is yet to shard it, and then frees the whole tensors.
        if os.getenv("ACCELERATE_USE_FSDP") == "true" and not self.is_sharded:
            return
        self._follow_params()
        if not self._can_communicate():
            self.state.show(self.groups, None)
        else:
            try:
                self.lifecycle.rebind(None)
            except PlansDifferError:
                # Parts of a model may yet be wrapped over smaller groups.
                is_open = not self.wrapped and self._process_group is None
                if not is_open or dist.get_world_size() <= 2:
                    raise
        self.lifecycle.started.update(
            p for p in self.lifecycle.names if p.requires_grad
        )

    @property
    def is_sharded(self) -> bool:
        return any(any(map(is_dtensor, group["params"])) for group in self.groups)

    def _can_communicate(self) -> bool:
        if self.is_sharded and any(param.is_meta for param in self.lifecycle.names):
            return False
        if not dist.is_initialized():
            return self._process_group is not None or not _is_one_of_several()
        group = as_process_group(self._host_group())
        # A script with only NCCL has yet to move its model to a GPU.
        kinds = {device.type for device in group._device_types} if group else {"cpu"}
        return self._device().type in kinds or self._device().type != "cpu"

    def _device(self) -> torch.device:
        # There is none while the groups wait for a trainer to shard them.
        first = next(iter(self.lifecycle.names), None)
        return (
            first.device if first is not None and first.is_cuda else torch.device("cpu")
        )

    def _host_group(self) -> object:
        if self._process_group is not None:
            return self._process_group
        if self.is_sharded:
            names_others = any(g["process_group"] is not None for g in self.groups)
            is_whole = self._spans_all or self.wrapped or names_others
            return None if is_whole else meshes.common_group(self.lifecycle.names)
        return wrappers.common_group(self.wrapped, self.groups)

    @property
    def needs_no_sync(self) -> bool:
        """Whether all ranks have the same gradients, which a GradScaler can unscale."""
        if self.is_sharded:
            return all(group["process_group"] is None for group in self.groups)
        if not dist.is_initialized() or dist.get_world_size() == 1:
            return all(param.dtype != torch.float16 for param in self.lifecycle.names)
        groups = {self.wrapped.get(param) for param in self.lifecycle.names}
        return self._process_group is None and len(groups) == 1 and None not in groups

    def follow_groups(self) -> None:
        """Tracks the groups' parameters while there is no compiled step."""
        self._follow_params()
        self.state.show(self.groups, None)

    def _follow_params(self) -> None:
        params = names_of(self.groups)
        new = [param for param in params if param not in self.lifecycle.names]
        fsdp.refuse_unsharded({param: params[param] for param in new})
        self.lifecycle.track_params(params)
        known = {p: group for p, group in self.wrapped.items() if p in params}
        self.wrapped = known | wrappers.find_wrapped(new)
        valued = list(filter(framework.is_plain, new))
        self.hooks.keep_only(params)
        self.hooks.add(valued)
        look_for_filters(new)
        self._initial_tags = {
            p: m for p, m in self._initial_tags.items() if p in params
        }
        if not any("param_names" in group for group in self.groups):
            self._initial_tags |= unnamed.tag_values(
                [*valued, *filter(is_dtensor, new)]
            )

    def follow_sharding(self) -> None:
        """A trainer may swap the groups' tensors for sharded ones."""
        firsts = (param for group in self.groups for param in group["params"][:1])
        if any(is_dtensor(p) and p not in self.lifecycle.names for p in firsts):
            self.lifecycle.unbind()
            self.follow_groups()

    def _note_wrapper(self, wrapped: wrappers.Wrapped) -> None:
        own = {p: group for p, group in wrapped.items() if p in self.lifecycle.names}
        if own.items() <= self.wrapped.items():
            return
        self.wrapped |= own
        self.follow_edits()
        self.lifecycle.unbind()
        still_synced = set()
        for group in self.groups:
            if group["process_group"] is not None:
                still_synced.update(group["params"])
            for param in group["params"] if group["grad_dtype"] else ():
                if own.get(param) is not None:
                    match_type(param)
        self.lifecycle.initial.undo(lambda tensor: tensor not in still_synced)
        self.lifecycle.initial.forget()

    def _on_gradient(self, param: torch.Tensor) -> bool:
        self.lifecycle.mark_training_started()
        step, stepper = self.lifecycle.step, self.stepper
        slot = step.slots.get(param) if step and not param.grad.requires_grad else None
        if slot and slot.is_placed:
            return False
        if stepper and stepper.param_gather and slot:
            stepper.param_gather.after_backward(slot)
        # The model may have been cast, or taken over by another optimizer.
        if step and stepper and slot and not step.weights.is_rebound(slot):
            stepper.reducer.after_backward(slot, self.in_no_sync)
        if stepper and stepper.stream.is_capturing:
            return False
        is_local = self.wrapped.get(param) is None and dist.is_initialized()
        return (
            is_local and dist.get_world_size() > 1 and not self.config.local_gradients
        )

    def bound(self, timeout: float | None) -> tuple[Step, Stepper]:
        """All ranks call this."""
        if self.stepper and self.stepper.param_gather:
            self.stepper.param_gather.end()
        if self._device().type == "cuda" or self.stepper:
            self._prepare_for_capture()
        step, implicit = self.lifecycle.bound(timeout), self._implicit_replicas
        # Until the first step, a script may yet initialize or load the model.
        is_outdated = (
            implicit.have_diverged if self.has_stepped else implicit.have_changed
        )
        if not step.is_measured and is_outdated(step.host):
            step = self.lifecycle.rebind(timeout)
        assert self.stepper
        return step, self.stepper

    def _prepare_for_capture(self) -> None:
        step, stepper, lifecycle = self.lifecycle.step, self.stepper, self.lifecycle
        if not (
            stepper.stream.is_capturing
            if stepper
            else torch.cuda.is_current_stream_capturing()
        ):
            return
        if not (step and stepper and stepper.has_stepped) or (
            self.is_outdated(step)
            or any(param in step.slots for param in lifecycle.pending)
        ):
            raise Error(
                "a CUDA graph can capture the optimizer only once it has taken a step "
                "with these groups and this state; take one before the capture"
            )
        if lifecycle.qk_clip:
            raise Error("a CUDA graph cannot capture a step with qk_clip")
        if not self._graph_settings:
            assert isinstance(self.groups, list)
            self._graph_settings = GraphSettings(
                step, stepper.stream, self.grouping, self.groups
            )
        self._graph_settings.begin_capture()

    def span_all(self, timeout: float | None) -> None:
        """All ranks call this. From now on, a sharded model's stages act together."""
        step, self._spans_all = self.lifecycle.step, True
        is_narrow = step and self.is_sharded and self._process_group is None
        if step and is_narrow and step.host.world_size < dist.get_world_size():
            self.lifecycle.rebind(timeout)

    def save(self, path: Path, timeout: float | None) -> None:
        fsdp.reshard(self.lifecycle.names, self.lifecycle.models)
        self.span_all(timeout)
        if self.stepper and self.stepper.samples:
            with self.lifecycle.enter("save", timeout).on_stream():
                if self.stepper and self.stepper.samples:
                    self.stepper.samples.drain("save")
        if self._implicit_replicas.may_exist or not self.lifecycle.step:
            step = self.lifecycle.enter("save", timeout)
            if self._implicit_replicas.have_changed(step.host):
                self.lifecycle.rebind(timeout)
        self.lifecycle.save(path, timeout)

    def load(self, path: Path, timeout: float | None) -> None:
        fsdp.reshard(self.lifecycle.names, self.lifecycle.models)
        self.span_all(timeout)
        implicit = self._implicit_replicas
        try:
            if implicit.may_exist or not self.lifecycle.step:
                host = self.lifecycle.enter("load", timeout).host
                # The file says which tensors are each other's replicas.
                implicit.saved = implicit.read(
                    together(host, partial(read_notes, path))
                )
                if implicit.have_changed(host):
                    self.lifecycle.rebind(timeout)
            self.lifecycle.load(path, timeout)
        finally:
            implicit.saved = None
            self.state.note_changed()

    def connect(self) -> Host:
        self.follow_groups()
        if _is_one_of_several() and not dist.is_initialized():
            raise Error(
                "this process is one of several, and would train alone; call "
                "torch.distributed.init_process_group() before the first step"
            )
        is_wrapped = bool(self.wrapped) or self.is_sharded
        return Host(self._host_group(), self._device(), is_wrapped)

    def describe(self, host: Host, kept: Collection[torch.Tensor]) -> Description:
        lifecycle, groups, wrapped = self.lifecycle, self.groups, self.wrapped
        # A stage may have only plain tensors.
        is_sharded = any(host.all_gather(self.is_sharded))
        layouts = together(
            host, partial(check_params, host, groups, wrapped, is_sharded)
        )
        if is_sharded:
            self._implicit_replicas.find(
                host, layouts, lifecycle.names, lifecycle.pending
            )
        else:
            self._implicit_replicas = meshes.ImplicitReplicas()
        dims = lifecycle.qk_clip.dims if lifecycle.qk_clip else {}
        places = self._implicit_replicas.places
        divide = partial(Grouping, host, groups, wrapped, kept, dims, places)
        self.grouping = together(host, divide)
        self._was_distributed = dist.is_initialized()
        return self.grouping.describe(self.config)

    def marked_replicas(self, model: nn.Module, name: str, _: object) -> Ranks | None:
        ignored = getattr(model, "_ddp_params_and_buffers_to_ignore", ())
        is_own = name in map(framework.without_compile, ignored)
        return (self.grouping.rank,) if is_own else None

    def check_unwrapped(self) -> None:
        """At the first step, when no wrapper can come any more."""
        self.grouping.check_stages()
        step = self.lifecycle.step
        given = [g["params"] for g in self.groups if g["process_group"] is not None]
        placed = {param for params in given for param in params}
        for model in self.lifecycle.models:
            for name, param in model.named_parameters():
                slot = step.slots.get(param) if step else None
                is_synced = slot and not slot.is_reduced and len(slot.replicas) > 1
                if (
                    is_synced
                    and param not in placed
                    and self.marked_replicas(model, name, param)
                ):
                    raise Error(
                        f"{name!r} is in the model's _ddp_params_and_buffers_to_ignore"
                        ", but with no DDP wrapper it would be averaged over all "
                        "ranks; give its group a process_group"
                    )

    def attach(self, step: Step) -> None:
        assert isinstance(step.host, Host)
        dtypes = self.grouping.grad_dtypes
        self.stepper = Stepper(step, step.host, dtypes, self.config)
        self.hooks.takes_samples = step.host.stream.target == "cuda"
        self.state.attach(self.groups, step)

    def detach(self, _: Step) -> None:
        assert self.stepper
        reducer, param_gather = self.stepper.reducer, self.stepper.param_gather
        if reducer.has_begun and not self._is_closed:
            raise Error(
                "the groups have changed, and their gradients are being synced; call "
                "recompile() after a change, before the next backward pass"
            )
        self.hooks.find_changes()
        if param_gather:
            param_gather.end()
        reducer.gradients.detach_from_buckets()
        reducer.unreplicated.release()
        self.stepper = self._graph_settings = None
        self.state.detach(self.groups)

    def is_outdated(self, _: Step) -> bool:
        return self.grouping.is_outdated(self.groups) or (
            dist.is_initialized() and not self._was_distributed
        )

    def to_notes(self, step: Step) -> dict[str, str]:
        tags = unnamed.to_notes(step.symbols, self._initial_tags)
        apart = self._implicit_replicas.to_notes(step.host)
        return saved.to_notes(self.groups, step.symbols) | tags | apart

    def from_notes(
        self, step: Step, found: Mapping[str, str], _: Path
    ) -> Callable[[], None]:
        unnamed.check_order(found, step.symbols, self._initial_tags)
        loaded = saved.from_notes(found, self.groups, step.symbols)
        return partial(saved.take_options, self.groups, loaded)

    def whole_state(self) -> dict[torch.Tensor, dict[str, torch.Tensor]]:
        """A rank may call this alone. A DTensor's state is DTensors."""
        self.follow_sharding()
        return self.state.whole(self.groups, self.is_sharded)

    def check_graph_follows(self, states: Mapping[torch.Tensor, State]) -> None:
        if self._graph_settings:
            self._graph_settings.check_counts(states)

    def take_states(self, states: Mapping[torch.Tensor, State]) -> None:
        """The caller has checked the states."""
        self.follow_sharding()
        self.state.take(self.groups, states)
        # A replay runs no Python that could move it in.
        if self._graph_settings:
            self.lifecycle.flush_state("load_state_dict", None)
        self.state.note_changed()

    def follow_edits(self) -> None:
        if self._is_closed:
            raise Error("this optimizer has been closed; make another")
        self.state.follow_edits(self.groups)

    def discard(self) -> None:
        if self.lifecycle.step and self.stepper:
            reducer = self.stepper.reducer
            # A capture that the stream joined here could no longer set the rates.
            if reducer.has_begun:
                with self.lifecycle.step.on_stream():
                    reducer.discard()
            reducer.reset()
        self.hooks.forget()

    def close(self) -> None:
        params, self._is_closed = self.lifecycle.names, True
        # A job that has failed has nothing left to wait for.
        with contextlib.suppress(Error):
            self.discard()
        self.lifecycle.close()
        for param in params:
            if (
                self.wrapped.get(param) is None
                and param not in self._implicit_replicas.places
            ):
                param.grad = None
        self.hooks.remove()
        self.hooks.forget()
        self.state.view.show({})


def _is_one_of_several() -> bool:
    return int(os.environ.get("WORLD_SIZE", "1")) > 1
