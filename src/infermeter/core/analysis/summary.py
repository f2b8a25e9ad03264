"""What a whole record comes to."""

from __future__ import annotations

import math
from collections import Counter
from dataclasses import dataclass, replace

from infermeter.core.analysis.pairing import mean_logs
from infermeter.core.analysis.runs import but_for_batch, sweeps_of
from infermeter.core.analysis.series import is_time
from infermeter.core.analysis.verdicts import estimate_of, sentence, verdict_of
from infermeter.core.spec.load import searched
from infermeter.core.spec.parts import Workload
from infermeter.core.spec.record import TURNS_WITH, Comparison, Correct, Metric, Record, Result, Verdict
from infermeter.core.spec.registry import timed_by
from infermeter.core.stats.intervals import from_logs, geometric_mean


@dataclass(frozen=True)
class Summary:
    """One candidate over all its cases. The ratio is the geometric mean of theirs."""

    change: str | None
    cases: int
    ratio: float
    low: float | None
    high: float | None
    verdict: Verdict
    sentence: str
    #: The candidate's result with the largest ratio.
    worst: str
    #: The verdict on correctness of its least correct case, with the reason.
    correct: Correct = "unknown"
    correct_reason: str | None = None


def by_candidate(record: Record) -> list[list[Comparison]]:
    """The comparisons of wholes' latency, or else of their first time, gathered by what was compared with what."""
    results = {result.id: result for result in record.results}
    gathered: dict[object, list[Comparison]] = {}
    seen: Counter[object] = Counter()
    leads: dict[tuple[str, str], Comparison] = {}
    for each in record.comparisons:
        if is_time(each.metric) and each.difference is None:
            leads.setdefault((each.baseline, each.candidate), each)
    for each in leads.values():
        base, other = results.get(each.baseline), results.get(each.candidate)
        key: object = each.change
        if base and other and each.method != "saved":
            # Not by run: a resumed sweep spans several. A case that comes again begins another summary.
            seen[base.group, other.side] += 1
            about = str(base.case.get("model")), str(base.case.get("machine"))  # unlike machines are never pooled
            key = (*about, base.side, other.side, each.change, seen[base.group, other.side])
        gathered.setdefault(key, []).append(each)
    return list(gathered.values())


def summarise(comparisons: list[Comparison]) -> Summary:
    mean, margin = geometric_mean([estimate_of(each) for each in comparisons]), comparisons[0].margin
    verdict = verdict_of(mean, margin or 0.0, "latency")
    worst = max(comparisons, key=lambda each: each.ratio).candidate
    change = comparisons[0].change
    least_correct = min(comparisons, key=lambda each: ("no", "unknown", "yes").index(each.correct))
    return Summary(
        change,
        len(comparisons),
        mean.value,
        mean.low,
        mean.high,
        verdict,
        sentence(mean, verdict, margin),
        worst,
        least_correct.correct,
        least_correct.correct_reason,
    )


@dataclass(frozen=True)
class BestBatch:
    result: Result
    metric: str
    #: Other batches that are not surely worse.
    rivals: list[int]


def best_batches(record: Record) -> list[BestBatch]:
    """For each sweep over batch sizes, the one with the highest throughput."""
    if any(each.method == "saved" for each in record.comparisons):
        return []  # two sweeps, made at different times
    rated = (
        each
        for each in record.results
        if "batch" in each.case
        and not (each.parent or "rate" in each.case or searched(each.case))
        and (rate := each.metrics.get(_rate_of(each)))
        and rate.value
    )
    found = []
    for results in sweeps_of(record, rated, "batch", but_for_batch):
        name = _rate_of(results[0])
        best = max(results, key=lambda result: achieved(result, name).value or 0.0)
        others = [each for each in results if each is not best]
        rivals = [each.case["batch"] for each in others if _may_be_as_good(each, best, name, len(others))]
        found.append(BestBatch(best, name, rivals))
    return found


def _may_be_as_good(rival: Result, best: Result, rate: str, rivals: int) -> bool:
    """Shapes that took turns are compared round by round, and others by their intervals."""
    turns = [(each.setup or {}).get(TURNS_WITH) for each in (rival, best)]
    if turns[0] and turns[0] == turns[1] and rate == "throughput":
        logs = list(mean_logs(rival.samples, best.samples).values())
        alpha = (1 - (best.metrics[rate].confidence or 0.95)) / rivals
        return (from_logs(logs, alpha).high or math.inf) >= float(best.case["batch"] / rival.case["batch"])
    ours, theirs = best.metrics[rate], rival.metrics[rate]
    if not ours.low:
        return bool(not best.source)
    return (theirs.high or ours.low) >= min(ours.low, achieved(best, rate).value or math.inf)


def achieved(result: Result, rate: str) -> Metric:
    """A rate from the median call stands only where the calls, all told, kept up with it."""
    found = result.metrics.get(rate, Metric(None, ""))
    is_flattering = found.statistic == "median" and found.value and found.mean and found.mean < found.value
    return replace(found, value=found.mean) if is_flattering and not result.source else found


def _rate_of(result: Result) -> str:
    return "decode_throughput" if "new_tokens" in result.case and "generate_arg" not in result.case else "throughput"


def what_is_timed(result: Result) -> str:
    """Of a whole model: a `call`, a `generation`, a `server`'s request, a `training step`, or a `sum of layers`."""
    if own := (result.setup or {}).get("timed"):
        return str(own)
    return "sum of layers" if (timed := timed_by(result)) == Workload.timed and result.source and result.rows else timed
