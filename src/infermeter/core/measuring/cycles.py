"""One cycle: each side takes one timed block, whole or in turns with the others."""

from __future__ import annotations

import math
import random
from collections.abc import Callable
from contextlib import AbstractContextManager

from infermeter.core.measuring.schedule import Schedule
from infermeter.core.measuring.side import Side
from infermeter.core.measuring.turns import LONG_CALL_SECONDS, TURN_SECONDS, run_in_slices
from infermeter.core.measuring.workers import Failure
from infermeter.core.spec.messages import SLICES, TOKENS, Taken

#: A sliced call that seems to take less than this share of its usual time kept running while it was stopped.
#: Beside one other side, such a call seems to take half its time.
_MIN_SLICED_SHARE = 0.62
#: Blocks vary in length by this share, so that a stall that comes by count does not keep falling on the same call.
_BLOCK_JITTER = 0.2


def turn_taking_mode(sides: list[Side]) -> str | None:
    """Return how these sides take turns within a call: `SLICES`, `TOKENS`, or None if they cannot or need not."""
    if len(sides) < 2:
        return None
    mode = sides[0].turn_mode
    if not all(side.can_take_turns and side.turn_mode == mode for side in sides):
        return None
    if max(side.call for side in sides) < LONG_CALL_SECONDS:
        return None
    return mode


class Cycles:
    """Takes the cycles of each round, with the sides in a new random order in every cycle.

    `turn` gives a context in which one side may run, and which deals with that side's failure.
    """

    def __init__(
        self, seed: int, order_random: random.Random, turn: Callable[[Side], AbstractContextManager[None]]
    ) -> None:
        self._order_random = order_random
        self._jitter_random = random.Random(seed)
        self._turn = turn
        self._unused_inputs: list[int] = []
        #: The side that ran last, or None if there is only one side.
        self._previous_side: Side | None = None

    def take_round(self, sides: list[Side], schedule: Schedule, round: int, slowest_sample_seconds: float) -> None:
        """Take all the cycles of one round. A side that fails is left out of the later ones."""
        self._previous_side = sides[-1] if len(sides) > 1 else None
        for cycle in range(schedule.cycles):
            sides = [side for side in sides if side.worker]
            samples = schedule.samples_in(round, cycle)
            seconds = self._block_seconds(schedule)
            self._take_cycle(sides, cycle, samples, seconds, slowest_sample_seconds)

    def _block_seconds(self, schedule: Schedule) -> float | None:
        """Return the length of the next cycle's blocks, with some jitter, or None if their samples are fixed."""
        if schedule.seconds and schedule.cycles > 1 and not schedule.has_long_calls:
            return schedule.seconds * (1 + self._jitter_random.uniform(-_BLOCK_JITTER, _BLOCK_JITTER))
        return schedule.seconds

    def _take_cycle(
        self, sides: list[Side], cycle: int, samples: int | None, seconds: float | None, slowest_sample_seconds: float
    ) -> None:
        """Give each side one block of `samples` or `seconds`: in turns within a call if that works, or else whole."""
        mode = turn_taking_mode(sides) if (samples or 1) == 1 else None
        input_count = 1 if mode else samples or int((seconds or 0) / slowest_sample_seconds)
        inputs = self._next_inputs(sides, max(1, input_count))
        order = self._order_random.sample(sides, len(sides))
        if mode == TOKENS:
            self._take_by_tokens(order, cycle, inputs)
            return
        if mode == SLICES:
            is_valid = self._take_in_slices(order, cycle, inputs, is_one_call=bool(samples or inputs))
            if is_valid:
                return
        self._take_whole_blocks([side for side in order if side.worker], cycle, samples, seconds, inputs)

    def _next_inputs(self, sides: list[Side], count: int) -> list[int] | None:
        """Return the indexes of the next `count` real inputs, which all sides get, or None if a side has none.

        All inputs are used, in a random order, before any comes again.
        """
        available = min((side.input_count for side in sides), default=0)
        if not available:
            return None
        while len(self._unused_inputs) < count:
            self._unused_inputs += self._order_random.sample(range(available), available)
        inputs = self._unused_inputs[:count]
        del self._unused_inputs[:count]
        return inputs

    def _take_whole_blocks(
        self, sides: list[Side], cycle: int, samples: int | None, seconds: float | None, inputs: list[int] | None
    ) -> None:
        """Let each side take its block without a break, one side after the other."""
        for side in sides:
            with self._turn(side):
                side.sample(cycle, samples, seconds, self._previous_side, inputs)
            if self._previous_side is not None:
                self._previous_side = side

    def _take_by_tokens(self, sides: list[Side], cycle: int, inputs: list[int] | None) -> None:
        """Take one generation on each side, switching sides every few tokens.

        All sides take the same number of steps in a turn, so that the same positions follow a switch on each.
        """
        step_seconds = min(side.call / _tokens_per_call(side) for side in sides)
        steps = math.ceil(TURN_SECONDS / step_seconds)
        start = sides[0].now()
        running = list(sides)
        while running:
            for side in self._order_random.sample(running, len(running)):
                reply = None
                with self._turn(side):
                    reply = side.take_turn(steps, inputs)
                if reply:
                    side.record("timed", reply, start, cycle, inputs, TOKENS)
                if reply or not side.worker:
                    running.remove(side)

    def _take_in_slices(self, sides: list[Side], cycle: int, inputs: list[int] | None, is_one_call: bool) -> bool:
        """Take each side's block in slices of time. Return False if a side proved unfit, so the cycle must be redone.

        Unless `is_one_call`, a quicker side makes as many calls as fit into one of the slowest side's.
        """
        slowest_seconds = max(side.call for side in sides)
        start = sides[0].now()
        blocks = []
        for side in sides:
            call_count = 1 if is_one_call else round(slowest_seconds / side.call)
            blocks.append(side.sliced_block(call_count, inputs))
        run_in_slices(blocks)
        for side, block in zip(sides, blocks):
            side.paused_at = None
            if isinstance(block.reply, Failure):
                with self._turn(side):
                    raise block.reply
            elif block.reply:
                _check_sliced_block(side, block.reply, has_varied_inputs=bool(inputs))
        is_valid = all(side.turn_mode for side in sides)
        for side, block in zip(sides, blocks):
            if isinstance(block.reply, Taken):
                side.record("timed" if is_valid else "probe", block.reply, start, cycle, inputs, SLICES)
        return is_valid


def _tokens_per_call(side: Side) -> int:
    """Return how many tokens one of the side's generations makes."""
    return side.trace.used.get("new_tokens") or side.case.new_tokens or 1


def _check_sliced_block(side: Side, reply: Taken, has_varied_inputs: bool) -> None:
    """Stop slicing a side if this block shows that its call does not stand still while its process is stopped."""
    if not reply.activity:
        return
    call_seconds = reply.samples.values
    side.check_slicing(reply.activity, sum(call_seconds))
    is_comparable_to_warmup = not has_varied_inputs and not side.trace.spent
    if is_comparable_to_warmup and max(call_seconds) < _MIN_SLICED_SHARE * side.call:
        side.stop_slicing("it seemed much quicker in slices, so a part of it runs on while it is stopped")
