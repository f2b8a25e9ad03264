"""Reading pytest-benchmark's JSON. Each test becomes an operator's result."""

from __future__ import annotations

from typing import Any

from infermeter.core.spec.record import Finding
from infermeter.formats.reading.cases import ExtraFields
from infermeter.formats.reading.figures import single_sample_findings, timing_metric
from infermeter.formats.reading.flat import flatten
from infermeter.formats.reading.importer import Importer
from infermeter.formats.reading.record_parts import build_environment, stated_metrics, timed_blocks
from infermeter.formats.reading.values import as_list, as_object, parse_timestamp, without

FORMAT = "pytest-benchmark"
#: For each key of a test's `stats`, this gives the field of `Metric`.
_STATISTICS = {"min": "min", "max": "max", "mean": "mean", "median": "p50", "stddev": "stdev", "rounds": "count"}


def read_json(value: dict[str, Any], importer: Importer) -> bool:
    """Import a JSON object if it is a file of pytest-benchmark's, and return whether it was."""
    entries = list(map(as_object, as_list(value.get("benchmarks"))))
    if "machine_info" not in value and not any("stats" in entry for entry in entries):
        return False
    importer.enter_run(
        FORMAT, _environment(value), without(value, "benchmarks"), parse_timestamp(value.get("datetime"))
    )
    for entry in entries:
        _add_test(entry, importer)
    return True


def _environment(document: dict[str, Any]) -> dict[str, Any]:
    """Return the machine and the commit that a file describes, as a run's environment."""
    machine = as_object(document.get("machine_info"))
    cpu = as_object(machine.get("cpu"))
    environment = without(machine, "cpu")
    environment.update(build_environment(cpu.get("brand_raw") or cpu.get("brand"), cpu.get("count")))
    if commit := as_object(document.get("commit_info")):
        environment["git"] = {"commit": commit.get("id"), "dirty": commit.get("dirty")}
    return environment


def _add_test(entry: dict[str, Any], importer: Importer) -> None:
    """Add the result of one test."""
    stats = as_object(entry.get("stats"))
    findings: list[Finding] = []
    samples = importer.parse_samples([value for value in as_list(stats.get("data")) if not isinstance(value, str)])
    stated = {field: stats.get(key) for key, field in _STATISTICS.items()}
    latency = timing_metric(importer, findings, "the time", 1.0, samples, **stated)
    throughput = importer.parse_metric(stats.get("ops"), "calls/s", statistic="mean")
    blocks = []
    if len(samples) == latency.count:
        blocks = timed_blocks(samples, calls=importer.parse_count(stats.get("iterations")) or 1)
    name = str(entry.get("name"))
    test_file = str(entry.get("fullname") or "").rpartition("::")[0]
    importer.add_result(
        "operator",
        name,
        {"operator": name, "test_file": test_file or None},
        entry,
        ExtraFields(labels=flatten(without(entry, "name", "stats", "cprofile", "param"))),
        metrics=stated_metrics({"latency": latency, "throughput": throughput}),
        findings=findings + single_sample_findings(latency),
        samples=blocks,
    )
