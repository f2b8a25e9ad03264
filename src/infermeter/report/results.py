"""The tables of results."""

from __future__ import annotations

from collections.abc import Callable

from infermeter.analysis.summary import best_batches
from infermeter.digits import half_width, number, quantity, rough_percent, supported_digits
from infermeter.record import Metric, Record, Result
from infermeter.report.labels import Labels
from infermeter.report.page import Line, Section, Table, Tone

_Column = Callable[[Result], str]
_JOULES_IN_KWH = 3.6e6
_NONE = Metric(None, "")


def figure(metric: Metric | None) -> str:
    if metric is None or metric.value is None:
        return ""
    text = quantity(metric.value, metric.unit, supported_digits(metric))
    return ("~" if metric.basis == "estimated" else "") + text + (" (c)" if metric.cached else "")


def _metric(name: str) -> _Column:
    return lambda result: figure(result.metrics.get(name))


def _latency(result: Result) -> str:
    return figure(result.metrics.get("latency")) if result.status == "ok" else result.status


def _spread(result: Result) -> str:
    spread = half_width(result.metrics.get("latency", _NONE))
    return "" if spread is None else rough_percent(spread)


def _percentile(name: str) -> _Column:
    def cell(result: Result) -> str:
        latency = result.metrics.get("latency", _NONE)
        value, doubtful = getattr(latency, name), name in (latency.unsupported or ())
        return "" if value is None else quantity(value, "s", 2 if doubtful else 3) + ("?" if doubtful else "")

    return cell


def _rate(name: str, unit: str, scale: float = 1.0) -> _Column:
    def cell(result: Result) -> str:
        metric = result.metrics.get(name, _NONE)
        if metric.value is None or metric.unit != unit:
            return ""
        return ("~" if metric.basis == "estimated" else "") + number(metric.value * scale, supported_digits(metric))

    return cell


def _count(name: str) -> _Column:
    return lambda result: str(result.metrics.get(name, _NONE).count or "")


_MAIN = {
    "latency": _latency,
    "+/-": _spread,
    "p90": _percentile("p90"),
    "p99": _percentile("p99"),
    "samples/s": _rate("throughput", "samples/s"),
    "calls/s": _rate("throughput", "calls/s"),
    "memory": _metric("peak_memory"),
    "n": _count("latency"),
}
_DETAILS = (
    {
        **{name: _metric(name) for name in ("load", "export", "quantize", "lower", "compile")},
        "first call": _metric("first_call"),
        "warm-up": _metric("warmup"),
        "inputs in": _metric("input_transfer"),
        "outputs out": _metric("output_transfer"),
        "weights": _metric("weight_memory"),
        "rest": _metric("rest_memory"),
    },
    {
        "GPU allocated": _metric("peak_device_memory"),
        **{name: _metric(f"{name}_device_memory") for name in ("reserved", "process", "whole")},
    },
    {
        "energy": _metric("energy"),
        **{part.upper(): _metric(f"{part}_energy") for part in ("cpu", "ram", "gpu")},
        "samples/kWh": _rate("efficiency", "samples/J", _JOULES_IN_KWH),
        "calls/kWh": _rate("efficiency", "calls/J", _JOULES_IN_KWH),
    },
)


def _table(results: list[Result], labels: Labels, columns: dict[str, _Column]) -> Section:
    cells = [(result, [column(result) for column in columns.values()]) for result in results]
    filled = [(result, row) for result, row in cells if any(row)]
    if not filled or (len(results) == 1 and results[0].error):  # the line on its failure says it all
        return []
    rows = [[*labels.cells(result), *row] for result, row in filled]
    tones: list[Tone] = ["bad" if result.status == "failed" else "" for result, _ in filled]
    return [Table([*labels.header, *columns], rows, tones, len(labels.header)).without_empty_columns()]


def _best(record: Record, labels: Labels) -> list[Line]:
    lines = []
    for best in best_batches(record):
        among = labels.words(best.result, without="batch")
        rivals = f"; batch {', '.join(map(str, best.rivals))} may be as good" if best.rivals else ""
        rate = figure(best.result.metrics["throughput"])
        lines.append(
            Line(f"Best throughput{among and ' for ' + among}: batch {best.result.case['batch']}, {rate}{rivals}.")
        )
    return lines


def _legend(results: list[Result]) -> list[Line]:
    metrics = [(name, metric) for result in results for name, metric in result.metrics.items()]
    notes = ["(c) served by a cache."] if any(metric.cached for _, metric in metrics) else []
    for name, metric in metrics:
        if name == "energy" and metric.basis:
            notes.append(f"Energy a call is {metric.basis}, from {metric.source}.")
        elif name == "efficiency" and metric.reason:
            notes.append(f"Energy is unavailable: {metric.reason}.")
    return [Line(note, "aside") for note in dict.fromkeys(notes)]


def result_sections(record: Record, labels: Labels) -> list[Section]:
    details = [section for columns in _DETAILS if (section := _table(record.results, labels, columns))]
    last = [*details[-1], *_legend(record.results)] if details else []
    return [[*_table(record.results, labels, _MAIN), *_best(record, labels)], *details[:-1], last]
