"""How time grows with the batch, for each model and its layers."""

from __future__ import annotations

from statistics import median

from infermeter.core.spec.record import Record, rows_by_parent
from infermeter.core.spec.settings import View
from infermeter.core.text.digits import quantity, rough_percent
from infermeter.report.labels import Labels
from infermeter.report.page import Line, Section, Table
from infermeter.workloads.layers.folding import Fold, folded
from infermeter.workloads.layers.scaling import Scaling, scalings

_LEGEND = (
    "Below the batch size called the knee, most of the time is fixed overhead. "
    "Times are predicted only between batches that were measured within 25%."
)
_ERROR = "The error is the median one for a measured batch that was left out."
_NO_ERROR = "A third batch would show their error."


def _row(label: str, members: list[Scaling], batches: list[int]) -> list[str]:
    """A fold's times are those of one member, and its knee is the middle one of theirs."""
    knees = sorted(members, key=lambda each: each.knee or float("inf"))
    middle = knees[(len(knees) - 1) // 2]
    errors = [error for each in members for error in each.errors]
    guesses = ([guess for each in members if (guess := each.predict(batch))] for batch in batches)
    return [
        label,
        str(middle.knee or f">{middle.points[-1][0]}"),
        *(quantity(median(each), "s", 2) if each else "-" for each in guesses),
        rough_percent(median(errors)) if errors else "",
    ]


def scaling_sections(record: Record, labels: Labels, view: View) -> list[Section]:
    found, rows_of = scalings(record), rows_by_parent(record)
    of_row = {scaling.results[0].id: scaling for scaling in found}
    sections: list[Section] = []
    for whole in found:
        first = whole.results[0]
        if first.parent or not (first.id in rows_of or view.predict or len(whole.results) > 2):
            continue
        batches, direction = list(view.predict) or whole.between(), first.case.get("direction")
        layers = [
            r
            for r in rows_of.get(first.id, ())
            if r.id in of_row and r.kind == "layer" and r.case.get("direction") == direction
        ]
        folds = [Fold([row]) for row in layers] if view.unfold else folded(layers, by_time=False)
        rows = [_row(fold.label, [of_row[row.id] for row in fold.rows], batches) for fold in folds]
        rows.append(_row("(whole model)", [whole], batches))
        table = Table(["", "knee", *(f"at {batch}" for batch in batches), "error"], rows, [""] * len(rows), 1, ("",))
        among = labels.words(first, "batch")
        title = Line(f"Over the batch{among and ', for ' + among}", "title")
        legend = Line(f"{_LEGEND} {_ERROR if whole.errors else _NO_ERROR}", "aside")
        sections.append([title, table.without_empty_columns(), legend])
    return sections
