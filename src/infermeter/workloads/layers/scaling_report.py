"""Shows how time grows with the batch, for each model and its layers."""

from __future__ import annotations

import math
from statistics import median

from infermeter.core.spec.record import rows_by_parent
from infermeter.core.text.digits import quantity, rough_percent
from infermeter.report.page import Line, Section, Table, plain_tones
from infermeter.report.workload import ChapterData
from infermeter.workloads.layers.folding import Fold, fold_repeats
from infermeter.workloads.layers.scaling import Scaling, scalings

_LEGEND = (
    "Below the batch size called the knee, most of the time is fixed overhead. "
    "Times are predicted only between batches that were measured within 25%."
)
_ERROR_LEGEND = "The error is the median one for a measured batch that was left out."
_NO_ERROR_LEGEND = "A third batch would show their error."


def scaling_sections(data: ChapterData) -> list[Section]:
    """Return a section for each model's sweep over the batch that has layers or three batches, or under `--predict`."""
    all_scalings = scalings(data.record)
    rows_by_model = rows_by_parent(data.record)
    scaling_by_first_result = {scaling.results[0].id: scaling for scaling in all_scalings}
    sections = []
    for scaling in all_scalings:
        model = scaling.results[0]
        is_wanted = model.id in rows_by_model or data.view.predict or len(scaling.results) > 2
        if model.parent or not is_wanted:
            continue
        layers = [
            row
            for row in rows_by_model.get(model.id, ())
            if row.id in scaling_by_first_result
            and row.kind == "layer"
            and row.case.get("direction") == model.case.get("direction")
        ]
        folds = [Fold([row]) for row in layers] if data.view.unfold else fold_repeats(layers, by_time=False)
        batches = list(data.view.predict) or scaling.batches_to_predict()
        rows = [
            _scaling_row(fold.label, [scaling_by_first_result[row.id] for row in fold.rows], batches) for fold in folds
        ]
        rows.append(_scaling_row("(whole model)", [scaling], batches))
        sweep_name = data.labels.full_name(model, "batch")
        sections.append(_scaling_section(sweep_name, batches, rows, has_errors=bool(scaling.errors)))
    return sections


def _scaling_section(sweep_name: str, batches: list[int], rows: list[list[str]], has_errors: bool) -> Section:
    """Return one sweep's rows of predicted times as a table, with a title and a legend."""
    title = f"Over the batch, for {sweep_name}" if sweep_name else "Over the batch"
    header = ["", "knee", *(f"at {batch}" for batch in batches), "error"]
    table = Table(header, rows, plain_tones(rows), keys=1, prose=("",))
    legend = f"{_LEGEND} {_ERROR_LEGEND if has_errors else _NO_ERROR_LEGEND}"
    return [Line(title, "title"), table.without_empty_columns(), Line(legend, "aside")]


def _scaling_row(label: str, members: list[Scaling], batches: list[int]) -> list[str]:
    """Return the row of a model or of a fold of layers: its members' median knee, predicted times and error."""
    by_knee = sorted(members, key=lambda member: member.knee or math.inf)
    middle = by_knee[(len(by_knee) - 1) // 2]
    largest_batch, _ = middle.points[-1]
    cells = [label, str(middle.knee) if middle.knee else f">{largest_batch}"]
    for batch in batches:
        predictions = [seconds for member in members if (seconds := member.predict(batch))]
        cells.append(quantity(median(predictions), "s", 2) if predictions else "-")
    errors = [error for member in members for error in member.errors]
    cells.append(rough_percent(median(errors)) if errors else "")
    return cells
