"""Finds the sockets through which other machines could reach a server that the worker has started."""

from __future__ import annotations

import ipaddress
import os
import struct
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from infermeter.devices.cpu import child_processes
from infermeter.errors import Unsupported

HOST = "127.0.0.1"
_TABLES = Path("/proc/net")
#: For each protocol, the kernel's state of a socket that takes data from any peer: listening, or not connected.
_OPEN_STATES = {"tcp": "0A", "udp": "07"}


@dataclass(frozen=True)
class Listener:
    """A socket that takes data from any peer, as the kernel lists it."""

    protocol: str
    address: str
    port: int
    inode: int

    def __str__(self) -> str:
        """Name the socket as a message does, such as `TCP 0.0.0.0:8080`."""
        host = f"[{self.address}]" if ":" in self.address else self.address
        return f"{self.protocol.upper()} {host}:{self.port}"


def is_loopback(host: str) -> bool:
    """Return whether this is the IP address of a loopback interface. A name is not looked up, and gives False."""
    try:
        address = ipaddress.ip_address(host)
    except ValueError:
        return False
    return (getattr(address, "ipv4_mapped", None) or address).is_loopback


def parse_table(text: str, protocol: str) -> Iterator[Listener]:
    """Yield the listening sockets of a table such as /proc/net/tcp."""
    for line in text.splitlines()[1:]:
        columns = line.split()
        local_address, state, inode = columns[1], columns[3], columns[9]
        if state != _OPEN_STATES[protocol]:
            continue
        digits, _, port = local_address.partition(":")
        # The kernel prints an address as 32-bit words, each in the machine's own byte order.
        words = [int(digits[start : start + 8], 16) for start in range(0, len(digits), 8)]
        address = ipaddress.ip_address(struct.pack(f"={len(words)}I", *words))
        yield Listener(protocol, str(address), int(port, 16), int(inode))


def exposed_listeners() -> set[Listener]:
    """Return every socket of this machine that listens beyond loopback."""
    listeners: set[Listener] = set()
    for protocol in _OPEN_STATES:
        for table in (_TABLES / protocol, _TABLES / f"{protocol}6"):
            if table.exists():
                listeners.update(parse_table(table.read_text(), protocol))
    return {listener for listener in listeners if not is_loopback(listener.address)}


def _started_processes() -> set[int]:
    """Return the processes that this worker has started, directly or not, with those that became daemons."""
    mark = child_processes.mark_of(os.getpid())
    processes = child_processes.marked_pids({mark}) if mark else set()
    # Where the system does not let a worker be marked, its process group still tells most of them.
    for name in filter(str.isdigit, os.listdir("/proc")):
        with suppress(OSError):
            if os.getpgid(int(name)) == os.getpgrp():
                processes.add(int(name))
    return processes


def _socket_owners() -> dict[int, str]:
    """Return, by inode, the name of the program that holds each socket of the started processes."""
    owners = {}
    for pid in _started_processes():
        with suppress(OSError):  # The process may have ended.
            program = Path(f"/proc/{pid}/comm").read_text(errors="replace").strip()
            for descriptor in os.listdir(f"/proc/{pid}/fd"):
                with suppress(OSError):
                    target = os.readlink(f"/proc/{pid}/fd/{descriptor}")
                    if target.startswith("socket:["):
                        owners[int(target.removeprefix("socket:[").removesuffix("]"))] = program
    return owners


class ExposureGuard:
    """Watches a server's sockets. Make it before the server is started."""

    def __init__(self, port: int) -> None:
        self._port = port
        # Finding a socket's owner is slow, so it is done once for each, and never for those that were there before.
        self._unrelated = exposed_listeners()

    def check(self) -> None:
        """Raise `Unsupported` if the server listens beyond loopback. The worker then ends, and the server with it."""
        listeners = exposed_listeners() - self._unrelated
        if not listeners:
            return
        owners = _socket_owners()
        names = []
        for listener in listeners:
            if listener.inode in owners:
                names.append(f"{listener} ({owners[listener.inode]})")
            elif (listener.protocol, listener.port) == ("tcp", self._port):
                # A container's port is opened by its engine, which is no process of ours.
                names.append(str(listener))
        if names:
            raise Unsupported(
                f"The server listened on {', '.join(sorted(names))}, where other machines can reach it, and was "
                f"stopped. Give it an option such as --host {HOST}, or start it yourself and give --url."
            )
        self._unrelated |= listeners
