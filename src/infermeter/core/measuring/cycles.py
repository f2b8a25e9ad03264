"""One cycle: each side takes one timed block, whole or in turns with the others."""

from __future__ import annotations

import math
import random
from collections.abc import Callable
from contextlib import AbstractContextManager

from infermeter.core.measuring.schedule import Schedule
from infermeter.core.measuring.side import Side
from infermeter.core.measuring.turns import LONG_CALL, TURN, take_slices
from infermeter.core.measuring.workers import Failure
from infermeter.core.spec.messages import SLICES, TOKENS, Taken

# A call that kept running while it was stopped, beside one other side, seems to take half its time.
_RAN_ON = 0.62
# Blocks vary in length, so that a stall that comes by count does not keep falling on the same call of each.
_JITTER = 0.2


def way_of_turns(sides: list[Side]) -> str | None:
    """How these sides take turns within a call, if all can and it is worth it."""
    if len(sides) < 2 or not all(side.can_take_turns and side.turns == sides[0].turns for side in sides):
        return None
    return sides[0].turns if max(side.call for side in sides) >= LONG_CALL else None


class Cycles:
    def __init__(self, seed: int, order: random.Random, turn: Callable[[Side], AbstractContextManager[None]]) -> None:
        """`turn` lets one side run, and deals with its failure."""
        self._order, self._jitter, self._turn = order, random.Random(seed), turn
        self._unused_inputs: list[int] = []
        self._last: Side | None = None

    def take(self, sides: list[Side], schedule: Schedule, round: int, slowest: float) -> None:
        self._last = sides[-1] if sides[1:] else None
        for cycle in range(schedule.cycles):
            sides = [side for side in sides if side.worker]
            samples, seconds = schedule.samples_in(round, cycle), schedule.seconds
            way = way_of_turns(sides) if (samples or 1) == 1 else None
            if seconds and schedule.cycles > 1 and not schedule.is_dear:
                seconds *= 1 + self._jitter.uniform(-_JITTER, _JITTER)
            inputs = self._next_inputs(sides, 1 if way else samples or int((seconds or 0) / slowest))
            order = self._order.sample(sides, len(sides))
            if way == TOKENS:
                self._by_tokens(order, cycle, inputs)
            elif not (way == SLICES and self._in_slices(order, cycle, inputs, bool(samples or inputs))):
                self._whole([side for side in order if side.worker], cycle, samples, seconds, inputs)

    def _next_inputs(self, sides: list[Side], count: int) -> list[int] | None:
        """The same for each side. All are gone through, in a random order, before any comes again."""
        if not (length := min((side.inputs for side in sides), default=0)):
            return None
        while len(self._unused_inputs) < max(1, count):
            self._unused_inputs += self._order.sample(range(length), length)
        inputs, self._unused_inputs = self._unused_inputs[: max(1, count)], self._unused_inputs[max(1, count) :]
        return inputs

    def _whole(
        self, sides: list[Side], cycle: int, samples: int | None, seconds: float | None, inputs: list[int] | None
    ) -> None:
        for side in sides:
            with self._turn(side):
                side.sample(cycle, samples, seconds, self._last, inputs)
            self._last = self._last and side

    def _by_tokens(self, sides: list[Side], cycle: int, inputs: list[int] | None) -> None:
        """Each side takes as many steps a turn, so that the same positions follow a switch on all."""
        step = min(side.call / (side.trace.used.get("new_tokens") or side.case.new_tokens or 1) for side in sides)
        start, running = sides[0].now(), list(sides)
        while running:
            for side in self._order.sample(running, len(running)):
                taken = None
                with self._turn(side):
                    taken = side.take_turn(math.ceil(TURN / step), inputs)
                if taken:
                    side.record("timed", taken, start, cycle, inputs, TOKENS)
                if taken or not side.worker:
                    running.remove(side)

    def _in_slices(self, sides: list[Side], cycle: int, inputs: list[int] | None, one_call: bool) -> bool:
        """Whether that proved valid. If not, the cycle has to be taken again."""
        slowest, start = max(side.call for side in sides), sides[0].now()
        parts = [side.sliced(1 if one_call else round(slowest / side.call), inputs) for side in sides]
        take_slices(parts)
        for side, part in zip(sides, parts):
            side.paused_at = None
            if isinstance(part.reply, Failure):
                with self._turn(side):
                    raise part.reply
            elif part.reply and part.reply.activity:
                values = part.reply.samples.values
                side.check_slicing(part.reply.activity, sum(values))
                if not (inputs or side.trace.spent) and max(values) < _RAN_ON * side.call:
                    side.stop_slicing("it seemed much quicker in slices, so a part of it runs on while it is stopped")
        is_valid = all(side.turns for side in sides)
        for side, part in zip(sides, parts):
            if isinstance(part.reply, Taken):
                side.record("timed" if is_valid else "probe", part.reply, start, cycle, inputs, SLICES)
        return is_valid
