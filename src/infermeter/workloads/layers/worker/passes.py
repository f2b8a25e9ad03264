"""A sample of `layers`: one call of the untouched model, and one pass that is timed layer by layer."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from itertools import repeat
from time import perf_counter
from typing import Any

from infermeter.core.spec.messages import Samples, Wanted
from infermeter.core.worker.calls import Calls
from infermeter.core.worker.sampler import Sampler
from infermeter.devices.cpu.clock import time_calls
from infermeter.sources.program import Inputs

#: The name of each row, to the seconds of its spans in one pass.
Pass = dict[str, list[float]]
#: Makes one pass, and is told whether it counts; and what gives that for other inputs.
Take = Callable[[bool], Pass]
TakeOn = Callable[[Inputs], Take]


def stacked(passes: list[Pass]) -> dict[str, list[list[float]]]:
    names = dict.fromkeys(name for each in passes for name in each)
    return {name: [each.get(name, []) for each in passes] for name in names}


class LayerSampler(Sampler):
    """Times a call of the untouched model beside each pass. The two swap places, so neither always runs warm."""

    def __init__(self, take: Take, take_on: TakeOn | None = None) -> None:
        """`take` makes a pass on the model's own inputs. Without `take_on`, only the call gets real inputs."""
        self._take = take
        self._take_on = take_on
        self._is_pass_first = False

    def sample(self, calls: Calls, wanted: Wanted) -> Samples:
        """Take a call and a pass for each of the wanted inputs, or for as long as the block has room."""
        call_seconds: list[float] = []
        passes: list[Pass] = []
        began, spent = perf_counter(), 0.0
        for call, take_pass in self._pairs(calls, wanted):
            self._is_pass_first = not self._is_pass_first
            if self._is_pass_first:
                passes.append(take_pass(wanted.timed))
            call_seconds += time_calls(call, 1, None, 1)
            if not self._is_pass_first:
                passes.append(take_pass(wanted.timed))
            spent = perf_counter() - began
            if not wanted.inputs and wanted.seconds is not None and spent + spent / len(call_seconds) > wanted.seconds:
                break
        return Samples(call_seconds, stacked(passes) if wanted.timed else {}, spent, spent / len(call_seconds))

    def _pairs(self, calls: Calls, wanted: Wanted) -> Iterator[tuple[Callable[[], Any], Take]]:
        """Yield the call and the pass of each sample."""
        if not wanted.inputs:
            yield from repeat((calls.runner.call, self._take), max(1, wanted.most))
            return
        for place, call in zip(wanted.inputs, calls.on_sequence(wanted.inputs)):
            yield call, self._take_on(calls.sequence[place]) if self._take_on else self._take


def new_shapes() -> Callable[[Inputs], bool]:
    """Tells whether inputs are the first of their shapes. A runtime plans on such a call, so it is not timed."""
    seen: set[tuple[Any, ...]] = set()

    def is_new(inputs: Inputs) -> bool:
        count = len(seen)
        seen.add(tuple(each.shape for each in inputs[1].values()))
        return len(seen) > count

    return is_new


def in_turn(names: list[str], calls: list[Callable[[], Any]]) -> Take:
    """Layers that were compiled apart run in the model's order, so that each finds the caches as it would."""

    def take(timed: bool) -> Pass:
        spans: Pass = {}
        for name, call in zip(names, calls):
            spans.setdefault(name, []).extend(time_calls(call, 1, None, 1))
        return spans

    return take
