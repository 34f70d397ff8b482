"""What a traced run leaves behind. Ranks are global unless said otherwise."""

from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from dtopt.check.program import Shape, Site


class Request(NamedTuple):
    """`command` is what would follow `python`: a script or -m, and arguments."""

    command: list[str]
    ranks: int
    timeout: float
    pretends_cuda: bool


class ProcessGroup(NamedTuple):
    """`backend` is the one that the script asked for."""

    name: str
    ranks: tuple[int, ...]
    description: str
    backend: str

    @property
    def key(self) -> tuple[str, tuple[int, ...]]:
        return self.name, self.ranks

    @property
    def may_be_gloo(self) -> bool:
        """With no back end named, or one for each device, the tensors decide."""
        return self.backend == "undefined" or "gloo" in self.backend


class Call(NamedTuple):
    """Calls that start together share a `batch`. A receive from anyone has no `peer`.

    `parts` is set if the members' parts differ in size. It has the numbers of elements
    that go to each member, and of those that come from each.
    """

    kind: str
    group: ProcessGroup
    site: Site
    batch: int
    dtype: str | None = None
    shape: Shape | None = None
    peer: int | None = None
    reduction: str | None = None
    tag: int = 0
    parts: tuple[Shape, Shape] | None = None


class Waited(NamedTuple):
    """A rank's calls are numbered from 0."""

    numbers: tuple[int, ...]
    site: Site


class Ending(NamedTuple):
    """`running` and `waiting` say what the rank did when the run was ended."""

    how: Literal["finished", "failed", "running", "waiting"]
    site: Site | None = None
    message: str = ""
    traceback: str = ""


class Stall(NamedTuple):
    """Where a rank stood when none could go on. `what` is set unless it is a call."""

    site: Site
    what: str = ""


@dataclass
class RankRecord:
    events: list[Call | Waited] = field(default_factory=list)
    # Every group that it asked for, whether or not it is a member.
    groups: list[tuple[ProcessGroup, Site]] = field(default_factory=list)
    # The sender that each receive from anyone met.
    senders: dict[int, int] = field(default_factory=dict)
    ending: Ending | None = None
    stall: Stall | None = None
    # Its number of calls when it first got made-up values, and where that was.
    made_up: tuple[int, Site] | None = None
    # What it has done that bears on the result: "cuda" or "threads".
    habits: set[str] = field(default_factory=set)


class Delivery(NamedTuple):
    """The bytes of each output of a call, or None if they must be made up."""

    pieces: list[bytes] | None
    sender: int | None = None


class Reply(NamedTuple):
    deliveries: dict[int, Delivery]
    is_made_up: bool
    value: object = None
