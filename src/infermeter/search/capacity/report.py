"""The tables of a model or a server under load: its capacity, its curve, and its limits."""

from __future__ import annotations

from typing import Any

from infermeter.core.spec.load import searched
from infermeter.core.spec.metrics import CAPACITY
from infermeter.core.spec.record import Record, Result
from infermeter.core.text.digits import number, quantity, ratio_texts
from infermeter.report.columns import NONE, Column, count, metric, or_status, percentile, rate, spread
from infermeter.report.labels import Labels
from infermeter.report.page import Line, Section, Table, Tone

_MOST_CURVES = 2
_TONES: dict[str, Tone] = {"broken": "bad", "open": "doubt"}


def _batch_size(result: Result) -> str:
    size = result.metrics.get("batch_size", NONE).value
    return number(size, 2) if size and (result.setup or {}).get("most_gathered", 1) > 1 else ""


QUEUE: tuple[dict[str, Column], ...] = (
    {
        "requests/s": or_status(rate("throughput", "requests/s")),
        "latency": metric("latency"),
        "+/-": spread("latency"),
        **{name: percentile("latency", name) for name in ("p95", "p99")},
        "memory": metric("peak_memory"),
        "n": count("latency"),
    },
    {
        "queueing": lambda result: _mean(result, "queueing"),
        "service": lambda result: _mean(result, "service"),
        "dispatch": lambda result: _mean(result, "dispatch"),
        "gathered": _batch_size,
    },
)


def _mean(result: Result, name: str) -> str:
    mean = result.metrics.get(name, NONE).mean
    return "" if mean is None else "0" if mean < 1e-8 else quantity(mean, "s", 3)


def _taken(found: dict[str, Any]) -> str:
    return quantity(found["value"], "s", 3) if found.get("value") else ""


def limit_columns(results: list[Result]) -> dict[str, Column]:
    def column(name: str) -> Column:
        def cell(result: Result) -> str:
            found = (result.setup or {}).get("limits", {}).get(name)
            return f"{_taken(found)} {found['state']}".strip() if found else ""

        return cell

    names = (name for result in results for name in (result.setup or {}).get("limits", ()))
    return {f"limited {name}": column(name) for name in names}


def _limits(result: Result) -> str:
    return " and ".join(f"{name} under {quantity(limit, 's', 3)}" for name, limit in result.case["limit"].items())


def _capacity(result: Result) -> list[str]:
    found = result.metrics.get(CAPACITY, NONE)
    if not found.value:
        return [result.status if result.error else "none" if found.value == 0 else "unknown", ""]
    if not (found.low and found.high):
        return [f"{number(found.value, 2)}?", ""]
    value, low, high = ratio_texts(found.value, found.low, found.high, False)
    return [value, f"{low} to {high}"]


def _answer(results: list[Result], labels: Labels) -> list[Line]:
    known = [each for each in results if each.metrics.get(CAPACITY, NONE).low]
    if not known or len({_limits(each) for each in results}) > 1:
        is_none = all(each.metrics.get(CAPACITY, NONE).value == 0 for each in results)
        title = "The capacities, each within its own limit:" if known else "No capacity can be claimed."
        return [Line(f"No load keeps {_limits(results[0])}.", "bad") if is_none else Line(title, "title")]
    best = max(known, key=lambda each: each.metrics[CAPACITY].value or 0.0)
    (value, interval), where = _capacity(best), labels.words(best) if results[1:] else ""
    lines = [
        Line(f"Capacity: {value} requests/s ({interval}) with {_limits(best)}{where and ', at ' + where}", "title")
    ]
    others = (each for each in results if each is not best and each.metrics.get(CAPACITY, NONE).value)
    low = best.metrics[CAPACITY].low or 0.0
    rivals = [labels.words(each) for each in others if (each.metrics[CAPACITY].high or low) >= low]
    return lines + [Line(f"May be as high: {'; '.join(rivals)}.", depth=1)] * bool(rivals)


def capacity_sections(record: Record, labels: Labels) -> list[Section]:
    results = [each for each in record.results if searched(each.case) and "limit" in each.case]
    if not any(CAPACITY in each.metrics for each in results):
        return []
    columns = {
        "streams": lambda result: str(result.metrics.get("most_streams", NONE).value or ""),
        "at most": rate("peak_throughput", "requests/s"),
        "alone": metric("latency"),
        "TTFT alone": metric("ttft"),
        "dispatch": lambda result: _mean(result, "dispatch"),
        "memory": metric("peak_memory"),
    }
    rows = [[*labels.cells(each), *_capacity(each), *(column(each) for column in columns.values())] for each in results]
    tones: list[Tone] = ["" if each.metrics.get(CAPACITY, NONE).value else "bad" for each in results]
    table = Table([*labels.header, "requests/s", "interval", *columns], rows, tones, len(labels.header))
    legend = "At most: requests a second when it is never idle. Alone: the latency of one request at a time."
    return [[*_answer(results, labels), table.without_empty_columns(), Line(legend, "aside")]]


def curve_sections(record: Record, labels: Labels) -> list[Section]:
    """Those of the highest capacities. The chart and the record have all."""
    results = [each for each in record.results if (each.setup or {}).get("curve", [])[1:]]
    results.sort(key=lambda each: -(each.metrics[CAPACITY].value or 0.0))
    return [_curve(each, labels.words(each) if results[1:] else "") for each in results[:_MOST_CURVES]]


def _place(point: dict[str, Any]) -> tuple[bool, bool, float]:
    """One request at a time, then the rates, then more at once."""
    return point.get("concurrency") != 1, "rate" not in point, point.get("rate") or point["concurrency"]


def _curve(result: Result, name: str) -> Section:
    points = (result.setup or {})["curve"]
    limits, rows, tones = list(points[0]["limits"]), [], list[Tone]()
    claimed = [each for each in points if any(own["value"] for own in each["limits"].values())]
    for point in sorted(claimed if claimed[2:] else points, key=_place):
        load = f"{point['rate']:g}/s" if "rate" in point else f"{point['concurrency']} at once"
        figures = number(point["throughput"], 3), quantity(point["p50"], "s", 3)
        counts = str(point["requests"]), str(point["failed"] or "")
        rows.append([load, *figures, *(_taken(point["limits"][each]) for each in limits), *counts])
        tones.append("bad" if any(each["state"] == "broken" for each in point["limits"].values()) else "")
    table = Table(["load", "requests/s", "latency", *limits, "n", "failed"], rows, tones, 1)
    return [Line(f"Latency against throughput{name and ', ' + name}", "title"), table.without_empty_columns()]
