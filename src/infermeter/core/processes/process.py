"""Controls one worker process: sends it requests, pauses it, and says why when it dies or hangs."""

from __future__ import annotations

import fcntl
import math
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
from infermeter.core.processes import crash_log
from infermeter.core.processes.janitor import Janitor
from infermeter.core.spec.messages import Fault, Fork, Phase, Reap, Reply, Request, TakeBlock, TakeTurn
from infermeter.core.spec.record import Error, ErrorKind
from infermeter.devices.cpu import host

_BOOT_SCRIPT = Path(__file__).parents[1] / "worker" / "boot.py"
# Room for the fault handler's stacks of many threads, and for what came before them.
_LOG_TAIL_BYTES = 1 << 17
# How often a waiting controller looks at the worker. Memory is watched only while nothing is timed.
_UNTIMED_POLL_SECONDS = 0.1
_TIMED_POLL_SECONDS = 1.0
# A process's socket closes just before it ends. This is how long to wait for its end, and how often to look.
_EXIT_WAIT_SECONDS = 1.0
_EXIT_POLL_SECONDS = 0.005
#: The error's message for a worker that was stopped at the deadline.
PAST_DEADLINE = "there was no time left. Raise --budget"


@dataclass
class Supervision:
    """The janitor and the limits that all the processes of a run share."""

    janitor: Janitor
    #: The seconds that any one phase may take.
    timeout: float
    #: Whether what workers print is passed on to stderr.
    verbose: bool
    #: A worker that leaves the machine fewer free bytes than this is stopped.
    reserved_bytes: int
    #: A worker that is still at work at this time of the monotonic clock is stopped.
    deadline: float = math.inf


def _open_log() -> IO[bytes]:
    """Return a nameless file for a worker's stdout and stderr.

    It is not a pipe, which the controller would have to drain while the worker is timed.
    """
    log: IO[bytes]
    if hasattr(os, "memfd_create"):  # so that a full disk cannot fail a print
        log = os.fdopen(os.memfd_create("log"), "r+b", buffering=0)
    else:
        log = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115
    fcntl.fcntl(log, fcntl.F_SETFL, os.O_APPEND)
    return log


def _describe_exit(status: int | None) -> str:
    """Return words such as "exited with status 1" for an exit status. A negative one is a signal, and None unknown."""
    if status is None:
        return "ended"
    if status >= 0:
        return f"exited with status {status}"
    try:
        return f"was killed by {signal.Signals(-status).name}"
    except ValueError:  # a signal without a name
        return f"was killed by {-status}"


class Process:
    """The controller's handle on a worker process.

    The worker leads a process group, so pausing or ending it reaches whatever the model has started too.
    """

    def __init__(
        self,
        pid: int,
        channel: socket.socket,
        log: IO[bytes],
        parent: Process | subprocess.Popen[bytes] | None,
        supervision: Supervision,
    ) -> None:
        self.pid = pid
        self._channel = channel
        self._log = log
        #: What can collect the exit status: the process that it was forked from, or the `Popen` that started it.
        self._parent = parent
        self._supervision = supervision
        self._log_tail = b""
        self._oom_kills_at_start = host.oom_kills()
        self._is_closed = False
        self._exit_status: int | None = None
        supervision.janitor.watch(pid)

    @classmethod
    def spawn(cls, python: str, variables: dict[str, str], folder: Path | None, supervision: Supervision) -> Process:
        """Start a cold worker with this interpreter, these environment variables and this working folder."""
        controller_end, worker_end = socket.socketpair()
        log = _open_log()
        with worker_end:
            try:
                child = subprocess.Popen(
                    [python, str(_BOOT_SCRIPT), str(worker_end.fileno())],
                    stdin=subprocess.DEVNULL,
                    stdout=log,
                    stderr=log,
                    pass_fds=[worker_end.fileno()],
                    env=variables,
                    cwd=folder,
                    start_new_session=True,
                )
            except OSError as error:
                controller_end.close()
                log.close()
                raise Failure(Error("crash", f"cannot start {python}: {error.strerror}", "start")) from None
        return cls(child.pid, controller_end, log, child, supervision)

    @classmethod
    def adopt(cls, pid: int, channel: socket.socket, supervision: Supervision) -> Process:
        """Take charge of a worker that another program started, and send it the log that it is waiting for."""
        log = _open_log()
        protocol.send(channel, None, [log.fileno()])
        return cls(pid, channel, log, None, supervision)

    def fileno(self) -> int:
        """Return the descriptor that replies arrive on, so that a selector can wait for this process."""
        return self._channel.fileno()

    def fork(self) -> Process:
        """Have the process fork, and return its child, which has a socket and a log of its own."""
        controller_end, worker_end = socket.socketpair()
        log = _open_log()
        try:
            with worker_end:
                self.send(Fork(), [worker_end.fileno(), log.fileno()])
            child_pid = self.wait(Fork())
            return Process(child_pid, controller_end, log, self, self._supervision)
        except BaseException:
            controller_end.close()
            log.close()
            raise

    def ask(self, request: Request[Reply], expect: float = 0.0) -> Reply:
        """Send a request that should take about `expect` seconds. Return its reply, or raise `Failure`."""
        self.send(request)
        return self.wait(request, expect)

    def send(self, request: Request[Any], descriptors: Sequence[int] = ()) -> None:
        """Send a request, with any file descriptors, without waiting for its reply."""
        with suppress(OSError):  # `wait` finds out why
            protocol.send(self._channel, request, descriptors)

    def has_replied(self, within: float) -> bool:
        """Wait for up to `within` seconds, and return whether the process has replied or ended."""
        with PollSelector() as selector:
            selector.register(self._channel, EVENT_READ)
            return bool(selector.select(within))

    def wait(self, request: Request[Reply], expect: float = 0.0) -> Reply:
        """Return the reply to a request that was sent, and should take about `expect` seconds.

        If the process dies, hangs or uses up the memory, end it and raise `Failure`. Each phase that it announces
        gets the whole timeout anew.
        """
        phase = request.phase
        is_timed = isinstance(request, (TakeBlock, TakeTurn))
        poll_seconds = _TIMED_POLL_SECONDS if is_timed else _UNTIMED_POLL_SECONDS
        deadline = time.monotonic() + self._supervision.timeout + expect
        with PollSelector() as selector:
            selector.register(self._channel, EVENT_READ)
            while True:
                if not selector.select(min(poll_seconds, deadline - time.monotonic())):
                    self._check_health(phase, deadline, watch_memory=not is_timed)
                    if not isinstance(request, (Fork, Reap)):  # a fork server is still needed afterwards
                        self.check_deadline(phase)
                    self._read_log()
                    continue
                message = self._receive(phase)
                if not isinstance(message, Phase):
                    break
                phase = message.name
                deadline = time.monotonic() + self._supervision.timeout
        self._read_log()
        stderr = self._last_lines() if isinstance(message, Fault) else None
        reply: Reply = unwrap(message, phase, stderr)
        return reply

    def _receive(self, phase: str) -> Any:
        """Return the next message, or raise `Failure` if the process has died instead."""
        try:
            message, _ = protocol.receive(self._channel)
        except (EOFError, OSError, ValueError):
            self._report_death(phase)
        return message

    def _check_health(self, phase: str, deadline: float, watch_memory: bool) -> None:
        """Raise `Failure` if a silent process has died, is past its deadline, or is using up the machine's memory."""
        if not self.alive():  # a child of the model may hold the socket open
            self._report_death(phase)
        if time.monotonic() >= deadline:
            message = f"no answer within {self._supervision.timeout:g} s. If it is only slow, raise --timeout."
            self._fail("timeout", message, phase)
        if watch_memory and self._is_exhausting_memory():
            message = f"stopped at {self._resident_bytes() / 1e9:.1f} GB, as the machine was running out of memory"
            self._fail("out_of_memory", message, phase)

    def check_deadline(self, phase: str) -> None:
        """End the process and raise `Failure` if the deadline of all workers has passed."""
        if time.monotonic() >= self._supervision.deadline:
            self._fail("timeout", PAST_DEADLINE, phase)

    def _is_exhausting_memory(self) -> bool:
        """Return whether less than the reserve is free, and this process is large enough to be the cause."""
        reserved_bytes = self._supervision.reserved_bytes
        return host.free_memory() < reserved_bytes and self._resident_bytes() > reserved_bytes

    @property
    def server(self) -> int | None:
        """Return the id of the process whose imports this one inherited, or None if it started cold."""
        if not isinstance(self._parent, Process):
            return None
        return self._parent.server or self._parent.pid

    def alive(self) -> bool:
        """Return whether the process still exists. A paused one does."""
        if self._is_closed:
            return False
        try:
            return bool(psutil.Process(self.pid).status() != psutil.STATUS_ZOMBIE)
        except psutil.Error:
            return False

    def _resident_bytes(self) -> int:
        """Return the memory that the process holds, or 0 if it is gone."""
        try:
            return int(psutil.Process(self.pid).memory_info().rss)
        except psutil.Error:
            return 0

    def _read_log(self) -> None:
        """Empty the log, and keep only its end, as a model may print without limit. If verbose, print all of it."""
        size = os.fstat(self._log.fileno()).st_size
        if not size:
            return
        start = 0 if self._supervision.verbose else max(0, size - _LOG_TAIL_BYTES)
        output = os.pread(self._log.fileno(), size - start, start)
        self._log.truncate(0)
        self._log_tail = (self._log_tail + output)[-_LOG_TAIL_BYTES:]
        if self._supervision.verbose:
            print(output.decode(errors="replace"), end="", file=sys.stderr, flush=True)

    def _last_lines(self) -> list[str]:
        return crash_log.last_lines(self._log_tail)

    def _fail(self, kind: ErrorKind, message: str, phase: str) -> NoReturn:
        """End the process, and raise `Failure` with its stack and the last lines that it printed."""
        self.close()
        frames = crash_log.frames(self._log_tail)
        raise Failure(Error(kind, message, phase, frames or None, self._last_lines() or None))

    def _report_death(self, phase: str) -> NoReturn:
        """Raise a `Failure` that says how the process ended, and whether that was for lack of memory."""
        deadline = time.monotonic() + _EXIT_WAIT_SECONDS
        while self.alive() and time.monotonic() < deadline:
            time.sleep(_EXIT_POLL_SECONDS)
        self.close()
        status = self._exit_status
        if status in (None, -signal.SIGKILL) and host.oom_kills() > self._oom_kills_at_start:
            self._fail("out_of_memory", "the kernel killed the worker for want of memory", phase)
        ending = _describe_exit(status)
        if status != -signal.SIGKILL:
            complaint = protocol.OUT_OF_MEMORY.search("\n".join(self._last_lines()))
            if complaint:
                self._fail("out_of_memory", f"the worker {ending}, after saying: {complaint[0]}", phase)
        self._fail("crash", f"the worker {ending}", phase)

    def _signal_group(self, signal_number: int) -> None:
        """Send a signal to the process and all that it has started, unless it has been closed."""
        if not self._is_closed:
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(self.pid, signal_number)

    def pause(self) -> None:
        """Stop the process and all that it has started."""
        self._signal_group(signal.SIGSTOP)

    def resume(self) -> None:
        """Let a paused process go on."""
        self._signal_group(signal.SIGCONT)

    def close(self) -> None:
        """Kill the process, and wait until it is gone: freeing its memory would disturb the next worker."""
        if self._is_closed:
            return
        self._signal_group(signal.SIGKILL)
        self._is_closed = True
        self._supervision.janitor.forget(self.pid)
        if isinstance(self._parent, subprocess.Popen):
            self._exit_status = self._parent.wait()
        elif self._parent and self._parent.alive():
            with suppress(Failure):
                self._exit_status = self._parent.ask(Reap(self.pid))
        self._read_log()
        self._channel.close()
        self._log.close()
