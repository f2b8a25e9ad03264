"""A server that ends its answers early looks quick."""

from __future__ import annotations

from dataclasses import replace

from infermeter.core.spec.metrics import MEAN, PERCENTILES
from infermeter.core.spec.record import Comparison, Finding, Result
from infermeter.core.text.digits import number

_SLACK = 0.05
_GROW_WITH_LENGTH = ("latency", MEAN, *(name for name, (of, _) in PERCENTILES.items() if of == "latency"))


def at_equal_lengths(comparisons: list[Comparison], base: Result, other: Result) -> list[Comparison]:
    """A whole request gets no verdict where the sides' answers differ in length unasked."""
    ours, theirs = (metric.mean if (metric := side.metrics.get("output_tokens")) else None for side in (base, other))
    is_asked = base.case.get("new_tokens") != other.case.get("new_tokens")
    if is_asked or not ours or not theirs or abs(theirs / ours - 1) <= _SLACK:
        return comparisons
    lengths = f"the candidate's answers had {number(theirs)} tokens, and the baseline's {number(ours)}"
    message = f"Whole requests cannot be compared: {lengths}. Go by the first token and the decode step."
    comparisons[0].findings.append(Finding("other_length", message))

    def withheld(each: Comparison) -> Comparison:
        gate = each.gate and replace(each.gate, state="undecided")
        each = replace(each, verdict="inconclusive", sentence=f"inconclusive: {lengths}", gate=gate)
        return replace(each, more_time=None, time_to_settle=None, rarest_stall=None)

    return [withheld(each) if each.metric in _GROW_WITH_LENGTH else each for each in comparisons]
