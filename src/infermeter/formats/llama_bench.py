"""Reading llama.cpp's `llama-bench` as JSON, JSON Lines, CSV or Markdown. Its times omit tokenising and sampling."""

from __future__ import annotations

import re
from dataclasses import replace
from typing import Any

from infermeter.core.spec.record import Finding, Metric
from infermeter.formats.reading.cases import ExtraFields, is_remark_or_repetition, with_custom_fields
from infermeter.formats.reading.figures import single_sample_findings, timing_metric
from infermeter.formats.reading.flat import parse_cell
from infermeter.formats.reading.importer import Importer
from infermeter.formats.reading.record_parts import build_environment, stated_metrics, timed_blocks
from infermeter.formats.reading.tables import Table
from infermeter.formats.reading.values import as_text, parse_timestamp

FORMAT = "llama-bench"
HEADER_PATTERN = re.compile(r"\bavg_ts\b|\bt/s\b", re.IGNORECASE)
#: These fields describe the build, the machine, the model, the test or its figures. Any other is a setting.
_NON_SETTING_KEY = re.compile(
    r"build_.*|.pu_info|model.*|n_prompt|n_gen|n_depth|n_threads|threads|test|test_time|avg_.*|stddev_.*|samples_.*"
    r"|size|params|t/s"
)
_SIZE_KEYS = ("n_prompt", "n_gen", "n_depth")
#: This matches a test's name, such as `pp512+tg128 @ d64`. Its groups are in the order of `_SIZE_KEYS`.
_TEST_NAME = re.compile(r"(?:pp ?(\d{1,9}))?\+?(?:tg ?(\d{1,9}))?(?: *@ *d(\d{1,9}))?", re.IGNORECASE)
_TEST_CELL = re.compile(r"\|\s*(?:pp|tg) ?\d", re.IGNORECASE)
_DEVICE_LINE = re.compile(r"(?:\bDevice \d+: |ggml_vulkan: \d+ = )([^,|\n]{1,100})[,|]")
_BUILD_LINE = re.compile(r"\bbuild: ([0-9a-f]{6,40}) \((\d+)\)")
#: This matches a unit, or what stands between a rate and its deviation: the plus-minus sign, however it was mangled.
_RATE_SEPARATOR = re.compile(r"\s*(?:\+/-|t(?:ok|okens)?/s|tps|[^\dA-Za-z.,'\s]+)\s*")


def read_json(value: dict[str, Any], importer: Importer) -> bool:
    """Import a JSON object if it is one of llama-bench's tests, and return whether it was."""
    if not {"n_prompt", "n_gen", "avg_ts"} <= value.keys():
        return False
    _add_test(value, value, importer)
    return True


def is_header(names: list[str]) -> bool:
    """Return whether these are the columns of llama-bench's Markdown or of its CSV."""
    is_markdown = "test" in names and "t/s" in names
    is_csv = "avg_ts" in names and ("n_prompt" in names or "n_gen" in names)
    return is_markdown or is_csv


def read_table(table: Table, importer: Importer) -> None:
    """Import each row of a table. A Markdown row is first put under the keys that the JSON has."""
    shared_fields = _fields_around(table)
    for original_row, row in table.records(importer):
        fields = {**shared_fields, **{key: parse_cell(key, cell) for key, cell in row.items()}}
        if "t/s" in row:
            test = _TEST_NAME.fullmatch(row.get("test", ""))
            if not test or not test[0]:
                importer.warn("skipped", "this row's test is neither ppN nor tgN, and it was skipped. Mend it.")
                continue
            fields.update(zip(_SIZE_KEYS, map(int, test.groups(default="0"))))
            rates = _RATE_SEPARATOR.split(row["t/s"].replace("*", ""))
            fields.update(zip(("avg_ts", "stddev_ts"), map(_normalise_rate, rates)))
        _add_test(fields, original_row, importer)


def _fields_around(table: Table) -> dict[str, Any]:
    """Return the GPUs and the build of a Markdown table, which are printed before its first row and after its last."""
    since_previous_table = _TEST_CELL.split(table.text_above)[-1]
    before_first_row, *after_each_test = _TEST_CELL.split(table.text_from_header)
    fields = {}
    if gpus := _DEVICE_LINE.findall(since_previous_table + before_first_row):
        fields["gpu_info"] = ", ".join(name.strip() for name in gpus)
    if after_each_test and (build := _BUILD_LINE.search(after_each_test[-1])):
        fields.update(build_commit=build[1], build_number=build[2])
    return fields


def _normalise_rate(rate: str) -> str:
    """Return a rate with a decimal point and no thousands marks. An ambiguous `1,234` is left, to be refused later."""
    if re.fullmatch(r"\d{1,3}(?:[,' ]\d{3})+\.\d+", rate):
        return re.sub(r"[,' ]", "", rate)
    if re.fullmatch(r"[\d. ]+,\d\d?", rate):
        return re.sub(r"[. ]", "", rate).replace(",", ".")
    return rate


def _add_test(fields: dict[str, Any], entry: Any, importer: Importer) -> None:
    """Add the result of one test, whose fields are under the keys of the tool's JSON."""
    importer.enter_run(FORMAT, _environment(fields), started=parse_timestamp(fields.get("test_time")))
    prompt_tokens, new_tokens, depth = (importer.parse_count(fields.get(key), key) or 0 for key in _SIZE_KEYS)
    settings, remarks = _settings_and_remarks(fields)
    model = as_text(fields.get("model_type") or fields.get("model"))
    if "?B" in str(model):  # the name says nothing of its size, so two files' models could pass for one
        parameters = importer.parse_number(fields.get("model_n_params"), "model_n_params")
        settings["params"] = f"{parameters / 1e9:.2f} B" if parameters else fields.get("params")
    case = {
        "model": model,
        "runtime": "llama.cpp",
        "threads": importer.parse_count(fields.get("n_threads") or fields.get("threads")),
        "prompt_tokens": prompt_tokens,
        "new_tokens": new_tokens,
        "context_depth": depth or None,
        "params": settings,
    }
    findings: list[Finding] = []
    samples = importer.parse_samples(fields.get("samples_ns"), 1e-9)
    metrics = _metrics(fields, samples, prompt_tokens, new_tokens, findings, importer)
    importer.add_result(
        "model",
        f"{model} {_test_name(prompt_tokens, new_tokens, depth)}",
        case,
        entry,
        with_custom_fields(remarks, _model_fields(fields)),
        metrics=stated_metrics(metrics),
        findings=findings + single_sample_findings(metrics["latency"]),
        samples=timed_blocks(samples),
    )


def _environment(fields: dict[str, Any]) -> dict[str, Any]:
    """Return a test's machine and llama.cpp's build as a run's environment."""
    revision = " ".join(str(fields[key]) for key in ("build_number", "build_commit") if fields.get(key))
    packages = {"llama.cpp": revision} if revision else None
    return build_environment(fields.get("cpu_info"), gpus=[fields.get("gpu_info")], packages=packages)


def _settings_and_remarks(fields: dict[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
    """Return a test's settings, and the remarks that a person added. A bool becomes 0 or 1, as the tables have it."""
    settings = {}
    remarks = {}
    for key, value in fields.items():
        if _NON_SETTING_KEY.fullmatch(key) or not as_text(value):
            continue
        if is_remark_or_repetition(key):
            remarks[key] = value
        else:
            settings[key] = int(value) if isinstance(value, bool) else value
    return settings, remarks


def _metrics(
    fields: dict[str, Any],
    samples: list[float],
    prompt_tokens: int,
    new_tokens: int,
    findings: list[Finding],
    importer: Importer,
) -> dict[str, Metric]:
    """Return a test's metrics, named for the phase that it ran. Append any doubts about them to `findings`."""
    rate = importer.parse_metric(fields.get("avg_ts"), "tokens/s", label="t/s")
    rate = replace(rate, statistic="mean", mean=rate.value, stdev=importer.parse_number(fields.get("stddev_ts")))
    # The file's deviation overflows on tests of some seconds, so without samples it is not taken.
    stdev = fields.get("stddev_ns") if samples else None
    latency = timing_metric(importer, findings, "the test", 1e-9, samples, mean=fields.get("avg_ns"), stdev=stdev)
    tokens = prompt_tokens + new_tokens
    if not latency.value and rate.value and tokens:
        latency = Metric(tokens / rate.value, "s", statistic="tokens over the mean rate")
    metrics = {"latency": latency, "weight_memory": importer.parse_metric(fields.get("model_size"), "B")}
    if prompt_tokens and new_tokens:
        metrics["total_throughput"] = rate
    elif prompt_tokens:
        metrics.update(prefill=latency, prefill_throughput=rate)
    elif new_tokens:
        step_seconds = latency.value / new_tokens if latency.value else None
        mean_step_seconds = latency.mean / new_tokens if latency.mean else None
        step = importer.parse_metric(step_seconds, "s", statistic=latency.statistic)
        metrics.update(decode_step=replace(step, mean=mean_step_seconds), decode_throughput=rate)
    return metrics


def _test_name(prompt_tokens: int, new_tokens: int, depth: int) -> str:
    """Return a test's name as the tool prints it, such as `pp512+tg128 @ d64`."""
    name = "+".join(f"{phase}{count}" for phase, count in (("pp", prompt_tokens), ("tg", new_tokens)) if count)
    return f"{name} @ d{depth}" if depth else name


def _model_fields(fields: dict[str, Any]) -> ExtraFields:
    """Return the model's file name, size and other facts, which distinguish two models that have one name."""
    facts = {key: value for key, value in fields.items() if key.startswith("model_") or key in ("size", "params")}
    file_name = re.split(r"[/\\]", str(facts.pop("model_filename", "")))[-1]
    return ExtraFields({**facts, "model_filename": file_name}, {"model_path": fields.get("model_filename")})
