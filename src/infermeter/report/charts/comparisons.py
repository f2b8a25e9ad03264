"""The charts of a comparison: each ratio with its interval, and what compiling costs and gains."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator

from infermeter.core.analysis.reconciling import is_uneven
from infermeter.core.analysis.series import is_time
from infermeter.core.spec.metrics import MEAN
from infermeter.core.spec.record import Comparison, Record, Result
from infermeter.core.text.digits import percent, quantity
from infermeter.report.charts import vega
from infermeter.report.charts.chart import BLUE, GREY, ORANGE, RED, Chart, Spec
from infermeter.report.columns import metric_of
from infermeter.report.labels import Labels
from infermeter.report.phrases import join_nonempty

#: This stands in place of a verdict for something that only one of two sides has.
ONE_SIDED = "one side only"
#: These are the colour and the shape of each verdict, in the order of a legend.
_VERDICT_STYLES = {
    "faster": (BLUE, "triangle-left"),
    "slower": (RED, "triangle-right"),
    "same": (GREY, "square"),
    "inconclusive": (GREY, "circle"),
    ONE_SIDED: (ORANGE, "diamond"),
    "wrong": (RED, "cross"),
}
_RATIO_TICKS = (0.01, 0.02, 0.05, 0.1, 0.2, 0.3, 0.5, 0.7, 1, 1.5, 2, 3, 5, 10, 20, 50, 100)
#: The axis of ratios is logarithmic where its ends are further apart than this factor.
_LOG_SCALE_RATIO = 2.5
_AXIS_PADDING_FACTOR = 1.02
_MAX_COMPILE_POINTS = 200


def verdict_encoding(verdicts: Iterable[str]) -> Spec:
    """Return the encoding that shows the field `verdict` by colour and shape, with these verdicts in the legend."""
    return vega.category_encoding({"field": "verdict", "title": None}, _VERDICT_STYLES, verdicts)


def drawable_comparisons(record: Record) -> list[Comparison]:
    """Return the comparisons that have a positive ratio, and both of whose results are in the record."""
    result_ids = {result.id for result in record.results}
    return [
        comparison
        for comparison in record.comparisons
        if comparison.baseline in result_ids and comparison.candidate in result_ids and comparison.ratio > 0
    ]


def _top_level_time_comparisons(record: Record, results: dict[str, Result]) -> list[Comparison]:
    """Return the drawable comparisons of top-level results' times. That of the mean counts only for uneven calls."""
    comparisons = [
        comparison
        for comparison in drawable_comparisons(record)
        if is_time(comparison.metric) and not results[comparison.baseline].parent
    ]
    uneven_ids = {comparison.candidate for comparison in comparisons if is_uneven(comparison)}
    return [comparison for comparison in comparisons if comparison.metric != MEAN or comparison.candidate in uneven_ids]


def ratio_charts(record: Record, labels: Labels) -> Iterator[Chart]:
    """Yield a forest plot of the ratios of times with their intervals, if anything was compared."""
    results = {result.id: result for result in record.results}
    comparisons = _top_level_time_comparisons(record, results)
    if not comparisons:
        return
    shown = _clearest(comparisons)
    wrong_ids = {comparison.candidate for comparison in comparisons if comparison.correct == "no"}
    margin = comparisons[0].margin or 0.0
    rows = _ratio_rows(shown, wrong_ids, results, labels)
    spec = _forest_plot(rows, _ratio_domain(shown, margin), margin)
    note = f"Left of 1 is faster. A bar is the interval, and the band the margin of {percent(margin)}."
    yield Chart("ratios", "Is it faster?", spec, note + vega.omission_note(len(shown), len(comparisons), "clearest"))


def _clearest(comparisons: list[Comparison]) -> list[Comparison]:
    """Return as many comparisons as a chart has rows for, in their order. Sure and large changes are kept first."""

    def rank(comparison: Comparison) -> tuple[bool, float]:
        return comparison.verdict not in ("faster", "slower"), -abs(math.log(comparison.ratio))

    kept = {id(comparison) for comparison in sorted(comparisons, key=rank)[: vega.MAX_ROWS]}
    return [comparison for comparison in comparisons if id(comparison) in kept]


def _ratio_rows(
    comparisons: list[Comparison], wrong_ids: set[str], results: dict[str, Result], labels: Labels
) -> list[vega.Datum]:
    """Return the forest plot's data: a label, a ratio, an interval and a verdict for each comparison."""
    has_one_pair = len({comparison.candidate for comparison in comparisons}) == 1
    needs_change = has_one_pair or len({comparison.change for comparison in comparisons}) > 1

    def name_of(comparison: Comparison) -> str:
        words = [labels.case_name(results[comparison.baseline])]
        if needs_change and comparison.change:
            words.append(comparison.change)
        if comparison.metric != "latency":
            words.append(comparison.metric.replace("_", " "))
        if comparison.candidate in wrong_ids:
            words.append("(wrong)")
        return join_nonempty(" ", words) or "latency"

    names = [name_of(comparison) for comparison in comparisons]
    rows = []
    for comparison, name, label in zip(comparisons, names, vega.short_labels(names)):
        is_wrong = comparison.candidate in wrong_ids
        tooltip = f"{name}: {comparison.sentence or comparison.verdict}"
        rows.append(
            {
                "label": label,
                "ratio": comparison.ratio,
                "low": comparison.low,
                "high": comparison.high,
                "verdict": "wrong" if is_wrong else comparison.verdict,
                vega.TOOLTIP: f"{tooltip}, but wrong" if is_wrong else tooltip,
            }
        )
    return rows


def _ratio_domain(comparisons: list[Comparison], margin: float) -> tuple[float, float]:
    """Return the ends of the axis of ratios, which covers 1 with its margin, all ratios, and most of the intervals."""
    ratios = [comparison.ratio for comparison in comparisons]
    lowest = min(comparison.low or comparison.ratio for comparison in comparisons)
    highest = max(comparison.high or comparison.ratio for comparison in comparisons)
    # One wide interval must not squeeze the others.
    lowest = max(lowest, min(1, *ratios) / 2)
    highest = min(highest, max(1, *ratios) * 2)
    margin_start = max(0.5, 1 - margin)
    return min(lowest, margin_start) / _AXIS_PADDING_FACTOR, max(highest, 1 + margin) * _AXIS_PADDING_FACTOR


def _forest_plot(rows: list[vega.Datum], domain: tuple[float, float], margin: float) -> Spec:
    """Return a plot with a point and an interval on each row, over a band that marks the margin around 1."""
    start, end = domain
    is_log = end > _LOG_SCALE_RATIO * start
    ticks = {"values": [tick for tick in _RATIO_TICKS if start <= tick <= end]} if is_log else {"tickCount": 5}
    x = {
        "type": "quantitative",
        "title": "time, as a ratio to the baseline's",
        "scale": {"type": "log" if is_log else "linear", "domain": [start, end], "clamp": True, "nice": False},
        "axis": {"format": "~r", **ticks},
    }
    verdicts = verdict_encoding(row["verdict"] for row in rows)
    band = [{"low": max(1 - margin, start), "high": 1 + margin, "one": 1}]
    low_to_high = {"x": {**x, "field": "low"}, "x2": {"field": "high"}}
    points = {"x": {**x, "field": "ratio"}, "y": vega.label_axis(), **verdicts, **vega.TOOLTIP_ENCODING}
    return vega.layered(
        rows,
        vega.layer("rect", low_to_high, band, color=GREY, opacity=0.25),
        vega.layer("rule", {"x": {**x, "field": "one"}}, band, opacity=0.6),
        vega.layer("rule", {**low_to_high, "y": vega.label_axis(), "color": verdicts["color"]}, size=2),
        vega.layer("point", points, filled=True, size=80, opacity=1),
        height=max(44, (vega.ROW_HEIGHT + 3) * len(rows)),
        width=vega.ROW_CHART_WIDTH,
    )


def compile_charts(record: Record, labels: Labels) -> Iterator[Chart]:
    """Yield a chart of each compiled candidate's speed-up against its time to compile, if there is any."""
    results = {result.id: result for result in record.results}
    compiled = [
        comparison
        for comparison in _top_level_time_comparisons(record, results)
        if comparison.metric == "latency" and "compile" in results[comparison.candidate].metrics
    ]
    rows: list[vega.Datum] = []
    for comparison in compiled[:_MAX_COMPILE_POINTS]:
        result = results[comparison.candidate]
        seconds = sum(metric_of(result, name).value or 0.0 for name in ("lower", "compile", "first_call"))
        if not seconds or not result.metrics["compile"].value:
            continue
        rows.append(
            {
                "cost": seconds,
                "gain": 1 / comparison.ratio,
                "series": comparison.change or "candidate",
                vega.TOOLTIP: f"{labels.full_name(result)}: {quantity(seconds, 's')}, {comparison.sentence}",
            }
        )
    if not rows:
        return
    x = vega.axis("cost", "compiling and the first call (s)", [row["cost"] for row in rows])
    y = vega.axis("gain", "speed-up over the baseline (times)")
    series = vega.series_encoding((row["series"] for row in rows), "shape")
    spec = vega.layered(
        rows,
        vega.layer("rule", {"y": y}, [{"gain": 1}], strokeDash=vega.DASHED),
        vega.layer("point", {"x": x, "y": y, **series, **vega.TOOLTIP_ENCODING}, filled=True, size=80, opacity=1),
    )
    yield Chart("compile", "What compiling costs and gains", spec, "Points above the dashed line are faster once warm.")
