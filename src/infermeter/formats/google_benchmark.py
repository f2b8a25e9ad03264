"""Reading Google Benchmark's JSON. All the rows of one benchmark, repetitions and aggregates, become one result."""

from __future__ import annotations

import re
from typing import Any

from infermeter.core.spec.record import Error, Finding, Metric
from infermeter.formats.reading.cases import ExtraFields
from infermeter.formats.reading.figures import single_sample_findings, timing_metric
from infermeter.formats.reading.importer import Importer
from infermeter.formats.reading.record_parts import build_environment, error_from_message, stated_metrics, timed_blocks
from infermeter.formats.reading.values import as_list, as_object, parse_timestamp

FORMAT = "google-benchmark"
_SECONDS_PER_UNIT = {"ns": 1e-9, "us": 1e-6, "ms": 1e-3, "s": 1.0}
_FIELD_BY_AGGREGATE = {"mean": "mean", "median": "p50", "stddev": "stdev"}
#: These keys distinguish benchmarks that have one name.
_INSTANCE_KEYS = ("threads", "family_index", "per_family_instance_index")
#: In an old file, only this suffix of a row's name shows that it is an aggregate.
_AGGREGATE_SUFFIX = re.compile(r"_(mean|median|stddev|cv|BigO|RMS)$")

_Row = dict[str, Any]


def read_json(value: dict[str, Any], importer: Importer) -> bool:
    """Import a JSON object if it is a file of Google Benchmark's, and return whether it was."""
    if "benchmarks" not in value:
        return False
    rows = list(map(as_object, as_list(value["benchmarks"])))
    if "context" not in value and not any("real_time" in row for row in rows):
        return False
    context = as_object(value.get("context"))
    environment = {**context, **build_environment(cores=context.get("num_cpus"))}
    importer.enter_run(FORMAT, environment, started=parse_timestamp(context.get("date")))
    for name, benchmark_rows in _group_rows(rows):
        _add_benchmark(name, benchmark_rows, importer)
    return True


def _group_rows(rows: list[_Row]) -> list[tuple[str, list[_Row]]]:
    """Return each benchmark's name and rows. Two can have one name, and then their repetitions must not be pooled."""
    benchmarks: list[tuple[str, list[_Row]]] = []
    latest_rows: dict[str, list[_Row]] = {}
    for row in rows:
        name = str(row.get("run_name") or _AGGREGATE_SUFFIX.sub("", str(row.get("name"))))
        instance = repr([name, *(row.get(key) for key in _INSTANCE_KEYS)])
        if instance not in latest_rows or _begins_new_benchmark(row, latest_rows[instance][-1]):
            latest_rows[instance] = []
            benchmarks.append((name, latest_rows[instance]))
        latest_rows[instance].append(row)
    return benchmarks


def _begins_new_benchmark(row: _Row, previous_row: _Row) -> bool:
    """Return whether a row is the first repetition of another benchmark than the previous row of the same name."""
    if _aggregate_name(row):
        return False
    if "repetition_index" in row:
        return bool(row["repetition_index"] == 0)
    return row.get("label") != previous_row.get("label")


def _aggregate_name(row: _Row) -> str | None:
    """Return which aggregate a row is, such as `mean`, or None if it is a repetition."""
    if row.get("aggregate_name"):
        return str(row["aggregate_name"])
    if row.get("run_type") == "iteration":
        return None
    suffix = _AGGREGATE_SUFFIX.search(str(row.get("name")))
    return suffix[1] if suffix else None


def _add_benchmark(name: str, rows: list[_Row], importer: Importer) -> None:
    """Add the result of one benchmark, which may have failed or been skipped."""
    case = {"operator": name}
    extra_fields = ExtraFields(labels={key: rows[0].get(key) for key in ("label", *_INSTANCE_KEYS)})
    if failed_row := next((row for row in rows if row.get("error_occurred")), None):
        error = error_from_message(str(failed_row.get("error_message")))
        importer.add_result("operator", name, case, rows, extra_fields, error=error)
        return
    skip_message = next((str(row.get("skip_message")) for row in rows if row.get("skipped")), None)
    if skip_message or all(_aggregate_name(row) in ("BigO", "RMS") for row in rows):
        error = Error("unsupported", skip_message or "It is a fit of complexity, and has no time.")
        importer.add_result("operator", name, case, rows, extra_fields, status="skipped", error=error)
        return
    findings: list[Finding] = []
    latency, samples = _timing(name, rows, "real_time", findings, importer)
    cpu_time, _ = _timing(name, rows, "cpu_time", findings, importer)
    metrics = {
        "latency": latency,
        "cpu_time": cpu_time,
        "bandwidth": importer.parse_metric(rows[0].get("bytes_per_second"), "B/s", label="bytes_per_second"),
        "throughput": importer.parse_metric(rows[0].get("items_per_second"), "items/s", label="items_per_second"),
    }
    importer.add_result(
        "operator",
        name,
        case,
        rows,
        extra_fields,
        metrics=stated_metrics(metrics),
        findings=findings + single_sample_findings(latency),
        samples=timed_blocks(samples),
    )


def _timing(
    name: str, rows: list[_Row], key: str, findings: list[Finding], importer: Importer
) -> tuple[Metric, list[float]]:
    """Return a benchmark's `real_time` or `cpu_time` as a metric and its samples. Append any doubts to `findings`."""
    repetitions = [_seconds(name, row, key, importer) for row in rows if not _aggregate_name(row)]
    samples = importer.parse_samples([seconds for seconds in repetitions if seconds])
    stated = {}
    for row in rows:
        if field := _FIELD_BY_AGGREGATE.get(_aggregate_name(row) or ""):
            stated[field] = _seconds(name, row, key, importer)
    count = None if samples else rows[0].get("repetitions") or None
    return timing_metric(importer, findings, key, 1.0, samples, count=count, **stated), samples


def _seconds(name: str, row: _Row, key: str, importer: Importer) -> float | None:
    """Return one of a row's times in seconds, or None if it is missing or has an unknown unit."""
    unit = str(row.get("time_unit", "ns"))
    if unit not in _SECONDS_PER_UNIT:
        importer.warn("not_a_number", f"{name} is in {unit[:20]!r}, which is no unit of time, and was left out.")
        return None
    return importer.parse_number(row.get(key), key, _SECONDS_PER_UNIT[unit])
