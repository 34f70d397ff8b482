# SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
"""Compiles and runs the step of a framework's parameter groups."""

import json
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from dtopt import __version__
from dtopt._runtime import Buffer
from dtopt.compiler.driver import Option
from dtopt.runtime.job import Job, LiveParam

from .agreement import agree, digest_of, expect_same
from .desync import Fingerprints
from .machines import find_nodes
from .programs import Programs
from .specs import Host, LocalGroup, together


class Engine:
    """All ranks make it together, and call its methods in one order.

    Parameters are numbered through the groups that it was given, none of them empty.
    `agreed` has any further options that ranks must not differ in. Clipping adds
    `clip_eps` to the norm.

    `connect` is for a framework whose groups all ranks make together, each in the order
    of its ranks. It gets those of this rank's cut matrices before the job needs them.
    """

    def __init__(
        self,
        host: Host,
        groups: Sequence[LocalGroup],
        pipeline: Mapping[str, Option],
        agreed: Mapping[str, object],
        *,
        clip_eps: float,
        overlaps: bool = False,
        device: int = 0,
        stream: int = 0,
        allocate: Callable[[int], object] | None = None,
        multiply: Callable[..., None] | None = None,
        connect: Callable[[Iterable[tuple[int, ...]]], None] | None = None,
    ) -> None:
        self._host = host
        expect_same(host, {"dtopt's version": __version__, **pipeline, **agreed})
        declarations, self._numbers = agree(host, groups)
        programs = Programs(
            find_nodes(host, str(pipeline["target"])),
            declarations,
            clip_eps,
            may_reorder=not connect and pipeline.get("cut_matrices") is not False,
            overlaps=overlaps,
        )
        self.module = programs.module()
        given: dict[str, Any] = dict(pipeline)
        self.compiled = together(host, lambda: self.module.compile(**given))
        plan = json.dumps(self.compiled.plan, sort_keys=True)
        expect_same(host, {"the hash of the compiled plan": digest_of(plan)})

        tunings = {name: n for n in self._numbers for name in programs.symbols[n]}
        names = list(tunings)
        self.replicas = [g.replicas for g in groups for _ in g.spec.params]
        """The replicas of each parameter."""
        self.shards_state = any(not d.spec.placed for d in declarations)
        """Whether any rank's replicas may keep only parts of their state."""
        if connect:
            teams = self._teams(dict(zip(names, self.replicas, strict=True)))
            connect(teams | {group.shards for group in groups if group.shards})
        self.job = Job(
            self.compiled,
            host,
            device=device,
            stream=stream,
            allocate=allocate,
            multiply=multiply,
        )
        self.params: list[LiveParam] = [self.job.params[name] for name in names]
        self.job.set_tunings(tunings)
        self._rates = [0.0] * len(declarations)
        # It stays in place, since a CUDA graph reads it there.
        self._factors = host.numbers(self._rates)
        self.job.scale_rates(self._factors)
        self._unused: list[int] | None = None
        self._settings: dict[int, Mapping[str, float]] = defaultdict(dict)
        self._fingerprints: Fingerprints = defaultdict(dict)
        self._fingerprints_by_group = [
            (
                f" of the group of {group.spec.params[0].name!r}",
                [
                    self._fingerprints[some]
                    for some in (group.replicas, group.shards)
                    if some
                ],
            )
            for group in groups
        ]
        self._one = host.scalar(1.0)
        self.configure(dict(enumerate(group.settings for group in groups)))
        self.norm: Buffer | None = None
        """Set while the gradients are synced: from `measure` to `step` or `discard`."""

    def _teams(self, replicas: Mapping[str, Sequence[int]]) -> set[tuple[int, ...]]:
        """The owners of each matrix that this rank has a part of."""
        teams = (
            tuple(replicas[matrix["param"]][owner] for owner in matrix["owners"])
            for matrix in self.compiled.plan["matrices"]
            if matrix["param"] in replicas
        )
        return {team for team in teams if self._host.rank in team}

    def configure(self, settings: Mapping[int, Mapping[str, float]]) -> None:
        """Takes the `lr` and the rule's settings of some groups, by their numbers."""
        numbers, known = self._numbers, self._settings
        changes = [
            (index, key, value)
            for index, given in settings.items()
            if given != known[index]
            for key, value in given.items()
            if value != known[index].get(key)
        ]
        if not changes:
            return
        self.job.tune([(numbers[i], key, v) for i, key, v in changes if key != "lr"])
        known |= settings
        for index, key, value in changes:
            if key == "lr":
                self._rates[numbers[index]] = value
            where, of_group = self._fingerprints_by_group[index]
            for fingerprints in of_group:
                fingerprints[key + where] = value
        self._host.write_numbers(self._factors, self._rates)

    def fingerprint_params(self, values: Iterable[tuple[int, float]]) -> Fingerprints:
        """Groups (parameter number, value) pairs by the parameters' replicas."""
        fingerprints: Fingerprints = defaultdict(dict)
        for index, value in values:
            fingerprints[self.replicas[index]][self.params[index].name] = value
        return fingerprints

    def fingerprint_settings(self) -> Fingerprints:
        """Of the settings that `configure` was last given."""
        return self._fingerprints

    def measure(self, max_norm: float, scale: object = None) -> Buffer:
        """Syncs the gradients, divides them by `scale`, and clips them to `max_norm`.

        It gives their norm before the clipping. If that is not finite, the next step
        is skipped. A scale is an f64 scalar on the device.
        """
        [self.norm] = self.job.call(
            "measure" if self.norm is None else "remeasure",
            self._one if scale is None else scale,
            self._host.scalar(max_norm),
        )
        return self.norm

    def are_marked(self, unused: Sequence[int]) -> bool:
        return unused == self._unused

    def mark_unused(self, unused: list[int] | None) -> None:
        """For the next step. None, given on all ranks, repeats the last list."""
        if unused is None:
            self.job.repeat_unused()
        else:
            self.job.mark_unused(self.params[index].name for index in unused)
            self._unused = unused

    def step(self, scale: object = None) -> None:
        """Leaves the buckets' gradients zero.

        A scale needs a `measure` before it, and divides the gradients further.
        """
        norm, self.norm = self.norm, None
        if norm is None:
            self.job.call("step")
        else:
            self.job.call("finish", self._one if scale is None else scale, norm)

    def discard(self) -> None:
        """Zeroes gradients that have been measured and not stepped."""
        if self.norm is not None:
            self.norm = None
            self.job.call("discard")

    def learn_order(self, order: Sequence[str]) -> None:
        """Takes the order in which this rank's gradients have become final."""
        times = {name: (time << 20) // len(order) for time, name in enumerate(order)}
        # Of the ranks that hold the same parameters, only one sends its order.
        holdings = self._host.all_gather(digest_of([p.name for p in self.params]))
        merged: dict[str, int] = {}
        for source in sorted(map(holdings.index, set(holdings))):
            for name, time in self._host.broadcast(times, source).items():
                merged[name] = max(time, merged.get(name, 0))
        self.job.expect_order(merged)

    def step_counts(self) -> list[int]:
        counts = self.job.step_counts()
        return [counts[param.name] for param in self.params]

    def set_step_counts(self, counts: Sequence[int]) -> None:
        names = [param.name for param in self.params]
        self.job.set_step_counts(dict(zip(names, counts, strict=True)))
