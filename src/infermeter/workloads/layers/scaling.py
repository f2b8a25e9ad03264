"""How time grows with the batch: where the fixed cost stops dominating, and the latency between measured batches."""

from __future__ import annotations

import math
from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from statistics import median
from typing import Any

from infermeter.core.analysis.runs import but_for_batch, sweeps_of
from infermeter.core.spec.record import Record, Result
from infermeter.core.text.digits import half_width

_MAX_PREDICTED_BATCHES = 8
#: Nothing is predicted from a latency whose interval reaches further than this share of it to either side.
_MAX_RELATIVE_HALF_WIDTH = 0.25

#: A batch size, and the seconds that it takes.
_Point = tuple[int, float]


@dataclass(frozen=True)
class Scaling:
    """The latencies of one model or one layer at two batch sizes or more."""

    #: The results, from the smallest batch to the largest.
    results: list[Result]

    @cached_property
    def points(self) -> list[_Point]:
        """Return each measured batch size with its latency in seconds."""
        return [(result.case["batch"], result.metrics["latency"].value or 0.0) for result in self.results]

    def predict(self, batch: float) -> float | None:
        """Return the latency at a batch size, on the line between the two measured batches around it.

        Return None outside the measured range, or if either of those two was measured imprecisely.
        """
        batches = [measured_batch for measured_batch, _ in self.points]
        if not batches[0] <= batch <= batches[-1]:
            return None
        above = bisect_left(batches, batch)
        below = max(0, above - 1)
        if _is_imprecise(self.results[below]) or _is_imprecise(self.results[above]):
            return None
        return _interpolate(self.points[below], self.points[above], batch)

    @cached_property
    def errors(self) -> list[float]:
        """Return the relative error with which each inner batch is predicted from its two neighbours.

        These predictions span twice the distance of a real one.
        """
        errors = []
        for smaller, (batch, seconds), larger in zip(self.points, self.points[1:], self.points[2:]):
            predicted_seconds = _interpolate(smaller, larger, batch)
            errors.append(abs(predicted_seconds / seconds - 1))
        return errors

    @property
    def error(self) -> float | None:
        """Return the median of `errors`, or None if there are only two batches."""
        return median(self.errors) if self.errors else None

    @property
    def knee(self) -> int | None:
        """Return the first batch at which the part that grows with the batch is half the time or more, or None."""
        for index, (batch, seconds) in enumerate(self.points):
            if self._seconds_per_item(index) * batch >= seconds / 2:
                return batch
        return None

    def _seconds_per_item(self, index: int) -> float:
        """Return the seconds that one more item would add to the measured batch with this index."""
        points = self.points
        if index == len(points) - 1:
            return _slope(points[-2], points[-1])
        # One slope is noisy, so the growth must also hold from here to the largest batch.
        return min(_slope(points[index], points[index + 1]), _slope(points[index], points[-1]))

    def batches_to_predict(self) -> list[int]:
        """Return the batches to predict: those that were left out, or the middles of the gaps if there are many."""
        batches = [batch for batch, _ in self.points]
        unmeasured_count = batches[-1] - batches[0] + 1 - len(batches)
        if unmeasured_count <= _MAX_PREDICTED_BATCHES:
            return [batch for batch in range(batches[0], batches[-1]) if batch not in batches]
        middles = [(low + high) // 2 for low, high in zip(batches, batches[1:]) if high - low > 1]
        step = math.ceil(len(middles) / _MAX_PREDICTED_BATCHES)
        return middles[::step]

    def to_dict(self, batches: Sequence[int] = ()) -> dict[str, Any]:
        """Return the scaling as JSON data, with predictions at these batches, or else between the measured ones."""
        return {
            "results": [result.id for result in self.results],
            "kind": self.results[0].kind,
            "case": {key: value for key, value in self.results[0].case.items() if key != "batch"},
            "knee": self.knee,
            "leave_one_out_error": self.error,
            "predicted": [
                {"batch": batch, "latency": self.predict(batch)} for batch in batches or self.batches_to_predict()
            ],
        }


def scalings(record: Record) -> list[Scaling]:
    """Return a scaling for each model and layer that was swept over the batch.

    A record that `compare` put together from two runs has none.
    """
    if any(comparison.method == "saved" for comparison in record.comparisons):
        return []
    timed_results = [result for result in record.results if _has_batch_and_latency(result)]
    sweeps = sweeps_of(record, timed_results, "batch", but_for_batch)
    return [Scaling(sorted(sweep, key=lambda result: result.case["batch"])) for sweep in sweeps]


def _has_batch_and_latency(result: Result) -> bool:
    """Return whether a result has a positive whole batch size and a positive latency. An imported one may not."""
    batch = result.case.get("batch")
    if type(batch) is not int or batch <= 0:
        return False
    latency = result.metrics.get("latency")
    return latency is not None and (latency.value or 0) > 0


def _is_imprecise(result: Result) -> bool:
    """Return whether the interval of a result's latency is too wide to predict from."""
    return (half_width(result.metrics["latency"]) or 0.0) > _MAX_RELATIVE_HALF_WIDTH


def _slope(smaller: _Point, larger: _Point) -> float:
    """Return the seconds that each further item adds between two measured batches."""
    smaller_batch, smaller_seconds = smaller
    larger_batch, larger_seconds = larger
    return (larger_seconds - smaller_seconds) / (larger_batch - smaller_batch)


def _interpolate(smaller: _Point, larger: _Point, batch: float) -> float:
    """Return the seconds at a batch size on the straight line through two measured batches."""
    smaller_batch, smaller_seconds = smaller
    larger_batch, larger_seconds = larger
    if batch == larger_batch:
        return larger_seconds
    increase = (larger_seconds - smaller_seconds) * (batch - smaller_batch) / (larger_batch - smaller_batch)
    return smaller_seconds + increase
