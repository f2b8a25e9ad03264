"""Makes the ranks of a distributed model look like one worker to the loop. A call's time is the slowest rank's."""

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
from infermeter.core.processes.broadcast import ask_all
from infermeter.core.processes.process import Process, Supervision
from infermeter.core.spec.case import Case
from infermeter.core.spec.messages import (
    CheckOutputs,
    Enter,
    Finish,
    Finished,
    FirstCall,
    Join,
    Launch,
    Prepare,
    Ready,
    Reply,
    Request,
    Samples,
    TakeBlock,
    Taken,
    Wanted,
)
from infermeter.core.spec.record import Error
from infermeter.errors import UsageError

_ACCEPT_POLL_SECONDS = 0.2
#: The process id, user id and group id that Linux gives for a socket's peer.
_PEER_CREDENTIALS = struct.Struct("3i")
#: How the ranks' figures become one, for each field that a reply may have.
_COMBINED_FIELDS: dict[str, Callable[..., Any]] = {"seconds": max, "cpu": sum, "peak": sum}


class Ranks:
    """A worker that consists of one process for each rank. `launcher` is a process that starts them with torchrun."""

    server = None

    def __init__(self, launcher: Process, case: Case, scratch: Path, supervision: Supervision) -> None:
        self._launcher = launcher
        self._case = case
        self._supervision = supervision
        self._processes: list[Process] = []
        self._folder = tempfile.mkdtemp(prefix="ranks-", dir=scratch)
        self.pid = launcher.pid

    def start(self, redirect: tuple[str, str] | None) -> None:
        """Start the ranks and have them form a process group. `redirect` is a working tree and its checkout."""
        if not hasattr(socket, "SO_PEERCRED"):
            raise UsageError("Ranks can be started on Linux only. Leave --ranks out.")
        process_by_rank = self._launch()
        self._processes = [process_by_rank[rank] for rank in sorted(process_by_rank)]
        self.pid = self._processes[0].pid
        self._ask_all(lambda rank: Enter(redirect=redirect))
        self._ask_all(lambda rank: Join(self._folder, self._device(rank), self._supervision.timeout))

    def _launch(self) -> dict[int, Process]:
        """Have the launcher start torchrun, and return each rank's process once all of them have connected."""
        rank_count = self._case.ranks or 1
        address = f"infermeter-{os.urandom(12).hex()}"
        request = Launch(rank_count, address, self._folder)
        deadline = time.monotonic() + self._supervision.timeout
        process_by_rank: dict[int, Process] = {}
        with socket.socket(socket.AF_UNIX) as listener:
            listener.bind("\0" + address)
            listener.listen(rank_count)
            listener.settimeout(_ACCEPT_POLL_SECONDS)
            self._launcher.ask(request)
            while len(process_by_rank) < rank_count:
                try:
                    channel, _ = listener.accept()
                    self._admit(channel, process_by_rank)
                except (TimeoutError, socket.timeout):
                    self._launcher.ask(request)  # asked again, it only fails if torchrun has ended
                    if time.monotonic() > deadline:
                        raise Failure(Error("timeout", "torchrun did not start every rank", "start")) from None
        return process_by_rank

    def _admit(self, channel: socket.socket, process_by_rank: dict[int, Process]) -> None:
        """Adopt the process that has connected, and add it under the rank that it sends. Refuse another user's."""
        credentials = channel.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, _PEER_CREDENTIALS.size)
        pid, user_id, _ = _PEER_CREDENTIALS.unpack(credentials)
        if user_id != os.getuid():
            channel.close()
            return
        channel.settimeout(None)
        rank, _ = protocol.receive(channel)
        process = Process.adopt(pid, channel, self._supervision)
        self._processes.append(process)  # at once, so that `close` ends it if another rank fails to start
        process_by_rank[rank] = process

    def _device(self, rank: int) -> str | None:
        """Return a rank's device. Ranks take consecutive GPUs, beginning with the case's."""
        kind, _, first_index = (self._case.device or "").partition(":")
        if kind != "cuda":
            return self._case.device
        return f"cuda:{int(first_index or 0) + rank}"

    def _ask_all(self, request_of: Callable[[int], Request[Reply]], expect: float = 0.0) -> list[Reply]:
        """Send each rank the request that `request_of` makes for it, and return the replies in the ranks' order."""
        return ask_all(self._processes, "rank", request_of, self._supervision.timeout + expect)

    def ask(self, request: Request[Reply], expect: float = 0.0) -> Reply:
        """Send a request to every rank, and return one reply for all of them."""
        if isinstance(request, TakeBlock):
            return cast(Reply, self._take_block(request, expect))
        replies = self._ask_all(partial(self._request_for_rank, request), expect)
        return cast(Reply, _merged(replies))

    def _request_for_rank(self, request: Any, rank: int) -> Any:
        """Return a request as one rank must get it: with its own device, and its own files to write."""
        if isinstance(request, Prepare):
            case = replace(request.task.case, device=self._device(rank))
            return replace(request, task=replace(request.task, case=case), fingerprint=False)
        if rank == 0:
            return request
        # Every rank must make the same calls, so each saves its outputs. Only the first one's are compared.
        if isinstance(request, FirstCall) and request.sketch:
            request = replace(request, sketch=f"{self._folder}/sketch-{rank}")
        if isinstance(request, (FirstCall, Finish, CheckOutputs)) and request.outputs:
            request = replace(request, outputs=f"{self._folder}/outputs-{rank}")
        return request

    def _take_block(self, request: TakeBlock, expect: float) -> Taken:
        """Take a block one sample at a time, so that every rank makes the same number of calls."""
        one_sample = replace(request.wanted, most=1, seconds=None)
        slowest_replies: list[Taken] = []
        began = time.perf_counter()
        while True:
            is_first = not slowest_replies
            sample_request = TakeBlock(one_sample, request.phase, drop=request.drop and is_first)
            replies: list[Taken] = self._ask_all(partial(self._request_for_rank, sample_request), expect)
            slowest_replies.append(max(replies, key=lambda reply: reply.samples.values[0]))
            spent_seconds = time.perf_counter() - began
            if not _has_room_for_sample(request.wanted, len(slowest_replies), spent_seconds):
                break
        samples = _joined([reply.samples for reply in slowest_replies], spent_seconds)
        cpu_seconds = sum(reply.cpu for reply in replies)
        return Taken(samples, slowest_replies[0].dropped, cpu_seconds)

    def pause(self) -> None:
        """Stop the launcher and all the ranks."""
        for process in (self._launcher, *self._processes):
            process.pause()

    def resume(self) -> None:
        """Let the ranks go on. torchrun stays paused, as it has nothing to do while they live."""
        for process in self._processes:
            process.resume()

    def close(self) -> None:
        """End all the ranks, and then their launcher."""
        for process in (*self._processes, self._launcher):
            process.close()


def _has_room_for_sample(wanted: Wanted, count: int, spent_seconds: float) -> bool:
    """Return whether a block that has taken `count` samples can take one more of their mean length."""
    if count >= wanted.most:
        return False
    return wanted.seconds is None or spent_seconds + spent_seconds / count <= wanted.seconds


def _joined(blocks: list[Samples], spent_seconds: float) -> Samples:
    """Join blocks of one sample each into one block."""
    values = [block.values[0] for block in blocks]
    parts = {}
    for name in blocks[0].parts:
        parts[name] = [value for block in blocks for value in block.parts[name]]
    return Samples(values, parts, spent_seconds, calls=blocks[0].calls)


def _merged(replies: list[Any]) -> Any:
    """Return the first rank's reply, with the figures of all the ranks in place of its own."""
    merged = replies[0]
    if isinstance(merged, Ready):
        merged = _merged_ready(replies)
    elif isinstance(merged, Finished):
        for kind in merged.device_peaks:
            merged.device_peaks[kind] = max(reply.device_peaks[kind] for reply in replies)
    figures = {}
    for name, combine in _COMBINED_FIELDS.items():
        if name in vars(merged):
            figures[name] = combine(vars(reply)[name] for reply in replies)
    return replace(merged, **figures)


def _merged_ready(replies: list[Any]) -> Ready:
    """Return the first rank's `Ready`, with every rank's GPU or, on the host, with the weights of all the ranks."""
    first: Ready = replies[0]
    if first.device_uuid:
        first.setup.facts["device_uuids"] = [reply.device_uuid for reply in replies]
        return first
    if not first.setup.weight_bytes:
        return first
    # On the host the ranks share one memory, so their weights add up, as their peaks do.
    weight_bytes = sum(reply.setup.weight_bytes for reply in replies)
    return replace(first, setup=replace(first.setup, weight_bytes=weight_bytes))
