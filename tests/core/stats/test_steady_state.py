"""The long-run queue, beside exact results of queueing theory and beside a simulation."""

import math

import pytest
from queue_simulation import erlang_capacity, true_capacity

from infermeter.core.stats.steady_state import SteadyState, erlang_c

FIXED = [0.01]
#: Evenly spaced quantiles of the exponential distribution, which are then scaled to a mean of exactly 10 ms.
QUANTILES = [-math.log((rank + 0.5) / 4000) for rank in range(4000)]
TOTAL = sum(QUANTILES)
EXPONENTIAL = [0.01 * 4000 / TOTAL * quantile for quantile in QUANTILES]


def response_time(slots, times, rate, percent):
    queue = SteadyState(slots, times, times, longest_wait=1.0)
    return queue.response_time(rate / queue.max_rate, percent)


def test_erlangs_formula():
    assert erlang_c(1, 0.3) == pytest.approx(0.3)
    assert erlang_c(2, 0.5) == pytest.approx(1 / 3)


def test_mean_response_times_are_those_of_theory():
    assert response_time(1, FIXED, 50, None) == pytest.approx(0.015), "at half load, the mean wait is half a service"
    assert response_time(2, EXPONENTIAL, 100, None) == pytest.approx(0.01 * 4 / 3, rel=0.01)


@pytest.mark.parametrize("slots", [1, 2, 32])
@pytest.mark.parametrize(("percent", "limit"), [(95, 0.042), (99, 0.5)])
def test_exponential_service_has_erlangs_percentiles(slots, percent, limit):
    rate = erlang_capacity(slots, percent, limit)
    assert response_time(slots, EXPONENTIAL, rate, percent) == pytest.approx(limit, rel=0.04)


def test_fixed_service_has_the_percentile_of_a_simulation():
    rate = true_capacity(1, "fixed", 95, 0.05)
    assert response_time(1, FIXED, 0.98 * rate, 95) < 0.05 < response_time(1, FIXED, 1.02 * rate, 95)
