"""Tracks how far two sides' raw outputs lie apart, over all the real inputs that were run."""

from __future__ import annotations

from array import array

from infermeter.core.spec.messages import UNLIKE
from infermeter.core.text.digits import count_of

#: Rounding alone may tip a near tie, or swamp an output that lies near zero, but not on this share of the inputs.
_MAX_SHARE_FROM_ROUNDING = 0.1


class Distances:
    """Collects the relative error on each input, and remembers which input had the largest."""

    def __init__(self) -> None:
        self._errors = array("d")
        self.largest = 0.0
        self._place_of_largest = ""

    def __len__(self) -> int:
        """Return the number of inputs that were counted."""
        return len(self._errors)

    def add(self, error: float, place: str) -> None:
        """Record the relative error on the input at this place in the data."""
        self._errors.append(error)
        if error > self.largest:
            self.largest = error
            self._place_of_largest = place

    def count_above(self, tolerance: float) -> int:
        """Return on how many inputs the error is above the tolerance."""
        return sum(error > tolerance for error in self._errors)

    def are_often_above(self, tolerance: float) -> bool:
        """Return whether the error is above the tolerance on more inputs than rounding explains."""
        return self.count_above(tolerance) > _MAX_SHARE_FROM_ROUNDING * len(self._errors)

    def describe(self, tolerance: float) -> str:
        """Return words such as `by over 0.01 on 3 of 200 inputs, and by 0.4 on line 7`."""
        worst = "wholly" if self.largest >= UNLIKE else f"by {self.largest:.2g}"
        inputs = f"{self.count_above(tolerance):,} of {count_of(len(self._errors), 'input')}"
        return f"by over {tolerance:g} on {inputs}, and {worst} on {self._place_of_largest}"
