"""Constructed records of comparisons and searches, for the tests of reports."""

from dataclasses import replace

import records

from infermeter import Comparison
from infermeter.core.analysis.correctness import with_correctness
from infermeter.core.analysis.verdicts import verdict_fields
from infermeter.core.spec.record import Metric, OutputCheck, Quality, Tried, Tuning
from infermeter.core.spec.settings import Rules
from infermeter.core.stats.intervals import Estimate

BASELINE_SECONDS = 0.06
FASTER = Estimate(0.5, 0.49, 0.51)


def accuracy(score, verdict, **fields):
    """Return a verdict on a candidate with this accuracy, where the baseline's is 90%."""
    drop = 0.9 - score
    return Quality("accuracy", 1000, 0.9, score, drop, drop - 0.005, drop + 0.005, None, verdict, limit=0.01, **fields)


def compared(*ratios, quality=None, own_seconds=None, batches=(1,)):
    """Return a comparison in which the candidates `v=1`, `v=2` and so on have these ratios at each batch size."""
    results, comparisons = [], []
    for batch in batches:
        place = {"group": str(batch), "sides": len(ratios) + 1}
        baseline = replace(records.result(BASELINE_SECONDS, batch=batch), side=0, **place)
        results.append(baseline)
        for side, ratio in enumerate(ratios, 1):
            candidate = records.result(own_seconds or BASELINE_SECONDS * ratio.value, batch=batch, params={"v": side})
            candidate.metrics["peak_memory"] = Metric(250e6, "B")
            change = f"set=v={side}"
            results.append(replace(candidate, side=side, change=change, **place))
            comparison = Comparison(
                *(baseline.id, candidate.id, baseline.case, "latency", ratio.value, ratio.low, ratio.high),
                **verdict_fields(ratio, "latency", Rules(), None),
                outputs="match",
                output_check=OutputCheck("the relative error is 1e-07", checked_on="3 synthetic inputs"),
                quality=quality,
                change=change,
                method="interleaved",
            )
            comparisons.append(comparison)
    return with_correctness(replace(records.report(*results), comparisons=comparisons))


def tuned(change, *others, ties=()):
    """Return a `tune` that this change won at twice the speed, beside these other candidates."""
    baseline = records.result(BASELINE_SECONDS, data="reviews.csv")
    winner = records.result(BASELINE_SECONDS / 2)
    report = records.report(baseline, winner, cpu={"name": "Xeon"})
    candidates = [
        *others,
        Tried(change, "right", winner.id, 0.5, 0.49, 0.51, 200e6, accuracy(0.9, "kept"), correct="yes"),
        Tried("", "right", baseline.id, 1.0, 1.0, 1.0, 400e6),
    ]
    tuning = Tuning(winner.id, change, list(ties), 0.5, 0.49, 0.51, "Use it.", "latency", baseline.id)
    return replace(report, tunings=[replace(tuning, candidates=candidates, runs=[report.runs[0].id])])


def words(report, format="table", **view):
    """Return a report's text on one line, so that no phrase is broken by wrapping."""
    return " ".join(report.render(format, **view).split())
