"""Turns two sides' observations into paired log ratios, with an interval for each metric."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from statistics import fmean, median
from typing import TYPE_CHECKING

from infermeter.core.analysis.metrics import by_round, measured_joules
from infermeter.core.analysis.series import compared_metrics, judged_series, series_of
from infermeter.core.analysis.totals import totals_by_round
from infermeter.core.spec import registry
from infermeter.core.spec.gates import gates_among
from infermeter.core.spec.metrics import MEAN, PERCENTILES
from infermeter.core.spec.parts import USUAL_SERVER_DEVIATION
from infermeter.core.spec.record import Block, Result
from infermeter.core.spec.settings import Rules
from infermeter.core.stats import quantiles
from infermeter.core.stats.describe import midmean
from infermeter.core.stats.intervals import Estimate, from_logs, from_rounds
from infermeter.core.stats.totals import log_means

if TYPE_CHECKING:  # `show` needs this module, and is quicker without the messages that a trace imports.
    from infermeter.core.spec.trace import Trace

# Forks keep what their server fixed, such as where its libraries lie, and no number of rounds averages that out. So
# pairs of servers are the unit of replication. With fewer than this, the runtime's declared deviation stands in.
_MIN_SERVER_PAIRS = 4
#: Forks of one server hold nearly the same pages, so their spread leaves out how two servers differ. An interval on
#: host memory is widened by this share.
_MEMORY_ALLOWANCE = 0.005
#: A cold worker also holds pages that only importing touched, and a fork does not. Between one of each, an interval
#: on host memory is widened by this share.
_COLD_MEMORY_ALLOWANCE = 1.0
#: The mean mostly repeats what the median says, so it gets a smaller part of the error rate.
_WEIGHT_OF_MEAN = 0.5
#: The numbers of passes after which a gate on energy is tested.
ENERGY_LOOKS = (3, 6, 12)


@dataclass(frozen=True)
class Pair:
    """The ratio of one metric, candidate over baseline, with what its interval rests on."""

    ratio: Estimate
    #: The error rate of the interval.
    alpha: float
    rounds: int
    #: How many independent observations the interval rests on: rounds, or pairs of fork servers.
    replicates: int
    #: Whether sampling goes on for it. If not, it has no part in the overall error rate.
    is_asked: bool = True


def pair_up(baseline: Trace, candidate: Trace, alpha: float, rules: Rules | None = None) -> dict[str, Pair]:
    """Return the ratio of each metric that gets a verdict. The timings and the gated metrics share `alpha`."""
    baseline_series, candidate_series = series_of(baseline.blocks), series_of(candidate.blocks)
    shared_series = [name for name in baseline_series if name in candidate_series]
    gated = list(gates_among(baseline.readings, rules or Rules()))
    timings = list(dict.fromkeys([*judged_series(shared_series), *(name for name in gated if name in shared_series)]))
    other_gated = [name for name in gated if name not in (*timings, MEAN)]
    metric_alpha = alpha / (len(timings) + len(other_gated) + _WEIGHT_OF_MEAN)
    servers = _server_pairs(baseline, candidate)
    allowance = server_deviation(baseline, candidate)

    pairs: dict[str, Pair | None] = {}
    for name in timings:
        logs = _typical_log_ratios(baseline_series[name], candidate_series[name])
        pairs[name] = _pair_across_servers(logs, servers, allowance, metric_alpha, midmean, from_rounds)
    logs = mean_log_ratios(baseline.blocks, candidate.blocks)
    pairs[MEAN] = _pair_across_servers(logs, servers, allowance, metric_alpha * _WEIGHT_OF_MEAN, fmean, from_logs)

    for name in other_gated:
        if name in PERCENTILES:
            timing, percent = PERCENTILES[name]
            if timing in shared_series:
                pairs[name] = _pair_percentile(baseline_series[timing], candidate_series[timing], percent, metric_alpha)

    readings = [name for name in (*baseline.readings, "energy") if name not in pairs]
    for name in dict.fromkeys([*compared_metrics(readings), *(name for name in other_gated if name in readings)]):
        is_gated = name in other_gated
        pairs[name] = _pair_readings(baseline, candidate, name, metric_alpha if is_gated else alpha, is_gated)
    return {name: pair for name, pair in pairs.items() if pair}


def server_deviation(baseline: Trace, candidate: Trace) -> float:
    """Return how much the sides' ratio may differ between pairs of fork servers, or 0 if they have no such pairs."""
    if not _server_pairs(baseline, candidate):
        return 0.0
    runtimes = [registry.runtimes().get(trace.used.get("runtime", "")) for trace in (baseline, candidate)]
    return max(runtime.server_deviation if runtime else USUAL_SERVER_DEVIATION for runtime in runtimes)


def cold_start_allowance(first: Result, second: Result) -> float:
    """Return the share by which an interval on host memory widens because only one of two results started cold."""
    first_is_forked = bool((first.setup or {}).get("server"))
    second_is_forked = bool((second.setup or {}).get("server"))
    return _COLD_MEMORY_ALLOWANCE if first_is_forked != second_is_forked else 0.0


def typical_ratio(baseline: Iterable[Block], candidate: Iterable[Block], alpha: float) -> Estimate | None:
    """Return the ratio of two interleaved sides' typical calls, or None if they share no round."""
    logs = list(_typical_log_ratios(baseline, candidate).values())
    return from_rounds(logs, alpha, 0.0) if logs else None


def mean_log_ratios(baseline: Iterable[Block], candidate: Iterable[Block]) -> dict[int, float]:
    """Return, for each round that both sides have, the log ratio of the candidate's mean time to the baseline's."""
    baseline_totals, candidate_totals = totals_by_round(baseline), totals_by_round(candidate)
    rounds = [round for round in candidate_totals if round in baseline_totals]
    if not rounds:
        return {}
    baseline_logs = log_means([baseline_totals[round] for round in rounds])
    candidate_logs = log_means([candidate_totals[round] for round in rounds])
    return {round: after - before for round, before, after in zip(rounds, baseline_logs, candidate_logs)}


def _typical_log_ratios(baseline: Iterable[Block], candidate: Iterable[Block]) -> dict[int, float]:
    """Return, for each round, the typical log ratio of the candidate's time to the baseline's.

    The blocks of one cycle ran moments apart, so whatever the machine did to both cancels in their ratio.
    """
    baseline_blocks = {(block.round, block.cycle): block for block in baseline if block.phase == "timed"}
    logs_by_round: dict[int, list[float]] = {}
    for block in candidate:
        partner = baseline_blocks.get((block.round, block.cycle))
        if block.phase == "timed" and partner:
            logs_by_round.setdefault(block.round, []).extend(_block_log_ratios(partner, block))
    return {round: midmean(logs) for round, logs in logs_by_round.items()}


def _block_log_ratios(baseline: Block, candidate: Block) -> list[float]:
    """Return the log ratios of two blocks: sample by sample if they ran in step, or else one of their medians."""
    have_same_inputs = candidate.inputs and candidate.inputs == baseline.inputs
    took_turns = candidate.turns and baseline.turns
    if (have_same_inputs or took_turns) and len(candidate.values) == len(baseline.values):
        return [math.log(after / before) for before, after in zip(baseline.values, candidate.values)]
    return [math.log(median(candidate.values) / median(baseline.values))]


def _server_pairs(baseline: Trace, candidate: Trace) -> dict[int, object]:
    """Return the two fork servers of each round. It is empty where the sides share their servers, or start cold."""
    baseline_servers = {block.round: block.server for block in baseline.blocks}
    candidate_servers = {block.round: block.server for block in candidate.blocks}
    rounds = [round for round in candidate_servers if round in baseline_servers]
    if all(baseline_servers[round] == candidate_servers[round] for round in rounds):
        return {}
    return {round: (baseline_servers[round], candidate_servers[round]) for round in rounds}


def _pair_across_servers(
    logs_by_round: dict[int, float],
    servers: dict[int, object],
    allowance: float,
    alpha: float,
    centre: Callable[[Sequence[float]], float],
    interval: Callable[[Sequence[float], float, float], Estimate],
) -> Pair | None:
    """Return a ratio with its interval from each round's log ratio, or None if there is no round.

    With enough pairs of fork servers, `centre` makes one observation of each pair's rounds. With fewer, the rounds
    are the observations, and `interval` gets the `allowance` for the servers.
    """
    if not logs_by_round:
        return None
    rounds = len(logs_by_round)
    logs_by_servers: dict[object, list[float]] = {}
    for round, log in logs_by_round.items():
        logs_by_servers.setdefault(servers.get(round), []).append(log)
    if len(logs_by_servers) >= _MIN_SERVER_PAIRS:
        centres = [centre(logs) for logs in logs_by_servers.values()]
        return Pair(interval(centres, alpha, 0.0), alpha, rounds, replicates=len(centres))
    return Pair(interval(list(logs_by_round.values()), alpha, allowance), alpha, rounds, replicates=rounds)


def _pair_percentile(baseline: list[Block], candidate: list[Block], percent: int, alpha: float) -> Pair | None:
    """Return the ratio of a percentile of the sides' times, over the rounds that both have, or None if none."""
    baseline_samples, candidate_samples = by_round(baseline), by_round(candidate)
    rounds = [round for round in candidate_samples if round in baseline_samples]
    if not rounds:
        return None
    before = quantiles.of_rounds([baseline_samples[round] for round in rounds], percent, alpha)
    after = quantiles.of_rounds([candidate_samples[round] for round in rounds], percent, alpha)
    return Pair(quantiles.ratio_of(before, after), alpha, len(rounds), replicates=len(rounds))


def _pair_readings(baseline: Trace, candidate: Trace, name: str, alpha: float, is_gated: bool) -> Pair | None:
    """Return the ratio of a metric that each process gives once, such as peak memory, or None if a side lacks it."""
    if name == "energy":
        readings = zip(measured_joules(baseline), measured_joules(candidate))
    else:
        readings = zip(baseline.readings.get(name, []), candidate.readings.get(name, []))
    logs = [math.log(after / before) for before, after in readings if before and after]
    if not logs:
        return None
    if is_gated and name == "energy":
        alpha /= len(ENERGY_LOOKS)
    allowance = 0.0
    if name == "peak_memory":
        one_is_cold = bool(baseline.server) != bool(candidate.server)
        allowance = _COLD_MEMORY_ALLOWANCE if one_is_cold else _MEMORY_ALLOWANCE
    ratio = from_rounds(logs, alpha).widened(allowance)
    return Pair(ratio, alpha, len(logs), replicates=len(logs), is_asked=is_gated)
