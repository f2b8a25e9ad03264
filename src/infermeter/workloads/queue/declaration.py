"""Declares the workload of a local model behind a queue, with its options."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

from infermeter.core.spec.load import MOST
from infermeter.core.spec.options import WORKER_SOURCES, declared, option
from infermeter.core.spec.parts import SamplingDefaults, Workload
from infermeter.search.capacity.options import ARRIVALS_FOR_A_QUEUE, LoadOptions, load_options_error, wave_size

if TYPE_CHECKING:
    from infermeter.core.spec.case import Case

#: Each stream of a closed load sends this many requests or more, so that most find the queue as it is in the long run.
MIN_REQUESTS_PER_STREAM = 3
#: A wave begins with an empty queue, which this many arrivals make up for.
_ARRIVALS_FOR_A_TAIL = 300
_MIN_WAVE_SECONDS = 1.0
#: A wave lasts longer than this only if it would otherwise have too few arrivals for a queue to build up.
_MAX_WAVE_SECONDS = 5.0
_WAVES_IN_BUDGET = 6
_MAX_BUDGET_SECONDS = 60.0


@dataclass(frozen=True)
class QueueOptions:
    """The case options for a local model behind a queue."""

    batch_wait: float | None = option(
        "pause",
        "Under load: how long a request may wait for its --batch to fill (default 0).",
        "TIME",
        sources=WORKER_SOURCES,
        needs="batch",
        changes=("work",),
    )
    instances: int | None = option(
        "instances",
        "Put this many workers behind one queue. They share the cores, or have a GPU each.",
        "N",
        sources=WORKER_SOURCES,
        changes=("work",),
        steers=("threads",),
    )


def _sampling_defaults(case: Case, compared: bool) -> SamplingDefaults:
    """Return the sampling defaults for a model under load. At a fixed rate, a round is long enough to show a tail."""
    if not case.rate or case.rate == MOST:
        return SamplingDefaults(round=0.5, wave=wave_size(case))
    wave_seconds = max(_MIN_WAVE_SECONDS, _ARRIVALS_FOR_A_TAIL / case.rate)
    wave_seconds = min(wave_seconds, _MAX_WAVE_SECONDS)
    wave_seconds = max(wave_seconds, ARRIVALS_FOR_A_QUEUE / case.rate)
    budget = min(_WAVES_IN_BUDGET * wave_seconds, _MAX_BUDGET_SECONDS)
    return SamplingDefaults(budget=budget, round=wave_seconds, watch=0.3, wave=wave_size(case))


def _queue_error(case: Case) -> str | None:
    """Return why a case's model cannot be put behind a queue with its options, with the remedy; or None."""
    if case.rate and case.concurrency:
        conflict = "--rate and --concurrency are two kinds of load"
    elif case.ranks:
        conflict = "--instances are separate models, and --ranks are parts of one"
    elif case.batch == MOST:
        conflict = "--batch max is searched without load"
    elif case.sort_by_length and (case.rate or case.concurrency):
        conflict = "Requests are answered as they come, so they cannot be sorted by length"
    else:
        return load_options_error(case)
    return f"{conflict}. Leave one of them out."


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
    objection=_queue_error,
    refusal="{flag} does not go with load.",
    timed="request",
    sampling_defaults=_sampling_defaults,
    without_findings=("drift", "uneven_calls", "imprecise"),  # within a wave, requests wait for each other
)
