"""The tables of results: each workload's main tables, and those of set-up, memory and energy that all share."""

from __future__ import annotations

from infermeter.core.analysis.summary import BestBatch, achieved_rate, best_batches
from infermeter.core.spec import registry
from infermeter.core.spec.load import searched_load_option
from infermeter.core.spec.metrics import TRAINING
from infermeter.core.spec.record import Record, Result
from infermeter.report.columns import (
    TOO_FEW_SAMPLES_MARK,
    Column,
    Columns,
    format_metric,
    has_uneven_calls,
    has_useless_interval,
    metric_column,
    percentile_column,
    rate_column,
    share_column,
)
from infermeter.report.labels import Labels
from infermeter.report.page import Line, Section, Table, Tone, plain_tones
from infermeter.report.workload import WorkloadReport, report_for, workload_reports
from infermeter.search.capacity.report import limit_columns

_JOULES_PER_KWH = 3.6e6
#: With more sweeps than this, their best batches get a table in place of a sentence each.
_MAX_BEST_BATCH_SENTENCES = 3
_MAX_LISTED_RIVALS = 20


def _part_columns() -> Columns:
    """Return the columns for the parts of a call or a training step, and for each metric that declares a column."""
    columns = {"step": metric_column("step"), "step p90": percentile_column("step", "p90")}
    for name in TRAINING:
        label = registry.metric(name).label
        columns[label] = metric_column(name)
        columns[f"{label}/s"] = rate_column(f"{name}_throughput", "samples/s")
    for name, kind in registry.metrics().items():
        if kind.column:
            columns[kind.label] = metric_column(name) if kind.unit else share_column(name)
    return columns


def _warmup_cell(result: Result) -> str:
    """Return the time that a result spent warming up. It is left out for operators."""
    return "" if result.kind == "operator" else format_metric(result.metrics.get("warmup"))


_SETUP_COLUMNS: Columns = {
    **{name: metric_column(name) for name in ("import", "load", "export", "quantize", "lower", "compile")},
    "first call": metric_column("first_call"),
    "warm-up": _warmup_cell,
    "inputs in": metric_column("input_transfer"),
    "outputs out": metric_column("output_transfer"),
    "weights": metric_column("weight_memory"),
    "rest": metric_column("rest_memory"),
}
_DEVICE_MEMORY_COLUMNS: Columns = {
    "GPU allocated": metric_column("peak_device_memory"),
    **{name: metric_column(f"{name}_device_memory") for name in ("reserved", "process", "whole")},
}
_ENERGY_COLUMNS: Columns = {
    "energy": metric_column("energy"),
    "a token": metric_column("token_energy"),
    **{part.upper(): metric_column(f"{part}_energy") for part in ("cpu", "ram", "gpu")},
    "samples/kWh": rate_column("efficiency", "samples/J", scale=_JOULES_PER_KWH),
    "calls/kWh": rate_column("efficiency", "calls/J", scale=_JOULES_PER_KWH),
}
_SHARED_TABLES = (_part_columns(), _SETUP_COLUMNS, _DEVICE_MEMORY_COLUMNS, _ENERGY_COLUMNS)


class _TableBuilder:
    """Builds tables from the results of one record, without the columns and rows that would be empty."""

    def __init__(self, record: Record, labels: Labels) -> None:
        self._labels = labels
        # Results that have the same figures fill the same columns, so one of each shows which columns stay empty.
        self._examples = list({_figures_present(result): result for result in record.results}.values())

    def build(self, results: list[Result], columns: Columns) -> Section:
        """Return a section that holds one table of these results, or nothing if the table would be empty."""
        if len(results) == 1 and results[0].error:  # The line on its failure says it all.
            return []
        columns = {header: column for header, column in columns.items() if any(map(column, self._examples))}
        rows = []
        tones: list[Tone] = []
        for result in results:
            cells = [column(result) for column in columns.values()]
            if any(cells):
                rows.append([*self._labels.cells(result), *cells])
                tones.append("bad" if result.status == "failed" else "")
        if not rows:
            return []
        keys = self._labels.header
        return [Table([*keys, *columns], rows, tones, keys=len(keys), prose=("parameters",)).without_empty_columns()]


def _figures_present(result: Result) -> tuple[object, ...]:
    """Return a key that is equal for results which fill the same columns: which figures they have, not the values."""
    metrics = []
    for name, metric in result.metrics.items():
        statistics = (metric.value, metric.low, metric.mean, metric.p90, metric.p99, metric.count)
        metrics.append((name, metric.unit, *map(bool, statistics), len(metric.by_position or ())))
    limit_names = (result.setup or {}).get("limits", ())
    return (result.status, result.kind, *limit_names, bool(result.source), has_uneven_calls(result), *metrics)


def first_screen_result_sections(record: Record, labels: Labels) -> list[Section]:
    """Return one table for each workload's results, and one of energy.

    Another tool's results keep all their tables, as any of them may hold the main figure.
    """
    if any(result.source for result in record.results):
        return detailed_result_sections(record, labels)
    builder = _TableBuilder(record, labels)
    tables = []
    for report, results in _results_by_report(record).items():
        columns = {**report.first_screen_columns(), **limit_columns(results)}
        tables.append(builder.build(results, {header: _hide_doubtful(column) for header, column in columns.items()}))
    energy = [*builder.build(record.results, _ENERGY_COLUMNS), *_energy_legend(record.results)]
    return [*_with_best_batches_and_legends(tables, record, labels), energy]


def detailed_result_sections(record: Record, labels: Labels) -> list[Section]:
    """Return all the tables of each workload's results, then those that all workloads share, and a legend."""
    builder = _TableBuilder(record, labels)
    tables = []
    for report, results in _results_by_report(record).items():
        main_columns, *other_tables = report.tables()
        tables.append(builder.build(results, {**main_columns, **limit_columns(results)}))
        tables += [builder.build(results, columns) for columns in other_tables]
    workload_sections = _with_best_batches_and_legends(tables, record, labels)
    if workload_sections[0] and any(comparison.method != "saved" for comparison in record.comparisons):
        workload_sections[0].append(Line("These times are each side's own, and are not paired.", "aside"))
    shared_sections = [section for columns in _SHARED_TABLES if (section := builder.build(record.results, columns))]

    legend: Section = []
    if any(metric.cached for result in record.results for metric in result.metrics.values()):
        legend.append(Line("(c) served by a cache.", "aside"))
    legend += _energy_legend(record.results)
    if any(map(_has_doubtful_cell, workload_sections + shared_sections)):
        legend.append(Line("? marks a percentile with too few samples.", "aside"))
    if not shared_sections:
        return [*workload_sections, legend]
    shared_sections[-1] += legend
    return workload_sections + shared_sections


def _results_by_report(record: Record) -> dict[WorkloadReport, list[Result]]:
    """Group the results by the report whose tables show them, in page order. Reports without any are left out."""
    grouped: dict[WorkloadReport, list[Result]] = {report: [] for report in workload_reports()}
    for result in record.results:
        if not searched_load_option(result.case):  # A search for capacity has a table of its own.
            grouped[report_for(result)].append(result)
    return {report: results for report, results in grouped.items() if results}


def _hide_doubtful(column: Column) -> Column:
    """Return a column like the given one, but with empty cells in place of percentiles that have too few samples."""

    def cell(result: Result) -> str:
        text = column(result)
        return "" if text.endswith(TOO_FEW_SAMPLES_MARK) else text

    return cell


def _has_doubtful_cell(section: Section) -> bool:
    """Return whether any table of a section has a cell that is marked as having too few samples."""
    tables = [part for part in section if isinstance(part, Table)]
    return any(cell.endswith(TOO_FEW_SAMPLES_MARK) for table in tables for row in table.rows for cell in row)


def _with_best_batches_and_legends(tables: list[Section], record: Record, labels: Labels) -> list[Section]:
    """Return the tables that are not empty, with each sweep's best batch and the workloads' legends under the first.

    Where there are many sweeps, their best batches come last, in a table of their own.
    """
    sections = [table for table in tables if table] or [[]]
    bests = best_batches(record)
    if len(bests) <= _MAX_BEST_BATCH_SENTENCES:
        sections[0] += [_best_batch_line(best, labels) for best in bests]
    else:
        sections.append(_best_batch_table(bests, labels))
    for report in workload_reports():
        sections[0] += report.legend(record.results)
    return sections


def _best_batch_line(best: BestBatch, labels: Labels) -> Line:
    """Return the sentence that names a sweep's best batch, or the batches that are tied."""
    subject = best.metric.replace("_", " ")
    if sweep_name := labels.full_name(best.result, "batch"):
        subject += f" for {sweep_name}"
    batch = best.result.case["batch"]
    if best.rivals and has_useless_interval(best.result.metrics[best.metric]):
        return Line(f"Too few rounds to say which batch is the best in {subject}.")
    if best.rivals:
        return Line(f"No batch is surely the best in {subject}: {batch} is tied with {_list_rivals(best)}.")
    return Line(f"Best {subject}: batch {batch}, {format_metric(achieved_rate(best.result, best.metric))}.")


def _best_batch_table(bests: list[BestBatch], labels: Labels) -> Section:
    """Return a titled table with a row for the best batch of each sweep."""
    rows = [
        [*labels.cells(best.result), format_metric(achieved_rate(best.result, best.metric)), _list_rivals(best)]
        for best in bests
    ]
    table = Table([*labels.header, "throughput", "may be as good"], rows, plain_tones(rows), keys=len(labels.header))
    return [Line("The best batch of each sweep", "title"), table.without_empty_columns()]


def _list_rivals(best: BestBatch) -> str:
    """List the batch sizes that may be as good as the best one, with an ellipsis if there are too many."""
    listed = ", ".join(map(str, best.rivals[:_MAX_LISTED_RIVALS]))
    return f"{listed}, ..." if len(best.rivals) > _MAX_LISTED_RIVALS else listed


def _energy_legend(results: list[Result]) -> list[Line]:
    """Return the distinct notes on where the results' energy figures come from, or on why there are none."""
    notes = []
    for result in results:
        for name, metric in result.metrics.items():
            if name == "energy" and metric.basis:
                notes.append(f"Energy a call is {metric.basis}, from {metric.source}.")
            elif name == "efficiency" and metric.reason:
                notes.append(f"Energy is unavailable: {metric.reason}.")
    return [Line(note, "aside") for note in dict.fromkeys(notes)]
