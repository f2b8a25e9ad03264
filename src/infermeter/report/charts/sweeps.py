"""Figures against a size or a load, and figures side by side."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from infermeter.core.analysis.runs import sweeps_of
from infermeter.core.spec.metrics import METRICS
from infermeter.core.spec.record import Metric, Record, Result
from infermeter.core.text.digits import quantity
from infermeter.report.charts.chart import (
    GREY,
    MOST_ROWS,
    MOST_SERIES,
    RED,
    ROW,
    TOLD,
    Chart,
    Spec,
    axis,
    drawn,
    layer,
    left_out,
    named_rows,
    series,
    shared_settings,
    short,
    unit_for,
)  # fmt: skip
from infermeter.report.columns import NONE, figure
from infermeter.report.labels import Labels

_AXES = {
    "batch": "batch (samples)",
    "seq": "length (tokens)",
    "prompt_tokens": "prompt (tokens)",
    "context_depth": "context (tokens)",
}
# A table's header has less room than a chart's title.
_NAMES = {name: kind.label for name, kind in METRICS.items()}
_NAMES.update(ttft="time to first token", peak_memory="peak memory", peak_device_memory="peak GPU memory")
# What to show against each axis: of each group, the first that the results have.
_AGAINST = {
    "batch": (("latency",), ("decode_throughput", "throughput")),
    "seq": (("latency",), ("throughput",)),
    "prompt_tokens": (("ttft", "prefill"), ("decode_throughput",)),
    "context_depth": (("prefill_throughput",), ("decode_throughput",)),
}


def _value(result: Result, name: str) -> float:
    return max(0.0, result.metrics.get(name, NONE).value or 0.0)


def _size(result: Result, key: str) -> float:
    size = result.case.get(key)
    return size if isinstance(size, (int, float)) and size > 0 else 0


def charts(record: Record, labels: Labels) -> Iterator[Chart]:
    swept = False
    for key, groups in _AGAINST.items():
        for names in groups if len({_size(each, key) for each in record.results} - {0}) > 1 else ():
            name = next((name for name in names if any(_value(each, name) for each in record.results)), "")
            for chart in _sweep(record, labels, key, name) if name else ():
                swept = True
                yield chart
    yield from _positions(record.results, labels)
    yield from _under_load(record.results, labels)
    has_samples = any(each.samples and (each.metrics.get("latency", NONE).count or 0) >= 3 for each in record.results)
    for name in ("latency",) * (not swept and not has_samples) + ("peak_memory", "peak_device_memory", "energy"):
        yield from _bars(record.results, labels, name)


def _lines(results: list[Result], labels: Labels, *keys: str) -> dict[str, list[Result]]:
    lines: dict[str, list[Result]] = {}
    for result in results:
        lines.setdefault(labels.words(result, *keys, "run"), []).append(result)
    return lines


def _sweep(record: Record, labels: Labels, key: str, name: str) -> Iterator[Chart]:
    placed = [each for each in record.results if _size(each, key) and (_value(each, name) or each.error)]
    sweeps = sweeps_of(record, placed, key, lambda each: labels.words(each, key, "run"))
    every = [(labels.words(own[0], key, "run"), {_size(r, key): r for r in own}) for own in sweeps]
    chosen = every[:: -(-len(every) // MOST_SERIES)] if every else []
    working = [result for _, line in chosen for result in line.values() if not result.error]
    if not working:
        return
    scale, unit = unit_for((_value(each, name) for each in working), working[0].metrics[name].unit)
    rows: list[dict[str, Any]] = []
    failed = set()
    for label, (_, line) in zip(short(words for words, _ in chosen), chosen):
        for size, result in line.items():
            found = result.metrics.get(name, NONE)
            bounds = {"low": found.low and found.low / scale, "high": found.high and found.high / scale}
            told = f"{labels.words(result)}: {figure(found)}"
            rows += (
                [{"size": size, "value": found.value / scale, **bounds, "series": label, "told": told}]
                if found.value
                else []
            )
            failed |= {size} if result.error else set()
    sizes = sorted({*failed, *(row["size"] for row in rows)})
    x = axis("size", _AXES[key], sizes, zero=False)
    x["axis"] = {
        "format": ",d",
        "values": sizes[:: -(-len(sizes) // 12)],
        "labelOverlap": "greedy",
        "labelSeparation": 4,
    }
    y, names = (
        axis("value", f"{_NAMES[name]} ({unit})", [row["value"] for row in rows]),
        [row["series"] for row in rows],
    )
    marks = [
        layer("rule", {"x": x, "y": {**y, "field": "low"}, "y2": {"field": "high"}, **series(names)}, opacity=0.7),
        layer("line", {"x": x, "y": y, **series(names)}, strokeWidth=1.5),
        layer("point", {"x": x, "y": y, **series(names, "shape"), **TOLD}, filled=True, size=50, opacity=1),
    ]
    if failed:
        at = [{"size": size} for size in sorted(failed)]
        marks.append(layer("rule", {"x": x}, at, color=RED, strokeDash=[4, 3]))
        marks.append(layer("text", {"x": x}, at, text="failed", color=RED, y=-6, fontSize=10))
    title = f"{_NAMES[name].capitalize()} against {_AXES[key].partition(' ')[0]}"
    note = "A dashed line is a size at which a case failed." * bool(failed)
    if len(chosen) < len(every):
        shared = " ".join(shared_settings([words for words, _ in chosen]))
        note += f" {len(chosen)} of {len(every)} series are shown{shared and ', all with ' + shared}."
    yield Chart(f"{name}-by-{key}".replace("_", "-"), title, drawn(rows, *marks), note.strip())


def _positions(results: list[Result], labels: Labels) -> Iterator[Chart]:
    every = [
        (each, steps) for each in results if len(steps := each.metrics.get("decode_step", NONE).by_position or []) > 1
    ]
    chosen = every[:MOST_SERIES]
    if not chosen:
        return
    scale, unit = unit_for((step for _, steps in chosen for step in steps), "s")
    names = short(labels.words(each) for each, _ in chosen)
    rows = [
        {"position": at + 1, "time": steps[at] / scale, "series": name}
        for name, (_, steps) in zip(names, chosen)
        for at in range(0, len(steps), -(-len(steps) // 300))
    ]
    lines = {
        "x": axis("position", "position (new tokens)"),
        "y": axis("time", f"decode step ({unit})"),
        **series(names, "strokeDash"),
    }
    note = "The median over the generations." + left_out(len(chosen), len(every))
    yield Chart(
        "step-by-position", "Step time against position", drawn(rows, layer("line", lines, strokeWidth=1.5)), note
    )


def _under_load(results: list[Result], labels: Labels) -> Iterator[Chart]:
    served = [each for each in results if _value(each, "output_throughput") and _value(each, "ttft")]
    lines = [(w, own) for w, own in _lines(served, labels, "rate", "concurrency").items() if own[1:]][:MOST_SERIES]
    names = short(words for words, _ in lines)
    for name, title in (("ttft", "time to first token"), ("decode_step", "time a token")) if lines else ():
        scale, unit = unit_for((_value(each, name) for _, own in lines for each in own), "s")
        rows: list[dict[str, Any]] = [
            {"rate": _value(each, "output_throughput"), "time": _value(each, name) / scale, "series": label,
             "load": (_size(each, "rate") or 1e9) + _size(each, "concurrency"),
             "told": f"{labels.words(each)}: {figure(each.metrics['output_throughput'])}, {figure(each.metrics[name])}"}
            for label, (_, own) in zip(names, lines) for each in own if _value(each, name)
        ]  # fmt: skip
        place = {
            "x": axis("rate", "output throughput (tokens/s)"),
            "y": axis("time", f"{title} ({unit})", [r["time"] for r in rows]),
        }
        path = layer("line", {**place, **series(names), "order": {"field": "load"}}, strokeWidth=1.5)
        points = layer("point", {**place, **series(names, "shape"), **TOLD}, filled=True, size=50, opacity=1)
        if rows:
            chart = f"{name}-under-load".replace("_", "-")
            yield Chart(
                chart,
                f"{title.capitalize()} under load",
                drawn(rows, path, points),
                "Each line follows the load as it rises.",
            )


def _bars(results: list[Result], labels: Labels, name: str) -> Iterator[Chart]:
    every = [each for each in results if _value(each, name)]
    chosen = every[:MOST_ROWS]
    if not chosen[1:]:
        return
    metrics: list[Metric] = [each.metrics[name] for each in chosen]
    scale, unit = unit_for((each.value or 0.0 for each in metrics), metrics[0].unit)
    words = [labels.words(each) or each.name for each in chosen]
    rows: list[dict[str, Any]] = [
        {
            "label": label,
            "value": (each.value or 0.0) / scale,
            "told": f"{whole}: {quantity(each.value or 0.0, each.unit)}",
        }
        for label, whole, each in zip(short(words), words, metrics)
    ]
    x = axis("value", f"{_NAMES[name]} ({unit})", [row["value"] for row in rows])
    place: Spec = {
        "x": x,
        "y": {**named_rows(), "axis": {"ticks": False, "grid": "type" in x["scale"], "gridColor": GREY}},
        **TOLD,
    }
    # A bar's length means nothing on a logarithmic axis.
    mark = layer("point", place, filled=True, size=60, opacity=1) if "type" in x["scale"] else layer("bar", place)
    spec = drawn(rows, mark, height=ROW * len(rows), width=270)
    yield Chart(
        name.replace("_", "-"),
        _NAMES[name][0].upper() + _NAMES[name][1:],
        spec,
        left_out(len(chosen), len(every)).strip(),
    )
