"""The headroom that one round shows where requests fail."""

import math

import pytest
from queue_simulation import served, true_capacity

from infermeter.core.spec.load import arrivals, limits_of
from infermeter.core.spec.record import Block
from infermeter.search.capacity.headroom import rate_trial

RATE = 60.0


def wave(due_times, count, **fields):
    done = served(due_times, 1, lambda: 0.01, count)
    latencies = [end - due for due, _, end in done]
    return Block("search", 0, 0, latencies, parts={"due": [[due] for due, _, _ in done]}, **fields)


def headroom(faults):
    """Return the headroom under p90=50ms of one slot of 10 ms, from a wave of 100 requests with these faults."""
    answered = 100 - len(faults)
    open_wave = wave(arrivals(RATE, 0, 0, answered, None), answered, rate=RATE, faults=faults)
    waves = [wave([0.0], 3, concurrency=1), wave([0.0, 0.0], 8, concurrency=2), open_wave]
    return rate_trial(waves, limits_of({"p90": 0.05})).headroom


def test_failed_requests_use_up_part_of_the_share_that_may_be_late():
    truth = true_capacity(1, "fixed", 100 * 90 / 92, 0.05)
    assert headroom(["refused"] * 8)(math.log(truth)) == pytest.approx(0, abs=0.02)


@pytest.mark.parametrize("faults", [["refused"] * 30, ["aborted"]])
def test_a_rate_with_too_many_failures_or_an_abort_has_no_headroom(faults):
    assert headroom(faults)(math.log(RATE)) < -0.2 < 0 < headroom([])(math.log(RATE))
