"""The error rates of the verdict on quality, with early stopping. `benchmarks/quality.py` has many more trials."""

import pytest
from command import slow_but
from quality_simulation import SCENARIOS, share_called

from infermeter.stats.drops import Drops, plan_looks, verdict_of


@pytest.mark.parametrize("name", slow_but(SCENARIOS, *list(SCENARIOS)[1::3]))
def test_a_wrong_verdict_is_rare(name):
    assert share_called(SCENARIOS[name], 400, 100)[SCENARIOS[name].wrong] <= 0.05


def test_unchanged_answers_show_a_point_only_after_some_hundreds():
    verdicts = [verdict_of(Drops([0] * n, [1] * n, 1.0).bounds(0.05), 0.01) for n in (9, 298, 299)]
    assert verdicts == ["inconclusive", "inconclusive", "kept"]


def test_the_inputs_that_are_advised_do_settle_it():
    losses = [1, -1] + [0] * 98
    more = Drops(losses, [1] * 100, 1.0).more_inputs(0.01, 0.05)
    for times, verdict in ((1 + -(-more // 100), "kept"), (more // 200, "inconclusive")):
        assert verdict_of(Drops(losses * times, [1] * 100 * times, 1.0).bounds(0.05), 0.01) == verdict


def test_the_looks_spend_the_error_once():
    looks = plan_looks(872, 100, 0.05)
    assert [count for count, _ in looks] == [100, 200, 400, 872]
    assert sum(error for _, error in looks) == pytest.approx(0.05)
