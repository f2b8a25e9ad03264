"""One worker process: requests, pausing, and the diagnosis when it dies or hangs."""

from __future__ import annotations

import fcntl
import os
import signal
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from selectors import EVENT_READ, PollSelector
from typing import IO, Any, NoReturn

import psutil

from infermeter.core.exchange import protocol
from infermeter.core.measuring.workers import Failure, unwrap
from infermeter.core.processes import crash_log as last_words
from infermeter.core.processes.janitor import Janitor
from infermeter.core.spec.messages import Fault, Fork, Phase, Reap, Reply, Request, TakeBlock, TakeTurn
from infermeter.core.spec.record import Error, ErrorKind
from infermeter.devices.cpu import host

_BOOT = Path(__file__).parents[1] / "worker" / "boot.py"
# Room for the fault handler's stacks of many threads, and for what came before them.
_TAIL_BYTES = 1 << 17
# How often a waiting controller looks up. Memory is watched only while nothing is timed.
_WATCH_SECONDS = 0.1
_IDLE_SECONDS = 1.0


@dataclass
class Oversight:
    """What all the processes of a run share."""

    janitor: Janitor
    timeout: float
    verbose: bool
    #: A worker that leaves the machine fewer free bytes than this is stopped.
    reserve: int


def _open_log() -> IO[bytes]:
    """A file rather than a pipe, which the controller would have to drain while the worker is timed."""
    log: IO[bytes]
    if hasattr(os, "memfd_create"):  # so that a full disk cannot fail a print
        log = os.fdopen(os.memfd_create("log"), "r+b", buffering=0)
    else:
        log = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115
    fcntl.fcntl(log, fcntl.F_SETFL, os.O_APPEND)
    return log


class Process:
    """It leads a process group, so pausing or ending it reaches whatever the model has started too."""

    def __init__(
        self,
        pid: int,
        channel: socket.socket,
        log: IO[bytes],
        parent: Process | subprocess.Popen[bytes] | None,
        over: Oversight,
    ) -> None:
        self.pid = pid
        self._channel, self._log, self._parent, self._over = channel, log, parent, over
        self._tail = b""
        self._oom_kills = host.oom_kills()
        self._closed = False
        self._status: int | None = None
        over.janitor.watch(pid)

    @classmethod
    def spawn(cls, python: str, environment: dict[str, str], folder: Path | None, over: Oversight) -> Process:
        ours, theirs = socket.socketpair()
        log = _open_log()
        with theirs:
            try:
                child = subprocess.Popen(
                    [python, str(_BOOT), str(theirs.fileno())],
                    stdin=subprocess.DEVNULL,
                    stdout=log,
                    stderr=log,
                    pass_fds=[theirs.fileno()],
                    env=environment,
                    cwd=folder,
                    start_new_session=True,
                )
            except OSError as error:
                ours.close()
                log.close()
                raise Failure(Error("crash", f"cannot start {python}: {error.strerror}", "start")) from None
        return cls(child.pid, ours, log, child, over)

    @classmethod
    def adopt(cls, pid: int, channel: socket.socket, over: Oversight) -> Process:
        """One that another program started, and that waits to be given its log."""
        log = _open_log()
        protocol.send(channel, None, [log.fileno()])
        return cls(pid, channel, log, None, over)

    def fileno(self) -> int:
        return self._channel.fileno()

    def fork(self) -> Process:
        ours, theirs = socket.socketpair()
        log = _open_log()
        try:
            with theirs:
                self.send(Fork(), [theirs.fileno(), log.fileno()])
            return Process(self.wait(Fork()), ours, log, self, self._over)
        except BaseException:
            ours.close()
            log.close()
            raise

    def ask(self, request: Request[Reply], expect: float = 0.0) -> Reply:
        self.send(request)
        return self.wait(request, expect)

    def send(self, request: Request[Any], descriptors: Sequence[int] = ()) -> None:
        with suppress(OSError):  # `wait` finds out why
            protocol.send(self._channel, request, descriptors)

    def has_replied(self, within: float) -> bool:
        """Or has ended. It waits up to this many seconds."""
        with PollSelector() as selector:
            selector.register(self._channel, EVENT_READ)
            return bool(selector.select(within))

    def wait(self, request: Request[Reply], expect: float = 0.0) -> Reply:
        """For the reply to a request that was sent."""
        phase, watch = request.phase, not isinstance(request, (TakeBlock, TakeTurn))
        deadline = time.monotonic() + self._over.timeout + expect
        with PollSelector() as selector:
            selector.register(self._channel, EVENT_READ)
            while True:
                if selector.select(min(_WATCH_SECONDS if watch else _IDLE_SECONDS, deadline - time.monotonic())):
                    try:
                        reply, _ = protocol.receive(self._channel)
                    except (EOFError, OSError, ValueError):
                        self._died(phase)
                    if not isinstance(reply, Phase):
                        self._read_log()
                        answer: Reply = unwrap(reply, phase, self._last_lines() if isinstance(reply, Fault) else None)
                        return answer
                    phase, deadline = reply.name, time.monotonic() + self._over.timeout
                elif not self.alive():  # a child of the model may hold the socket open
                    self._died(phase)
                elif time.monotonic() >= deadline:
                    late = f"no answer within {self._over.timeout:g} s. If it is only slow, raise --timeout."
                    self._fail("timeout", late, phase)
                elif watch and host.free_memory() < self._over.reserve < self._resident():
                    short = f"stopped at {self._resident() / 1e9:.1f} GB, as the machine was running out of memory"
                    self._fail("out_of_memory", short, phase)
                else:
                    self._read_log()

    @property
    def server(self) -> int | None:
        """The process whose imports this one inherited, unless it started cold."""
        return (self._parent.server or self._parent.pid) if isinstance(self._parent, Process) else None

    def alive(self) -> bool:
        with suppress(psutil.Error):
            return not self._closed and psutil.Process(self.pid).status() != psutil.STATUS_ZOMBIE
        return False

    def _resident(self) -> int:
        with suppress(psutil.Error):
            return int(psutil.Process(self.pid).memory_info().rss)
        return 0

    def _read_log(self) -> None:
        """Keep only the end of what a talkative model prints."""
        size = os.fstat(self._log.fileno()).st_size
        if size:
            start = 0 if self._over.verbose else max(0, size - _TAIL_BYTES)
            text = os.pread(self._log.fileno(), size - start, start)
            self._log.truncate(0)
            self._tail = (self._tail + text)[-_TAIL_BYTES:]
            if self._over.verbose:
                print(text.decode(errors="replace"), end="", file=sys.stderr, flush=True)

    def _last_lines(self) -> list[str]:
        return last_words.said(self._tail)

    def _fail(self, kind: ErrorKind, message: str, phase: str) -> NoReturn:
        self.close()
        raise Failure(Error(kind, message, phase, last_words.frames(self._tail) or None, self._last_lines() or None))

    def _died(self, phase: str) -> NoReturn:
        patience = time.monotonic() + _IDLE_SECONDS
        while self.alive() and time.monotonic() < patience:  # its socket closes just before it ends
            time.sleep(0.005)
        self.close()
        status = self._status
        if status in (None, -signal.SIGKILL) and host.oom_kills() > self._oom_kills:
            self._fail("out_of_memory", "the kernel killed the worker for want of memory", phase)
        if status is None:
            how = "ended"
        elif status < 0:
            how = f"was killed by {next((each.name for each in signal.Signals if each == -status), -status)}"
        else:
            how = f"exited with status {status}"
        said = protocol.OUT_OF_MEMORY.search("\n".join(self._last_lines())) if status != -signal.SIGKILL else None
        if said:
            self._fail("out_of_memory", f"the worker {how}, after saying: {said[0]}", phase)
        self._fail("crash", f"the worker {how}", phase)

    def _signal(self, number: int) -> None:
        if not self._closed:
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(self.pid, number)

    def pause(self) -> None:
        self._signal(signal.SIGSTOP)

    def resume(self) -> None:
        self._signal(signal.SIGCONT)

    def close(self) -> None:
        """End it, and wait until it is gone: freeing its memory would disturb the next worker."""
        if self._closed:
            return
        self._signal(signal.SIGKILL)
        self._closed = True
        self._over.janitor.forget(self.pid)
        if isinstance(self._parent, subprocess.Popen):
            self._status = self._parent.wait()
        elif self._parent and self._parent.alive():
            with suppress(Failure):
                self._status = self._parent.ask(Reap(self.pid))
        self._read_log()
        self._channel.close()
        self._log.close()
