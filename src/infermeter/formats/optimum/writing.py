"""`benchmark.json` as version 0.6 has it, and its other forms. What was read from such a file is written as it was."""

from __future__ import annotations

import json
import re
from statistics import fmean, pstdev
from typing import Any

from infermeter.core.analysis.series import series_of
from infermeter.core.analysis.summary import what_is_timed
from infermeter.core.spec.case import Case
from infermeter.core.spec.record import Metric, Record, Result
from infermeter.core.spec.settings import View
from infermeter.core.stats.describe import percentile
from infermeter.errors import UsageError
from infermeter.formats.csv import as_csv
from infermeter.formats.optimum import ENERGY, FORMAT, JOULES_IN_KWH, MEMORY, flat
from infermeter.formats.optimum.reading import document_in_row, document_of
from infermeter.formats.optimum.targets import KEYS
from infermeter.formats.reading.imported import as_list, as_object, entry_of

_BACKENDS = {
    "torch": ("pytorch", "PyTorch"),
    "torch-compile": ("pytorch", "PyTorch"),
    "onnxruntime": ("onnxruntime", "ONNXRuntime"),
    "openvino": ("openvino", "OpenVINO"),
}
_NONE = Metric(None, "")
_NOTHING = "optimum-benchmark holds whole models that ran here, and there is none. Use --format json."


def check(cases: list[Case]) -> None:
    if cases[0].workload in ("op", "serve"):
        raise UsageError(_NOTHING)


def _fits(result: Result) -> bool:
    own = result.kind == "model" and what_is_timed(result) in ("call", "generation", "training step")
    return bool(entry_of(result, FORMAT)) or (own and result.status != "skipped")


def _latency(metric: Metric | None, values: list[float]) -> dict[str, Any] | None:
    if not metric or not metric.value:
        return None
    values = values or metric.values or ([metric.value] if metric.count == 1 else [])
    mean, count = fmean(values) if values else metric.mean, len(values) or metric.count
    stdev = pstdev(values) if values else metric.stdev and count and metric.stdev * (1 - 1 / count) ** 0.5
    tails = {f"p{p}": percentile(sorted(values), p) if values else getattr(metric, f"p{p}") for p in (90, 95, 99)}
    return {
        "unit": "s",
        "values": values,
        "count": count,
        "total": mean * count if mean and count else None,
        "mean": mean,
        "p50": metric.value if metric.statistic == "median" else metric.p50,
        **tails,
        "stdev": stdev,
        "stdev_": 100 * stdev / mean if mean and stdev is not None else None,
    }


def _report(result: Result) -> dict[str, Any]:
    if result.error:
        return {"traceback": "\n".join([*(result.error.where or ()), f"{result.error.kind}: {result.error.message}"])}
    series, metrics, batch = series_of(result.samples), result.metrics, result.case.get("batch")

    def target(name: str, volume: Any = None, unit: str = "samples/s") -> dict[str, Any]:
        latency = _latency(metrics.get(name), [value for block in series.get(name, ()) for value in block.values])
        rate = {"unit": unit, "value": volume / latency["mean"]} if volume and latency and latency["mean"] else None
        return {**dict.fromkeys(KEYS), "latency": latency, "throughput": rate}

    def scaled(names: dict[str, str], unit: str, scale: float) -> dict[str, Any] | None:
        found = {
            key: value and value / scale for key, name in names.items() for value in [metrics.get(name, _NONE).value]
        }
        return {"unit": unit, **found} if any(found.values()) else None

    kind = what_is_timed(result)
    whole = {
        **target("latency", batch),
        "memory": scaled(MEMORY, "MB", 1e6),
        "energy": scaled(ENERGY, "kWh", JOULES_IN_KWH),
    }
    if not whole["latency"] and (rate := metrics.get("throughput", _NONE)).value:
        whole["throughput"] = {"unit": rate.unit, "value": rate.value}
    if whole["energy"] and whole["energy"]["total"] and batch:
        whole["efficiency"] = {"unit": "samples/kWh", "value": batch / whole["energy"]["total"]}
    report = {"load_model": target("load")}
    if kind == "generation":
        steps = batch and result.case.get("new_tokens") and batch * (result.case["new_tokens"] - 1)
        report.update(generate=whole, prefill=target("prefill", batch), decode=target("decode", steps, "tokens/s"))
        report.update(per_token=target("decode_step"))
    elif kind == "training step":
        report.update(train=whole)
    else:
        name = "call" if "step" in metrics else "forward"
        report.update({f"first_{name}": target("first_call"), name: whole, "per_step": target("step")})
    return {name: each for name, each in report.items() if any(each.values())}


def _config(result: Result, environment: dict[str, Any]) -> dict[str, Any]:
    case, packages, cpu = result.case, as_object(environment.get("packages")), as_object(environment.get("cpu"))
    runtime = str(case.get("runtime"))
    name, title = _BACKENDS.get(runtime, (case.get("runtime"), None))
    kind, _, index = str(case.get("device") or "").partition(":")
    backend = {
        "name": name,
        "version": packages.get(runtime.removesuffix("-compile")),
        "_target_": title and f"optimum_benchmark.backends.{name}.backend.{title}Backend",
        "model": case.get("model"),
        "task": case.get("task"),
        "device": kind or None,
        "device_ids": index or None,
        "seed": case.get("seed"),
        "intra_op_num_threads": case.get("threads"),
        "no_weights": bool(case.get("random_weights")),
        "torch_dtype": case.get("dtype"),
        **({"torch_compile": True} if runtime == "torch-compile" else {}),
    }
    shapes = {"batch_size": case.get("batch"), "sequence_length": case.get("seq") or case.get("prompt_tokens")}
    lengths = dict.fromkeys(("max_new_tokens", "min_new_tokens"), case["new_tokens"]) if "new_tokens" in case else {}
    activity = "training" if case.get("train") else "inference"
    return {
        "name": result.name,
        "backend": backend,
        "scenario": {
            "name": activity,
            "_target_": f"optimum_benchmark.scenarios.{activity}.scenario.{activity.title()}Scenario",
            "input_shapes": {key: value for key, value in shapes.items() if value},
            "generate_kwargs": lengths,
        },
        "launcher": {"name": "process", "_target_": "optimum_benchmark.launchers.process.launcher.ProcessLauncher"},
        "environment": {
            "cpu": cpu.get("name"),
            "cpu_count": cpu.get("usable_cores"),
            "gpu": [as_object(each).get("name") for each in as_list(environment.get("gpus"))],
            **{f"{each}_version": packages[each] for each in ("transformers", "diffusers", "timm") if each in packages},
            "infermeter": {"case": case},
        },
        "print_report": False,
        "log_report": False,
    }


def _entries(record: Record) -> list[tuple[dict[str, Any], dict[str, Any]]]:
    """Each benchmark as it was read, if it was; and as a whole document."""
    environments = {run.id: run.environment for run in record.runs}
    alone = (run.source.get("envelope") for run in record.runs if run.source and run.source.get("format") == FORMAT)
    found = [(entry, as_read(entry)) for entry in map(as_object, alone) if entry]
    for result in filter(_fits, record.results):
        entry = as_object(entry_of(result, FORMAT))
        document = as_read(entry)
        if not document or any("(" in key for key in as_object(entry.get("row"))):  # 0.0.1 had no JSON
            environment = {**environments.get(result.run or "", {}), **(result.environment or {})}
            document = {"config": _config(result, environment), "report": _report(result)}
        found.append((entry, document))
    if not found:
        raise UsageError(_NOTHING)
    return found


def as_read(entry: dict[str, Any]) -> dict[str, Any]:
    row = {key: str(cell) for key, cell in as_object(entry.get("row")).items()}
    return (document_in_row(row) if row else document_of(as_object(entry.get("json")))) or {}


def _json(documents: list[Any]) -> str:
    return json.dumps(documents if documents[1:] else documents[0], indent=4) + "\n"


def write(record: Record) -> str:
    return _json([entry.get("json", document) for entry, document in _entries(record)])


def write_report(record: Record) -> str:
    return _json([document.get("report", {}) for _, document in _entries(record)])


def write_flat(record: Record) -> str:
    return _json([flat.flattened(document) for _, document in _entries(record)])


def write_csv(record: Record) -> str:
    def cells(document: dict[str, Any]) -> dict[str, Any]:
        return {k: v if v is None or type(v) in (int, float) else str(v) for k, v in flat.flattened(document).items()}

    return as_csv([as_object(entry.get("row")) or cells(document) for entry, document in _entries(record)])


def files(record: Record, name: str, view: View) -> dict[str, str]:
    """For a folder: each benchmark in one of its own, as a sweep of the tool leaves them."""
    found = {}
    for number, (_, document) in enumerate(_entries(record)):
        stem = re.sub(r"[^\w.=-]+", "-", str(as_object(document.get("config")).get("name", "")), flags=re.ASCII)
        found[f"{number}-{stem[:80]}/benchmark.json"] = _json([document])
    return found


def losses(record: Record, name: str) -> list[str]:
    told = [f"{each.name} is left out: the format holds whole models." for each in record.results if not _fits(each)]
    if sum(map(_fits, record.results)) > 1 and not name.endswith("csv"):
        told.append("optimum-benchmark's loader opens one benchmark, and here is a list. -o FOLDER writes a file each.")
    return told
