"""Keeps a runner's first call on each new shape of input out of the timing.

That call may compile or plan, which a server does only once.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import Any

from infermeter.core.exchange.tensors import is_torch_tensor, map_tensors
from infermeter.core.spec.setup import Setup
from infermeter.data.store import shapes_of
from infermeter.runtimes.runner import Runner
from infermeter.sources.program import Inputs, Shapes


def warming_shapes(runner: Runner) -> Runner:
    """Return a runner that can make one untimed call on each new shape of input, and reports what those compiled."""
    if not runner.call_on:
        return runner
    warmer = _ShapeWarmer(runner, runner.call_on)
    return replace(runner, warm_shapes=warmer.warm_shapes, review=warmer.review)


class _ShapeWarmer:
    """Remembers the shapes that a runner has seen, and counts the compilations that new shapes cause."""

    def __init__(self, runner: Runner, call_on: Callable[[Inputs], Callable[[], Any]]) -> None:
        self._runner = runner
        self._call_on = call_on
        self._seen_shapes: set[Shapes] = set()
        self._shape_compilations = 0
        #: The compilations up to the end of the warm-up that were not made here.
        self._warmup_compilations = 0

    def _total_compilations(self) -> int:
        """Return how many times the runner has compiled so far, or 0 if it does not count that."""
        return self._runner.compilations() if self._runner.compilations else 0

    def warm_shapes(self, all_inputs: Iterable[Inputs]) -> list[int]:
        """Make one call on a copy of each of these inputs whose shapes are new, and return the places of those."""
        places = []
        for place, inputs in enumerate(all_inputs):
            shapes = shapes_of(inputs)
            if shapes and shapes not in self._seen_shapes:
                self._seen_shapes.add(shapes)
                compilations_before = self._total_compilations()
                self._call_on(map_tensors(inputs, _copy_tensor))()
                self._shape_compilations += self._total_compilations() - compilations_before
                places.append(place)
        return places

    def review(self, phase: str) -> Setup:
        """Return the runner's review of a phase. After the timed one, add the compilations that new shapes caused."""
        setup = self._runner.review(phase)
        count = self._shape_compilations
        if phase == "warmup":
            self._warmup_compilations = self._total_compilations() - count
        if phase != "timed" or not count:
            return setup
        if self._total_compilations() - self._warmup_compilations <= count:
            setup.findings.pop("recompiled", None)  # New shapes explain them all, and none was in a timed call.
        times = "times" if count > 1 else "time"
        setup.findings["new_shapes"] = (
            f"New shapes of input made it compile {count} more {times} in one process. That is not timed "
            "here, but a server would stall each time. Pad the inputs to fewer lengths."
        )
        return setup.merged(Setup(readings={"recompilations": count}))


def _copy_tensor(tensor: Any) -> Any:
    """Return a copy of a torch tensor or an array, which a call may then change."""
    return tensor.clone() if is_torch_tensor(tensor) else tensor.copy()
