# SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
"""The life cycle's `Adapter` for Paddle: an optimizer's members, wrappers and hooks."""

import copy
import json
import weakref
from collections.abc import Callable, Collection, Container, Mapping, Sequence
from functools import partial

import paddle

from dtopt.compiler.driver import Option
from dtopt.diagnostics import Error
from dtopt.optimizer.lifecycle import Lifecycle
from dtopt.optimizer.model import Slices
from dtopt.optimizer.specs import Ranks, together
from dtopt.optimizer.step import Description, Step
from dtopt.runtime.job import Path

from . import clipping, formulas, framework, fused, notes, param_order, slices, state
from .colors import Layout, join_stages, key_of, names_group
from .description import Grouping
from .gradients import Gradient
from .host import Host
from .members import Member, ParamConfig
from .qk_clip import QKClip
from .step_order import StepOrderCheck
from .wrappers import Wrappers

_SCHEDULER_KEY, _SCHEDULER_VERSION = "paddle scheduler", 1
Slicings = Mapping[paddle.Tensor, slices.Slicing]


class Binding:
    """All ranks make it together."""

    host: Host
    grouping: Grouping
    configs: dict[Member, ParamConfig]
    _layout: Layout
    """These belong to the current compiled step."""

    def __init__(
        self,
        optimizer: paddle.optimizer.Optimizer,
        members: Sequence[Member],
        group: object,
        model: paddle.nn.Layer | None,
        pipeline: Mapping[str, Option],
        local_gradients: bool,
        qk_clip: QKClip | None,
    ) -> None:
        # Paddle's own tools set its attributes, so they are read anew in each step.
        self._optimizer = weakref.proxy(optimizer)
        self._members, self._group, self._pipeline = members, group, pipeline
        self._local_gradients, self._wrappers = local_gradients, Wrappers()
        self._qk_clip = qk_clip
        self._order_checks: dict[object, StepOrderCheck] = {}
        self.gradients: list[Gradient] = []
        self.lifecycle = Lifecycle(framework, self, notes.FORMAT, model, qk_clip)
        self.lifecycle.rebind(None)

    def _configs(self, kept: Container[paddle.Tensor]) -> dict[Member, ParamConfig]:
        optimizer, configs = self._optimizer, {}
        ratio, decays = optimizer._lr_ratio, optimizer._apply_decay_param_fun
        dims = self.lifecycle.qk_clip.dims if self.lifecycle.qk_clip else {}
        for member in self._members:
            param, keys = member.param, member.keys
            if param.stop_gradient and param not in kept:
                continue
            own = (getattr(param, "optimize_attr", None) or {}).get("learning_rate", 1)
            factor = float(keys.get("learning_rate", own))
            factor *= float(ratio(param)) if ratio else 1
            decay = formulas.decay_of(member.name, param, keys)
            decay = decay if decays is None or decays(param.name) else 0.0
            signature = member.signature(
                self._layout,
                multi_precision=optimizer._multi_precision,
                decays=bool(decay),
                rescale_dim=dims.get(param),
            )
            configs[member] = ParamConfig(signature, factor, decay)
        clipping.check(optimizer._grad_clip, configs)
        return configs

    def settings(self) -> list[dict[str, float]]:
        return self.grouping.settings(self.configs, self._optimizer.get_lr())

    def connect(self) -> Host:
        members, group = self._members, self._group
        self.lifecycle.track_params({member.param: member.name for member in members})
        self._wrappers.refresh(self.lifecycle.names)
        if group is None and not any(
            names_group(m.name, m.param, m.group) or slices.is_slice(m.param)
            for m in members
        ):
            group = self._wrappers.common_group
        self.host = Host(group, members[0].param.place, self._order_checks)
        return self.host

    def _find_slicings(self, host: Host) -> tuple[Slicings, Slicings]:
        """All ranks call this. It gives all of them, and those that are joined."""
        names = {
            tensor: f"{path}.{key}".lstrip(".")
            for model in self.lifecycle.models
            for path, layer in framework.named_layers(model)
            for key, tensor in (*layer._parameters.items(), *layer._buffers.items())
            if tensor is not None
        } | dict(self.lifecycle.names)
        groups = {member.param: member.group for member in self._members}

        def find() -> tuple[Slicings, dict[paddle.Tensor, object]]:
            found = slices.find_slicings(names)
            return found, {
                t: (names[t], key_of(names[t], t, groups.get(t, {}))) for t in found
            }

        found, labels = together(host, find)
        return found, slices.find_joined(host, found, labels)

    def describe(self, host: Host, kept: Collection[paddle.Tensor]) -> Description:
        slicings, joined = self._find_slicings(host)
        for member in self._members:
            member.slicing = joined.get(member.param)

        def find_replicas() -> dict[paddle.Tensor, Ranks]:
            lifecycle = self.lifecycle
            self._layout = Layout(
                host, lifecycle.names, self._wrappers.groups, slicings
            )
            if self._qk_clip:
                self._qk_clip.check_joined(joined)
            self.configs = self._configs(kept)
            return {
                m.param: host.to_group_ranks(
                    self._layout.color_of(m.name, m.param, m.group).replicas
                )
                for m in (self._members if self.lifecycle.models else ())
            }

        replicas = together(host, find_replicas)
        self.grouping = grouping = Grouping(self.configs)
        shared = join_stages(host, grouping.colors)
        local = together(host, lambda: grouping.describe(host, self.settings(), shared))
        teams = {t: host.to_group_ranks(one.ranks) for t, one in joined.items()}
        host.connect({*(group.replicas for group in local), *teams.values()})
        return Description(
            local,
            [member.param for member in grouping.members],
            {m.param: m.state_shapes() for m in grouping.members},
            replicas,
            bool(self._wrappers.groups),
            {**host.limit_pipeline(), **self._pipeline},
            {"clip_norm": clipping.max_norm_of(self._optimizer._grad_clip)},
            clip_eps=0,
            slices={
                t: Slices(joined[t].axis, ranks, partial(host.gather, ranks))
                for t, ranks in teams.items()
            },
        )

    def marked_replicas(
        self, _: object, name: str, tensor: paddle.Tensor
    ) -> Ranks | None:
        if tensor in self.lifecycle.names:
            return None
        color = self._layout.color_of(name, tensor, {})
        marks = (getattr(tensor, key, False) for key in ("no_sync", "is_distributed"))
        # A wrapper makes the others equal, though it averages no gradient of theirs.
        if color.reduced and not any(marks):
            return None
        known = self.host.global_ranks
        return self.host.to_group_ranks(
            [rank for rank in color.replicas if rank in known]
        )

    def attach(self, step: Step) -> None:
        slots, colors = step.slots, self.grouping.colors
        self.lifecycle.initial.undo(
            lambda p: p in slots and len(slots[p].replicas) == 1
        )
        # A pipeline adds up the gradients of a weight that its stages share.
        self.gradients = [
            Gradient(slot, not (self._local_gradients or colors[slot.name].stages))
            for slot in slots.values()
        ]

    def detach(self, _: Step) -> None:
        while self.gradients:
            self.gradients.pop().detach_from_buckets()

    def is_outdated(self, step: Step) -> bool:
        self._wrappers.refresh([member.param for member in self._members])
        self.configs = self._configs(step.slots)
        return not self.grouping.serves(self.configs)

    def to_notes(self, step: Step) -> dict[str, str]:
        rate = self._optimizer._learning_rate
        note = {"version": _SCHEDULER_VERSION, **state.of_scheduler(rate)}
        return {
            notes.FORMAT.trained + name: "yes" for name in step.symbols.values()
        } | {
            **fused.to_notes(step, self.grouping.members),
            param_order.NOTE_KEY: param_order.to_note(step, self._members),
            _SCHEDULER_KEY: json.dumps(note, default=float),
        }

    def from_notes(
        self, step: Step, found: Mapping[str, str], path: Path
    ) -> Callable[[], None]:
        note = json.loads(found.get(_SCHEDULER_KEY, "{}"))
        if note.get("version", 1) > _SCHEDULER_VERSION:
            raise Error(f"a later dtopt saved the scheduler in {path}")
        rate = self._optimizer._learning_rate
        state.set_scheduler(copy.deepcopy(rate), note)
        param_order.check(found, step, self._members, path)
        fused.check(found, step, self.grouping.members, path)
        return partial(state.set_scheduler, rate, note)
