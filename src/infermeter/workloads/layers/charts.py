"""Where a model's time goes, how that moves with the batch, and what bounds each piece of work."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from infermeter.core.spec.record import Record, Result, rows_by_parent
from infermeter.core.text.digits import quantity, rough_percent
from infermeter.report.charts.chart import (
    BLUE,
    GREY,
    MOST_ROWS,
    ROW,
    TOLD,
    WIDTH,
    Chart,
    axis,
    drawn,
    layer,
    left_out,
    named_rows,
    series,
    short,
)  # fmt: skip
from infermeter.report.columns import NONE
from infermeter.report.labels import Labels
from infermeter.workloads.layers.folding import Branch, Fold, as_tree, folded, label_of, seconds_of

_ICICLE_HEIGHT, _DEEPEST = 280, 4


def charts(record: Record, labels: Labels) -> Iterator[Chart]:
    rows_of = {
        parent: [row for row in rows if row.case.get("direction") != "backward" and seconds_of(row) > 0]
        for parent, rows in rows_by_parent(record).items()
    }
    wholes = [each for each in record.results if rows_of.get(each.id)]
    if wholes:
        first = wholes[0]
        yield _icicle(rows_of[first.id], labels.words(first))
        alike = (each for each in wholes if labels.words(each, "batch") == labels.words(first, "batch"))
        sweep = {each.case["batch"]: rows_of[each.id] for each in alike if type(each.case.get("batch")) is int}
        yield from [_heat_map(sweep)] if len(sweep) > 1 else []
    # The ceilings are those of one dtype on one device.
    owners = [each for each in record.results if isinstance((each.setup or {}).get("ceilings"), dict)]
    same = [each for each in owners if (each.setup or {})["ceilings"] == (owners[0].setup or {})["ceilings"]]
    if same:
        yield from _roofline(
            [row for each in same for row in rows_of.get(each.id, [each])], (same[0].setup or {})["ceilings"]
        )


def _icicle(rows: list[Result], words: str) -> Chart:
    total, cells = sum(map(seconds_of, rows)), list[dict[str, Any]]()
    lines = as_tree(folded(rows) if len(rows) > MOST_ROWS else [Fold([row]) for row in rows])
    depth = min(_DEEPEST, 1 + max(level for level, _ in lines))

    def add(branch: Branch, level: int, start: float) -> None:
        while len(branch.branches) == 1:
            only = branch.branches[0]
            branch = Branch(f"{branch.name}.{only.name}", only.fold, only.branches)
        share, is_last = 100 * branch.seconds / total, not branch.branches or level + 1 == depth
        room = int(((depth - level) if is_last else 1) * (WIDTH + 40) / depth / 6) - 6
        name = branch.name if len(branch.name) <= room else f"…{branch.name[1 - room :]}"
        cells.append({
            "from": start, "to": start + share, "middle": start + share / 2,
            "left": level, "right": depth if is_last else level + 1,
            "label": f"{name}  {rough_percent(share / 100)}" if share * _ICICLE_HEIGHT > 1200 else "",
            "is_layer": bool(branch.fold and branch.fold.rows[0].kind == "layer"),
            "told": f"{branch.name}: {quantity(branch.seconds, 's')}, {rough_percent(share / 100)}",
        })  # fmt: skip
        for each in () if is_last else branch.branches:
            add(each, level + 1, start)
            start += 100 * each.seconds / total

    start = 0.0
    for branch in (branch for level, branch in lines if not level):
        add(branch, 0, start)
        start += 100 * branch.seconds / total
    y = {**axis("from", "share of the time (%)"), "scale": {"domain": [0, 100], "reverse": True}}
    y["axis"] = {**y["axis"], "grid": False}
    x = {"field": "left", "type": "quantitative", "axis": None, "scale": {"domain": [0, depth]}}
    kinds = {
        "field": "is_layer",
        "type": "nominal",
        "legend": None,
        "scale": {"domain": [True, False], "range": [BLUE, GREY]},
    }
    place = {"x": x, "x2": {"field": "right"}, "y": y, "y2": {"field": "to"}, "color": kinds, **TOLD}
    spec = drawn(
        [cell for cell in cells if cell["to"] - cell["from"] > 0.05],
        layer("rect", place, fillOpacity=0.35, stroke=GREY, strokeWidth=0.7),
        layer(
            "text", {"x": x, "y": {**y, "field": "middle"}, "text": {"field": "label"}}, align="left", dx=4, fontSize=11
        ),
        height=_ICICLE_HEIGHT,
        width=WIDTH + 40,
    )
    return Chart(
        "icicle",
        f"Where the time goes{words and ', at ' + words}",
        spec,
        "In the order of running, from the top.",
    )


def _heat_map(sweep: dict[int, list[Result]]) -> Chart:
    batches = sorted(sweep)[:16]
    seconds = {batch: {label_of(row): seconds_of(row) for row in sweep[batch]} for batch in batches}
    every = folded(sweep[batches[0]], by_time=False)
    largest = {id(fold) for fold in sorted(every, key=lambda fold: -fold.seconds)[: MOST_ROWS - 6]}
    folds = [fold for fold in every if id(fold) in largest]
    rows = []
    for label, fold in zip(short(fold.label for fold in folds), folds):
        for batch in batches:
            spent = sum(seconds[batch].get(label_of(row), 0.0) for row in fold.rows)
            share = 100 * spent / sum(seconds[batch].values())
            told = f"{fold.label} at batch {batch}: {quantity(spent, 's')}"
            rows.append(
                {"label": label, "batch": batch, "share": share, "text": f"{share:.{share < 9.95:d}f}", "told": told}
            )
    place = {
        "x": {"field": "batch", "type": "ordinal", "title": "batch (samples)", "axis": {"labelAngle": 0}},
        "y": named_rows(),
    }
    shade = {"field": "share", "type": "quantitative", "legend": None, "scale": {"range": [0.04, 0.7], "zero": True}}
    spec = drawn(
        rows,
        layer("rect", {**place, "opacity": shade, **TOLD}, color=BLUE),
        layer("text", {**place, "text": {"field": "text"}}, fontSize=10),
        height=(ROW + 2) * len(folds),
        width=max(160, 30 * len(batches)),
    )
    note = "Each layer's share of the time at that batch, in percent." + left_out(len(folds), len(every), "largest")
    return Chart("heat-map", "Layers by batch", spec, note)


def _roofline(pieces: list[Result], ceilings: dict[str, Any]) -> Iterator[Chart]:
    rows: list[dict[str, Any]] = []
    for each in pieces[:600]:
        flops, moved, rate = (each.metrics.get(name, NONE).value or 0 for name in ("flops", "bytes_moved", "flop_rate"))
        if flops > 0 and moved > 0 and rate > 0:
            bound, told = str((each.setup or {}).get("bound")), f"{each.name}: {quantity(rate, 'FLOP/s')}"
            rows.append({"intensity": flops / moved, "rate": rate / 1e9, "series": f"bound by {bound}", "told": told})
    try:
        peak, rates = float(ceilings["compute"]) / 1e9, [float(rate) / 1e9 for _, rate in ceilings["bandwidth"]]
        ridges = {"from memory": peak / rates[-1], "from cache": peak / max(rates)}
    except (LookupError, TypeError, ValueError, ZeroDivisionError):  # another writer's are not in this form
        return
    if not rows:
        return
    ends = [
        min(*ridges.values(), *(r["intensity"] for r in rows)) / 5,
        max(*ridges.values(), *(r["intensity"] for r in rows)) * 5,
    ]
    roofs = [
        {"intensity": at, "rate": peak * min(1.0, at / ridge), "roof": name}
        for name, ridge in ridges.items()
        for at in (ends[0], ridge, ends[1])
    ]
    speeds = [row["rate"] for row in (*rows, *roofs)]
    place = {
        "x": axis("intensity", "arithmetic intensity (FLOP/B)", ends),
        "y": axis("rate", "rate (GFLOP/s)", [*speeds, peak / 21]),
    }
    dashes = {"strokeDash": {"field": "roof", "type": "nominal", "title": None}}
    spec = drawn(
        rows,
        layer("line", {**place, **dashes}, roofs, color=GREY, strokeWidth=1.5),
        layer(
            "point",
            {**place, **series((row["series"] for row in rows), "shape"), **TOLD},
            filled=True,
            size=45,
            opacity=0.8,
        ),
    )
    yield Chart(
        "roofline",
        "Against this machine's ceilings",
        spec,
        "Only work with matrix products or convolutions has a point.",
    )
