"""A worker under load must not spend its one wave on first calls of new shapes."""

import numpy
import pytest

from infermeter.core.spec.case import Case
from infermeter.core.spec.messages import Wanted
from infermeter.core.spec.setup import Setup
from infermeter.core.worker.calls import Calls
from infermeter.core.worker.sampler import CallSampler
from infermeter.data import batches
from infermeter.runtimes.runner import Runner
from infermeter.workloads.interface import Prepared
from infermeter.workloads.queue.worker import QueueSampler
from infermeter.workloads.queue.worker.batching import Batcher

LENGTHS = [3, 5, 3, 8, 5, 13]


@pytest.mark.parametrize(("plans_shapes", "expected"), [(True, [3, 5, 8, 13]), (False, [])])
def test_a_runtime_that_plans_meets_each_shape_once_in_its_warm_up(plans_shapes, expected):
    lengths_run = []

    def call_on(inputs):
        (array,), _ = inputs
        return lambda: lengths_run.append(len(array))

    runner = Runner(lambda: None, call_on=call_on, plans_shapes=plans_shapes)
    sequence = batches.Calls(
        [[row] for row in range(len(LENGTHS))], lambda rows: ((numpy.zeros(LENGTHS[rows[0]]),), {})
    )
    case = Case("model", instances=1)
    sampler = QueueSampler(case, Batcher(case, Prepared(runner, Setup(), sequence=sequence)), CallSampler())
    for _ in range(2):
        sampler.sample(Calls(runner), Wanted(1, None, 1, 0, timed=False))
    assert sorted(lengths_run) == expected
