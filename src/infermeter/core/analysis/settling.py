"""Whether the pairs so far settle a candidate, and what it would take if they do not."""

from __future__ import annotations

import math
from collections.abc import Mapping

from infermeter.core.analysis.pairing import Pair
from infermeter.core.analysis.series import judged
from infermeter.core.spec.gates import threshold_of
from infermeter.core.spec.metrics import MEAN
from infermeter.core.spec.settings import Rules
from infermeter.core.stats.forecast import Forecast
from infermeter.core.stats.intervals import Estimate
from infermeter.core.stats.sequential import direction, gate_state
from infermeter.core.stats.student import critical_t
from infermeter.workloads.layers.rows import is_row

# A mean that lies this far from the median, as ratios go, may tell another story.
_APART = 0.1
# A direction alone is a poor answer: the interval must be this narrow, or narrow beside the difference.
_BLUNT = 0.05
# A gate on the mean does not pass early on fewer calls, among which a stall is easily missed.
_CALLS_TO_PASS = 200


def open_pairs(pairs: Mapping[str, Pair], rules: Rules, uncertainty: float | None, calls: int) -> list[str]:
    """The metrics for which sampling should go on. `calls` is how many the candidate has made."""

    def is_open(name: str, ratio: Estimate) -> bool:
        if is_row(name):
            return _lacks_verdict(ratio, rules, uncertainty)
        if (threshold := threshold_of(name, rules)) is not None:
            state = gate_state(ratio, threshold)
            if state == "undecided" or (state == "passed" and name == MEAN and calls < _CALLS_TO_PASS):
                return True
        if name == MEAN:
            typical = pairs["latency"].ratio.value
            return abs(math.log(ratio.value / typical)) > _APART and _lacks_verdict(ratio, rules, None)
        return bool(judged([name])) and (is_blunt(ratio) or _lacks_verdict(ratio, rules, uncertainty))

    return [name for name, pair in pairs.items() if pair.is_asked and is_open(name, pair.ratio)]


def is_blunt(ratio: Estimate) -> bool:
    return not ratio.low or math.log(ratio.value / ratio.low) > max(_BLUNT, abs(math.log(ratio.value)) / 2)


def _lacks_verdict(ratio: Estimate, rules: Rules, uncertainty: float | None) -> bool:
    return direction(ratio, rules.margin) == "open" or ratio.half_width > (uncertainty or math.inf)


def forecast(name: str, pair: Pair, rules: Rules) -> Forecast | None:
    """For a verdict or a gate that is open and has an interval."""
    ratio, threshold = pair.ratio, None if is_row(name) else threshold_of(name, rules)
    if not ratio.low or not ratio.high:
        return None
    margin = rules.margin if direction(ratio, rules.margin) == "open" and judged([name]) else None
    threshold = threshold if threshold is not None and gate_state(ratio, threshold) == "undecided" else None
    if margin is None and threshold is None:
        return None
    error = math.log(ratio.high / ratio.low) / 2 / critical_t(pair.alpha, pair.replicates - 1)
    return Forecast(math.log(ratio.value), error, pair.replicates, margin, threshold)
