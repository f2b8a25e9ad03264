"""Ratios with their intervals; what each layer adds to a change; and what compiling buys."""

from __future__ import annotations

import math
from collections.abc import Iterator

from infermeter.core.analysis.reconciling import is_uneven
from infermeter.core.analysis.series import is_time
from infermeter.core.analysis.verdicts import unpaired_rows
from infermeter.core.spec.metrics import MEAN
from infermeter.core.spec.record import Comparison, Record, Result, rows_by_parent
from infermeter.core.text.digits import percent, quantity
from infermeter.report.charts.chart import (
    BLUE,
    GREY,
    MOST_ROWS,
    ORANGE,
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
    short,
    unit_for,
)  # fmt: skip
from infermeter.report.labels import Labels
from infermeter.workloads.layers.folding import label_of

_VERDICTS = {"faster": (BLUE, "triangle-left"), "slower": (RED, "triangle-right"), "same": (GREY, "square")}
_ONE_SIDED = "one side only"
_VERDICTS.update({"inconclusive": (GREY, "circle"), _ONE_SIDED: (ORANGE, "diamond"), "wrong": (RED, "cross")})
_TICKS = (0.01, 0.02, 0.05, 0.1, 0.2, 0.3, 0.5, 0.7, 1, 1.5, 2, 3, 5, 10, 20, 50, 100)
_MOST_STEPS = 14


def charts(record: Record, labels: Labels) -> Iterator[Chart]:
    results = {result.id: result for result in record.results}
    known = [
        each for each in record.comparisons if each.baseline in results and each.candidate in results and each.ratio > 0
    ]
    wholes = [each for each in known if is_time(each.metric) and not results[each.baseline].parent]
    uneven = {each.candidate for each in wholes if is_uneven(each)}
    wholes = [each for each in wholes if each.metric != MEAN or each.candidate in uneven]
    if wholes:
        yield _forest(wholes, results, labels)
    by_side: dict[str | None, list[Comparison]] = {}
    for each in known:
        if each.difference is not None and each.case.get("direction") != "backward":
            by_side.setdefault(results[each.candidate].parent, []).append(each)
    rows_of = rows_by_parent(record)
    for parent, changes in list(by_side.items())[:3]:
        yield _waterfall(changes, rows_of, results, labels.words(results[parent]) if parent in results else "")
    yield from _compiling([each for each in wholes if each.metric == "latency"], results, labels)


def _by_verdict(verdicts: list[str], shapes: bool = True) -> Spec:
    present = [name for name in _VERDICTS if name in verdicts]
    return {
        channel: {
            "field": "verdict",
            "title": None,
            "scale": {"domain": present, "range": [_VERDICTS[v][at] for v in present]},
        }
        for at, channel in enumerate(("color", "shape")[: 1 + shapes])
    }


def _forest(comparisons: list[Comparison], results: dict[str, Result], labels: Labels) -> Chart:
    largest = sorted(
        comparisons, key=lambda each: (each.verdict not in ("faster", "slower"), -abs(math.log(each.ratio)))
    )
    kept = {id(each) for each in largest[:MOST_ROWS]}
    shown, margin = [each for each in comparisons if id(each) in kept], comparisons[0].margin or 0.0
    changes, wrong = {each.change for each in shown}, {each.candidate for each in comparisons if each.correct == "no"}

    def words(each: Comparison) -> str:
        change = each.change if len(changes) > 1 or len(shown) == 1 else ""
        phase = each.metric.replace("_", " ") * (each.metric != "latency")
        named = (labels.case_words(results[each.baseline]), change, phase, "(wrong)" * (each.candidate in wrong))
        return " ".join(filter(None, named)) or "latency"

    # One wide interval must not squeeze the others.
    least = max(min(each.low or each.ratio for each in shown), min(1, *(each.ratio for each in shown)) / 2)
    most = min(max(each.high or each.ratio for each in shown), max(1, *(each.ratio for each in shown)) * 2)
    domain = [min(least, max(0.5, 1 - margin)) / 1.02, max(most, 1 + margin) * 1.02]
    rows = [
        {"label": label, "ratio": each.ratio, "low": each.low, "high": each.high,
         "verdict": "wrong" if each.candidate in wrong else each.verdict,
         "told": f"{words(each)}: {each.sentence or each.verdict}{', but wrong' * (each.candidate in wrong)}"}
        for each, label in zip(shown, short(map(words, shown)))
    ]  # fmt: skip
    ticks = (
        {"values": [t for t in _TICKS if domain[0] <= t <= domain[1]]}
        if domain[1] > 2.5 * domain[0]
        else {"tickCount": 5}
    )
    scale = {"type": "log" if "values" in ticks else "linear", "domain": domain, "clamp": True, "nice": False}
    x = {
        "type": "quantitative",
        "title": "time, as a ratio to the baseline's",
        "scale": scale,
        "axis": {"format": "~r", **ticks},
    }
    verdicts = _by_verdict([str(row["verdict"]) for row in rows])
    band = [{"low": max(1 - margin, domain[0]), "high": 1 + margin, "one": 1}]
    spec = drawn(
        rows,
        layer("rect", {"x": {**x, "field": "low"}, "x2": {"field": "high"}}, band, color=GREY, opacity=0.25),
        layer("rule", {"x": {**x, "field": "one"}}, band, opacity=0.6),
        layer(
            "rule",
            {"x": {**x, "field": "low"}, "x2": {"field": "high"}, "y": named_rows(), "color": verdicts["color"]},
            size=2,
        ),
        layer(
            "point",
            {"x": {**x, "field": "ratio"}, "y": named_rows(), **verdicts, **TOLD},
            filled=True,
            size=80,
            opacity=1,
        ),
        height=max(44, (ROW + 3) * len(rows)),
        width=270,
    )
    note = f"Left of 1 is faster. A bar is the interval, and the band the margin of {percent(margin)}."
    return Chart("ratios", "Is it faster?", spec, note + left_out(len(shown), len(comparisons), "clearest"))


def _waterfall(
    changes: list[Comparison], rows_of: dict[str | None, list[Result]], results: dict[str, Result], words: str
) -> Chart:
    sides = (rows_of[results[name].parent] for name in (changes[0].baseline, changes[0].candidate))
    forward = ([row for row in own if row.case.get("direction") != "backward"] for own in sides)
    every = [(label_of(results[each.baseline]), each.difference or 0.0, str(each.verdict)) for each in changes]
    every += [(label_of(row), seconds, _ONE_SIDED) for row, seconds in unpaired_rows(changes, *forward)]
    every.sort(key=lambda step: -abs(step[1]))
    steps = every[:_MOST_STEPS]
    if rest := every[_MOST_STEPS:]:
        verdicts = {verdict for _, _, verdict in rest}
        verdict = verdicts.pop() if len(verdicts) == 1 else "inconclusive"
        steps.append((f"{len(rest)} other rows", sum(seconds for _, seconds, _ in rest), verdict))
    scale, unit = unit_for([sum(abs(seconds) for _, seconds, _ in steps)], "s")
    rows, reached = [], 0.0
    for label, (name, seconds, verdict) in zip(short(name for name, _, _ in steps), steps):
        told = f"{name}: {quantity(seconds, 's')}, {verdict}"
        rows.append(
            {
                "label": label,
                "from": reached / scale,
                "to": (reached + seconds) / scale,
                "verdict": verdict,
                "told": told,
            }
        )
        reached += seconds
    total = {"label": "all rows", "from": 0, "to": reached / scale, "told": f"all rows: {quantity(reached, 's')}"}
    place = {"x": axis("from", f"change in time ({unit})"), "x2": {"field": "to"}, "y": named_rows()}
    verdicts_seen = _by_verdict([verdict for _, _, verdict in steps])
    tips = {"x": axis("to", f"change in time ({unit})"), "y": named_rows(), **verdicts_seen}
    spec = drawn(
        rows,
        layer("bar", {**place, "color": verdicts_seen["color"], **TOLD}, opacity=0.7),
        layer("point", tips, filled=True, size=50, opacity=1),
        layer("bar", {**place, **TOLD}, [total], filled=False, color=GREY),
        height=ROW * (len(rows) + 1),
        width=270,
    )
    return Chart(
        "waterfall", f"What changed{words and ', at ' + words}", spec, "Each bar begins where the one above it ends."
    )


def _compiling(comparisons: list[Comparison], results: dict[str, Result], labels: Labels) -> Iterator[Chart]:
    def cost(result: Result) -> float:
        return sum(
            result.metrics[name].value or 0.0 for name in ("lower", "compile", "first_call") if name in result.metrics
        )

    compiled = [(each, results[each.candidate]) for each in comparisons if "compile" in results[each.candidate].metrics]
    rows = [
        {"cost": cost(result), "gain": 1 / each.ratio, "series": each.change or "candidate",
         "told": f"{labels.words(result)}: {quantity(cost(result), 's')}, {each.sentence}"}
        for each, result in compiled[:200]
        if cost(result) and result.metrics["compile"].value
    ]  # fmt: skip
    if rows:
        x = axis("cost", "compiling and the first call (s)", [float(row["cost"]) for row in rows])  # type: ignore[arg-type]
        y = axis("gain", "speed-up over the baseline (times)")
        points = {"x": x, "y": y, **series((str(row["series"]) for row in rows), "shape"), **TOLD}
        even = layer("rule", {"y": y}, [{"gain": 1}], strokeDash=[4, 3])
        spec = drawn(rows, even, layer("point", points, filled=True, size=80, opacity=1))
        yield Chart(
            "compile", "What compiling costs and gains", spec, "Points above the dashed line are faster once warm."
        )
