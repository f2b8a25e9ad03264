"""pytest-benchmark's JSON."""

from __future__ import annotations

from typing import Any

from infermeter.core.spec.record import Finding
from infermeter.formats.optimum.flat import flattened
from infermeter.formats.reading.cases import Fields
from infermeter.formats.reading.figures import if_single, timing
from infermeter.formats.reading.imported import Imported, as_list, as_object, blocks, known, machine, moment, without

FORMAT = "pytest-benchmark"
_STATISTICS = {"min": "min", "max": "max", "mean": "mean", "median": "p50", "stddev": "stdev", "rounds": "count"}


def read_json(value: dict[str, Any], into: Imported) -> bool:
    entries = list(map(as_object, as_list(value.get("benchmarks"))))
    if "machine_info" not in value and not any("stats" in entry for entry in entries):
        return False
    host, commit = as_object(value.get("machine_info")), as_object(value.get("commit_info"))
    cpu = as_object(host.get("cpu"))
    environment = {
        **without(host, "cpu"),
        **machine(cpu.get("brand_raw") or cpu.get("brand"), cpu.get("count")),
        **({"git": {"commit": commit.get("id"), "dirty": commit.get("dirty")}} if commit else {}),
    }
    into.run(FORMAT, environment, without(value, "benchmarks"), moment(value.get("datetime")))
    for entry in entries:
        stats, findings = as_object(entry.get("stats")), list[Finding]()
        values = into.samples([each for each in as_list(stats.get("data")) if not isinstance(each, str)])
        latency = timing(
            into, findings, "the time", 1.0, values, **{ours: stats.get(k) for k, ours in _STATISTICS.items()}
        )
        metrics = {"latency": latency, "throughput": into.metric(stats.get("ops"), "calls/s", statistic="mean")}
        name, file = str(entry.get("name")), str(entry.get("fullname") or "").rpartition("::")[0]
        samples = blocks(values, into.whole(stats.get("iterations")) or 1) if len(values) == latency.count else []
        more = {"metrics": known(metrics), "findings": findings + if_single(latency), "samples": samples}
        fields = Fields(labels=flattened(without(entry, "name", "stats", "cprofile", "param")))
        into.add("operator", name, {"operator": name, "test_file": file or None}, entry, fields, **more)
    return True
