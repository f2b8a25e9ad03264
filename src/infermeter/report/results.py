"""The tables of results."""

from __future__ import annotations

from infermeter.core.analysis.summary import BestBatch, achieved, best_batches, what_is_timed
from infermeter.core.spec import registry
from infermeter.core.spec.load import searched
from infermeter.core.spec.metrics import MEAN, TRAINING
from infermeter.core.spec.record import Record, Result
from infermeter.report.columns import (
    Column,
    count,
    figure,
    metric,
    or_status,
    percentile,
    rate,
    share,
    spread,
)
from infermeter.report.labels import Labels
from infermeter.report.page import Line, Section, Table, Tone
from infermeter.search.capacity.report import QUEUE, limit_columns
from infermeter.workloads.generate.report import GENERATION, SERVING
from infermeter.workloads.op.report import OPERATORS, operator_legend

_JOULES_IN_KWH = 3.6e6
_MOST_SAID = 3
_MAIN = {
    "latency": or_status(metric("latency")),
    "+/-": spread("latency"),
    "mean": lambda result: figure(result.metrics.get(MEAN)) if _is_uneven(result) else "",
    "p90": percentile("latency", "p90"),
    "p99": percentile("latency", "p99"),
    "samples/s": rate("throughput", "samples/s"),
    "calls/s": rate("throughput", "calls/s"),
    "memory": metric("peak_memory"),
    "n": count("latency"),
}
_CALL = (_MAIN,)
#: What the one table of a brief page takes over from the later ones.
_BRIEFLY = {
    id(_CALL): {"GPU memory": metric("peak_device_memory")},
    id(GENERATION): {"memory": metric("peak_memory"), **dict.fromkeys(("+/-", "output tok/s", "n"), lambda _: "")},
    id(SERVING): {name: SERVING[1][name] for name in ("output tok/s", "requests/s", "goodput", "failed")},
    id(QUEUE): {name: QUEUE[1][name] for name in ("queueing", "service")},
}
_DETAILS = (
    {
        "step": metric("step"),
        "step p90": percentile("step", "p90"),
        **{
            header: column
            for name, word in ((name, registry.metric(name).label) for name in TRAINING)
            for header, column in ((word, metric(name)), (f"{word}/s", rate(f"{name}_throughput", "samples/s")))
        },
        **{
            kind.label: metric(name) if kind.unit else share(name)
            for name, kind in registry.metrics().items()
            if kind.column
        },
    },
    {
        **{name: metric(name) for name in ("import", "load", "export", "quantize", "lower", "compile")},
        "first call": metric("first_call"),
        "warm-up": lambda result: figure(result.metrics.get("warmup") if result.kind != "operator" else None),
        "inputs in": metric("input_transfer"),
        "outputs out": metric("output_transfer"),
        "weights": metric("weight_memory"),
        "rest": metric("rest_memory"),
    },
    {
        "GPU allocated": metric("peak_device_memory"),
        **{name: metric(f"{name}_device_memory") for name in ("reserved", "process", "whole")},
    },
    {
        "energy": metric("energy"),
        "a token": metric("token_energy"),
        **{part.upper(): metric(f"{part}_energy") for part in ("cpu", "ram", "gpu")},
        "samples/kWh": rate("efficiency", "samples/J", _JOULES_IN_KWH),
        "calls/kWh": rate("efficiency", "calls/J", _JOULES_IN_KWH),
    },
)


def _is_uneven(result: Result) -> bool:
    return any(finding.code == "uneven_calls" for finding in result.findings)


def _one_of_each(results: list[Result]) -> list[Result]:
    """Results that have the same figures fill the same columns, so these few show which columns stay empty."""

    def figures(result: Result) -> tuple[object, ...]:
        known = (
            (name, m.unit, *map(bool, (m.value, m.low, m.mean, m.p90, m.p99, m.count)), len(m.by_position or ()))
            for name, m in result.metrics.items()
        )
        return (
            result.status,
            result.kind,
            *(result.setup or {}).get("limits", ()),
            bool(result.source),
            _is_uneven(result),
            *known,
        )

    return list({figures(result): result for result in results}.values())


def _table(results: list[Result], kinds: list[Result], labels: Labels, columns: dict[str, Column]) -> Section:
    columns = {name: column for name, column in columns.items() if any(map(column, kinds))}
    if not columns:
        return []
    cells = [(result, [column(result) for column in columns.values()]) for result in results]
    filled = [(result, row) for result, row in cells if any(row)]
    if not filled or (len(results) == 1 and results[0].error):  # the line on its failure says it all
        return []
    rows = [[*labels.cells(result), *row] for result, row in filled]
    tones: list[Tone] = ["bad" if result.status == "failed" else "" for result, _ in filled]
    return [Table([*labels.header, *columns], rows, tones, len(labels.header), ("parameters",)).without_empty_columns()]


def _rivals(best: BestBatch) -> str:
    return ", ".join(map(str, best.rivals[:20])) + ", ..." * bool(best.rivals[20:])


def _best_line(best: BestBatch, labels: Labels) -> Line:
    among = labels.words(best.result, "batch")
    what = best.metric.replace("_", " ") + (among and f" for {among}")
    if best.rivals:
        return Line(f"No batch is surely the best in {what}: {best.result.case['batch']} is tied with {_rivals(best)}.")
    return Line(f"Best {what}: batch {best.result.case['batch']}, {figure(achieved(best.result, best.metric))}.")


def _best_table(bests: list[BestBatch], labels: Labels) -> Section:
    rows = [[*labels.cells(each.result), figure(achieved(each.result, each.metric)), _rivals(each)] for each in bests]
    table = Table([*labels.header, "throughput", "may be as good"], rows, [""] * len(rows), len(labels.header))
    return [Line("The best batch of each sweep", "title"), table.without_empty_columns()]


def _legend(results: list[Result]) -> list[Line]:
    metrics = [pair for result in results for pair in result.metrics.items()]
    notes = ["(c) served by a cache."] if any(each.cached for _, each in metrics) else []
    for name, each in metrics:
        if name == "energy" and each.basis:
            notes.append(f"Energy a call is {each.basis}, from {each.source}.")
        elif name == "efficiency" and each.reason:
            notes.append(f"Energy is unavailable: {each.reason}.")
    return [Line(note, "aside") for note in dict.fromkeys(notes)]


def _main_tables(result: Result) -> tuple[dict[str, Column], ...]:
    if result.kind == "operator":
        return OPERATORS
    timed = what_is_timed(result)
    if searched(result.case):
        return ()  # it has the table of capacities
    if timed == "request":
        return QUEUE
    return (
        SERVING
        if timed == "server"
        else GENERATION
        if timed == "generation" and "generate_arg" not in result.case
        else _CALL
    )


def _main(record: Record, labels: Labels, is_brief: bool) -> list[Section]:
    kinds, owners = _one_of_each(record.results), [_main_tables(each) for each in record.results]
    main = []
    for tables in (_CALL, GENERATION, SERVING, QUEUE, OPERATORS):
        own = [result for result, owner in zip(record.results, owners) if owner is tables]
        first = {**tables[0], **(_BRIEFLY.get(id(tables), {}) if is_brief else {}), **limit_columns(own)}
        shown = ({name: _supported(column) for name, column in first.items()},) if is_brief else (first, *tables[1:])
        main += [section for columns in shown if own and (section := _table(own, kinds, labels, columns))]
    bests = best_batches(record)
    said = [_best_line(each, labels) for each in bests] if len(bests) <= _MOST_SAID else []
    main[:1] = [[*(main[0] if main else ()), *said, *operator_legend(record.results)]]
    return main + ([_best_table(bests, labels)] if bests and not said else [])


def _supported(column: Column) -> Column:
    return lambda result: "" if (cell := column(result)).endswith("?") else cell


def main_sections(record: Record, labels: Labels) -> list[Section]:
    """One table for each kind of result. Another tool's results keep all theirs, as any may hold its main figure."""
    if any(each.source for each in record.results):
        return result_sections(record, labels)
    energy = _table(record.results, _one_of_each(record.results), labels, _DETAILS[-1])
    notes = [line for line in _legend(record.results) if line.text.startswith("Energy")]
    return [*_main(record, labels, True), [*energy, *notes]]


def result_sections(record: Record, labels: Labels) -> list[Section]:
    kinds = _one_of_each(record.results)
    details = [section for columns in _DETAILS if (section := _table(record.results, kinds, labels, columns))]
    main = _main(record, labels, False)
    tables = (part for section in (*main, *details) for part in section if isinstance(part, Table))
    doubted = any(cell.endswith("?") for table in tables for row in table.rows for cell in row)
    legend = [*_legend(record.results), *[Line("? marks a percentile with too few samples.", "aside")] * doubted]
    return [*main, *details[:-1], [*(details[-1] if details else ()), *legend]]
