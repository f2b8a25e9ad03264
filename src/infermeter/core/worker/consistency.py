"""Checks whether a side's calls keep giving the output that the same input gave before."""

from __future__ import annotations

import pickle
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from infermeter.core.exchange.sketches import Sketch
from infermeter.core.spec.messages import UNLIKE, Consistency

#: Checking outputs may take this share of the time in the calls themselves.
_CHECKING_SHARE = 0.2
#: Beyond this many, a distance is kept only if it is the largest so far.
_MAX_DISTANCES = 2000


class Tally:
    """Counts the calls whose output was not what the same input gave before."""

    def __init__(self) -> None:
        self._calls = self._non_finite = 0
        self._distances: list[float] = []

    def add(self, expected: Sketch, actual: Sketch) -> None:
        """Count one call, and note how far its output lay from the expected one."""
        self._calls += 1
        distance = expected.distance_to(actual)
        if not distance:
            return
        if distance == UNLIKE and actual.count_non_finite() > expected.count_non_finite():
            self._non_finite += 1
        if len(self._distances) < _MAX_DISTANCES or distance > max(self._distances):
            self._distances.append(distance)

    def consistency(self) -> Consistency:
        """Return the count of the calls so far, with the distances of those whose output differed."""
        return Consistency(self._calls, self._distances, self._non_finite)


class CallChecker:
    """Compares the outputs of timed calls with the first output of the side's first process, outside the timing.

    The side's first process writes its sketch to `file`, and later ones are held to that.
    """

    def __init__(self, first_output: Sketch, file: Path, to_host: Callable[[Any], Any]) -> None:
        self._expected = first_output
        self._to_host = to_host
        self._seconds_in_calls = self._seconds_checking = 0.0
        self.tally = Tally()
        if file.exists():
            self._expected = pickle.loads(file.read_bytes())
            self.tally.add(self._expected, first_output)
        else:
            file.write_bytes(pickle.dumps(first_output))

    def check(self, output: Any, seconds: float) -> None:
        """Check the output of a call that took this long, unless checking has taken its share of the time."""
        self._seconds_in_calls += seconds
        if self._seconds_checking > _CHECKING_SHARE * self._seconds_in_calls:
            return
        began = time.perf_counter()
        self.tally.add(self._expected, Sketch.of(self._to_host(output)))
        self._seconds_checking += time.perf_counter() - began
