"""vLLM's `bench serve` and `bench latency`."""

from __future__ import annotations

import re
from typing import Any

from infermeter.formats.reading.figures import if_single, timing
from infermeter.formats.reading.imported import Imported, as_list, as_object, as_text, blocks, known, moment
from infermeter.spec.record import Error, Finding, Metric

FORMAT = "vllm"
_TIMES = {"e2el": "latency", "ttft": "ttft", "tpot": "decode_step", "itl": "token_gap"}
_STATISTICS = {"mean": "mean", "median": "p50", "std": "stdev", "p90": "p90", "p95": "p95", "p99": "p99"}
_RATES = {
    "request_throughput": ("throughput", "requests/s"),
    "output_throughput": ("output_throughput", "tokens/s"),
    "total_token_throughput": ("total_throughput", "tokens/s"),
}
# Any other key is the user's own note on the run, and so tells runs apart.
_ITS_OWN = re.compile(
    r"date|backend|endpoint_type|label|(model|tokenizer)_id|num_prompts|request_.*|burstiness|max_.*|duration|completed"
    r"|failed|total_.*|.*_throughput|.*_ms|.*_lens|ttfts|itls|generated_texts|errors|rtfx|start_times"
)


def read_json(value: dict[str, Any], into: Imported) -> bool:
    if "avg_latency" in value and {"latencies", "percentiles"} & value.keys():
        _latency(value, into)
    elif {"completed", "duration"} <= value.keys() and {"num_prompts", "request_throughput", "model_id"} & value.keys():
        _serving(value, into)
    else:
        return False
    return True


def _latency(value: dict[str, Any], into: Imported) -> None:
    findings, values = list[Finding](), into.samples(value.get("latencies"))
    tails = {f"p{key}": each for key, each in as_object(value.get("percentiles")).items() if key in ("50", "90", "99")}
    latency = timing(
        into, findings, "latency", 1.0, values, mean=value["avg_latency"], stdev=value.get("std_latency"), **tails
    )
    into.run(FORMAT)
    more = {
        "metrics": known({"latency": latency}),
        "findings": findings + if_single(latency),
        "samples": blocks(values),
    }
    into.add("model", "a batch's generation", {"runtime": "vllm"}, value, setup={"timed": "generation"}, **more)


def _serving(value: dict[str, Any], into: Imported) -> None:
    sent, done = into.whole(value.get("num_prompts")), into.whole(value["completed"], "completed")
    unlimited = str(value.get("request_rate")).lower().startswith("inf")
    lengths = [into.whole(value.get(f"total_{way}_tokens")) for way in ("input", "output")]
    prompt, new = (round(each / done) if each and done else None for each in lengths)
    case = {
        "model": as_text(value.get("model_id")),
        "prompt_tokens": prompt,
        "new_tokens": new,
        "concurrency": into.whole(value.get("max_concurrency")),
        "rate": None if unlimited else into.number(value.get("request_rate"), "request_rate"),
        "params": {key: each for key, each in value.items() if not _ITS_OWN.fullmatch(key) and isinstance(each, str)},
    }
    into.run(FORMAT, started=moment(value.get("date")))
    name, setup = f"{case['model']} rate={value.get('request_rate')}", {"timed": "server"}
    if not done:
        cause = next(filter(None, map(as_text, as_list(value.get("errors")))), "")
        into.add(
            "model",
            name,
            case,
            value,
            error=Error("unknown", f"no request was completed. {cause}".strip()),
            setup=setup,
        )
        return
    findings: list[Finding] = []
    # A request that failed has a first token of 0 s.
    gaps = [gap for each in as_list(value.get("itls")) for gap in as_list(each)]
    raw = {"ttft": [each for each in as_list(value.get("ttfts")) if each], "itl": [each for each in gaps if each]}
    metrics = {}
    for theirs, ours in _TIMES.items():
        stated = {name: value.get(f"{key}_{theirs}_ms") for key, name in _STATISTICS.items()}
        count = None if theirs == "itl" else done
        metrics[ours] = timing(into, findings, theirs, 1e-3, into.samples(raw.get(theirs)), count=count, **stated)
    metrics.update({name: into.metric(value.get(key), unit, what=key) for key, (name, unit) in _RATES.items()})
    metrics["goodput"] = into.metric(value.get("request_goodput") or value.get("request_goodput:"), "requests/s")
    metrics["requests"] = Metric(sent or done, "requests")
    if sent and sent > done:
        metrics["failed_requests"] = Metric(sent - done, "requests")
        findings.append(Finding("failed_requests", f"{sent - done} of {sent} requests failed, and are in no figure."))
    into.add(
        "model", name, case, value, metrics=known(metrics), findings=findings + if_single(metrics["ttft"]), setup=setup
    )
