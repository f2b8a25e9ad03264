"""How time grows with the batch: where the fixed cost stops dominating, and the latency between measured batches."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from statistics import median
from typing import Any

from infermeter.core.analysis.runs import but_for_batch, sweeps_of
from infermeter.core.spec.record import Record, Result
from infermeter.core.text.digits import half_width

_MOST_PREDICTED = 8
_TOO_WIDE = 0.25


@dataclass(frozen=True)
class Scaling:
    """One model or layer, over two batch sizes or more."""

    #: In the order of their batches.
    results: list[Result]

    @cached_property
    def points(self) -> list[tuple[int, float]]:
        return [(each.case["batch"], each.metrics["latency"].value or 0.0) for each in self.results]

    def predict(self, batch: float) -> float | None:
        """On the line between the two measured batches around it. Outside them, or if they are vague, none."""
        above = bisect_left(self.points, (batch,))
        spreads = (half_width(each.metrics["latency"]) for each in self.results[max(0, above - 1) : above + 1])
        return None if any((each or 0.0) > _TOO_WIDE for each in spreads) else _between(self.points, batch)

    @cached_property
    def errors(self) -> list[float]:
        """Of each inner batch, predicted with itself left out: over twice the distance of a real prediction."""
        points = self.points
        guesses = ((_between(points[i - 1 : i + 2 : 2], points[i][0]), points[i][1]) for i in range(1, len(points) - 1))
        return [abs((guess or 0.0) / seconds - 1) for guess, seconds in guesses]

    @property
    def error(self) -> float | None:
        return median(self.errors) if self.errors else None

    @property
    def knee(self) -> int | None:
        """The first batch from which the part that grows with the batch is half the time or more, and stays so."""
        points, knee = self.points, None
        slopes = [(t2 - t1) / (b2 - b1) for (b1, t1), (b2, t2) in zip(points, points[1:])]
        for index, (batch, seconds) in enumerate(points):
            # One slope is noisy, so it is taken from here to the largest batch too.
            onward = (points[-1][1] - seconds) / (points[-1][0] - batch) if index < len(slopes) else slopes[-1]
            if knee is None and min(slopes[min(index, len(slopes) - 1)], onward) * batch >= seconds / 2:
                knee = batch
        return knee

    def between(self) -> list[int]:
        """The batches that were left out; or where those are many, the middle of each stretch."""
        batches = [batch for batch, _ in self.points]
        if batches[-1] - batches[0] + 1 - len(batches) <= _MOST_PREDICTED:
            return sorted(set(range(batches[0], batches[-1])) - set(batches))
        middles = [(low + high) // 2 for low, high in zip(batches, batches[1:]) if high - low > 1]
        return middles[:: -(-len(middles) // _MOST_PREDICTED)]

    def plain(self, batches: Sequence[int] = ()) -> dict[str, Any]:
        return {
            "results": [each.id for each in self.results],
            "kind": self.results[0].kind,
            "case": {key: value for key, value in self.results[0].case.items() if key != "batch"},
            "knee": self.knee,
            "leave_one_out_error": self.error,
            "predicted": [{"batch": batch, "latency": self.predict(batch)} for batch in batches or self.between()],
        }


def _between(points: list[tuple[int, float]], batch: float) -> float | None:
    above = bisect_left(points, (batch,))
    if above == len(points) or batch < points[0][0]:
        return None
    (low, before), (high, after) = points[max(0, above - 1)], points[above]
    return after if high == batch else before + (after - before) * (batch - low) / (high - low)


def scalings(record: Record) -> list[Scaling]:
    """Two sweeps that `compare` put together have none."""
    if any(each.method == "saved" for each in record.comparisons):
        return []
    timed = (
        each
        for each in record.results
        if type(batch := each.case.get("batch")) is int
        and batch > 0
        and (latency := each.metrics.get("latency"))
        and (latency.value or 0) > 0
    )
    sweeps = sweeps_of(record, timed, "batch", but_for_batch)
    return [Scaling(sorted(sweep, key=lambda each: each.case["batch"])) for sweep in sweeps]
