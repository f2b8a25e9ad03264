"""A sample of `layers`: one call of the untouched model, and one pass that is timed layer by layer."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from time import perf_counter
from typing import Any

from infermeter.meters.clock import time_calls
from infermeter.runtimes import Runner, Samples, Wanted

#: The name of each row, to the seconds of its spans in one pass.
Pass = dict[str, list[float]]


def stacked(passes: list[Pass]) -> dict[str, list[list[float]]]:
    names = dict.fromkeys(name for each in passes for name in each)
    return {name: [each.get(name, []) for each in passes] for name in names}


def beside(runner: Runner, take: Callable[[bool], Pass]) -> Runner:
    """`take` is told whether its pass counts. The two swap places, so neither always finds the caches warm."""
    swapped = False

    def sample(wanted: Wanted) -> Samples:
        nonlocal swapped
        wholes: list[float] = []
        passes: list[Pass] = []
        began, spent = perf_counter(), 0.0
        while not wholes or (
            len(wholes) < wanted.most and (wanted.seconds is None or spent + spent / len(wholes) <= wanted.seconds)
        ):
            swapped = not swapped
            if swapped:
                passes.append(take(wanted.timed))
            wholes += time_calls(runner.call, 1, None, 1)
            if not swapped:
                passes.append(take(wanted.timed))
            spent = perf_counter() - began
        return Samples(wholes, stacked(passes) if wanted.timed else {}, spent, spent / len(wholes))

    return replace(runner, sample=sample)


def in_turn(names: list[str], calls: list[Callable[[], Any]]) -> Callable[[bool], Pass]:
    """Layers that were compiled apart run in the model's order, so that each finds the caches as it would."""

    def take(timed: bool) -> Pass:
        spans: Pass = {}
        for name, call in zip(names, calls):
            spans.setdefault(name, []).extend(time_calls(call, 1, None, 1))
        return spans

    return take
