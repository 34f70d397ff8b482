# SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
"""Finds NCCL calls whose tensors are on the CPU, or on a missing or shared GPU."""

from collections import defaultdict
from collections.abc import Callable, Iterator

from dtopt.check.calls import title_call, title_group
from dtopt.check.program import Site
from dtopt.check.result import format_ranks, note
from dtopt.diagnostics import Diagnostic
from dtopt.support.text import counted

from .record import Call, Gpu, ProcessGroup, RankRecord

_SHOWN = 4
# The usual numbers of GPUs in a machine are multiples of this.
_NODE_STEP = 4


def _title(group: ProcessGroup) -> str:
    return title_group(group.name, group.description, group.ranks)


def _find_cpu_tensors(calls: list[tuple[int, Call]]) -> Iterator[Diagnostic]:
    lines: dict[tuple[str, int], dict[int, Call]] = defaultdict(dict)
    for rank, call in calls:
        if call.device == "cpu" and call.group.takes_only_gpus:
            lines[call.site[:2]].setdefault(rank, call)
    for _, callers in sorted(lines.items()):
        call = next(iter(callers.values()))
        message = (
            f"this {title_call(call.kind, call.site)} gets a CPU tensor on "
            f"{format_ranks(callers)}, but {_title(call.group)} is on NCCL, which "
            "takes only CUDA tensors"
        )
        advice = note("move it to the rank's GPU, or use a group on gloo for this call")
        yield Diagnostic(
            "error", "wrong-device", message, call.site.location, (advice,)
        )


def _find_absent_gpu(calls: list[tuple[int, Call]]) -> Iterator[Diagnostic]:
    for rank, call in calls:
        if isinstance(gpu := call.device, Gpu) and gpu.count_if_absent:
            message = (
                f"rank {rank} uses {gpu.name} for this "
                f"{title_call(call.kind, call.site)}, but has only "
                f"{counted(gpu.count_if_absent, 'GPU')}; CUDA fails with "
                '"invalid device ordinal"'
            )
            advice = note(
                "choose the GPU by LOCAL_RANK, not by the global rank; those in "
                "CUDA_VISIBLE_DEVICES are numbered from 0"
            )
            yield Diagnostic(
                "error", "wrong-device", message, call.site.location, (advice,)
            )
            return


def _find_shared_gpu(calls: list[tuple[int, Call]]) -> Iterator[Diagnostic]:
    users: dict[tuple[ProcessGroup, Gpu], dict[int, Call]] = defaultdict(dict)
    # A send outside a batch connects only its two ends.
    peers = defaultdict(set)
    gpus = defaultdict(set)
    for rank, call in calls:
        if isinstance(call.device, Gpu) and not call.device.count_if_absent:
            users[call.group, call.device].setdefault(rank, call)
            peers[call.group, call.device, rank].add(call.is_pairwise and (call.peer,))
            gpus[rank].add(call.device)
    for (group, gpu), callers in users.items():
        ranks = [
            rank
            for rank in callers
            if any(
                peers[group, gpu, rank] & {False, (other,)}
                and peers[group, gpu, other] & {False, (rank,)}
                for other in callers
                if other != rank
            )
        ]
        if not ranks:
            continue
        call = callers[ranks[-1]]
        message = (
            f"{format_ranks(ranks)} use the same GPU, {gpu.name}, in {_title(group)}; "
            "NCCL needs one for each rank, and hangs or fails with "
            '"Duplicate GPU detected"'
        )
        sites = defaultdict(list)
        for rank in ranks:
            sites[callers[rank].site, callers[rank].kind].append(rank)
        notes = [
            note(
                f"{title_call(kind, site)} runs on {gpu.name} on {format_ranks(there)}",
                site.location,
            )
            for (site, kind), there in list(sites.items())[:_SHOWN]
        ]
        size = len(set().union(*gpus.values()))
        spans_nodes = size % _NODE_STEP == 0 and all(
            own == {Gpu(0, f"cuda:{rank % size}")} for rank, own in gpus.items()
        )
        advice = (
            f"that is right only on machines of {size} GPUs each"
            if spans_nodes
            else 'call torch.cuda.set_device(LOCAL_RANK) first: .cuda(), "cuda" and '
            "calls on objects use the current device, which starts as cuda:0"
        )
        yield Diagnostic(
            "warning" if spans_nodes else "error",
            "wrong-device",
            message,
            call.site.location,
            (*notes, note(advice)),
        )
        return


def find_misplaced(
    records: list[RankRecord],
    is_gloo: Callable[[ProcessGroup], bool],
    shorten: Callable[[Site], Site],
) -> Iterator[Diagnostic]:
    calls = [
        (rank, call._replace(site=shorten(call.site)))
        for rank, record in enumerate(records)
        for call in [*record.bindings, *record.real_calls]
        if call.device and call.group.may_be_nccl and not is_gloo(call.group)
    ]
    yield from _find_absent_gpu(calls)
    yield from _find_shared_gpu(calls)
    yield from _find_cpu_tensors(calls)
