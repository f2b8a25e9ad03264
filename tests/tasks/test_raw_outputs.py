"""Outputs and labels on which a loss is easy to miss, or to make up. They go from a call's result to the verdict."""

import time
from pathlib import Path
from types import SimpleNamespace

import numpy
import pytest

from infermeter.core.analysis.quality import Scores, quality_of
from infermeter.core.measuring.quality_pass import QualityPass
from infermeter.core.spec.case import Case
from infermeter.core.spec.messages import Scored
from infermeter.core.spec.quality import DATA
from infermeter.core.spec.settings import Rules, SamplingSettings
from infermeter.core.spec.trace import Outcome, Trace
from infermeter.core.worker.judging.raw_output import outputs_of
from infermeter.tasks.classification import Classification
from infermeter.tasks.interface import BadInput, CannotAnswer, Piece, Prepared, Settings
from infermeter.tasks.raw_outputs import RawOutputs

COUNT = 400


def reply(output, label=None, kind="unknown", names=()):
    """Return the task for an output, which is that of `classes` or an unknown one, with its reply."""
    if kind == "classes":
        task = Classification(Path(), Settings(labels=list(names or map(str, range(len(output))))))
    else:
        task = RawOutputs(Path(), Settings())
    model = SimpleNamespace(outputs=lambda piece: outputs_of(output, []))
    return task, task.reply(Prepared([Piece({})]), model, label, None)


def judged(ours, theirs, **about):
    """Each side gives the reply to an input by its number."""
    scores = Scores(**about)
    for number in range(COUNT):
        (task, baseline), (_, candidate) = ours(number), theirs(number)
        score = task.score(baseline, candidate)
        scores.add([Scored(score.measures, {}, score.picks)])
    quality, findings = quality_of(scores, Rules())
    return quality and (quality.metric, quality.verdict), {each.code for each in findings}


def picking(choice, classes=4):
    return numpy.eye(classes)[choice]


#: The baseline's output, and a wrong one that the candidate gives to one input in four.
WRONG = {
    "tokens that end sooner": (numpy.arange(5), numpy.arange(4)),
    "a list that is empty": ([3, 4], []),
    "fewer boxes": (numpy.ones((3, 4)), numpy.ones((2, 4))),
    "other indices beside like scores": ((numpy.ones(3), numpy.arange(3)), (numpy.ones(3), numpy.arange(3) + 1)),
    "other integers in a second array": ((numpy.arange(3), numpy.arange(3)), (numpy.arange(3), numpy.arange(3) + 1)),
    "another text beside an array": ((numpy.ones(3), "yes"), (numpy.ones(3), "no")),
    "another class beside a like score": ([{"label": "yes", "score": 0.9}], [{"label": "no", "score": 0.9}]),
    "logits beside a mask": (numpy.array([1.0, 2, -1e9]), numpy.array([2.0, 1, -1e9])),
}


@pytest.mark.parametrize("name", WRONG)
def test_no_part_of_an_output_hides_a_loss(name):
    right, wrong = WRONG[name]
    assert judged(lambda n: reply(right), lambda n: reply(right))[0][1] == "kept"
    assert judged(lambda n: reply(right), lambda n: reply(right if n % 4 else wrong))[0][1] == "lost"


def test_outputs_that_never_have_one_shape_are_not_judged():
    assert judged(lambda n: reply(numpy.ones(3)), lambda n: reply(numpy.ones(4))) == (None, {"quality_unjudged"})


def test_a_pipelines_score_may_be_rounded():
    def side(score):
        return lambda n: reply([{"label": "POSITIVE", "score": score}], "positive")

    assert judged(side(0.9), side(0.9001)) == (("accuracy", "kept"), set())


def test_texts_that_never_equal_the_labels_are_compared_with_each_other():
    found = judged(lambda n: reply("POSITIVE", 1), lambda n: reply("NEGATIVE", 1))
    assert found == (("agreement", "lost"), {"labels_doubted"})


def test_negative_labels_count_or_are_refused():
    def side(answer):
        return lambda n: reply(numpy.array(answer(n)), 1 if n % 4 else -1)

    assert judged(side(lambda n: 1 if n % 4 else -1), side(lambda n: 1))[0] == ("accuracy", "lost")
    task, answered = reply(picking(0))
    with pytest.raises(BadInput, match="has the label -1"):
        task.check_label(answered, -1)


def test_two_swapped_labels_cannot_hide_a_loss():
    """The candidate is wrong on half of the inputs, and that gains it accuracy."""

    def side(answers):
        return lambda n: reply(picking(answers[n % 4]), [0, 1, 3, 2][n % 4], "classes")

    assert judged(side([0, 1, 2, 3]), side([0, 1, 3, 0])) == (("agreement", "lost"), {"labels_doubted"})


def test_tags_that_are_numbered_otherwise_cannot_hide_a_loss():
    def side(*tags):
        return lambda n: reply(picking([0] * 16 + [*tags]), [0] * 16 + [1, 2])

    assert judged(side(3, 1), side(0, 0)) == (("relative_error", "lost"), {"labels_doubted"})


def test_a_class_that_is_merely_hard_raises_no_doubt():
    def side(n):
        return reply(picking([0, 1, 1][n % 3], 3), n % 3, "classes")

    assert judged(side, side) == (("accuracy", "kept"), set())


def test_a_model_may_beat_a_baseline_that_guesses():
    found = judged(lambda n: reply(picking(0), n % 4, "classes"), lambda n: reply(picking(n % 4), n % 4, "classes"))
    assert found == (("accuracy", "kept"), set())


def named(names, meant, label=lambda n: n % 2):
    return lambda n: reply(picking(names.index(meant[n % 2]), len(names)), label(n), "classes", names=names)


def test_two_models_classes_are_matched_by_name():
    two, three = ["NEGATIVE", "POSITIVE"], ["negative", "neutral", "positive"]
    for candidate in (named(three, three[::2]), named(two[::-1], two)):
        assert judged(named(two, two), candidate, two_models=True) == (("accuracy", "kept"), set())


def test_a_number_that_means_another_class_to_each_model_is_refused():
    ours, theirs = ["entails", "other"], ["contradicts", "entails"]
    with pytest.raises(CannotAnswer, match="Give the labels as names"):
        judged(named(ours, ours), named(theirs, theirs[::-1]))
    by_name = named(theirs, theirs[::-1], lambda n: 1 - n % 2)
    assert judged(named(ours, ours), by_name)[0] == ("accuracy", "kept")


def test_a_candidate_that_may_number_its_classes_otherwise_is_told():
    ours, theirs = ["bad", "good"], ["LABEL_0", "LABEL_1"]
    found = judged(named(ours, ours), named(theirs, theirs[::-1]), two_models=True)
    assert found == (("accuracy", "lost"), {"labels_doubted"})


def test_equal_answers_that_no_task_understands_are_not_enough_without_a_limit():
    scores = Scores(knows_task=False)
    scores.add([Scored({"agreement": [1, number > 0, 1]}, {}) for number in range(COUNT)])
    assert "nothing says how much error" in quality_of(scores, Rules())[0].doubt
    assert quality_of(scores, Rules(min_agreement=0.97))[0].doubt is None


@pytest.mark.parametrize(("neighbours", "found"), [(0.1, ("neighbours", "lost")), (0.6, ("cosine", "kept"))])
def test_a_high_cosine_does_not_excuse_other_neighbours(neighbours, found):
    scores = Scores()
    scores.add([Scored({"cosine": [1, 0.995, 1], "neighbours": [1, neighbours, 1]}, {})] * COUNT)
    quality = quality_of(scores, Rules())[0]
    assert (quality.metric, quality.verdict) == found


def test_random_weights_get_no_verdict():
    class NoWorkers:
        scratch = Path("/nonexistent")
        clock = staticmethod(time.monotonic)

    traces = [Trace(facts={DATA: {"inputs": COUNT, "kind": "classification", "digest": ""}}) for _ in range(2)]
    sides = [Case("model", random_weights=True)] * 2, Outcome(traces, method="interleaved", alpha=0.05)
    quality, (finding,) = quality_of(
        QualityPass(*sides, NoWorkers(), print).run(SamplingSettings(), Rules(), 0.05)[1], Rules()
    )
    assert quality is None and "--random-weights" in finding.message
