"""An operator's result: its time, and its rates against the machine's ceilings."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from infermeter.core.analysis.measured import Context, Measured
from infermeter.core.analysis.metrics import per
from infermeter.core.analysis.roofline import Work, against_ceilings, uncounted
from infermeter.core.analysis.workload import Analysis
from infermeter.core.spec.record import SUITE, Finding, Metric, Result
from infermeter.core.text.digits import rough_percent
from infermeter.core.text.spelling import operator_words

_LOOP_SHOWS = 0.25
# A worker that has served other cases has no first call, and no memory of one case's own.
_NOT_OF_AN_OPERATOR = ("first_call", "load", "rest_memory", "weight_memory", "input_transfer", "output_transfer")


class OperatorAnalysis(Analysis):
    """Names a result after its operator, and holds its rates against the machine's ceilings."""

    def describe(self, side: Measured, context: Context) -> Measured:
        return replace(side, result=_described(side.result, context.known))

    def describe_failure(self, side: Measured, context: Context) -> Measured:
        """Name a failed result after its operator too."""
        return self.describe(side, context)

    def result_kind(self) -> str:
        """Return `operator`."""
        return "operator"


def _described(result: Result, known: dict[str, Any]) -> Result:
    """`known` is what the listing told: tags, or the part that it has in a model."""
    suite, _, name = str(result.case["model"]).rpartition(":")
    case = {"operator": name, **({SUITE: suite} if suite else {}), **result.case}
    del case["model"]
    placed = [str(case[key]) for key in ("device", "dtype") if case.get(key)]
    words = (name, operator_words(case["params"]), *placed, "backward" * (case["direction"] == "backward"))
    setup = {**(result.setup or {}), **{key: known[key] for key in ("tags", "from") if known.get(key)}}
    result = replace(result, kind="operator", case=case, name=" ".join(filter(None, (*words, result.change))))
    if result.error:
        skipped = (result.error.kind, result.error.phase) == ("unsupported", "check")
        return replace(result, status="skipped" if skipped else "failed", setup=setup or None)
    metrics = {key: each for key, each in result.metrics.items() if key not in _NOT_OF_AN_OPERATOR}
    metrics["throughput"] = per(metrics["latency"], 1, "calls/s")
    if "share" in known and not result.side:
        metrics.update(calls=Metric(known["calls"], "calls"), share=Metric(known["share"], ""))
    work, seconds = setup.pop("work", {}), metrics.get("device_time", metrics["latency"]).value or 0.0
    for key, metric, unit in (("flops", "flops", "FLOP"), ("bytes", "bytes_moved", "B")):
        metrics[metric] = Metric(work[key], unit) if key in work else Metric(None, unit, f"none was declared in {key}=")
    if doubt := uncounted(work.get("uncounted")) if "flops" not in work else None:
        metrics["flops"] = Metric(None, "FLOP", f"{doubt}; declare them in flops=")
    moved = int(work.get("bytes", 0))
    streams = [(moved, 2**62 if case.get("cache") == "cold" else moved)]
    rates, setup["bound"] = against_ceilings(
        Work(work.get("flops"), streams, doubt=doubt), seconds, setup.get("ceilings")
    )
    findings = list(result.findings)
    loop = (metrics.get("loop_overhead", Metric(None, "")).value or 0.0) / (metrics["latency"].value or 1.0)
    if loop > _LOOP_SHOWS:
        told = f"An empty call in the same loop takes {rough_percent(loop)} of this time, and is not taken off it."
        findings.append(Finding("loop_overhead", f"{told} Give the operator more work."))
    return replace(result, metrics={**metrics, **rates}, setup=setup, findings=findings)
