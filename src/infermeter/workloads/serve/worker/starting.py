"""Starts a server on loopback, and waits for it. It is in the worker's process group, and ends with it."""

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

_POLL_SECONDS = 0.01
_HEALTH_TIMEOUT_SECONDS = 5


@dataclass(frozen=True)
class Server:
    """A server that this worker has started, and that is ready for requests."""

    url: str
    pid: int
    #: The seconds from its start until it could answer.
    load_seconds: float
    guard: ExposureGuard


def free_port() -> int:
    """Return a port on loopback that nothing listens on now."""
    with socket.socket() as probe:
        probe.bind((HOST, 0))
        return int(probe.getsockname()[1])


def wait_until_ready(
    port: int, pid: int, began: float, guard: ExposureGuard, check_running: Callable[[], None]
) -> Server:
    """Wait until a server that started at `began` answers, and return it. `check_running` raises if it has ended."""
    while True:
        check_running()
        guard.check()
        if _is_ready(port):
            break
        time.sleep(_POLL_SECONDS)
    load_seconds = time.perf_counter() - began
    guard.check()
    return Server(f"http://{HOST}:{port}/v1", pid, load_seconds, guard)


def _is_ready(port: int) -> bool:
    """Return whether the server on this port can take requests, by asking for `/health`.

    A server that is loading says 503. One without that path is ready when it answers at all.
    """
    connection = http.client.HTTPConnection(HOST, port, timeout=_HEALTH_TIMEOUT_SECONDS)
    with suppress(OSError, http.client.HTTPException), closing(connection):
        connection.request("GET", "/health")
        return connection.getresponse().status < http.client.INTERNAL_SERVER_ERROR
    return False


def start(command_line: str) -> Server:
    """Run the command of `--serve` with a free port in place of `{port}`, and wait until its server answers."""
    port = free_port()
    guard = ExposureGuard(port)
    began = time.perf_counter()
    command = Command(command_line, {"port": port})
    pid = command.start()

    def check_running() -> None:
        """Raise `CommandFailed` if the command has ended."""
        ended, status = os.waitpid(pid, os.WNOHANG)
        if ended:
            command.expect_success(status)
            raise CommandFailed(f"{command_line} ended before it answered. Keep the server in the foreground.")

    return wait_until_ready(port, pid, began, guard, check_running)
