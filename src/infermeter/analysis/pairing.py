"""Two sides' blocks as one log ratio a round, and whether those settle the question."""

from __future__ import annotations

import math
from collections.abc import Iterable
from dataclasses import dataclass
from statistics import median

from infermeter.analysis.series import judged, series_of
from infermeter.spec.effort import Rules
from infermeter.spec.record import Block, Result
from infermeter.spec.trace import Trace
from infermeter.stats.describe import midmean
from infermeter.stats.intervals import Estimate, from_rounds
from infermeter.stats.sequential import direction, gate_state

# Forks keep what their server fixed, such as where its libraries lie. Between two servers that is worth
# about this much, as a deviation, and no number of rounds averages it out.
SERVER_LUCK = 0.005


def shared_luck(baseline: Trace, candidate: Trace) -> float:
    return 0.0 if baseline.server == candidate.server else SERVER_LUCK


def cold_allowance(first: Result, second: Result) -> float:
    """For host memory. A cold worker also holds pages that only importing touched, and a fork does not."""
    return float(len({bool((each.setup or {}).get("server")) for each in (first, second)}) > 1)


@dataclass(frozen=True)
class Pair:
    """One timing of two sides."""

    #: One a round.
    logs: list[float]
    ratio: Estimate
    alpha: float


def pair_up(baseline: Trace, candidate: Trace, alpha: float) -> dict[str, Pair]:
    """Each timing that gets a verdict. They share `alpha` evenly."""
    ours, theirs = series_of(baseline.blocks), series_of(candidate.blocks)
    logs = {name: paired_logs(ours[name], theirs[name]) for name in judged([name for name in ours if name in theirs])}
    each, luck = alpha / len(logs), shared_luck(baseline, candidate)
    return {name: Pair(found, from_rounds(found, each, luck), each) for name, found in logs.items() if found}


def paired_logs(baseline: Iterable[Block], candidate: Iterable[Block]) -> list[float]:
    """Blocks of one cycle ran moments apart, so what the machine did to both cancels in their ratio."""
    ours = {(block.round, block.cycle): block for block in baseline if block.phase == "timed"}
    rounds: dict[int, list[float]] = {}
    for block in (block for block in candidate if block.phase == "timed"):
        if base := ours.get((block.round, block.cycle)):
            by_input = block.inputs and block.inputs == base.inputs and len(block.values) == len(base.values)
            pairs = zip(base.values, block.values) if by_input else [(median(base.values), median(block.values))]
            rounds.setdefault(block.round, []).extend(math.log(after / before) for before, after in pairs)
    return [midmean(logs) for logs in rounds.values()]


def is_decided(ratio: Estimate, rules: Rules, uncertainty: float | None) -> bool:
    return (
        direction(ratio, rules.margin) != "open"
        and (rules.fail_if_slower is None or gate_state(ratio, rules.fail_if_slower) != "undecided")
        and (uncertainty is None or ratio.half_width <= uncertainty)
    )
