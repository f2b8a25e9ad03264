"""Comparisons between sides that were measured together."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import replace

from infermeter.core.analysis.comparable import UsedCase, are_two_models, changed_question, why_incomparable
from infermeter.core.analysis.measured import Measured
from infermeter.core.analysis.outputs import QUANTIZED, Allowed
from infermeter.core.analysis.pairing import Pair, pair_up
from infermeter.core.analysis.reconciling import reconciled
from infermeter.core.analysis.settling import forecast
from infermeter.core.analysis.verdicts import judge, ranked
from infermeter.core.analysis.workload import analysis_of
from infermeter.core.spec import registry
from infermeter.core.spec.case import FAIR
from infermeter.core.spec.findings import SHARED_INPUTS_CHANGED
from infermeter.core.spec.load import searched
from infermeter.core.spec.quality import SAME_INPUTS
from infermeter.core.spec.record import Comparison, Finding, OutputCheck, Outputs, Result
from infermeter.core.spec.registry import flag
from infermeter.core.spec.settings import Rules, SamplingSettings
from infermeter.core.spec.trace import Outcome, Trace
from infermeter.core.stats.sequential import FIRST_LOOK
from infermeter.search.capacity.analysis import compare_capacities
from infermeter.workloads.layers.rows import is_row

_AT_EVERY_START = ("lower", "compile", "first_call")
SAME_MODEL_ADVICE = ". The sides count as two models: if they are one, add --same-model to fail on this"
_ONCE = ("export", "quantize")


def compare_sides(
    base: Measured, other: Measured, outcome: Outcome, effort: SamplingSettings, rules: Rules
) -> Iterator[Comparison]:
    outputs, check = _outputs(base, other, effort, outcome.method == "in-process")
    common = {"outputs": outputs, "change": other.result.change, "method": outcome.method}
    rows = []
    wholes = []
    for name, pair in pair_up(base.trace, other.trace, other.trace.alpha or outcome.alpha, rules).items():
        more = {"rounds": pair.rounds, "alpha": pair.alpha, **common}
        if is_row(name):
            more["outputs"] = "unchecked"
            rows.append(judge(base.rows[name], other.rows[name], "latency", pair.ratio, rules.ungated(), **more))
            continue
        each = judge(base.result, other.result, name, pair.ratio, rules, **more)
        if pair.is_asked and name != "energy" and not searched(base.case.given()):
            each = _with_advice(each, pair, base.trace, other.trace, rules, outcome)
        if name == "latency":
            each.findings.extend(_unfairness(base, other))
            each = replace(
                each,
                output_check=check,
                turns=next((block.turns for block in reversed(other.trace.blocks) if block.turns), None),
                break_even_calls=_break_even(base.result, other.result, each, _AT_EVERY_START),
                break_even_calls_with_export=_break_even(base.result, other.result, each, _AT_EVERY_START + _ONCE),
            )
        wholes.append(each)
    wholes = reconciled(wholes, base.result, other.result, rules)
    if wholes and searched(base.case.given()):
        found = compare_capacities(base, other, outcome.alpha, rules, **common)
        wholes.append(found) if isinstance(found, Comparison) else wholes[0].findings.append(found)
    yield from wholes
    yield from ranked(rows, list(base.rows.values()), list(other.rows.values()))


def _as_used(side: Measured) -> UsedCase:
    return side.case, side.result.case


def _outputs(base: Measured, other: Measured, effort: SamplingSettings, live: bool) -> tuple[Outputs, OutputCheck]:
    if reason := why_incomparable(_as_used(base), _as_used(other), effort, live):
        return "unchecked", OutputCheck(reason, allowed=True)
    outputs, check = _compare_calls(base, other, effort, live)
    two_models = are_two_models(base.case, other.case, effort, live)
    if two_models and outputs == "differ" and not effort.allow_different_outputs:
        check = replace(check, message=check.message + SAME_MODEL_ADVICE)
    return outputs, replace(check, allowed=effort.allow_different_outputs or two_models)


def _compare_calls(
    base: Measured, other: Measured, effort: SamplingSettings, live: bool
) -> tuple[Outputs, OutputCheck]:
    changed = [side.trace.findings.get("inputs_changed") for side in (base, other) if live]
    if SHARED_INPUTS_CHANGED in changed:
        return "unchecked", OutputCheck("a call changed the inputs that the sides share")
    if other.trace.facts.get(SAME_INPUTS) is False:
        return "unchecked", OutputCheck("the baseline's inputs do not fit the candidate. Give both the same sizes")
    options, cases = (
        registry.options(),
        (case for side in (base, other) for case in (side.case.given(), side.result.case)),
    )
    arithmetic = frozenset(
        precision(value) for case in cases for name, value in case.items()
        if name in options and (precision := options[name].precision) and value != options[name].off
    )  # fmt: skip
    if effort.same_model and any(side.trace.facts.get("stored_dtype") for side in (base, other)):
        arithmetic |= {QUANTIZED}
    runtimes = {side.result.case.get("runtime") for side in (base, other)}
    allowed = Allowed(arithmetic, effort.tolerance, any(name and registry.runtime(name).converts for name in runtimes))
    in_common = effort.same_model and base.case.model != other.case.model
    allowed = replace(allowed, in_common=in_common, may_rename=len(runtimes) > 1)
    traces = [side.trace for side in (base, other)]
    if any(changed):  # a live side gets no copies of its inputs, so only its first call saw them unchanged
        traces = [Trace(outputs={"first": trace.outputs["first"]}) for trace in traces]
    return analysis_of(base.case.workload).compare_outputs(traces[0], traces[1], allowed)


def _unfairness(base: Measured, other: Measured) -> Iterator[Finding]:
    """Differences between the sides that nobody asked for."""
    ours, theirs = ({**side.trace.facts, **side.trace.used} for side in (base, other))

    def differs(fact: str) -> bool:
        return bool(ours.get(fact) and theirs.get(fact) and ours[fact] != theirs[fact])

    def asked(*names: str) -> bool:
        return any(getattr(base.case, name) != getattr(other.case, name) for name in names)

    for name in FAIR:
        if differs(name) and not asked(
            name, *(each for each, option in registry.options().items() if name in option.steers)
        ):
            yield Finding(
                "unfair",
                f"The baseline ran with {name} {ours[name]}, and the candidate with {theirs[name]}. "
                f"Give {flag(name)} to make them equal.",
            )
    if not (asked("model", "params", "dtype") or differs("dtype") or changed_question(_as_used(base), _as_used(other))):
        for part in ("weights", "inputs"):
            if differs(f"{part}_digest"):
                yield Finding("unfair", f"The sides got different {part}. Make them from the seed alone.")


def _with_advice(each: Comparison, pair: Pair, base: Trace, other: Trace, rules: Rules, outcome: Outcome) -> Comparison:
    """What would settle a verdict or a gate that is still open."""
    spent = max(base.spent, other.spent)
    if found := forecast(each.metric, pair, rules):
        # In a longer run, early looks take half of the error rate.
        rounds = found.rounds_needed(pair.alpha / 2) * pair.rounds / pair.replicates
    elif pair.ratio.low is None:
        rounds = max(FIRST_LOOK, 2 * pair.rounds)
    else:
        return each
    needed = rounds * max(spent / pair.rounds, outcome.round_seconds)
    return replace(each, more_time=needed - spent, time_to_settle=needed)


def _break_even(base: Result, other: Result, comparison: Comparison, phases: tuple[str, ...]) -> int | None:
    def cost(result: Result) -> float:
        return sum(result.metrics[name].value or 0.0 for name in phases if name in result.metrics)

    last = "compile" if phases == _AT_EVERY_START else "export"
    if comparison.verdict != "faster" or last not in other.metrics:
        return None
    saved = (base.metrics["latency"].value or 0.0) * (1 - comparison.ratio)
    return max(0, math.ceil((cost(other) - cost(base)) / saved))
