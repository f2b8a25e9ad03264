"""Charts of latency against throughput: the loads that a search tried, a fitted curve, the limit and the capacity."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from statistics import median
from typing import Any

from infermeter.core.spec.load import Limit, limits_of, searched_load_option
from infermeter.core.spec.metrics import CAPACITY
from infermeter.core.spec.record import Record, Result
from infermeter.core.text.digits import number, quantity
from infermeter.report.charts import vega
from infermeter.report.charts.chart import RED, Chart, Spec
from infermeter.report.charts.metrics import metric_value
from infermeter.report.labels import Labels

_CURVE_POINTS = 40
#: A fitted curve is drawn up to this many times its limit.
_CURVE_END_FACTOR = 2


@dataclass(frozen=True)
class _QueueCurve:
    """A time that grows with the load as a queue's does: `alone + wait * rate / (peak - rate)`."""

    #: The seconds of a lone request.
    alone: float
    #: The requests a second at which the queue grows without end.
    peak: float
    #: The seconds that are added at half of that rate.
    wait: float

    @classmethod
    def through(cls, alone: float, peak: float, rate: float, seconds: float) -> _QueueCurve:
        """Return the curve that has this time at this rate."""
        return cls(alone, peak, (seconds - alone) * (peak - rate) / rate)

    def rate_at(self, seconds: float) -> float:
        """Return the rate at which the curve reaches this time."""
        return self.peak * (seconds - self.alone) / (seconds - self.alone + self.wait)


def capacity_charts(record: Record, labels: Labels) -> Iterator[Chart]:
    """Yield a chart for each limit of the searches for capacity, with a series for each search."""
    results = [result for result in record.results if "curve" in (result.setup or {})][: vega.MAX_SERIES]
    names = vega.short_labels(labels.full_name(result) or result.name for result in results)
    for limit_name in dict.fromkeys(name for result in results for name in result.case["limit"]):
        searches = {name: result for name, result in zip(names, results) if limit_name in result.case["limit"]}
        if chart := _capacity_chart(searches, limit_name):
            yield chart


def _capacity_chart(searches: dict[str, Result], limit_name: str) -> Chart | None:
    """Return the chart of one limited time for these searches, by their names; or None if it would show too little."""
    limit_seconds = sorted({result.case["limit"][limit_name] for result in searches.values()})
    scale, unit = vega.display_unit(limit_seconds, "s")
    points = []
    lines = []
    capacities = []
    has_fitted_curve = False
    for name, result in searches.items():
        trials = list(_trial_rows(result, name, limit_name, scale))
        curve = list(_fitted_rows(result, name, limit_name, scale))
        points += trials
        lines += curve or trials
        has_fitted_curve = has_fitted_curve or bool(curve)
        capacities += _capacity_rows(result, name)
    if len(lines) < 2:
        return None

    limits = [{"time": seconds / scale} for seconds in limit_seconds]
    x = vega.axis("rate", "throughput (requests/s)")
    y = vega.axis("time", f"{limit_name} ({unit})", [row["time"] for row in (*limits, *lines, *points)])
    colours = vega.series_encoding(searches)
    marks = {"x": x, "y": y, **vega.series_encoding(searches, "shape"), **vega.TOOLTIP_ENCODING}
    spec = vega.layered(
        points,
        *_capacity_layers(capacities, x, colours),
        vega.layer("rule", {"y": y}, limits, color=RED, strokeDash=vega.DASHED),
        vega.layer("text", {"y": y}, limits, text="limit", color=RED, x=4, dy=-6, align="left"),
        vega.layer("line", {"x": x, "y": y, **colours, "order": {"field": "load"}}, lines, strokeWidth=1.5),
        vega.layer("point", marks, filled=True, size=50, opacity=1),
    )
    notes = ["A point is a load that had enough requests. The dashed line is the limit."]
    if capacities:
        notes.append("The upright line is the capacity, and the band its interval.")
    if has_fitted_curve:
        notes.append("The curve is a queue's, fitted to the capacity. Short trials scatter around it.")
    name = f"{limit_name}-by-throughput".replace(".", "-").replace("_", "-")
    return Chart(name, f"{limit_name} against throughput", spec, " ".join(notes))


def _capacity_layers(capacities: list[vega.Datum], x: Spec, colours: Spec) -> list[Spec]:
    """Return the layers that mark each capacity with an upright line, over a band for its interval."""
    if not capacities:
        return []
    band = {"x": {**x, "field": "low"}, "x2": {"field": "high"}, **colours}
    layers = [
        vega.layer("rect", band, capacities, opacity=0.15),
        vega.layer("rule", {"x": x, **colours, **vega.TOOLTIP_ENCODING}, capacities),
    ]
    if len(capacities) == 1:  # Several labels would overlap.
        layers.append(vega.layer("text", {"x": x, "text": {"field": "label"}}, capacities, y=-7))
    return layers


def _capacity_rows(result: Result, series: str) -> list[vega.Datum]:
    """Return the datum of a search's capacity with its interval, or nothing if it found none."""
    capacity = result.metrics.get(CAPACITY)
    if not capacity or not capacity.value:
        return []
    label = f"capacity {number(capacity.value)}/s"
    interval = {"low": capacity.low, "high": capacity.high}
    return [{"rate": capacity.value, **interval, "series": series, "label": label, vega.TOOLTIP: f"{series}: {label}"}]


def _trials(result: Result, limit_name: str) -> Iterator[tuple[dict[str, Any], float]]:
    """Yield each load of the kind that was searched at which a limited time could be measured, with that time."""
    for point in (result.setup or {})["curve"]:
        seconds = point["limits"].get(limit_name, {}).get("value")
        if seconds and searched_load_option(result.case) in point:
            yield point, seconds


def _trial_rows(result: Result, series: str, limit_name: str, scale: float) -> Iterator[vega.Datum]:
    """Yield a datum for each load at which a limited time was measured."""
    for point, seconds in _trials(result, limit_name):
        yield {
            "rate": point["throughput"],
            "time": seconds / scale,
            "series": series,
            "load": point.get("rate") or point["concurrency"],
            vega.TOOLTIP: f"{series}: {number(point['throughput'])} requests/s, {limit_name} {quantity(seconds, 's')}",
        }


def _fitted_rows(result: Result, series: str, limit_name: str, scale: float) -> Iterator[vega.Datum]:
    """Yield the points of a limited time's fitted curve, from a lone request to beyond the limit, if it has one."""
    curve = _fit_curves(result).get(limit_name)
    if not curve:
        return
    span = _CURVE_END_FACTOR * result.case["limit"][limit_name] - curve.alone
    for step in range(_CURVE_POINTS + 1):
        seconds = curve.alone + span * (step / _CURVE_POINTS) ** 2  # The points are closest where it is flat.
        yield {"rate": curve.rate_at(seconds), "time": seconds / scale, "series": series, "load": step}


def _fit_curves(result: Result) -> dict[str, _QueueCurve]:
    """Return a curve for each limit of a search for a rate. That of the tightest limit meets it at the capacity."""
    capacity = metric_value(result, CAPACITY)
    peak = metric_value(result, "peak_throughput")
    if searched_load_option(result.case) != "rate" or not 0 < capacity < peak:
        return {}
    limits = [limit for limit in limits_of(result.case["limit"]) if 0 < _alone_seconds(result, limit) < limit.seconds]
    curves = {limit.name: curve for limit in limits if (curve := _fit_to_trials(result, limit, peak))}
    if len(result.case["limit"]) > 1:  # Only their trials show which of several limits is the tightest.
        limits = [limit for limit in limits if limit.name in curves]
        limits.sort(key=lambda limit: curves[limit.name].rate_at(limit.seconds))
    if limits:
        tightest = limits[0]
        curves[tightest.name] = _QueueCurve.through(_alone_seconds(result, tightest), peak, capacity, tightest.seconds)
    return curves


def _alone_seconds(result: Result, limit: Limit) -> float:
    """Return the median of a limited metric at one request at a time, or 0 if it was not measured."""
    return metric_value(result, limit.metric)


def _fit_to_trials(result: Result, limit: Limit, peak: float) -> _QueueCurve | None:
    """Return the curve through the middle of the trials of one limited time, or None if none of them shows a wait."""
    alone = _alone_seconds(result, limit)
    waits = [
        _QueueCurve.through(alone, peak, point["throughput"], seconds).wait
        for point, seconds in _trials(result, limit.name)
        if seconds > alone and 0 < point["throughput"] < peak
    ]
    return _QueueCurve(alone, peak, median(waits)) if waits else None
