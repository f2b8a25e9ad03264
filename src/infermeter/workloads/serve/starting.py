"""A server that the worker starts, on loopback. It is in the worker's process group, and ends with it."""

from __future__ import annotations

import http.client
import ipaddress
import os
import socket
import struct
import time
from collections.abc import Callable
from contextlib import closing, suppress
from dataclasses import dataclass
from pathlib import Path

from infermeter.errors import CommandFailed, Unsupported
from infermeter.workloads.command import Command

HOST = "127.0.0.1"
_SOCKET_TABLES = (Path("/proc/net/tcp"), Path("/proc/net/tcp6"))
_LISTENING = "0A"


@dataclass(frozen=True)
class Server:
    url: str
    pid: int
    #: From its start until it could answer.
    seconds: float


def free_port() -> int:
    with socket.socket() as probe:
        probe.bind((HOST, 0))
        return int(probe.getsockname()[1])


def once_ready(port: int, pid: int, began: float, check: Callable[[], None]) -> Server:
    """`check` raises if the server has ended."""
    while True:
        check()
        _refuse_if_exposed(port)
        if _is_ready(port):
            _refuse_if_exposed(port)
            return Server(f"http://{HOST}:{port}/v1", pid, time.perf_counter() - began)
        time.sleep(0.01)


def _is_ready(port: int) -> bool:
    """A server that is loading says 503. One without that path is ready when it answers at all."""
    with suppress(OSError, http.client.HTTPException), closing(http.client.HTTPConnection(HOST, port, timeout=5)) as to:
        to.request("GET", "/health")
        return to.getresponse().status < http.client.INTERNAL_SERVER_ERROR
    return False


def _refuse_if_exposed(port: int) -> None:
    rows = (line.split() for table in _SOCKET_TABLES if table.exists() for line in table.read_text().splitlines()[1:])
    for written, _, number in (row[1].partition(":") for row in rows if row[3] == _LISTENING):
        words = [int(written[at : at + 8], 16) for at in range(0, len(written), 8)]
        address = ipaddress.ip_address(struct.pack(f"={len(words)}I", *words))
        if int(number, 16) == port and not (getattr(address, "ipv4_mapped", None) or address).is_loopback:
            raise Unsupported(
                f"The server listened on {address}, where other machines can reach it, and was stopped. "
                f"Give it an option such as --host {HOST}."
            )


def start(line: str) -> Server:
    port, began = free_port(), time.perf_counter()
    command = Command(line, {"port": port})
    pid = command.start()

    def check() -> None:
        ended, status = os.waitpid(pid, os.WNOHANG)
        if ended:
            command.expect_success(status)
            raise CommandFailed(f"{line} ended before it answered. Keep the server in the foreground.")

    return once_ready(port, pid, began, check)
