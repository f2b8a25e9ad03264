"""Sums up a whole record: each candidate over all its cases, and the best batch size of each sweep."""

from __future__ import annotations

import math
from collections import Counter
from dataclasses import dataclass, replace

from infermeter.core.analysis.pairing import mean_log_ratios
from infermeter.core.analysis.runs import but_for_batch, sweeps_of
from infermeter.core.analysis.series import is_time
from infermeter.core.analysis.verdicts import estimate_of, sentence, verdict_of
from infermeter.core.spec.load import searched_load_option
from infermeter.core.spec.parts import Workload
from infermeter.core.spec.record import TURNS_WITH, Comparison, Correct, Metric, Record, Result, Verdict
from infermeter.core.spec.registry import timed_by
from infermeter.core.stats.intervals import from_logs, geometric_mean

_LEAST_CORRECT_FIRST = ("no", "unknown", "yes")
_DEFAULT_CONFIDENCE = 0.95


@dataclass(frozen=True)
class Summary:
    """One candidate over all its cases. The ratio is the geometric mean of the cases' ratios."""

    change: str | None
    cases: int
    ratio: float
    low: float | None
    high: float | None
    verdict: Verdict
    sentence: str
    #: The id of the candidate's result with the largest ratio.
    worst: str
    #: The verdict on correctness of its least correct case, with the reason.
    correct: Correct = "unknown"
    correct_reason: str | None = None


def by_candidate(record: Record) -> list[list[Comparison]]:
    """Return the leading comparison of each case, grouped by what was compared with what."""
    results = {result.id: result for result in record.results}
    groups: dict[object, list[Comparison]] = {}
    occurrences: Counter[object] = Counter()
    for lead in _leading_comparisons(record):
        baseline, candidate = results.get(lead.baseline), results.get(lead.candidate)
        key: object = lead.change
        if baseline and candidate and lead.method != "saved":
            # The run is no part of the key, as a resumed sweep spans several. A case that recurs begins another group.
            occurrences[baseline.group, candidate.side] += 1
            key = (
                str(baseline.case.get("model")),
                str(baseline.case.get("machine")),  # different machines are never pooled
                baseline.side,
                candidate.side,
                lead.change,
                occurrences[baseline.group, candidate.side],
            )
        groups.setdefault(key, []).append(lead)
    return list(groups.values())


def _leading_comparisons(record: Record) -> list[Comparison]:
    """Return the first comparison of a time, usually the latency, for each pair of top-level results."""
    leads: dict[tuple[str, str], Comparison] = {}
    for comparison in record.comparisons:
        if is_time(comparison.metric) and comparison.difference is None:
            leads.setdefault((comparison.baseline, comparison.candidate), comparison)
    return list(leads.values())


def summarise(comparisons: list[Comparison]) -> Summary:
    """Return one verdict on a candidate's speed and correctness, from its leading comparison in each case."""
    mean = geometric_mean([estimate_of(comparison) for comparison in comparisons])
    margin = comparisons[0].margin
    verdict = verdict_of(mean, margin or 0.0, "latency")
    slowest = max(comparisons, key=lambda comparison: comparison.ratio)
    least_correct = min(comparisons, key=lambda comparison: _LEAST_CORRECT_FIRST.index(comparison.correct))
    return Summary(
        change=comparisons[0].change,
        cases=len(comparisons),
        ratio=mean.value,
        low=mean.low,
        high=mean.high,
        verdict=verdict,
        sentence=sentence(mean, verdict, margin),
        worst=slowest.candidate,
        correct=least_correct.correct,
        correct_reason=least_correct.correct_reason,
    )


@dataclass(frozen=True)
class BestBatch:
    """The result with the highest throughput in a sweep over batch sizes."""

    result: Result
    #: The name of the throughput metric that it won by.
    metric: str
    #: The other batch sizes that are not surely worse.
    rivals: list[int]


def best_batches(record: Record) -> list[BestBatch]:
    """Return, for each sweep over batch sizes, the one with the highest throughput."""
    if any(comparison.method == "saved" for comparison in record.comparisons):
        return []  # the record holds two sweeps, made at different times
    contenders = [result for result in record.results if _competes_by_batch(result)]
    return [_best_of_sweep(sweep) for sweep in sweeps_of(record, contenders, "batch", but_for_batch)]


def _competes_by_batch(result: Result) -> bool:
    """Return whether a top-level result has a batch size, and a throughput that no chosen or searched load has set."""
    if "batch" not in result.case or result.parent or "rate" in result.case or searched_load_option(result.case):
        return False
    throughput = result.metrics.get(_throughput_metric(result))
    return bool(throughput and throughput.value)


def _best_of_sweep(results: list[Result]) -> BestBatch:
    """Return the result of a sweep with the highest throughput, and the batch sizes that may be as good."""
    metric = _throughput_metric(results[0])
    best = max(results, key=lambda result: achieved_rate(result, metric).value or 0.0)
    others = [result for result in results if result is not best]
    rivals = [result.case["batch"] for result in others if _may_be_as_good(result, best, metric, len(others))]
    return BestBatch(best, metric, rivals)


def _may_be_as_good(rival: Result, best: Result, metric: str, rival_count: int) -> bool:
    """Return whether another batch size may have as high a throughput as the best one.

    Batch sizes that took turns are compared round by round, and others by their intervals.
    """
    best_rate, rival_rate = best.metrics[metric], rival.metrics[metric]
    turns = (rival.setup or {}).get(TURNS_WITH)
    if turns and turns == (best.setup or {}).get(TURNS_WITH) and metric == "throughput":
        logs = list(mean_log_ratios(rival.samples, best.samples).values())
        alpha = (1 - (best_rate.confidence or _DEFAULT_CONFIDENCE)) / rival_count
        max_time_ratio = from_logs(logs, alpha).high or math.inf
        return max_time_ratio >= float(best.case["batch"] / rival.case["batch"])
    if not best_rate.low:
        return not best.source
    return (rival_rate.high or best_rate.low) >= min(best_rate.low, achieved_rate(best, metric).value or math.inf)


def achieved_rate(result: Result, rate: str) -> Metric:
    """Return a result's metric named `rate`, lowered to its mean if the calls fell short of the median call's rate."""
    metric = result.metrics.get(rate, Metric(None, ""))
    is_flattering = metric.statistic == "median" and metric.value and metric.mean and metric.mean < metric.value
    return replace(metric, value=metric.mean) if is_flattering and not result.source else metric


def _throughput_metric(result: Result) -> str:
    """Return the name of the metric by which a result's batch size is judged."""
    has_timed_decoding = "new_tokens" in result.case and "generate_arg" not in result.case
    return "decode_throughput" if has_timed_decoding else "throughput"


def what_is_timed(result: Result) -> str:
    """Return what a whole model's latency is the time of, such as a `call`, a `generation` or a `sum of layers`."""
    if stated := (result.setup or {}).get("timed"):
        return str(stated)
    timed = timed_by(result)
    if timed == Workload.timed and result.source and result.rows:
        return "sum of layers"
    return timed
