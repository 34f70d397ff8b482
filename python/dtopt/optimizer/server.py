# SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
"""Answers other ranks from a thread, whatever the script is doing meanwhile.

A process group cannot: its calls need both sides, in one order. A request is a
service's secret token and a line of JSON. Nothing that arrives is unpickled.
"""

import contextlib
import ipaddress
import json
import os
import secrets
import socket
import threading
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from io import BufferedRWPair
from typing import Any, Protocol

from .machines import share_loopback
from .specs import Host

Service = Callable[[Any, BufferedRWPair], None]

_LOOPBACK = "127.0.0.1"
_TOKEN_BYTES = 32
# Requests are served one at a time, so an unknown client must not block the rest.
_SECONDS_FOR_TOKEN = 2

_services: dict[bytes, tuple[Service, float | None]] = {}
_listeners: dict[tuple[socket.AddressFamily, str], socket.socket] = {}


@dataclass(frozen=True)
class Address:
    host: str
    port: int
    token: bytes


class ServingHost(Host, Protocol):
    @property
    def time_limit(self) -> float | None: ...

    @property
    def master(self) -> str | None:
        """The name or address at which this rank reaches the job's store."""


def register(
    host: ServingHost, service: Service, time_limit: float | None
) -> list[Address]:
    """All ranks call this, and get the address of each one's service."""
    family, name = find_own_address(host)
    bound = name if name == _LOOPBACK else ""
    if (family, bound) not in _listeners:
        listener = socket.create_server(
            (bound, 0), family=family, backlog=socket.SOMAXCONN
        )
        _listeners[family, bound] = listener
        threading.Thread(
            target=_serve, args=[listener], name="dtopt-server", daemon=True
        ).start()
    token = secrets.token_bytes(_TOKEN_BYTES)
    _services[token] = service, time_limit
    port = _listeners[family, bound].getsockname()[1]
    return host.all_gather(Address(name, port, token))


def unregister(address: Address) -> None:
    _services.pop(address.token, None)


@contextlib.contextmanager
def ask(
    address: Address,
    request: object,
    time_limit: float | None,
    seconds_to_connect: float | None = None,
) -> Iterator[BufferedRWPair]:
    """Gives the stream that has the answer. It raises OSError if there is none."""
    place = address.host, address.port
    with (
        socket.create_connection(place, seconds_to_connect or time_limit) as connection,
        connection.makefile("rwb") as stream,
    ):
        connection.settimeout(time_limit)
        stream.write(address.token)
        write(stream, request)
        yield stream


def write(stream: BufferedRWPair, value: object) -> None:
    stream.write(json.dumps(value).encode() + b"\n")
    stream.flush()


def read(stream: BufferedRWPair) -> Any:  # noqa: ANN401
    if not (line := stream.readline()).endswith(b"\n"):
        raise ConnectionError("it has closed the connection")
    return json.loads(line)


def _serve(listener: socket.socket) -> None:
    while True:
        # The rank that asked hears of a failure, as its connection closes.
        with contextlib.suppress(Exception):
            _answer(listener.accept()[0])


def _answer(connection: socket.socket) -> None:
    with connection, connection.makefile("rwb") as stream:
        connection.settimeout(_SECONDS_FOR_TOKEN)
        if found := _services.get(stream.read(_TOKEN_BYTES)):
            service, time_limit = found
            connection.settimeout(time_limit)
            service(read(stream), stream)


def find_own_address(host: ServingHost) -> tuple[socket.AddressFamily, str]:
    """All ranks call this. It is the address from which they reach the master.

    On the master that is often loopback, so its ranks look towards another machine.
    """
    if share_loopback(host):
        return socket.AF_INET, _LOOPBACK
    name = socket.gethostname()
    own = _route_to(host.master or name)
    others = [address for _, address in filter(None, host.all_gather(own))]
    if not own and others:
        own = _route_to(others[0])
    return own or (socket.AF_INET, name)


def _route_to(name: str) -> tuple[socket.AddressFamily, str] | None:
    """The local address of the first route that there is, but for loopback."""
    targets = []
    with contextlib.suppress(OSError):
        targets = socket.getaddrinfo(name, 1, type=socket.SOCK_DGRAM)
    for family, kind, *_, target in targets:
        with (
            contextlib.suppress(OSError),
            socket.socket(family, kind) as probe,
        ):
            probe.connect(target)  # This only chooses a route.
            if not ipaddress.ip_address(own := probe.getsockname()[0]).is_loopback:
                return family, own
    return None


def _forget_parent() -> None:
    _services.clear()
    while _listeners:
        _listeners.popitem()[1].close()


os.register_at_fork(after_in_child=_forget_parent)
