# SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
"""What a user can say about an import, beside the model and the mesh."""

import fnmatch
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from dtopt.importer.model import FLOAT_TYPES, Tensor
from dtopt.importer.rules import LIBRARY, read_rule
from dtopt.inputs import InputError, StrPath
from dtopt.ir.rule import Rule, orthogonalizes

STATE_TYPES = ("bf16", "f32")
QK_THRESHOLD = 100.0

# Each action's kind of value, if it takes one, and its effect.
ACTIONS: dict[str, tuple[str | None, str]] = {
    "muon": (None, "train the matrices among these with Muon"),
    "adamw": (None, "train these with AdamW"),
    "sgd": (None, "train these with SGD"),
    "train": ("RULE", "train these with any rule, by its name"),
    "freeze": (None, "hold these, but do not train them"),
    "skip": (None, "leave these out"),
    "keep": (None, "take these although they look like no parameters"),
    "expert": (None, "these belong to routed experts"),
    "dense": (None, "these do not"),
    "input-major": (None, "these are stored as [in, out]"),
    "untie": (None, "these share no weight with a head"),
    "tie": ("NAME", "these are the same weight as NAME"),
    "split": ("SIZES", "cut the outputs apart: 512,128,128 or 64,64:join or none"),
    "slice": ("SIDE", "divide over tp by output, input or none"),
    "stage": ("N", "hold these on pipeline stage N, or on several: 0,3"),
    "heads": ("N", "for --qk-clip, these queries have N heads; none leaves them out"),
}


@dataclass(frozen=True)
class Override:
    """`pattern` is a shell pattern for whole names, in which `*` passes dots."""

    action: str
    pattern: str
    value: str = ""

    def __post_init__(self) -> None:
        if self.action not in ACTIONS:
            raise InputError(f"{self.action!r} is none of {', '.join(ACTIONS)}")
        if (kind := ACTIONS[self.action][0]) and not self.value:
            raise self.error(f"needs a value: write PATTERN={kind}")

    def error(self, problem: str) -> InputError:
        return InputError(f"--{self.action} {self.pattern!r} {problem}")

    def select(self, tensors: Sequence[Tensor]) -> list[Tensor]:
        found = _matching(self.pattern, tensors)
        if found:
            return found
        hint = f"Names look like {tensors[len(tensors) // 2].name!r}" if tensors else ""
        for wider in f"*{self.pattern}", f"{self.pattern}*", f"*{self.pattern}*":
            if near := _matching(wider, tensors):
                hint = f"{wider!r} would match {near[0].name!r}"
                break
        raise self.error(f"matches no tensor. {hint}")

    def numbers(self, text: str) -> tuple[int, ...]:
        if not re.fullmatch(r"\s*\d{1,12}(\s*,\s*\d{1,12})*\s*", text):
            raise self.error(f"needs numbers with commas between, not {text!r}")
        return tuple(map(int, text.split(",")))


def _matching(pattern: str, tensors: Iterable[Tensor]) -> list[Tensor]:
    matches = re.compile(fnmatch.translate(pattern)).match
    return [t for t in tensors if pattern in t.names or any(map(matches, t.names))]


@dataclass(frozen=True, kw_only=True)
class Options:
    optimizer: StrPath | Rule = "muon"
    """If it orthogonalizes, AdamW trains what is not a hidden matrix."""
    overrides: Sequence[Override] = ()
    """A later one wins over an earlier one."""
    dtype: str | None = None
    grad_type: str | None = None
    state_dtype: str | None = None
    hyperball: bool = False
    """For the hidden matrices."""
    cautious: bool = False
    qk_clip: float | None = None
    """The threshold."""
    rules: Mapping[str, Mapping[str, object]] = field(default_factory=dict)
    """Attributes by kind of rule, such as {"muon": {"weight_decay": 0.01}}."""
    clip: float | None = None
    """The largest gradient norm. With it, a step is skipped on overflow."""
    layers_per_stage: Sequence[int] | None = None
    sequence_parallel: bool = False

    def __post_init__(self) -> None:
        for name in self.rules:
            self.find_name(name)
        if isinstance(self.rule, Rule):
            self._check_own_rule(self.rule)
        if self.state_dtype not in (None, *STATE_TYPES):
            raise InputError(
                f"the state's type is bf16 or f32, not {self.state_dtype!r}"
            )
        if self.qk_clip is None:
            for override in (o for o in self.overrides if o.action == "heads"):
                raise override.error("is only for --qk-clip")
        elif isinstance(self.qk_clip, bool) or not 1e-30 < self.qk_clip < 1e30:
            wanted = f"a number above 0, such as {QK_THRESHOLD:g}"
            raise InputError(f"QK-clip's threshold is {wanted}, not {self.qk_clip}")
        for dtype in self.dtype, self.grad_type:
            if dtype not in (None, *FLOAT_TYPES):
                raise InputError(f"{dtype!r} is none of {', '.join(FLOAT_TYPES)}")
        if self.clip is not None and not 1e-30 < self.clip < 1e30:
            raise InputError(f"the norm to clip to must be above 0, not {self.clip}")

    def _check_own_rule(self, rule: Rule) -> None:
        if self.hyperball or self.cautious:
            option = "--hyperball" if self.hyperball else "--cautious"
            raise InputError(
                f"{option} is for the library's rules; write it into {rule.name!r}"
            )
        if unknown := sorted(
            self.attributes_of(rule.name).keys() - rule.settings.keys()
        ):
            known = ", ".join(rule.settings) or "none"
            raise InputError(
                f"{rule.name!r} has no setting {unknown[0]!r}; it has {known}"
            )
        if rule.name == "adamw" and rule.orthogonalizes:
            raise InputError("the rule needs AdamW beside it, so give it another name")

    @cached_property
    def _read(self) -> tuple[str | Rule, str | None]:
        return read_rule(self.optimizer)

    @property
    def rule(self) -> str | Rule:
        return self._read[0]

    @property
    def rule_file(self) -> str | None:
        return self._read[1]

    @property
    def name(self) -> str:
        """A user's rule takes the place of one in the library that has its name."""
        return self.rule.name if isinstance(self.rule, Rule) else self.rule

    def find_name(self, typed: str) -> str:
        """In any letter case."""
        names = {name.lower(): name for name in (*LIBRARY, self.name)}
        if typed.lower() not in names:
            raise InputError(f"{typed!r} is none of {', '.join(names.values())}")
        return names[typed.lower()]

    def rule_named(self, name: str) -> str | Rule:
        return self.rule if name == self.name else name

    def orthogonalizes(self, name: str | None) -> bool:
        return name is not None and orthogonalizes(self.rule_named(name))

    def attributes_of(self, name: str) -> dict[str, object]:
        """Those that all of the rule's parameters have."""
        rule = self.rule_named(name)
        settings = rule.settings if isinstance(rule, Rule) else {}
        canonical = {key.lower(): key for key in settings} | {
            key: key for key in settings
        }
        attributes: dict[str, object] = {"cautious": True} if self.cautious else {}
        for typed, given in self.rules.items():
            if self.find_name(typed) == name:
                attributes |= {canonical.get(key, key): given[key] for key in given}
        return attributes

    def each(
        self, tensors: Sequence[Tensor], *actions: str
    ) -> Iterator[tuple[Override, Tensor]]:
        """The overrides of these kinds in order, with each tensor that they match."""
        for override in self.overrides:
            if override.action in actions:
                yield from ((override, tensor) for tensor in override.select(tensors))
