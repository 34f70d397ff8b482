# SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
"""Translates an optimizer's parameters into the specs that are compiled."""

from collections.abc import Mapping
from dataclasses import replace

from dtopt.optimizer.specs import GroupSpec, LocalGroup

from . import formulas, validation
from .colors import Color
from .host import Host
from .members import Member, ParamConfig


class Grouping:
    """Parameters of one group with equal configs form one of the engine's groups."""

    def __init__(self, configs: Mapping[Member, ParamConfig]) -> None:
        self._signatures = {
            member: config.signature for member, config in configs.items()
        }
        alike: dict[tuple[int, str], list[Member]] = {}
        for member, config in configs.items():
            common = config.signature[1:], config[1:]
            alike.setdefault((id(member.group), repr(common)), []).append(member)
        self.colors = colors = {
            m.name: signature.color for m, signature in self._signatures.items()
        }
        # Stages must list the weights that they share in one order.
        self._subgroups = sorted(
            alike.values(),
            key=lambda c: (
                str(colors[c[0].name].key) if colors[c[0].name].stages else ""
            ),
        )
        self.members = [member for subgroup in self._subgroups for member in subgroup]

    def describe(
        self,
        host: Host,
        settings: list[dict[str, float]],
        shared: Mapping[str, tuple[str, Color]],
    ) -> list[LocalGroup]:
        validation.check_tensors(
            {m.name: m.param for m in self._signatures}, host.place
        )
        local = []
        for subgroup, own in zip(self._subgroups, settings, strict=True):
            _, rule, attributes, color, _, shards = self._signatures[subgroup[0]]
            params = tuple(self._signatures[member].spec for member in subgroup)
            if color.stages:
                name, color = shared[subgroup[0].name]
                params = (replace(params[0], name=name), *params[1:])
            spec = GroupSpec(
                rule,
                attributes,
                params,
                color.key,
                color.divisor,
                reduced=color.reduced,
            )
            for member, param in zip(subgroup, params, strict=True):
                validation.check_slice(member.param, param, spec)
            replicas = host.to_group_ranks(color.replicas)
            local.append(LocalGroup(spec, replicas, own, host.to_group_ranks(shards)))
        return local

    def settings(
        self, configs: Mapping[Member, ParamConfig], rate: float
    ) -> list[dict[str, float]]:
        firsts = [
            (subgroup[0].keys, configs[subgroup[0]]) for subgroup in self._subgroups
        ]
        return [formulas.settings_of(k, rate * w.factor, w.decay) for k, w in firsts]

    def serves(self, configs: Mapping[Member, ParamConfig]) -> bool:
        return {
            m: config.signature for m, config in configs.items()
        } == self._signatures and all(
            len({configs[member][1:] for member in subgroup}) == 1
            for subgroup in self._subgroups
        )
