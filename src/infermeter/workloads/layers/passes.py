"""A sample of `layers`: one call of the untouched model, and one pass that is timed layer by layer."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from itertools import repeat
from time import perf_counter
from typing import Any

from infermeter.meters.clock import time_calls
from infermeter.models import Inputs
from infermeter.runtimes import Runner, Samples, Wanted

#: The name of each row, to the seconds of its spans in one pass.
Pass = dict[str, list[float]]
#: Makes one pass, and is told whether it counts; and what gives that for other inputs.
Take = Callable[[bool], Pass]
TakeOn = Callable[[Inputs], Take]


def stacked(passes: list[Pass]) -> dict[str, list[list[float]]]:
    names = dict.fromkeys(name for each in passes for name in each)
    return {name: [each.get(name, []) for each in passes] for name in names}


def beside(runner: Runner, take: Take, sequence: Sequence[Inputs] = (), take_on: TakeOn | None = None) -> Runner:
    """The call and the pass swap places, so neither always finds the caches warm. Without `take_on`, only the call
    goes through the `sequence` of real inputs."""
    swapped = False

    def turns(wanted: Wanted) -> Iterator[tuple[Callable[[], Any], Take]]:
        if not (wanted.inputs and runner.call_on):
            return repeat((runner.call, take), max(1, wanted.most))
        call_on = runner.call_on
        return ((call_on(sequence[at]), take_on(sequence[at]) if take_on else take) for at in wanted.inputs)

    def sample(wanted: Wanted) -> Samples:
        nonlocal swapped
        wholes: list[float] = []
        passes: list[Pass] = []
        began, spent = perf_counter(), 0.0
        for call, take_pass in turns(wanted):
            swapped = not swapped
            if swapped:
                passes.append(take_pass(wanted.timed))
            wholes += time_calls(call, 1, None, 1)
            if not swapped:
                passes.append(take_pass(wanted.timed))
            spent = perf_counter() - began
            if not wanted.inputs and wanted.seconds is not None and spent + spent / len(wholes) > wanted.seconds:
                break
        return Samples(wholes, stacked(passes) if wanted.timed else {}, spent, spent / len(wholes))

    return replace(runner, sample=sample)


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
