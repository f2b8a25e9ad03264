"""One group's traces as results and comparisons."""

from __future__ import annotations

import os
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from infermeter.analysis.findings import side_findings
from infermeter.analysis.generation import describe_generation
from infermeter.analysis.layers import describe_layers
from infermeter.analysis.metrics import per, timing, trace_metrics
from infermeter.analysis.operators import describe_operator
from infermeter.analysis.paired import Measured, compare_sides
from infermeter.analysis.series import TRAINING, series_of
from infermeter.analysis.serving import describe_serving
from infermeter.spec.case import DEFAULT_SEED, OPTIONS, SIZES, Case, replicas
from infermeter.spec.effort import Effort, Rules
from infermeter.spec.record import Error, Finding, Record, Result, Run
from infermeter.spec.trace import Outcome, Trace
from infermeter.text.digits import setting
from infermeter.text.secrets import redact, redact_text

_METHOD_NOTES = {
    "in-process": Finding(
        "in_process",
        "Measured in this process, so the interval holds for this process only. "
        "For one across fresh processes, pass file.py:factory.",
    ),
    "alternating": Finding(
        "alternating",
        "The sides were not in memory together, and took turns process by process, which cancels less noise. "
        "With room for all of them, and no --alternate, they are interleaved.",
    ),
}
_PLACES = ("cluster", "gpus")
_GENERATIONS = {"generate": describe_generation, "serve": describe_serving}


@dataclass(frozen=True)
class Context:
    run: Run
    group: str
    changes: Sequence[str]
    swept: Sequence[str]
    effort: Effort
    rules: Rules
    secrets: list[str]
    known: dict[str, Any] = field(default_factory=dict)


def analyse_group(cases: list[Case], environments: list[dict[str, Any]], outcome: Outcome, context: Context) -> Record:
    sides = [
        Measured(case, trace, _result(index, case, environments[index], outcome, context))
        for index, (case, trace) in enumerate(zip(cases, outcome.traces))
    ]
    for index, side in enumerate(sides):
        if side.case.workload == "layers" and not side.trace.error:
            sides[index] = Measured(
                side.case, side.trace, *describe_layers(side.result, side.trace, context.rules.confidence)
            )
        elif side.case.workload == "op":
            sides[index] = replace(side, result=describe_operator(side.result, context.known))
    alive = [side for side in sides if not side.trace.error]
    comparisons = [
        comparison
        for other in alive[1:]
        for comparison in compare_sides(alive[0], other, outcome, context.effort, context.rules)
    ]
    if sides[0].trace.error:
        for comparison in (each for each in comparisons if each.metric == "latency" and each.difference is None):
            message = f"The baseline failed, so this is against {alive[0].result.change}. Fix it and run again."
            comparison.findings.append(Finding("baseline_failed", message))
    return Record([], [each for side in sides for each in (side.result, *side.rows.values())], comparisons)


def _case_as_used(case: Case, trace: Trace) -> dict[str, Any]:
    facts = {name: value for name, value in trace.facts.items() if value is not None}
    known = {"seed": DEFAULT_SEED, "params": {}, **case.given(), **facts}
    return {
        "model": case.model,
        **{name: known[name] for name in OPTIONS if name in known},
        "direction": "both" if case.train else case.direction or "forward",
    }


def _name(case: dict[str, Any], swept: Sequence[str], change: str, title: str | None) -> str:
    values = {**case.get("dim", {}), **case["params"], **case}
    changed = {word.partition("=")[0] for word in change.split()}
    shown = [name for name in dict.fromkeys((*SIZES, *swept)) if name in values and name not in changed]
    file, colon, factory = case["model"].rpartition(":")
    model = os.path.basename(file) + colon + factory if colon else os.path.basename(factory.rstrip("/"))
    named = title and title != case["model"] and not any(f"{size}=" in title for size in SIZES)
    return " ".join(
        [str(title) if named else model, *(f"{name}={setting(values[name])}" for name in shown), change]
    ).strip()


def _result(index: int, case: Case, environment: dict[str, Any], outcome: Outcome, context: Context) -> Result:
    trace, secrets = outcome.traces[index], context.secrets
    used, change = redact(_case_as_used(case, trace), secrets), redact_text(context.changes[index], secrets)
    setup = {name: value for name, value in trace.facts.items() if name not in OPTIONS and value is not None}
    differences = {name: part for name, part in environment.items() if part != context.run.environment.get(name)}
    usual = {**vars(Effort()), **vars(Rules())}
    settings = {
        k: v for k, v in {**vars(context.effort), **vars(context.rules)}.items() if v != usual[k] and k not in _PLACES
    }
    result = Result(
        os.urandom(8).hex(),
        "model",
        _name(used, context.swept, change, redact(context.known.get("name"), secrets)),
        used,
        "ok",
        findings=[Finding(code, redact_text(message, secrets)) for code, message in trace.findings.items()],
        run=context.run.id,
        group=context.group,
        side=index,
        sides=len(outcome.traces),
        change=change or None,
        isolation="in-process" if outcome.method == "in-process" else "process",
        setup=redact(setup, secrets) or None,
        environment=differences or None,
        asked=redact({**case.given(), "settings": settings}, secrets),
        samples=trace.blocks,
    )
    if trace.error:
        return replace(result, status="failed", error=Error(**redact(vars(trace.error), secrets)))
    samples = used.get("batch") and used["batch"] * replicas(used)
    metrics = trace_metrics(trace, samples, context.effort, context.rules.confidence)
    result.findings.extend(side_findings(case, trace, metrics["latency"], outcome, context.effort))
    if case.workload in _GENERATIONS:
        more, findings = _GENERATIONS[case.workload](used, trace, metrics, context.rules.confidence)
        metrics.update(more)
        result.findings.extend(findings)
    elif case.workload != "layers":
        parts = {
            name: timing(own, context.rules.confidence)
            for name, own in series_of(trace.blocks).items()
            if name != "latency"
        }
        rates = {
            f"{name}_throughput": per(parts[name], samples, "samples/s")
            for name in TRAINING
            if name in parts and samples
        }
        metrics.update(**parts, **rates)
    if outcome.method in _METHOD_NOTES:
        result.findings.append(_METHOD_NOTES[outcome.method])
    return replace(result, metrics=metrics)
