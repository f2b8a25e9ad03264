"""Which workers go on to another case, and which are ended."""

import itertools

from infermeter.core.processes import worker_cache
from infermeter.core.processes.worker_cache import WorkerCache
from infermeter.core.spec.messages import Finish

PIDS = itertools.count(1)


class FakeProcess:
    server = None

    def __init__(self):
        self.pid = next(PIDS)
        self.state = "running"

    def ask(self, request, expect=0.0):
        return None

    def pause(self):
        self.state = "paused"

    def resume(self):
        if self.alive():
            self.state = "running"

    def close(self):
        self.state = "ended"

    def alive(self):
        return self.state != "ended"


def take(cache, key="key", on_gpu=False):
    return cache.take(key, FakeProcess, once_per_case=True, on_gpu=on_gpu)


def finish(worker):
    worker.ask(Finish(False, None))
    worker.close()
    return worker


def test_a_worker_serves_each_case_once_and_only_under_its_key():
    cache = WorkerCache(has_room=lambda: True)
    worker = finish(take(cache))
    assert worker.process.state == "paused"
    assert take(cache) is not worker
    cache.next_case()
    assert take(cache, "another key") is not worker
    assert take(cache) is worker
    assert worker.process.state == "running"


def test_a_worker_that_did_not_finish_its_case_is_ended():
    worker = take(WorkerCache(has_room=lambda: True))
    worker.close()
    assert worker.process.state == "ended"


def test_a_worker_that_died_while_idle_is_passed_over():
    cache = WorkerCache(has_room=lambda: True)
    dead, living = finish(take(cache)), finish(take(cache))
    dead.process.close()
    cache.next_case()
    assert take(cache) is living


def test_the_oldest_idle_worker_on_a_gpu_makes_room(monkeypatch):
    monkeypatch.setattr(worker_cache, "_MAX_IDLE_WORKERS_ON_GPUS", 1)
    cache = WorkerCache(has_room=lambda: True)
    workers = [finish(take(cache, on_gpu=on_gpu)) for on_gpu in (False, True, True)]
    assert [worker.process.state for worker in workers] == ["paused", "ended", "paused"]
    assert cache.idle_on_gpus == 1


def test_no_worker_stays_idle_while_memory_is_short():
    worker = finish(take(WorkerCache(has_room=lambda: False)))
    assert worker.process.state == "ended"
