"""Finds what is doubtful about one side's measurement."""

from __future__ import annotations

import math
from collections.abc import Iterator
from statistics import median

from infermeter.core.analysis.metrics import by_round
from infermeter.core.analysis.uneven import uneven_calls_finding
from infermeter.core.spec import registry
from infermeter.core.spec.case import FAIR, Case
from infermeter.core.spec.metrics import MEAN
from infermeter.core.spec.record import Block, Finding, Metric
from infermeter.core.spec.settings import SamplingSettings
from infermeter.core.spec.trace import Outcome, Trace
from infermeter.core.stats.describe import SAMPLES_FOR_PERCENTILE
from infermeter.core.stats.intervals import Estimate, from_logs, trend
from infermeter.core.text.digits import half_width, percent, quantity, rough_percent

#: A machine is busy if other processes use more than this many cores, and more than this share of all its cores.
_BUSY_CORES = 0.25
_BUSY_SHARE = 0.1
#: Drift is reported if it is larger than this share, and sure at this error rate.
_MIN_DRIFT = 0.05
_DRIFT_ALPHA = 0.01
_MIN_SAMPLES_FOR_DRIFT = 6
_MIN_ROUNDS_FOR_TREND = 4
#: A repeated input counts as cached if it is answered this many times as fast as it first was.
_CACHED_SPEEDUP = 10
_MIN_CACHED_INPUTS = 3
#: Unless the user names an uncertainty, an interval is imprecise if its relative half-width is above this.
_DEFAULT_MAX_HALF_WIDTH = 0.15


def is_busy(neighbours: float, cores: int) -> bool:
    """Return whether other processes, which used `neighbours` of the machine's cores, disturb a measurement."""
    return neighbours > max(_BUSY_CORES, _BUSY_SHARE * cores)


def side_findings(
    case: Case, trace: Trace, metrics: dict[str, Metric], outcome: Outcome, sampling_settings: SamplingSettings
) -> Iterator[Finding]:
    """Yield every general warning about one side's measurement, each with its remedy."""
    yield from _unapplied_options(case, trace)
    # A server on this machine is itself another process.
    if is_busy(outcome.neighbours, outcome.cores) and not registry.source_of(case).external:
        yield Finding(
            "busy_machine",
            f"Other processes used {outcome.neighbours:.1f} of {outcome.cores} cores during timing, which slows "
            "calls and widens intervals. Stop them, or give a longer --time.",
        )
    if uneven := uneven_calls_finding(trace.blocks, metrics[MEAN]):
        yield uneven
    if (leak := metrics.get("memory_growth")) and leak.value:
        yield Finding(
            "memory_grows",
            f"{'GPU memory' if leak.source == 'device' else 'Memory'} grows by {quantity(leak.value, 'B', 3)} a call, "
            "so its peak depends on the number of calls. Look for a list, a cache or a graph that keeps results.",
        )
    yield from _cached_repeats(trace.blocks)
    yield from _drift(trace.blocks)
    yield from _imprecise_interval(metrics["latency"], outcome, sampling_settings)
    # Most runs by time are too short for p99, so there only the metric's `unsupported` says so.
    if sampling_settings.iterations:
        yield from few_samples(metrics["latency"])
    if any(block.calls > 1 and block.phase == "timed" for block in trace.blocks):
        yield Finding(
            "averaged_samples",
            "Calls this short are timed several to a sample, so the percentiles understate a single call's tail. "
            "Read the median and the mean.",
        )


def few_samples(metric: Metric, per_iteration: int = 1) -> Iterator[Finding]:
    """Yield a finding if the metric has too few samples for a percentile. Each iteration gives `per_iteration`."""
    if not metric.unsupported:
        return
    lowest = metric.unsupported[0]
    iterations = math.ceil(SAMPLES_FOR_PERCENTILE[int(lowest.removeprefix("p"))] / per_iteration)
    yield Finding(
        "few_samples",
        f"Too few samples to trust {', '.join(metric.unsupported)}. {lowest} needs --iterations {iterations}.",
    )


def _imprecise_interval(latency: Metric, outcome: Outcome, sampling_settings: SamplingSettings) -> Iterator[Finding]:
    """Yield a finding if the latency has no interval, or if a lone side's is wider than the user wants."""
    width = half_width(latency)
    max_width = sampling_settings.uncertainty or _DEFAULT_MAX_HALF_WIDTH
    if width is None:
        yield Finding("one_round", "There was time for one round only, so there is no interval. Give a longer --time.")
    elif width > max_width and len(outcome.traces) == 1 and not sampling_settings.iterations:
        yield Finding(
            "imprecise",
            f"The time ran out before the interval was within {percent(max_width)}. Give a longer --time; "
            "or, to compare two things, use --vs, which cancels most of the noise.",
        )


def _unapplied_options(case: Case, trace: Trace) -> Iterator[Finding]:
    """Yield a finding for each option whose value in use is not the one that the user asked for."""
    for name in (*FAIR, "inter_op_threads"):
        asked, used = getattr(case, name), trace.used.get(name)
        if asked and used and asked not in (used, str(used).partition(":")[0]):
            yield Finding(
                "not_applied",
                f"{registry.flag(name)} {asked} was asked for, but {used} was used. Check that the model honours it.",
            )


def _cached_repeats(blocks: list[Block]) -> Iterator[Finding]:
    """Yield a finding if many real inputs are answered far sooner when a process meets them again, as by a cache."""
    seconds_by_input: dict[tuple[int, int], list[float]] = {}
    for block in blocks:
        for index, seconds in zip(block.inputs or (), block.values):
            seconds_by_input.setdefault((block.process, index), []).append(seconds)
    repeated = [(visits[0], min(visits[1:])) for visits in seconds_by_input.values() if len(visits) > 1]
    cached = [(first, later) for first, later in repeated if first > _CACHED_SPEEDUP * later]
    if len(cached) < max(_MIN_CACHED_INPUTS, len(repeated) / 3):
        return
    when_new = quantity(median(first for first, _ in cached), "s", 2)
    when_seen = quantity(median(later for _, later in cached), "s", 2)
    yield Finding(
        "repeat_is_cheap",
        f"A call takes {when_new} on a new input, and {when_seen} on one that it has seen, so the times are partly "
        "those of a cache. Turn the cache off, or give more inputs.",
    )


def _drift(blocks: list[Block]) -> Iterator[Finding]:
    """Yield a finding if calls got slower or faster within each process, or else over the whole run."""
    rounds = list(by_round(blocks).values())
    log_changes = [_log_change_within(samples) for samples in rounds if len(samples) >= _MIN_SAMPLES_FOR_DRIFT]
    if log_changes:
        change = from_logs(log_changes, _DRIFT_ALPHA)
        if _is_drift(change):
            remedy = "Look for state that grows from call to call." if change.value > 1 else "Give a longer --warmup."
            message = f"Within each process, calls got {_describe_change(change)} while they were timed. {remedy}"
            yield Finding("drift", message)
            return
    if len(rounds) >= _MIN_ROUNDS_FOR_TREND:
        change = trend([math.log(median(samples)) for samples in rounds], _DRIFT_ALPHA)
        if _is_drift(change):
            yield Finding(
                "drift",
                f"Calls got {_describe_change(change)} over the run, as they do with heat or a changing load. "
                "Run again once the machine is steady; --vs is not misled by it.",
            )


def _log_change_within(samples: list[float]) -> float:
    """Return the log ratio of the median of the last third of the samples to that of the first third."""
    third = len(samples) // 3
    return math.log(median(samples[-third:]) / median(samples[:third]))


def _is_drift(change: Estimate) -> bool:
    """Return whether a ratio of later times to earlier ones surely differs from 1, and by enough to matter."""
    if change.low is None or change.high is None:
        return False
    return abs(change.value - 1) > _MIN_DRIFT and (change.low > 1 or change.high < 1)


def _describe_change(change: Estimate) -> str:
    """Return a ratio of later times to earlier ones in words, such as `12% slower`."""
    return f"{rough_percent(abs(change.value - 1))} {'slower' if change.value > 1 else 'faster'}"
