"""Google Benchmark's JSON. The rows of one name, repetitions and aggregates, are one result."""

from __future__ import annotations

import re
from typing import Any

from infermeter.core.spec.record import Error, Finding
from infermeter.formats.reading.cases import Fields
from infermeter.formats.reading.figures import if_single, timing
from infermeter.formats.reading.imported import Imported, as_list, as_object, blocks, failure, known, machine, moment

FORMAT = "google-benchmark"
_SECONDS = {"ns": 1e-9, "us": 1e-6, "ms": 1e-3, "s": 1.0}
_AGGREGATES = {"mean": "mean", "median": "p50", "stddev": "stdev"}
_INSTANCE = ("threads", "family_index", "per_family_instance_index")
# Old files tell an aggregate only by its name.
_SUFFIX = re.compile(r"_(mean|median|stddev|cv|BigO|RMS)$")


def read_json(value: dict[str, Any], into: Imported) -> bool:
    rows = list(map(as_object, as_list(value.get("benchmarks"))))
    if not ("context" in value or any("real_time" in row for row in rows)) or "benchmarks" not in value:
        return False
    context = as_object(value.get("context"))
    into.run(FORMAT, {**context, **machine(None, context.get("num_cpus"))}, started=moment(context.get("date")))
    for name, own in _benchmarks(rows):
        _add(name, own, into)
    return True


def _benchmarks(rows: list[dict[str, Any]]) -> list[tuple[str, list[dict[str, Any]]]]:
    """The rows of each. Two benchmarks can have one name, and then their repetitions must not be pooled."""
    found: list[tuple[str, list[dict[str, Any]]]] = []
    latest: dict[str, list[dict[str, Any]]] = {}
    for row in rows:
        name = str(row.get("run_name") or _SUFFIX.sub("", str(row.get("name"))))
        key = repr([name, *(row.get(each) for each in _INSTANCE)])
        if key not in latest or (not _aggregate(row) and _begins_another(row, latest[key][-1])):
            latest[key] = []
            found.append((name, latest[key]))
        latest[key].append(row)
    return found


def _begins_another(row: dict[str, Any], last: dict[str, Any]) -> bool:
    if "repetition_index" in row:
        return bool(row["repetition_index"] == 0)
    return row.get("label") != last.get("label")


def _aggregate(row: dict[str, Any]) -> str | None:
    found = _SUFFIX.search(str(row.get("name"))) if row.get("run_type") != "iteration" else None
    return str(row["aggregate_name"]) if row.get("aggregate_name") else found and found[1]


def _add(name: str, rows: list[dict[str, Any]], into: Imported) -> None:
    case, fields = {"operator": name}, Fields(labels={key: rows[0].get(key) for key in ("label", *_INSTANCE)})
    if fault := next((row for row in rows if row.get("error_occurred")), None):
        into.add("operator", name, case, rows, fields, error=failure(str(fault.get("error_message"))))
        return
    skip = next((str(row.get("skip_message")) for row in rows if row.get("skipped")), None)
    if skip or all(_aggregate(row) in ("BigO", "RMS") for row in rows):
        error = Error("unsupported", skip or "It is a fit of complexity, and has no time.")
        into.add("operator", name, case, rows, fields, status="skipped", error=error)
        return

    def seconds(row: dict[str, Any], key: str) -> float | None:
        unit = str(row.get("time_unit", "ns"))
        if unit not in _SECONDS:
            into.warn("not_a_number", f"{name} is in {unit[:20]!r}, which is no unit of time, and was left out.")
        return into.number(row.get(key), key, _SECONDS[unit]) if unit in _SECONDS else None

    findings, metrics, samples = list[Finding](), {}, {}
    for key, ours in (("real_time", "latency"), ("cpu_time", "cpu_time")):
        samples[ours] = into.samples([each for row in rows if not _aggregate(row) and (each := seconds(row, key))])
        stated = {
            _AGGREGATES[kind]: seconds(row, key) for row in rows if (kind := _aggregate(row) or "") in _AGGREGATES
        }
        count = None if samples[ours] else rows[0].get("repetitions") or None
        metrics[ours] = timing(into, findings, key, 1.0, samples[ours], count=count, **stated)
    for key, ours, unit in (("bytes_per_second", "bandwidth", "B/s"), ("items_per_second", "throughput", "items/s")):
        metrics[ours] = into.metric(rows[0].get(key), unit, what=key)
    findings += if_single(metrics["latency"])
    into.add(
        "operator",
        name,
        case,
        rows,
        fields,
        metrics=known(metrics),
        findings=findings,
        samples=blocks(samples["latency"]),
    )
