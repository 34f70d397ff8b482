# SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
"""Finds which ranks share a machine, or a network interface."""

import os
import socket
from pathlib import Path

from .specs import Host


def find_nodes(host: Host, target: str) -> list[int]:
    """All ranks call this, and get each one's node. Those are numbered from 0."""
    numbers: dict[object, int] = {}
    machines = host.all_gather(_identify_node(target))
    return [numbers.setdefault(machine, len(numbers)) for machine in machines]


def share_loopback(host: Host) -> bool:
    """All ranks call this."""
    return len(set(host.all_gather((_identify_machine(), _namespace("net"))))) == 1


def _identify_node(target: str) -> object:
    """A node is what the transport takes for one: shared memory, or NCCL."""
    if target == "cpu":
        return _identify_machine(), _namespace("pid")
    return os.getenv("NCCL_HOSTID") or _identify_machine()


def _identify_machine() -> tuple[str, str]:
    """Containers may share a name, and clones of a running machine its boot's id."""
    return socket.gethostname(), Path("/proc/sys/kernel/random/boot_id").read_text()


def _namespace(kind: str) -> int:
    return os.stat(f"/proc/self/ns/{kind}").st_ino
