"""Dynamic batching: turns the requests that an instance has gathered into one call."""

from __future__ import annotations

import random
import time
from collections.abc import Callable
from itertools import cycle, islice
from typing import Any

from infermeter.core.exchange.tensors import is_tensor, leaves, map_tensors
from infermeter.core.spec import registry
from infermeter.core.spec.case import Case
from infermeter.core.worker.calls import Call
from infermeter.data.batches import Calls
from infermeter.data.store import shapes_of
from infermeter.runtimes.runner import Runner
from infermeter.sources.program import Inputs
from infermeter.workloads.interface import Prepared

#: A worker spends at most this long on the shapes of its first batches. That covers a short wave, and the few new
#: shapes of a long one weigh little.
_MAX_PLANNING_SECONDS = 1.0


class Batcher:
    """Builds the call for any number of gathered requests, from real inputs or from the model's example input."""

    def __init__(self, case: Case, prepared: Prepared) -> None:
        self._example = prepared.example
        self._seed = case.seed or 0
        self._real_inputs = prepared.sequence if isinstance(prepared.sequence, Calls) else None
        groups = self._real_inputs.groups if self._real_inputs else []
        #: The most requests in one call.
        self.max_batch = 1
        if case.batch and (not groups or len(groups[0]) == case.batch):
            self.max_batch = case.batch
        #: The rows of real inputs that each request brings.
        self._request_rows = groups if self.max_batch == 1 else [[row] for rows in groups for row in rows]

        runner = prepared.runner
        runtime = prepared.setup.used.get("runtime") or case.runtime
        compiles_each_shape = bool(runner.compilations or (runtime and registry.runtime(runtime).shapes != "any"))
        #: Whether a batch that is not full has to be filled up.
        self.fills_batches = self.max_batch > 1 and (compiles_each_shape or not self._accepts_smaller_batches(runner))
        if compiles_each_shape:
            self._compile_every_shape(runner)
        self._has_shapes_to_plan = not compiles_each_shape and bool(runner.plans_shapes or runner.device.uuid)

    def plan_shapes(self, runner: Runner, round: int) -> None:
        """Once for each worker, make untimed calls on the shapes of the full batches with which a round begins.

        A server pays for each shape once, but a worker that lives for one wave would pay in most of its calls.
        """
        if not (self._has_shapes_to_plan and self._real_inputs and runner.call_on):
            return
        self._has_shapes_to_plan = False
        deadline = time.perf_counter() + _MAX_PLANNING_SECONDS
        first = self.first_request_of(round)
        seen_shapes = set()
        for start in range(first, first + len(self._request_rows), self.max_batch):
            inputs = self._batch_inputs(start, self.max_batch, self.max_batch)
            if shapes_of(inputs) not in seen_shapes:
                seen_shapes.add(shapes_of(inputs))
                runner.call_on(inputs)()
            if time.perf_counter() > deadline:
                return

    def _compile_every_shape(self, runner: Runner) -> None:
        """Call the model once on each shape that a batch of real inputs can have, so that no request compiles one."""
        if not (self._real_inputs and runner.call_on):
            return
        with runner.context():
            # A batch is as long as its longest input, so batches that each repeat one input have every shape.
            inputs_by_shapes = {}
            for rows in self._request_rows:
                inputs = self._real_inputs.make(rows * self.max_batch)
                inputs_by_shapes[shapes_of(inputs)] = inputs
            for inputs in inputs_by_shapes.values():
                runner.call_on(inputs)()

    def _accepts_smaller_batches(self, runner: Runner) -> bool:
        """Return whether the model runs on a batch that is not full, by trying the smallest and the largest such."""
        if not (runner.call_on and self._example):
            return False
        first_sizes = {leaf.shape[0] for _, leaf in leaves(self._example) if is_tensor(leaf) and len(leaf.shape)}
        if first_sizes - {1} != {self.max_batch}:
            return False
        try:
            with runner.context():
                for count in sorted({1, self.max_batch - 1}):
                    runner.call_on(self._batch_inputs(0, count, count))()
        except Exception:  # a model of one fixed size may refuse with any exception
            return False
        return True

    def _batch_inputs(self, first: int, count: int, size: int) -> Inputs:
        """Return a batch of `size` for the `count` requests from `first` on, repeating them if they are fewer.

        Without real inputs, it is the example input cut to that size.
        """
        if self._real_inputs:
            requests = (self._request_rows[index % len(self._request_rows)] for index in range(first, first + count))
            return self._real_inputs.make([row for rows in islice(cycle(requests), size) for row in rows])

        def cut_to_size(tensor: Any) -> Any:
            return tensor[:size] if tensor.shape[:1] == (self.max_batch,) else tensor

        inputs: Inputs = map_tensors(self._example, cut_to_size)
        return inputs

    def first_request_of(self, round: int) -> int:
        """Return a random place in the real inputs for a round to begin at, such that sorted batches stay together."""
        batch_count = len(self._real_inputs) if self._real_inputs else 1
        return random.Random(f"{self._seed} {round}").randrange(batch_count) * self.max_batch

    def build_call(self, runner: Runner, next_own_call: Callable[[], Call], first: int, count: int) -> Call:
        """Return the call that answers the `count` requests from `first` on.

        `next_own_call` gives the call on the model's own inputs, which serves for a full batch of synthetic inputs.
        """
        size = self.max_batch if self.fills_batches else count
        if runner.call_on and (self._real_inputs or size < self.max_batch):
            return runner.call_on(self._batch_inputs(first, count, size))
        return next_own_call()
