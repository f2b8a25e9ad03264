"""The tables of a model or a server under load: its capacity, its curve of latency, and its limits."""

from __future__ import annotations

from typing import Any

from infermeter.core.spec.load import searched_load_option
from infermeter.core.spec.metrics import CAPACITY
from infermeter.core.spec.record import Metric, Record, Result
from infermeter.core.text.digits import number, quantity, ratio_texts
from infermeter.report.columns import (
    Column,
    Columns,
    counter_column,
    has_useless_interval,
    mean_wait_column,
    memory_cell,
    metric_column,
    metric_of,
    rate_column,
)
from infermeter.report.labels import Labels
from infermeter.report.page import Line, Section, Table, Tone

_MAX_CURVES = 2
#: A curve leaves out the loads that had too few requests to judge a limit, if this many others remain.
_MIN_JUDGED_POINTS = 3
_COLUMNS_BESIDE_CAPACITY: Columns = {
    "streams": counter_column("most_streams"),
    "at most": rate_column("peak_throughput", "requests/s"),
    "alone": metric_column("latency"),
    "TTFT alone": metric_column("ttft"),
    "dispatch": mean_wait_column("dispatch"),
    "memory": memory_cell,
}
_LEGEND = "At most: requests a second when it is never idle. Alone: the latency of one request at a time."
_RATE_TRIALS_LEGEND = (
    "The capacity is fitted to all the rates. A row is a short trial with random arrivals, so one near the capacity "
    "may lie on either side of the limit. Requests sent a few at once wait for each answer, and so build no queue."
)


def limit_columns(results: list[Result]) -> Columns:
    """Return a column for each `--limit` that any of the results was judged against."""
    names = [name for result in results for name in (result.setup or {}).get("limits", ())]
    return {f"limited {name}": _limit_column(name) for name in names}


def _limit_column(name: str) -> Column:
    """Return a column that shows the time which a limit applies to, such as `p99`, and whether the limit was kept."""

    def cell(result: Result) -> str:
        outcome = (result.setup or {}).get("limits", {}).get(name)
        if not outcome:
            return ""
        state = "undecided" if outcome["state"] == "open" else outcome["state"]
        return f"{_format_limited_time(outcome)} {state}".strip()

    return cell


def _format_limited_time(outcome: dict[str, Any]) -> str:
    """Format the time that was measured for a limit, or return an empty string if there is none."""
    return quantity(outcome["value"], "s", 3) if outcome.get("value") else ""


def _format_limited_time_with_interval(outcome: dict[str, Any]) -> str:
    """Format the time that was measured for a limit, with its interval if it has a useful one."""
    text = _format_limited_time(outcome)
    seconds = Metric(outcome.get("value"), "s", low=outcome.get("low"), high=outcome.get("high"))
    if not (seconds.value and seconds.low and seconds.high) or has_useless_interval(seconds):
        return text
    return f"{text} ({quantity(seconds.low, 's', 2)} to {quantity(seconds.high, 's', 2)})"


def capacity_section(record: Record, labels: Labels) -> Section:
    """Return the answer of a search for capacity, its table and a legend, or nothing if the record has no search."""
    results = [result for result in record.results if searched_load_option(result.case) and "limit" in result.case]
    if not any(CAPACITY in result.metrics for result in results):
        return []
    rows = []
    tones: list[Tone] = []
    for result in results:
        other_cells = [column(result) for column in _COLUMNS_BESIDE_CAPACITY.values()]
        rows.append([*labels.cells(result), *_format_capacity(result), *other_cells])
        tones.append("" if _capacity_of(result).value else "bad")
    header = [*labels.header, "requests/s", "interval", *_COLUMNS_BESIDE_CAPACITY]
    table = Table(header, rows, tones, keys=len(labels.header))
    return [*_answer_lines(results, labels), table.without_empty_columns(), Line(_LEGEND, "aside")]


def _capacity_of(result: Result) -> Metric:
    """Return a result's capacity, which has no value if none was found."""
    return metric_of(result, CAPACITY)


def _format_capacity(result: Result) -> tuple[str, str]:
    """Return a result's capacity in requests a second and its interval, or a word for why it has none."""
    capacity = _capacity_of(result)
    if not capacity.value:
        if result.error:
            return result.status, ""
        return "none" if capacity.value == 0 else "unknown", ""
    if not (capacity.low and capacity.high):
        return f"{number(capacity.value, 2)}?", ""
    value, low, high = ratio_texts(capacity.value, capacity.low, capacity.high, False)
    return value, f"{low} to {high}"


def _describe_limits(result: Result) -> str:
    """Return a case's limits in words, as in `p99 under 50 ms`."""
    return " and ".join(f"{name} under {quantity(seconds, 's', 3)}" for name, seconds in result.case["limit"].items())


def _answer_lines(results: list[Result], labels: Labels) -> list[Line]:
    """Return the lines that give the highest capacity and any that may be as high, or say why none can be named."""
    with_interval = [result for result in results if _capacity_of(result).low]
    has_one_limit = len({_describe_limits(result) for result in results}) == 1
    if not with_interval or not has_one_limit:
        if all(_capacity_of(result).value == 0 for result in results):
            return [Line(f"No load keeps {_describe_limits(results[0])}.", "bad")]
        if with_interval:
            return [Line("The capacities, each within its own limit:", "title")]
        return [Line("No capacity can be claimed.", "title")]

    best = max(with_interval, key=lambda result: _capacity_of(result).value or 0.0)
    value, interval = _format_capacity(best)
    text = f"Capacity: {value} requests/s ({interval}) with {_describe_limits(best)}"
    if len(results) > 1 and (name := labels.full_name(best)):
        text += f", at {name}"
    lines = [Line(text, "title")]
    rivals = [labels.full_name(result) for result in results if result is not best and _may_be_as_high(result, best)]
    if rivals:
        lines.append(Line(f"May be as high: {'; '.join(rivals)}.", depth=1))
    return lines


def _may_be_as_high(result: Result, best: Result) -> bool:
    """Return whether a result has a capacity that has no upper bound, or whose interval reaches the best one's."""
    capacity = _capacity_of(result)
    if not capacity.value:
        return False
    return not capacity.high or capacity.high >= (_capacity_of(best).low or 0.0)


def curve_sections(record: Record, labels: Labels) -> list[Section]:
    """Return tables of latency against throughput for the highest capacities. The chart and the record have all."""
    results = [result for result in record.results if len((result.setup or {}).get("curve", [])) > 1]
    results.sort(key=lambda result: -(result.metrics[CAPACITY].value or 0.0))
    sections: list[Section] = []
    for result in results[:_MAX_CURVES]:
        title = "Latency against throughput"
        if len(results) > 1 and (name := labels.full_name(result)):
            title += f", {name}"
        section: Section = [Line(title, "title"), _curve_table((result.setup or {})["curve"])]
        if searched_load_option(result.case) == "rate" and _capacity_of(result).value:
            section.append(Line(_RATE_TRIALS_LEGEND, "aside"))
        sections.append(section)
    return sections


def _curve_table(points: list[dict[str, Any]]) -> Table:
    """Return a table with a row for each load that a search tried. A load that breaks a limit is marked as bad."""
    limit_names = list(points[0]["limits"])
    judged = [point for point in points if any(outcome["value"] for outcome in point["limits"].values())]
    shown = judged if len(judged) >= _MIN_JUDGED_POINTS else points
    rows = []
    tones: list[Tone] = []
    for point in sorted(shown, key=_load_order):
        rows.append(
            [
                f"{point['rate']:g}/s" if "rate" in point else f"{point['concurrency']} at once",
                number(point["throughput"], 3),
                quantity(point["p50"], "s", 3),
                *(_format_limited_time_with_interval(point["limits"][name]) for name in limit_names),
                str(point["requests"]),
                str(point["failed"] or ""),
            ]
        )
        breaks_limit = any(outcome["state"] == "broken" for outcome in point["limits"].values())
        tones.append("bad" if breaks_limit else "")
    header = ["load", "requests/s", "latency", *limit_names, "n", "failed"]
    return Table(header, rows, tones, keys=1).without_empty_columns()


def _load_order(point: dict[str, Any]) -> tuple[bool, bool, float]:
    """Return the key that sorts a curve's points: one request at a time, then the rates, then several at once."""
    return point.get("concurrency") != 1, "rate" not in point, point.get("rate") or point["concurrency"]
