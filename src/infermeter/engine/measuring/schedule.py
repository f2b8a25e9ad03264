"""How a time budget is cut into rounds, cycles and blocks. It is fixed before the first timed call."""

from __future__ import annotations

from dataclasses import dataclass

from infermeter.spec.effort import Effort
from infermeter.spec.parts import Pace
from infermeter.stats.sequential import FIRST_LOOK

_LONGEST_DEFAULT = 60.0
_MOST_FIXED_CYCLES = 10
# Refilling the caches after a switch takes milliseconds, which a longer call does not feel.
_SWITCH_MATTERS = 0.25
_LIVE_ROUND = 0.005


@dataclass(frozen=True)
class Schedule:
    budget: float
    rounds: int
    cycles: int
    #: Seconds for each block; or, where the user fixed it, the samples that all blocks add up to.
    seconds: float | None = None
    samples: int | None = None

    def samples_in(self, round: int, cycle: int) -> int | None:
        if self.samples is None:
            return None
        share, rest = divmod(self.samples, self.rounds * self.cycles)
        return share + (cycle * self.rounds + round < rest)


def drops_first_call(call: float) -> bool:
    return call < _SWITCH_MATTERS


def _shortest_block(call: float, isolated: bool) -> float:
    """The closer two blocks lie, the more noise cancels; but a block must outlast the effect of the switch."""
    if not drops_first_call(call):
        return call
    if not isolated and call < 0.001:  # within a process, a switch between small calls costs next to nothing
        return max(0.0004, 2 * call)
    # The caches take about four short calls to recover, and the block's median must lie beyond those.
    return max(0.006, 3 * call, min(12 * call, 0.06))


def make_schedule(
    effort: Effort, call: float, overhead: float, interleaved: bool, isolated: bool, pace: Pace
) -> Schedule:
    """`call` is the slowest side's seconds a sample, and `overhead` its seconds to get a fresh worker ready."""
    wave = pace.wave
    cycling = interleaved and not wave
    if effort.iterations:
        rounds = min(
            max(1, effort.iterations // (wave or 1)), FIRST_LOOK if effort.iterations < 100 else 2 * FIRST_LOOK
        )
        cycles = min(_MOST_FIXED_CYCLES, effort.iterations // rounds) if cycling else 1
        return Schedule(effort.time or pace.budget, rounds, cycles, samples=effort.iterations)
    # Unless the user set a limit, slow calls get the time that a first interval needs.
    budget = effort.time or min(max(pace.budget, (FIRST_LOOK + 1) * call), _LONGEST_DEFAULT)
    least_round = _LIVE_ROUND if interleaved and not isolated else pace.round
    least_block = call if wave else _shortest_block(call, isolated)
    wanted = max(least_round, least_block, overhead / pace.patience if isolated else 0.0, budget / pace.most_rounds)
    one_sample = call * (2 if cycling and drops_first_call(call) else 1)
    rounds = max(1, min(max(FIRST_LOOK, int(budget / wanted)), int(budget / one_sample)))
    cycles = max(1, int(budget / rounds / least_block)) if cycling else 1
    return Schedule(budget, rounds, cycles, seconds=budget / rounds / cycles)
