"""A generation as a stream of timestamped tokens. Our own loop, an engine and a server's client all produce one.

It lies outside `worker/`, so that a server's client can import it without the code that builds local models.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

NANOSECONDS_PER_SECOND = 1e9
#: The offsets of requests and chunks are stored to a tenth of a microsecond, which keeps the record small.
STORED_DECIMALS = 7


@dataclass(frozen=True)
class TokenStream:
    """When one generation began, and when its tokens arrived. All times are readings of one clock."""

    #: When the request began. For a server, that is when it was due.
    began: float
    #: When each position's tokens arrived. A server's chunk may hold several positions.
    arrivals: Sequence[float]
    #: When each position's logits were ready, which separates sampling from the step. Only our own loop sees that.
    logits_ready: Sequence[float] | None = None
    #: The unit of the clock. Whole nanoseconds are kept as they are, so that their differences are exact.
    ticks_per_second: float = 1.0

    @classmethod
    def from_marks(cls, marks: Sequence[int]) -> TokenStream:
        """Make a stream from our loop's nanosecond marks: the start, then each position's logits and its tokens."""
        return cls(marks[0], arrivals=marks[2::2], logits_ready=marks[1::2], ticks_per_second=NANOSECONDS_PER_SECOND)

    def chunk_offsets(self) -> list[float]:
        """Return the seconds from the beginning to each arrival. They are stored as the part `chunks`."""
        return [round(self._seconds_between(self.began, arrival), STORED_DECIMALS) for arrival in self.arrivals]

    def phase_seconds(self) -> dict[str, list[float]]:
        """Return the seconds of the stored parts `prefill`, `sampling` and `steps`. It needs `logits_ready`."""
        spans = self._spans()
        return {"prefill": spans[:1], "sampling": spans[1::2], "steps": spans[2::2]}

    def total_seconds(self) -> float:
        """Return the seconds until the last token, such that the stored parts add up to them exactly."""
        if self.logits_ready is None:
            return self.chunk_offsets()[-1]
        return sum(self._spans())

    def _spans(self) -> list[float]:
        """Return the seconds of the prefill, and then of each sampling and each step in turn."""
        assert self.logits_ready is not None
        marks = [self.began]
        for ready, arrival in zip(self.logits_ready, self.arrivals):
            marks += (ready, arrival)
        return [self._seconds_between(earlier, later) for earlier, later in zip(marks, marks[1:])]

    def _seconds_between(self, earlier: float, later: float) -> float:
        """Return the seconds between two readings of the stream's clock."""
        return (later - earlier) / self.ticks_per_second
