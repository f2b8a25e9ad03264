"""Times a diffusers pipeline's whole call, and each of its denoising steps."""

from __future__ import annotations

from infermeter.core.spec.messages import Samples, Wanted
from infermeter.core.worker.calls import Calls
from infermeter.core.worker.sampler import Sampler, has_room, samples_with_parts
from infermeter.devices.cpu.clock import time_calls


class PipelineSampler(Sampler):
    """Samples a pipeline that marks the end of each step."""

    def __init__(self, marks: list[float]) -> None:
        """Each call of the pipeline appends to `marks` the time at the end of each of its steps."""
        self._marks = marks

    def sample(self, calls: Calls, wanted: Wanted) -> Samples:
        """Time whole calls. The first step is left out, as no mark tells it from the work on the prompt."""
        call_seconds: list[float] = []
        step_seconds = []
        while has_room(wanted, call_seconds):
            self._marks.clear()
            call_seconds += time_calls(calls.runner.call, 1, None, 1)
            step_seconds.append([later - earlier for earlier, later in zip(self._marks, self._marks[1:])])
        return samples_with_parts(call_seconds, {"denoising": step_seconds})
