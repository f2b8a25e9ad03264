"""The verdict on quality, through `infermeter.run`, beside figures that are computed here by hand."""

import csv
import json
from pathlib import Path

import numpy
import pytest
from command import codes, of_metric

import infermeter
from infermeter.errors import UsageError

EFFORT = {"iterations": 5, "warmup": 1}
CHANCE = numpy.random.default_rng(0)
WEIGHTS, X = CHANCE.normal(size=(6, 3)), CHANCE.normal(size=(600, 6))
LABELS = (X @ WEIGHTS + CHANCE.normal(size=(600, 3)) / 2).argmax(1)
ROWS = list(zip(X, LABELS))
MODELS = f"""
import numpy
def model(bias=0.0):
    weights = numpy.array({WEIGHTS.tolist()})
    return (lambda x: x @ weights + [bias, 0, 0]), (numpy.zeros((1, 6)),)
def margin(output, label):
    return output[label] - output.max()
def broken(output, label):
    return "fine"
"""


def scores(x):
    return x @ WEIGHTS


def biased(bias):
    return lambda x: x @ WEIGHTS + [bias, 0, 0]


def compared(candidate, data=ROWS, baseline=scores, **options):
    report = infermeter.run(baseline, inputs=X[:1], vs=candidate, data=data, **EFFORT, **options)
    return next(each for each in report.comparisons if each.metric == "latency")


@pytest.fixture(autouse=True)
def models(folder):
    Path("m.py").write_text(MODELS)


@pytest.mark.parametrize("batch", [1, 7])
def test_accuracy_and_changed_answers_are_those_by_hand(batch):
    ours, theirs = scores(X).argmax(1), biased(1.5)(X).argmax(1)
    quality = compared(biased(1.5), all_inputs=True, batch=batch, keep_inputs=True).quality
    assert (quality.metric, quality.inputs, quality.verdict) == ("accuracy", 600, "lost")
    assert (quality.baseline, quality.candidate) == ((ours == LABELS).mean(), (theirs == LABELS).mean())
    assert (quality.changed, quality.agreement) == ((ours != theirs).sum(), (ours == theirs).mean())
    assert quality.low < quality.drop < quality.high
    assert quality.worst
    for each in quality.worst:
        row = int(each["place"].split()[1]) - 1
        assert each["label"] == each["baseline"] == str(LABELS[row]) != each["candidate"] == str(theirs[row])


def test_it_stops_once_it_knows_and_says_what_would_settle_it():
    assert compared(biased(9)).quality.inputs == 100
    assert compared(biased(0), max_drop="10%").quality.inputs == 100
    few = compared(biased(0), data=iter(ROWS[:50])).quality
    assert (few.verdict, few.inputs) == ("inconclusive", 50)
    assert compared(biased(0), data=ROWS[: 50 + few.more_inputs]).quality.verdict == "kept"


@pytest.mark.parametrize(
    ("candidate", "options", "outputs"),
    [
        (biased(0.01), {}, "differ"),
        (biased(0.01), {"max_drop": "9%"}, "match"),
        (biased(0.01), {"max_drop": "9%", "tolerance": 1e-6}, "differ"),
        (lambda x: 3 * scores(x), {"max_drop": "9%"}, "unchecked"),
        (lambda x: (scores(x), x), {"max_drop": "9%"}, "differ"),
    ],
)
def test_kept_quality_excuses_only_an_error_that_was_expected(candidate, options, outputs):
    comparison = compared(candidate, **options)
    assert (comparison.quality.verdict, comparison.outputs) == ("kept", outputs)


def test_an_open_verdict_fails_only_when_that_is_asked_for():
    asked = {"inputs": X[:1], "vs": biased(0), "data": ROWS[:20], **EFFORT}
    reports = [infermeter.run(scores, fail_if_undecided=each, **asked) for each in (False, True)]
    assert [each.exit_status for each in reports] == [0, 1]
    assert list(csv.DictReader(reports[0].render("csv").splitlines()))[1]["quality_verdict"] == "inconclusive"


def test_both_limits_must_hold():
    quality = compared(biased(0.5), max_drop="20%", min_agreement="99%").quality
    assert (quality.metric, quality.verdict) == ("agreement", "lost")


def test_without_labels_the_relative_error_is_spread_over_inputs():
    quality = compared(biased(0.01), data=X, all_inputs=True).quality
    errors = 0.01 / numpy.linalg.norm(scores(X), axis=1)
    assert (quality.metric, quality.verdict) == ("relative_error", "kept")
    spread = [quality.details["relative_error"][key] for key in ("drop", "p50", "max")]
    assert spread == pytest.approx([errors.mean(), numpy.median(errors), errors.max()])


def test_a_candidate_that_gives_nan_has_no_right_answer():
    assert compared(lambda x: scores(x) * numpy.nan).quality.candidate == 0


def test_labels_that_fit_neither_side_cannot_hide_a_loss():
    comparison = compared(lambda x: -scores(x), data=list(zip(X, numpy.roll(LABELS, 1))))
    assert comparison.quality.verdict == "lost"
    assert "labels_doubted" in {each.code for each in comparison.findings}


def test_copies_of_a_few_inputs_prove_no_more_than_those():
    comparison = compared(biased(0), data=ROWS[:20] * 30)
    assert (comparison.quality.verdict, comparison.quality.inputs) == ("inconclusive", 600)
    assert 280 <= comparison.quality.more_inputs <= 400
    assert "inputs_repeated" in {each.code for each in comparison.findings}


def test_labels_that_cannot_be_used_are_refused():
    with pytest.raises(UsageError, match="the label 'cat' is not the number of a class"):
        compared(biased(0), data=[(x, "cat") for x in X[:20]])


def test_a_baseline_that_varies_is_no_reference():
    comparison = compared(scores, data=X, baseline=lambda x: scores(x) + CHANCE.normal(size=3))
    assert comparison.quality is None
    assert any("change from call to call" in each.message for each in comparison.findings)


def test_the_users_own_metric():
    quality = compared(biased(1.5), metric="m.py:margin", all_inputs=True).quality
    by_hand = [(each[range(600), LABELS] - each.max(1)).mean() for each in (scores(X), biased(1.5)(X))]
    assert (quality.metric, quality.verdict) == ("margin", "lost")
    assert [quality.baseline, quality.candidate] == pytest.approx(by_hand)
    with pytest.raises(UsageError, match="gave no number"):
        compared(biased(0), metric="m.py:broken")


def test_sides_get_the_same_inputs_in_the_same_order():
    report = infermeter.run(scores, inputs=X[:1], vs=biased(0), data=ROWS, **EFFORT)
    ours, theirs = ([block.inputs for block in each.samples if block.phase == "timed"] for each in report.results)
    assert ours == theirs
    assert len({place for block in ours for place in block}) > 1


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"data": []}, "holds no inputs"),
        ({"data": [(X[0], 1), (X[1], None)]}, "item 2: it has no label"),
        ({"data": ["a text"]}, "takes an array of numbers"),
        ({"data": None, "max_drop": "1%"}, "Add --data"),
        ({"data": ROWS[:3], "batch": 4}, "smaller --batch"),
    ],
)
def test_bad_data_is_refused_before_measuring(options, message):
    with pytest.raises(UsageError, match=message):
        compared(biased(0), **options)


@pytest.mark.slow
def test_the_command_exits_1_for_a_loss_and_its_record_shows_again(cli):
    numpy.savez("rows.npz", x=X, label=LABELS)
    words = "run m.py:model --data rows.npz --max-drop 5% --iterations 3 --warmup 1 --vs set=bias=0.001,9 -o out.jsonl"
    kept, lost = of_metric(cli.json(words, status=1))
    assert [(each["quality"]["verdict"], each["outputs"]) for each in (kept, lost)] == [
        ("kept", "match"),
        ("lost", "differ"),
    ]
    assert "unfair" not in codes(lost)
    shown = infermeter.load("out.jsonl")
    assert "Quality lost: accuracy" in shown.render()
    assert of_metric(json.loads(shown.render("json")))[1]["quality"] == lost["quality"]
