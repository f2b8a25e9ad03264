"""Requests that were gathered, as one call."""

from __future__ import annotations

import random
from collections.abc import Callable
from itertools import cycle, islice
from typing import Any

from infermeter.core.exchange.tensors import is_tensor, leaves, map_tensors
from infermeter.core.spec import registry
from infermeter.core.spec.case import Case
from infermeter.data.batches import Calls
from infermeter.runtimes.runner import Runner
from infermeter.sources.program import Inputs
from infermeter.workloads.interface import Prepared

Call = Callable[[], Any]


class Gatherer:
    def __init__(self, case: Case, prepared: Prepared) -> None:
        self._example, self._seed = prepared.example, case.seed or 0
        self._data = prepared.sequence if isinstance(prepared.sequence, Calls) else None
        groups = self._data.groups if self._data else []
        #: The most requests in a call.
        self.batch = case.batch if case.batch and (not groups or len(groups[0]) == case.batch) else 1
        #: The rows of real inputs that each request brings.
        self._requests = groups if self.batch == 1 else [[row] for rows in groups for row in rows]
        runner, runtime = prepared.runner, prepared.setup.used.get("runtime") or case.runtime
        compiles = bool(runner.compilations or (runtime and registry.runtime(runtime).shapes != "any"))
        #: Whether a batch that is not full has to be filled up.
        self.fills = self.batch > 1 and (compiles or not self._takes_fewer(runner))
        if compiles and self._data and runner.call_on:
            with runner.context():
                for inputs in self._each_shape(self._data):
                    runner.call_on(inputs)()

    def _each_shape(self, data: Calls) -> list[Inputs]:
        """A batch is as long as its longest input, so batches of one input each have every shape."""
        made = (data.make(rows * self.batch) for rows in self._requests)
        return list({str([each.shape for _, each in leaves(one) if is_tensor(each)]): one for one in made}.values())

    def _takes_fewer(self, runner: Runner) -> bool:
        if not (runner.call_on and self._example):
            return False
        sizes = {each.shape[0] for _, each in leaves(self._example) if is_tensor(each) and len(each.shape)}
        if sizes - {1} != {self.batch}:
            return False
        try:
            with runner.context():
                for count in sorted({1, self.batch - 1}):
                    runner.call_on(self._inputs(0, count, count))()
        except Exception:  # however a model of one fixed size says so
            return False
        return True

    def _inputs(self, first: int, count: int, size: int) -> Inputs:
        if self._data:
            own = (self._requests[at % len(self._requests)] for at in range(first, first + count))
            return self._data.make([row for rows in islice(cycle(own), size) for row in rows])
        cut: Inputs = map_tensors(self._example, lambda each: each[:size] if each.shape[:1] == (self.batch,) else each)
        return cut

    def start_of(self, round: int) -> int:
        """Where in the real inputs a round begins. Sorted batches stay together."""
        return random.Random(f"{self._seed} {round}").randrange(len(self._data or [0])) * self.batch

    def call(self, runner: Runner, whole: Callable[[], Call], first: int, count: int) -> Call:
        """`whole` gives the call on the model's own inputs."""
        size = self.batch if self.fills else count
        if runner.call_on and (self._data or size < self.batch):
            return runner.call_on(self._inputs(first, count, size))
        return whole()
