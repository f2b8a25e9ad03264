"""The worker's half of the check of outputs: calls on fresh inputs, and then many calls that repeat those."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from itertools import cycle, islice
from typing import Any

from infermeter.core.exchange import protocol
from infermeter.core.exchange.sketches import MAX_ELEMENTS_BETWEEN_CALLS, Sketch
from infermeter.core.spec import messages as m
from infermeter.core.text.private import without_words_of
from infermeter.core.worker import fresh_inputs, fresh_values
from infermeter.core.worker.calls import Call
from infermeter.core.worker.consistency import Tally
from infermeter.core.worker.executor import CallExecutor
from infermeter.core.worker.fresh_trials import LAST_TRIAL
from infermeter.core.worker.outputs import inspect_output
from infermeter.core.worker.pending import is_pending, wait_for_result
from infermeter.runtimes.runner import Runner
from infermeter.sources.program import Inputs
from infermeter.sources.seeding import seed_everything
from infermeter.workloads.interface import Prepared

_WANTED_TRIALS = 2
#: A trial that moves the baseline's output by this much is enough to expose a cached answer.
_CLEAR_CHANGE = 1e-3
#: Repeated calls are compared on this many elements of each array.
_ELEMENTS_FOR_REPEATS = 1 << 22
_MAX_MESSAGE_LENGTH = 200


class _ModelRaised(Exception):
    """The side's own call raised, and not our code around it."""


@dataclass(frozen=True)
class _Trial:
    """One input: its runner, what makes a call on it ready, and the output that it gave at first."""

    runner: Runner
    next_call: Callable[[], Call]
    first_output: Sketch


@contextmanager
def _output_of(runner: Runner, next_call: Callable[[], Call], for_sketch: bool = False) -> Iterator[Any]:
    """Make a call and yield its output on the host. What the model raises becomes `_ModelRaised`.

    The output holds only within the block, as it may share memory with inputs that are restored. One that is only
    `for_sketch` may stay on its GPU, as copying the whole of it can take far longer than the call.
    """
    with runner.context():
        call = next_call()
        try:
            result = call()
            output = wait_for_result(result) if is_pending(result) else result
            if not (for_sketch and runner.can_read_on_device):
                output = runner.to_host(output)
        except (Exception, SystemExit) as error:
            message = f"{type(error).__name__}: {error}".strip(": ")
            if protocol.OUT_OF_MEMORY.search(message):  # our copies of the inputs may have taken the room
                raise
            raise _ModelRaised(message.partition("\n")[0][:_MAX_MESSAGE_LENGTH]) from None
        yield output


class OutputChecker:
    """Answers one `CheckOutputs`, after the worker's first call.

    `seed` is None for a live object, whose process keeps the user's own random state.
    """

    def __init__(self, executor: CallExecutor, prepared: Prepared, seed: int | None, request: m.CheckOutputs) -> None:
        self._executor = executor
        self._prepared = prepared
        self._seed = seed
        self._request = request
        self._buffers = fresh_inputs.InputBuffers()
        #: How many elements of each output are compared. Untimed repeats can afford more than timed calls.
        self._max_elements = _ELEMENTS_FOR_REPEATS if request.repeats else MAX_ELEMENTS_BETWEEN_CALLS
        self._trials: list[_Trial] = []

    def run(self) -> m.CheckedOutputs:
        """Make the calls on fresh inputs and then the repeats, and return what they showed or what was raised."""
        try:
            checked = self._try_fresh_inputs()
            return replace(checked, first_call=self._executor.consistency(), repeats=self._repeat_calls())
        except _ModelRaised as error:
            error_type, colon, detail = str(error).partition(":")
            return m.CheckedOutputs(raised=error_type + colon + without_words_of(detail, self._executor.private_inputs))

    def _try_fresh_inputs(self) -> m.CheckedOutputs:
        """Call the side on fresh inputs, if that is asked for. Return which were used, or why none could be."""
        example = self._executor.original_inputs()
        variation = self._request.variation
        if not self._request.outputs or example is None:
            return m.CheckedOutputs()
        if variation is None and fresh_inputs.is_empty(example):
            return m.CheckedOutputs(takes_no_inputs=True)
        if not (self._executor.runner.call_on or self._prepared.runner_on):
            return m.CheckedOutputs(obstacle="its runtime cannot be given other inputs")
        if variation is None:
            return self._choose_trials(example)
        return self._follow_trials(example, variation)

    def _choose_trials(self, example: Inputs) -> m.CheckedOutputs:
        """Try inputs on the baseline, and keep those that it answers soundly."""
        arrays = fresh_inputs.plan_variations(example)
        partners = {name: name for name in arrays}
        original_output = self._executor.first_sketch
        kept_trials: list[int] = []
        change = 0.0
        obstacle = "its inputs hold no arrays, numbers or texts that could be varied"
        for number in range(1, LAST_TRIAL + 1):
            is_convincing = len(kept_trials) >= _WANTED_TRIALS and change >= _CLEAR_CHANGE
            if is_convincing and not fresh_inputs.first_varies_sorted_integers(arrays, kept_trials[-1], number):
                break
            inputs = fresh_inputs.vary(example, arrays, partners, number)
            if fresh_values.are_equal(example, inputs):
                continue
            obstacle = "the baseline fails on every other input that was tried"
            try:
                trial, sketch = self._run_trial(inputs, number)
            except _ModelRaised:
                continue
            if original_output and sketch.count_non_finite() > original_output.count_non_finite():
                continue
            kept_trials.append(number)
            self._trials.append(trial)
            if original_output:
                change = max(change, original_output.distance_to(sketch))
        if not kept_trials:
            return m.CheckedOutputs(obstacle=obstacle)
        return m.CheckedOutputs(m.Variation(arrays, kept_trials), change)

    def _follow_trials(self, example: Inputs, variation: m.Variation) -> m.CheckedOutputs:
        """Give a candidate the inputs that the baseline had."""
        partners = fresh_inputs.pair_variations(example, variation.arrays)
        if partners is None or fresh_inputs.is_empty(example):
            return m.CheckedOutputs(obstacle="the sides do not take the same inputs, so new ones cannot go to both")
        original_output = self._executor.first_sketch
        change = 0.0
        for number in variation.trials:
            trial, sketch = self._run_trial(fresh_inputs.vary(example, variation.arrays, partners, number), number)
            self._trials.append(trial)
            if original_output:
                change = max(change, original_output.distance_to(sketch))
        return m.CheckedOutputs(variation, change)

    def _run_trial(self, inputs: Inputs, number: int) -> tuple[_Trial, Sketch]:
        """Call on these inputs and save the output. Return the trial, and a brief sketch of that output."""
        runner, next_call = self._runner_for(inputs)
        self._reseed(number)
        with _output_of(runner, next_call) as output:
            inspect_output(output, f"{self._request.outputs}-{number}")
            return _Trial(runner, next_call, Sketch.of(output, self._max_elements)), Sketch.of(output)

    def _runner_for(self, inputs: Inputs) -> tuple[Runner, Callable[[], Call]]:
        """Return a runner for these inputs, and a function that puts them in place and returns the call."""
        runner = self._executor.runner
        if call_on := runner.call_on:
            return runner, lambda: call_on(self._buffers.fill(inputs))
        assert self._prepared.runner_on
        restarted = self._prepared.runner_on(fresh_inputs.InputBuffers().fill(inputs))
        return restarted, lambda: restarted.call

    def _repeat_calls(self) -> m.Consistency:
        """Repeat calls, and return how far their outputs lay from the first on the same input.

        The inputs take turns, so that an answer left over from the call before shows too.
        """
        tally = Tally()
        if not self._request.repeats or not (self._trials or self._executor.can_repeat):
            return tally.consistency()
        self._reseed(0)
        trials = self._trials or [self._trial_on_original_inputs()]
        for trial in islice(cycle(trials), self._request.repeats):
            with _output_of(trial.runner, trial.next_call, for_sketch=True) as output:
                tally.add(trial.first_output, Sketch.of(output, self._max_elements))
        return tally.consistency()

    def _trial_on_original_inputs(self) -> _Trial:
        """Call once on the program's own inputs, and return that as a trial to repeat."""
        runner = self._executor.runner
        next_call = self._executor.next_call
        with _output_of(runner, next_call) as output:
            return _Trial(runner, next_call, Sketch.of(output, self._max_elements))

    def _reseed(self, number: int) -> None:
        """Seed all random generators for a trial, so that sides which draw numbers, as for dropout, get the same."""
        if self._seed is not None:
            seed_everything(self._seed + number)
