"""One rank's dump, boiled down to what the check needs."""

import json
import math
import operator
import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from dtopt.inputs import InputError

from ..frames import find_site
from ..program import Shape, Site, without_collector
from .files import MAX_RANKS, load

_DTYPES = {
    "byte": "uint8",
    "char": "int8",
    "short": "int16",
    "int": "int32",
    "long": "int64",
    "half": "float16",
    "float": "float32",
    "double": "float64",
    "complexfloat": "complex64",
    "complexdouble": "complex128",
}
# Each kind has several names, which all begin alike once their underscores are gone.
_KINDS = {
    "allreducebarrier": "barrier",
    "allreduce": "all_reduce",
    "allgather": "all_gather",
    "alltoall": "all_to_all",
    "reducescatter": "reduce_scatter",
    "reduce": "reduce",
    "broadcast": "broadcast",
}
_NAME = re.compile(r"(?:(\w+):)?(\w+)(?: (\d+) ?(?:->|<-) ?(\d+))?.*", re.DOTALL)
_PLACE = operator.itemgetter("filename", "line")


class Call(NamedTuple):
    """What partners must agree on. `peer` is a position in the group."""

    kind: str
    peer: int | None = None
    dtype: str | None = None
    shape: Shape | None = None
    # The tensors after the first.
    more: str = ""


class Launch(NamedTuple):
    """A collective with its number in the group, or a batch of sends and receives."""

    record: int
    group: str
    sequence: int | None
    calls: tuple[Call, ...]
    has_ended: bool
    site: Site | None
    time: int
    # How many elements an all_to_all sends in all, and how many it expects.
    totals: tuple[int, int] | None


@dataclass
class Dump:
    path: Path
    launches: list[Launch] = field(default_factory=list)
    members: dict[str, tuple[int, ...]] = field(default_factory=dict)
    descriptions: dict[str, str] = field(default_factory=dict)
    # Each group's place among those that this rank is in.
    local_ids: dict[str, int] = field(default_factory=dict)
    # Gloo's groups. It does not tell a call that failed from one that finished.
    gloo_groups: set[str] = field(default_factory=set)
    has_lost_entries: bool = False


def _shape(sizes: list[Any]) -> Shape:
    is_whole = all(type(size) is int and size >= 0 for size in sizes)
    if not is_whole or math.prod(max(size, 1) for size in sizes) > 2**40:
        raise ValueError("its sizes are not those of a tensor")
    # A scalar may meet a vector of one, so that must not count as a difference.
    return tuple(sizes) or (1,)


def _tensors(entry: dict[str, Any], side: str) -> list[tuple[str | None, Shape]]:
    shapes = list(map(_shape, entry.get(f"{side}_sizes") or []))
    names = [name.lower() for name in entry.get(f"{side}_dtypes") or []]
    for name in names:
        if not (name.isascii() and name.isidentifier()):
            raise ValueError(f"{name!r} is no type of a tensor")
    dtypes = [_DTYPES.get(name, name) for name in names] or [None] * len(shapes)
    return list(zip(dtypes, shapes, strict=False))


def _read_call(entry: dict[str, Any]) -> tuple[str, Call]:
    """The library, and the call."""
    match = _NAME.fullmatch(entry["profiling_name"])
    if not match:
        raise ValueError("its profiling_name is not like nccl:all_reduce")
    library, name, _, peer = match.groups("")
    plain = name.lower().replace("_", "")
    kind = next((_KINDS[key] for key in _KINDS if plain.startswith(key)), name)
    if kind in ("send", "recv") and not peer:
        raise ValueError(f"its {kind} names no peer")
    # One side is alike on all members, and the other may depend on the root.
    sides = ["input", "output"]
    if kind in ("recv", "scatter", "reduce_scatter"):
        sides.reverse()
    tensors = _tensors(entry, sides[0]) or _tensors(entry, sides[1])
    if kind == "barrier" or not tensors:
        return library, Call(kind, int(peer) if peer else None)
    (dtype, shape), *rest = tensors
    if kind == "all_to_all" or "_v" in name or "sparse" in name:
        return library, Call(kind, None, dtype)
    more = " ".join(f"and {dtype}{list(shape)}" for dtype, shape in rest)
    return library, Call(kind, int(peer) if peer else None, dtype, shape, more)


def _read_totals(entry: dict[str, Any]) -> tuple[int, int] | None:
    inputs, outputs = _tensors(entry, "input"), _tensors(entry, "output")
    if not inputs or not outputs or len({dtype for dtype, _ in inputs + outputs}) > 1:
        return None
    sent, expected = (sum(math.prod(s) for _, s in side) for side in (inputs, outputs))
    return sent, expected


def _read_members(config: dict[str, Any], dump: Dump) -> None:
    for name, group in config.items():
        ranks = group["ranks"]
        ranks = json.loads(ranks) if isinstance(ranks, str) else ranks
        is_valid = all(type(rank) is int and 0 <= rank < MAX_RANKS for rank in ranks)
        if not is_valid or len(set(ranks)) < len(ranks):
            raise ValueError(f"the ranks of group {name} are not distinct numbers")
        # Gloo lists its groups before they have a name or members.
        if ranks and name != "":
            dump.members[str(name)] = tuple(ranks)


class _Known(NamedTuple):
    """What entries of the same call have in common."""

    group: str
    calls: tuple[Call, ...]
    is_gloo: bool
    totals: tuple[int, int] | None


class _Reader:
    def __init__(self, dump: Dump) -> None:
        self.dump = dump
        self.calls: dict[tuple[Any, ...], _Known] = {}
        self.sites: dict[tuple[object, ...], Site | None] = {}
        # What the launches since the last change of these numbers have in common.
        self.run: tuple[object, ...] = ()
        self.run_start = 0

    def _learn(self, entry: dict[str, Any]) -> _Known:
        library, call = _read_call(entry)
        name, description = entry["process_group"]
        group = str(name)
        self.dump.descriptions[group] = str(description)
        if type(entry.get("pg_id")) is int:
            self.dump.local_ids[group] = entry["pg_id"]
        if library == "gloo":
            self.dump.gloo_groups.add(group)
        totals = _read_totals(entry) if call.kind == "all_to_all" else None
        return _Known(group, (call,), library == "gloo", totals)

    def _site(self, frames: list[dict[str, Any]]) -> Site | None:
        key = tuple(map(_PLACE, frames))
        if key not in self.sites:
            self.sites[key] = find_site(
                (frame["filename"], max(int(frame["line"]), 0), str(frame["name"]))
                for frame in frames
            )
        return self.sites[key]

    def _close_batch(self, closing: Launch) -> None:
        """Only the entry that ends a batch has its state."""
        launches = self.dump.launches
        members = launches[self.run_start :]
        del launches[self.run_start :]
        # The ring buffer may have cut the oldest batch in two.
        if members and (launches or members[0].record == 0 or not closing.has_ended):
            calls = tuple(call for member in members for call in member.calls)
            merged = members[0]._replace(calls=calls, has_ended=closing.has_ended)
            launches.append(merged)
        self.run = ()

    def add(self, entry: dict[str, Any], index: int) -> None:
        get = entry.get
        key = (
            entry["profiling_name"],
            entry["process_group"][0],
            *map(tuple, get("input_sizes") or ()),
            *(get("input_dtypes") or ()),
            None,
            *map(tuple, get("output_sizes") or ()),
            *(get("output_dtypes") or ()),
        )
        known = self.calls.get(key)
        if known is None:
            known = self.calls[key] = self._learn(entry)
        group, calls, is_gloo, totals = known
        kind = calls[0].kind
        # Before version 2, one number counted collectives and transfers.
        sequence = int(entry["seq_id" if "seq_id" in entry else "collective_seq_id"])
        frames = get("frames")
        launch = Launch(
            int(get("record_id", index)),
            group,
            None if kind in ("send", "recv") else sequence,
            calls,
            get("state") == "completed" or (is_gloo and bool(get("retired"))),
            self._site(frames) if frames else None,
            int(get("time_created_ns") or 0),
            totals,
        )
        launches = self.dump.launches
        run = (group, sequence, get("p2p_seq_id"), launch.sequence)
        # A coalesced collective's closing entry may be named after its members.
        if kind == "coalesced" or (run == self.run and launch.sequence is not None):
            if kind != "coalesced" and calls[0].dtype:
                launches.append(launch)
            elif self.run[:1] == (group,):
                self._close_batch(launch)
            return
        if run != self.run:
            self.run, self.run_start = run, len(launches)
        launches.append(launch)


@without_collector()
def read_dump(path: Path) -> Dump:
    document = load(path)
    dump = Dump(path)
    part: str | int = "its top level"
    try:
        if not isinstance(document, dict) or not {"entries", "pg_config"} & {*document}:
            raise ValueError("it has neither 'entries' nor 'pg_config'")
        entries = document.get("entries") or []
        part = "pg_config"
        _read_members(document.get("pg_config") or {}, dump)
        reader = _Reader(dump)
        part = "entries"
        if all("record_id" in entry for entry in entries):
            entries = sorted(entries, key=lambda entry: int(entry["record_id"]))
            dump.has_lost_entries = bool(entries) and (
                int(entries[-1]["record_id"]) >= len(entries)
            )
        for index, entry in enumerate(entries):
            part = index
            reader.add(entry, index)
    except (
        LookupError,
        TypeError,
        ValueError,
        AttributeError,
        OverflowError,
    ) as problem:
        where = part if isinstance(part, str) else f"entry {part}"
        reason = f"it has no {problem}" if isinstance(problem, KeyError) else problem
        message = f"{where} is not as Flight Recorder writes it: {reason}"
        raise InputError(message, path) from None
    return dump
