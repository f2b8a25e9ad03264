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
from infermeter.devices.cpu.activity import has_open_file

#: A process that has one of these open has a context on a GPU.
_GPU_CONTEXT_FILES = ("/dev/nvidia-uvm", "/dev/kfd", "/dev/dxg")


def serve(descriptor: int, announces_phases: bool = True) -> NoReturn:
    """Answer the controller's requests on this socket until it closes, and then exit."""
    os.set_inheritable(descriptor, False)
    faulthandler.enable()
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(line_buffering=True)
    # If memory runs out, the kernel should pick a worker and not the user's other programs.
    with suppress(OSError), open("/proc/self/oom_score_adj", "w") as file:
        file.write("1000")
    _Conversation(socket.socket(fileno=descriptor), announces_phases).answer_until(None)
    raise AssertionError("the process ends with its channel")


class _Conversation:
    """Passes the requests on one channel to a session, and sends its replies back. It answers those to fork itself."""

    def __init__(self, channel: socket.socket, announces_phases: bool) -> None:
        self._channel = channel
        self._announces_phases = announces_phases
        #: The process that may reply on the channel.
        self._owner_pid = os.getpid()
        self._session = Session(self._announce)
        self._session.converse = self._reply_and_answer_until

    def _announce(self, phase: str) -> None:
        """Let the controller know that a phase begins, unless this is a rank."""
        if self._announces_phases:
            protocol.send(self._channel, Phase(phase))

    def _reply_and_answer_until(self, reply: object, until: type | None) -> Any:
        """Send the reply to the present request. Answer later ones until one is of the type `until`, and return it."""
        protocol.send(self._channel, reply)
        return self.answer_until(until)

    def answer_until(self, until: type | None) -> Any:
        """Answer requests until one is of the type `until`, and return it unanswered. Exit if the channel closes."""
        channel = self._channel
        with suppress(EOFError, ConnectionError):
            while True:
                request, descriptors = protocol.receive(channel)
                reply: object
                if type(request) is until:
                    return request
                if isinstance(request, Fork):
                    reply = _fork(channel, *descriptors)
                    if reply == 0:  # this is the child, which now has a channel of its own
                        self._owner_pid = os.getpid()
                        continue
                elif isinstance(request, Reap):
                    reply = os.waitstatus_to_exitcode(os.waitpid(request.pid, 0)[1])
                elif isinstance(request, CanFork):
                    reply = _can_fork()
                else:
                    reply = self._session.answer(request)
                if os.getpid() != self._owner_pid:  # the model forked, and its child came back here
                    break
                protocol.send(channel, reply)
        os._exit(0)


def _fork(channel: socket.socket, child_channel: int, child_log: int) -> int | Fault:
    """Fork a worker that takes over this channel and log. Return its id, 0 in the child itself, or the fault."""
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
    """Return whether this process is safe to fork. With running threads or a GPU context, a fork may hang or fail."""
    return sys.platform == "linux" and threading.active_count() == 1 and not has_open_file(_GPU_CONTEXT_FILES)
