"""How the samples are spread, and how they came in."""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Iterator
from typing import Any

from infermeter.core.spec.record import Record, Result
from infermeter.core.stats.describe import percentile
from infermeter.core.text.digits import quantity
from infermeter.report.charts.chart import (
    BLUE,
    GREY,
    MOST_ROWS,
    MOST_SERIES,
    ORANGE,
    ROW,
    TOLD,
    Chart,
    axis,
    drawn,
    layer,
    left_out,
    named_rows,
    series,
    short,
    unit_for,
)  # fmt: skip
from infermeter.report.labels import Labels

_BINS, _MOST_POINTS, _MOST_TRACES = 36, 500, 2
_PHASES = {"timed": "timed", "warmup": "warm-up", "switch": "warm-up"}


def _timed(result: Result) -> list[float]:
    return sorted(value for block in result.samples if block.phase == "timed" for value in block.values if value > 0)


def charts(record: Record, labels: Labels) -> Iterator[Chart]:
    sampled = [
        r
        for r in record.results
        if sum(len(b.values) for b in r.samples if b.phase == "timed" and min(b.values, default=0) > 0) >= 3
    ]
    names = short(labels.words(result) or result.name for result in sampled[:MOST_ROWS])
    samples = dict(zip(names, map(_timed, sampled[:MOST_ROWS])))
    medians = [percentile(each, 50) for each in samples.values()]
    if samples and len(samples) <= 3 and max(medians) < 3 * min(medians) and min(map(len, samples.values())) >= 20:
        yield _histogram(samples)
    elif samples:
        yield _boxes(samples, len(sampled))
    for result in sampled[:_MOST_TRACES] if len(sampled) <= 2 * MOST_SERIES else ():
        yield _in_order(result, labels.words(result))


def _histogram(samples: dict[str, list[float]]) -> Chart:
    least, most = min(each[0] for each in samples.values()), max(percentile(each, 99.5) for each in samples.values())
    step, (scale, unit) = (most - least) / _BINS or least / 100, unit_for([least, most], "s")
    rows = []
    for name, ordered in samples.items():
        below = [bisect_right(ordered, least + step * index) if index > 0 else 0 for index in range(-1, _BINS + 1)]
        shares = [100 * (later - earlier) / len(ordered) for earlier, later in zip(below, [*below[1:], below[-1]])]
        rows += [
            {"at": (least + step * (i - 1)) / scale, "share": share, "series": name} for i, share in enumerate(shares)
        ]
    place = {"x": axis("at", f"latency ({unit})", zero=False), "y": {**axis("share", "samples (%)"), "stack": None}}
    spec = drawn(
        rows,
        layer("area", {**place, **series(samples)}, interpolate="step-after", opacity=0.2),
        layer("line", {**place, **series(samples, "strokeDash")}, interpolate="step-after", strokeWidth=1.5),
    )
    return Chart("distribution", "How latency is spread", spec, "The slowest half percent of the samples is left out.")


def _boxes(samples: dict[str, list[float]], count: int) -> Chart:
    scale, unit = unit_for((percentile(each, 50) for each in samples.values()), "s")
    rows: list[dict[str, Any]] = [
        {"label": name, **{f"p{p}": percentile(ordered, p) / scale for p in (1, 25, 50, 75, 99)},
         "told": f"{name}: median {quantity(percentile(ordered, 50), 's')} of {len(ordered):,}"}
        for name, ordered in samples.items()
    ]  # fmt: skip
    x = axis("p1", f"latency ({unit})", [row[key] for row in rows for key in ("p1", "p99")], zero=False)
    spec = drawn(
        rows,
        layer("rule", {"x": x, "x2": {"field": "p99"}, "y": named_rows()}, color=GREY),
        layer("bar", {"x": {**x, "field": "p25"}, "x2": {"field": "p75"}, "y": named_rows()}, height=9),
        layer(
            "tick",
            {"x": {**x, "field": "p50"}, "y": named_rows(), **TOLD},
            color=ORANGE,
            thickness=2,
            size=13,
            opacity=1,
        ),
        height=max(40, ROW * len(rows)),
        width=270,
    )
    note = "A box holds the middle half of the samples, with the median marked. The line runs from p1 to p99."
    return Chart("distribution", "How latency is spread", spec, note + left_out(len(rows), count))


def _in_order(result: Result, words: str) -> Chart:
    taken = [
        (block, value) for block in result.samples if block.phase in _PHASES for value in block.values if value > 0
    ]
    scale, unit = unit_for((value for _, value in taken), "s")
    stride = -(-len(taken) // _MOST_POINTS)
    rows: list[dict[str, Any]] = [
        {"number": number + 1, "time": taken[number][1] / scale, "phase": _PHASES[taken[number][0].phase]}
        for number in range(0, len(taken), stride)
    ]
    starts = [{"number": at + 0.5} for at in range(1, len(taken)) if taken[at][0].process != taken[at - 1][0].process]
    x = {**axis("number", "sample (number)"), "scale": {"domain": [0, len(taken) + 1], "nice": False}}
    x["axis"] = {"format": ",d", "tickMinStep": 1, "tickCount": 5, "grid": False}
    present = [
        (name, *looks)
        for name, *looks in (("timed", BLUE, "circle"), ("warm-up", ORANGE, "cross"))
        if any(row["phase"] == name for row in rows)
    ]
    phases = {
        channel: {
            "field": "phase",
            "title": None,
            "scale": {"domain": [p[0] for p in present], "range": [p[at] for p in present]},
        }
        for at, channel in ((1, "color"), (2, "shape"))
        if present[1:]
    }
    points = {"x": x, "y": axis("time", f"latency ({unit})", [row["time"] for row in rows], zero=False), **phases}
    marks = [layer("rule", {"x": x}, starts[:128], color=GREY, strokeDash=[2, 2])] if starts else []
    spec = drawn(rows, *marks, layer("point", points, filled=True, size=18 if len(rows) > 60 else 40, opacity=0.8))
    note = "A dashed line is a new process. " * bool(starts) + f"One sample in {stride} is shown." * (stride > 1)
    return Chart("samples", f"Samples in order{words and ', at ' + words}", spec, note.strip())
