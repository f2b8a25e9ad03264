"""Charts of the raw samples: how they are distributed, and the order in which they came."""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Iterator

from infermeter.core.spec.record import Result
from infermeter.core.stats.describe import percentile
from infermeter.core.text.digits import quantity
from infermeter.report.charts import vega
from infermeter.report.charts.chart import BLUE, GREY, ORANGE, Chart
from infermeter.report.labels import Labels
from infermeter.report.phrases import title_at

#: A result needs this many timed samples to be drawn.
MIN_SAMPLES = 3

_HISTOGRAM_BINS = 36
_MAX_HISTOGRAM_SERIES = 3
_MIN_HISTOGRAM_SAMPLES = 20
#: Histograms share an axis only where their medians are within this factor of each other.
_MAX_HISTOGRAM_MEDIAN_RATIO = 3

_MAX_TIMELINES = 2
#: A chapter with more results than this gets no timelines.
_MAX_RESULTS_FOR_TIMELINES = 2 * vega.MAX_SERIES
_MAX_TIMELINE_POINTS = 500
_MAX_PROCESS_RULES = 128
#: A timeline with more points than this draws them smaller.
_MAX_LARGE_POINTS = 60
#: A timeline draws the blocks of these phases, under these names.
_PHASE_NAMES = {"timed": "timed", "warmup": "warm-up", "switch": "warm-up"}
_PHASE_STYLES = {"timed": (BLUE, "circle"), "warm-up": (ORANGE, "cross")}


def latency_charts(results: list[Result], labels: Labels) -> Iterator[Chart]:
    """Yield a histogram or a box plot of the results that have samples, and timelines of the first few."""
    sampled = [result for result in results if _has_enough_samples(result)]
    if not sampled:
        return
    shown = sampled[: vega.MAX_ROWS]
    names = vega.short_labels(labels.full_name(result) or result.name for result in shown)
    samples_by_name = dict(zip(names, map(_sorted_timed_samples, shown)))
    if _suits_histogram(samples_by_name):
        yield _histogram(samples_by_name)
    else:
        yield _box_plot(samples_by_name, len(sampled))
    if len(sampled) <= _MAX_RESULTS_FOR_TIMELINES:
        for result in sampled[:_MAX_TIMELINES]:
            yield _timeline(result, labels.full_name(result))


def _has_enough_samples(result: Result) -> bool:
    """Return whether a result has enough timed samples to draw, counting only blocks whose values are all positive."""
    blocks = [block for block in result.samples if block.phase == "timed" and min(block.values, default=0) > 0]
    return sum(len(block.values) for block in blocks) >= MIN_SAMPLES


def _sorted_timed_samples(result: Result) -> list[float]:
    """Return a result's positive timed samples, from the fastest to the slowest."""
    return sorted(value for block in result.samples if block.phase == "timed" for value in block.values if value > 0)


def _suits_histogram(samples_by_name: dict[str, list[float]]) -> bool:
    """Return whether the series are few, similar in their medians, and large enough for a histogram."""
    medians = [percentile(samples, 50) for samples in samples_by_name.values()]
    return (
        len(samples_by_name) <= _MAX_HISTOGRAM_SERIES
        and max(medians) < _MAX_HISTOGRAM_MEDIAN_RATIO * min(medians)
        and min(map(len, samples_by_name.values())) >= _MIN_HISTOGRAM_SAMPLES
    )


def _histogram(samples_by_name: dict[str, list[float]]) -> Chart:
    """Return overlaid histograms of sorted samples, without the slowest half percent."""
    start = min(samples[0] for samples in samples_by_name.values())
    end = max(percentile(samples, 99.5) for samples in samples_by_name.values())
    bin_width = (end - start) / _HISTOGRAM_BINS or start / 100
    scale, unit = vega.display_unit([start, end], "s")
    rows = []
    for name, samples in samples_by_name.items():
        # An empty bin at each end brings the outline down to the axis.
        shares = [0.0, *_bin_percentages(samples, start, bin_width), 0.0]
        for bin_index, share in enumerate(shares, -1):
            rows.append({"at": (start + bin_width * bin_index) / scale, "share": share, "series": name})
    position = {
        "x": vega.axis("at", f"latency ({unit})", zero=False),
        "y": {**vega.axis("share", "samples (%)"), "stack": None},
    }
    fill = {**position, **vega.series_encoding(samples_by_name)}
    outline = {**position, **vega.series_encoding(samples_by_name, "strokeDash")}
    spec = vega.layered(
        rows,
        vega.layer("area", fill, interpolate="step-after", opacity=0.2),
        vega.layer("line", outline, interpolate="step-after", strokeWidth=1.5),
    )
    return Chart("distribution", "How latency is spread", spec, "The slowest half percent of the samples is left out.")


def _bin_percentages(sorted_samples: list[float], start: float, bin_width: float) -> list[float]:
    """Return the percentage of the samples in each bin of a histogram. A bin includes its upper edge."""
    percentages = []
    counted = 0
    for bin_number in range(1, _HISTOGRAM_BINS + 1):
        up_to_edge = bisect_right(sorted_samples, start + bin_width * bin_number)
        percentages.append(100 * (up_to_edge - counted) / len(sorted_samples))
        counted = up_to_edge
    return percentages


def _box_plot(samples_by_name: dict[str, list[float]], result_count: int) -> Chart:
    """Return a box plot with a row for each series of sorted samples. `result_count` includes those left out."""
    scale, unit = vega.display_unit((percentile(samples, 50) for samples in samples_by_name.values()), "s")
    rows: list[vega.Datum] = []
    for name, samples in samples_by_name.items():
        percentiles = {f"p{rank}": percentile(samples, rank) / scale for rank in (1, 25, 50, 75, 99)}
        tooltip = f"{name}: median {quantity(percentile(samples, 50), 's')} of {len(samples):,}"
        rows.append({"label": name, **percentiles, vega.TOOLTIP: tooltip})
    x = vega.axis("p1", f"latency ({unit})", [row[key] for row in rows for key in ("p1", "p99")], zero=False)
    y = vega.label_axis()
    medians = {"x": {**x, "field": "p50"}, "y": y, **vega.TOOLTIP_ENCODING}
    spec = vega.layered(
        rows,
        vega.layer("rule", {"x": x, "x2": {"field": "p99"}, "y": y}, color=GREY),
        vega.layer("bar", {"x": {**x, "field": "p25"}, "x2": {"field": "p75"}, "y": y}, height=9),
        vega.layer("tick", medians, color=ORANGE, thickness=2, size=13, opacity=1),
        height=max(40, vega.ROW_HEIGHT * len(rows)),
        width=vega.ROW_CHART_WIDTH,
    )
    note = "A box holds the middle half of the samples, with the median marked. The line runs from p1 to p99."
    return Chart("distribution", "How latency is spread", spec, note + vega.omission_note(len(rows), result_count))


def _timeline(result: Result, case_name: str) -> Chart:
    """Return a chart of a result's warm-up and timed samples in their order, with a rule at each new process."""
    blocks = [block for block in result.samples if block.phase in _PHASE_NAMES]
    samples = [(block, seconds) for block in blocks for seconds in block.values if seconds > 0]
    scale, unit = vega.display_unit((seconds for _, seconds in samples), "s")
    stride = vega.stride_for(len(samples), _MAX_TIMELINE_POINTS)
    rows: list[vega.Datum] = [
        {"number": number, "time": seconds / scale, "phase": _PHASE_NAMES[block.phase]}
        for number, (block, seconds) in list(enumerate(samples, 1))[::stride]
    ]
    processes = [block.process for block, _ in samples]
    process_starts = [
        {"number": index + 0.5} for index in range(1, len(processes)) if processes[index] != processes[index - 1]
    ]

    x = vega.axis("number", "sample (number)")
    x["scale"] = {"domain": [0, len(samples) + 1], "nice": False}
    x["axis"] = {"format": ",d", "tickMinStep": 1, "tickCount": 5, "grid": False}
    points = {"x": x, "y": vega.axis("time", f"latency ({unit})", [row["time"] for row in rows], zero=False)}
    phases = {row["phase"] for row in rows}
    if len(phases) > 1:
        points.update(vega.category_encoding({"field": "phase", "title": None}, _PHASE_STYLES, phases))

    layers = []
    notes = []
    if process_starts:
        layers.append(vega.layer("rule", {"x": x}, process_starts[:_MAX_PROCESS_RULES], color=GREY, strokeDash=[2, 2]))
        notes.append("A dashed line is a new process.")
    if stride > 1:
        notes.append(f"One sample in {stride} is shown.")
    point_size = 18 if len(rows) > _MAX_LARGE_POINTS else 40
    layers.append(vega.layer("point", points, filled=True, size=point_size, opacity=0.8))
    return Chart("samples", title_at("Samples in order", case_name), vega.layered(rows, *layers), " ".join(notes))
