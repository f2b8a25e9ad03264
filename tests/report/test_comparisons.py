"""How a comparison words its intervals, its times and its evidence on correctness."""

from dataclasses import replace

import pytest
import records
from compared import FASTER, accuracy, compared, words

from infermeter.core.analysis.quality import Scores, quality_of
from infermeter.core.spec.messages import Scored
from infermeter.core.spec.record import Metric
from infermeter.core.spec.saved import Saved
from infermeter.core.spec.settings import Rules
from infermeter.core.stats.intervals import Estimate
from infermeter.report.saving import readme

USELESS = Estimate(0.6, 0.002, 144.3)
SAVED = Saved("arrays", 3, 0.0, [])
QUESTION = "Which team won the match that was played in the stadium by the river on the last day of the season?"


@pytest.mark.parametrize("batches", [(1,), (1, 2)])
def test_an_interval_that_says_nothing_is_not_printed(batches):
    report = compared(USELESS, batches=batches)
    texts = [words(report), words(report, details=True), words(report, "markdown")]
    for text in (*texts, readme(report, report.results[1], SAVED)):
        assert "too few rounds" in text
        assert "144" not in text and "500" not in text


def test_a_side_with_too_few_rounds_is_neither_tied_nor_beaten():
    beside_a_winner = words(compared(FASTER, USELESS))
    assert "best v=1" in beside_a_winner and "tie" not in beside_a_winner
    assert "Too few rounds to rank v=2." in beside_a_winner
    assert "best" not in words(compared(Estimate(2.0, 1.9, 2.1), USELESS))


def test_a_wide_interval_that_shows_a_direction_is_printed():
    assert "40.0x slower than v=default (2.0 to 800.0)" in words(compared(Estimate(40.0, 2.0, 800.0)))


def test_batches_with_too_few_rounds_are_not_called_tied():
    results = [records.result(batch=batch) for batch in (1, 2)]
    for result in results:
        result.metrics["throughput"] = Metric(100.0, "samples/s", low=1.0, high=10_000.0)
    assert "Too few rounds to say which batch is the best" in words(records.report(*results))


def test_a_lone_time_with_too_few_rounds_says_so():
    result = replace(records.result(), metrics={"latency": Metric(0.01, "s", low=0.001, high=0.1)})
    assert words(records.report(result)).startswith("A call takes 10 ms (too few rounds for an interval).")


def test_an_undecided_case_is_called_undecided():
    assert words(compared(Estimate(1.0, 0.9, 1.1), batches=(1, 2))).count(" undecided ") == 2


def test_a_paired_time_and_a_side_s_own_median_are_each_labelled():
    report = compared(FASTER, own_seconds=0.046)
    assert "30.0 ms 2.00x" in words(report)
    assert "the baseline's median times the ratio. Its own median is 46.0 ms for v=1." in words(report)
    assert "60.0 ms -> 30.0 ms, paired with the baseline. Its own median is 46.0 ms." in words(report, details=True)
    assert "each side's own, and are not paired" in words(report, details=True)
    text = readme(report, report.results[1], SAVED)
    assert "latency: 30.0 ms, paired with the baseline's 60.0 ms; its own median is 46.0 ms" in text
    assert "Its own median is 46.0 ms for batch=1 v=1" in words(compared(FASTER, own_seconds=0.046, batches=(1, 2)))


def test_a_time_that_is_the_same_either_way_needs_no_label():
    report = compared(FASTER)
    assert "own median" not in words(report) + words(report, details=True)
    assert "latency: 30.0 ms\n" in readme(report, report.results[1], SAVED)


@pytest.mark.parametrize("ratios", [[FASTER], [Estimate(2.0, 1.9, 2.1), Estimate(3.0, 2.9, 3.1)]])
def test_outputs_that_match_say_on_what(ratios):
    assert "on 3 synthetic inputs" in words(compared(*ratios))


def judged(worse_count, fault=""):
    """Return the verdict on 200 questions, of which a candidate answers this many wrongly, or fails on them."""
    scores = Scores()
    for number in range(200):
        is_worse = number < worse_count
        texts = {"place": f"row {number}", "input": QUESTION, "baseline": "the Broncos", "candidate": "Carolina"}
        scores.add([Scored({"answer_f1": (1.0, float(not is_worse), 1.0)}, texts, fault=fault * is_worse)])
    return quality_of(scores, Rules())[0]


@pytest.mark.parametrize("format", ["table", "markdown"])
@pytest.mark.parametrize("fault", ["", "gave NaN"])
def test_the_worst_inputs_are_counted_and_shown_whole_with_both_answers(format, fault):
    text = words(compared(FASTER, quality=judged(28, fault)), format)
    assert "Where v=1 loses most: 5 of 28 inputs that got worse" in text
    assert f"row 0: {QUESTION}" in text
    assert 'baseline: "the Broncos", candidate: "Carolina"' in text
    assert "--keep-inputs" not in text


def test_the_details_have_the_worst_inputs_beside_the_verdict():
    text = words(compared(FASTER, quality=judged(28)), details=True)
    assert text.index("Judged on") < text.index("loses most") < text.index("p90")


def test_a_candidate_that_keeps_its_quality_but_is_wrong_otherwise_has_no_worst_inputs():
    report = compared(FASTER, quality=accuracy(0.9, "kept", worst=[{"place": "row 3", "drop": 1.0}]))
    wrong = [replace(comparison, correct="no") for comparison in report.comparisons]
    assert "row 3" not in words(replace(report, comparisons=wrong))


def test_long_answers_are_shown_from_where_they_part():
    start = "and so on " * 30
    worst = [{"place": "row 3", "drop": 1.0, "baseline": f"{start}north", "candidate": f"{start}south"}]
    text = words(compared(FASTER, quality=accuracy(0.8, "lost", worst=worst)))
    assert 'so on north"' in text and 'so on south"' in text


def test_worst_inputs_without_their_texts_say_how_to_get_them():
    text = words(compared(FASTER, quality=accuracy(0.8, "lost", worst=[{"place": "row 3", "drop": 1.0}])))
    assert "loses most row 3 The inputs and their answers were not stored. Measure with --keep-inputs" in text
