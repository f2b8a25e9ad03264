"""N ranks, which the loop sees as one worker. A call's time is the slowest rank's."""

from __future__ import annotations

import os
import socket
import struct
import tempfile
import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, cast

from infermeter.core.exchange import protocol
from infermeter.core.measuring.workers import Failure
from infermeter.core.processes.process import Oversight, Process
from infermeter.core.processes.team import ask_all
from infermeter.core.spec import messages as m
from infermeter.core.spec.case import Case
from infermeter.core.spec.record import Error
from infermeter.errors import UsageError


class Ranks:
    server = None

    def __init__(self, launcher: Process, case: Case, scratch: Path, over: Oversight) -> None:
        """`launcher` is a worker, which starts torchrun."""
        self._launcher, self._case, self._over = launcher, case, over
        self._ranks: list[Process] = []
        self._folder = tempfile.mkdtemp(prefix="ranks-", dir=scratch)
        self.pid = launcher.pid

    def start(self, redirect: tuple[str, str] | None) -> None:
        if not hasattr(socket, "SO_PEERCRED"):
            raise UsageError("Ranks can be started on Linux only. Leave --ranks out.")
        address, found = f"infermeter-{os.urandom(12).hex()}", dict[int, Process]()
        deadline = time.monotonic() + self._over.timeout
        with socket.socket(socket.AF_UNIX) as listener:
            listener.bind("\0" + address)
            listener.listen(self._case.ranks or 1)
            listener.settimeout(0.2)
            self._launcher.ask(launch := m.Launch(self._case.ranks or 1, address, self._folder))
            while len(found) < (self._case.ranks or 1):
                try:
                    found.update(self._welcome(listener.accept()[0]))
                except (TimeoutError, socket.timeout):
                    self._launcher.ask(launch)
                    if time.monotonic() > deadline:
                        raise Failure(Error("timeout", "torchrun did not start every rank", "start")) from None
        self._ranks = [found[rank] for rank in sorted(found)]
        self.pid = self._ranks[0].pid
        self._all(lambda rank: m.Enter(redirect=redirect))
        self._all(lambda rank: m.Join(self._folder, self._device(rank), self._over.timeout))

    def _welcome(self, channel: socket.socket) -> dict[int, Process]:
        pid, user, _ = struct.unpack("3i", channel.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12))
        if user != os.getuid():
            channel.close()
            return {}
        channel.settimeout(None)
        rank = protocol.receive(channel)[0]
        self._ranks.append(Process.adopt(pid, channel, self._over))
        return {rank: self._ranks[-1]}

    def _device(self, rank: int) -> str | None:
        kind, _, first = (self._case.device or "").partition(":")
        return f"cuda:{int(first or 0) + rank}" if kind == "cuda" else self._case.device

    def _all(self, request_of: Callable[[int], m.Request[m.Reply]], expect: float = 0.0) -> list[m.Reply]:
        return ask_all(self._ranks, "rank", request_of, self._over.timeout + expect)

    def ask(self, request: m.Request[m.Reply], expect: float = 0.0) -> m.Reply:
        if isinstance(request, m.TakeBlock):
            return cast(m.Reply, self._block(request, expect))
        return cast(m.Reply, _merged(self._all(partial(self._own, request), expect)))

    def _own(self, request: Any, rank: int) -> Any:
        """Every rank must make the same calls, so each saves its outputs. Only the first one's are compared."""
        if isinstance(request, m.Prepare):
            case = replace(request.task.case, device=self._device(rank))
            return replace(request, task=replace(request.task, case=case), fingerprint=False)
        if isinstance(request, m.FirstCall) and request.sketch and rank:
            request = replace(request, sketch=f"{self._folder}/sketch-{rank}")
        if isinstance(request, (m.FirstCall, m.Finish, m.CheckOutputs)) and request.outputs and rank:
            return replace(request, outputs=f"{self._folder}/outputs-{rank}")
        return request

    def _block(self, request: m.TakeBlock, expect: float) -> m.Taken:
        """Sample by sample, so that every rank makes the same number of calls."""
        taken: list[m.Taken] = []
        began, spent, most, seconds = time.perf_counter(), 0.0, request.wanted.most, request.wanted.seconds
        while not taken or (len(taken) < most and (seconds is None or spent + spent / len(taken) <= seconds)):
            one = m.TakeBlock(replace(request.wanted, most=1, seconds=None), request.phase, request.drop and not taken)
            replies: list[m.Taken] = self._all(partial(self._own, one), expect)
            taken.append(max(replies, key=lambda reply: reply.samples.values[0]))
            spent = time.perf_counter() - began
        first = taken[0].samples
        parts = {name: [part for each in taken for part in each.samples.parts[name]] for name in first.parts}
        samples = m.Samples([each.samples.values[0] for each in taken], parts, spent, calls=first.calls)
        return m.Taken(samples, taken[0].dropped, sum(each.cpu for each in replies))

    def pause(self) -> None:
        for process in (self._launcher, *self._ranks):
            process.pause()

    def resume(self) -> None:
        for process in self._ranks:  # torchrun has nothing to do while they live
            process.resume()

    def close(self) -> None:
        for process in (*self._ranks, self._launcher):
            process.close()


def _merged(replies: list[Any]) -> Any:
    """The first rank's reply, with the figures of all."""
    first = replies[0]
    if isinstance(first, m.Ready) and first.device_uuid:
        first.setup.facts["device_uuids"] = [each.device_uuid for each in replies]
    elif isinstance(first, m.Ready) and first.setup.weight_bytes:  # on the host they share one memory, as the peak does
        first = replace(
            first, setup=replace(first.setup, weight_bytes=sum(each.setup.weight_bytes for each in replies))
        )
    elif isinstance(first, m.Finished):
        first.device_peaks.update(
            {kind: max(each.device_peaks[kind] for each in replies) for kind in first.device_peaks}
        )
    ways: dict[str, Callable[..., Any]] = {"seconds": max, "cpu": sum, "peak": sum}
    return replace(
        first, **{name: ways[name](getattr(each, name) for each in replies) for name in ways.keys() & vars(first)}
    )
