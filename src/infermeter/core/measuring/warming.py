"""A side's warm-up. The first process is watched until it settles, and later ones run until they reach its level."""

from __future__ import annotations

from collections.abc import Callable
from statistics import fmean

from infermeter.core.measuring.schedule import drops_first_call
from infermeter.core.spec.parts import SamplingDefaults
from infermeter.core.spec.record import Block
from infermeter.core.spec.settings import SamplingSettings
from infermeter.core.stats import warmup

_MOST_SAMPLES = 50_000
_AT_LEVEL, _FLAT, _NOISE = 0.03, 0.05, 0.25
_STALLS_A_ROUND = 3
# Enough for a stall that comes once in 50 calls to show twice.
_CALLS_UNDER_A_GATE = 110


class Warmup:
    def __init__(
        self, pace: SamplingDefaults, effort: SamplingSettings, take: Callable[[int, float | None], Block], gated: bool
    ) -> None:
        """`take` makes up to so many calls, within so many seconds. `gated` says that a gate depends on its stalls."""
        self._pace, self._effort, self._take, self._gated = pace, effort, take, gated
        #: What the first process showed: the steady seconds a call, and the seconds that it took to get there.
        self.steady: float | None = None
        self._needed = 0.0
        #: The calls from stall to stall, if it has any, and the seconds in which a few stalls come.
        self.stall_period = self.stall_span = 0.0
        #: The seconds a call once it had settled, stalls included.
        self.mean = 0.0
        #: The message, if it never settled.
        self.unsettled = ""
        #: Whether `steady` comes from watching short calls settle.
        self.was_watched = self._is_warm_at_once = False

    def samples_in(self, seconds: float) -> int:
        """Of a side with stalls."""
        return round(seconds * _STALLS_A_ROUND * self.stall_period / self.stall_span)

    def seconds(self, call: float) -> float:
        """The least that a later process takes: two short calls, or one long one."""
        return 0.0 if self._is_warm_at_once else max(0.006, call, min(2.5 * call, 0.03))

    def run(self, first_call: float) -> float | None:
        """In the first process it gives the steady seconds a call."""
        if (self.steady or first_call) >= self._pace.warm_after:
            self.steady = self.steady or self._take(1, None).values[0]
        elif self.steady is None:
            self._watch()
            return self.steady
        elif not self._is_warm_at_once:
            self._catch_up(self.steady, first_call)
        return None

    def _catch_up(self, steady: float, first_call: float) -> None:
        spent = 0.0
        while True:
            block = self._take(_MOST_SAMPLES, max(self.seconds(steady), spent / 3))
            spent += block.seconds or sum(block.values) * block.calls
            # A long call that is no quicker than its first has nothing to warm. The first process met noise.
            is_flat = first_call * (1 - _FLAT) < block.values[-1] < steady * (1 + _NOISE)
            if is_flat and not drops_first_call(steady):
                self._is_warm_at_once = True
                return
            if warmup.level(block.values) < steady * (1 + _AT_LEVEL):
                # If it got there this soon, what held the first process back was noise.
                self._needed = min(self._needed, 1.5 * spent)
                return
            if spent >= 1.2 * self._needed:
                return

    def _looks_on_for_stalls(self, times: list[float], spent: float) -> bool:
        """A process that lives for a short round never reaches a stall that comes by count."""
        has_time = spent < (self._effort.time or self._pace.budget) and not self._pace.wave
        return self._gated and has_time and len(times) < _CALLS_UNDER_A_GATE and drops_first_call(min(times))

    def _watch(self) -> None:
        """For a good while, since a slow start looks steady for as long as it lasts."""
        least = min(max(self._pace.watch, (self._effort.time or self._pace.budget) / 10), 6.0)
        times: list[float] = []
        spans: list[float] = []
        self.was_watched = False
        while True:
            block = self._take(_MOST_SAMPLES if times else 200, max(min(0.05, least / 3), sum(spans) / 4))
            times += block.values
            weight = block.seconds / sum(block.values) if block.seconds else block.calls
            spans += [value * weight for value in block.values]
            spent = sum(spans)
            watched = spent >= least or (len(times) >= 200 and spent >= least / 3)
            enough = len(times) >= 6 or (len(times) >= 2 and spent >= 2 * least)
            if self._looks_on_for_stalls(times, spent):
                continue
            if watched and enough and warmup.is_steady(times):
                settled = warmup.settled_after(times)
                self.steady, self._needed = warmup.level(times), sum(spans[:settled])
                self.mean = fmean(times[settled:] or times)
                # A long call whose second run was at level is warmed by its first.
                self._is_warm_at_once = not settled and not drops_first_call(self.steady)
                self.was_watched = drops_first_call(self.steady)
                self.stall_period = warmup.stall_period(times[settled:] or times)
                self.stall_span = _STALLS_A_ROUND * self.stall_period * fmean(spans)
                return
            if spent >= 5 * least and len(times) >= 6:
                self.steady, self._needed = warmup.level(times), least
                self.unsettled = (
                    f"Calls were still changing speed after {spent:.1f} s of warm-up. Look for state that grows "
                    "from call to call, or allow longer with --warmup N or a larger --time."
                )
                return
