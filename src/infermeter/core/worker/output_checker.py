"""The worker's half of the check of outputs: calls on fresh inputs, and then many calls that repeat those."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from itertools import cycle, islice
from typing import Any

from infermeter.core.exchange import protocol
from infermeter.core.exchange.sketches import BRIEF, Sketch
from infermeter.core.spec import messages as m
from infermeter.core.text.private import without_words_of
from infermeter.core.worker import fresh_inputs
from infermeter.core.worker.consistency import Tally
from infermeter.core.worker.executor import CallExecutor
from infermeter.core.worker.outputs import inspect_output
from infermeter.core.worker.pending import is_pending, settled
from infermeter.runtimes.runner import Runner
from infermeter.sources.program import Inputs
from infermeter.sources.seeding import seed_everything
from infermeter.workloads.interface import Prepared

_WANTED_TRIALS = 2
#: A trial that moves the baseline's output by this much is enough to expose a cached answer.
_CLEAR_CHANGE = 1e-3
#: Repeated calls are compared on this many elements of each array.
_THOROUGH = 1 << 22
_LONGEST_MESSAGE = 200


class _ModelRaised(Exception):
    """The side's own call raised, and not our code around it."""


@dataclass(frozen=True)
class _Trial:
    """One input: its runner, what makes a call on it ready, and the output that it gave at first."""

    runner: Runner
    next_call: Callable[[], Callable[[], Any]]
    first_output: Sketch


@contextmanager
def _output_of(runner: Runner, next_call: Callable[[], Callable[[], Any]]) -> Iterator[Any]:
    """Make a call. Its output holds only within the block, as it may share memory with inputs that are restored."""
    with runner.context():
        call = next_call()
        try:
            result = call()
            output = runner.to_host(settled(result) if is_pending(result) else result)
        except (Exception, SystemExit) as error:
            message = f"{type(error).__name__}: {error}".strip(": ")
            if protocol.OUT_OF_MEMORY.search(message):  # our copies of the inputs may have taken the room
                raise
            raise _ModelRaised(message.partition("\n")[0][:_LONGEST_MESSAGE]) from None
        yield output


class OutputChecker:
    """Answers one `CheckOutputs`, after the worker's first call."""

    def __init__(self, calling: CallExecutor, prepared: Prepared, seed: int | None, request: m.CheckOutputs) -> None:
        """`seed` is None for a live object, whose process keeps the user's own random state."""
        self._calling, self._prepared, self._seed, self._request = calling, prepared, seed, request
        self._buffers = fresh_inputs.InputBuffers()
        self._most_elements = _THOROUGH if request.repeats else BRIEF
        self._trials: list[_Trial] = []

    def run(self) -> m.CheckedOutputs:
        try:
            checked = self._try_fresh_inputs()
            return replace(checked, first_call=self._calling.consistency(), repeats=self._repeat())
        except _ModelRaised as error:
            error_type, colon, detail = str(error).partition(":")
            return m.CheckedOutputs(raised=error_type + colon + without_words_of(detail, self._calling.private_inputs))

    def _try_fresh_inputs(self) -> m.CheckedOutputs:
        example, given = self._calling.original_inputs(), self._request.variation
        if not self._request.outputs or example is None:
            return m.CheckedOutputs()
        if given is None and fresh_inputs.is_empty(example):
            return m.CheckedOutputs(takes_no_inputs=True)
        if not (self._calling.runner.call_on or self._prepared.runner_on):
            return m.CheckedOutputs(obstacle="its runtime cannot be given other inputs")
        return self._choose_trials(example) if given is None else self._follow_trials(example, given)

    def _choose_trials(self, example: Inputs) -> m.CheckedOutputs:
        """Try inputs on the baseline, and keep those that it answers soundly."""
        arrays = fresh_inputs.plan_variations(example)
        partners, own_output = {name: name for name in arrays}, self._calling.first_sketch
        numbers: list[int] = []
        change, obstacle = 0.0, "its inputs hold no arrays, numbers or texts that could be varied"
        for number in range(1, fresh_inputs.LAST_TRIAL + 1):
            is_convincing = len(numbers) >= _WANTED_TRIALS and change >= _CLEAR_CHANGE
            if is_convincing and not fresh_inputs.varies_another_argument(arrays, numbers[-1], number):
                break
            inputs = fresh_inputs.vary(example, arrays, partners, number)
            if fresh_inputs.are_equal(example, inputs):
                continue
            obstacle = "the baseline fails on every other input that was tried"
            try:
                trial, brief = self._run_trial(inputs, number)
            except _ModelRaised:
                continue
            if own_output and brief.count_non_finite() > own_output.count_non_finite():
                continue
            numbers.append(number)
            self._trials.append(trial)
            change = max(change, own_output.distance_to(brief) if own_output else 0.0)
        if not numbers:
            return m.CheckedOutputs(obstacle=obstacle)
        return m.CheckedOutputs(m.Variation(arrays, numbers), change)

    def _follow_trials(self, example: Inputs, variation: m.Variation) -> m.CheckedOutputs:
        """Give a candidate the inputs that the baseline had."""
        partners = fresh_inputs.pair_variations(example, variation.arrays)
        if partners is None or fresh_inputs.is_empty(example):
            return m.CheckedOutputs(obstacle="the sides do not take the same inputs, so new ones cannot go to both")
        own_output, change = self._calling.first_sketch, 0.0
        for number in variation.trials:
            trial, brief = self._run_trial(fresh_inputs.vary(example, variation.arrays, partners, number), number)
            self._trials.append(trial)
            change = max(change, own_output.distance_to(brief) if own_output else 0.0)
        return m.CheckedOutputs(variation, change)

    def _run_trial(self, inputs: Inputs, number: int) -> tuple[_Trial, Sketch]:
        """Call on these inputs and save the output. Return the trial, and a brief sketch of that output."""
        runner, next_call = self._runner_for(inputs)
        self._reseed(number)
        with _output_of(runner, next_call) as output:
            inspect_output(output, f"{self._request.outputs}-{number}")
            return _Trial(runner, next_call, Sketch.of(output, self._most_elements)), Sketch.of(output)

    def _runner_for(self, inputs: Inputs) -> tuple[Runner, Callable[[], Callable[[], Any]]]:
        runner = self._calling.runner
        if call_on := runner.call_on:
            return runner, lambda: call_on(self._buffers.fill(inputs))
        assert self._prepared.runner_on
        restarted = self._prepared.runner_on(fresh_inputs.InputBuffers().fill(inputs))
        return restarted, lambda: restarted.call

    def _repeat(self) -> m.Consistency:
        """Go round the inputs, so that an answer left over from the call before shows too."""
        tally = Tally()
        if not self._request.repeats or not (self._trials or self._calling.can_repeat):
            return tally.consistency()
        self._reseed(0)
        for trial in islice(cycle(self._trials or [self._own_trial()]), self._request.repeats):
            with _output_of(trial.runner, trial.next_call) as output:
                tally.add(trial.first_output, Sketch.of(output, self._most_elements))
        return tally.consistency()

    def _own_trial(self) -> _Trial:
        runner, next_call = self._calling.runner, self._calling.next_call
        with _output_of(runner, next_call) as output:
            return _Trial(runner, next_call, Sketch.of(output, self._most_elements))

    def _reseed(self, number: int) -> None:
        """Sides that draw random numbers in the same way, as for dropout, then get the same ones."""
        if self._seed is not None:
            seed_everything(self._seed + number)
