"""Decides which benchmarks of a test suite fail the run, and why."""

from __future__ import annotations

import math

from infermeter.core.analysis.problems import fails_gate
from infermeter.core.spec import registry
from infermeter.core.spec.record import Comparison, Record, Result
from infermeter.core.spec.used_up_state import STOPPED_WORK_SPEEDUP, USES_UP_STATE
from infermeter.core.stats.intervals import from_rounds
from infermeter.core.stats.sequential import FIRST_LOOK, gate_state
from infermeter.core.text.digits import number, quantity
from infermeter.workloads.pytest_suite.declaration import STOPPED_WORK_REMEDY

#: First calls are noisy, so their interval may stay wide. Being this many times over the gate in every round is proof
#: of a slowdown too.
_CONCLUSIVE_EXCESS_FACTOR = 2.0
#: A call that takes longer does more than look its answer up.
_MAX_LOOKUP_SECONDS = 20e-6


def id_of_test(result: Result) -> str:
    """Return pytest's id of the test that a result measured."""
    return str(result.case["params"]["test"])


def failed_tests(record: Record) -> dict[str, str]:
    """Return why each test fails the run, by its id."""
    results = {result.id: result for result in record.results}
    failed = {**_unmeasurable_tests(record), **tests_that_stopped_working(record)}
    for comparison in filter(fails_gate, record.comparisons):
        failed.setdefault(id_of_test(results[comparison.candidate]), _why_gate_fails(comparison))
    return failed


def _why_gate_fails(comparison: Comparison) -> str:
    """Return the message for a comparison that fails its gate: why it was not measured, or else its verdict."""
    for finding in comparison.findings:
        if finding.code == "gate_unmeasured":
            return finding.message
    label = "" if comparison.metric == "latency" else f"{registry.metric(comparison.metric).label} "
    return f"{label}{comparison.sentence}"


def _unmeasurable_tests(record: Record) -> dict[str, str]:
    """Return the error of each test that cannot be measured in the working tree, by its id.

    One that cannot be measured at the other revision either is no fault of the change, unless it would time nothing.
    """
    failing_baselines = {result.group for result in record.results if not result.side and result.error}
    failed = {}
    for result in record.results:
        if not (result.side and result.error):
            continue
        if result.group not in failing_baselines or result.error.message.startswith(USES_UP_STATE):
            failed[id_of_test(result)] = result.error.message
    return failed


def tests_that_stopped_working(record: Record) -> dict[str, str]:
    """Return the tests whose verdict is void, as their timed calls skip the work that the first call does."""
    results = {result.id: result for result in record.results}
    void = {}
    for comparison in record.comparisons:
        if comparison.metric != "latency":
            continue
        baseline, candidate = results[comparison.baseline], results[comparison.candidate]
        reason = _describe_hidden_slowdown(comparison, baseline, candidate) or _describe_cached_answer(candidate)
        if reason:
            void[id_of_test(candidate)] = f"{reason} {STOPPED_WORK_REMEDY}"
    return void


def _first_call_seconds(result: Result) -> dict[int, float]:
    """Return the seconds that the first call of each round's process took, by round."""
    return {block.round: block.values[0] for block in result.samples if block.phase == "first_call"}


def _does_work_once(side: Result, usual_seconds: float) -> bool:
    """Return whether the first call of every process took far longer than a timed call."""
    return min(_first_call_seconds(side).values(), default=0.0) > STOPPED_WORK_SPEEDUP * usual_seconds


def _usual_seconds(result: Result) -> float:
    """Return the typical time of a timed call, or 0 if there is none."""
    return result.metrics["latency"].value or 0.0


def _describe_cached_answer(candidate: Result) -> str | None:
    """Return a sentence if the timed calls only look up what the first call computed, or else None."""
    is_cached = any(finding.code == "repeat_is_cheap" for finding in candidate.findings)
    usual_seconds = _usual_seconds(candidate)
    if is_cached and usual_seconds < _MAX_LOOKUP_SECONDS and _does_work_once(candidate, usual_seconds):
        return "The call remembers its answer, so only its first call does the work."
    return None


def _describe_hidden_slowdown(comparison: Comparison, baseline: Result, candidate: Result) -> str | None:
    """Return a sentence if only the first calls do the work and they trip the gate, or else None.

    That happens when a call uses something up, as by emptying a file or a database.
    """
    gate, usual_seconds = comparison.gate, _usual_seconds(candidate)
    if not gate or gate.state == "tripped" or not comparison.alpha:
        return None
    if not (_does_work_once(baseline, usual_seconds) and _does_work_once(candidate, usual_seconds)):
        return None
    before, after = _first_call_seconds(baseline), _first_call_seconds(candidate)
    ratios = [after[round_index] / before[round_index] for round_index in after if round_index in before]
    if len(ratios) < FIRST_LOOK:
        return None
    estimate = from_rounds([math.log(ratio) for ratio in ratios], comparison.alpha)
    is_conclusive = min(ratios) > _CONCLUSIVE_EXCESS_FACTOR * (1 + gate.threshold)
    if not is_conclusive and gate_state(estimate, gate.threshold) != "tripped":
        return None
    return (
        f"Its first call is {number(estimate.value)}x slower. Later calls take only {quantity(usual_seconds, 's', 2)}, "
        "so the call seems to use up its state."
    )
