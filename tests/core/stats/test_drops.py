"""The error rates of the verdict on quality, with early stopping. `benchmarks/quality.py` has many more trials."""

import random

import pytest
import scipy.stats
from command import slow_but
from quality_simulation import SCENARIOS, share_called

from infermeter.core.analysis.classes import ClassCounts
from infermeter.core.stats.drops import Drops, more_inputs, plan_looks, verdict_of
from infermeter.core.stats.paired_answers import PairedAnswers, chance_of_drop

#: mAP takes half a second for each trial. Its interval is that of the other measures of a whole set.
QUICK_SCENARIOS = [name for name in SCENARIOS if "mAP" not in name]


@pytest.mark.parametrize("name", slow_but(QUICK_SCENARIOS, *QUICK_SCENARIOS[1:8:3]))
def test_a_wrong_verdict_is_rare(name):
    """A candidate at the limit is meant to be kept nearly 5% of the time, so it takes many trials to see that hold."""
    trials = 500 if SCENARIOS[name].wrong == "kept" else 50
    assert share_called(SCENARIOS[name], 400, trials)[SCENARIOS[name].wrong] <= 0.05


def test_unchanged_answers_show_a_point_only_after_some_hundreds():
    verdicts = [verdict_of(Drops([0] * n, [1] * n, 1.0).bounds(0.05), 0.01) for n in (9, 298, 299)]
    assert verdicts == ["inconclusive", "inconclusive", "kept"]


def test_the_inputs_that_are_advised_do_settle_it():
    losses = [1, -1] + [0] * 98
    more = more_inputs(Drops(losses, [1] * 100, 1.0), 0.01, 0.05)
    for times, verdict in ((1 + -(-more // 100), "kept"), (more // 200, "inconclusive")):
        assert verdict_of(Drops(losses * times, [1] * 100 * times, 1.0).bounds(0.05), 0.01) == verdict


def test_872_sentences_show_that_int8_loses_under_a_point():
    """Dynamic int8 loses 7 and gains 6 of SST-2's answers. `tune` gives its fastest candidate 0.8 of the error rate."""
    for alpha in (0.05, 0.8 * 0.05):
        _, last_alpha = plan_looks(872, 100, alpha)[-1]
        assert verdict_of(PairedAnswers(7, 6, 872).bounds(last_alpha), 0.01) == "kept"


@pytest.mark.parametrize("gain_share", [0, 0.002, 0.02])
@pytest.mark.parametrize("inputs", [330, 470, 872])
def test_the_exact_chance_of_keeping_a_candidate_at_the_limit(gain_share, inputs):
    chance = 0.0
    for lost in range(45):
        for gained in range(45 if gain_share else 1):
            if verdict_of(PairedAnswers(lost, gained, inputs).bounds(0.05), 0.01) == "kept":
                shares = [0.01 + gain_share, gain_share, 0.99 - 2 * gain_share]
                chance += scipy.stats.multinomial.pmf([lost, gained, inputs - lost - gained], inputs, shares)
    assert chance <= 0.05


def test_the_looks_spend_the_error_once():
    looks = plan_looks(872, 100, 0.05)
    assert [count for count, _ in looks] == [100, 200, 400, 872]
    assert sum(error for _, error in looks) == pytest.approx(0.05)


def test_failures_that_the_inputs_may_have_missed_are_allowed_for():
    assert share_called(SCENARIOS["cosine at the limit, by rare failures"], 100, 200)["kept"] <= 0.05


def test_tangos_test_is_mcnemars_where_no_drop_is_allowed():
    assert chance_of_drop(15, 5, 200, 0.0) == pytest.approx(scipy.stats.norm.sf(10 / 20**0.5))


@pytest.mark.parametrize(("classes", "inputs"), [(2, 400), (50, 12), (200, 5)])
def test_no_class_is_called_damaged_by_chance(classes, inputs):
    chance, false_alarms = random.Random(0), 0
    for _ in range(200):
        counts = ClassCounts()
        for name, luck in ((name, chance.random()) for name in range(classes) for _ in range(inputs)):
            counts.add({str(name): [luck > 0.1, not 0.1 < luck < 0.23]}, {})  # it loses 13%, and gains 10%
        false_alarms += counts.describe_damage(0.01, 0.025) is not None
    assert false_alarms / 200 <= 0.05
