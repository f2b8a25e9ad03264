"""Declares the workload of a local model behind a queue, with its options."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

from infermeter.core.spec.load import MOST
from infermeter.core.spec.options import (
    BUILT,
    declared,
    option,
)
from infermeter.core.spec.parts import SamplingDefaults, Workload
from infermeter.search.capacity.options import ARRIVALS_FOR_A_QUEUE, LoadOptions, load_objection, wave_size

if TYPE_CHECKING:
    from infermeter.core.spec.case import Case

# A wave begins with an empty queue, which this many arrivals make up for.
_ARRIVALS_FOR_A_TAIL = 300


@dataclass(frozen=True)
class QueueOptions:
    batch_wait: float | None = option(
        "pause", "Under load: how long a request may wait for its --batch to fill (default 0).", "TIME",
        sources=BUILT, needs="batch", changes=("work",),
    )  # fmt: skip
    instances: int | None = option(
        "instances", "Put this many workers behind one queue. They share the cores, or have a GPU each.", "N",
        sources=BUILT, changes=("work",), steers=("threads",),
    )  # fmt: skip


def _queue_pace(case: Case, compared: bool) -> SamplingDefaults:
    if not case.rate or case.rate == MOST:
        return SamplingDefaults(round=0.5, wave=wave_size(case))
    seconds = max(min(max(1.0, _ARRIVALS_FOR_A_TAIL / case.rate), 5.0), ARRIVALS_FOR_A_QUEUE / case.rate)
    return SamplingDefaults(budget=min(6 * seconds, 60.0), round=seconds, watch=0.3, wave=wave_size(case))


def _against_a_queue(case: Case) -> str | None:
    clashes = {
        "--rate and --concurrency are two kinds of load": case.rate and case.concurrency,
        "--instances are separate models, and --ranks are parts of one": case.ranks,
        "--batch max is searched without load": case.batch == MOST,
        "Requests are answered as they come, so they cannot be sorted by length": case.sort_by_length
        and (case.rate or case.concurrency),
    }
    return next((f"{text}. Leave one of them out." for text, holds in clashes.items() if holds), load_objection(case))


WORKLOAD = Workload(
    "queue",
    "infermeter.workloads.queue.worker",
    control="infermeter.workloads.queue.control:QueueControl",
    analysis="infermeter.workloads.queue.analysis:QueueAnalysis",
    report="infermeter.workloads.queue.report:QueueReport",
    options={**declared(LoadOptions), **declared(QueueOptions)},
    chosen_by="instances",
    like="call",
    judged_as="call",
    objection=_against_a_queue,
    refusal="{flag} does not go with load.",
    timed="request",
    pace=_queue_pace,
    without_findings=("drift", "uneven_calls", "imprecise"),  # within a wave, requests wait for each other
)
