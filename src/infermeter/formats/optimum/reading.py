"""Importing optimum-benchmark's results. A config gives the case and the environment, and a report the metrics."""

from __future__ import annotations

import re
from functools import lru_cache
from typing import Any

from infermeter.formats.optimum import FORMAT
from infermeter.formats.optimum.documents import document_from_json, document_from_row
from infermeter.formats.optimum.targets import ReportConverter
from infermeter.formats.reading.cases import ExtraFields, with_custom_fields
from infermeter.formats.reading.flat import flatten
from infermeter.formats.reading.importer import Importer
from infermeter.formats.reading.record_parts import build_environment, error_from_message, with_stored_case
from infermeter.formats.reading.tables import Table
from infermeter.formats.reading.values import as_list, as_object, as_text, parse_dtype, without

HEADER_PATTERN = re.compile(
    r"\.(?:latency|runtime) ?\(s\)|\.latency\.(?:mean|values|unit)\b|backend\._target_|\breport\.traceback",
    re.IGNORECASE,
)
_COLUMN_NAME = re.compile(r"[\w.]+(?: ?\(.*\))?")
_RUNTIME_BY_BACKEND = {"pytorch": "torch", "llama_cpp": "llama.cpp"}
_OPTION_BY_BACKEND_KEY = {
    "attn_implementation": "attention",
    "cache_implementation": "kv_cache",
    "quantization_scheme": "quantize",
    "peft_type": "peft",
    "device_map": "device_map",
    "provider": "provider",
    "auto_optimization": "optimization",
}
_TASK_WITHOUT_TEXT = re.compile(r"image-(?!text)|audio|object|semantic|automatic")
#: These keys of a config change from run to run, or only say what is printed.
_IGNORED_KEY = re.compile(
    r"^hydra\.|_report$|_target_$|rdzv_|_dir$|\.ports\.|^unnamed|^(?:date|time|timestamp|run|index)$"
)
#: These keys are read by `_case`, follow from one that is, or only say for how long the case was measured.
_LABEL_KEY = re.compile(
    rf"^(?:backend\.)?(?:{'|'.join(_OPTION_BY_BACKEND_KEY)}|name|version|model|device|task|seed|no_weights"
    r"|torch_(?:dtype|compile)|intra_op_num_threads|autocast_\w+|(?:to_)?bettertransformer)$"
    r"|^(?:scenario|benchmark)\.(?:name|duration|iterations|warmup_\w+|max_steps|latency|memory|energy|can_\w+)$"
    r"|(?:batch_size|\.sequence_length|new_tokens|num_beams)$"
)
_GROUP_PREFIX = re.compile(r"^(?:backend|scenario|benchmark)\.(?!name$)")


def read_json(value: dict[str, Any], importer: Importer) -> bool:
    """Import a JSON object if it is a benchmark, a config or a report of the tool's, and return whether it was."""
    document = document_from_json(value)
    if not document:
        return False
    _add_benchmark(document, {"json": value}, importer)
    return True


def is_header(names: list[str]) -> bool:
    """Return whether a cell is one of the tool's column names and nothing more, which a line of its log is not."""
    return any(HEADER_PATTERN.search(name) and _COLUMN_NAME.fullmatch(name) for name in names)


def read_table(table: Table, importer: Importer) -> None:
    """Import each row of a table as one benchmark."""
    for row, _ in table.records(importer):
        if document := document_from_row(row):
            _add_benchmark(document, {"row": row}, importer)
        else:
            importer.warn("skipped", "this row holds neither a config nor a report, and was skipped. Mend it.")


def _add_benchmark(document: dict[str, Any], entry: dict[str, Any], importer: Importer) -> None:
    """Add a document's result. A config without a report gives only a run, which keeps it for `--config`."""
    config = as_object(document.get("config"))
    report = as_object(document.get("report"))
    stated_environment = as_object(config.get("environment"))
    if not any(report.values()):
        importer.enter_run(FORMAT, _environment(stated_environment), entry)
        importer.warn(
            "no_report", "this is a config without a report, as a failed run leaves. run --config measures it."
        )
        return
    importer.enter_run(FORMAT, _environment(stated_environment))
    case = with_stored_case(_case(config, report, importer), stated_environment.get("infermeter"))
    name = as_text(config.get("name") or config.get("experiment_name")) or case["model"] or "optimum-benchmark report"
    extra_fields = _extra_fields(document)
    # In a table, every row has the column if any row failed.
    if report.get("traceback"):
        lines = str(report["traceback"]).strip().splitlines() or ["no reason is given"]
        importer.add_result("model", name, case, entry, extra_fields, error=error_from_message(lines[-1]))
        return
    converter = ReportConverter(report, case, str(as_object(config.get("backend")).get("version")), importer)
    metrics = converter.metrics()
    importer.add_result(
        "model",
        name,
        case,
        entry,
        extra_fields,
        metrics=metrics,
        findings=converter.findings,
        samples=converter.samples,
    )


def _environment(stated: dict[str, Any]) -> dict[str, Any]:
    """Return a config's environment with its CPU, GPUs and packages in our shape, and the rest as it is."""
    packages = {}
    others = {}
    for key, value in without(stated, "cpu", "cpu_count", "gpu", "gpus", "infermeter").items():
        if key == "python_version" or not key.endswith("_version"):
            others[key] = value
        elif value:
            packages[key.removesuffix("_version")] = value
    gpus = stated.get("gpu") or stated.get("gpus")
    return {
        **others,
        **build_environment(stated.get("cpu"), stated.get("cpu_count"), as_list(gpus) or [gpus], packages),
    }


def _case(config: dict[str, Any], report: dict[str, Any], importer: Importer) -> dict[str, Any]:
    """Return the case that a config describes. The report's targets show whether it generated or trained."""
    backend = {**without(config, "name"), **as_object(config.get("backend"))}  # 0.0.1 has the model at the top
    scenario = as_object(config.get("scenario") or config.get("benchmark"))
    shapes = as_object(scenario.get("input_shapes") or scenario.get("dataset_shapes"))
    batch = shapes.get("batch_size") or as_object(scenario.get("training_arguments")).get("per_device_train_batch_size")
    generates = any(target in report for target in ("prefill", "decode", "generate"))
    length_option = "prompt_tokens" if generates else "seq"
    new_tokens, beams = _new_tokens_and_beams(scenario) if generates else (None, None)
    case = {
        "model": as_text(backend.get("model")),
        "runtime": _runtime(backend),
        "device": as_text(backend.get("device")),
        "dtype": parse_dtype(backend.get("torch_dtype")),
        "threads": importer.parse_count(backend.get("intra_op_num_threads")),
        "task": as_text(backend.get("task")),
        "batch": importer.parse_count(batch, "batch_size"),
        length_option: importer.parse_count(shapes.get("sequence_length"), "sequence_length"),
        "new_tokens": importer.parse_count(new_tokens),
        "beams": importer.parse_count(beams),
        "seed": importer.parse_count(backend.get("seed")),
        "random_weights": True if backend.get("no_weights") is True else None,
        "autocast": None,
        **{option: as_text(backend.get(key)) for key, option in _OPTION_BY_BACKEND_KEY.items()},
    }
    if backend.get("autocast_enabled"):
        case["autocast"] = parse_dtype(backend.get("autocast_dtype")) or True
    if backend.get("to_bettertransformer") is True or backend.get("bettertransformer") is True:
        case["attention"] = "bettertransformer"
    if "train" in report or "overall" in report:
        case.update(direction="both", train=True)
    if _TASK_WITHOUT_TEXT.match(str(case["task"])):
        case[length_option] = None  # older versions list a length for every task
    return case


def _runtime(backend: dict[str, Any]) -> str | None:
    """Return our name for a backend's runtime."""
    if backend.get("torch_compile") is True:
        return "torch-compile"
    name = as_text(backend.get("name"))
    return _RUNTIME_BY_BACKEND.get(name or "", name)


def _new_tokens_and_beams(scenario: dict[str, Any]) -> tuple[Any, Any]:
    """Return a generation's length and number of beams as the file has them. A single beam is given as None."""
    arguments = as_object(scenario.get("generate_kwargs"))
    beams = arguments.get("num_beams")
    return arguments.get("max_new_tokens") or scenario.get("new_tokens"), None if beams == 1 else beams


def _extra_fields(document: dict[str, Any]) -> ExtraFields | None:
    """Return what else a document says of its case, or None if we wrote it, as it then holds the whole case."""
    config = as_object(document.get("config"))
    if "infermeter" in as_object(config.get("environment")):
        return None
    settings = {}
    labels = {"name": config.get("name") or config.get("experiment_name")}
    for key, value in flatten(without(config, "environment", "name", "experiment_name")).items():
        role = _role_of_key(key)
        if role == "label":
            labels[_GROUP_PREFIX.sub("", key)] = value
        elif role == "setting":
            settings[_GROUP_PREFIX.sub("", key)] = value
    return with_custom_fields(flatten(without(document, "config", "report")), ExtraFields(settings, labels))


@lru_cache(maxsize=4096)
def _role_of_key(key: str) -> str:
    """Return whether a config's dotted key is a `setting`, a `label` or `ignored`."""
    if _IGNORED_KEY.search(key):
        return "ignored"
    return "label" if _LABEL_KEY.search(key) else "setting"
