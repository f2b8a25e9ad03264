"""Keeps workers from case to case, for cases too small to be worth a process each.

A worker serves one round of a case at most, so a case's rounds are still as many processes. One that fails is ended.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable

from infermeter.core.measuring.workers import Failure
from infermeter.core.processes.process import Process
from infermeter.core.spec.messages import CheckOutputs, Convert, Finish, Ready, Release, Reply, Request

_MAX_IDLE_WORKERS = 72
# Each holds a context of some hundred megabytes there.
_MAX_IDLE_WORKERS_ON_GPUS = 12
# What cases leave behind adds up.
_MAX_CASES_PER_WORKER = 100
# While memory is short, this many idle workers are ended for each that comes back.
_EVICTIONS_WITHOUT_ROOM = 2
#: A worker that has answered one of these is done with its case.
_FINAL_REQUESTS = (Finish, Convert, CheckOutputs)


class CachedWorker:
    """A worker whose process goes back to its cache when it is closed, provided that it has finished its case."""

    def __init__(self, process: Process, key: Hashable, give_back: Callable[[CachedWorker], None]) -> None:
        self.process = process
        self.key = key
        self.pid = process.pid
        self.server = process.server
        self.on_gpu = False
        self._give_back = give_back
        self._has_finished_case = False
        self._case_count = 0

    def ask(self, request: Request[Reply], expect: float = 0.0) -> Reply:
        """Return the reply to a request, and note whether the worker has opened a GPU or finished its case."""
        self._has_finished_case = False
        reply = self.process.ask(request, expect)
        if isinstance(reply, Ready) and reply.device_uuid:
            self.on_gpu = True
        self._has_finished_case = isinstance(request, _FINAL_REQUESTS)
        return reply

    def pause(self) -> None:
        """Stop the process and all that it has started."""
        self.process.pause()

    def resume(self) -> None:
        """Let the paused process go on."""
        self.process.resume()

    def close(self) -> None:
        """Pause the worker and give it back to the cache, or end it if it cannot serve another case."""
        self._case_count += 1
        try:
            if self._has_finished_case and self._case_count < _MAX_CASES_PER_WORKER:
                self.ask(Release())
                self.pause()
                self._give_back(self)
                return
        except Failure:
            pass  # its case was finished, so nothing is lost
        self.process.close()


class WorkerCache:
    """Holds paused workers until a case needs them. `has_room` says whether there is memory for idle ones."""

    def __init__(self, has_room: Callable[[], bool]) -> None:
        self._has_room = has_room
        #: The paused workers, the oldest first.
        self._idle: list[CachedWorker] = []
        #: The process ids of the workers that have served the present case, and may not serve it again.
        self._used_pids: set[int] = set()

    @property
    def idle_on_gpus(self) -> int:
        """Return how many idle workers may hold a GPU."""
        return sum(worker.on_gpu for worker in self._idle)

    def take(
        self, key: Hashable, start_process: Callable[[], Process], once_per_case: bool, on_gpu: bool
    ) -> CachedWorker:
        """Return an idle worker that has this key, or else a new one.

        With `once_per_case`, that worker is not given out again until `next_case`.
        """
        worker = self._take_idle(key)
        if worker is None:
            worker = CachedWorker(start_process(), key, self._give_back)
        if on_gpu:
            worker.on_gpu = True
        if once_per_case:
            self._used_pids.add(worker.pid)
        return worker

    def _take_idle(self, key: Hashable) -> CachedWorker | None:
        """Resume and return the oldest idle worker with this key that may serve the case. Drop any that has died."""
        candidates = [worker for worker in self._idle if worker.key == key and worker.pid not in self._used_pids]
        for worker in candidates:
            self._idle.remove(worker)
            worker.resume()
            if worker.process.alive():
                return worker
            worker.process.close()
        return None

    def next_case(self) -> None:
        """Let every worker serve again, as another case begins."""
        self._used_pids.clear()

    def _give_back(self, worker: CachedWorker) -> None:
        """Add a paused worker to the idle ones, and end the oldest if there are too many."""
        self._idle.append(worker)
        for surplus_worker in self._surplus_workers():
            self._idle.remove(surplus_worker)
            surplus_worker.process.close()

    def _surplus_workers(self) -> list[CachedWorker]:
        """Return the oldest idle workers that exceed a limit: for GPUs, for all, or for memory."""
        on_gpus = [worker for worker in self._idle if worker.on_gpu]
        if len(on_gpus) > _MAX_IDLE_WORKERS_ON_GPUS:
            return on_gpus[:-_MAX_IDLE_WORKERS_ON_GPUS]
        if len(self._idle) > _MAX_IDLE_WORKERS:
            return self._idle[:-_MAX_IDLE_WORKERS]
        if not self._has_room():
            return self._idle[:_EVICTIONS_WITHOUT_ROOM]
        return []

    def close(self) -> None:
        """End all the idle workers."""
        while self._idle:
            self._idle.pop().process.close()
