"""Recognises measurements that a search's deadline cut short. They say nothing about what was measured."""

from __future__ import annotations

from collections.abc import Iterable

from infermeter.core.processes.process import PAST_DEADLINE
from infermeter.core.spec.record import Comparison, Result


def was_cut_short(results: Iterable[Result], comparisons: Iterable[Comparison]) -> bool:
    """Return whether the deadline ended one of these sides, or the check of their outputs."""
    reasons = [result.error.message for result in results if result.error]
    reasons += [comparison.correct_reason or "" for comparison in comparisons]
    return any(PAST_DEADLINE in reason for reason in reasons)
