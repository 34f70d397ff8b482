"""The compiled step of some parameters, bound to their tensors."""

import contextlib
import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import paddle
from paddle.amp.auto_cast import amp_global_state
from paddle.base import core, framework

from .. import syntax
from .._compiler import Option
from ..diagnostics import Error
from ..optimizer.checks import check_matrices
from ..optimizer.engine import LEGACY_STREAM, Engine
from ..optimizer.specs import GroupSpec, LocalGroup, ParamSpec, split_of, together
from . import options, refusals
from .host import Host
from .options import Color, Group
from .slots import Slot, collect_values


class Form(NamedTuple):
    """If this changes for a parameter, the step has to be compiled again."""

    spec: ParamSpec
    rule: str
    attributes: Mapping[str, object]
    color: Color


@dataclass(eq=False)
class Member:
    """A parameter of the optimizer."""

    name: str
    param: paddle.Tensor
    group: Group

    def form(self, multi_precision: bool) -> Form:
        param, group = self.param, self.group
        dtype = syntax.element_type(param.dtype)
        is_half = dtype in ("f16", "bf16")
        has_wide_gradient = (
            hasattr(param, "main_grad") or amp_global_state().use_master_grad
        )
        spec = ParamSpec(
            self.name,
            tuple(param.shape),
            dtype,
            "f32" if is_half and has_wide_gradient else dtype,
            multi_precision or not is_half,
            split_of(group.get("split"), self.name),
            group.get("split_dim", 0),
            bool(group.get("split_join")),
        )
        return Form(
            spec,
            options.rule_of(group),
            options.attributes_of(group, param),
            options.color_of(self.name, param, group),
        )


class Wish(NamedTuple):
    """What is asked for a trained parameter at this moment."""

    form: Form
    factor: float
    """Of the learning rate."""
    decay: float


class Step:
    """All ranks make it together. Replicas then have their first rank's values.

    Parameters of one group with equal wishes form one of the engine's groups.
    """

    def __init__(
        self,
        host: Host,
        wishes: Mapping[Member, Wish],
        rate: float,
        pipeline: Mapping[str, Option],
        agreed: Mapping[str, object],
    ) -> None:
        self.host, self._forms = host, {m: wish.form for m, wish in wishes.items()}
        alike: dict[tuple[int, str], list[Member]] = {}
        for member, wish in wishes.items():
            common = wish.form[1:], wish[1:]
            alike.setdefault((id(member.group), repr(common)), []).append(member)
        self._cohorts = list(alike.values())
        self.members = [member for cohort in self._cohorts for member in cohort]
        local = together(host, lambda: self._describe(wishes, rate))
        target, on_gpu = _device_of(host.place)
        pipeline = {"target": target, **host.limit_pipeline(), **pipeline}
        self.engine = Engine(host, local, pipeline, agreed, clip_eps=0, **on_gpu)
        self._stream = on_gpu.get("stream")
        with self.working():
            pairs = zip(self.members, self.engine.params, strict=True)
            self.slots = [Slot(m.name, m.param, live) for m, live in pairs]
            for slot, replicas in self.engine.in_shared_order(self.slots):
                if replicas and slot.data.size:
                    replicas.broadcast(slot.data, 0, True).wait()
            collect_values(self.slots)
        self._is_first = True

    def _describe(self, wishes: Mapping[Member, Wish], rate: float) -> list[LocalGroup]:
        refusals.check_tensors({m.name: m.param for m in wishes}, self.host.place)
        self._check_unwrapped()
        local = []
        for cohort, settings in zip(
            self._cohorts, self._settings(wishes, rate), strict=True
        ):
            _, rule, attributes, color = wishes[cohort[0]].form
            replicas = self.host.adopt(color.group)
            params = tuple(wishes[member].form.spec for member in cohort)
            spec = GroupSpec(rule, attributes, params, color.key or "-1", color.divisor)
            check_matrices(spec)
            local.append(LocalGroup(spec, replicas, settings))
        return local

    def _check_unwrapped(self) -> None:
        refusals.check_unwrapped({m.name: m.param for m in self.members})

    def _settings(
        self, wishes: Mapping[Member, Wish], rate: float
    ) -> list[dict[str, float]]:
        firsts = [(cohort[0].group, wishes[cohort[0]]) for cohort in self._cohorts]
        return [options.settings_of(g, rate * w.factor, w.decay) for g, w in firsts]

    def serves(self, wishes: Mapping[Member, Wish]) -> bool:
        """Whether the compiled step can do what is asked."""
        return {m: wish.form for m, wish in wishes.items()} == self._forms and all(
            len({wishes[member][1:] for member in cohort}) == 1
            for cohort in self._cohorts
        )

    @contextlib.contextmanager
    def working(self) -> Iterator[None]:
        """For work on the buckets, which autocasting must not round."""
        if self._stream and self._stream != _stream_of(self.host.place):
            raise Error("call the optimizer on the stream that it was made on")
        tracer = framework._dygraph_tracer()
        level, tracer._amp_level = tracer._amp_level, core.AmpLevel.O0
        try:
            with paddle.no_grad():
                yield
        finally:
            tracer._amp_level = level

    def run(
        self,
        wishes: Mapping[Member, Wish],
        rate: float,
        max_norm: float | None,
        overflowed: bool | None,
    ) -> paddle.Tensor | None:
        """Gives the norm, if it is to clip or a scaler has looked for an overflow."""
        self.host.turns.begin_step()
        if self._is_first:
            # The model may have been wrapped since.
            together(self.host, self._check_unwrapped)
            self._is_first = False
        self.engine.configure(self._settings(wishes, rate))
        unused = [n for n, slot in enumerate(self.slots) if not slot.collect_gradient()]
        if overflowed:
            # The gradients may have been cleaned since, but the norm must tell all.
            for slot in self.slots:
                slot.gradient.fill_(math.inf)
        collect_values(self.slots)
        norm = None
        if max_norm is not None or overflowed is not None:
            # The job's own would keep the job alive in a log.
            norm = paddle.from_dlpack(self.engine.measure(max_norm or math.inf)).clone()
        self.engine.step(unused)
        self.note_written()
        return norm

    def note_written(self) -> None:
        """So autograd refuses a graph that has saved the old values."""
        for slot in self.slots:
            slot.param._bump_inplace_version()


def _stream_of(place: paddle.CPUPlace) -> int:
    stream = paddle.device.current_stream(f"gpu:{place.gpu_device_id()}")
    return int(stream.stream_base.cuda_stream or LEGACY_STREAM)


def _device_of(place: paddle.CPUPlace) -> tuple[str, dict[str, Any]]:
    """The target, and what an engine needs to work in Paddle's stream and memory."""
    if not place.is_gpu_place():
        return "cpu", {}
    return "cuda", {
        "device": place.gpu_device_id(),
        "stream": _stream_of(place),
        "allocate": lambda size: paddle.zeros([size], "int8", device=place),
    }
