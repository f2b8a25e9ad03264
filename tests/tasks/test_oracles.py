"""On a real model for each task, the judged answers and a saved folder's are those of the model's own library."""

import json
import os
import shutil
import subprocess
from pathlib import Path

import numpy
import pytest
import real_models as models
import torch
import transformers
from judged_sides import judged_answers, saved_script, write_rows
from PIL import Image
from sklearn.datasets import load_sample_image

pytestmark = pytest.mark.slow
needs_espeak = pytest.mark.skipif(not shutil.which("espeak-ng"), reason="espeak-ng speaks the clips")
REVIEWS = ["A warm and funny film.", "Dull.", "You are a stupid idiot, and I hate you."]
BAKERY = "The bakery on Linden Street opens at six and closes at noon. Its owner is Mirela Vasquez-Thornton."
QUESTIONS_BY_PIPELINE = """
import json, sys, transformers
reader = transformers.pipeline("question-answering", sys.argv[1])
print(json.dumps([reader(question=question, context=context) for question, context in json.load(sys.stdin)]))
"""


def about(expected):
    """Return nested answers in which each float may be a little off."""
    if isinstance(expected, dict):
        return {key: about(value) for key, value in expected.items()}
    if isinstance(expected, list):
        return list(map(about, expected))
    return pytest.approx(float(expected), abs=2e-4) if isinstance(expected, (float, numpy.floating)) else expected


def both_answers(model, inputs, rows, **options):
    """Return what the quality pass scores on the rows, and what a saved folder answers to the inputs."""
    data = write_rows(rows)
    return [judged_answers(model, data, **options), saved_script(model, data=data, **options).load_answers()(inputs)]


def photographs():
    """Write two photographs. The second lies on its side, as from a phone, and its EXIF says so."""
    Image.fromarray(load_sample_image("flower.jpg")).save("flower.png")
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.fromarray(load_sample_image("china.jpg")).rotate(90, expand=True).save("china.jpg", exif=exif)
    return ["flower.png", "china.jpg"]


def test_classification_of_texts():
    expected = transformers.pipeline("text-classification", models.CLASSIFIER)(REVIEWS)
    assert both_answers(models.CLASSIFIER, REVIEWS, REVIEWS, batch=2) == [about(expected)] * 2


def test_classification_of_images_turns_them_upright():
    files = photographs()
    expected = [
        best for (best,) in transformers.pipeline("image-classification", models.IMAGE_CLASSIFIER)(files, top_k=1)
    ]
    found = both_answers(models.IMAGE_CLASSIFIER, list(map(Image.open, files)), [{"image": file} for file in files])
    assert found == [about(expected)] * 2


def test_multi_label():
    all_scores = transformers.pipeline("text-classification", models.MULTI_LABEL, top_k=None)(REVIEWS)
    expected = [[entry for entry in scores if entry["score"] > 0.5] for scores in all_scores]
    assert len(expected[-1]) > 1
    assert both_answers(models.MULTI_LABEL, REVIEWS, REVIEWS) == [about(expected)] * 2


def test_regression():
    pairs = [("A man plays a flute.", "A man is playing a flute."), ("A cat sleeps.", "The market fell.")]
    rows = [{"text": first, "text_pair": second} for first, second in pairs]
    pipeline = transformers.pipeline("text-classification", models.REGRESSOR)
    assert both_answers(models.REGRESSOR, pairs, rows) == [about([found["score"] for found in pipeline(rows)])] * 2


def test_entities():
    texts = [BAKERY, "Nothing happened.", "Wolfgang Amadeus left Salzburg for the European Central Bank."]
    expected = transformers.pipeline("ner", models.TAGGER, aggregation_strategy="first")(texts)
    for text, entities in zip(texts, expected):
        for entity in entities:  # The pipeline joins tokens, and so puts spaces around a hyphen.
            entity["word"] = text[entity["start"] : entity["end"]]
    assert both_answers(models.TAGGER, texts, texts, batch=2) == [about(expected)] * 2


@pytest.mark.skipif("OPTIMUM_BENCHMARK_PYTHON" not in os.environ, reason="only transformers 4 has this pipeline")
def test_question_answering_reads_all_of_a_long_context():
    long_context = "The river ran past the mill, and nothing else happened that day. " * 40 + BAKERY
    pairs = [("When does the bakery open?", BAKERY), ("Who owns the bakery?", long_context)]
    command = [os.environ["OPTIMUM_BENCHMARK_PYTHON"], "-c", QUESTIONS_BY_PIPELINE, models.READER]
    expected = json.loads(subprocess.check_output(command, input=json.dumps(pairs), text=True))
    assert [found["answer"] for found in expected] == ["six", "Mirela Vasquez-Thornton"]
    rows = [{"question": question, "context": context} for question, context in pairs]
    assert both_answers(models.READER, pairs, rows, batch=2) == [about(expected)] * 2


def test_embeddings_of_a_model_whose_config_names_another_head():
    from sentence_transformers import SentenceTransformer

    expected = SentenceTransformer(models.EMBEDDER).encode(REVIEWS)
    assert expected.shape == (3, 768)
    for found in both_answers(models.EMBEDDER, REVIEWS, REVIEWS, batch=2):
        numpy.testing.assert_allclose(found, expected, atol=1e-5)


def test_reranking():
    from sentence_transformers import CrossEncoder

    query, passages = "When does the bakery open?", [*REVIEWS, BAKERY]
    expected = CrossEncoder(models.RERANKER).rank(query, passages)
    rows = [{"query": query, "passage": passage} for passage in passages]
    assert both_answers(models.RERANKER, [(query, passages)], rows, batch=3) == [about([expected])] * 2


def test_summarising_follows_the_generation_config():
    """T5's config asks for a prefix, four beams, a least length and no repeated phrases."""
    text = f"{BAKERY} She bakes rye bread and honey cakes, and she plans to open a second shop by the station in May."
    tokenizer = transformers.AutoTokenizer.from_pretrained(models.TRANSLATOR)
    model = transformers.AutoModelForSeq2SeqLM.from_pretrained(models.TRANSLATOR)
    settings = dict(model.config.task_specific_params["summarization"])
    tokens = model.generate(**tokenizer(settings.pop("prefix") + text, return_tensors="pt"), **settings)
    expected = [tokenizer.decode(tokens[0], skip_special_tokens=True)]
    assert both_answers(models.TRANSLATOR, [text], [text], task="summarization") == [expected] * 2


def test_chat_uses_the_template():
    question = "What is the capital of France?"
    messages = [{"role": "user", "content": question}]
    pipeline = transformers.pipeline("text-generation", models.CHAT, dtype=torch.float32)
    expected = pipeline(messages, max_new_tokens=20, do_sample=False)[0]["generated_text"][-1]["content"]
    assert "Paris" in expected
    options = {"workload": "generate", "new_tokens": 20}
    assert judged_answers(models.CHAT, write_rows([{"messages": messages}]), **options) == [expected]
    assert list(saved_script(models.CHAT, **options).load()([question, messages])) == [expected] * 2


@needs_espeak
@pytest.mark.parametrize("model", [models.WHISPER, models.CTC])
def test_speech(model):
    samples = models.speak("The train leaves the station at seven in the morning.", "clip.wav")
    settings = {"generate_kwargs": {"num_beams": 1}} if model == models.WHISPER else {}
    expected = transformers.pipeline("automatic-speech-recognition", model)(samples, **settings)["text"].strip()
    assert "morning" in expected.lower()
    assert both_answers(model, ["clip.wav"], [{"audio": "clip.wav"}]) == [[expected]] * 2


@needs_espeak
def test_a_clip_over_thirty_seconds_is_transcribed_to_its_end():
    days = ["Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday"]
    text = " ".join(
        f"On {day} we went to the market in the morning, and came back home in the evening." for day in days
    )
    assert len(models.speak(text, "clip.wav")) > 35 * 16_000
    (transcript,) = judged_answers(models.WHISPER, write_rows([{"audio": "clip.wav"}]))
    assert [day for day in days if day in transcript] == days


def test_object_detection():
    model = models.detr_without_timm(Path("detr"), shortest_edge=256)
    files = photographs()
    expected = transformers.pipeline("object-detection", model)(files)
    assert any(expected)
    assert both_answers(model, files, [{"image": file} for file in files]) == [about(expected)] * 2
