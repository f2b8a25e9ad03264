"""One group's traces as results and comparisons."""

from __future__ import annotations

import os
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from infermeter.core.analysis.findings import side_findings
from infermeter.core.analysis.measured import Context, Measured
from infermeter.core.analysis.metrics import samples_a_call, trace_metrics
from infermeter.core.analysis.paired import compare_sides
from infermeter.core.analysis.workload import analysis_of
from infermeter.core.spec import registry
from infermeter.core.spec.case import DEFAULT_SEED, SIZES, Case
from infermeter.core.spec.quality import DATA
from infermeter.core.spec.record import Error, Finding, Record, Result
from infermeter.core.spec.settings import Rules, SamplingSettings
from infermeter.core.spec.trace import Outcome, Trace
from infermeter.core.text.digits import setting
from infermeter.core.text.secrets import redact, redact_text

_METHOD_NOTES = {
    "in-process": Finding(
        "in_process",
        "Measured in this process, so the interval holds for this process only. "
        "For one across fresh processes, pass file.py:factory.",
    ),
    "alternating": Finding(
        "alternating",
        "The sides were not in memory together, and took turns process by process, which cancels less noise. "
        "They are interleaved where they can all run at once, bear being paused, and --alternate is not given.",
    ),
}
_PLACES = ("cluster", "gpus")


def analyse_group(cases: list[Case], environments: list[dict[str, Any]], outcome: Outcome, context: Context) -> Record:
    sides = [
        Measured(case, trace, _result(index, case, environments[index], outcome, context))
        for index, (case, trace) in enumerate(zip(cases, outcome.traces))
    ]
    for index, side in enumerate(sides):
        analysis = analysis_of(side.case.workload)
        describe = analysis.describe_failure if side.trace.error else analysis.describe
        sides[index] = describe(side, context)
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


def case_as_used(case: Case, trace: Trace) -> dict[str, Any]:
    """Return the case's options with the values that its side really used."""
    facts = {name: value for name, value in trace.used.items() if value is not None}
    known = {"seed": DEFAULT_SEED, "params": {}, **case.given(), **facts}
    known.update({"dtype": trace.facts["stored_dtype"]} if "stored_dtype" in trace.facts else {})  # of a quantised file
    return {
        "model": facts.get("model", case.model),  # a server may name it
        **{name: known[name] for name in registry.options() if name in known},
        "direction": analysis_of(case.workload).direction(case),
    }


def _name(case: dict[str, Any], swept: Sequence[str], change: str, title: str | None) -> str:
    values = {**case.get("dim", {}), **case["params"], **case}
    changed = {word.partition("=")[0] for word in change.split()}
    shown = [name for name in dict.fromkeys((*SIZES, *swept)) if name in values and name not in changed]
    title = title or case.get("command")
    file, colon, factory = case["model"].rpartition(":")
    model = os.path.basename(file) + colon + factory if colon else os.path.basename(factory.rstrip("/"))
    named = title and title != case["model"] and not any(f"{size}=" in title for size in SIZES)
    return " ".join(
        [str(title) if named else model, *(f"{name}={setting(values[name])}" for name in shown), change]
    ).strip()


def _result(index: int, case: Case, environment: dict[str, Any], outcome: Outcome, context: Context) -> Result:
    trace, secrets = outcome.traces[index], context.secrets
    used, change = redact(case_as_used(case, trace), secrets), redact_text(context.changes[index], secrets)
    more = {"server": trace.server, "extra_info": context.known.get("extra_info") or None}
    setup = {name: value for name, value in {**trace.facts, **more}.items() if value is not None}
    differences = {name: part for name, part in environment.items() if part != context.run.environment.get(name)}
    usual = {**vars(SamplingSettings()), **vars(Rules())}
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
        also_changed=context.also_changed[index] or None if context.also_changed else None,
    )
    if trace.error:
        error = Error(**redact(vars(trace.error), secrets))
        is_fed = case.data and trace.facts.get(DATA, {}).get("kind") == "unknown"
        if is_fed and not context.effort.keep_inputs:  # the user's own code gets raw inputs, and may print them
            error = replace(error, stderr=None)
        return replace(result, status="failed", error=error)
    metrics = trace_metrics(trace, samples_a_call(used), context.effort, context.rules.confidence)
    findings, unsaid = (
        side_findings(case, trace, metrics, outcome, context.effort),
        registry.workload(case.workload).without_findings,
    )
    result.findings.extend(each for each in findings if each.code not in unsaid)
    if outcome.method in _METHOD_NOTES:
        result.findings.append(_METHOD_NOTES[outcome.method])
    return replace(result, metrics=metrics)
