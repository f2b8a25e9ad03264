"""Shows which layers became faster or slower between two sides."""

from __future__ import annotations

from collections import Counter

from infermeter.core.analysis.verdicts import unpaired_rows
from infermeter.core.spec.record import Comparison, Result, rows_by_parent
from infermeter.core.text.digits import quantity
from infermeter.report.columns import format_metric
from infermeter.report.comparisons import verdict_text
from infermeter.report.page import Line, Section, Table, Tone
from infermeter.report.phrases import MAX_NAMED, title_at
from infermeter.report.workload import ChapterData
from infermeter.workloads.layers.folding import is_backward, label_of, type_of

_MAX_CHANGED_ROWS = 15
#: Where no layer surely changed, the table shows this many of the largest differences.
_MAX_UNCHANGED_ROWS = 3
#: These verdicts count as a change, and are shown in these tones.
_CHANGE_TONES: dict[str, Tone] = {"faster": "good", "slower": "bad"}


def change_sections(data: ChapterData) -> list[Section]:
    """Return a section on the changed layers for each pair of models whose layers were compared."""
    results = {result.id: result for result in data.record.results}
    comparisons_by_models: dict[tuple[str, str | None], list[Comparison]] = {}
    for comparison in data.record.comparisons:
        baseline = results.get(comparison.baseline)
        candidate = results.get(comparison.candidate)
        if baseline and candidate and baseline.parent and comparison.metric == "latency":
            comparisons_by_models.setdefault((baseline.parent, candidate.parent), []).append(comparison)

    rows_by_model = rows_by_parent(data.record)
    sections = []
    for (baseline_id, candidate_id), comparisons in comparisons_by_models.items():
        comparisons.sort(key=lambda comparison: -abs(comparison.difference or 0.0))
        unpaired = unpaired_rows(comparisons, rows_by_model[baseline_id], rows_by_model.get(candidate_id, []))
        case_name = data.labels.full_name(results[candidate_id]) if candidate_id in results else ""
        sections.append(_change_section(case_name, comparisons, unpaired, results, data.view.unfold))
    return sections


def _change_section(
    case_name: str,
    comparisons: list[Comparison],
    unpaired: list[tuple[Result, float]],
    results: dict[str, Result],
    show_all: bool,
) -> Section:
    """Return the section for one pair of models, given their layers' comparisons with the largest difference first."""
    changed = [comparison for comparison in comparisons if comparison.verdict in _CHANGE_TONES]
    if show_all:
        shown = comparisons
    elif changed:
        shown = changed[:_MAX_CHANGED_ROWS]
    else:
        shown = comparisons[:_MAX_UNCHANGED_ROWS]
    one_sided_lines = _one_sided_lines(unpaired)
    noun = "shared rows" if one_sided_lines else "rows"
    title = f"{title_at('Which layer changed', case_name)}: {len(changed) or 'none'} of {len(comparisons)} {noun}"
    section: Section = [Line(title, "title"), *one_sided_lines, _change_table(shown, results)]

    shown_ids = set(map(id, shown))
    hidden_verdicts = Counter(comparison.verdict for comparison in comparisons if id(comparison) not in shown_ids)
    if hidden_verdicts:
        counts = ", ".join(f"{count} {verdict}" for verdict, count in hidden_verdicts.items())
        section.append(Line(f"The other rows: {counts}. --unfold lists them.", "aside"))
    return section


def _one_sided_lines(unpaired: list[tuple[Result, float]]) -> list[Line]:
    """Return a line on the rows that only the candidate has, and one on those that only the baseline has, if any.

    Each row comes with the seconds that it adds, which are negative for a row that the candidate lacks.
    """
    rows_by_side = {
        "after": [(row, seconds) for row, seconds in unpaired if seconds > 0],
        "before": [(row, seconds) for row, seconds in unpaired if seconds < 0],
    }
    lines = []
    for side, rows in rows_by_side.items():
        if not rows:
            continue
        names = ", ".join(dict.fromkeys(label_of(row) for row, _ in rows[:MAX_NAMED]))
        if len(rows) > MAX_NAMED:
            names += f" and {len(rows) - MAX_NAMED} more"
        total = quantity(sum(abs(seconds) for _, seconds in rows), "s", 2)
        lines.append(Line(f"Only {side}, with {total}: {names}."))
    return lines


def _row_name(row: Result) -> str:
    """Return a row's name in the table. A layer that is named by a bare number gets its type too."""
    name = label_of(row)
    layer_type = type_of(row)
    if name.isdigit() and layer_type:
        name += f" ({layer_type})"
    return f"{name}, backward" if is_backward(row) else name


def _change_table(comparisons: list[Comparison], results: dict[str, Result]) -> Table:
    """Return a table with each compared layer's two times, their difference, its part in the change and a verdict."""
    rows = []
    for comparison in comparisons:
        baseline = results[comparison.baseline]
        candidate = results[comparison.candidate]
        times = [format_metric(side.metrics.get("latency")) for side in (baseline, candidate)]
        difference = quantity(comparison.difference or 0.0, "s", 2)
        if not difference.startswith("-"):
            difference = f"+{difference}"
        part = "" if comparison.part_of_change is None else f"{comparison.part_of_change:.0%}"
        rows.append([_row_name(baseline), *times, difference, part, verdict_text(comparison)])
    tones = [_CHANGE_TONES.get(comparison.verdict, "") for comparison in comparisons]
    header = ["layer", "before", "after", "change", "share", "verdict"]
    return Table(header, rows, tones, keys=1, prose=("layer", "verdict"))
