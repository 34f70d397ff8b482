"""Describes an optimizer's parameters in the terms that are compiled."""

from collections.abc import Mapping
from dataclasses import replace

from dtopt.optimizer.specs import GroupSpec, LocalGroup

from . import formulas, refusals
from .colors import Color
from .host import Host
from .members import Member, Wish


class Grouping:
    """Parameters of one group with equal wishes form one of the engine's groups."""

    def __init__(self, wishes: Mapping[Member, Wish]) -> None:
        self._forms = {member: wish.form for member, wish in wishes.items()}
        alike: dict[tuple[int, str], list[Member]] = {}
        for member, wish in wishes.items():
            common = wish.form[1:], wish[1:]
            alike.setdefault((id(member.group), repr(common)), []).append(member)
        self.colors = colors = {m.name: form.color for m, form in self._forms.items()}
        # Stages must list the weights that they share in one order.
        self._cohorts = sorted(
            alike.values(),
            key=lambda c: (
                str(colors[c[0].name].key) if colors[c[0].name].stages else ""
            ),
        )
        self.members = [member for cohort in self._cohorts for member in cohort]

    def describe(
        self,
        host: Host,
        settings: list[dict[str, float]],
        shared: Mapping[str, tuple[str, Color]],
    ) -> list[LocalGroup]:
        refusals.check_tensors({m.name: m.param for m in self._forms}, host.place)
        local = []
        for cohort, own in zip(self._cohorts, settings, strict=True):
            _, rule, attributes, color, _, shards = self._forms[cohort[0]]
            params = tuple(self._forms[member].spec for member in cohort)
            if color.stages:
                name, color = shared[cohort[0].name]
                params = (replace(params[0], name=name), *params[1:])
            spec = GroupSpec(
                rule,
                attributes,
                params,
                color.key,
                color.divisor,
                reduced=color.reduced,
            )
            for member, param in zip(cohort, params, strict=True):
                refusals.check_slice(member.param, param, spec)
            replicas = host.own_numbers(color.replicas)
            local.append(LocalGroup(spec, replicas, own, host.own_numbers(shards)))
        return local

    def settings(
        self, wishes: Mapping[Member, Wish], rate: float
    ) -> list[dict[str, float]]:
        firsts = [(cohort[0].keys, wishes[cohort[0]]) for cohort in self._cohorts]
        return [formulas.settings_of(k, rate * w.factor, w.decay) for k, w in firsts]

    def serves(self, wishes: Mapping[Member, Wish]) -> bool:
        return {m: wish.form for m, wish in wishes.items()} == self._forms and all(
            len({wishes[member][1:] for member in cohort}) == 1
            for cohort in self._cohorts
        )
