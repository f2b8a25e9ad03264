"""N ranks, which the loop sees as one worker. A call's time is the slowest rank's."""

from __future__ import annotations

import os
import socket
import struct
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from selectors import EVENT_READ, PollSelector
from typing import Any

from infermeter.engine.measuring.workers import Failure
from infermeter.engine.processes.process import Oversight, Process
from infermeter.errors import UsageError
from infermeter.exchange import protocol
from infermeter.spec.case import Case
from infermeter.spec.record import Error

_Reply = dict[str, Any]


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
            self._launcher.ask("launch", "start", count=self._case.ranks, address=address, folder=self._folder)
            while len(found) < (self._case.ranks or 1):
                try:
                    found.update(self._welcome(listener.accept()[0]))
                except (TimeoutError, socket.timeout):
                    self._launcher.ask("watch_launch", "start")
                    if time.monotonic() > deadline:
                        raise Failure(Error("timeout", "torchrun did not start every rank", "start")) from None
        self._ranks = [found[rank] for rank in sorted(found)]
        self.pid = self._ranks[0].pid
        if redirect:
            self._all("redirect", "start", lambda rank: {"tree": redirect[0], "checkout": redirect[1]})
        meeting = {"folder": self._folder, "timeout": self._over.timeout}
        self._all("join", "start", lambda rank: {**meeting, "device": self._device(rank)})

    def _welcome(self, channel: socket.socket) -> dict[int, Process]:
        pid, user, _ = struct.unpack("3i", channel.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12))
        if user != os.getuid():
            channel.close()
            return {}
        channel.settimeout(None)
        rank = protocol.receive(channel)[0]["rank"]
        self._ranks.append(Process.adopt(pid, channel, self._over))
        return {rank: self._ranks[-1]}

    def _device(self, rank: int) -> str | None:
        kind, _, first = (self._case.device or "").partition(":")
        return f"cuda:{int(first or 0) + rank}" if kind == "cuda" else self._case.device

    def _all(self, op: str, phase: str, arguments: Callable[[int], _Reply], expect: float = 0.0) -> list[_Reply]:
        """Whichever rank fails first ends the wait, as the others may be waiting for it."""
        replies: dict[int, _Reply] = {}
        deadline = time.monotonic() + self._over.timeout + expect
        with PollSelector() as selector:
            for rank, process in enumerate(self._ranks):
                process.send(op, phase, **arguments(rank))
                selector.register(process, EVENT_READ, rank)
            while len(replies) < len(self._ranks):
                ready = [key.data for key, _ in selector.select(deadline - time.monotonic())]
                if not ready:
                    late = f"rank {min(set(range(len(self._ranks))) - replies.keys())} gave no answer in time"
                    raise Failure(Error("timeout", f"{late}. If it is only slow, raise --timeout.", phase))
                for rank in ready:
                    replies[rank] = self._answer(rank)
                    selector.unregister(self._ranks[rank])
        return [replies[rank] for rank in sorted(replies)]

    def _answer(self, rank: int) -> _Reply:
        try:
            return self._ranks[rank].wait()
        except Failure as failure:
            error = failure.error
        # A rank that loses its peer complains at once, but it is the peer that matters.
        dead = next((other for other, process in enumerate(self._ranks) if not process.alive()), rank)
        if dead != rank and error.kind == "exception":
            return self._answer(dead)
        raise Failure(Error(**{**vars(error), "message": f"rank {rank}: {error.message}"}))

    def ask(self, op: str, phase: str, expect: float = 0.0, **arguments: Any) -> _Reply:
        if op == "block":
            return self._block(phase, expect, **arguments)

        def own(rank: int) -> _Reply:
            """Every rank must make the same calls, so each saves its outputs. Only the first one's are compared."""
            told = dict(arguments)
            if told.get("outputs") and rank:
                told["outputs"] = f"{self._folder}/outputs-{rank}"
            if op == "prepare":
                case = {**told["job"]["case"], "device": self._device(rank)}
                told.update(job={**told["job"], "case": case}, fingerprint=False)
            return told

        replies = self._all(op, phase, own, expect)
        merged = dict(replies[0])
        for name, combine in (("seconds", max), ("cpu", sum), ("peak", sum)):
            merged.update({name: combine(each[name] for each in replies)} if name in merged else {})
        if op == "prepare" and merged["device_uuid"]:
            merged["setup"]["facts"]["device_uuids"] = [each["device_uuid"] for each in replies]
        elif op == "prepare" and merged["setup"]["weight_bytes"]:  # on the host they share one memory, as the peak does
            merged["setup"]["weight_bytes"] = sum(each["setup"]["weight_bytes"] for each in replies)
        peaks = {kind: max(each["device_peaks"][kind] for each in replies) for kind in merged.get("device_peaks", ())}
        return {**merged, "device_peaks": peaks}

    def _block(self, phase: str, expect: float, most: int, seconds: float | None, drop: bool, **rest: Any) -> _Reply:
        """Sample by sample, so that every rank makes the same number of calls."""
        taken: list[_Reply] = []
        began, spent = time.perf_counter(), 0.0
        while not taken or (len(taken) < most and (seconds is None or spent + spent / len(taken) <= seconds)):
            one = {**rest, "most": 1, "seconds": None, "drop": drop and not taken, "core": None}
            replies = self._all("block", phase, lambda rank, one=one: one, expect)  # type: ignore[misc]
            taken.append(max(replies, key=lambda reply: reply["values"][0]))
            spent = time.perf_counter() - began
        parts = {name: [part for each in taken for part in each["parts"][name]] for name in taken[0].get("parts", ())}
        return {
            "dropped": taken[0]["dropped"],
            "values": [each["values"][0] for each in taken],
            "calls": taken[0].get("calls", rest["calls"]),
            "parts": parts,
            "seconds": spent,
            "cpu": sum(each["cpu"] for each in replies),
            "core": None,
        }

    def pause(self) -> None:
        for process in (self._launcher, *self._ranks):
            process.pause()

    def resume(self) -> None:
        for process in self._ranks:  # torchrun has nothing to do while they live
            process.resume()

    def close(self) -> None:
        for process in (*self._ranks, self._launcher):
            process.close()
