"""Compares sides that were measured together."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from infermeter.core.analysis.comparable import UsedCase, are_two_models, flag_changing_question, why_incomparable
from infermeter.core.analysis.measured import Measured
from infermeter.core.analysis.outputs import QUANTIZED, AllowedDifference
from infermeter.core.analysis.pairing import Pair, pair_up
from infermeter.core.analysis.reconciling import reconcile
from infermeter.core.analysis.settling import forecast
from infermeter.core.analysis.verdicts import build_comparison, rank_rows
from infermeter.core.analysis.workload import analysis_of
from infermeter.core.spec import registry
from infermeter.core.spec.case import FAIR
from infermeter.core.spec.findings import SHARED_INPUTS_CHANGED
from infermeter.core.spec.load import searched_load_option
from infermeter.core.spec.quality import ANSWERING, SAME_INPUTS
from infermeter.core.spec.record import Comparison, Finding, OutputCheck, Outputs, Result
from infermeter.core.spec.settings import Rules, SamplingSettings
from infermeter.core.spec.trace import Outcome, Trace
from infermeter.core.stats.sequential import FIRST_LOOK
from infermeter.search.capacity.analysis import compare_capacities
from infermeter.workloads.layers.rows import is_row

SAME_MODEL_ADVICE = ". The sides count as two models: if they are one, add --same-model to fail on this"
#: The phases that every new process pays for before its first fast call.
_STARTUP_PHASES = ("lower", "compile", "first_call")
#: The phases that are paid for only once, however many processes use their outcome.
_CONVERSION_PHASES = ("export", "quantize")


def compare_sides(
    baseline: Measured, candidate: Measured, outcome: Outcome, sampling_settings: SamplingSettings, rules: Rules
) -> list[Comparison]:
    """Return a candidate's comparisons with the baseline: one for each metric, and then one for each layer's row."""
    outputs, check = _check_outputs(baseline, candidate, sampling_settings, is_live=outcome.method == "in-process")
    is_capacity_search = bool(searched_load_option(baseline.case.given()))
    shared_fields = {"change": candidate.result.change, "method": outcome.method}
    of_model = []
    of_rows = []
    for name, pair in pair_up(baseline.trace, candidate.trace, candidate.trace.alpha or outcome.alpha, rules).items():
        fields: dict[str, Any] = {"rounds": pair.rounds, "alpha": pair.alpha, **shared_fields}
        if is_row(name):
            rows = baseline.rows[name], candidate.rows[name]
            of_rows.append(build_comparison(*rows, "latency", pair.ratio, rules.ungated(), **fields))
            continue
        comparison = build_comparison(
            baseline.result, candidate.result, name, pair.ratio, rules, outputs=outputs, **fields
        )
        if pair.is_asked and name != "energy" and not is_capacity_search:
            spent_seconds = max(baseline.trace.spent, candidate.trace.spent)
            comparison = _with_time_to_settle(comparison, pair, rules, spent_seconds, outcome.round_seconds)
        if name == "latency":
            comparison = _with_lead_evidence(comparison, baseline, candidate, check)
        of_model.append(comparison)

    of_model = reconcile(of_model, baseline.result, candidate.result, rules)
    if of_model and is_capacity_search:
        capacity = compare_capacities(baseline, candidate, outcome.alpha, rules, outputs=outputs, **shared_fields)
        if isinstance(capacity, Comparison):
            of_model.append(capacity)
        else:
            of_model[0].findings.append(capacity)
    return of_model + rank_rows(of_rows, list(baseline.rows.values()), list(candidate.rows.values()))


def _with_lead_evidence(latency: Comparison, baseline: Measured, candidate: Measured, check: OutputCheck) -> Comparison:
    """Return the comparison of latency with what only it holds: the output check, unfairness and break-even points."""
    results = baseline.result, candidate.result
    return replace(
        latency,
        findings=[*latency.findings, *_unfair_differences(baseline, candidate)],
        output_check=check,
        turns=next((block.turns for block in reversed(candidate.trace.blocks) if block.turns), None),
        break_even_calls=_break_even_calls(*results, latency, with_export=False),
        break_even_calls_with_export=_break_even_calls(*results, latency, with_export=True),
    )


def _used_case(side: Measured) -> UsedCase:
    """Return a side's case as it was given, with its options as they were really used."""
    return side.case, side.result.case


def _check_outputs(
    baseline: Measured, candidate: Measured, sampling_settings: SamplingSettings, is_live: bool
) -> tuple[Outputs, OutputCheck]:
    """Return whether the sides' outputs match, with the evidence and whether a difference is allowed."""
    if reason := why_incomparable(_used_case(baseline), _used_case(candidate), sampling_settings, is_live):
        return "unchecked", OutputCheck(reason, allowed=True)
    outputs, check = _compare_saved_outputs(baseline, candidate, sampling_settings, is_live)
    two_models = are_two_models(baseline.case, candidate.case, sampling_settings, is_live)
    if two_models and outputs == "differ" and not sampling_settings.allow_different_outputs:
        check = replace(check, message=check.message + SAME_MODEL_ADVICE)
    if outputs == "match" and _answer_differently(baseline, candidate):
        doubt = "the models' class names or later steps differ, so their answers may. Give --data"
        check = replace(check, doubt=doubt)
    return outputs, replace(check, allowed=sampling_settings.allow_different_outputs or two_models)


def _answer_differently(baseline: Measured, candidate: Measured) -> bool:
    """Return whether the sides are known to turn equal outputs into different answers."""
    ours, theirs = (side.trace.facts.get(ANSWERING, {}) for side in (baseline, candidate))
    return any(ours[part] != theirs[part] for part in ours.keys() & theirs.keys())


def _compare_saved_outputs(
    baseline: Measured, candidate: Measured, sampling_settings: SamplingSettings, is_live: bool
) -> tuple[Outputs, OutputCheck]:
    """Have the workload compare the outputs that the sides saved, unless they did not get the same inputs."""
    traces = [baseline.trace, candidate.trace]
    input_changes = [trace.findings.get("inputs_changed") for trace in traces] if is_live else []
    if SHARED_INPUTS_CHANGED in input_changes:
        return "unchecked", OutputCheck("a call changed the inputs that the sides share")
    if candidate.trace.facts.get(SAME_INPUTS) is False:
        return "unchecked", OutputCheck("the baseline's inputs do not fit the candidate. Give both the same sizes")
    if any(input_changes):  # a live side gets no copies of its inputs, so only its first call saw them unchanged
        traces = [Trace(outputs={"first": trace.outputs["first"]}) for trace in traces]
    allowed = _allowed_difference(baseline, candidate, sampling_settings)
    return analysis_of(baseline.case.workload).compare_outputs(traces[0], traces[1], allowed)


def _allowed_difference(
    baseline: Measured, candidate: Measured, sampling_settings: SamplingSettings
) -> AllowedDifference:
    """Return how far two sides' outputs may differ, from their precisions, their runtimes and the user's settings."""
    options = registry.options()
    arithmetic = set()
    for side in (baseline, candidate):
        for name, value in (*side.case.given().items(), *side.result.case.items()):
            option = options.get(name)
            if option and option.precision and value != option.off:
                arithmetic.add(option.precision(value))
        if sampling_settings.same_model and side.trace.facts.get("stored_dtype"):
            arithmetic.add(QUANTIZED)
    runtimes = {side.result.case.get("runtime") for side in (baseline, candidate)}
    return AllowedDifference(
        arithmetic=frozenset(arithmetic),
        tolerance=sampling_settings.tolerance,
        is_exported=any(registry.runtime(name).converts for name in runtimes if name),
        in_common=sampling_settings.same_model and baseline.case.model != candidate.case.model,
        may_rename=len(runtimes) > 1,
    )


def _unfair_differences(baseline: Measured, candidate: Measured) -> Iterator[Finding]:
    """Yield a finding for each difference in the sides' settings, weights or inputs that the user did not ask for."""
    baseline_facts = {**baseline.trace.facts, **baseline.trace.used}
    candidate_facts = {**candidate.trace.facts, **candidate.trace.used}

    def differs(fact: str) -> bool:
        before, after = baseline_facts.get(fact), candidate_facts.get(fact)
        return bool(before and after and before != after)

    def user_changed(*names: str) -> bool:
        return any(getattr(baseline.case, name) != getattr(candidate.case, name) for name in names)

    for name in FAIR:
        steering_options = [other for other, option in registry.options().items() if name in option.steers]
        if differs(name) and not user_changed(name, *steering_options):
            yield Finding(
                "unfair",
                f"The baseline ran with {name} {baseline_facts[name]}, and the candidate with {candidate_facts[name]}. "
                f"Give {registry.flag(name)} to make them equal.",
            )
    if user_changed("model", "params", "dtype") or differs("dtype"):
        return
    if flag_changing_question(_used_case(baseline), _used_case(candidate)):
        return
    for part in ("weights", "inputs"):
        if differs(f"{part}_digest"):
            yield Finding("unfair", f"The sides got different {part}. Make them from the seed alone.")


def _with_time_to_settle(
    comparison: Comparison, pair: Pair, rules: Rules, spent_seconds: float, round_seconds: float
) -> Comparison:
    """Return the comparison with the time that would probably settle it, if its verdict or its gate is undecided."""
    if outlook := forecast(comparison.metric, pair, rules):
        # In a longer run, early looks take half of the error rate.
        rounds = outlook.rounds_needed(pair.alpha / 2) * pair.rounds / pair.replicates
    elif pair.ratio.low is None:
        rounds = max(FIRST_LOOK, 2 * pair.rounds)
    else:
        return comparison
    needed_seconds = rounds * max(spent_seconds / pair.rounds, round_seconds)
    return replace(comparison, more_time=needed_seconds - spent_seconds, time_to_settle=needed_seconds)


def _break_even_calls(baseline: Result, candidate: Result, latency: Comparison, with_export: bool) -> int | None:
    """Return after how many calls a faster candidate has repaid its compiling, or its export too.

    It is None if the candidate is not faster, or has no such phase.
    """
    required_phase = "export" if with_export else "compile"
    if latency.verdict != "faster" or required_phase not in candidate.metrics:
        return None
    phases = _STARTUP_PHASES + _CONVERSION_PHASES if with_export else _STARTUP_PHASES

    def setup_seconds(result: Result) -> float:
        return sum(result.metrics[name].value or 0.0 for name in phases if name in result.metrics)

    seconds_saved_per_call = (baseline.metrics["latency"].value or 0.0) * (1 - latency.ratio)
    return max(0, math.ceil((setup_seconds(candidate) - setup_seconds(baseline)) / seconds_saved_per_call))
