"""Where a model's time goes, and which layer changed."""

from __future__ import annotations

from infermeter.core.analysis.verdicts import estimate_of, sentence, unpaired_rows
from infermeter.core.spec.case import DTYPES
from infermeter.core.spec.record import Comparison, Record, Result, rows_by_parent
from infermeter.core.spec.settings import View
from infermeter.core.text.digits import quantity, rough_percent, setting
from infermeter.report.columns import NONE, bound, figure, metric, percentile, spread
from infermeter.report.labels import Labels
from infermeter.report.page import Line, Section, Table, Tone
from infermeter.workloads.layers.folding import Branch, Fold, as_tree, by_type, folded, label_of, seconds_of, type_of

_BAR = 12
_MOST_CHANGES = 15
_DIRECTIONS = {"forward": "", "backward": ", backward", "both": ", forward and backward"}
_METHODS = {"profiler": ", by the profiler", "counters": ", by the counters", "alone": ", each compiled alone"}
_ALIKE = 1.1
_DETAILS = {"p90": percentile("latency", "p90"), "p99": percentile("latency", "p99"), "bound, of ceiling": bound}


def folds_of(rows: list[Result], view: View, by_time: bool = True) -> list[Fold]:
    return by_type(rows) if view.by_type else [Fold([row]) for row in rows] if view.unfold else folded(rows, by_time)


def _each(fold: Fold) -> str:
    least, most = (way(map(seconds_of, fold.rows)) for way in (min, max))
    if most <= least * _ALIKE:
        return metric("latency")(fold.typical)
    return f"{quantity(least, 's', 2)} to {quantity(most, 's', 2)}"


def _tree(rows: list[Result], view: View) -> Table:
    lines, total = as_tree(folds_of(rows, view)), sum(map(seconds_of, rows)) or 1.0

    def cells_of(depth: int, branch: Branch) -> list[str]:
        fold, share = branch.fold, branch.seconds / total
        one = fold.typical if fold and not (view.by_type and fold.rows[1:]) else None
        return [
            "  " * depth + branch.name,
            f"{len(fold.rows)}" if fold and fold.rows[1:] else "",
            *((_each(fold), spread("latency")(one)) if fold and one else ("", "")),
            quantity(branch.seconds, "s") if branch.seconds else "-",
            rough_percent(share) if share else "",
            "#" * round(share * _BAR) if fold else "",
            *(column(one) if one else "" for column in _DETAILS.values()),
        ]

    cells = [cells_of(*each) for each in lines]
    members = {
        at: [cells_of(depth + 1, Branch(label_of(row), Fold([row]))) for row in branch.fold.rows]
        for at, (depth, branch) in enumerate(lines)
        if branch.fold and branch.fold.rows[1:]
    }
    tones: list[Tone] = ["" if branch.fold and branch.fold.rows[0].kind == "layer" else "aside" for _, branch in lines]
    header = ["layer", "count", "each", "+/-", "total", "share", "", *_DETAILS]
    levels = tuple(depth for depth, _ in lines)
    return Table(
        header, cells, tones, 1, ("layer", "bound, of ceiling"), levels=levels, folded=members
    ).without_empty_columns()


def _shape(row: Result, name: str) -> str:
    shapes = (row.setup or {}).get(name)
    if not isinstance(shapes, list) or not shapes or not isinstance(shapes[0], list):
        return ""
    return ("x".join(map(setting, shapes[0])) or "scalar") + (f" +{len(shapes) - 1}" if shapes[1:] else "")


def _sizes(rows: list[Result], view: View) -> Section:
    """Of one layer in each fold. The first tensor that goes in and that comes out is shown."""
    layers = folds_of([row for row in rows if row.kind == "layer"], view, by_time=False)
    counts = {"params": "parameters", "FLOPs": "flops", "moved": "bytes_moved", "output": "activation_bytes"}
    if view.by_type or not any(name in fold.typical.metrics for fold in layers for name in counts.values()):
        return []
    cells = []
    for fold in layers:
        row, calls = fold.typical, fold.typical.metrics.get("calls", NONE).value
        found = (row.metrics.get(name, NONE) for name in counts.values())
        amounts = [quantity(m.value, m.unit if m.unit == "B" else "count") if m.value else "" for m in found]
        shapes = [_shape(row, "input_shapes"), _shape(row, "output_shapes")]
        cells.append([fold.label, type_of(row), str(calls) if calls and calls > 1 else "", *shapes, *amounts])
    header = ["layer", "type", "calls", "in", "out", *counts]
    return [Table(header, cells, [""] * len(cells), 1, ("layer", "in", "out")).without_empty_columns()]


def _sum(whole: Result, rows: list[Result], direction: str) -> list[Line]:
    total, untouched = sum(map(seconds_of, rows)), whole.metrics.get("latency", NONE)
    told = f"The rows add up to {quantity(total, 's')}"
    if direction == "forward" and untouched.value and "layer_sum" in whole.metrics:
        told += f", and the untouched model takes {figure(untouched)} ({total / untouched.value - 1:+.1%}"
        means = whole.metrics["layer_sum"].mean  # unlike medians, they add up whatever the noise
        told += f"; by their means {means / untouched.mean - 1:+.1%})" if means and untouched.mean else ")"
    reasons = dict.fromkeys(
        row.metrics["latency"].reason
        for row in rows
        if row.kind == "layer" and not seconds_of(row) and "latency" in row.metrics
    )
    return [
        Line(f"{told}."),
        *(Line(f"- marks a layer without a time: {str(each).rstrip('.')}.", "aside") for each in reasons),
    ]


def ceilings_line(result: Result) -> list[Line]:
    try:
        found = (result.setup or {})["ceilings"]
        rates = [
            quantity(rate, "B/s", 2) for rate in (found["bandwidth"][-1][1], max(r for _, r in found["bandwidth"]))
        ]
        told = f"{quantity(found['compute'], 'FLOP/s', 2)}; {rates[0]} from memory, {rates[1]} from cache"
    except (LookupError, TypeError, ValueError):  # none was measured, or another writer's are not in this form
        return []
    dtype = found.get("dtype") or (result.case["dtype"] if result.case.get("dtype") in DTYPES else "float32")
    return [Line(f"Ceilings, as measured for {dtype}: {told}.", "aside")]


def layer_sections(record: Record, labels: Labels, view: View) -> list[Section]:
    """In a sweep, the sizes are given for the first case only, and so are the trees of a comparison's sides."""
    sections: list[Section] = []
    rows_of, first = rows_by_parent(record), True
    for whole in (result for result in record.results if result.id in rows_of):
        for direction, told in _DIRECTIONS.items():
            rows = [row for row in rows_of[whole.id] if row.case.get("direction", "forward") == direction]
            if not rows or (whole.case.get("direction") == "both" and direction != "both"):
                continue
            method = _METHODS.get(str((rows[0].setup or {}).get("method")), "")
            title = Line(f"Layers{(words := labels.words(whole)) and ' at ' + words}{told}{method}", "title")
            sections.append([title, _tree(rows, view), *_sum(whole, rows, direction)])
            if first and (sizes := _sizes(rows, view)):
                sections.append([*sizes, *ceilings_line(whole)])
            first = False
    return sections


def _change_table(changes: list[tuple[Comparison, Result, Result]]) -> Table:
    rows = []
    for each, base, other in changes:
        label = label_of(base) + (", backward" if base.case.get("direction") == "backward" else "")
        part = each.part_of_change
        moved = quantity(each.difference or 0.0, "s", 2)
        verdict = sentence(estimate_of(each), each.verdict, each.margin)
        cells = [figure(side.metrics.get("latency")) for side in (base, other)]
        rows.append(
            [label, *cells, moved if moved[0] == "-" else f"+{moved}", "" if part is None else f"{part:.0%}", verdict]
        )
    tones: list[Tone] = [{"faster": "good", "slower": "bad"}.get(each.verdict, "") for each, _, _ in changes]  # type: ignore[misc]
    return Table(["layer", "before", "after", "change", "part", "verdict"], rows, tones, 1, ("layer", "verdict"))


def _one_sided(rows: list[tuple[Result, float]]) -> list[Line]:
    lines = []
    for side, own in (("after", [each for each in rows if each[1] > 0]), ("before", [r for r in rows if r[1] < 0])):
        if own:
            names = ", ".join(dict.fromkeys(label_of(row) for row, _ in own[:3]))
            total = quantity(sum(abs(seconds) for _, seconds in own), "s", 2)
            lines.append(Line(f"Only {side}, with {total}: {names}{f' and {len(own) - 3} more' * (len(own) > 3)}."))
    return lines


def change_sections(record: Record, labels: Labels, view: View) -> list[Section]:
    results = {result.id: result for result in record.results}
    pairs: dict[tuple[str | None, str | None], list[tuple[Comparison, Result, Result]]] = {}
    for each in record.comparisons:
        base, other = results.get(each.baseline), results.get(each.candidate)
        if base and other and base.parent and each.metric == "latency":
            pairs.setdefault((base.parent, other.parent), []).append((each, base, other))
    sections: list[Section] = []
    rows_of = rows_by_parent(record)
    for (before, parent), changes in pairs.items():
        changes.sort(key=lambda change: -abs(change[0].difference or 0.0))
        moved = [change for change in changes if change[0].verdict in ("faster", "slower")]
        shown = changes if view.unfold else moved[:_MOST_CHANGES] or changes[:3]
        rest = [each.verdict for each, _, _ in changes if all(each is not other for other, _, _ in shown)]
        counts = ", ".join(f"{rest.count(verdict)} {verdict}" for verdict in dict.fromkeys(rest))
        words = labels.words(results[parent]) if parent in results else ""
        alone = _one_sided(unpaired_rows((each for each, _, _ in changes), rows_of[before], rows_of.get(parent, [])))
        count = f"{len(moved) or 'none'} of {len(changes)} {'shared ' * bool(alone)}rows"
        sections.append([
            Line(f"Which layer changed{words and ', at ' + words}: {count}", "title"),
            *alone,
            _change_table(shown),
            *([Line(f"The other rows: {counts}. --unfold lists them.", "aside")] if rest else []),
        ])  # fmt: skip
    return sections
