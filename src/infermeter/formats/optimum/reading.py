"""Which of optimum-benchmark's forms a file has, and what its config says was measured."""

from __future__ import annotations

import re
from functools import lru_cache
from typing import Any

from infermeter.formats.optimum import FORMAT, flat
from infermeter.formats.optimum.targets import KEYS, Targets
from infermeter.formats.reading.cases import Fields, with_unknown
from infermeter.formats.reading.imported import (
    Imported,
    as_list,
    as_object,
    as_text,
    completed,
    dtype_named,
    failure,
    machine,
    without,
)
from infermeter.formats.reading.tables import Table

HEADER = re.compile(
    r"\.(?:latency|runtime) ?\(s\)|\.latency\.(?:mean|values|unit)\b|backend\._target_|\breport\.traceback",
    re.IGNORECASE,
)
_LEGACY = re.compile(r"(\w+)\.(\w+) ?\((.*)\)")
# Release 0.0.1's names, with those that came to stand for them.
_LEGACY_TARGETS = {"training": "train", "overall_training": "overall", "diffusion": "call"}
_LEGACY_MEMORY = {
    "peak_memory": "max_global_vram",
    "max_memory_used": "max_global_vram",
    "max_memory_allocated": "max_allocated",
    "max_memory_reserved": "max_reserved",
}
_RUNTIMES = {"pytorch": "torch", "llama_cpp": "llama.cpp"}
_SETTINGS = {
    "attn_implementation": "attention",
    "cache_implementation": "kv_cache",
    "quantization_scheme": "quantize",
    "peft_type": "peft",
    "device_map": "device_map",
    "provider": "provider",
    "auto_optimization": "optimization",
}
# Keys of a config that change from run to run, or only say what is printed.
_NO_SETTING = re.compile(
    r"^hydra\.|_report$|_target_$|rdzv_|_dir$|\.ports\.|^unnamed|^(?:date|time|timestamp|run|index)$"
)
# Those that `_case` reads, that follow from one of them, or that only say for how long it was measured.
_LABEL = re.compile(
    rf"^(?:backend\.)?(?:{'|'.join(_SETTINGS)}|name|version|model|device|task|seed|no_weights|torch_(?:dtype|compile)"
    r"|intra_op_num_threads|autocast_\w+|(?:to_)?bettertransformer)$"
    r"|^(?:scenario|benchmark)\.(?:name|duration|iterations|warmup_\w+|max_steps|latency|memory|energy|can_\w+)$"
    r"|(?:batch_size|\.sequence_length|new_tokens|num_beams)$"
)


def _is_config(value: Any) -> bool:
    return bool(as_object(as_object(value).get("backend"))) and bool(
        {"scenario", "benchmark", "launcher", "experiment_name", "name"} & value.keys()
    )


def _is_report(value: dict[str, Any]) -> bool:
    def is_target(target: Any) -> bool:
        parts = as_object(target)
        return any("unit" in as_object(parts.get(key)) for key in KEYS) and parts.keys() <= {*KEYS}

    return any(map(is_target, value.values())) or (list(value) == ["traceback"])


def document_of(value: dict[str, Any]) -> dict[str, Any] | None:
    """Whole, flat or a part, as `config` and `report`."""
    tree = flat.nested(value) if any("." in key for key in value) else value
    if _is_config(tree.get("config")) or _is_report(as_object(tree.get("report"))):
        return tree
    return {"config": tree} if _is_config(tree) else {"report": tree} if _is_report(tree) else None


def read_json(value: dict[str, Any], into: Imported) -> bool:
    if document := document_of(value):
        _add(document, {"json": value}, into)
    return bool(document)


def legacy_document(row: dict[str, Any]) -> dict[str, Any]:
    report: dict[str, Any] = {}
    config = flat.nested({key: value for key, value in row.items() if not _LEGACY.fullmatch(key)})
    on_host = str(config.get("device")).lower() == "cpu"
    for key, value in row.items():
        if (found := _LEGACY.fullmatch(key)) and value is not None:
            target, (name, unit) = report.setdefault(_LEGACY_TARGETS.get(found[1], found[1]), {}), found.group(2, 3)
            if name in _LEGACY_MEMORY:
                where = "max_ram" if on_host and name == "peak_memory" else _LEGACY_MEMORY[name]
                target.setdefault("memory", {"unit": "MB"})[where] = value
            elif name in ("latency", "runtime"):
                target["latency"] = {"unit": "s", "mean" if name == "latency" else "total": value}
            elif name == "throughput":
                target["throughput"] = {"unit": unit, "value": value}
    return {"config": config, "report": report}


@lru_cache(maxsize=4096)
def _key(column: str) -> str:
    """A spreadsheet's user may have made `Batch Size` of `batch_size`."""
    return re.sub(r"(?<=\w) (?=\w)", "_", column.lower())


def document_in_row(cells: dict[str, str]) -> dict[str, Any] | None:
    row = {_key(name): flat.typed(_key(name), cell) for name, cell in cells.items()}
    return legacy_document(row) if any(map(_LEGACY.fullmatch, row)) else document_of(row)


def is_header(names: list[str]) -> bool:
    """A line of the tool's log may hold such a name amid other words."""
    return any(HEADER.search(name) and re.fullmatch(r"[\w.]+(?: ?\(.*\))?", name) for name in names)


def read_table(table: Table, into: Imported) -> None:
    for cells, _ in table.records(into):
        if document := document_in_row(cells):
            _add(document, {"row": cells}, into)
        else:
            into.warn("skipped", "this row holds neither a config nor a report, and was skipped. Mend it.")


def _environment(told: dict[str, Any]) -> dict[str, Any]:
    packages = {k.removesuffix("_version"): v for k, v in told.items() if k.endswith("_version") and v}
    gpus = told.get("gpu") or told.get("gpus")
    ours = machine(told.get("cpu"), told.get("cpu_count"), as_list(gpus) or [gpus], without(packages, "python"))
    rest = {key: value for key, value in told.items() if not key.endswith("_version") or key == "python_version"}
    return {**without(rest, "cpu", "cpu_count", "gpu", "gpus", "infermeter"), **ours}


def _case(config: dict[str, Any], report: dict[str, Any], into: Imported) -> dict[str, Any]:
    backend = {**without(config, "name"), **as_object(config.get("backend"))}  # 0.0.1 has the model at the top
    scenario = as_object(config.get("scenario") or config.get("benchmark"))
    shapes = as_object(scenario.get("input_shapes") or scenario.get("dataset_shapes"))
    training = as_object(scenario.get("training_arguments"))
    generates = bool({"prefill", "decode", "generate"} & report.keys())
    asked = as_object(scenario.get("generate_kwargs"))
    runtime = _RUNTIMES.get(as_text(backend.get("name")) or "", as_text(backend.get("name")))
    case = {
        "model": as_text(backend.get("model")),
        "runtime": "torch-compile" if backend.get("torch_compile") is True else runtime,
        "device": as_text(backend.get("device")),
        "dtype": dtype_named(backend.get("torch_dtype")),
        "threads": into.whole(backend.get("intra_op_num_threads")),
        "task": as_text(backend.get("task")),
        "batch": into.whole(shapes.get("batch_size") or training.get("per_device_train_batch_size"), "batch_size"),
        "prompt_tokens" if generates else "seq": into.whole(shapes.get("sequence_length"), "sequence_length"),
        "new_tokens": into.whole(asked.get("max_new_tokens") or scenario.get("new_tokens")) if generates else None,
        "beams": into.whole(asked.get("num_beams")) if generates and asked.get("num_beams") != 1 else None,
        "seed": into.whole(backend.get("seed")),
        "random_weights": backend.get("no_weights") is True or None,
        "autocast": (dtype_named(backend.get("autocast_dtype")) or True) if backend.get("autocast_enabled") else None,
        **{ours: as_text(backend.get(theirs)) for theirs, ours in _SETTINGS.items()},
    }
    if backend.get("to_bettertransformer") is True or backend.get("bettertransformer") is True:
        case["attention"] = "bettertransformer"
    if {"train", "overall"} & report.keys():
        case.update(direction="both", train=True)
    if re.search(r"^(image-(?!text)|audio|object|semantic|automatic)", str(case["task"])):
        case["prompt_tokens" if generates else "seq"] = None  # older versions list a length for every task
    return case


def _fields(document: dict[str, Any]) -> Fields | None:
    config = as_object(document.get("config"))
    if "infermeter" in as_object(config.get("environment")):  # we wrote it, with the whole case
        return None
    settings: dict[str, Any] = {}
    labels = {"name": config.get("name") or config.get("experiment_name")}
    for key, value in flat.flattened(without(config, "environment", "name", "experiment_name")).items():
        if role := _role(key):
            (labels if role == "label" else settings)[
                re.sub(r"^(?:backend|scenario|benchmark)\.(?!name$)", "", key)
            ] = value
    return with_unknown(flat.flattened(without(document, "config", "report")), Fields(settings, labels))


@lru_cache(maxsize=4096)
def _role(key: str) -> str | None:
    return None if _NO_SETTING.search(key) else "label" if _LABEL.search(key) else "setting"


def _add(document: dict[str, Any], entry: dict[str, Any], into: Imported) -> None:
    config, report = as_object(document.get("config")), as_object(document.get("report"))
    environment = _environment(as_object(config.get("environment")))
    if not any(report.values()):
        into.run(FORMAT, environment, entry)
        into.warn("no_report", "this is a config without a report, as a failed run leaves. run --config measures it.")
        return
    into.run(FORMAT, environment)
    case = completed(_case(config, report, into), as_object(config.get("environment")).get("infermeter"))
    name = as_text(config.get("name") or config.get("experiment_name")) or case["model"] or "optimum-benchmark report"
    fields = _fields(document)
    # In a table, every row has the column if any row failed.
    if report.get("traceback"):
        lines = str(report["traceback"]).strip().splitlines() or ["no reason is given"]
        into.add("model", name, case, entry, fields, error=failure(lines[-1]))
        return
    targets = Targets(report, case, str(as_object(config.get("backend")).get("version")), into)
    into.add(
        "model",
        name,
        case,
        entry,
        fields,
        metrics=targets.metrics(),
        findings=targets.findings,
        samples=targets.samples,
    )
