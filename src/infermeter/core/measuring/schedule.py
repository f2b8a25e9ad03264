"""Cuts a time budget into rounds, cycles and blocks. That is fixed before the first timed call."""

from __future__ import annotations

from dataclasses import dataclass

from infermeter.core.spec.parts import SamplingDefaults
from infermeter.core.spec.settings import SamplingSettings
from infermeter.core.stats.sequential import FIRST_LOOK

_MAX_DEFAULT_BUDGET_SECONDS = 60.0
#: With `--iterations`: the most cycles in a round, and the count below which there are only the fewest rounds.
_MAX_FIXED_CYCLES = 10
_FEW_ITERATIONS = 100
#: A worker that takes longer than this to get ready, as when a large model moves to a GPU, is started seldom.
_SLOW_STARTUP_SECONDS = 5.0
#: Refilling the caches after a switch of sides takes milliseconds, which a call this long does not feel.
_SWITCH_PROOF_CALL_SECONDS = 0.25
_MIN_LIVE_ROUND_SECONDS = 0.005
#: A larger budget than the default multiplies the number of rounds by no more than this.
_MAX_ROUNDS_GROWTH = 720
#: Rounds are lengthened for stalls only while the budget holds this many: for stalls that were seen, and for a gate.
_MIN_ROUNDS_WITH_STALLS = 10
_MIN_ROUNDS_FOR_STALL_GATE = 20


@dataclass(frozen=True)
class Schedule:
    """How many rounds and cycles a group gets, and how long each block is."""

    #: The seconds of timed calls for each side.
    budget: float
    rounds: int
    #: The cycles in each round.
    cycles: int
    #: The seconds of each block, unless the user fixed the number of samples.
    seconds: float | None = None
    #: The samples that all of a side's blocks add up to, if the user fixed that.
    samples: int | None = None
    #: The seconds that a round would give each side, with time to spare.
    round_seconds: float = 0.0
    #: Whether calls are so long that each round saved counts.
    has_long_calls: bool = False
    #: The factor by which the rounds are multiplied for a gate that looks tripped, and is undecided at the end.
    overtime: int = 1

    def samples_in(self, round: int, cycle: int) -> int | None:
        """Return one block's share of a fixed number of samples, or None if blocks end by the clock."""
        if self.samples is None:
            return None
        share, remainder = divmod(self.samples, self.rounds * self.cycles)
        gets_one_more = cycle * self.rounds + round < remainder
        return share + 1 if gets_one_more else share


@dataclass(frozen=True)
class Costs:
    """What the first processes showed about the slowest side."""

    sample_seconds: float
    #: The seconds to get a fresh worker ready.
    startup_seconds: float
    #: The seconds that a round must last for stalls to show in it.
    stall_span: float = 0.0
    #: The same for stalls that a gate should be able to see, though none has shown.
    gate_span: float = 0.0
    #: Whether the sides take turns within a call, so that a block is one call.
    takes_turns: bool = False


def is_short_call(call_seconds: float) -> bool:
    """Return whether a call is short enough to feel the cold caches after another side has run."""
    return call_seconds < _SWITCH_PROOF_CALL_SECONDS


def make_schedule(
    sampling_settings: SamplingSettings,
    costs: Costs,
    interleaved: bool,
    isolated: bool,
    sampling_defaults: SamplingDefaults,
) -> Schedule:
    """Return the schedule for the user's number of samples, or else for the time budget.

    A round gives each side a process. In each of its cycles, each side takes one turn, whose calls are a block.
    `interleaved` says that several sides share each round, and `isolated` that each round has fresh processes.
    """
    has_cycles = interleaved and not sampling_defaults.wave
    if sampling_settings.iterations:
        rounds, cycles = _split_iterations(sampling_settings.iterations, costs, has_cycles, sampling_defaults)
        return Schedule(
            sampling_settings.time or sampling_defaults.budget, rounds, cycles, samples=sampling_settings.iterations
        )
    call_seconds = costs.sample_seconds
    min_block_seconds = (
        call_seconds if sampling_defaults.wave or costs.takes_turns else _min_block_seconds(call_seconds, isolated)
    )
    budget = sampling_settings.time or _default_budget(costs, min_block_seconds, isolated, sampling_defaults)
    round_seconds = max(min_block_seconds, _min_round_seconds(budget, costs, interleaved, isolated, sampling_defaults))
    has_long_calls = has_cycles and (costs.takes_turns or not is_short_call(call_seconds))
    if has_long_calls:  # a round is a whole number of calls, and leans towards fewer
        round_seconds = call_seconds * max(1, round(round_seconds / call_seconds - 0.25))
    # After a switch of sides, a short call is made twice for one sample, as the first is dropped.
    one_sample_seconds = 2 * call_seconds if has_cycles and not has_long_calls else call_seconds
    # The budget is divided evenly over as many such rounds as fit, and at least enough for a first interval.
    wanted_rounds = max(FIRST_LOOK, _how_many_fit(round_seconds, budget))
    rounds = max(1, min(wanted_rounds, _how_many_fit(one_sample_seconds, budget)))
    cycles = max(1, _how_many_fit(min_block_seconds, budget / rounds)) if has_cycles else 1
    if isolated:
        stretched_round_seconds = sampling_defaults.stretched_budget / sampling_defaults.most_rounds
        round_seconds = max(round_seconds, costs.stall_span, costs.gate_span, stretched_round_seconds)
    return Schedule(
        budget,
        rounds,
        cycles,
        seconds=budget / rounds / cycles,
        round_seconds=round_seconds,
        has_long_calls=has_long_calls,
        overtime=1 if sampling_settings.time else sampling_defaults.overtime,
    )


def _split_iterations(
    iterations: int, costs: Costs, has_cycles: bool, sampling_defaults: SamplingDefaults
) -> tuple[int, int]:
    """Return the rounds, and the cycles in each, over which to spread a fixed number of samples."""
    wants_few_rounds = iterations < _FEW_ITERATIONS or costs.startup_seconds > _SLOW_STARTUP_SECONDS
    max_rounds = FIRST_LOOK if wants_few_rounds else 2 * FIRST_LOOK
    rounds = min(max(1, iterations // (sampling_defaults.wave or 1)), max_rounds)
    if not has_cycles:
        return rounds, 1
    max_cycles = iterations if costs.takes_turns else _MAX_FIXED_CYCLES
    return rounds, min(max_cycles, iterations // rounds)


def _default_budget(
    costs: Costs, min_block_seconds: float, isolated: bool, sampling_defaults: SamplingDefaults
) -> float:
    """Return the seconds for each side without `--time`. Slow calls, and stalls under a gate, get what they need."""
    budget = max(sampling_defaults.budget, sampling_defaults.least_calls * costs.sample_seconds)
    round_seconds = max(min_block_seconds, costs.startup_seconds / sampling_defaults.patience)
    budget = max(budget, min(sampling_defaults.most_rounds * round_seconds, sampling_defaults.stretched_budget))
    if costs.gate_span and isolated:
        budget = max(budget, _MIN_ROUNDS_WITH_STALLS * costs.stall_span)
    return min(budget, _MAX_DEFAULT_BUDGET_SECONDS)


def _min_round_seconds(
    budget: float, costs: Costs, interleaved: bool, isolated: bool, sampling_defaults: SamplingDefaults
) -> float:
    """Return the least seconds that a round should give a side, to be worth its worker and to hold some stalls."""
    # More time buys more processes, as longer rounds would not average out each one's own speed.
    largest_default_budget = max(sampling_defaults.budget, sampling_defaults.stretched_budget)
    max_rounds = sampling_defaults.most_rounds * min(max(1.0, budget / largest_default_budget), _MAX_ROUNDS_GROWTH)
    if not isolated:
        return max(_MIN_LIVE_ROUND_SECONDS if interleaved else sampling_defaults.round, budget / max_rounds)
    return max(
        sampling_defaults.round,
        budget / max_rounds,
        min(costs.stall_span, budget / _MIN_ROUNDS_WITH_STALLS),
        min(costs.gate_span, budget / _MIN_ROUNDS_FOR_STALL_GATE),
        costs.startup_seconds / sampling_defaults.patience,
    )


def _min_block_seconds(call_seconds: float, isolated: bool) -> float:
    """Return the seconds of the shortest block that outlasts the effect of a switch of sides.

    Blocks are kept short, because the closer two of them lie, the more noise cancels.
    """
    if not is_short_call(call_seconds):
        return call_seconds
    if not isolated and call_seconds < 0.001:  # within a process, a switch between small calls costs next to nothing
        return max(0.0004, 2 * call_seconds)
    # The caches take about four short calls to recover, and the block's median must lie beyond those.
    return max(0.006, 3 * call_seconds, min(12 * call_seconds, 0.06))


def _how_many_fit(part_seconds: float, total_seconds: float) -> int:
    """Return how many whole parts fit into a total, without losing one to rounding."""
    return int(total_seconds / part_seconds + 1e-6)
