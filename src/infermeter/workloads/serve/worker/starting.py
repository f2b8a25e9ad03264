"""A server that the worker starts, on loopback. It is in the worker's process group, and ends with it."""

from __future__ import annotations

import http.client
import os
import socket
import time
from collections.abc import Callable
from contextlib import closing, suppress
from dataclasses import dataclass

from infermeter.errors import CommandFailed
from infermeter.workloads.command.worker import Command
from infermeter.workloads.serve.worker.sockets import HOST, ExposureGuard


@dataclass(frozen=True)
class Server:
    url: str
    pid: int
    #: From its start until it could answer.
    seconds: float
    guard: ExposureGuard


def free_port() -> int:
    with socket.socket() as probe:
        probe.bind((HOST, 0))
        return int(probe.getsockname()[1])


def once_ready(port: int, pid: int, began: float, guard: ExposureGuard, check: Callable[[], None]) -> Server:
    """Wait until a server answers. `check` raises if it has ended."""
    while True:
        check()
        guard.check()
        if _is_ready(port):
            break
        time.sleep(0.01)
    seconds = time.perf_counter() - began
    guard.check()
    return Server(f"http://{HOST}:{port}/v1", pid, seconds, guard)


def _is_ready(port: int) -> bool:
    """A server that is loading says 503. One without that path is ready when it answers at all."""
    with suppress(OSError, http.client.HTTPException), closing(http.client.HTTPConnection(HOST, port, timeout=5)) as to:
        to.request("GET", "/health")
        return to.getresponse().status < http.client.INTERNAL_SERVER_ERROR
    return False


def start(line: str) -> Server:
    port = free_port()
    guard = ExposureGuard(port)
    began = time.perf_counter()
    command = Command(line, {"port": port})
    pid = command.start()

    def check() -> None:
        ended, status = os.waitpid(pid, os.WNOHANG)
        if ended:
            command.expect_success(status)
            raise CommandFailed(f"{line} ended before it answered. Keep the server in the foreground.")

    return once_ready(port, pid, began, guard, check)
