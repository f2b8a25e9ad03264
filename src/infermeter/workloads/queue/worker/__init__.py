"""Runs a local model under load. This worker is one of the instances behind a queue."""

from __future__ import annotations

import math
from contextlib import closing
from dataclasses import replace
from time import perf_counter

from infermeter.core.spec.case import Case
from infermeter.core.spec.load import arrivals
from infermeter.core.spec.messages import Conversion, Parts, Samples, Wanted
from infermeter.core.worker.calls import Calls
from infermeter.core.worker.sampler import Sampler
from infermeter.errors import Unsupported
from infermeter.workloads.call import worker as call_worker
from infermeter.workloads.call.worker import check, convert
from infermeter.workloads.interface import Job, Prepared
from infermeter.workloads.queue.worker.batching import Batcher
from infermeter.workloads.queue.worker.shared_queue import Claim, SharedQueue, sleep_until

__all__ = ["check", "convert", "prepare"]

_MAX_REQUESTS_PER_WAVE = 20_000
#: A wave that has taken this many times as long as its arrivals, and some seconds more, has shown its overload.
_MAX_OVERRUN_FACTOR = 2
_OVERRUN_GRACE_SECONDS = 2.0
#: A part of a request is stored with this many decimal places, and is never less than the minimum.
_PART_DECIMALS = 8
_MIN_PART_SECONDS = 1e-9
_PART_NAMES = ("due", "queueing", "dispatch", "service", "gathered")

#: The requests of one call, with the times at which the call began and ended.
_AnsweredBatch = tuple[Claim, float, float]


def prepare(job: Job, conversion: Conversion | None, fingerprint: bool) -> Prepared:
    """Prepare the model as for a plain call, with a sampler that answers requests from a queue."""
    case = job.case
    prepared = call_worker.prepare(job, conversion, fingerprint)
    if prepared.sequence and not prepared.runner.call_on:
        raise Unsupported(f"The {case.runtime} runtime cannot take other inputs from call to call. Use another.")
    batcher = Batcher(case, prepared)
    if batcher.fills_batches:
        prepared.setup.findings["filled_batches"] = (
            f"This model runs on {batcher.max_batch} inputs at a time only, so smaller batches are filled up, and cost "
            "as much as a full one. At a light load a smaller --batch answers sooner."
        )
    prepared.setup.facts["most_gathered"] = batcher.max_batch
    if not (case.rate or case.concurrency):
        prepared.setup.used["concurrency"] = _default_concurrency(case, batcher)
    return replace(prepared, sequence=(), judge=None, sampler=QueueSampler(case, batcher, prepared.sampler))


class QueueSampler(Sampler):
    """Takes this instance's share of each wave of requests. It warms up alone, with plain calls."""

    def __init__(self, case: Case, batcher: Batcher, warmup_sampler: Sampler) -> None:
        self._case = case
        self._batcher = batcher
        self._warmup_sampler = warmup_sampler

    def sample(self, calls: Calls, wanted: Wanted) -> Samples:
        """Answer requests from the block's queue, and return their latencies. Without a queue, time plain calls."""
        if not wanted.queue:
            self._batcher.plan_shapes(calls.runner, wanted.round)
            return self._warmup_sampler.sample(calls, wanted)
        rate, streams = self._load_of(wanted)
        max_requests = min(wanted.most, _MAX_REQUESTS_PER_WAVE)
        if rate:
            offsets = arrivals(rate, self._case.seed or 0, wanted.round, max_requests, wanted.seconds)
            max_requests = len(offsets)
            max_seconds = _MAX_OVERRUN_FACTOR * offsets[-1] + _OVERRUN_GRACE_SECONDS
        else:
            offsets = [0.0] * (streams or 1)
            max_seconds = math.inf
        first_request = self._batcher.first_request_of(wanted.round)
        with closing(SharedQueue(wanted.queue, offsets, max_requests, wanted.seconds)) as queue:
            batches = self._answer_requests(queue, calls, first_request, max_seconds)
        latencies, parts = _latencies_and_parts(batches, queue.start_time)
        end_time = batches[-1][2] if batches else queue.start_time
        return Samples(latencies, parts, end_time - queue.start_time, rate=rate, concurrency=streams)

    def _load_of(self, wanted: Wanted) -> tuple[float | None, int | None]:
        """Return a wave's rate and its number of streams, one of which is None. The wave's own overrule the case's."""
        if wanted.rate:
            return wanted.rate, None
        if wanted.concurrency:
            return None, wanted.concurrency
        if self._case.rate:
            return self._case.rate, None
        return None, self._case.concurrency or _default_concurrency(self._case, self._batcher)

    def _answer_requests(
        self, queue: SharedQueue, calls: Calls, first_request: int, max_seconds: float
    ) -> list[_AnsweredBatch]:
        """Claim and answer batches until the queue is empty or the wave has lasted `max_seconds`, and return them."""
        batcher = self._batcher
        max_wait = self._case.batch_wait or 0.0
        deadline = queue.start_time + max_seconds
        batches = []
        end = queue.start_time
        while end < deadline and (claim := queue.claim(batcher.max_batch, max_wait, free_since=end)):
            count = len(claim.due_times)
            call = batcher.build_call(calls.runner, calls.next_call, first_request + claim.first_index, count)
            sleep_until(claim.ready_time)
            begin = perf_counter()
            call()
            end = perf_counter()
            queue.mark_answered(count, end)
            batches.append((claim, begin, end))
        return batches


def _default_concurrency(case: Case, batcher: Batcher) -> int:
    """Return the number of streams that gives every instance one full batch."""
    return (case.instances or 1) * batcher.max_batch


def _latencies_and_parts(batches: list[_AnsweredBatch], start_time: float) -> tuple[list[float], Parts]:
    """Return each request's latency, and its parts: when it was due, how long each stage took, and its batch's size."""
    latencies = []
    parts: Parts = {name: [] for name in _PART_NAMES}
    for claim, begin, end in batches:
        for due in claim.due_times:
            stages = {"queueing": claim.ready_time - due, "dispatch": begin - claim.ready_time, "service": end - begin}
            latencies.append(sum(stages.values()))
            for name, value in {"due": due - start_time, **stages, "gathered": len(claim.due_times)}.items():
                parts[name].append([max(round(value, _PART_DECIMALS), _MIN_PART_SECONDS)])
    return latencies, parts
