"""Comparisons between sides that were measured together."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass, field, replace

from infermeter.analysis.outputs import check_outputs
from infermeter.analysis.pairing import cold_allowance, pair_up, shared_luck
from infermeter.analysis.tokens import check_tokens
from infermeter.analysis.verdicts import judge, ranked
from infermeter.models import source_name
from infermeter.spec.case import OPTIONS, Case, flag
from infermeter.spec.effort import Effort, Rules
from infermeter.spec.record import Comparison, Finding, OutputCheck, Outputs, Result
from infermeter.spec.rows import is_row
from infermeter.spec.trace import Outcome, Trace
from infermeter.stats.intervals import from_rounds, shared_reach
from infermeter.stats.sequential import FIRST_LOOK, room_for_verdict, rounds_to_settle
from infermeter.text.digits import rough_percent

_ALSO_COMPARED = ("peak_memory", "peak_device_memory", "energy")
# Forks of one server hold nearly the same pages, so their spread leaves out how two servers differ.
_MEMORY_ALLOWANCE = 0.005
_AT_EVERY_START = ("lower", "compile", "first_call")
_ONCE = ("export", "quantize")
_MUST_AGREE = ("dtype", "threads", "device", "matmul_precision")


@dataclass(frozen=True)
class Measured:
    case: Case
    trace: Trace
    result: Result
    #: Of `layers`, by the names that their samples had.
    rows: dict[str, Result] = field(default_factory=dict)


def compare_sides(
    base: Measured, other: Measured, outcome: Outcome, effort: Effort, rules: Rules
) -> Iterator[Comparison]:
    outputs, check = _outputs(base, other, effort, outcome.method == "in-process")
    common = {"outputs": outputs, "change": other.result.change, "method": outcome.method}
    rows = []
    for name, pair in pair_up(base.trace, other.trace, outcome.alpha).items():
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
    for name in _ALSO_COMPARED:
        ours, theirs = (side.result.metrics[name].values or [] for side in (base, other))
        if logs := [math.log(b / a) for a, b in zip(ours, theirs) if a and b]:
            ratio = from_rounds(logs, outcome.alpha).widened(allowance if name == "peak_memory" else 0.0)
            yield judge(base.result, other.result, name, ratio, rules, rounds=len(logs), alpha=outcome.alpha, **common)
    yield from ranked(rows, list(base.rows.values()), list(other.rows.values()))


def _changed_question(base: Measured, other: Measured) -> str | None:
    """An option that gives the sides other inputs or weights."""
    for name, option in OPTIONS.items():
        differs = getattr(base.case, name) != getattr(other.case, name)
        if option.changes_answer and differs and base.result.case.get(name) != other.result.case.get(name):
            return flag(name)
    return None


def _outputs(base: Measured, other: Measured, effort: Effort, live: bool) -> tuple[Outputs, OutputCheck]:
    if option := _changed_question(base, other):
        return "unchecked", OutputCheck(f"the sides differ in {option}")
    if "serve" in (base.case.workload, other.case.workload):
        return "unchecked", OutputCheck("a server gets a fresh prompt for each request")
    if base.case.train:
        return "unchecked", OutputCheck("each step changes the weights")
    if any("inputs_changed" in side.trace.findings for side in (base, other)):
        return "unchecked", OutputCheck("a call changed the inputs that the sides share")
    two_models = base.case.model != other.case.model and not live
    # Two factories may well be two ways to compute one thing, so they are still checked.
    if two_models and {source_name(side.case.model) for side in (base, other)} != {"factory"}:
        return "unchecked", OutputCheck("the sides are different models")
    arithmetic = [str(base.case.dtype), str(other.case.dtype)]
    for case in (base.result.case, other.result.case):
        arithmetic += [str(case.get("dtype")), str(case.get("autocast"))]
        arithmetic += ["tf32"] if case.get("matmul_precision") == "high" else []
        arithmetic += (
            ["int8"] if str(case.get("quantize")).endswith(("int8", "int4")) or case.get("quantization_config") else []
        )
    check_them = check_tokens if base.case.workload == "generate" else check_outputs
    outputs, check = check_them(base.trace.outputs, other.trace.outputs, arithmetic, effort.tolerance)
    return outputs, replace(check, allowed=effort.allow_different_outputs or two_models)


def _unfairness(base: Measured, other: Measured) -> Iterator[Finding]:
    """Differences between the sides that nobody asked for."""
    ours, theirs = base.trace.facts, other.trace.facts

    def differs(fact: str) -> bool:
        return bool(ours.get(fact) and theirs.get(fact) and ours[fact] != theirs[fact])

    def asked(*names: str) -> bool:
        return any(getattr(base.case, name) != getattr(other.case, name) for name in names)

    for name in _MUST_AGREE:
        if differs(name) and not asked(
            name, "env", "params", "cpus", "numa_node", "ranks", *(["provider"] if name == "device" else [])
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
