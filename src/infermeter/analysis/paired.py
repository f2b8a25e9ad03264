"""Comparisons between sides that were measured together."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import replace

from infermeter.analysis.measured import Measured
from infermeter.analysis.outputs import Allowed
from infermeter.analysis.pairing import cold_allowance, pair_up, shared_luck
from infermeter.analysis.series import compared
from infermeter.analysis.verdicts import judge, ranked
from infermeter.spec import registry
from infermeter.spec.applicability import in_effect
from infermeter.spec.case import FAIR
from infermeter.spec.effort import Effort, Rules
from infermeter.spec.parts import imported
from infermeter.spec.record import Comparison, Finding, OutputCheck, Outputs, Result
from infermeter.spec.registry import flag
from infermeter.spec.rows import is_row
from infermeter.spec.sources import is_script
from infermeter.spec.trace import Outcome, Trace
from infermeter.stats.intervals import from_rounds, shared_reach
from infermeter.stats.sequential import FIRST_LOOK, room_for_verdict, rounds_to_settle
from infermeter.text.digits import rough_percent

# Forks of one server hold nearly the same pages, so their spread leaves out how two servers differ.
_MEMORY_ALLOWANCE = 0.005
_AT_EVERY_START = ("lower", "compile", "first_call")
_ONCE = ("export", "quantize")


def compare_sides(
    base: Measured, other: Measured, outcome: Outcome, effort: Effort, rules: Rules
) -> Iterator[Comparison]:
    outputs, check = _outputs(base, other, effort, outcome.method == "in-process")
    common = {"outputs": outputs, "change": other.result.change, "method": outcome.method}
    rows = []
    pairs = pair_up(base.trace, other.trace, outcome.alpha)
    for name, pair in pairs.items():
        more = {"rounds": len(pair.logs), "alpha": pair.alpha, **common}
        if is_row(name):
            ungated, more["outputs"] = replace(rules, fail_if_slower=None), "unchecked"
            rows.append(judge(base.rows[name], other.rows[name], "latency", pair.ratio, ungated, **more))
            continue
        timing = judge(base.result, other.result, name, pair.ratio, rules, **more)
        timing = _with_advice(timing, pair.logs, base.trace, other.trace, rules)
        if name == "latency":
            timing.findings.extend(_unfairness(base, other))
            timing = replace(
                timing,
                output_check=check,
                break_even_calls=_break_even(base.result, other.result, timing, _AT_EVERY_START),
                break_even_calls_with_export=_break_even(base.result, other.result, timing, _AT_EVERY_START + _ONCE),
            )
        yield timing
    allowance = max(_MEMORY_ALLOWANCE, cold_allowance(base.result, other.result))
    for name in (
        name for name in compared(base.result.metrics.keys() & other.result.metrics.keys()) if name not in pairs
    ):
        ours, theirs = (side.result.metrics[name].values or [] for side in (base, other))
        if logs := [math.log(b / a) for a, b in zip(ours, theirs) if a and b]:
            ratio = from_rounds(logs, outcome.alpha).widened(allowance if name == "peak_memory" else 0.0)
            yield judge(base.result, other.result, name, ratio, rules, rounds=len(logs), alpha=outcome.alpha, **common)
    yield from ranked(rows, list(base.rows.values()), list(other.rows.values()))


def _changed_question(base: Measured, other: Measured) -> str | None:
    """An option that gives the sides other inputs or weights."""
    for name in registry.changing("question"):
        differs = in_effect(base.case).get(name) != in_effect(other.case).get(name)
        if differs and base.result.case.get(name) != other.result.case.get(name):
            return flag(name)
    return None


def _outputs(base: Measured, other: Measured, effort: Effort, live: bool) -> tuple[Outputs, OutputCheck]:
    if option := _changed_question(base, other):
        return "unchecked", OutputCheck(f"the sides differ in {option}")
    workloads = [registry.workload(side.case.workload) for side in (base, other)]
    for reason in filter(None, (each.unchecked for each in workloads)):
        return "unchecked", OutputCheck(reason)
    if any("inputs_changed" in side.trace.findings for side in (base, other)):
        return "unchecked", OutputCheck("a call changed the inputs that the sides share")
    two_models = base.case.model != other.case.model and not live
    # Two factories may well be two ways to compute one thing, so they are still checked.
    if two_models and not (is_script(base.case.model) and is_script(other.case.model)):
        return "unchecked", OutputCheck("the sides are different models")
    options, cases = (
        registry.options(),
        (case for side in (base, other) for case in (side.case.given(), side.result.case)),
    )
    arithmetic = frozenset(
        precision(value) for case in cases for name, value in case.items()
        if name in options and (precision := options[name].precision) and value != options[name].off
    )  # fmt: skip
    runtimes = (side.result.case.get("runtime") for side in (base, other))
    allowed = Allowed(arithmetic, effort.tolerance, any(name and registry.runtime(name).converts for name in runtimes))
    check_them = imported(workloads[0].check_outputs)
    outputs, check = check_them(base.trace.outputs, other.trace.outputs, allowed)
    return outputs, replace(check, allowed=effort.allow_different_outputs or two_models)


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
    if not (asked("model", "params", "dtype") or differs("dtype") or _changed_question(base, other)):
        for part in ("weights", "inputs"):
            if differs(f"{part}_digest"):
                yield Finding("unfair", f"The sides got different {part}. Make them from the seed alone.")


def _with_advice(comparison: Comparison, logs: list[float], base: Trace, other: Trace, rules: Rules) -> Comparison:
    """What would settle a verdict or a gate that is still open."""
    rooms = [room_for_verdict(comparison.ratio, rules.margin)] if comparison.verdict == "inconclusive" else []
    if comparison.gate and comparison.gate.state == "undecided":
        rooms.append(abs(math.log1p(comparison.gate.threshold) - math.log(comparison.ratio)))
    if not rooms:
        return comparison
    assert comparison.alpha
    floor = shared_reach(shared_luck(base, other), comparison.alpha)
    if 0 < floor >= min(rooms) and logs[1:]:
        message = (
            f"Sides that import their framework apart cannot be resolved to better than {rough_percent(floor)}, "
            "so more time may not settle it. Give a wider margin, or choose between them with --set."
        )
        comparison.findings.append(Finding("resolution", message))
        floor = 0.0
    room = math.sqrt(max(0.0, min(rooms) ** 2 - floor**2))
    rounds = rounds_to_settle(logs, room, comparison.alpha) if logs[1:] else FIRST_LOOK
    return replace(comparison, more_time=max(base.spent, other.spent) * (rounds / len(logs) - 1))


def _break_even(base: Result, other: Result, comparison: Comparison, phases: tuple[str, ...]) -> int | None:
    def cost(result: Result) -> float:
        return sum(result.metrics[name].value or 0.0 for name in phases if name in result.metrics)

    last = "compile" if phases == _AT_EVERY_START else "export"
    if comparison.verdict != "faster" or last not in other.metrics:
        return None
    saved = (base.metrics["latency"].value or 0.0) * (1 - comparison.ratio)
    return max(0, math.ceil((cost(other) - cost(base)) / saved))
