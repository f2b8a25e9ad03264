"""The untimed calls on new shapes must not make the timed ones quicker than real traffic would be."""

import numpy
import pytest

from infermeter.core.building.shape_warmup import warming_shapes
from infermeter.core.worker.calls import Calls
from infermeter.runtimes.runner import Runner

LENGTHS = [3, 5, 8, 13, 21]


@pytest.mark.parametrize("blocks", [[[0, 1, 2, 3, 4]], [[0], [1], [2]], [[0, 1], [2, 0], [4, 3]]])
def test_a_timed_call_has_a_warm_shape_and_follows_another_shape(blocks):
    """OpenVINO plans again only when the shape changes, so a call right after its own warm-up is 28% too quick."""
    lengths_run = []

    def call_on(inputs):
        (array,), _ = inputs
        return lambda: lengths_run.append(len(array))

    runner = warming_shapes(Runner(lambda: lengths_run.append(1), call_on=call_on))
    calls = Calls(runner, [((numpy.zeros(length),), {}) for length in LENGTHS])
    for block in blocks:
        for place, call in zip(block, calls.on_sequence(block)):
            assert LENGTHS[place] in lengths_run
            assert LENGTHS[place] != lengths_run[-1]
            call()
