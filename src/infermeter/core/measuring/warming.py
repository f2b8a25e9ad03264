"""A side's warm-up. The first process is watched until it settles, and later ones run until they reach its level."""

from __future__ import annotations

from collections.abc import Callable
from statistics import fmean

from infermeter.core.measuring.schedule import is_short_call
from infermeter.core.spec.parts import SamplingDefaults
from infermeter.core.spec.record import Block
from infermeter.core.spec.settings import SamplingSettings
from infermeter.core.stats import warmup

MAX_SAMPLES_PER_BLOCK = 50_000
#: A later process is warm once its calls are no more than this share slower than the steady ones.
_WARM_TOLERANCE = 0.03
#: A long call has nothing to warm if it gains less than this on its first call, and lies within the noise of steady.
_MIN_WARMING_GAIN = 0.05
_NOISE_SHARE = 0.25
_STALLS_PER_ROUND = 3
#: Under a gate, the first process makes this many calls: enough for a stall that comes once in 50 to show twice.
_CALLS_UNDER_A_GATE = 110
#: The first process is watched for a tenth of the time budget, but not for longer than this.
_MAX_WATCH_SECONDS = 6.0
_MIN_WATCH_BLOCK_SECONDS = 0.05
#: With this many samples, a third of that time will do.
_MANY_SAMPLES = 200
_MIN_SAMPLES_TO_JUDGE = 6
#: Calls that are still changing after this many times the watching time are given up on.
_GIVE_UP_FACTOR = 5


class Warmup:
    """Warms up each of a side's workers, and remembers what the first one showed about its calls.

    `take_block` takes a block, given its limits in samples and in seconds. `is_gated` says that stalls are gated.
    """

    def __init__(
        self,
        defaults: SamplingDefaults,
        settings: SamplingSettings,
        take_block: Callable[[int, float | None], Block],
        is_gated: bool,
    ) -> None:
        self._defaults = defaults
        self._budget_seconds = settings.time or defaults.budget
        self._take_block = take_block
        self._is_gated = is_gated
        #: The seconds of a warm call in the first process. While it is None, the next process is watched.
        self.steady: float | None = None
        #: The mean seconds of a warm call, stalls included.
        self.mean_seconds = 0.0
        #: The calls from one stall to the next, or 0 without stalls.
        self.stall_period = 0.0
        #: The seconds in which a few stalls come.
        self.stall_span = 0.0
        #: The finding's message, if the calls never settled.
        self.unsettled_message = ""
        #: Whether `steady` comes from watching short calls settle.
        self.was_watched = False
        self._seconds_to_settle = 0.0
        #: Whether a process is warm after its first call.
        self._is_warm_at_once = False

    def samples_in(self, seconds: float) -> int:
        """Return how many samples a side with stalls takes in this many seconds, on average."""
        return round(seconds * _STALLS_PER_ROUND * self.stall_period / self.stall_span)

    def min_seconds(self, call_seconds: float) -> float:
        """Return the least that warming up a later process takes: two short calls, or one long one."""
        if self._is_warm_at_once:
            return 0.0
        return max(0.006, call_seconds, min(2.5 * call_seconds, 0.03))

    def run(self, first_call_seconds: float) -> float | None:
        """Warm up the present worker. If it was watched until it settled, return the seconds of a warm call."""
        if (self.steady or first_call_seconds) >= self._defaults.warm_after:
            if not self.steady:
                self.steady = self._take_block(1, None).values[0]
        elif self.steady is None:
            self._watch_until_steady()
            return self.steady
        elif not self._is_warm_at_once:
            self._run_until_level(self.steady, first_call_seconds)
        return None

    def _run_until_level(self, steady_seconds: float, first_call_seconds: float) -> None:
        """Run a later process until it is as quick as the first one became, or has had a little more time than that."""
        spent = 0.0
        while True:
            block = self._take_block(MAX_SAMPLES_PER_BLOCK, max(self.min_seconds(steady_seconds), spent / 3))
            spent += block.seconds or sum(block.values) * block.calls
            # A long call that is no quicker than its first has nothing to warm. The first process met noise.
            latest = block.values[-1]
            is_flat = first_call_seconds * (1 - _MIN_WARMING_GAIN) < latest < steady_seconds * (1 + _NOISE_SHARE)
            if is_flat and not is_short_call(steady_seconds):
                self._is_warm_at_once = True
                return
            if warmup.final_level(block.values) < steady_seconds * (1 + _WARM_TOLERANCE):
                # If it got there this soon, what held the first process back was noise.
                self._seconds_to_settle = min(self._seconds_to_settle, 1.5 * spent)
                return
            if spent >= 1.2 * self._seconds_to_settle:
                return

    def _watch_until_steady(self) -> None:
        """Take blocks until the calls' speed has settled, or until it is plain that it will not.

        That takes a good while, since a slow start looks steady for as long as it lasts.
        """
        watch_seconds = min(max(self._defaults.watch, self._budget_seconds / 10), _MAX_WATCH_SECONDS)
        min_block_seconds = min(_MIN_WATCH_BLOCK_SECONDS, watch_seconds / 3)
        call_seconds: list[float] = []
        # What each sample took in all, with its several calls or its untimed work.
        sample_seconds: list[float] = []
        spent = 0.0
        self.was_watched = False
        while True:
            max_samples = MAX_SAMPLES_PER_BLOCK if call_seconds else _MANY_SAMPLES
            block = self._take_block(max_samples, max(min_block_seconds, spent / 4))
            call_seconds += block.values
            sample_to_call_ratio = block.seconds / sum(block.values) if block.seconds else block.calls
            sample_seconds += [seconds * sample_to_call_ratio for seconds in block.values]
            spent = sum(sample_seconds)
            if self._needs_more_calls_for_stalls(call_seconds, spent):
                continue
            if _has_watched_enough(len(call_seconds), spent, watch_seconds) and warmup.is_steady(call_seconds):
                self._note_steady_state(call_seconds, sample_seconds)
                return
            if spent >= _GIVE_UP_FACTOR * watch_seconds and len(call_seconds) >= _MIN_SAMPLES_TO_JUDGE:
                self.steady = warmup.final_level(call_seconds)
                self._seconds_to_settle = watch_seconds
                self.unsettled_message = (
                    f"Calls were still changing speed after {spent:.1f} s of warm-up. Look for state that grows "
                    "from call to call, or allow longer with --warmup N or a larger --time."
                )
                return

    def _needs_more_calls_for_stalls(self, call_seconds: list[float], spent_seconds: float) -> bool:
        """Return whether a gated side should be watched longer, for a stall that comes only every so many calls.

        A later process lives for one short round, and might never reach it.
        """
        if not self._is_gated or self._defaults.wave or spent_seconds >= self._budget_seconds:
            return False
        return len(call_seconds) < _CALLS_UNDER_A_GATE and is_short_call(min(call_seconds))

    def _note_steady_state(self, call_seconds: list[float], sample_seconds: list[float]) -> None:
        """Remember a settled process's speed, how long it took to get there, and how often it stalls."""
        cold_samples = warmup.settled_after(call_seconds)
        warm_calls = call_seconds[cold_samples:] or call_seconds
        self.steady = warmup.final_level(call_seconds)
        self.mean_seconds = fmean(warm_calls)
        self._seconds_to_settle = sum(sample_seconds[:cold_samples])
        # A long call whose second run was at level is warmed by its first.
        self._is_warm_at_once = not cold_samples and not is_short_call(self.steady)
        self.was_watched = is_short_call(self.steady)
        self.stall_period = warmup.stall_period(warm_calls)
        self.stall_span = _STALLS_PER_ROUND * self.stall_period * fmean(sample_seconds)


def _has_watched_enough(samples: int, spent_seconds: float, watch_seconds: float) -> bool:
    """Return whether a warm-up has lasted long enough, and has enough samples, to be judged steady."""
    has_time = spent_seconds >= watch_seconds or (samples >= _MANY_SAMPLES and spent_seconds >= watch_seconds / 3)
    has_samples = samples >= _MIN_SAMPLES_TO_JUDGE or (samples >= 2 and spent_seconds >= 2 * watch_seconds)
    return has_time and has_samples
