"""Makes several instances of a model behind one queue look like one worker to the measuring loop."""

from __future__ import annotations

import math
import time
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, cast

from infermeter.core.processes.broadcast import ask_all
from infermeter.core.processes.process import Process
from infermeter.core.spec import messages as m
from infermeter.core.spec.case import Case
from infermeter.devices.cpu.memory import shared_pages
from infermeter.workloads.queue.declaration import MIN_REQUESTS_PER_STREAM


class Instances:
    """A worker that passes each request on to one process for each instance, and merges their replies."""

    def __init__(self, case: Case, scratch: Path, timeout: float) -> None:
        self._case = case
        self._scratch = scratch
        self._timeout = timeout
        self.processes: list[Process] = []
        #: The process id and the fork server of the first instance, which stands for all.
        self.pid = 0
        self.server: int | None = None

    def add(self, process: Process) -> None:
        """Take a process as one more instance."""
        self.processes.append(process)
        self.pid = self.processes[0].pid
        self.server = self.processes[0].server

    def ask(self, request: m.Request[m.Reply], expect: float = 0.0) -> m.Reply:
        """Send a request to every instance, and return one reply for all. It should take about `expect` seconds."""
        if not isinstance(request, m.TakeBlock):
            return cast(m.Reply, self._merge_replies(self._ask_each(request, expect)))
        if request.wanted.timed:
            return cast(m.Reply, self._take_wave(request, expect))
        return cast(m.Reply, self._warm_up(request, expect))

    def _ask_each(self, request: m.Request[m.Reply], expect: float) -> list[m.Reply]:
        """Send a request to all instances at once, and return their replies in order."""
        if len(self.processes) == 1:
            return [self.processes[0].ask(request, expect)]
        return ask_all(self.processes, "instance", partial(self._request_for, request), self._timeout + expect)

    def _request_for(self, request: Any, index: int) -> Any:
        """Return a request as the instance at `index` gets it. Only the first saves outputs and is inspected.

        With `--device cuda` each instance has a GPU of its own. If the device has an index, they share that one.
        """
        if index == 0:
            return request
        if isinstance(request, m.Prepare):
            device = f"cuda:{index}" if self._case.device == "cuda" else self._case.device
            case = replace(request.task.case, device=device)
            return replace(request, task=replace(request.task, case=case), fingerprint=False)
        if isinstance(request, m.FirstCall):
            return replace(request, inspect=False, outputs=None, sketch=None)
        if isinstance(request, m.Finish):
            return replace(request, inspect=False, outputs=None)
        return request

    def _warm_up(self, request: m.TakeBlock, expect: float) -> m.Taken:
        """Have each instance warm up by itself, and return the slowest one's samples, with the least time of a wave."""
        replies = self._ask_each(request, expect)
        slowest = max((reply.samples for reply in replies), key=lambda samples: samples.values[-1])
        concurrency = self._case.concurrency
        requests_at_once = len(replies) * (self._case.batch or 1)
        queue_depth = math.ceil(concurrency / requests_at_once) if isinstance(concurrency, int) else 1
        min_wave_seconds = MIN_REQUESTS_PER_STREAM * queue_depth * min(slowest.values)
        return m.Taken(replace(slowest, least=min_wave_seconds), [], sum(reply.cpu for reply in replies))

    def _take_wave(self, request: m.TakeBlock, expect: float) -> m.Taken:
        """Have the instances answer one wave of requests from a new shared queue, and return it as one block."""
        queue_file = self._scratch / f"queue-{time.monotonic_ns()}"
        wanted = replace(request.wanted, queue=str(queue_file))
        try:
            replies = self._ask_each(m.TakeBlock(wanted, request.phase), 2 * expect)
        finally:
            queue_file.unlink(missing_ok=True)
        wave = _merge_shares([reply.samples for reply in replies])
        return m.Taken(wave, [], sum(reply.cpu for reply in replies))

    def _merge_replies(self, replies: list[Any]) -> Any:
        """Return the first instance's reply, with its devices, times and memory replaced by those of all instances."""
        first = replies[0]
        if isinstance(first, m.Ready) and first.device_uuid:
            first.setup.facts["device_uuids"] = list(dict.fromkeys(reply.device_uuid for reply in replies))
            return first
        if isinstance(first, m.Reviewed):
            return replace(first, cpu=sum(reply.cpu for reply in replies))
        if isinstance(first, m.Called):
            return replace(first, seconds=max(reply.seconds for reply in replies), peak=self._total_peak(replies))
        if isinstance(first, m.Finished):
            peaks = {kind: sum(reply.device_peaks.get(kind, 0) for reply in replies) for kind in first.device_peaks}
            return replace(first, peak=self._total_peak(replies), device_peaks=peaks)
        return first

    def _total_peak(self, replies: list[Any]) -> int:
        """Return the instances' peak bytes together. Forks share their weights and libraries, which count once."""
        shared_bytes = [shared_pages(process.pid) for process in self.processes] if len(replies) > 1 else [0]
        private_bytes = sum(max(0, reply.peak - shared) for reply, shared in zip(replies, shared_bytes))
        return int(private_bytes + max(shared_bytes))

    def pause(self) -> None:
        """Stop every instance while another side runs."""
        for process in self.processes:
            process.pause()

    def resume(self) -> None:
        """Let every instance run again after a pause."""
        for process in self.processes:
            process.resume()

    def close(self) -> None:
        """End every instance's process."""
        for process in self.processes:
            process.close()


def _merge_shares(shares: list[m.Samples]) -> m.Samples:
    """Merge the requests that each instance answered into one wave, in the order of their arrival."""
    latencies = [seconds for share in shares for seconds in share.values]
    parts = {name: [values for share in shares for values in share.parts[name]] for name in shares[0].parts}
    order = sorted(range(len(latencies)), key=lambda index: parts["due"][index])
    return replace(
        shares[0],
        values=[latencies[index] for index in order],
        parts={name: [values[index] for index in order] for name, values in parts.items()},
        seconds=max(share.seconds or 0.0 for share in shares),
    )
