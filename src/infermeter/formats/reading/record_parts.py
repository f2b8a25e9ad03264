"""Building the parts of our record from another tool's values, and finding those values again for a writer."""

from __future__ import annotations

import re
from collections.abc import Iterable
from typing import Any

from infermeter.core.spec.record import Block, Error, Metric, Record, Result
from infermeter.formats.reading.values import as_object, as_text, without

#: This stands for a metric that the file says nothing about.
NO_VALUE = Metric(None, "s", "the file has no value")


def stated_metrics(metrics: dict[str, Metric]) -> dict[str, Metric]:
    """Drop the metrics that the file says nothing about, except `latency`, which every result has."""
    stated = {name: metric for name, metric in metrics.items() if metric.reason != NO_VALUE.reason}
    return {"latency": NO_VALUE, **stated}


def is_false_zero(metric: Metric) -> bool:
    """Return whether the file gave 0 for this metric, which is how tools say that they could not measure it."""
    return metric.reason == "the file has 0"


def timed_blocks(seconds: list[float], calls: int = 1) -> list[Block]:
    """Return samples as a list of one timed block, or an empty list if there are none."""
    if not seconds:
        return []
    return [Block(phase="timed", process=0, round=0, values=seconds, calls=calls)]


def error_from_message(message: str) -> Error:
    """Return another tool's error message as an error of the right kind: out of memory, timeout or exception."""
    if re.search(r"out.of.memory|\bOOM\b|RESOURCE_EXHAUSTED", message, re.IGNORECASE):
        return Error("out_of_memory", message)
    if message.strip().lower() == "timeout":
        return Error("timeout", message)
    return Error("exception", message)


def build_environment(
    cpu: Any = None, cores: Any = None, gpus: Iterable[Any] = (), packages: Any = None
) -> dict[str, Any]:
    """Return a machine's description in the shape of a run's environment, without the parts that are unknown."""
    environment: dict[str, Any] = {}
    if cpu or cores:
        environment["cpu"] = {"name": as_text(cpu), "usable_cores": cores}
    if cards := [{"name": name} for name in map(as_text, gpus) if name]:
        environment["gpus"] = cards
    if packages:
        environment["packages"] = packages
    return environment


def with_stored_case(case: dict[str, Any], annotation: Any) -> dict[str, Any]:
    """Fill a case's unknown options from `annotation`, the value of the `infermeter` key in a file that we wrote.

    We store the whole case there, because the other tool's format has no fields for most of it.
    """
    stored_case = as_object(as_object(annotation).get("case"))
    stated_options = (key for key, value in case.items() if value is not None)
    return {**case, **without(stored_case, *stated_options)}


def source_entry(result: Result, format: str) -> Any:
    """Return the file's original entry for a result that was read from this format, and otherwise None."""
    if result.source and result.source.get("format") == format:
        return result.source.get("entry")
    return None


def source_envelopes(record: Record, format: str) -> list[Any]:
    """Return the envelope of each run that was read from this format: what its file held besides the entries."""
    return [run.source.get("envelope") for run in record.runs if run.source and run.source.get("format") == format]
