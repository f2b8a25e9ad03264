"""Columns: each gives a result's cell, which is empty where there is nothing to tell."""

from __future__ import annotations

from collections.abc import Callable

from infermeter.core.analysis.summary import achieved
from infermeter.core.spec.record import Metric, Result
from infermeter.core.text.digits import half_width, number, quantity, rough_percent, supported_digits, unscaled

Column = Callable[[Result], str]
NONE = Metric(None, "")


def figure(metric: Metric | None) -> str:
    if metric is None or metric.value is None:
        return ""
    text = quantity(metric.value, metric.unit, supported_digits(metric))
    return ("~" if metric.basis == "estimated" else "") + text + (" (c)" if metric.cached else "")


def metric(name: str) -> Column:
    return lambda result: figure(result.metrics.get(name))


def or_status(column: Column) -> Column:
    return lambda result: column(result) if result.status == "ok" else result.status


def spread(name: str) -> Column:
    def cell(result: Result) -> str:
        share = half_width(result.metrics.get(name, NONE))
        return "" if share is None else rough_percent(share)

    return cell


def percentile(name: str, which: str) -> Column:
    def cell(result: Result) -> str:
        timing = result.metrics.get(name, NONE)
        value, doubtful = getattr(timing, which), which in (timing.unsupported or ())
        if value is None:
            return ""
        # Rounding must not put it under the median beside it.
        texts = (quantity(value, "s", 2 if doubtful else 3), *[figure(timing)] * (value >= (timing.value or value + 1)))
        return max(texts, key=lambda each: unscaled(each) or 0.0) + ("?" if doubtful else "")

    return cell


def rate(name: str, unit: str, scale: float = 1.0, digits: int = 0) -> Column:
    def cell(result: Result) -> str:
        found = achieved(result, name)
        if found.value is None or found.unit != unit:
            return ""
        return ("~" if found.basis == "estimated" else "") + number(
            found.value * scale, digits or supported_digits(found)
        )

    return cell


def share(name: str) -> Column:
    return lambda result: "" if (found := result.metrics.get(name, NONE).value) is None else rough_percent(found)


def bound(result: Result) -> str:
    kind, share = (result.setup or {}).get("bound"), result.metrics.get("ceiling_share", NONE).value
    return f"{kind} {rough_percent(share)}" if kind and share is not None else ""


def count(name: str) -> Column:
    return lambda result: str(result.metrics.get(name, NONE).count or "")
