"""The OpenXLA comparative benchmarks' JSON, in its old layout (to June 2023) and its new one."""

from __future__ import annotations

import json
import re
from dataclasses import replace
from datetime import datetime
from typing import Any

from infermeter.core.analysis.summary import what_is_timed
from infermeter.core.spec.case import Case
from infermeter.core.spec.record import Error, Finding, Metric, Record, Result
from infermeter.errors import UsageError
from infermeter.formats.reading.cases import Fields, with_unknown
from infermeter.formats.reading.figures import ONE_SAMPLE, if_single, timing
from infermeter.formats.reading.imported import (
    Imported,
    as_list,
    as_object,
    as_text,
    completed,
    dtype_named,
    entry_of,
    failure,
    known,
    machine,
    moment,
    without,
)

FORMAT = "openxla"
_STATISTICS = {"min": "min", "max": "max", "mean": "mean", "median": "p50", "stddev": "stdev"}
# Our runtime, with its framework and compiler.
_RUNTIMES = {
    "jax": ("JAX", "xla"),
    "torch-compile": ("PYTORCH", "inductor"),
    "torch": ("PYTORCH", "eager"),
    "iree": ("JAX", "iree"),
}
_TYPES = {"float32": "fp32", "float16": "fp16", "bfloat16": "bf16", "float64": "fp64"}
_TYPE_IN_NAME = re.compile(r"_(?:FP\d\d|BF16|U?INT\d+|DYNAMIC_RANGE_QUANT)(?:_|$)")
_LABELS = ("inputs", "outputs", "tags", "benchmark_name", "benchmark_id")
_NOTHING = "openxla holds single calls of whole models, and there is none here. Use --format json."
_NONE = Metric(None, "")


def read_json(value: dict[str, Any], into: Imported) -> bool:
    entries = as_list(value.get("benchmarks"))
    if not (
        "trigger" in value or "execution_environment" in value or any("definition" in as_object(e) for e in entries)
    ):
        return False
    told = as_object(value.get("execution_environment")).get("python_environment")
    packages = as_object(told) or {
        str(as_object(each).get("name")): as_object(each).get("version") for each in as_list(told)
    }
    started = moment(as_object(value.get("trigger")).get("timestamp"))
    into.run(FORMAT, machine(packages=packages), {**value, "benchmarks": None}, started)
    for number, entry in enumerate(entries):
        levels = {key.replace("-", "_"): each for key, each in as_object(as_object(entry).get("metrics")).items()}
        present = [level for level in ("framework_level", "compiler_level") if level in levels]
        for level in present or ["framework_level"]:
            # Two levels are two measurements. The first one's result keeps the entry.
            kept = {"benchmark": entry} if level in present[:1] or not present else {"with": number}
            _add(as_object(as_object(entry).get("definition")), level, as_object(levels.get(level, levels)), kept, into)
    return True


def _case(definition: dict[str, Any], name: str, level: str, into: Imported) -> dict[str, Any]:
    framework, compiler = str(definition.get("framework")).rpartition(".")[2], as_text(definition.get("compiler"))
    runtime = next((ours for ours, theirs in _RUNTIMES.items() if theirs == (framework, compiler)), None)
    device, tokens = as_text(definition.get("device")) or "", re.search(r"_(\d{1,9})XI\d\d(?:_|$)", name)
    return {
        "model": _TYPE_IN_NAME.split(name)[0] or None,
        "runtime": runtime
        or (compiler if compiler in ("iree", "tflite") else framework.lower().replace("none", "") or None),
        "compiler": None if runtime or compiler == framework.lower() else compiler,
        "device": "cuda" if "gpu" in device else "cpu" if re.search("cpu|standard", device) else device or None,
        "dtype": dtype_named(definition.get("data_type")),
        "threads": into.whole(definition.get("num_threads")),
        "batch": into.whole(definition.get("batch_size"), "batch_size"),
        "seq": int(tokens[1]) if tokens else None,
        "level": "compiler" if level == "compiler_level" else None,
    }


def _fields(definition: dict[str, Any], name: str, told: dict[str, Any]) -> Fields | None:
    if "infermeter" in definition:  # we wrote it, with the whole case
        return None
    read = ("data_type", "batch_size", "compiler", "num_threads", "device")
    settings = {"target_device": definition.get("device"), "autotuning": told.get("autotuning_enabled")}
    labels = {"name": name, **{key: definition.get(key) for key in _LABELS}}
    return with_unknown(without(definition, *read, *_LABELS), Fields(settings, labels))


def _add(definition: dict[str, Any], level: str, told: dict[str, Any], entry: Any, into: Imported) -> None:
    name = (as_text(definition.get("benchmark_name")) or "").removeprefix("models/").partition("/inputs/")[0]
    case, findings = completed(_case(definition, name, level, into), definition.get("infermeter")), list[Finding]()
    fields = _fields(definition, name, told)
    if not told or "error" in told:
        error = failure(str(told["error"])) if told else Error("unknown", "the file has {}, and gives no reason")
        into.add("model", name, case, entry, fields, error=error)
        return

    def times(stem: str, count: str) -> Metric:
        stated = {ours: told.get(f"{theirs}_{stem}_ms") for theirs, ours in _STATISTICS.items()}
        return timing(into, findings, stem, 1e-3, [], count=told.get(count), **stated)

    latency = times("latency", "benchmark_iterations")
    rate = case["batch"] / latency.value if case["batch"] and latency.value else None
    metrics = {
        "latency": latency,
        "throughput": into.metric(rate, "samples/s", statistic=latency.statistic),
        "warmup": times("warmup_latency", "warmup_iterations"),
        **_compile_time(told, case, str(definition.get("framework")), into),
        "input_transfer": into.metric(told.get("input_data_transfer_ms"), "s", 1e-3, source="not waited for"),
        "output_transfer": into.metric(told.get("output_data_transfer_ms"), "s", 1e-3),
        "peak_device_memory": into.metric(told.get("device_memory_peak_mb"), "B", 1e6),
        "peak_memory": into.metric(told.get("system_memory_vmhwm_mb"), "B", 1e6),
    }
    if metrics["peak_device_memory"].reason == "the file has 0":
        findings.append(Finding("false_zero", "Device memory is 0 MB, which means that it was not found."))
    findings += [ONE_SAMPLE] if latency.value and latency.stdev is None and not latency.count else if_single(latency)
    if case["runtime"] == "torch-compile" and "infermeter" not in as_list(definition.get("tags")):
        told_of_torch = (
            "Its PyTorch times include copying the outputs to the host, and allow TF32. Its JAX times do not."
        )
        findings.append(Finding("biased", told_of_torch))
    into.add("model", name, case, entry, fields, metrics=known(metrics), findings=findings)


def _compile_time(told: dict[str, Any], case: dict[str, Any], framework: str, into: Imported) -> dict[str, Metric]:
    """What the file calls so depends on who measured it."""
    key, scale = ("compile_time_s", 1.0) if "compile_time_s" in told else ("compile_time_ms", 1e-3)
    found = into.metric(told.get(key), "s", scale, key)
    if case["level"] and case["device"] == "cuda":
        return {"compile": replace(found, source="the PTX steps only")}
    if "TF_" in framework and not case["level"]:
        return {"first_call": replace(found, source="the slowest warm-up call, less the median latency")}
    unknown = {"compile": Metric(None, "s", "the file's compile time is a whole first call")} if found.value else {}
    return {"first_call": found, **unknown}


def check(cases: list[Case]) -> None:
    if cases[0].workload not in ("call", "layers"):
        raise UsageError(_NOTHING)


def _fits(result: Result) -> bool:
    return bool(entry_of(result, FORMAT)) or (result.kind == "model" and what_is_timed(result) == "call")


def _times(metric: Metric, stem: str, count: str) -> dict[str, Any]:
    figures = {**vars(metric), "p50": metric.value if metric.statistic == "median" else metric.p50}
    times = {f"{theirs}_{stem}_ms": figures[ours] and figures[ours] * 1e3 for theirs, ours in _STATISTICS.items()}
    return {**times, count: metric.count}


def _entry(result: Result, new: bool) -> dict[str, Any]:
    case, metrics = result.case, result.metrics
    runtime, dtype = str(case.get("runtime") or "unknown"), _TYPES.get(str(case.get("dtype")), case.get("dtype"))
    framework, compiler = _RUNTIMES.get(runtime, (runtime.upper(), runtime))
    model = re.sub(r"[\W_]+", "_", str(case.get("model") or result.name).rpartition("/")[2])
    sizes = (case.get("seq") and f"{case['seq']}XI32", case.get("batch") and f"BATCH{case['batch']}")
    swept = [word for word in result.name.split() if "=" in word and word.partition("=")[0] not in ("batch", "seq")]
    change = re.sub(r"[\W_]+", "_", " ".join(dict.fromkeys([*swept, *(result.change or "").split()])))
    name = "_".join(map(str, filter(None, (model, dtype, framework, *sizes, change)))).upper()
    device = case.get("device") and ("gpu" if str(case["device"]).startswith("cuda") else str(case["device"]))
    definition = {
        "benchmark_id": result.id,
        "benchmark_name": f"models/{name}/inputs/INPUT_DATA_MODEL_DEFAULT" if new else name,
        "framework": f"ModelFrameworkType.{framework}",
        "data_type": dtype if new or not dtype else f"DataType.{str(dtype).upper()}",
        "batch_size": case.get("batch"),
        "inputs": [f"{case['batch']}x{case['seq']}xi32"] if all(sizes) else [],
        "outputs": [],
        "compiler": compiler,
        "device": f"host-{device}" if new and device else device,
        "tags": ["infermeter", *filter(None, (dtype, case.get("batch") and f"batch-{case['batch']}"))],
        "infermeter": {"case": case},
    }

    def seconds(*names: str, scale: float = 1e3) -> float | None:
        return sum(metrics.get(name, _NONE).value or 0.0 for name in names) * scale or None

    first = seconds("first_call") and seconds("lower", "compile", "first_call", scale=1e3 if new else 1.0)
    extra = {
        "output_data_transfer_ms": seconds("output_transfer") if new else None,
        "device_memory_peak_mb": seconds("peak_device_memory", scale=1e-6),
        "system_memory_vmhwm_mb": seconds("peak_memory", scale=1e-6) if new else None,
    }
    told = {
        **_times(metrics.get("warmup", _NONE), "warmup_latency", "warmup_iterations"),
        **_times(metrics.get("latency", _NONE), "latency", "benchmark_iterations"),
        "compile_time_ms" if new else "compile_time_s": first,
        "input_data_transfer_ms": seconds("input_transfer"),
        **{key: value for key, value in extra.items() if value},
    }
    if result.error:
        told = {"error": "timeout" if result.error.kind == "timeout" else result.error.message} if new else {}
    kept = without(definition, "benchmark_id", "inputs", "outputs") if new else definition
    return {"definition": kept, "metrics": {"framework_level": told}}


def _envelope(record: Record, new: bool) -> dict[str, Any]:
    sources = (run.source for run in record.runs if run.source and run.source.get("format") == FORMAT)
    if source := next(sources, None):
        return as_object(source.get("envelope"))
    packages, started = (
        as_object(record.environment.get("packages")),
        moment(record.runs[0].started if record.runs else None),
    )
    listed = [{"name": name, "version": version} for name, version in packages.items()]
    trigger = {"trigger": {"timestamp": str(int(datetime.fromisoformat(started).timestamp()))}} if started else {}
    return {**trigger, "benchmarks": None, "execution_environment": {"python_environment": listed if new else packages}}


def write(record: Record, existing: str = "", new: bool = False) -> str:
    """As the tool does, it appends to a file of its own that is there already, in that file's layout."""
    earlier = _earlier(existing)
    before = as_list(earlier.get("benchmarks"))
    new = "benchmark_id" not in as_object(as_object(before[0]).get("definition")) if before else new
    read = ((result, as_object(entry_of(result, FORMAT))) for result in record.results if _fits(result))
    entries = [own["benchmark"] if "benchmark" in own else _entry(each, new) for each, own in read if "with" not in own]
    if not entries and record.results:
        raise UsageError(_NOTHING)
    return json.dumps({**(earlier or _envelope(record, new)), "benchmarks": [*before, *entries]}) + "\n"


def write_new(record: Record, existing: str = "") -> str:
    return write(record, existing, new=True)


def _earlier(text: str) -> dict[str, Any]:
    if not re.search(r'"(definition|trigger|execution_environment)"|"benchmarks": ?\[\s*\]', text[:100_000]):
        return {}
    try:
        return as_object(json.loads(text))
    except (ValueError, RecursionError):
        raise OSError(0, "it is a damaged OpenXLA file, to which nothing can be appended") from None


def losses(record: Record, name: str) -> list[str]:
    told = [f"{each.name} is left out: the format holds single calls." for each in record.results if not _fits(each)]
    failed = (each for each in record.results if each.error and _fits(each) and not entry_of(each, FORMAT))
    return told + [f"{each.name} failed, and the old layout holds no reason." for each in failed if name == FORMAT]
