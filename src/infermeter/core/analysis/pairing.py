"""Two sides' observations as paired log ratios, with an interval for each metric."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from statistics import fmean, median

from infermeter.core.analysis.metrics import by_round, measured_joules
from infermeter.core.analysis.series import compared, judged, series_of
from infermeter.core.analysis.totals import totals_by_round
from infermeter.core.spec.metrics import MEAN, PERCENTILES
from infermeter.core.spec.record import Block, Result
from infermeter.core.spec.settings import Rules
from infermeter.core.spec.trace import Trace
from infermeter.core.stats import quantiles
from infermeter.core.stats.describe import midmean
from infermeter.core.stats.intervals import Estimate, from_logs, from_rounds
from infermeter.core.stats.totals import log_means

# Forks keep what their server fixed, such as where its libraries lie, and no number of rounds averages that out. So
# pairs of servers are the unit of replication. Until there are enough of them, this deviation stands in for theirs.
_SERVER_ALLOWANCE = 0.01
_FEWEST_SERVERS = 4
# Forks of one server hold nearly the same pages, so their spread leaves out how two servers differ.
_MEMORY_ALLOWANCE = 0.005
# The mean mostly repeats what the median says, so it gets a smaller part of the error rate.
_WEIGHT_OF_MEAN = 0.5
#: After how many passes a gate on energy is looked at.
ENERGY_LOOKS = (3, 6, 12)


@dataclass(frozen=True)
class Pair:
    """One metric of two sides."""

    ratio: Estimate
    alpha: float
    rounds: int
    #: How many independent observations the interval rests on: rounds, or pairs of fork servers.
    replicates: int
    #: Whether sampling goes on for it. If not, it has no part in the overall error rate.
    is_asked: bool = True


def cold_allowance(first: Result, second: Result) -> float:
    """For host memory. A cold worker also holds pages that only importing touched, and a fork does not."""
    return float(len({bool((each.setup or {}).get("server")) for each in (first, second)}) > 1)


def pair_up(baseline: Trace, candidate: Trace, alpha: float, rules: Rules | None = None) -> dict[str, Pair]:
    """Each metric that gets a verdict. The timings and the gated metrics share `alpha`."""
    ours, theirs = series_of(baseline.blocks), series_of(candidate.blocks)
    shared, gated = [name for name in ours if name in theirs], [name for name, _ in (rules or Rules()).fail_if_worse]
    timings = list(dict.fromkeys([*judged(shared), *(name for name in gated if name in shared)]))
    others = [name for name in gated if name not in (*timings, MEAN)]
    each, servers = alpha / (len(timings) + len(others) + _WEIGHT_OF_MEAN), _server_pairs(baseline, candidate)
    pairs: dict[str, Pair | None] = {}
    for name in timings:
        pairs[name] = _across_servers(paired_logs(ours[name], theirs[name]), servers, each, midmean, from_rounds)
    totals = mean_logs(baseline.blocks, candidate.blocks)
    pairs[MEAN] = _across_servers(totals, servers, each * _WEIGHT_OF_MEAN, fmean, from_logs)
    for name in (name for name in others if name in PERCENTILES and PERCENTILES[name][0] in shared):
        timing, percent = PERCENTILES[name]
        pairs[name] = _tails(ours[timing], theirs[timing], percent, each)
    read = [name for name in (*baseline.readings, "energy") if name not in pairs]
    for name in dict.fromkeys([*compared(read), *(name for name in others if name in read)]):
        pairs[name] = _of_readings(baseline, candidate, name, each if name in others else alpha, name in others)
    return {name: pair for name, pair in pairs.items() if pair}


def paired_logs(baseline: Iterable[Block], candidate: Iterable[Block]) -> dict[int, float]:
    """One a round. Blocks of one cycle ran moments apart, so what the machine did to both cancels in their ratio."""
    ours = {(block.round, block.cycle): block for block in baseline if block.phase == "timed"}
    rounds: dict[int, list[float]] = {}
    for block in (block for block in candidate if block.phase == "timed"):
        if base := ours.get((block.round, block.cycle)):
            in_step = (block.inputs and block.inputs == base.inputs) or (block.turns and base.turns)
            one_by_one = in_step and len(block.values) == len(base.values)
            pairs = zip(base.values, block.values) if one_by_one else [(median(base.values), median(block.values))]
            rounds.setdefault(block.round, []).extend(math.log(after / before) for before, after in pairs)
    return {round: midmean(logs) for round, logs in rounds.items()}


def mean_logs(baseline: Iterable[Block], candidate: Iterable[Block]) -> dict[int, float]:
    """The same for the total time."""
    ours, theirs = totals_by_round(baseline), totals_by_round(candidate)
    if not (rounds := [round for round in theirs if round in ours]):
        return {}
    before, after = (log_means([side[round] for round in rounds]) for side in (ours, theirs))
    return {round: later - earlier for round, earlier, later in zip(rounds, before, after)}


def _server_pairs(baseline: Trace, candidate: Trace) -> dict[int, object]:
    """Round to its two fork servers. It is empty where the sides share theirs, or start cold."""
    ours, theirs = ({block.round: block.server for block in side.blocks} for side in (baseline, candidate))
    pairs = {round: (ours[round], server) for round, server in theirs.items() if round in ours}
    return dict(pairs) if any(first != second for first, second in pairs.values()) else {}


def needs_more_servers(baseline: Trace, candidate: Trace) -> bool:
    return bool(_server_pairs(baseline, candidate))


def _across_servers(
    logs: dict[int, float],
    servers: dict[int, object],
    alpha: float,
    centre: Callable[[Sequence[float]], float],
    interval: Callable[[Sequence[float], float, float], Estimate],
) -> Pair | None:
    groups: dict[object, list[float]] = {}
    for round, log in logs.items():
        groups.setdefault(servers.get(round), []).append(log)
    if len(groups) >= _FEWEST_SERVERS:
        return Pair(interval(list(map(centre, groups.values())), alpha, 0.0), alpha, len(logs), len(groups))
    allowance = _SERVER_ALLOWANCE if servers else 0.0
    return Pair(interval(list(logs.values()), alpha, allowance), alpha, len(logs), len(logs)) if logs else None


def _tails(baseline: list[Block], candidate: list[Block], percent: int, alpha: float) -> Pair | None:
    ours, theirs = by_round(baseline), by_round(candidate)
    if not (rounds := [round for round in theirs if round in ours]):
        return None
    estimate = partial(quantiles.of_rounds, percent=percent, alpha=alpha)
    ratio = quantiles.ratio_of(*(estimate([side[round] for round in rounds]) for side in (ours, theirs)))
    return Pair(ratio, alpha, len(rounds), len(rounds))


def _of_readings(baseline: Trace, candidate: Trace, name: str, alpha: float, is_gated: bool) -> Pair | None:
    """Of what each process gives once."""
    ours, theirs = (
        measured_joules(side)[0] if name == "energy" else side.readings.get(name, []) for side in (baseline, candidate)
    )
    if not (logs := [math.log(after / before) for before, after in zip(ours, theirs) if before and after]):
        return None
    alpha /= len(ENERGY_LOOKS) if is_gated and name == "energy" else 1
    one_is_cold = bool(baseline.server) != bool(candidate.server)
    allowance = max(_MEMORY_ALLOWANCE, one_is_cold) if name == "peak_memory" else 0.0
    return Pair(from_rounds(logs, alpha).widened(allowance), alpha, len(logs), len(logs), is_gated)
