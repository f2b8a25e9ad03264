"""A foreign file's statistics and samples as one metric, with what is doubtful about them."""

from __future__ import annotations

from statistics import fmean
from typing import Any

from infermeter.core.spec.record import Finding, Metric
from infermeter.core.stats.describe import SAMPLES_FOR_PERCENTILE, deviation, percentile
from infermeter.core.text.digits import quantity
from infermeter.formats.reading.imported import NO_VALUE, Imported

_RISING = ("min", "p50", "p90", "p95", "p99", "max")
# Files round, and estimate percentiles in several ways.
_SLACK = {"mean": 0.005, "min": 0.005, "max": 0.005, "p50": 0.02, "stdev": 0.02}

ONE_SAMPLE = Finding("single_sample", "It rests on one number, so its spread is unknown. Measure it again to compare.")


def timing(
    into: Imported, findings: list[Finding], what: str, scale: float, values: list[float], **stated: Any
) -> Metric:
    """`stated` are the file's figures, under the names of `Metric`'s fields; `values` are seconds already."""
    count = into.whole(stated.pop("count", None), f"the count of {what}")
    told = {name: into.number(value, f"{name} of {what}", scale) for name, value in stated.items()}
    figures = {name: value for name, value in told.items() if value is not None and (value > 0 or name == "stdev")}
    if values and count and len(values) < count:
        message = f"Only {len(values)} of the {count} samples of {what} are in the file, so its statistics are used."
        findings.append(Finding("samples_missing", message))
    if values and not (count and len(values) < count and figures):
        figures, count = _checked(figures, values, what, findings), len(values)
    findings += out_of_order(figures, what)
    central = next((name for name in ("p50", "mean") if name in figures), None)
    if not central:
        return NO_VALUE
    if count == 1:
        figures.pop("stdev", None)
    unsupported = [
        f"p{p}" for p, needed in SAMPLES_FOR_PERCENTILE.items() if f"p{p}" in figures and (count or needed) < needed
    ]
    statistic = "median" if central == "p50" else "mean"
    more: dict[str, Any] = {"count": count or None, "unsupported": unsupported or None, **figures}
    return Metric(figures[central], "s", statistic=statistic, **more)


def _checked(stated: dict[str, float], values: list[float], what: str, findings: list[Finding]) -> dict[str, float]:
    """The file's figures where its samples bear them out; else those of the samples."""
    ordered, count = sorted(values), len(values)
    own = {
        "mean": fmean(values),
        "min": ordered[0],
        "max": ordered[-1],
        "stdev": deviation(values) if count > 1 else 0.0,
    }
    own.update({f"p{p}": percentile(ordered, p) for p in (50, 90, 95, 99)})
    # A deviation may be the population's, and a median either of the two in the middle.
    lowest = {**own, "stdev": own["stdev"] * (1 - 1 / count) ** 0.5, "p50": ordered[(count - 1) // 2]}
    highest = {**own, "stdev": own["stdev"] + 1e-4 * own["mean"], "p50": ordered[count // 2]}
    wrong = [
        name
        for name, slack in _SLACK.items()
        if name in stated and not lowest[name] * (1 - slack) - 1e-12 <= stated[name] <= highest[name] * (1 + slack)
    ]
    if not wrong:
        return {**own, **stated}
    told = f"The file gives {quantity(stated[wrong[0]], 's')} as {wrong[0]} of {what}"
    told += f", and its samples {quantity(own[wrong[0]], 's')}. The latter is used."
    findings.append(Finding("disagrees", told))
    return own


def out_of_order(figures: dict[str, Any], what: str) -> list[Finding]:
    present = [name for name in _RISING if figures.get(name) is not None]
    pairs = [*zip(present, present[1:]), *(p for p in (("min", "mean"), ("mean", "max")) if set(p) <= figures.keys())]
    for lower, higher in reversed(pairs):
        if figures[higher] < figures[lower] - 1e-9 * abs(figures[lower]):
            message = f"{higher} of {what} is under its {lower}, which no sample can give. Do not rely on either."
            return [Finding("percentile_order", message)]
    return []


def if_single(metric: Metric) -> list[Finding]:
    return [ONE_SAMPLE] if metric.value and metric.count == 1 else []
