import math
import random

import numpy
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from infermeter.core.stats.describe import SAMPLES_FOR_PERCENTILE, percentile
from infermeter.core.stats.intervals import Estimate, from_logs, from_rounds, geometric_mean, spread_of, trend, unpaired
from infermeter.core.stats.sequential import Looks, direction, gate_state
from infermeter.core.stats.student import critical_t


def normal(count, seed=0, mean=0.0):
    chance = random.Random(seed)
    return [chance.gauss(mean, 0.1) for _ in range(count)]


@pytest.mark.parametrize("degrees", [1, 2, 3, 4, 7, 30, 63, 999])
@pytest.mark.parametrize("alpha", [0.5, 0.05, 1e-3, 1e-7])
def test_critical_t_is_scipys(alpha, degrees):
    assert critical_t(alpha, degrees) == pytest.approx(stats.t.isf(alpha / 2, degrees), rel=1e-5)


@given(st.lists(st.floats(1e-9, 1e3), min_size=1, max_size=30), st.floats(0, 100))
def test_percentile_is_numpys(values, percent):
    assert percentile(sorted(values), percent) == pytest.approx(numpy.percentile(values, percent), abs=1e-9)


@pytest.mark.parametrize(("percent", "needed"), SAMPLES_FOR_PERCENTILE.items())
def test_samples_for_a_percentile_follow_the_stated_rule(percent, needed):
    tail = 1 - percent / 100
    assert stats.binom.cdf(1, needed, tail) <= 0.01 < stats.binom.cdf(1, needed - 1, tail)


def test_intervals_are_scipys():
    first, second = normal(8), normal(5, 1, 0.3)
    one, two = (
        from_logs(first, 0.05),
        unpaired(1.35, spread_of(numpy.exp(first).tolist()), spread_of(numpy.exp(second).tolist()), 0.05),
    )
    assert numpy.log([one.low, one.high]) == pytest.approx(list(stats.ttest_1samp(first, 0).confidence_interval()))
    welch = stats.ttest_ind(second, first, equal_var=False).confidence_interval()
    assert numpy.log([two.low, two.high]) == pytest.approx(list(welch), abs=0.005)
    assert math.log(trend(first, 0.05).value) == pytest.approx(stats.linregress(range(8), first).slope * 7)


def test_few_rounds_get_the_plain_mean_and_many_ignore_wild_ones():
    assert from_rounds(normal(11), 0.05).high == pytest.approx(from_logs(normal(11), 0.05).high)
    wild = [*normal(18), 5.0, 9.0]
    assert math.log(from_rounds(wild, 0.05).value) == pytest.approx(stats.trim_mean(wild, 0.2))
    assert from_rounds(wild, 0.05).half_width < 0.1 < from_logs(wild, 0.05).half_width


@given(st.integers(1, 64), st.integers(1, 80))
def test_looks_spend_exactly_alpha_wherever_the_time_runs_out(planned, last):
    looks = Looks.plan(0.05, planned)
    spent = [looks.spend(rounds, rounds == last) or 0 for rounds in range(1, last + 1)]
    assert sum(spent) == pytest.approx(0.05)


@pytest.mark.parametrize(
    ("low", "high", "found", "gate"),
    [
        (0.99, 1.01, "same", "passed"),
        (1.005, 1.015, "same", "passed"),
        (1.01, 1.05, "above", "undecided"),
        (1.031, 1.05, "above", "tripped"),
        (0.9, 0.99, "below", "passed"),
        (0.97, 1.01, "open", "passed"),
        (None, None, "open", "undecided"),
    ],
)
def test_verdict_and_gate_follow_the_interval(low, high, found, gate):
    assert (direction(Estimate(1, low, high), 0.02), gate_state(Estimate(1, low, high), 0.03)) == (found, gate)


def test_geometric_mean_has_an_interval_only_if_every_case_has():
    mean = geometric_mean([Estimate(1, 0.5, 2), Estimate(4, 2, 8)])
    assert (mean.value, mean.low, mean.high) == pytest.approx((2, 1, 4))
    assert geometric_mean([Estimate(1, 0.5, 2), Estimate(4)]).low is None
