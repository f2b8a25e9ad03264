"""The search for a rate on a simulated server that decodes several requests at once, as llama-server does."""

import math
from statistics import fmean

import pytest
from server_simulation import Server, search, true_capacity


@pytest.mark.parametrize(("slots", "seconds"), [(2, 1.0), (4, 1.0), (4, 0.6), (16, 1.0)])
def test_six_short_rounds_come_near_the_capacity_of_a_long_simulation(slots, seconds):
    truth = true_capacity(Server(slots), "ttft", seconds)
    found = [search(seed, Server(slots), {"ttft.p90": seconds})[0].crossing for seed in range(9)]
    assert all(found), "every search has a figure"
    errors = sorted(abs(math.log(crossing.value / truth)) for crossing in found)
    assert errors[4] < 0.15 and errors[7] < 0.3


def test_one_slot_under_a_tight_limit_on_the_first_token_has_the_capacity_that_theory_gives():
    # A request holds the slot for 1.714 s, and may wait for 0.23 s. At a utilisation of u, the share of requests that
    # wait no longer is (1 - u) exp(u 0.23 / 1.714), which is 90% at u = 0.1136.
    truth = 0.1136 / 1.714
    for seed in range(3):
        estimate = search(seed, Server(1), {"ttft.p90": 0.6})[0].estimate(0.05)
        assert estimate.value == pytest.approx(truth, rel=0.03)
        assert estimate.low <= truth <= estimate.high


def test_a_peak_that_decides_the_capacity_is_not_left_to_the_first_short_waves():
    server = Server(16, tokens=(4, 28))
    truth = true_capacity(server, "latency", 100.0)
    values = [search(seed, server, {"p90": 100.0})[0].crossing.value for seed in range(8)]
    assert fmean(values) == pytest.approx(truth, rel=0.1)
