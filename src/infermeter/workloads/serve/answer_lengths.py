"""Withholds verdicts on whole requests where a server ends its answers early, which only looks quick."""

from __future__ import annotations

from dataclasses import replace

from infermeter.core.spec.metrics import MEAN, PERCENTILES
from infermeter.core.spec.record import Comparison, Finding, Result
from infermeter.core.text.digits import number

#: The share by which the sides' mean lengths may differ and still count as equal.
_MAX_LENGTH_DIFFERENCE = 0.05
#: The metrics that grow with the length of an answer.
_WHOLE_REQUEST_METRICS = ("latency", MEAN, *(name for name, (timing, _) in PERCENTILES.items() if timing == "latency"))


def undecided_if_lengths_differ(comparisons: list[Comparison], base: Result, other: Result) -> list[Comparison]:
    """Return the comparisons, with those of whole requests inconclusive if the answers differ in length unasked."""
    baseline_tokens = _mean_output_tokens(base)
    candidate_tokens = _mean_output_tokens(other)
    is_asked = base.case.get("new_tokens") != other.case.get("new_tokens")
    if is_asked or not baseline_tokens or not candidate_tokens:
        return comparisons
    if abs(candidate_tokens / baseline_tokens - 1) <= _MAX_LENGTH_DIFFERENCE:
        return comparisons
    lengths = (
        f"the candidate's answers had {number(candidate_tokens)} tokens, and the baseline's {number(baseline_tokens)}"
    )
    message = f"Whole requests cannot be compared: {lengths}. Go by the first token and the decode step."
    comparisons[0].findings.append(Finding("other_length", message))
    return [
        _without_verdict(comparison, lengths) if comparison.metric in _WHOLE_REQUEST_METRICS else comparison
        for comparison in comparisons
    ]


def _mean_output_tokens(result: Result) -> float | None:
    """Return the mean number of tokens in a side's answers, or None if they were not counted."""
    metric = result.metrics.get("output_tokens")
    return metric.mean if metric else None


def _without_verdict(comparison: Comparison, reason: str) -> Comparison:
    """Return a comparison as inconclusive for this reason, without the advice that more time would settle it."""
    return replace(
        comparison,
        verdict="inconclusive",
        sentence=f"inconclusive: {reason}",
        gate=replace(comparison.gate, state="undecided") if comparison.gate else None,
        more_time=None,
        time_to_settle=None,
        rarest_stall=None,
    )
