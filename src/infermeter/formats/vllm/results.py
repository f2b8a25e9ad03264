"""The results of vLLM's benchmarks, under the keys of their JSON files."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Any

from infermeter.core.spec.record import Error, Finding, Metric
from infermeter.formats.reading.cases import Fields, with_unknown
from infermeter.formats.reading.figures import ONE_SAMPLE, if_single, timing
from infermeter.formats.reading.imported import Imported, as_list, as_object, as_text, blocks, known, moment
from infermeter.formats.vllm import FORMAT

_TIMES = {"e2el": "latency", "ttft": "ttft", "tpot": "decode_step", "itl": "token_gap"}
_STATISTICS = {"mean": "mean", "p50": "p50", "median": "p50", "std": "stdev", "p90": "p90", "p95": "p95", "p99": "p99"}
_RATES = {
    "request_throughput": ("throughput", "requests/s"),
    "output_throughput": ("output_throughput", "tokens/s"),
    "total_token_throughput": ("total_throughput", "tokens/s"),
}
_OFFLINE_RATES = {
    "requests_per_second": ("throughput", "requests/s"),
    "output_tokens_per_second": ("output_throughput", "tokens/s"),
    "tokens_per_second": ("total_throughput", "tokens/s"),
}
_OFFLINE_SIZES = ("num_requests", "total_num_tokens", "total_num_prompt_tokens", "total_num_output_tokens")
_SETTINGS = ("backend", "endpoint_type", "label", "tokenizer_id", "burstiness")
# What was measured, or is in the case. Any other key is the user's own note on the run, and so tells runs apart.
_READ = re.compile(
    r"date|model_id|request_(?:rate|goodput:?)|max_concurrency|duration|elapsed_time|completed|failed|rtfx|concurrency"
    r"|total_(?:input|output)_\w+|\w+_(?:throughput|per_second)|(?:mean|median|std|max|p[\d.]+)_\w+_ms|(?:avg|std)_latency"
    r"|max_output_tokens_per_s|max_concurrent_requests|accept_length|(?:spec_decode|diffusion|probe)_\w+"
)


def read_json(value: dict[str, Any], into: Imported) -> bool:
    is_serving = {"num_prompts", "request_throughput", "model_id"} & value.keys()
    if "avg_latency" in value and {"latencies", "percentiles"} & value.keys():
        add_latency(value, into)
    elif is_serving and {"completed", "duration"} <= value.keys():
        add_serving(value, into)
    elif {"elapsed_time", "num_requests", "requests_per_second"} <= value.keys():
        add_throughput(value, into)
    else:
        return False
    return True


def _notes(value: Mapping[str, Any]) -> dict[str, Any]:
    return {key: each for key, each in value.items() if not isinstance(each, (list, dict)) and not _READ.fullmatch(key)}


def _fields(value: Mapping[str, Any]) -> Fields:
    """`arguments` are those that a console showed above the result."""
    notes = _notes(value)
    settings = {key: notes.pop(key, None) for key in _SETTINGS}
    return with_unknown(notes, Fields(settings, as_object(value.get("arguments"))))


def add_latency(value: dict[str, Any], into: Imported) -> None:
    findings, values = list[Finding](), into.samples(value.get("latencies"))
    tails = {f"p{key}": each for key, each in as_object(value.get("percentiles")).items() if key in ("50", "90", "99")}
    latency = timing(
        into, findings, "latency", 1.0, values, mean=value["avg_latency"], stdev=value.get("std_latency"), **tails
    )
    into.run(FORMAT)
    case = {"model": as_text(value.get("model_id")), "runtime": "vllm"}
    findings += if_single(latency)
    more = {"metrics": known({"latency": latency}), "findings": findings, "samples": blocks(values)}
    into.add("model", "a batch's generation", case, value, _fields(value), setup={"timed": "generation"}, **more)


def add_throughput(value: dict[str, Any], into: Imported) -> None:
    sizes = {key: into.whole(value.get(key), key) for key in _OFFLINE_SIZES}
    case = {
        "model": as_text(value.get("model_id")),
        "runtime": "vllm",
        "params": {"bench": "throughput", **{key: size for key, size in sizes.items() if size}},
    }
    metrics = {
        "latency": Metric(None, "s", "all requests are given at once, and none is timed alone"),
        **{name: into.metric(value.get(key), unit, what=key) for key, (name, unit) in _OFFLINE_RATES.items()},
        "duration": into.metric(value.get("elapsed_time"), "s", what="elapsed_time"),
        **({"requests": Metric(sizes["num_requests"], "requests")} if sizes["num_requests"] else {}),
    }
    if rate := metrics["throughput"].value:  # verdicts are on times
        metrics["time_per_request"] = Metric(1 / rate, "s", statistic="mean")
    into.run(FORMAT)
    more = {"metrics": known(metrics), "findings": [ONE_SAMPLE], "setup": {"timed": "server"}}
    into.add("model", f"{case['model'] or 'offline'} throughput", case, value, _fields(value), **more)


def add_serving(value: dict[str, Any], into: Imported) -> None:
    done, failed = into.whole(value.get("completed"), "completed"), into.whole(value.get("failed"), "failed")
    sent = into.whole(value.get("num_prompts")) or (done or 0) + (failed or 0)
    unlimited = str(value.get("request_rate")).lower().startswith("inf")
    lengths = [into.whole(value.get(f"total_{way}_tokens")) for way in ("input", "output")]
    prompt, new = (round(each / done) if each and done else None for each in lengths)
    case: dict[str, Any] = {
        "model": as_text(value.get("model_id")),
        "prompt_tokens": prompt,
        "new_tokens": new,
        "concurrency": into.whole(value.get("max_concurrency")),
        "rate": None if unlimited else into.number(value.get("request_rate"), "request_rate"),
        "params": {key: each for key, each in _notes(value).items() if isinstance(each, str) and key not in _SETTINGS},
    }
    into.run(FORMAT, started=moment(value.get("date")))
    name = (case["model"] or "serving") + f" rate={value.get('request_rate')}" * ("request_rate" in value)
    more: dict[str, Any] = {"setup": {"timed": "server"}}
    if done == 0:
        cause = next(filter(None, map(as_text, as_list(value.get("errors")))), "")
        more["error"] = Error("unknown", f"no request was completed. {cause}".strip())
    else:
        more["metrics"], more["findings"] = _served(value, sent, done, into)
    into.add("model", name, case, value, _fields(value), **more)


def _served(
    value: dict[str, Any], sent: int, done: int | None, into: Imported
) -> tuple[dict[str, Metric], list[Finding]]:
    findings: list[Finding] = []
    # A request that failed has a first token of 0 s.
    gaps = [gap for each in as_list(value.get("itls")) for gap in as_list(each)]
    raw = {"ttft": [each for each in as_list(value.get("ttfts")) if each], "itl": [each for each in gaps if each]}
    told = {key.replace("_e2e_latency_", "_e2el_"): each for key, each in value.items()}  # SGLang's name for it
    metrics = {}
    for theirs, ours in _TIMES.items():
        stated = {name: told[key] for stem, name in _STATISTICS.items() if (key := f"{stem}_{theirs}_ms") in told}
        count = None if theirs == "itl" else done
        metrics[ours] = timing(into, findings, theirs, 1e-3, into.samples(raw.get(theirs)), count=count, **stated)
    metrics.update({name: into.metric(value.get(key), unit, what=key) for key, (name, unit) in _RATES.items()})
    metrics["goodput"] = into.metric(value.get("request_goodput") or value.get("request_goodput:"), "requests/s")
    if sent:
        metrics["requests"] = Metric(sent, "requests")
    if done and sent > done:
        metrics["failed_requests"] = Metric(sent - done, "requests")
        findings.append(Finding("failed_requests", f"{sent - done} of {sent} requests failed, and are in no figure."))
    return known(metrics), findings + if_single(metrics["ttft"])
