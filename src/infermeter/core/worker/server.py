"""The request loop. Any worker can fork, so that imports and loaded weights are paid for once."""

from __future__ import annotations

import faulthandler
import gc
import io
import os
import socket
import sys
import threading
import warnings
from contextlib import suppress
from typing import Any, NoReturn

from infermeter.core.exchange import protocol
from infermeter.core.spec.messages import CanFork, Fault, Fork, Phase, Reap
from infermeter.core.worker.session import Session


def serve(descriptor: int, announcing: bool = True) -> NoReturn:
    os.set_inheritable(descriptor, False)
    faulthandler.enable()
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(line_buffering=True)
    # If memory runs out, the kernel should pick a worker and not the user's other programs.
    with suppress(OSError), open("/proc/self/oom_score_adj", "w") as file:
        file.write("1000")
    _Conversation(socket.socket(fileno=descriptor), announcing).answer_until(None)
    raise AssertionError("the process ends with its channel")


class _Conversation:
    def __init__(self, channel: socket.socket, announcing: bool) -> None:
        self._channel, self._owner = channel, os.getpid()
        self._session = Session(lambda phase: protocol.send(channel, Phase(phase)) if announcing else None)
        self._session.converse = self._converse

    def _converse(self, reply: object, until: type | None) -> Any:
        protocol.send(self._channel, reply)
        return self.answer_until(until)

    def answer_until(self, until: type | None) -> Any:
        """It gives the first request of that kind, unanswered."""
        channel = self._channel
        with suppress(EOFError, ConnectionError):
            while True:
                request, descriptors = protocol.receive(channel)
                reply: object
                if type(request) is until:
                    return request
                if isinstance(request, Fork):
                    if (reply := _fork(channel, *descriptors)) == 0:
                        self._owner = os.getpid()
                        continue
                elif isinstance(request, Reap):
                    reply = os.waitstatus_to_exitcode(os.waitpid(request.pid, 0)[1])
                else:
                    reply = _can_fork() if isinstance(request, CanFork) else self._session.answer(request)
                if os.getpid() != self._owner:  # the model forked, and its child came back here
                    break
                protocol.send(channel, reply)
        os._exit(0)


def _fork(channel: socket.socket, child_channel: int, child_log: int) -> int | Fault:
    # A collection in the child would write to every inherited object, and so copy its page.
    gc.freeze()
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # about the idle threads of BLAS, which is ready for a fork
            pid = os.fork()
        # Both do it, so that the group exists before either goes on.
        os.setpgid(pid, pid)
        if pid == 0:
            os.dup2(child_channel, channel.fileno(), inheritable=False)
            os.dup2(child_log, 1)
            os.dup2(child_log, 2)
        return pid
    except OSError as error:
        return Fault("out_of_memory", f"cannot start a worker: {error.strerror}")
    finally:
        os.close(child_channel)
        os.close(child_log)


def _can_fork() -> bool:
    """A fork of a process with running threads or a CUDA context may hang or fail."""
    if sys.platform != "linux" or threading.active_count() > 1:
        return False
    for name in os.listdir("/proc/self/fd"):
        with suppress(OSError):
            if os.readlink(f"/proc/self/fd/{name}").startswith(("/dev/nvidia-uvm", "/dev/kfd", "/dev/dxg")):
                return False
    return True
