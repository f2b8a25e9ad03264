"""Reading OpenXLA's results. Each entry has a definition, and metrics at the framework's or the compiler's level."""

from __future__ import annotations

import re
from dataclasses import replace
from typing import Any

from infermeter.core.spec.record import Error, Finding, Metric
from infermeter.formats.openxla import FORMAT, RUNTIMES, STATISTICS
from infermeter.formats.reading.cases import ExtraFields, with_custom_fields
from infermeter.formats.reading.figures import SINGLE_SAMPLE, single_sample_findings, timing_metric
from infermeter.formats.reading.importer import Importer
from infermeter.formats.reading.record_parts import (
    build_environment,
    error_from_message,
    is_false_zero,
    stated_metrics,
    with_stored_case,
)
from infermeter.formats.reading.values import as_list, as_object, as_text, parse_dtype, parse_timestamp, without

_DTYPE_IN_NAME = re.compile(r"_(?:FP\d\d|BF16|U?INT\d+|DYNAMIC_RANGE_QUANT)(?:_|$)")
_SEQUENCE_LENGTH_IN_NAME = re.compile(r"_(\d{1,9})XI\d\d(?:_|$)")
_CASE_KEYS = ("data_type", "batch_size", "compiler", "num_threads", "device")
_LABEL_KEYS = ("inputs", "outputs", "tags", "benchmark_name", "benchmark_id")
_PYTORCH_BIAS = Finding(
    "biased", "Its PyTorch times include copying the outputs to the host, and allow TF32. Its JAX times do not."
)


def read_json(value: dict[str, Any], importer: Importer) -> bool:
    """Import a JSON object if it is a file of OpenXLA's, and return whether it was."""
    entries = as_list(value.get("benchmarks"))
    has_definitions = any("definition" in as_object(entry) for entry in entries)
    if not (has_definitions or "trigger" in value or "execution_environment" in value):
        return False
    started = parse_timestamp(as_object(value.get("trigger")).get("timestamp"))
    envelope = {**value, "benchmarks": None}
    importer.enter_run(FORMAT, build_environment(packages=_packages(value)), envelope, started)
    for index, entry in enumerate(entries):
        _add_entry(entry, index, importer)
    return True


def _packages(document: dict[str, Any]) -> dict[str, Any]:
    """Return each Python package's version. The old layout has a dict of them, and the new one a list."""
    packages = as_object(document.get("execution_environment")).get("python_environment")
    if isinstance(packages, dict):
        return packages
    return {str(package.get("name")): package.get("version") for package in map(as_object, as_list(packages))}


def _add_entry(entry: Any, index: int, importer: Importer) -> None:
    """Add a result for each level of an entry, because two levels are two measurements."""
    definition = as_object(as_object(entry).get("definition"))
    metrics = {key.replace("-", "_"): value for key, value in as_object(as_object(entry).get("metrics")).items()}
    figures_by_level = {level: metrics[level] for level in ("framework_level", "compiler_level") if level in metrics}
    if not figures_by_level:
        figures_by_level = {"framework_level": metrics}
    for position, (level, figures) in enumerate(figures_by_level.items()):
        # Only the first result keeps the entry, so that it is written back once.
        source_entry = {"benchmark": entry} if position == 0 else {"with": index}
        _add_level(definition, level, as_object(figures), source_entry, importer)


def _add_level(definition: dict[str, Any], level: str, figures: dict[str, Any], entry: Any, importer: Importer) -> None:
    """Add the result of one level of an entry."""
    name = (as_text(definition.get("benchmark_name")) or "").removeprefix("models/").partition("/inputs/")[0]
    case = with_stored_case(_case(definition, name, level, importer), definition.get("infermeter"))
    extra_fields = _extra_fields(definition, name, figures)
    if not figures:
        error = Error("unknown", "the file has {}, and gives no reason")
        importer.add_result("model", name, case, entry, extra_fields, error=error)
        return
    if "error" in figures:
        importer.add_result("model", name, case, entry, extra_fields, error=error_from_message(str(figures["error"])))
        return
    findings: list[Finding] = []
    metrics = _metrics(figures, case, str(definition.get("framework")), findings, importer)
    if case["runtime"] == "torch-compile" and "infermeter" not in as_list(definition.get("tags")):
        findings.append(_PYTORCH_BIAS)
    importer.add_result("model", name, case, entry, extra_fields, metrics=metrics, findings=findings)


def _case(definition: dict[str, Any], name: str, level: str, importer: Importer) -> dict[str, Any]:
    """Return the case that an entry's definition and name describe."""
    runtime, compiler = _runtime_and_compiler(definition)
    sequence_length = _SEQUENCE_LENGTH_IN_NAME.search(name)
    return {
        "model": _DTYPE_IN_NAME.split(name)[0] or None,
        "runtime": runtime,
        "compiler": compiler,
        "device": _device(as_text(definition.get("device")) or ""),
        "dtype": parse_dtype(definition.get("data_type")),
        "threads": importer.parse_count(definition.get("num_threads")),
        "batch": importer.parse_count(definition.get("batch_size"), "batch_size"),
        "seq": int(sequence_length[1]) if sequence_length else None,
        "level": "compiler" if level == "compiler_level" else None,
    }


def _runtime_and_compiler(definition: dict[str, Any]) -> tuple[str | None, str | None]:
    """Return our name for a definition's runtime, and its compiler unless that name implies it."""
    framework = str(definition.get("framework")).rpartition(".")[2]
    compiler = as_text(definition.get("compiler"))
    for known_runtime, framework_and_compiler in RUNTIMES.items():
        if framework_and_compiler == (framework, compiler):
            return known_runtime, None
    framework = framework.lower()
    runtime = compiler if compiler in ("iree", "tflite") else framework.replace("none", "")
    return runtime or None, None if compiler == framework else compiler


def _device(target_device: str) -> str | None:
    """Return our name for a target device such as `host-gpu` or `c2-standard-16`."""
    if "gpu" in target_device:
        return "cuda"
    if "cpu" in target_device or "standard" in target_device:
        return "cpu"
    return target_device or None


def _extra_fields(definition: dict[str, Any], name: str, figures: dict[str, Any]) -> ExtraFields | None:
    """Return what else an entry says of its case, or None if we wrote it, as it then holds the whole case."""
    if "infermeter" in definition:
        return None
    settings = {"target_device": definition.get("device"), "autotuning": figures.get("autotuning_enabled")}
    labels = {"name": name, **{key: definition.get(key) for key in _LABEL_KEYS}}
    return with_custom_fields(without(definition, *_CASE_KEYS, *_LABEL_KEYS), ExtraFields(settings, labels))


def _metrics(
    figures: dict[str, Any], case: dict[str, Any], framework: str, findings: list[Finding], importer: Importer
) -> dict[str, Metric]:
    """Return the metrics in one level's figures, and append any doubts about them to `findings`."""

    def timing(stem: str, count_key: str) -> Metric:
        stated = {field: figures.get(f"{prefix}_{stem}_ms") for prefix, field in STATISTICS.items()}
        return timing_metric(importer, findings, stem, 1e-3, [], count=figures.get(count_key), **stated)

    latency = timing("latency", "benchmark_iterations")
    throughput = case["batch"] / latency.value if case["batch"] and latency.value else None
    metrics = {
        "latency": latency,
        "throughput": importer.parse_metric(throughput, "samples/s", statistic=latency.statistic),
        "warmup": timing("warmup_latency", "warmup_iterations"),
        **_compile_metrics(figures, case, framework, importer),
        "input_transfer": importer.parse_metric(
            figures.get("input_data_transfer_ms"), "s", 1e-3, source="not waited for"
        ),
        "output_transfer": importer.parse_metric(figures.get("output_data_transfer_ms"), "s", 1e-3),
        "peak_device_memory": importer.parse_metric(figures.get("device_memory_peak_mb"), "B", 1e6),
        "peak_memory": importer.parse_metric(figures.get("system_memory_vmhwm_mb"), "B", 1e6),
    }
    if is_false_zero(metrics["peak_device_memory"]):
        findings.append(Finding("false_zero", "Device memory is 0 MB, which means that it was not found."))
    if latency.value and latency.stdev is None and not latency.count:
        findings.append(SINGLE_SAMPLE)
    else:
        findings += single_sample_findings(latency)
    return stated_metrics(metrics)


def _compile_metrics(
    figures: dict[str, Any], case: dict[str, Any], framework: str, importer: Importer
) -> dict[str, Metric]:
    """Return the file's compile time as the metric that it really is, which depends on who measured it."""
    key, scale = ("compile_time_s", 1.0) if "compile_time_s" in figures else ("compile_time_ms", 1e-3)
    metric = importer.parse_metric(figures.get(key), "s", scale, key)
    if case["level"] and case["device"] == "cuda":
        return {"compile": replace(metric, source="the PTX steps only")}
    if "TF_" in framework and not case["level"]:
        return {"first_call": replace(metric, source="the slowest warm-up call, less the median latency")}
    if not metric.value:
        return {"first_call": metric}
    return {"first_call": metric, "compile": Metric(None, "s", "the file's compile time is a whole first call")}
