"""Importing the results of vLLM's benchmarks, which are given under the keys of their JSON files."""

from __future__ import annotations

import re
from typing import Any

from infermeter.core.spec.record import Error, Finding, Metric
from infermeter.formats.reading.cases import ExtraFields, with_custom_fields
from infermeter.formats.reading.figures import SINGLE_SAMPLE, single_sample_findings, timing_metric
from infermeter.formats.reading.importer import Importer
from infermeter.formats.reading.record_parts import stated_metrics, timed_blocks
from infermeter.formats.reading.values import as_list, as_object, as_text, parse_timestamp, without
from infermeter.formats.vllm import FORMAT

#: A key such as `median_ttft_ms` is made of one of these statistics and one of these times. The values are our names.
_STATISTICS = {"mean": "mean", "p50": "p50", "median": "p50", "std": "stdev", "p90": "p90", "p95": "p95", "p99": "p99"}
_TIMES = {"e2el": "latency", "ttft": "ttft", "tpot": "decode_step", "itl": "token_gap"}
#: For each rate's key, these give our name and its unit.
_SERVING_RATES = {
    "request_throughput": ("throughput", "requests/s"),
    "output_throughput": ("output_throughput", "tokens/s"),
    "total_token_throughput": ("total_throughput", "tokens/s"),
}
_OFFLINE_RATES = {
    "requests_per_second": ("throughput", "requests/s"),
    "output_tokens_per_second": ("output_throughput", "tokens/s"),
    "tokens_per_second": ("total_throughput", "tokens/s"),
}
_OFFLINE_SIZE_KEYS = ("num_requests", "total_num_tokens", "total_num_prompt_tokens", "total_num_output_tokens")
_SETTING_KEYS = ("backend", "endpoint_type", "label", "tokenizer_id", "burstiness")
#: These keys hold a figure or a part of the case. Any other is metadata, which distinguishes runs.
_FIGURE_OR_CASE_KEY = re.compile(
    r"date|model_id|request_(?:rate|goodput:?)|max_concurrency|duration|elapsed_time|completed|failed|rtfx|concurrency"
    r"|total_(?:input|output)_\w+|\w+_(?:throughput|per_second)|(?:mean|median|std|max|p[\d.]+)_\w+_ms|(?:avg|std)_latency"
    r"|max_output_tokens_per_s|max_concurrent_requests|accept_length|(?:spec_decode|diffusion|probe)_\w+"
)


def read_json(value: dict[str, Any], importer: Importer) -> bool:
    """Import a JSON object if it is the result of one of vLLM's three benchmarks, and return whether it was."""
    keys = value.keys()
    if "avg_latency" in keys and keys & {"latencies", "percentiles"}:
        add_latency(value, importer)
    elif keys >= {"completed", "duration"} and keys & {"num_prompts", "request_throughput", "model_id"}:
        add_serving(value, importer)
    elif keys >= {"elapsed_time", "num_requests", "requests_per_second"}:
        add_throughput(value, importer)
    else:
        return False
    return True


def add_latency(entry: dict[str, Any], importer: Importer) -> None:
    """Add the result of `bench latency`, which times the generation of one batch."""
    findings: list[Finding] = []
    samples = importer.parse_samples(entry.get("latencies"))
    stated = {"mean": entry["avg_latency"], "stdev": entry.get("std_latency")}
    for rank, seconds in as_object(entry.get("percentiles")).items():
        if rank in ("50", "90", "99"):
            stated[f"p{rank}"] = seconds
    latency = timing_metric(importer, findings, "latency", 1.0, samples, **stated)
    importer.enter_run(FORMAT)
    importer.add_result(
        "model",
        "a batch's generation",
        {"model": as_text(entry.get("model_id")), "runtime": "vllm"},
        entry,
        _extra_fields(entry),
        setup={"timed": "generation"},
        metrics={"latency": latency},
        findings=findings + single_sample_findings(latency),
        samples=timed_blocks(samples),
    )


def add_throughput(entry: dict[str, Any], importer: Importer) -> None:
    """Add the result of `bench throughput`, which gives the engine all requests at once."""
    sizes = {key: importer.parse_count(entry.get(key), key) for key in _OFFLINE_SIZE_KEYS}
    case = {
        "model": as_text(entry.get("model_id")),
        "runtime": "vllm",
        "params": {"bench": "throughput", **{key: size for key, size in sizes.items() if size}},
    }
    metrics = {
        "latency": Metric(None, "s", "all requests are given at once, and none is timed alone"),
        **_rate_metrics(entry, _OFFLINE_RATES, importer),
        "duration": importer.parse_metric(entry.get("elapsed_time"), "s", label="elapsed_time"),
    }
    if sizes["num_requests"]:
        metrics["requests"] = Metric(sizes["num_requests"], "requests")
    if rate := metrics["throughput"].value:  # verdicts are on times
        metrics["time_per_request"] = Metric(1 / rate, "s", statistic="mean")
    importer.enter_run(FORMAT)
    importer.add_result(
        "model",
        f"{case['model'] or 'offline'} throughput",
        case,
        entry,
        _extra_fields(entry),
        setup={"timed": "server"},
        metrics=stated_metrics(metrics),
        findings=[SINGLE_SAMPLE],
    )


def add_serving(entry: dict[str, Any], importer: Importer) -> None:
    """Add the result of `bench serve`, which sends requests to a server. It has failed if none was completed."""
    completed = importer.parse_count(entry.get("completed"), "completed")
    failed = importer.parse_count(entry.get("failed"), "failed")
    sent = importer.parse_count(entry.get("num_prompts")) or (completed or 0) + (failed or 0)
    case = _serving_case(entry, completed, importer)
    importer.enter_run(FORMAT, started=parse_timestamp(entry.get("date")))
    name = case["model"] or "serving"
    if "request_rate" in entry:
        name += f" rate={entry['request_rate']}"
    outcome: dict[str, Any]
    if completed == 0:
        first_error = next(filter(None, map(as_text, as_list(entry.get("errors")))), "")
        outcome = {"error": Error("unknown", f"no request was completed. {first_error}".strip())}
    else:
        findings: list[Finding] = []
        outcome = {"metrics": _serving_metrics(entry, sent, completed, findings, importer), "findings": findings}
    importer.add_result("model", name, case, entry, _extra_fields(entry), setup={"timed": "server"}, **outcome)


def _serving_case(entry: dict[str, Any], completed: int | None, importer: Importer) -> dict[str, Any]:
    """Return the case of a `bench serve` result. Its lengths are the means over the completed requests."""

    def mean_tokens(key: str) -> int | None:
        total = importer.parse_count(entry.get(key))
        return round(total / completed) if total and completed else None

    is_rate_unlimited = str(entry.get("request_rate")).lower().startswith("inf")
    user_metadata = without(_metadata(entry), *_SETTING_KEYS)
    return {
        "model": as_text(entry.get("model_id")),
        "prompt_tokens": mean_tokens("total_input_tokens"),
        "new_tokens": mean_tokens("total_output_tokens"),
        "concurrency": importer.parse_count(entry.get("max_concurrency")),
        "rate": None if is_rate_unlimited else importer.parse_number(entry.get("request_rate"), "request_rate"),
        "params": {key: value for key, value in user_metadata.items() if isinstance(value, str)},
    }


def _serving_metrics(
    entry: dict[str, Any], sent: int, completed: int | None, findings: list[Finding], importer: Importer
) -> dict[str, Metric]:
    """Return the metrics of a `bench serve` result, and append any doubts about them to `findings`."""
    metrics = _serving_times(entry, completed, findings, importer)
    metrics.update(_rate_metrics(entry, _SERVING_RATES, importer))
    goodput = entry.get("request_goodput") or entry.get("request_goodput:")
    metrics["goodput"] = importer.parse_metric(goodput, "requests/s")
    if sent:
        metrics["requests"] = Metric(sent, "requests")
    if completed and sent > completed:
        failed = sent - completed
        metrics["failed_requests"] = Metric(failed, "requests")
        findings.append(Finding("failed_requests", f"{failed} of {sent} requests failed, and are in no figure."))
    findings += single_sample_findings(metrics["ttft"])
    return stated_metrics(metrics)


def _serving_times(
    entry: dict[str, Any], completed: int | None, findings: list[Finding], importer: Importer
) -> dict[str, Metric]:
    """Return a metric for each of the times that `bench serve` reports, and append any doubts to `findings`."""
    gaps = [gap for request_gaps in as_list(entry.get("itls")) for gap in as_list(request_gaps)]
    raw_samples = {"ttft": as_list(entry.get("ttfts")), "itl": gaps}
    figures = {key.replace("_e2e_latency_", "_e2el_"): value for key, value in entry.items()}  # SGLang's name for it
    metrics = {}
    for time, name in _TIMES.items():
        stated = {}
        for statistic, field in _STATISTICS.items():
            key = f"{statistic}_{time}_ms"
            if key in figures:
                stated[field] = figures[key]
        # A request that failed has a first token of 0 s.
        samples = importer.parse_samples([seconds for seconds in raw_samples.get(time, []) if seconds])
        count = None if time == "itl" else completed
        metrics[name] = timing_metric(importer, findings, time, 1e-3, samples, count=count, **stated)
    return metrics


def _rate_metrics(entry: dict[str, Any], rates: dict[str, tuple[str, str]], importer: Importer) -> dict[str, Metric]:
    """Return a metric for each of the listed rates."""
    return {name: importer.parse_metric(entry.get(key), unit, label=key) for key, (name, unit) in rates.items()}


def _metadata(entry: dict[str, Any]) -> dict[str, Any]:
    """Return an entry's scalars that are neither figures nor a part of its case, such as the user's own notes."""
    scalars = {key: value for key, value in entry.items() if not isinstance(value, (list, dict))}
    return {key: value for key, value in scalars.items() if not _FIGURE_OR_CASE_KEY.fullmatch(key)}


def _extra_fields(entry: dict[str, Any]) -> ExtraFields:
    """Return an entry's metadata, and as labels the `arguments` that a console showed above it."""
    metadata = _metadata(entry)
    settings = {key: metadata.get(key) for key in _SETTING_KEYS}
    labels = as_object(entry.get("arguments"))
    return with_custom_fields(without(metadata, *_SETTING_KEYS), ExtraFields(settings, labels))
