"""What a user can say about an import, beside the model and the mesh."""

import fnmatch
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from dtopt.importer.model import FLOAT_TYPES, Tensor
from dtopt.inputs import InputError

OPTIMIZERS = ("muon", "adamw", "sgd")

# Each action's kind of value, if it takes one, and its effect.
ACTIONS: dict[str, tuple[str | None, str]] = {
    "muon": (None, "train the matrices among these with Muon"),
    "adamw": (None, "train these with AdamW"),
    "sgd": (None, "train these with SGD"),
    "freeze": (None, "hold these, but do not train them"),
    "skip": (None, "leave these out"),
    "keep": (None, "take these although they look like no parameters"),
    "expert": (None, "these belong to routed experts"),
    "dense": (None, "these do not"),
    "input-major": (None, "these are stored as [in, out]"),
    "untie": (None, "these share no weight with a head"),
    "tie": ("NAME", "these are the same weight as NAME"),
    "split": ("SIZES", "cut the outputs for Muon: 512,128,128 or 64,64:join or none"),
    "slice": ("SIDE", "divide over tp by output, input or none"),
    "stage": ("N", "hold these on pipeline stage N, or on several: 0,3"),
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
    optimizer: str = "muon"
    """Under "muon", AdamW trains what is no hidden matrix."""
    overrides: Sequence[Override] = ()
    """A later one wins over an earlier one."""
    dtype: str | None = None
    grad_type: str | None = None
    rules: Mapping[str, Mapping[str, object]] = field(default_factory=dict)
    """Attributes by kind of rule, such as {"muon": {"weight_decay": 0.01}}."""
    clip: float | None = None
    """The largest gradient norm. With it, a step is skipped on overflow."""
    layers_per_stage: Sequence[int] | None = None
    sequence_parallel: bool = False

    def __post_init__(self) -> None:
        for kind in (self.optimizer, *self.rules):
            if kind not in OPTIMIZERS:
                raise InputError(f"{kind!r} is none of {', '.join(OPTIMIZERS)}")
        for dtype in self.dtype, self.grad_type:
            if dtype not in (None, *FLOAT_TYPES):
                raise InputError(f"{dtype!r} is none of {', '.join(FLOAT_TYPES)}")
        if self.clip is not None and not 1e-30 < self.clip < 1e30:
            raise InputError(f"the norm to clip to must be above 0, not {self.clip}")

    def each(
        self, tensors: Sequence[Tensor], *actions: str
    ) -> Iterator[tuple[Override, Tensor]]:
        """The overrides of these kinds in order, with each tensor that they match."""
        for override in self.overrides:
            if override.action in actions:
                yield from ((override, tensor) for tensor in override.select(tensors))
