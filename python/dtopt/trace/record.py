# SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
"""The records of a traced run. Ranks are global unless said otherwise."""

from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from dtopt.check.program import Shape, Site


class Gpu(NamedTuple):
    """`name` is its machine's, such as "cuda:1"."""

    machine: int
    name: str
    # If the rank has no such GPU, how many it has.
    count_if_absent: int | None = None


# None if it is not known.
Device = Gpu | Literal["cpu"] | None


class Request(NamedTuple):
    """`command` is what would follow `python`: a script or -m, and arguments."""

    command: list[str]
    ranks: int
    timeout: float
    pretends_cuda: bool
    shares_hash_seed: bool
    nodes: int

    @property
    def ranks_per_node(self) -> int:
        return self.ranks // self.nodes


class ProcessGroup(NamedTuple):
    """`backend` is the one that the script asked for."""

    name: str
    ranks: tuple[int, ...]
    description: str
    backend: str
    # Whether NCCL connects it when it is made, as it does given a `device_id`.
    is_eager: bool = False

    @property
    def key(self) -> tuple[str, tuple[int, ...]]:
        return self.name, self.ranks

    @property
    def may_be_gloo(self) -> bool:
        """With no back end named, or one for each device, the tensors decide."""
        return self.backend == "undefined" or "gloo" in self.backend

    @property
    def may_be_nccl(self) -> bool:
        return self.backend == "undefined" or "nccl" in self.backend

    @property
    def takes_only_gpus(self) -> bool:
        return self.backend in ("undefined", "nccl", "cuda:nccl")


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
    device: Device = None
    is_batched: bool = False
    # The current key of the loop around it, as in `for key in metrics`.
    key: str | None = None

    @property
    def is_pairwise(self) -> bool:
        """NCCL connects just the two ends for it, and not the whole group."""
        return self.kind in ("send", "recv") and not self.is_batched

    @property
    def signature(self) -> tuple[object, ...]:
        """What the members of a collective must agree on."""
        shape = None if self.parts else self.shape or (1,)
        return self.kind, self.dtype, shape, self.peer, self.reduction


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
    # Each init_process_group that was given a device, as if it were a call.
    bindings: list[Call] = field(default_factory=list)
    # The sender that matched each receive from any rank.
    senders: dict[int, int] = field(default_factory=dict)
    ending: Ending | None = None
    stall: Stall | None = None
    # Its number of calls when it first got made-up values, and where that was.
    made_up: tuple[int, Site] | None = None
    # Its current GPU when it last called torch.save.
    saved_from: Device = None
    # What it has done that bears on the result: "cuda", "threads" or "spawns".
    features: set[str] = field(default_factory=set)

    @property
    def real_calls(self) -> list[Call]:
        """Those that made-up values cannot have caused."""
        calls = [event for event in self.events if isinstance(event, Call)]
        return calls[: self.made_up[0]] if self.made_up else calls


class Delivery(NamedTuple):
    """The bytes of each output of a call, or None if they must be made up."""

    pieces: list[bytes] | None
    sender: int | None = None


class Reply(NamedTuple):
    deliveries: dict[int, Delivery]
    is_made_up: bool
    value: object = None
