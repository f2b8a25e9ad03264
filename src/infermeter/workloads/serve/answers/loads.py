"""Decides at which load a side's answers are checked."""

from __future__ import annotations

from itertools import accumulate

from infermeter.core.spec.case import Case
from infermeter.core.spec.load import limits_of, searched_load_option
from infermeter.core.spec.record import Block
from infermeter.search.capacity.estimate import seems_to_keep, waves_of


def streams_to_check(case: Case, blocks: list[Block]) -> int:
    """Return the most requests that were in flight at the case's load, or at any load that its capacity may count."""
    waves = waves_of(blocks)
    if case.rate:
        waves = [wave for wave in waves if wave.rate]
    if searched_load_option(case.given()):
        waves = [wave for wave in waves if seems_to_keep([wave], limits_of(case.limit))] or waves[:1]
    streams = max(map(_most_in_flight, waves), default=1)
    # Arrivals overlap sooner or later, even if these few did not.
    return max(streams, 2) if case.rate and waves and case.concurrency != 1 else streams


def _most_in_flight(wave: Block) -> int:
    """Return the most requests that a wave had sent and not yet got answered."""
    if wave.concurrency:
        return wave.concurrency
    changes = []
    for (due, sent), latency in zip((wave.parts or {})["due"], wave.values):
        changes += [(sent, 1), (due + latency, -1)]
    return max(accumulate(change for _, change in sorted(changes)))
