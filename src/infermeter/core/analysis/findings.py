"""What is doubtful about one side's measurement."""

from __future__ import annotations

import math
from collections.abc import Iterator
from statistics import median

from infermeter.core.analysis.metrics import by_round
from infermeter.core.analysis.uneven import uneven_calls
from infermeter.core.spec import registry
from infermeter.core.spec.case import FAIR, Case
from infermeter.core.spec.metrics import MEAN
from infermeter.core.spec.record import Block, Finding, Metric
from infermeter.core.spec.registry import flag
from infermeter.core.spec.settings import SamplingSettings
from infermeter.core.spec.trace import Outcome, Trace
from infermeter.core.stats.describe import SAMPLES_FOR_PERCENTILE
from infermeter.core.stats.intervals import Estimate, from_logs, trend
from infermeter.core.text.digits import half_width, percent, quantity, rough_percent

_BUSY_CORES, _BUSY_SHARE = 0.25, 0.1
_DRIFT, _DRIFT_ALPHA = 0.05, 0.01
_CACHED = 10
_UNUSUALLY_WIDE = 0.15


def is_busy(neighbours: float, cores: int) -> bool:
    return neighbours > max(_BUSY_CORES, _BUSY_SHARE * cores)


def side_findings(
    case: Case, trace: Trace, metrics: dict[str, Metric], outcome: Outcome, effort: SamplingSettings
) -> Iterator[Finding]:
    latency = metrics["latency"]
    yield from _not_applied(case, trace)
    # A server on this machine is itself another process.
    if is_busy(outcome.neighbours, outcome.cores) and not registry.source_of(case).external:
        yield Finding(
            "busy_machine",
            f"Other processes used {outcome.neighbours:.1f} of {outcome.cores} cores during timing, which slows "
            "calls and widens intervals. Stop them, or give a longer --time.",
        )
    if uneven := uneven_calls(trace.blocks, metrics[MEAN]):
        yield uneven
    if (leak := metrics.get("memory_growth")) and leak.value:
        yield Finding(
            "memory_grows",
            f"{'GPU memory' if leak.source == 'device' else 'Memory'} grows by {quantity(leak.value, 'B', 3)} a call, "
            "so its peak depends on the number of calls. Look for a list, a cache or a graph that keeps results.",
        )
    yield from _cheap_repeats(trace.blocks)
    yield from _drift(trace.blocks)
    spread, wanted = half_width(latency), effort.uncertainty or _UNUSUALLY_WIDE
    if spread is None:
        yield Finding("one_round", "There was time for one round only, so there is no interval. Give a longer --time.")
    elif spread > wanted and len(outcome.traces) == 1 and not effort.iterations:
        yield Finding(
            "imprecise",
            f"The time ran out before the interval was within {percent(wanted)}. Give a longer --time; "
            "or, to compare two things, use --vs, which cancels most of the noise.",
        )
    if effort.iterations:  # otherwise the metric's `unsupported` says it, as most runs are too short for p99
        yield from few_samples(latency)
    if any(block.calls > 1 and block.phase == "timed" for block in trace.blocks):
        yield Finding(
            "averaged_samples",
            "Calls this short are timed several to a sample, so the percentiles understate a single call's tail. "
            "Read the median and the mean.",
        )


def few_samples(metric: Metric, per_iteration: int = 1) -> Iterator[Finding]:
    if metric.unsupported:
        first = metric.unsupported[0]
        needed = math.ceil(SAMPLES_FOR_PERCENTILE[int(first[1:])] / per_iteration)
        yield Finding(
            "few_samples",
            f"Too few samples to trust {', '.join(metric.unsupported)}. {first} needs --iterations {needed}.",
        )


def _not_applied(case: Case, trace: Trace) -> Iterator[Finding]:
    for name in (*FAIR, "inter_op_threads"):
        asked, used = getattr(case, name), trace.used.get(name)
        if asked and used and asked not in (used, str(used).partition(":")[0]):
            yield Finding(
                "not_applied",
                f"{flag(name)} {asked} was asked for, but {used} was used. Check that the model honours it.",
            )


def _cheap_repeats(blocks: list[Block]) -> Iterator[Finding]:
    """Real inputs come round again. A cache then answers far sooner than it did when a process first met them."""
    visits: dict[tuple[int, int], list[float]] = {}
    for block in blocks:
        for index, value in zip(block.inputs or (), block.values):
            visits.setdefault((block.process, index), []).append(value)
    pairs = [(values[0], min(values[1:])) for values in visits.values() if values[1:]]
    if len(cheap := [(new, seen) for new, seen in pairs if new > _CACHED * seen]) >= max(3, len(pairs) / 3):
        new, seen = (quantity(median(each), "s", 2) for each in zip(*cheap))
        yield Finding(
            "repeat_is_cheap",
            f"A call takes {new} on a new input, and {seen} on one that it has seen, so the times are partly those "
            "of a cache. Turn the cache off, or give more inputs.",
        )


def _is_drift(change: Estimate) -> bool:
    if change.low is None or change.high is None:
        return False
    return abs(change.value - 1) > _DRIFT and (change.low > 1 or change.high < 1)


def _moved(change: Estimate) -> str:
    return f"{rough_percent(abs(change.value - 1))} {'slower' if change.value > 1 else 'faster'}"


def _drift(blocks: list[Block]) -> Iterator[Finding]:
    rounds = list(by_round(blocks).values())
    within = [math.log(median(v[-(len(v) // 3) :]) / median(v[: len(v) // 3])) for v in rounds if len(v) >= 6]
    if within and _is_drift(change := from_logs(within, _DRIFT_ALPHA)):
        remedy = "Look for state that grows from call to call." if change.value > 1 else "Give a longer --warmup."
        yield Finding("drift", f"Within each process, calls got {_moved(change)} while they were timed. {remedy}")
    elif len(rounds) >= 4 and _is_drift(change := trend([math.log(median(v)) for v in rounds], _DRIFT_ALPHA)):
        yield Finding(
            "drift",
            f"Calls got {_moved(change)} over the run, as they do with heat or a changing load. "
            "Run again once the machine is steady; --vs is not misled by it.",
        )
