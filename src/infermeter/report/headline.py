"""The answer in one sentence, where nothing is compared."""

from __future__ import annotations

from infermeter.core.analysis.summary import achieved, what_is_timed
from infermeter.core.spec.record import Metric, Result
from infermeter.core.text.digits import number, quantity, rough_percent
from infermeter.report.columns import NONE, figure
from infermeter.report.labels import Labels
from infermeter.report.page import Line, Section, Table
from infermeter.report.ranking import short_side
from infermeter.workloads.layers.folding import folded, seconds_of

_MOST_LAYERS = 8


def _with_interval(metric: Metric) -> str:
    if not (metric.low and metric.high) or metric.high > 100 * metric.low:
        return figure(metric)
    return f"{figure(metric)} ({quantity(metric.low, metric.unit)} to {quantity(metric.high, metric.unit)})"


def _span(results: list[Result], name: str) -> str:
    known = sorted(
        (found for each in results if (found := achieved(each, name)).value), key=lambda each: each.value or 0
    )
    if not known[1:]:
        return _with_interval(known[0]) if known and known[0].unit == "s" else figure(known[0]) if known else ""
    is_rate = known[0].unit not in ("s", "B")
    return f"{number(known[0].value or 0) if is_rate else figure(known[0])} to {figure(known[-1])}"


def headline(results: list[Result], labels: Labels) -> Line:
    working = [each for each in results if each.status == "ok"]
    if not working:
        return Line("Nothing could be measured." if results else "Nothing was measured.", "bad" if results else "title")
    over = f"Over {len(working)} cases, " if working[1:] else ""
    if not over and results[1:]:
        over = f"Only {short_side(labels.name(working[0])) or working[0].name} ran: "
    first, prefill, rate = (_span(working, name) for name in ("ttft", "prefill", "decode_throughput"))
    if first or prefill or rate:
        start = f"the first token comes after {first}" if first else prefill and f"the prompt takes {prefill}"
        told = ", and ".join(filter(None, [start, rate and f"it decodes at {rate}"]))
    elif latency := _span(working, "latency"):
        timed = {"server": "request"}.get(kind := what_is_timed(working[0]), kind)
        rate = _span(working, "throughput") if len({achieved(each, "throughput").unit for each in working}) == 1 else ""
        told = f"a {timed} takes {latency}" + (rate and f", for {rate}") * (working[0].kind != "operator")
    else:
        return Line(f"{len(working)} result{'s' * bool(working[1:])}, without a latency.", "title")
    return Line(f"{over}{told}." if over else f"{told[0].upper()}{told[1:]}.", "title")


def slowest_layers(whole: Result, rows: list[Result], labels: Labels, is_alone: bool) -> Section:
    """By their full paths. Repeated blocks count together."""
    forward = [each for each in rows if each.case.get("direction") != "backward" and seconds_of(each)]
    folds, total = sorted(folded(forward), key=lambda each: -each.seconds), sum(map(seconds_of, forward))
    if not (layers := [each for each in folds if each.rows[0].kind != "gap"]):
        return []
    first, where = layers[0], "" if is_alone else f"At {labels.words(whole)}, "
    what = f"the slowest layer is {first.label}:"
    if first.rows[1:]:
        what = f"the most time goes to the {len(first.rows)} layers {first.label}:"
    if first is not folds[0]:
        what = f"{rough_percent(folds[0].seconds / total)} of the call is spent outside any layer; {what}"
    untouched = whole.metrics.get("latency", NONE)
    told = f"{what} {quantity(first.seconds, 's')}, {rough_percent(first.seconds / total)} of the call"
    told += f", which takes {figure(untouched)}." if untouched.value else "."
    shown = folds[:_MOST_LAYERS]
    cells = [
        [
            each.label,
            str(len(each.rows)) * bool(each.rows[1:]),
            quantity(each.seconds, "s"),
            rough_percent(each.seconds / total),
        ]
        for each in shown
    ]
    if rest := folds[len(shown) :]:
        seconds = sum(each.seconds for each in rest)
        cells.append(
            [
                "(the others)",
                str(sum(len(each.rows) for each in rest)),
                quantity(seconds, "s"),
                rough_percent(seconds / total),
            ]
        )
    table = Table(["layer", "count", "time", "share"], cells, [""] * len(cells), 1, ("layer",))
    return [Line(f"{where}{told}" if where else told[0].upper() + told[1:], "title"), table.without_empty_columns()]
