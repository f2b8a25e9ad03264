"""Building optimum-benchmark's config and report, as version 0.6 has them, from one of our results."""

from __future__ import annotations

from statistics import fmean, pstdev
from typing import Any

from infermeter.core.analysis.series import series_of
from infermeter.core.analysis.summary import what_is_timed
from infermeter.core.spec.record import Metric, Result
from infermeter.core.stats.describe import percentile
from infermeter.formats.optimum import ENERGY_METRICS, JOULES_IN_KWH, MEMORY_METRICS, TARGET_SECTIONS
from infermeter.formats.reading.values import as_list, as_object
from infermeter.report.columns import metric_of

#: For each of our runtimes, this gives the backend's name and the start of its class's name.
_BACKENDS = {
    "torch": ("pytorch", "PyTorch"),
    "torch-compile": ("pytorch", "PyTorch"),
    "onnxruntime": ("onnxruntime", "ONNXRuntime"),
    "openvino": ("openvino", "OpenVINO"),
}


def build_config(result: Result, environment: dict[str, Any]) -> dict[str, Any]:
    """Return the config that describes a result's case. Its environment also stores our whole case."""
    packages = as_object(environment.get("packages"))
    cpu = as_object(environment.get("cpu"))
    return {
        "name": result.name,
        "backend": _backend(result.case, packages),
        "scenario": _scenario(result.case),
        "launcher": {"name": "process", "_target_": "optimum_benchmark.launchers.process.launcher.ProcessLauncher"},
        "environment": {
            "cpu": cpu.get("name"),
            "cpu_count": cpu.get("usable_cores"),
            "gpu": [as_object(gpu).get("name") for gpu in as_list(environment.get("gpus"))],
            **{f"{name}_version": packages[name] for name in ("transformers", "diffusers", "timm") if name in packages},
            "infermeter": {"case": result.case},
        },
        "print_report": False,
        "log_report": False,
    }


def _backend(case: dict[str, Any], packages: dict[str, Any]) -> dict[str, Any]:
    """Return the `backend` of a case's config."""
    runtime = str(case.get("runtime"))
    name, class_prefix = _BACKENDS.get(runtime, (case.get("runtime"), None))
    device_type, _, device_index = str(case.get("device") or "").partition(":")
    backend = {
        "name": name,
        "version": packages.get(runtime.removesuffix("-compile")),
        "_target_": f"optimum_benchmark.backends.{name}.backend.{class_prefix}Backend" if class_prefix else None,
        "model": case.get("model"),
        "task": case.get("task"),
        "device": device_type or None,
        "device_ids": device_index or None,
        "seed": case.get("seed"),
        "intra_op_num_threads": case.get("threads"),
        "no_weights": bool(case.get("random_weights")),
        "torch_dtype": case.get("dtype"),
    }
    if runtime == "torch-compile":
        backend["torch_compile"] = True
    return backend


def _scenario(case: dict[str, Any]) -> dict[str, Any]:
    """Return the `scenario` of a case's config."""
    name = "training" if case.get("train") else "inference"
    shapes = {"batch_size": case.get("batch"), "sequence_length": case.get("seq") or case.get("prompt_tokens")}
    generate_arguments = {}
    if "new_tokens" in case:
        generate_arguments = {"max_new_tokens": case["new_tokens"], "min_new_tokens": case["new_tokens"]}
    return {
        "name": name,
        "_target_": f"optimum_benchmark.scenarios.{name}.scenario.{name.title()}Scenario",
        "input_shapes": {key: size for key, size in shapes.items() if size},
        "generate_kwargs": generate_arguments,
    }


def build_report(result: Result) -> dict[str, Any]:
    """Return a result's metrics as the targets of a report, or its error as a traceback."""
    if result.error:
        lines = [*(result.error.where or ()), f"{result.error.kind}: {result.error.message}"]
        return {"traceback": "\n".join(lines)}
    batch = result.case.get("batch")
    timed = what_is_timed(result)
    report = {"load_model": _target(result, "load")}
    if timed == "generation":
        new_tokens = result.case.get("new_tokens")
        decoded_tokens = batch * (new_tokens - 1) if batch and new_tokens else None
        report["generate"] = _main_target(result)
        report["prefill"] = _target(result, "prefill", batch)
        report["decode"] = _target(result, "decode", decoded_tokens, "tokens/s")
        report["per_token"] = _target(result, "decode_step")
    elif timed == "training step":
        report["train"] = _main_target(result)
    else:
        main_name = "call" if "step" in result.metrics else "forward"
        report[f"first_{main_name}"] = _target(result, "first_call")
        report[main_name] = _main_target(result)
        report["per_step"] = _target(result, "step")
    return {name: target for name, target in report.items() if any(target.values())}


def _target(result: Result, metric_name: str, volume: Any = None, unit: str = "samples/s") -> dict[str, Any]:
    """Return a target with one metric as its latency. `volume` is what one call processes, for its throughput."""
    blocks = series_of(result.samples).get(metric_name, ())
    latency = _latency_section(metric_of(result, metric_name), [value for block in blocks for value in block.values])
    target: dict[str, Any] = {**dict.fromkeys(TARGET_SECTIONS), "latency": latency}
    if volume and latency and latency["mean"]:
        target["throughput"] = {"unit": unit, "value": volume / latency["mean"]}
    return target


def _main_target(result: Result) -> dict[str, Any]:
    """Return the target of the whole call, which also has the memory, the energy and the efficiency."""
    batch = result.case.get("batch")
    target = _target(result, "latency", batch)
    target["memory"] = _scaled_section(result, MEMORY_METRICS, "MB", 1e6)
    target["energy"] = _scaled_section(result, ENERGY_METRICS, "kWh", JOULES_IN_KWH)
    throughput = metric_of(result, "throughput")
    if not target["latency"] and throughput.value:
        target["throughput"] = {"unit": throughput.unit, "value": throughput.value}
    if target["energy"] and target["energy"]["total"] and batch:
        target["efficiency"] = {"unit": "samples/kWh", "value": batch / target["energy"]["total"]}
    return target


def _scaled_section(result: Result, metric_by_key: dict[str, str], unit: str, divisor: float) -> dict[str, Any] | None:
    """Return a `memory` or `energy` section in the tool's unit, or None if the result has none of its metrics."""
    values = {}
    for key, name in metric_by_key.items():
        value = metric_of(result, name).value
        values[key] = value / divisor if value else value
    return {"unit": unit, **values} if any(values.values()) else None


def _latency_section(metric: Metric, samples: list[float]) -> dict[str, Any] | None:
    """Return a target's `latency`, from the samples if there are any, or None if the metric has no value.

    The tool's deviation is the population's, and `stdev_` is that as a percentage of the mean.
    """
    if not metric.value:
        return None
    samples = samples or metric.values or []
    if not samples and metric.count == 1:
        samples = [metric.value]
    count = len(samples) or metric.count
    mean = fmean(samples) if samples else metric.mean
    stdev = pstdev(samples) if samples else _population_stdev(metric)
    percentiles = {"p90": metric.p90, "p95": metric.p95, "p99": metric.p99}
    if samples:
        percentiles = {f"p{rank}": percentile(sorted(samples), rank) for rank in (90, 95, 99)}
    return {
        "unit": "s",
        "values": samples,
        "count": count,
        "total": mean * count if mean and count else None,
        "mean": mean,
        "p50": metric.value if metric.statistic == "median" else metric.p50,
        **percentiles,
        "stdev": stdev,
        "stdev_": 100 * stdev / mean if mean and stdev is not None else None,
    }


def _population_stdev(metric: Metric) -> float | None:
    """Convert a metric's sample deviation to the population's. Return None if that needs a count that is unknown."""
    if not metric.stdev:
        return metric.stdev
    if not metric.count:
        return None
    return float(metric.stdev * (1 - 1 / metric.count) ** 0.5)
