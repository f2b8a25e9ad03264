"""Divides the time of `tune` among its steps, and keeps back what the confirming run will need."""

from __future__ import annotations

import time
from collections.abc import Callable

from infermeter.core.spec.quality import DATA
from infermeter.core.spec.record import Result
from infermeter.core.text.digits import quantity
from infermeter.errors import UsageError

#: The share of the budget that is kept back for the timing of the confirming run.
_CONFIRMATION_SHARE = 0.15
#: At most this share is kept back because judging an earlier candidate took that long.
_MAX_JUDGING_SHARE = 0.2
#: Until a candidate has been measured, the winner is expected to take this share of the baseline's time.
EXPECTED_WINNER_RATIO = 0.5
#: The real inputs go through the baseline once, and through the winner at most twice: to judge it and to confirm it.
#: This is what they cost in all, counted in passes of the baseline.
_PASSES_OVER_THE_DATA = 1 + 2 * EXPECTED_WINNER_RATIO
#: A budget is tight if those passes seem to take more than this share of it.
_TIGHT_SHARE = 0.25


class Budget:
    """The time that a search has left. `is_given` says that the user set it, so that it may not grow."""

    def __init__(self, seconds: float, is_given: bool) -> None:
        self.seconds = seconds
        self._is_given = is_given
        self._began = time.monotonic()
        #: The longest that judging one candidate has taken.
        self.longest_judging_seconds = 0.0
        #: About how long the baseline takes over all the real inputs, or 0 if that is not known.
        self._pass_seconds = 0.0
        self._input_count = 0
        self._answered_count = 0

    @property
    def seconds_left(self) -> float:
        """Return what remains of the budget. It is negative once the budget is overspent."""
        return self._began + self.seconds - time.monotonic()

    def note_baseline(self, result: Result) -> None:
        """Estimate from a result of the baseline how long it takes to answer all the real inputs."""
        data_facts = (result.setup or {}).get(DATA)
        latency = result.metrics.get("latency")
        if data_facts and latency and latency.value and result.case.get("workload", "call") != "generate":
            self._input_count = data_facts["inputs"]
            call_seconds = latency.mean or latency.value
            self._pass_seconds = call_seconds * self._input_count / (result.case.get("batch") or 1)

    @property
    def is_tight(self) -> bool:
        """Whether the real inputs may take so much of the budget that a better estimate of them is worth its time."""
        return _PASSES_OVER_THE_DATA * self._pass_seconds > _TIGHT_SHARE * self.seconds

    def note_judging(self, seconds: float, input_count: int) -> None:
        """Note that a candidate was judged, and to how many inputs the baseline's answers are now kept."""
        self.longest_judging_seconds = max(self.longest_judging_seconds, seconds)
        self._answered_count = max(self._answered_count, input_count)

    def make_room_for_data(self, log: Callable[[str], None]) -> None:
        """Extend a default budget that the real inputs would mostly use up, and refuse a given one that they fill."""
        data_seconds = _PASSES_OVER_THE_DATA * self._pass_seconds
        cause = f"The model takes about {quantity(self._pass_seconds, 's', 2)} for its {self._input_count:,} inputs"
        if self._is_given and data_seconds > (1 - _CONFIRMATION_SHARE) * self.seconds:
            needed_minutes = round(2 * data_seconds / 60) + 1
            raise UsageError(
                f"{cause}, which leaves no time to search within --budget. "
                f"Give --budget {needed_minutes}m, or fewer inputs with --max-inputs."
            )
        if not self._is_given and data_seconds > self.seconds / 2:
            self.seconds += data_seconds
            log(f"{cause}, so the search may take {self.seconds / 60:.0f} minutes. --max-inputs shortens that")

    def seconds_to_confirm_quality(self, ratio: float) -> float:
        """Return how long the real inputs will take in the confirming run of a candidate with this ratio."""
        unanswered_share = max(0.0, 1 - self._answered_count / self._input_count) if self._input_count else 0.0
        estimate = self._pass_seconds * (unanswered_share + min(ratio, 1.0))
        return max(estimate, min(self.longest_judging_seconds, _MAX_JUDGING_SHARE * self.seconds))

    def spare_seconds(self, ratio: float, reserved_share: float = 0.0) -> float:
        """Return the time that is free before a candidate with this ratio is confirmed, less a share of the budget."""
        reserved_seconds = (_CONFIRMATION_SHARE + reserved_share) * self.seconds
        return self.seconds_left - reserved_seconds - self.seconds_to_confirm_quality(ratio)
