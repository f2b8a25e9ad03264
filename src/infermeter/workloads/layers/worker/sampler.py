"""Takes the samples of `layers`. Each is one call of the untouched model, and one pass that is timed layer by layer."""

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

#: The times of one pass through a model: for each row's name, the seconds of each of its spans.
PassTimes = dict[str, list[float]]
#: Makes one pass and returns its times. Its argument says whether the pass counts, or is a warm-up.
RunPass = Callable[[bool], PassTimes]


class LayerSampler(Sampler):
    """Times a call of the untouched model beside each pass. The two swap places, so neither always runs warm."""

    def __init__(self, run_pass: RunPass, pass_on: Callable[[Inputs], RunPass] | None = None) -> None:
        """`run_pass` is on the model's example inputs, and `pass_on` returns one on other inputs.

        Without `pass_on`, only the untouched model gets the real inputs.
        """
        self._run_example_pass = run_pass
        self._pass_on_inputs = pass_on
        self._is_pass_first = False

    def sample(self, calls: Calls, wanted: Wanted) -> Samples:
        """Take a call and a pass for each of the wanted inputs, or for as long as the block has room."""
        call_seconds: list[float] = []
        passes: list[PassTimes] = []
        began = perf_counter()
        spent = 0.0
        for call, run_pass in self._calls_and_passes(calls, wanted):
            self._is_pass_first = not self._is_pass_first
            if self._is_pass_first:
                passes.append(run_pass(wanted.timed))
            call_seconds += time_calls(call, 1, None, 1)
            if not self._is_pass_first:
                passes.append(run_pass(wanted.timed))
            spent = perf_counter() - began
            spent_after_next = spent + spent / len(call_seconds)
            if not wanted.inputs and wanted.seconds is not None and spent_after_next > wanted.seconds:
                break
        parts = group_by_row(passes) if wanted.timed else {}
        return Samples(call_seconds, parts, spent, spent / len(call_seconds))

    def _calls_and_passes(self, calls: Calls, wanted: Wanted) -> Iterator[tuple[Callable[[], Any], RunPass]]:
        """Yield the call and the pass of each sample."""
        if not wanted.inputs:
            yield from repeat((calls.runner.call, self._run_example_pass), max(1, wanted.most))
            return
        for position, call in zip(wanted.inputs, calls.on_sequence(wanted.inputs)):
            if self._pass_on_inputs:
                yield call, self._pass_on_inputs(calls.sequence[position])
            else:
                yield call, self._run_example_pass


def group_by_row(passes: list[PassTimes]) -> dict[str, list[list[float]]]:
    """Return each row's spans in every pass. A row that is missing from a pass has an empty list there."""
    rows = dict.fromkeys(row for times in passes for row in times)
    return {row: [times.get(row, []) for times in passes] for row in rows}


class ShapeHistory:
    """Remembers the shapes that an export has run on. A runtime plans on a new shape, so that run is not timed."""

    def __init__(self) -> None:
        self._seen_shapes: set[tuple[Any, ...]] = set()

    def is_first_of_its_shape(self, inputs: Inputs) -> bool:
        """Return whether no earlier inputs had the shapes of these named arrays, and remember those shapes."""
        _, arrays = inputs
        shapes = tuple(array.shape for array in arrays.values())
        is_first = shapes not in self._seen_shapes
        self._seen_shapes.add(shapes)
        return is_first
