"""The compiled step of some parameter groups, bound to their tensors."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import torch

from .._compiler import Option
from ..optimizer import checks
from ..optimizer.engine import Engine
from ..optimizer.specs import GroupSpec, LocalGroup, together
from . import options, refusals
from .communicator import Communicator
from .handover import Handover
from .options import Group
from .stream import JobStream
from .views import Slot


@dataclass(frozen=True)
class Choices:
    """What all ranks must choose alike."""

    pipeline: Mapping[str, Option]
    overlap: bool
    find_unused_parameters: bool
    max_grad_norm: float | None


def named(groups: Sequence[Group]) -> Iterator[list[tuple[str, torch.Tensor]]]:
    """Each group's parameters. Without names, they are numbered through the groups."""
    first = 0
    for group in groups:
        numbers = range(first, first := first + len(group["params"]))
        names = group.get("param_names") or [f"param{number}" for number in numbers]
        yield list(zip(names, group["params"], strict=True))


def form_of(group: Group) -> object:
    """If this changes, the step has to be compiled again."""
    keys = ("rule", "maximize", "divisor", "master", "grad_dtype", "color")
    keys_of_muon = ("split", "split_dim", "split_join")
    return (
        [repr(group.get(key)) for key in keys + keys_of_muon],
        options.attributes_of(group),
        list(map(id, [group["process_group"], *group["params"]])),
    )


class Step:
    """All ranks make it together. Replicas then have their first rank's values.

    Frozen parameters are left alone, but for those in `stateful`.
    """

    def __init__(
        self,
        host: Communicator,
        groups: Sequence[Group],
        choices: Choices,
        stateful: set[torch.Tensor],
    ) -> None:
        self.host, self.choices = host, choices
        self.forms: list[object] = []
        self.frozen: list[torch.Tensor] = []
        self._trained: dict[str, torch.Tensor] = {}
        self._group_numbers: list[int] = []
        stream = JobStream(host.device)
        self.on_stream = stream.entered
        local = together(host, lambda: self._describe(groups, stateful))
        agreed = {k: v for k, v in vars(choices).items() if k != "pipeline"}
        pipeline = {"target": host.device.type, **choices.pipeline}
        with self.on_stream():
            self.engine = Engine(host, local, pipeline, agreed, **stream.for_engine())
            pairs = zip(self._trained.items(), self.engine.params, strict=True)
            self.slots = [Slot(name, param, live) for (name, param), live in pairs]
            self.symbols = {slot.param: slot.live.name for slot in self.slots}
            self.handover = Handover(
                self.engine, self.slots, choices.overlap, self.on_stream
            )
            self.views = self.handover.views
            self._copy_to_replicas()
        self._is_first = True

    def _describe(
        self, groups: Sequence[Group], stateful: set[torch.Tensor]
    ) -> list[LocalGroup]:
        listed = [pair for pairs in named(groups) for pair in pairs]
        checks.check_names(listed)
        everything = dict(listed)
        refusals.check_tensors(everything)
        refusals.check_unwrapped(everything)
        local = []
        for number, (group, pairs) in enumerate(
            zip(groups, named(groups), strict=True)
        ):
            self.forms.append(form_of(group))
            trained = {n: p for n, p in pairs if p.requires_grad or p in stateful}
            self.frozen += [param for name, param in pairs if name not in trained]
            checks.check_split(group.get("split"), dict(pairs))
            if not trained:
                continue
            spec = GroupSpec(
                group["rule"],
                options.attributes_of(group),
                tuple(options.describe_param(n, p, group) for n, p in trained.items()),
                None if group["color"] is None else str(group["color"]),
                group["divisor"],
                bool(group["maximize"]),
            )
            checks.check_matrices(spec)
            replicas = self.host.adopt(group["process_group"])
            local.append(LocalGroup(spec, replicas, options.settings_of(group)))
            self._trained |= trained
            self._group_numbers.append(number)
        return local

    def _copy_to_replicas(self) -> None:
        for slot, group in self.engine.in_shared_order(self.slots):
            if group and slot.data.numel():
                with self.host.watched("the copy of parameters to their replicas"):
                    group.broadcast(slot.data, 0).wait()

    def release(self) -> None:
        """The allocator knows only of the job's stream, which must pass all readers."""
        with self.on_stream():
            self.views.release()

    @property
    def is_measured(self) -> bool:
        return self.engine.norm is not None

    def _collect(self) -> list[int]:
        if self._is_first:
            # The model may have been wrapped, or initialized through `.data`, since.
            together(self.host, lambda: refusals.check_unwrapped(self._trained))
            self.views.distrust_masters()
            self._is_first = False
        return self.handover.complete()

    def measure(self, max_norm: float, scale: torch.Tensor | None) -> torch.Tensor:
        with self.on_stream():
            self._collect()
            # The job's own decides on the skip, and would keep the job alive in a log.
            return torch.from_dlpack(self.engine.measure(max_norm, scale)).clone()

    def run(self, groups: Sequence[Group], scale: torch.Tensor | None) -> None:
        settings = [options.settings_of(groups[n]) for n in self._group_numbers]
        with self.on_stream():
            self.engine.configure(settings)
            unused = self._collect()
            self.views.collect_values()
            skips = self.choices.find_unused_parameters
            self.engine.step(unused if skips else None, scale)
        self.handover.reset()
        self.views.note_written()

    def zero(self, set_to_none: bool) -> None:
        with self.on_stream():
            self.handover.discard()
            self.views.zero(set_to_none)
