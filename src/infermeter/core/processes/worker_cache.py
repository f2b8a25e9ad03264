"""Workers that outlive their case, for cases too small to be worth a process each.

A worker serves one round of a case at most, so a case's rounds are still as many processes. One that fails is ended.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable

from infermeter.core.measuring.workers import Failure
from infermeter.core.processes.process import Process
from infermeter.core.spec.messages import CheckOutputs, Convert, Finish, Ready, Release, Reply, Request

_MOST_IDLE = 72
# Each holds a context of some hundred megabytes there.
_MOST_IDLE_ON_A_GPU = 12
# What cases leave behind adds up.
_MOST_CASES = 100


class CachedWorker:
    def __init__(self, process: Process, key: Hashable, give_back: Callable[[CachedWorker], None]) -> None:
        self.process, self.key, self._give_back = process, key, give_back
        self.pid, self.server, self.pause, self.resume = process.pid, process.server, process.pause, process.resume
        self.on_gpu = self._is_done = False
        self._cases = 0

    def ask(self, request: Request[Reply], expect: float = 0.0) -> Reply:
        self._is_done = False
        reply = self.process.ask(request, expect)
        self.on_gpu |= isinstance(reply, Ready) and bool(reply.device_uuid)
        self._is_done = isinstance(request, (Finish, Convert, CheckOutputs))
        return reply

    def close(self) -> None:
        self._cases += 1
        try:
            if self._is_done and self._cases < _MOST_CASES:
                self.ask(Release())
                self.pause()
                self._give_back(self)
                return
        except Failure:
            pass  # its case was finished
        self.process.close()


class WorkerCache:
    def __init__(self, has_room: Callable[[], bool]) -> None:
        self._has_room = has_room
        self._idle: list[CachedWorker] = []
        self._served: set[int] = set()

    @property
    def on_gpus(self) -> int:
        """How many idle workers may hold a GPU."""
        return sum(each.on_gpu for each in self._idle)

    def take(self, key: Hashable, fresh: Callable[[], Process], once: bool, on_gpu: bool) -> CachedWorker:
        """Of those that are alike by `key`. With `once`, one that has not served since `next_case`."""
        worker = next((each for each in self._idle if each.key == key and each.pid not in self._served), None)
        if worker:
            self._idle.remove(worker)
            worker.resume()
        if worker and not worker.process.alive():
            worker.process.close()
            return self.take(key, fresh, once, on_gpu)
        worker = worker or CachedWorker(fresh(), key, self._give_back)
        worker.on_gpu |= on_gpu
        self._served.update([worker.pid] if once else [])
        return worker

    def next_case(self) -> None:
        self._served.clear()

    def _give_back(self, worker: CachedWorker) -> None:
        self._idle.append(worker)
        on_gpu = [each for each in self._idle if each.on_gpu]
        spare = (
            on_gpu[:-_MOST_IDLE_ON_A_GPU] or self._idle[:-_MOST_IDLE] or ([] if self._has_room() else self._idle[:2])
        )
        for each in spare:
            self._idle.remove(each)
            each.process.close()

    def close(self) -> None:
        while self._idle:
            self._idle.pop().process.close()
