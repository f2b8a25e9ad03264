"""Confidence bounds on the drop in a measure of a whole set, such as F1, from resampling its inputs in pairs."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean

from infermeter.core.stats.drops import MIN_INPUTS_FOR_BOUNDS, Bounds, skewed_margin, unseen_share


@dataclass(frozen=True)
class Resampled:
    """Both sides' scores on the whole set, and the drop on each of many sets that were drawn from its inputs."""

    baseline: float
    candidate: float
    resampled_drops: Sequence[float]
    #: How many inputs of equal size the set is worth, and on how many inputs the sides differ.
    count: int
    changed: int
    #: What the measure would lose if every input went quite wrong.
    full_loss: float = 1.0
    #: Whether the candidate cannot gain.
    one_way: bool = False
    #: The share of the inputs that are not copies of others. Only those add information.
    distinct: float = 1.0

    @property
    def mean(self) -> float:
        """Return the drop on the whole set."""
        return self.baseline - self.candidate

    def bounds(self, alpha: float, times: float = 1.0) -> Bounds:
        """Return the bounds on the drop, as `Drop.bounds` describes them."""
        times *= self.distinct
        count = round(self.count * times, 6)
        if count < MIN_INPUTS_FOR_BOUNDS:
            return None
        if self.changed:
            low = self._one_sided_bound(-1, alpha / 2, times)
            high = self._one_sided_bound(1, alpha, times)
        else:
            high = self.full_loss * unseen_share(count, alpha)
            low = -high
        return min(self.mean, max(low, 0.0) if self.one_way else low), max(self.mean, high)

    def _one_sided_bound(self, sign: int, alpha: float, times: float) -> float:
        """Return the upper (`sign` 1) or lower (`sign` -1) bound, as if from `times` samples like this.

        Resampling cannot show a failure that is not among the inputs. So one more input is counted, which goes quite
        wrong, or changes the measure by as much as a changed input typically does.
        """
        centre = fmean(self.resampled_drops)
        deviations = [sign * (drop - centre) for drop in self.resampled_drops]
        variance = fmean(deviation**2 for deviation in deviations)
        third_moment = fmean(deviation**3 for deviation in deviations)
        unseen = max(self.full_loss / self.count, math.sqrt(variance / self.changed)) / times
        if sign < 0 and self.one_way:
            unseen = 0.0
        variance = variance / times + unseen**2
        third_moment = third_moment / times**2 + unseen**3
        margin = skewed_margin(variance, third_moment, self.count * times + 1, alpha)
        return self.mean + sign * (unseen + margin)
