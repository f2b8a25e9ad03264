"""How a time budget is cut into rounds, cycles and blocks. It is fixed before the first timed call."""

from __future__ import annotations

from dataclasses import dataclass

from infermeter.core.spec.parts import SamplingDefaults
from infermeter.core.spec.settings import SamplingSettings
from infermeter.core.stats.sequential import FIRST_LOOK

_LONGEST_DEFAULT = 60.0
_MOST_FIXED_CYCLES = 10
# Seconds to get a worker ready, as when a large model moves to a GPU.
_DEAR_WORKER = 5.0
# Refilling the caches after a switch takes milliseconds, which a longer call does not feel.
_SWITCH_MATTERS = 0.25
_LIVE_ROUND = 0.005
_MOST_GROWTH = 720


@dataclass(frozen=True)
class Schedule:
    budget: float
    rounds: int
    cycles: int
    #: Seconds for each block; or, where the user fixed it, the samples that all blocks add up to.
    seconds: float | None = None
    samples: int | None = None
    #: The seconds that a round would give each side, with time to spare.
    round_seconds: float = 0.0
    #: Whether calls are so long that each round saved counts.
    is_dear: bool = False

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


@dataclass(frozen=True)
class Costs:
    """What the first processes showed, of the slowest side."""

    #: Seconds: for a sample, and to get a fresh worker ready.
    call: float
    overhead: float
    #: The seconds that a round must last for stalls to show in it.
    stall_span: float = 0.0
    #: The same for stalls that a gate should be able to see, though none has shown.
    gate_span: float = 0.0
    #: Whether the sides take turns within a call, so that a block is one call.
    take_turns: bool = False


def make_schedule(
    effort: SamplingSettings, costs: Costs, interleaved: bool, isolated: bool, pace: SamplingDefaults
) -> Schedule:
    wave, call = pace.wave, costs.call
    cycling = interleaved and not wave
    if effort.iterations:
        few = effort.iterations < 100 or costs.overhead > _DEAR_WORKER
        rounds = min(max(1, effort.iterations // (wave or 1)), FIRST_LOOK if few else 2 * FIRST_LOOK)
        most_cycles = effort.iterations if costs.take_turns else _MOST_FIXED_CYCLES
        cycles = min(most_cycles, effort.iterations // rounds) if cycling else 1
        return Schedule(effort.time or pace.budget, rounds, cycles, samples=effort.iterations)
    # Unless the user set a limit, slow calls get the time that an interval needs, and so do stalls under a gate.
    for_gate = 10 * costs.stall_span if costs.gate_span and isolated else 0.0
    budget = effort.time or min(max(pace.budget, pace.least_calls * call, for_gate), _LONGEST_DEFAULT)
    least_round = _LIVE_ROUND if interleaved and not isolated else pace.round
    least_block = call if wave or costs.take_turns else _shortest_block(call, isolated)
    # More time buys more processes, as longer rounds would not average out each one's own speed.
    most_rounds = pace.most_rounds * min(max(1.0, budget / pace.budget), _MOST_GROWTH)
    spans = (costs.stall_span, costs.gate_span) if isolated else (0.0, 0.0)
    for_stalls = max(min(spans[0], budget / 10), min(spans[1], budget / 20))
    for_workers = costs.overhead / pace.patience if isolated else 0.0
    wanted = max(least_round, least_block, for_stalls, for_workers, budget / most_rounds)
    if is_dear := cycling and (costs.take_turns or not drops_first_call(call)):
        wanted = call * max(1, round(wanted / call - 0.25))
    one_sample = call * (2 if cycling and not is_dear else 1)
    rounds = max(1, min(max(FIRST_LOOK, int(budget / wanted + 1e-6)), int(budget / one_sample + 1e-6)))
    cycles = max(1, int(budget / rounds / least_block + 1e-6)) if cycling else 1
    return Schedule(budget, rounds, cycles, budget / rounds / cycles, None, max(wanted, *spans), is_dear)
