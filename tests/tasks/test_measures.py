"""Each task's scores on made-up answers are those of the field's own library."""

import contextlib
import io
import json
import random
from pathlib import Path

import numpy
import pytest
import scipy.stats

from infermeter.core.analysis.quality import Scores, quality_of
from infermeter.core.spec.messages import Scored
from infermeter.core.spec.settings import Rules
from infermeter.core.stats import set_measures
from infermeter.tasks.common.predictions import Predictions
from infermeter.tasks.detection import Detection
from infermeter.tasks.entities import Entities, entity_spans
from infermeter.tasks.interface import BadInput, Reply, Settings
from infermeter.tasks.multi_label import MultiLabel
from infermeter.tasks.question_answering import QuestionAnswering
from infermeter.tasks.regression import Regression
from infermeter.tasks.reranking import Reranking
from infermeter.tasks.speech import Speech, split_at_pauses
from infermeter.tasks.text_to_text import TextToText


def task_of(task_class, labels=()):
    return task_class(Path(), Settings(labels=list(labels)))


def quality(task, pairs, **about):
    """Return the verdict on pairs of replies, with the codes of its findings."""
    scores = Scores(**about)
    for baseline, candidate in pairs:
        score = task.score(baseline, candidate)
        scores.add([Scored(score.measures, {}, score.picks, score.statistics, classes=score.classes)])
    verdict, findings = quality_of(scores, Rules())
    return verdict, {finding.code for finding in findings}


@pytest.mark.parametrize("prefixes", ["BI", "I", "BIES"])
def test_entity_f1_is_seqevals(prefixes):
    from seqeval.metrics import f1_score

    tags = ["O"] * 6 + [f"{prefix}-{kind}" for prefix in prefixes for kind in ("PER", "LOC")]
    task, generator = task_of(Entities, tags[5:]), random.Random(0)
    truths = [generator.choices(tags, k=8) for _ in range(60)]
    sides = [
        [[generator.choice(tags) if generator.random() < slips else tag for tag in row] for row in truths]
        for slips in (0.1, 0.3)
    ]
    entities = [[task.read_label(row, ["word"] * 8) for row in rows] for rows in (truths, *sides)]
    found, _ = quality(task, [(Reply(ours, label), Reply(theirs, label)) for label, ours, theirs in zip(*entities)])
    assert (found.metric, found.verdict) == ("entity_f1", "lost")
    assert [found.baseline, found.candidate] == pytest.approx([f1_score(truths, side) for side in sides])
    assert found.details["entity_f1_to_baseline"]["candidate"] == pytest.approx(f1_score(*sides))


def test_parts_of_speech_are_not_grouped():
    assert list(entity_spans(["NOUN", "NOUN"], groups_words=False)) == [("NOUN", 0, 0), ("NOUN", 1, 1)]


def test_without_labels_the_baseline_stands_in_and_sentences_without_entities_prove_nothing():
    task = task_of(Entities, ["O", "B-PER"])
    name, nothing = Reply(task.read_label(["B-PER"], ["Ada"])), Reply([])
    found, _ = quality(task, [(name, name)] * 20 + [(nothing, nothing)] * 980)
    assert (found.metric, found.measure, found.verdict) == ("entity_f1", "entity_f1_to_baseline", "inconclusive")
    assert quality(task, [(name, name)] * 100)[0].verdict == "kept"
    assert quality(task, [(nothing, nothing)] * 1000)[0].verdict == "inconclusive"


def test_tags_that_are_numbered_otherwise_cannot_hide_a_loss():
    """The labels swap two of three types, and the candidate has lost the entities of both."""
    task = task_of(Entities, ["O", "B-PER", "B-LOC", "B-ORG"])
    label, ours, theirs = (task.read_label(tags, list("abc")) for tags in ([1, 2, 3], [1, 3, 2], [1, 0, 0]))
    found, codes = quality(task, [(Reply(ours, label), Reply(theirs, label))] * 400)
    assert (found.measure, found.verdict, codes) == ("entity_f1_to_baseline", "lost", {"labels_doubted"})


@pytest.mark.parametrize(
    ("answer", "truths", "f1", "exact"),
    [
        ("the Denver Broncos!", ["Denver Broncos"], 1, 1),
        ("Broncos", ["Carolina", "Denver Broncos"], 2 / 3, 0),
        ("six six", ["at six"], 1 / 2, 0),
        ("", [], 1, 1),
        ("six", [], 0, 0),
    ],
)
def test_answer_f1_by_squads_rules(answer, truths, f1, exact):
    task = task_of(QuestionAnswering)
    reply = Reply({"answer": answer}, task.read_label({"text": truths}, None))
    measures = task.score(reply, reply).measures
    assert (measures["answer_f1"][0], measures["exact_match"][0]) == (pytest.approx(f1), exact)


@pytest.mark.parametrize("label", [["cat", "Fish"], [0, 2], [1, 0, 1], "cat|fish", "[1, 0, 1]", "['cat', 'fish']"])
def test_each_way_to_write_several_labels(label):
    assert task_of(MultiLabel, ["cat", "dog", "fish"]).read_label(label, None) == {"cat", "fish"}


def test_multi_label_f1_is_scikit_learns():
    from sklearn.metrics import f1_score

    task, generator = task_of(MultiLabel, "abc"), numpy.random.default_rng(0)
    truth = generator.random((80, 3)) < 0.4
    sides = [truth ^ (generator.random(truth.shape) < slips) for slips in (0.05, 0.2)]

    def reply(flags, label):
        answer = [{"label": name} for name, flag in zip("abc", flags) if flag]
        return Reply(answer, task.read_label(label.tolist(), None))

    found, _ = quality(task, [(reply(ours, label), reply(theirs, label)) for label, ours, theirs in zip(truth, *sides)])
    assert [found.baseline, found.candidate] == pytest.approx(
        [f1_score(truth, side, average="micro") for side in sides]
    )


def test_correlation_is_pearsons_and_a_shift_is_still_a_loss():
    generator = numpy.random.default_rng(0)
    labels = generator.normal(1e6, 1, 400)
    values = labels + generator.normal(0, 0.5, 400)
    pairs = [(Reply(value, label), Reply(value + 1, label)) for value, label in zip(values, labels)]
    found, _ = quality(task_of(Regression), pairs)
    assert found.details["correlation"]["candidate"] == pytest.approx(scipy.stats.pearsonr(labels, values).statistic)
    assert (found.metric, found.verdict) == ("concordance", "lost")
    assert quality(task_of(Regression), pairs, two_models=True)[0].verdict == "kept"


def ranking(scores, label=None):
    return Reply([{"corpus_id": int(n), "score": scores[n]} for n in numpy.argsort(-numpy.array(scores))], label)


def test_ndcg_by_hand():
    task = task_of(Reranking)
    pair = ranking([3, 2, 1], [0, 1, 0]), ranking([3, 1, 2], [0, 1, 0])
    unjudged = ranking([1, 2], [0, 0])
    found, _ = quality(task, [pair] * 10 + [(unjudged, unjudged)])
    assert [found.baseline, found.candidate] == pytest.approx([1 / numpy.log2(3), 1 / numpy.log2(4)])
    with pytest.raises(BadInput, match="2 passages need a relevance"):
        task.read_label([1], ("query", ["one", "two"]))


def test_only_the_order_counts_and_equal_scores_are_no_order():
    task, label = task_of(Reranking), [1, 0, 0]
    assert quality(task, [(ranking([3, 2, 1]), ranking([-1, -5, -70]))] * 100)[0].verdict == "kept"
    for labels in (label, None):
        assert quality(task, [(ranking([3, 2, 1], labels), ranking([0, 0, 0], labels))] * 100)[0].verdict == "lost"


def test_relevance_that_says_nothing_cannot_hide_a_loss():
    generator = random.Random(0)
    labels = [generator.sample([1, 0, 0, 0], 4) for _ in range(200)]
    pairs = [(ranking([4, 3, 2, 1], label), ranking([1, 2, 3, 4], label)) for label in labels]
    found, codes = quality(task_of(Reranking), pairs)
    assert (found.verdict, codes) == ("lost", {"labels_doubted"})


def test_an_order_is_lost_though_all_passages_are_about_as_relevant():
    label = [0.82, 0.8, 0.75, 0.7]
    assert (
        quality(task_of(Reranking), [(ranking([4, 3, 2, 1], label), ranking([0] * 4, label))] * 400)[0].verdict
        == "lost"
    )


def test_queries_with_one_passage_count_for_nothing():
    single, several = ranking([1], [1]), ranking([3, 2, 1], [1, 0, 0])
    found, _ = quality(task_of(Reranking), [(single, single)] * 600 + [(several, several)] * 40)
    assert (found.metric, found.verdict) == ("ndcg", "inconclusive")


def test_a_model_that_rambles_gains_chrf_and_is_lost():
    reference = "the small dog ran over the old bridge into town"
    evidence = {"predictions": Predictions.of([0], 0, numpy.zeros((1, 4)), None)}
    ours, theirs = (Reply(text, [reference], evidence) for text in ("the small dog", f"{reference}, and " * 8))
    found, _ = quality(task_of(TextToText), [(ours, theirs)] * 60)
    assert found.details["chrf"]["drop"] < 0
    assert found.verdict == "lost"


def test_labels_that_could_mean_two_things():
    with pytest.raises(BadInput, match="thousands or decimals"):
        task_of(Regression).read_label("1,200", None)
    assert task_of(Regression).read_label("0,125", None) == 0.125
    for labels, meant in (([[0, 1], [1]], {"cat", "dog"}), ([[0, 1], [1, 1]], {"dog"})):
        task = task_of(MultiLabel, ["cat", "dog"])
        task.study_labels(iter(labels))
        assert task.read_label([0, 1], None) == meant


def test_spaces_part_words_where_the_tokenizer_does_not():
    import tokenizers

    pieces = [(piece, -1.0) for piece in ("<unk>", "▁hi", "▁a", "da", "▁in", "▁oslo")]
    tokenizer = tokenizers.Tokenizer(tokenizers.models.Unigram(pieces, 0))
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.Metaspace(split=False)
    tokenizer.save("tokenizer.json")
    sentence = task_of(Entities).prepare("hi ada in oslo").context
    assert [sentence.text[word.start : word.end] for word in sentence.words] == ["hi", "ada", "in", "oslo"]


def test_chrf_is_sacrebleus():
    import sacrebleu

    references = [["Der Zug ist spät.", "Der Zug hat Verspätung."], ["Ja.", "Jawohl."], ["Es regnet heute.", "Regen."]]
    answers = ["Der Zug kommt spät.", "Ja", ""]
    task = task_of(TextToText)
    statistics = [
        task._chrf._extract_corpus_statistics([a], [[r] for r in own])[0] for a, own in zip(answers, references)
    ]
    expected = sacrebleu.corpus_chrf(answers, list(zip(*references))).score / 100
    assert set_measures.chrf(statistics, numpy.ones((1, 3))) == pytest.approx([expected])


@pytest.mark.parametrize(
    ("truth", "heard", "errors", "words"),
    [
        ("MISTER QUILTER PAID TWENTY FIVE DOLLARS", "Mr. Quilter paid $25.", 0, 4),
        ("it is a fine fine day", "It\u2019s a fine, FINE day!", 0, 6),
        ("a fine fine day", "so a vine day", 3, 4),
        ("the colour", "the color", 0, 2),
        ("très bien", "tres bien", 1, 2),
        ("今日は晴れ", "今日は雨", 2, 5),
    ],
)
def test_word_errors_after_whispers_normaliser(truth, heard, errors, words):
    Path("normalizer.json").write_text(json.dumps({"colour": "color"}))
    reply = Reply(heard, truth)
    assert task_of(Speech).score(reply, reply).measures["wer"] == [errors, errors, words]


def test_labels_that_are_no_transcripts_cannot_hide_a_loss():
    found, codes = quality(task_of(Speech), [(Reply("turn it on", "7"), Reply("burn it off", "7"))] * 50)
    assert (found.metric, found.measure, found.verdict, codes) == ("wer", "wer_to_baseline", "lost", {"labels_doubted"})


def test_a_long_clip_is_cut_in_its_pauses_and_nothing_is_dropped():
    samples = numpy.ones(250)
    samples[88:92] = samples[178:182] = 0
    assert [len(part) for part in split_at_pauses(samples, 100, 4)] == pytest.approx([90, 90, 70], abs=1)
    assert numpy.array_equal(numpy.concatenate(split_at_pauses(samples, 100, 4)), samples)


def detections_near(objects, generator, blur):
    """Return a detection near each object, and two that are wrong."""
    boxes = [(entry["label"], entry["bbox"] + generator.normal(0, blur, 4)) for entry in objects]
    boxes += [(str(generator.choice(["cat", "dog", "fox"])), generator.uniform(20, 80, 4)) for _ in range(2)]
    return [{"label": label, "score": generator.random(), "bbox": abs(box).tolist()} for label, box in boxes]


def coco_map(truths, detections):
    from pycocotools.coco import COCO
    from pycocotools.cocoeval import COCOeval

    def flat(images):
        rows = [{**entry, "image_id": image} for image, entries in enumerate(images) for entry in entries]
        return [
            {**row, "id": n, "category_id": ["cat", "dog", "fox"].index(row["label"]), "area": 100}
            for n, row in enumerate(rows, 1)
        ]

    with contextlib.redirect_stdout(io.StringIO()):
        truth = COCO()
        ids = {"images": range(len(truths)), "categories": range(3)}
        truth.dataset = {"info": {}, "annotations": flat(truths), **{k: [{"id": n} for n in v] for k, v in ids.items()}}
        truth.createIndex()
        evaluation = COCOeval(truth, truth.loadRes(flat(detections)), "bbox")
        for step in (evaluation.evaluate, evaluation.accumulate, evaluation.summarize):
            step()
    return evaluation.stats[0]


def test_map_is_cocos_on_the_whole_set_and_on_a_drawn_one():
    task, generator = task_of(Detection, ["cat", "dog", "fox"]), numpy.random.default_rng(0)
    truths = []
    for count in generator.integers(0, 4, 30):
        columns = {"bbox": generator.uniform(20, 80, (count, 4)), "category": generator.integers(0, 2, count)}
        truths.append(task.read_label({**columns, "iscrowd": generator.random(count) < 0.1}, None))
    ours, theirs = ([detections_near(objects, generator, blur) for objects in truths] for blur in (2, 6))
    pairs = [(Reply([], label, our), Reply([], label, their)) for label, our, their in zip(truths, ours, theirs)]
    found, _ = quality(task, pairs)
    assert [found.details["map"][side] for side in ("baseline", "candidate")] == pytest.approx(
        [coco_map(truths, ours), coco_map(truths, theirs)]
    )
    drawn = [0, 0, 0, *range(5, 25), 7]
    statistics = [task.score(*pair).statistics["map"][0] for pair in pairs]
    weighted = set_measures.mean_average_precision(statistics, numpy.bincount(drawn, minlength=30)[None].astype(float))
    assert weighted == pytest.approx([coco_map([truths[n] for n in drawn], [ours[n] for n in drawn])])


def test_a_detector_whose_scores_all_shrink_keeps_its_map_and_loses_its_boxes():
    task = task_of(Detection, ["cat"])
    label = task.read_label([{"category": "cat", "bbox": [0, 0, 9, 9]}], None)
    ours, theirs = (Reply([], label, [{**label[0], "score": score}]) for score in (0.9, 0.3))
    found, _ = quality(task, [(ours, theirs)] * 60)
    assert (found.details["map"]["drop"], found.metric, found.verdict) == (0, "matched_boxes", "lost")
