"""Builds an operator's result: its time, and its rates against the machine's ceilings."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from infermeter.core.analysis.measured import Context, Measured
from infermeter.core.analysis.metrics import rate_metric
from infermeter.core.analysis.roofline import against_ceilings, kernel_work, why_flops_are_unknown
from infermeter.core.analysis.workload import Analysis
from infermeter.core.spec.record import SUITE, Finding, Metric, Result
from infermeter.core.text.digits import rough_percent
from infermeter.core.text.operator_params import operator_words

#: The timing loop's own cost is a finding when it is more than this share of the latency.
_MAX_LOOP_OVERHEAD_SHARE = 0.25
#: A worker that has served other cases has no first call, and no memory of one case's own.
_INAPPLICABLE_METRICS = ("first_call", "load", "rest_memory", "weight_memory", "input_transfer", "output_transfer")


class OperatorAnalysis(Analysis):
    """Names a result after its operator, and compares its rates with the machine's ceilings."""

    def describe(self, side: Measured, context: Context) -> Measured:
        """Return the side with its result rewritten as that of an operator."""
        side = super().describe(side, context)  # On a GPU, this adds the time by the device's own clock.
        result = _with_listing_facts(_named_after_operator(side.result), context.known)
        result = _with_call_metrics(result, context.known)
        result = _with_work_and_rates(result)
        return replace(side, result=_with_loop_overhead_finding(result))

    def describe_failure(self, side: Measured, context: Context) -> Measured:
        """Name a failed result after its operator too. One that this machine cannot run is marked as skipped."""
        result = _with_listing_facts(_named_after_operator(side.result), context.known)
        assert result.error
        is_skipped = result.error.kind == "unsupported" and result.error.phase == "check"
        result = replace(result, status="skipped" if is_skipped else "failed", setup=result.setup or None)
        return replace(side, result=result)

    def result_kind(self) -> str:
        """Return `operator`."""
        return "operator"


def _named_after_operator(result: Result) -> Result:
    """Return the result with an operator and a suite in place of its case's `model`, and a name made from them."""
    suite, _, operator = str(result.case["model"]).rpartition(":")
    case: dict[str, Any] = {"operator": operator}
    if suite:
        case[SUITE] = suite
    case.update(result.case)
    del case["model"]

    words = [operator, operator_words(case["params"]), case.get("device"), case.get("dtype")]
    if case["direction"] == "backward":
        words.append("backward")
    words.append(result.change)
    name = " ".join(str(word) for word in words if word)
    return replace(result, kind="operator", case=case, name=name)


def _with_listing_facts(result: Result, listing_facts: dict[str, Any]) -> Result:
    """Add to a result's setup the operator's tags, or the model that it was collected from."""
    setup = dict(result.setup or {})
    for key in ("tags", "from"):
        if listing_facts.get(key):
            setup[key] = listing_facts[key]
    return replace(result, setup=setup)


def _with_call_metrics(result: Result, listing_facts: dict[str, Any]) -> Result:
    """Drop the metrics that an operator cannot have. Add its calls a second, and its part in a model if it has one."""
    metrics = {name: metric for name, metric in result.metrics.items() if name not in _INAPPLICABLE_METRICS}
    metrics["throughput"] = rate_metric(metrics["latency"], 1, "calls/s")
    if "share" in listing_facts and not result.side:
        metrics["calls"] = Metric(listing_facts["calls"], "calls")
        metrics["share"] = Metric(listing_facts["share"], "")
    return replace(result, metrics=metrics)


def _with_work_and_rates(result: Result) -> Result:
    """Turn the FLOPs and bytes in a result's setup into metrics, and add its rates and what bounds them."""
    setup = dict(result.setup or {})
    counts = setup.pop("work", {})
    metrics = dict(result.metrics)
    metrics["flops"] = _count_metric(counts, "flops", "FLOP")
    metrics["bytes_moved"] = _count_metric(counts, "bytes", "B")
    why_no_flops = None if "flops" in counts else why_flops_are_unknown(counts.get("uncounted"))
    if why_no_flops:
        metrics["flops"] = Metric(None, "FLOP", f"{why_no_flops}; declare them in flops=")

    has_cold_caches = result.case.get("cache") == "cold"
    work = kernel_work(counts.get("flops"), int(counts.get("bytes", 0)), has_cold_caches, why_no_flops)
    seconds = metrics.get("device_time", metrics["latency"]).value or 0.0
    rates, bound = against_ceilings(work, seconds, setup.get("ceilings"))
    return replace(result, metrics={**metrics, **rates}, setup={**setup, "bound": bound})


def _count_metric(counts: dict[str, Any], key: str, unit: str) -> Metric:
    """Return the count of `flops` or `bytes` as a metric, or an empty metric that says how to declare one."""
    if key in counts:
        return Metric(counts[key], unit)
    return Metric(None, unit, f"none was declared in {key}=")


def _with_loop_overhead_finding(result: Result) -> Result:
    """Add a finding to the result if the timing loop itself takes much of the measured time."""
    overhead = result.metrics.get("loop_overhead")
    if overhead is None or not overhead.value:
        return result
    share = overhead.value / (result.metrics["latency"].value or 1.0)
    if share <= _MAX_LOOP_OVERHEAD_SHARE:
        return result
    message = (
        f"An empty call in the same loop takes {rough_percent(share)} of this time, and is not taken off it. "
        "Give the operator more work."
    )
    return replace(result, findings=[*result.findings, Finding("loop_overhead", message)])
