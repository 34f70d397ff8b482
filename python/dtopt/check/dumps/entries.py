# SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
"""One rank's dump, reduced to what the check needs."""

import json
import operator
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

from dtopt.inputs import MAX_RANKS, InputError
from dtopt.support.collector import without_collector

from ..frames import Frame, find_site
from ..program import Site
from .files import load
from .operations import Call, read_call, read_name, read_totals

_PLACE = operator.itemgetter("filename", "line")
_MAX_LINE = 2**31 - 1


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

    @cached_property
    def first_launches(self) -> dict[str, Launch]:
        """By group."""
        return {launch.group: launch for launch in reversed(self.launches)}


def _read_members(config: dict[str, Any], dump: Dump) -> None:
    for key, group in config.items():
        name = read_name(key, "group's name")
        ranks = group["ranks"]
        ranks = json.loads(ranks) if isinstance(ranks, str) else ranks
        is_valid = all(type(rank) is int and 0 <= rank < MAX_RANKS for rank in ranks)
        if not is_valid or len(set(ranks)) < len(ranks):
            raise ValueError(f"the ranks of group {name} are not distinct numbers")
        # Gloo lists its groups before they have a name or members.
        if ranks and name != "":
            dump.members[name] = tuple(ranks)


def _read_frame(frame: dict[str, Any]) -> Frame:
    line = int(frame["line"])
    file, function = (read_name(frame[key], "stack") for key in ("filename", "name"))
    return file, line if 0 <= line <= _MAX_LINE else 0, function


def _in_order(entries: list[dict[str, Any]]) -> list[dict[str, Any]]:
    by_record = {entry["record_id"]: entry for entry in entries}
    if len(by_record) < len(entries):
        raise ValueError("two have the same record_id")
    if any(type(record) is not int for record in by_record):
        raise ValueError("a record_id is not an integer")
    return [by_record[record] for record in sorted(by_record)]


class _CallInfo(NamedTuple):
    """What entries of the same call have in common."""

    group: str
    calls: tuple[Call, ...]
    is_gloo: bool
    totals: tuple[int, int] | None


class _Reader:
    def __init__(self, dump: Dump) -> None:
        self.dump = dump
        self.calls: dict[tuple[Any, ...], _CallInfo] = {}
        self.sites: dict[tuple[object, ...], Site | None] = {}
        # The group and sequence numbers that the launches from `run_start` on share.
        self.run: tuple[object, ...] = ()
        self.run_start = 0

    def _read_call_info(self, entry: dict[str, Any]) -> _CallInfo:
        library, call = read_call(entry)
        names = entry["process_group"]
        if not isinstance(names, list | tuple) or len(names) != 2:
            raise ValueError("its process_group is not a name and a description")
        group, description = (read_name(name, "process_group") for name in names)
        self.dump.descriptions[group] = description
        if type(entry.get("pg_id")) is int:
            self.dump.local_ids[group] = entry["pg_id"]
        if library == "gloo":
            self.dump.gloo_groups.add(group)
        totals = read_totals(entry) if call.kind == "all_to_all" else None
        return _CallInfo(group, (call,), library == "gloo", totals)

    def _site(self, frames: list[dict[str, Any]]) -> Site | None:
        key = tuple(map(_PLACE, frames))
        if key not in self.sites:
            self.sites[key] = find_site(map(_read_frame, frames))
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
            known = self.calls[key] = self._read_call_info(entry)
        group, calls, is_gloo, totals = known
        kind = calls[0].kind
        # Before version 2, one number counted collectives and transfers.
        sequence = entry["seq_id" if "seq_id" in entry else "collective_seq_id"]
        record = get("record_id", index)
        if type(sequence) is not int or (record | sequence) >> 64:
            raise ValueError("its record_id or sequence number is not a 64-bit count")
        frames = get("frames")
        launch = Launch(
            record,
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
        if not isinstance(entries, list) or set(map(type, entries)) - {dict}:
            raise ValueError("it is not a list of objects")
        if any("record_id" in entry for entry in entries):
            entries = _in_order(entries)
            dump.has_lost_entries = entries[-1]["record_id"] >= len(entries)
        for index, entry in enumerate(entries):
            part = index
            reader.add(entry, index)
    except (
        LookupError,
        TypeError,
        ValueError,
        AttributeError,
        OverflowError,
        RecursionError,
    ) as problem:
        where = part if isinstance(part, str) else f"entry {part}"
        reason = f"it has no {problem}" if isinstance(problem, KeyError) else problem
        message = f"{where} is not as Flight Recorder writes it: {reason}"
        raise InputError(message, path) from None
    return dump
