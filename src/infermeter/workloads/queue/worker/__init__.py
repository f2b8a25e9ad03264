"""A local model under load: this worker is one of the instances behind a queue."""

from __future__ import annotations

import math
from collections.abc import Callable
from contextlib import closing
from dataclasses import replace
from time import perf_counter

from infermeter.core.spec.case import Case
from infermeter.core.spec.load import arrivals
from infermeter.core.spec.messages import Conversion, Samples, Wanted
from infermeter.core.worker.calls import Calls
from infermeter.core.worker.sampler import (
    Sampler,
)
from infermeter.errors import Unsupported
from infermeter.runtimes.runner import Runner
from infermeter.workloads.call import worker as call
from infermeter.workloads.call.worker import check, convert
from infermeter.workloads.interface import Job, Prepared
from infermeter.workloads.queue.worker.gathering import Call, Gatherer
from infermeter.workloads.queue.worker.line import Line, sleep_until

__all__ = ["check", "convert", "prepare"]

_MOST_REQUESTS = 20_000
# A wave that has taken this many times as long as its arrivals, and some seconds more, has shown its overload.
_OVERRUN, _GRACE = 2, 2.0
_AT_ONCE = 1e-9
_PARTS = ("due", "queueing", "dispatch", "service", "gathered")


def prepare(job: Job, conversion: Conversion | None, fingerprint: bool) -> Prepared:
    case, prepared = job.case, call.prepare(job, conversion, fingerprint)
    if prepared.sequence and not prepared.runner.call_on:
        raise Unsupported(f"The {case.runtime} runtime cannot take other inputs from call to call. Use another.")
    gatherer = Gatherer(case, prepared)
    if gatherer.fills:
        prepared.setup.findings["filled_batches"] = (
            f"This model runs on {gatherer.batch} inputs at a time only, so smaller batches are filled up, and cost as "
            "much as a full one. At a light load a smaller --batch answers sooner."
        )
    prepared.setup.facts["most_gathered"] = gatherer.batch
    if not (case.rate or case.concurrency):
        prepared.setup.used["concurrency"] = _usual_concurrency(case, gatherer)
    return replace(prepared, sequence=(), judge=None, sampler=QueueSampler(case, gatherer, prepared.sampler))


class QueueSampler(Sampler):
    """Takes this instance's share of each wave of requests. It warms up alone, with plain calls."""

    def __init__(self, case: Case, gatherer: Gatherer, alone: Sampler) -> None:
        self._case = case
        self._gatherer = gatherer
        self._alone = alone

    def sample(self, calls: Calls, wanted: Wanted) -> Samples:
        """Answer requests from the queue, if the block has one."""
        if not wanted.queue:
            return self._alone.sample(calls, wanted)
        return _serve(self._case, self._gatherer, calls.runner, calls.next_call, wanted)


def _usual_concurrency(case: Case, gatherer: Gatherer) -> int:
    return (case.instances or 1) * gatherer.batch


def _serve(case: Case, gatherer: Gatherer, runner: Runner, whole: Callable[[], Call], wanted: Wanted) -> Samples:
    """This instance's part of a wave."""
    assert wanted.queue
    rate = wanted.rate or (None if wanted.concurrency else case.rate)
    streams = None if rate else wanted.concurrency or case.concurrency or _usual_concurrency(case, gatherer)
    most = min(wanted.most, _MOST_REQUESTS)
    offsets = arrivals(rate, case.seed or 0, wanted.round, most, wanted.seconds) if rate else [0.0] * (streams or 1)
    start, requests = gatherer.start_of(wanted.round), []
    with closing(Line(wanted.queue, offsets, len(offsets) if rate else most, wanted.seconds)) as line:
        end = line.began
        give_up = end + _OVERRUN * offsets[-1] + _GRACE if rate else math.inf
        while end < give_up and (claim := line.claim(gatherer.batch, case.batch_wait or 0.0, end)):
            gathered = gatherer.call(runner, whole, start + claim.first, len(claim.due))
            sleep_until(claim.ready)
            begin = perf_counter()
            gathered()
            end = perf_counter()
            line.answered(len(claim.due), end)
            requests.append((claim, begin, end))
    rows = [
        (due - line.began, claim.ready - due, begin - claim.ready, end - begin, len(claim.due))
        for claim, begin, end in requests
        for due in claim.due
    ]
    parts = {name: [[max(round(row[at], 8), _AT_ONCE)] for row in rows] for at, name in enumerate(_PARTS)}
    return Samples([sum(row[1:4]) for row in rows], parts, end - line.began, rate=rate, concurrency=streams)
