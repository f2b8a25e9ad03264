"""Decides whether the ratios so far settle a candidate, and forecasts what it would take if they do not."""

from __future__ import annotations

import math
from collections.abc import Mapping

from infermeter.core.analysis.pairing import Pair
from infermeter.core.analysis.series import judged_series
from infermeter.core.spec.gates import threshold_of
from infermeter.core.spec.metrics import MEAN
from infermeter.core.spec.settings import Rules
from infermeter.core.stats.forecast import Forecast
from infermeter.core.stats.intervals import Estimate
from infermeter.core.stats.sequential import direction, gate_state
from infermeter.core.stats.student import critical_t
from infermeter.workloads.layers.rows import is_row

#: If the log ratios of the means and of the medians lie further apart than this, the mean needs its own verdict.
_MAX_MEAN_MEDIAN_GAP = 0.1
#: A direction alone is a poor answer. An interval's half-width, as a logarithm, must be within this, or be small beside
#: the difference.
_MAX_LOG_HALF_WIDTH = 0.05
#: A gate on the mean does not pass early on fewer calls, among which a stall is easily missed.
_MIN_CALLS_TO_PASS_MEAN = 200


def open_pairs(pairs: Mapping[str, Pair], rules: Rules, uncertainty: float | None, calls: int) -> list[str]:
    """Return the metrics for which sampling should go on. `calls` is how many the candidate has made."""

    def needs_more_samples(name: str, ratio: Estimate) -> bool:
        if is_row(name):
            return _lacks_verdict(ratio, rules, uncertainty)
        if _gate_needs_more_samples(name, ratio, rules, calls):
            return True
        if name == MEAN:
            gap = abs(math.log(ratio.value / pairs["latency"].ratio.value))
            return gap > _MAX_MEAN_MEDIAN_GAP and _lacks_verdict(ratio, rules, None)
        if not judged_series([name]):
            return False
        return is_blunt(ratio) or _lacks_verdict(ratio, rules, uncertainty)

    return [name for name, pair in pairs.items() if pair.is_asked and needs_more_samples(name, pair.ratio)]


def is_blunt(ratio: Estimate) -> bool:
    """Return whether a ratio has no interval, or one too wide to say much about the size of the difference."""
    if not ratio.low:
        return True
    return math.log(ratio.value / ratio.low) > max(_MAX_LOG_HALF_WIDTH, abs(math.log(ratio.value)) / 2)


def _gate_needs_more_samples(name: str, ratio: Estimate, rules: Rules, calls: int) -> bool:
    """Return whether a metric has a gate that is undecided, or that would pass on too few calls."""
    threshold = threshold_of(name, rules)
    if threshold is None:
        return False
    state = gate_state(ratio, threshold)
    return state == "undecided" or (state == "passed" and name == MEAN and calls < _MIN_CALLS_TO_PASS_MEAN)


def _lacks_verdict(ratio: Estimate, rules: Rules, uncertainty: float | None) -> bool:
    """Return whether a ratio's direction is undecided, or its interval is wider than the user's `uncertainty`."""
    return direction(ratio, rules.margin) == "open" or ratio.half_width > (uncertainty or math.inf)


def forecast(name: str, pair: Pair, rules: Rules) -> Forecast | None:
    """Return the forecast for a metric's undecided verdict or gate. It is None if it has neither, or no interval."""
    ratio = pair.ratio
    if not ratio.low or not ratio.high:
        return None
    is_verdict_undecided = direction(ratio, rules.margin) == "open" and judged_series([name])
    margin = rules.margin if is_verdict_undecided else None
    threshold = None if is_row(name) else threshold_of(name, rules)
    if threshold is not None and gate_state(ratio, threshold) != "undecided":
        threshold = None
    if margin is None and threshold is None:
        return None
    standard_error = math.log(ratio.high / ratio.low) / 2 / critical_t(pair.alpha, pair.replicates - 1)
    return Forecast(math.log(ratio.value), standard_error, pair.replicates, margin, threshold)
