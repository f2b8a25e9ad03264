"""Turns the traces of one group of sides into results and comparisons."""

from __future__ import annotations

import os
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from infermeter.core.analysis.findings import side_findings
from infermeter.core.analysis.measured import Context, Measured
from infermeter.core.analysis.metrics import count_samples_per_call, trace_metrics
from infermeter.core.analysis.paired import compare_sides
from infermeter.core.analysis.workload import analysis_of
from infermeter.core.spec import registry
from infermeter.core.spec.case import DEFAULT_SEED, SIZES, Case
from infermeter.core.spec.quality import DATA
from infermeter.core.spec.record import Comparison, Error, Finding, Record, Result
from infermeter.core.spec.settings import Rules, SamplingSettings
from infermeter.core.spec.trace import Outcome, Trace
from infermeter.core.text.digits import option_value_text
from infermeter.core.text.secrets import redact, redact_text

#: The caveat that each result gets if it was measured by one of these methods.
_METHOD_FINDINGS = {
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
#: These settings only say where a group ran, so a result does not store them.
_PLACEMENT_SETTINGS = ("cluster", "gpus")


def analyse_group(cases: list[Case], environments: list[dict[str, Any]], outcome: Outcome, context: Context) -> Record:
    """Return a record with the results of each measured side, and each candidate's comparisons with the baseline."""
    sides = [
        Measured(case, trace, _build_result(index, case, environments[index], outcome, context))
        for index, (case, trace) in enumerate(zip(cases, outcome.traces))
    ]
    sides = [_apply_workload_analysis(side, context) for side in sides]
    analysis = analysis_of(cases[0].workload)
    sides = analysis.describe_group(sides)
    comparisons = _compare_with_baseline(sides, outcome, context)
    for workload in dict.fromkeys(case.workload for case in cases):
        comparisons = analysis_of(workload).revise_comparisons(sides, comparisons, context)
    results = [result for side in sides for result in (side.result, *side.rows.values())]
    return Record([], results, [_without_secrets(comparison, context.secrets) for comparison in comparisons])


def _without_secrets(comparison: Comparison, secrets: list[str]) -> Comparison:
    """Return a comparison whose check of outputs holds no secret. That check may quote a side's exception."""
    check = comparison.output_check
    if not check:
        return comparison
    check = replace(check, message=redact_text(check.message, secrets), doubt=redact(check.doubt, secrets))
    return replace(comparison, output_check=check)


def case_as_used(case: Case, trace: Trace) -> dict[str, Any]:
    """Return the case's options with the values that its side really used."""
    reported = {name: value for name, value in trace.used.items() if value is not None}
    options = {"seed": DEFAULT_SEED, "params": {}, **case.given(), **reported}
    if "stored_dtype" in trace.facts:  # the model is a quantised file
        options["dtype"] = trace.facts["stored_dtype"]
    return {
        "model": reported.get("model", case.model),  # a server may name it
        **{name: options[name] for name in registry.options() if name in options},
        "direction": analysis_of(case.workload).direction(case),
    }


def _apply_workload_analysis(side: Measured, context: Context) -> Measured:
    """Return the side with the metrics and findings that its workload adds, whether or not it failed."""
    analysis = analysis_of(side.case.workload)
    if side.trace.error:
        return analysis.describe_failure(side, context)
    return analysis.describe(side, context)


def _compare_with_baseline(sides: list[Measured], outcome: Outcome, context: Context) -> list[Comparison]:
    """Compare each working side with the first that worked. If that is not the baseline, a finding says so."""
    working = [side for side in sides if side.trace.is_timed and not side.trace.error]
    comparisons = []
    for candidate in working[1:]:
        comparisons += compare_sides(working[0], candidate, outcome, context.sampling_settings, context.rules)
    if sides[0].trace.error:
        for comparison in comparisons:
            if comparison.metric == "latency" and comparison.difference is None:
                message = f"The baseline failed, so this is against {working[0].result.change}. Fix it and run again."
                comparison.findings.append(Finding("baseline_failed", message))
    return comparisons


def _build_result(index: int, case: Case, environment: dict[str, Any], outcome: Outcome, context: Context) -> Result:
    """Return the result of the side at `index`, with its error, or with the metrics and findings of any workload."""
    trace = outcome.traces[index]
    result = _result_without_metrics(index, case, environment, outcome, context)
    if trace.error:
        error = Error(**redact(vars(trace.error), context.secrets))
        # The user's own code gets raw inputs, and may print them.
        gets_raw_inputs = case.data and trace.facts.get(DATA, {}).get("kind") == "unknown"
        if gets_raw_inputs and not context.sampling_settings.keep_inputs:
            error = replace(error, stderr=None)
        return replace(result, status="failed", error=error)
    if not trace.is_timed:
        return result

    metrics = trace_metrics(
        trace, count_samples_per_call(result.case), context.sampling_settings, context.rules.confidence
    )
    suppressed_codes = registry.workload(case.workload).without_findings
    for finding in side_findings(case, trace, metrics, outcome, context.sampling_settings):
        if finding.code not in suppressed_codes:
            result.findings.append(finding)
    if outcome.method in _METHOD_FINDINGS:
        result.findings.append(_METHOD_FINDINGS[outcome.method])
    return replace(result, metrics=metrics)


def _result_without_metrics(
    index: int, case: Case, environment: dict[str, Any], outcome: Outcome, context: Context
) -> Result:
    """Return a result that says what the side at `index` was and how it was run, with secrets redacted."""
    trace = outcome.traces[index]
    secrets = context.secrets
    used_case = redact(case_as_used(case, trace), secrets)
    change = redact_text(context.changes[index], secrets)
    facts = {**trace.facts, "server": trace.server, "extra_info": context.known.get("extra_info") or None}
    setup = {name: value for name, value in facts.items() if value is not None}
    environment_changes = {
        name: value for name, value in environment.items() if value != context.run.environment.get(name)
    }
    also_changed = context.also_changed[index] if context.also_changed else None
    return Result(
        id=os.urandom(8).hex(),
        kind="model",
        name=_result_name(used_case, context.swept, change, redact(context.known.get("name"), secrets)),
        case=used_case,
        status="ok",
        findings=[Finding(code, redact_text(message, secrets)) for code, message in trace.findings.items()],
        run=context.run.id,
        group=context.group,
        side=index,
        sides=len(outcome.traces),
        change=change or None,
        isolation="in-process" if outcome.method == "in-process" else "process",
        setup=redact(setup, secrets) or None,
        environment=environment_changes or None,
        asked=redact({**case.given(), "settings": _non_default_settings(context)}, secrets),
        samples=trace.blocks,
        also_changed=also_changed or None,
    )


def _non_default_settings(context: Context) -> dict[str, Any]:
    """Return the sampling settings and the rules that differ from their defaults."""
    defaults = {**vars(SamplingSettings()), **vars(Rules())}
    settings = {**vars(context.sampling_settings), **vars(context.rules)}
    return {
        name: value for name, value in settings.items() if value != defaults[name] and name not in _PLACEMENT_SETTINGS
    }


def _result_name(case: dict[str, Any], swept: Sequence[str], change: str, title: str | None) -> str:
    """Return a result's name: its title or its model, then its sizes and swept options, then what it changes."""
    title = title or case.get("command")
    if title and title != case["model"] and not any(f"{size}=" in title for size in SIZES):
        subject = str(title)
    else:
        subject = _short_model_name(case["model"])
    values = {**case.get("dim", {}), **case["params"], **case}
    changed_names = {word.partition("=")[0] for word in change.split()}
    options = [
        f"{name}={option_value_text(values[name])}"
        for name in dict.fromkeys((*SIZES, *swept))
        if name in values and name not in changed_names
    ]
    return " ".join([subject, *options, change]).strip()


def _short_model_name(model: str) -> str:
    """Return a model's name without its folders, such as `net.py:make` for `models/net.py:make`."""
    path, colon, factory = model.rpartition(":")
    if colon:
        return f"{os.path.basename(path)}:{factory}"
    return os.path.basename(model.rstrip("/"))
