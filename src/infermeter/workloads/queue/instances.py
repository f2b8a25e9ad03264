"""N instances behind one queue, which the loop sees as one worker."""

from __future__ import annotations

import time
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, cast

from infermeter.core.processes.process import Process
from infermeter.core.processes.team import ask_all
from infermeter.core.spec import messages as m
from infermeter.core.spec.case import Case
from infermeter.devices.cpu.memory import shared_pages

# A closed wave lets each stream ask this often at the least.
_LEAST_TURNS = 3


class Instances:
    def __init__(self, case: Case, scratch: Path, timeout: float) -> None:
        self._case, self._scratch, self._timeout = case, scratch, timeout
        self.processes: list[Process] = []
        self.pid = 0
        self.server: int | None = None

    def add(self, process: Process) -> None:
        self.processes.append(process)
        self.pid, self.server = self.processes[0].pid, self.processes[0].server

    def ask(self, request: m.Request[m.Reply], expect: float = 0.0) -> m.Reply:
        if isinstance(request, m.TakeBlock):
            return cast(m.Reply, self._block(request, expect))
        return cast(m.Reply, self._merged(self._all(request, expect)))

    def _all(self, request: m.Request[m.Reply], expect: float) -> list[m.Reply]:
        if not self.processes[1:]:
            return [self.processes[0].ask(request, expect)]
        return ask_all(self.processes, "instance", partial(self._own, request), self._timeout + expect)

    def _own(self, request: Any, place: int) -> Any:
        """Outputs are those of the first. With `--device cuda` each has a GPU; with an index they share that one."""
        if place and isinstance(request, m.Prepare):
            device = f"cuda:{place}" if self._case.device == "cuda" else self._case.device
            case = replace(request.task.case, device=device)
            return replace(request, task=replace(request.task, case=case), fingerprint=False)
        if place and isinstance(request, m.FirstCall):
            return replace(request, inspect=False, outputs=None, sketch=None)
        if place and isinstance(request, m.Finish):
            return replace(request, inspect=False, outputs=None)
        return request

    def _block(self, request: m.TakeBlock, expect: float) -> m.Taken:
        if not request.wanted.timed:  # each warms up by itself
            replies = self._all(request, expect)
            slowest = max((each.samples for each in replies), key=lambda each: each.values[-1])
            case = self._case
            full = len(replies) * (case.batch or 1)
            depth = -(-case.concurrency // full) if isinstance(case.concurrency, int) else 1
            least = _LEAST_TURNS * depth * min(slowest.values)
            return m.Taken(replace(slowest, least=least), [], sum(each.cpu for each in replies))
        queue = self._scratch / f"queue-{time.monotonic_ns()}"
        try:
            replies = self._all(m.TakeBlock(replace(request.wanted, queue=str(queue)), request.phase), 2 * expect)
        finally:
            queue.unlink(missing_ok=True)
        taken = [each.samples for each in replies]
        values = [value for each in taken for value in each.values]
        parts = {name: [own for each in taken for own in each.parts[name]] for name in taken[0].parts}
        order = sorted(range(len(values)), key=parts["due"].__getitem__)
        wave = replace(
            taken[0],
            values=[values[at] for at in order],
            parts={name: [own[at] for at in order] for name, own in parts.items()},
            seconds=max(each.seconds or 0.0 for each in taken),
        )
        return m.Taken(wave, [], sum(each.cpu for each in replies))

    def _merged(self, replies: list[Any]) -> Any:
        """The first instance's reply, with the figures of all."""
        first = replies[0]
        if isinstance(first, m.Ready) and first.device_uuid:
            first.setup.facts["device_uuids"] = list(dict.fromkeys(each.device_uuid for each in replies))
        elif isinstance(first, m.Reviewed):
            return replace(first, cpu=sum(each.cpu for each in replies))
        elif isinstance(first, m.Called):
            return replace(first, seconds=max(each.seconds for each in replies), peak=self._together(replies))
        elif isinstance(first, m.Finished):
            peaks = {kind: sum(each.device_peaks.get(kind, 0) for each in replies) for kind in first.device_peaks}
            return replace(first, peak=self._together(replies), device_peaks=peaks)
        return first

    def _together(self, replies: list[Any]) -> int:
        """Forks of one template share its weights and libraries, which count once."""
        shared = [shared_pages(process.pid) for process in self.processes] if replies[1:] else [0]
        return int(sum(max(0, each.peak - pages) for each, pages in zip(replies, shared)) + max(shared))

    def pause(self) -> None:
        for process in self.processes:
            process.pause()

    def resume(self) -> None:
        for process in self.processes:
            process.resume()

    def close(self) -> None:
        for process in self.processes:
            process.close()
