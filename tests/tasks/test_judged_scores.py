"""Each kind of output of a transformers model, as a worker scores it, beside transformers' own figures."""

import json
import math
import random
from functools import cache
from pathlib import Path

import numpy
import pytest
import tiny_models
import tokenizers
import torch
import transformers
from judged_sides import judge, judged_answers, prepare, saved_script
from judged_sides import write_rows as write
from real_models import edit_json

from infermeter.core.spec.quality import DATA
from infermeter.errors import Unsupported, UsageError

WORDS = [f"w{number}" for number in range(50)]
CHANCE = random.Random(0)
TEXTS = [" ".join(CHANCE.choices(WORDS, k=CHANCE.randint(4, 20))) for _ in range(30)]
NAMES = ["bad", "good", "mixed"]


@cache
def tokenizer():
    vocabulary = {word: number for number, word in enumerate(["<pad>", "<unk>", *WORDS])}
    words = tokenizers.Tokenizer(tokenizers.models.WordLevel(vocabulary, unk_token="<unk>"))
    words.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    return transformers.PreTrainedTokenizerFast(tokenizer_object=words, pad_token="<pad>")


def tokens(text):
    return tokenizer()(text, return_tensors="pt")["input_ids"]


def two_models(tiny, architecture, *beside, **settings):
    """Saved as `a` and `b`. The second is the first with noise in its weights."""
    config = tiny_models.TINY[tiny]()
    config.update({"initializer_range": 0.3, **settings})
    models = []
    for name, noise in (("a", 0), ("b", 0.05)):
        torch.manual_seed(0)
        models.append(getattr(transformers, architecture)(config).eval().requires_grad_(False))
        for weight in models[-1].parameters():
            weight += noise * torch.randn_like(weight)
        for each in (models[-1], *beside):
            each.save_pretrained(name)
    return models


def test_classes_by_name_in_padded_batches():
    models = two_models("bert", "BertForSequenceClassification", tokenizer(), id2label=dict(enumerate(NAMES)))
    ours, theirs = (numpy.array([int(model(tokens(text)).logits.argmax()) for text in TEXTS]) for model in models)
    data = write({"text": text, "label": NAMES[label].upper()} for text, label in zip(TEXTS, ours))
    found = judge(data, batch=5)
    assert found.levels("accuracy") == [1, (ours == theirs).mean()]
    assert 0 < found.quality.changed == (ours != theirs).sum()

    lengths = numpy.sort([len(text.split()) for text in TEXTS]).reshape(-1, 5)
    wasted = prepare("a", data=data, batch=5, sort_by_length=True).setup.readings["padding_share"]
    assert wasted == pytest.approx(1 - lengths.sum() / lengths.max(1).sum() / 5)
    assert found.setup.readings["padding_share"] > 2 * wasted
    assert "inputs_cut" in prepare("a", data=data, seq=8).setup.findings
    with pytest.raises(UsageError, match="item 1: the model has no label 'great'"):
        prepare("a", data=write([{"text": "w1", "label": "great"}]), max_inputs=1)


TAGS = dict(enumerate(["O", "B-PER", "I-PER", "B-LOC"]))


def test_entities_in_padded_batches():
    from seqeval.metrics import f1_score

    models = two_models("bert", "BertForTokenClassification", tokenizer(), id2label=TAGS)
    ours, theirs = ([model(tokens(text)).logits[0].argmax(-1).tolist() for text in TEXTS] for model in models)
    data = write({"tokens": text.split(), "ner_tags": tags} for text, tags in zip(TEXTS, ours))
    expected = f1_score(*([list(map(TAGS.get, tags)) for tags in side] for side in (ours, theirs)))
    assert judge(data, batch=4).levels("entity_f1") == pytest.approx([1, expected])
    assert expected < 1


def test_words_keep_their_spaces_under_robertas_tokenizer():
    spaced = transformers.AutoTokenizer.from_pretrained("FacebookAI/roberta-base")
    two_models("roberta", "RobertaForTokenClassification", spaced, id2label=TAGS, vocab_size=len(spaced))
    words = ["Maria", "visited", "Trondheim", "."]
    (inputs,) = prepare("a", data=write([{"tokens": words, "tags": ["O"] * 4}])).sequence
    as_trained = transformers.AutoTokenizer.from_pretrained("FacebookAI/roberta-base", add_prefix_space=True)
    assert inputs[1]["input_ids"][0].tolist() == as_trained(words, is_split_into_words=True)["input_ids"]


def test_every_word_of_a_long_text_is_tagged():
    parts_of_speech = dict(enumerate(["NOUN", "VERB"]))
    two_models("bert", "BertForTokenClassification", tokenizer(), id2label=parts_of_speech)
    (entities,) = judged_answers("a", write([" ".join(WORDS)]), seq=12, batch=3)
    assert [entity["word"] for entity in entities] == WORDS


def test_the_data_shows_whether_one_score_ranks_regresses_or_classifies():
    two_models("bert", "BertForSequenceClassification", tokenizer(), num_labels=1)

    def task_of(rows):
        facts = prepare("a", data=write(rows, f"{len(list(Path().iterdir()))}.jsonl")).setup.facts[DATA]
        return facts["kind"], facts["inputs"]

    assert task_of({"query": WORDS[n % 3], "passage": text} for n, text in enumerate(TEXTS)) == ("reranking", 3)
    assert task_of([{"query": "w1", "positive": TEXTS[:1], "negative": TEXTS[1:]}]) == ("reranking", 1)
    assert task_of({"text": text, "pair": word, "score": 0.5} for word, text in zip(WORDS, TEXTS)) == ("regression", 30)
    rated = ({"sentence1": WORDS[n % 3], "sentence2": text, "score": 0.5} for n, text in enumerate(TEXTS))
    assert task_of(rated) == ("regression", 30)
    assert task_of({"text": text, "label": n % 2} for n, text in enumerate(TEXTS)) == ("raw-outputs", 30)


def test_a_label_in_a_column_for_each_class():
    settings = {"id2label": dict(enumerate(NAMES)), "problem_type": "multi_label_classification"}
    model, _ = two_models("bert", "BertForSequenceClassification", tokenizer(), **settings)
    flags = [(model(tokens(text)).logits[0] > 0).int().tolist() for text in TEXTS]
    found = judge(write({"text": text, **dict(zip(NAMES, own))} for text, own in zip(TEXTS, flags)))
    assert (found.quality.metric, found.quality.baseline) == ("f1", 1)
    assert found.setup.facts[DATA]["columns"] == {"text": "text", "label": "bad, good, mixed"}


def test_a_metric_may_score_the_whole_set_of_answers():
    from sklearn.metrics import f1_score

    models = two_models("bert", "BertForSequenceClassification", tokenizer(), id2label=dict(enumerate(NAMES)))
    ours, theirs = ([NAMES[model(tokens(text)).logits.argmax()] for text in TEXTS] for model in models)
    Path("m.py").write_text(
        "from sklearn.metrics import f1_score\n"
        "def macro(all_answers, labels):\n"
        "    return f1_score(labels, [answer['label'] for answer in all_answers], average='macro')\n"
    )
    data = write({"text": text, "label": label} for text, label in zip(TEXTS, ours))
    quality = judge(data, metric="m.py:macro").quality
    assert (quality.metric, quality.baseline) == ("macro", 1)
    assert quality.candidate == pytest.approx(f1_score(ours, theirs, average="macro"))
    assert quality.low < quality.drop < quality.high


def test_a_head_that_the_checkpoint_lacks_is_never_saved():
    two_models("bert", "BertModel", tokenizer())
    assert "classifier" in prepare("a", task="text-classification").setup.findings["weights_drawn"]
    with pytest.raises(Unsupported, match="those are random"):
        saved_script("a", task="text-classification")


@pytest.mark.parametrize("options", [{}, {"workload": "generate", "new_tokens": 8}])
def test_translations_are_scored_by_chrf_and_without_references_by_kl(options):
    import sacrebleu

    models = two_models("bart", "BartForConditionalGeneration", tokenizer(), init_std=0.3, vocab_size=52)
    for name in "ab":
        edit_json(f"{name}/generation_config.json", max_new_tokens=8, min_new_tokens=7)
    ours, theirs = (
        [
            tokenizer().decode(
                model.generate(tokens(text), max_new_tokens=8, min_new_tokens=7)[0, 1:], skip_special_tokens=True
            )
            for text in TEXTS[:8]
        ]
        for model in models
    )
    found = judge(write({"text": text, "target": target} for text, target in zip(TEXTS, ours)), **options)
    assert found.levels("chrf") == pytest.approx([1, sacrebleu.corpus_chrf(theirs, [ours]).score / 100])
    unlabelled = write(TEXTS[:8], "texts.jsonl")
    assert judge(unlabelled, **options).quality.metric == "kl"


def test_a_number_is_a_reference_only_among_texts():
    two_models("llama", "LlamaForCausalLM", tokenizer())
    options = {"workload": "generate", "new_tokens": 2}
    mixed = write([{"prompt": "w1 w2", "answer": answer} for answer in (1990, "w3")], "mixed.jsonl")
    assert "chrf" in judge(mixed, **options).quality.details  # It is left out unless most inputs have it.
    numbers = write([{"prompt": "w1 w2 w3", "answer": answer} for answer in (0, 1)], "numbers.jsonl")
    assert judge(numbers, **options).quality.metric == "perplexity"


def test_sides_that_decode_otherwise_are_not_judged_by_their_logits():
    two_models("bart", "BartForConditionalGeneration", tokenizer(), vocab_size=52)
    for name, beams in (("a", 1), ("b", 3)):
        edit_json(f"{name}/generation_config.json", max_new_tokens=4, num_beams=beams)
    with pytest.raises(Unsupported, match="generation configs"):
        judge(write(TEXTS[:2]))


@pytest.mark.parametrize("has_masks", [False, True])
def test_a_masked_model_is_judged_where_tokens_are_hidden(has_masks):
    masking = transformers.PreTrainedTokenizerFast(tokenizer_object=tokenizer().backend_tokenizer, mask_token="<unk>")
    models = two_models("bert", "BertForMaskedLM", masking)
    texts, sides = [f"{text} <unk>" if has_masks else text for text in TEXTS], [[], []]
    for ids in (masking(text, return_tensors="pt")["input_ids"] for text in texts):
        if not has_masks:
            ids[0, 1 + ids.numel() % min(7, ids.numel() - 2) : -1 : 7] = 1
        for side, model in zip(sides, models):
            side += model(ids).logits[ids == 1].argmax(-1).tolist()
    found = judge(write(texts), batch=4).quality
    assert found.agreement == pytest.approx(numpy.equal(*sides).mean())
    assert ("accuracy" in found.details) != has_masks


@pytest.mark.parametrize("pooling", ["cls_token", "mean_tokens"])
def test_embeddings_are_pooled_as_the_config_says(pooling):
    models = two_models("bert", "BertModel", tokenizer())
    for name in "ab":
        Path(name, "modules.json").write_text('[{"path": "1_Pooling", "type": "models.Pooling"}]')
        Path(name, "1_Pooling").mkdir()
        Path(name, "1_Pooling/config.json").write_text(json.dumps({f"pooling_mode_{pooling}": True}))
    states = ([model(tokens(text)).last_hidden_state[0] for text in TEXTS] for model in models)
    pooled = (torch.stack([each[0] if pooling == "cls_token" else each.mean(0) for each in side]) for side in states)
    ours, theirs = map(torch.nn.functional.normalize, pooled)
    nearest = [(each @ each.T).topk(6).indices[:, 1:].tolist() for each in (ours, theirs)]
    found = judge(write(TEXTS), batch=4)
    assert found.levels("cosine")[1] == pytest.approx((ours * theirs).sum(1).mean().item(), abs=1e-5)
    assert found.levels("neighbours")[1] == pytest.approx(sum(len({*a} & {*b}) for a, b in zip(*nearest)) / 150)


@pytest.mark.parametrize(
    ("options", "first"), [({"batch": 4}, 0), ({"workload": "generate", "prompt_tokens": 2, "new_tokens": 30}, 1)]
)
def test_a_language_model_is_fed_the_same_text(options, first):
    models = two_models("llama", "LlamaForCausalLM", tokenizer())
    texts, end = TEXTS[:12], -1 if first else None
    logs = [[model(tokens(text)).logits[0].log_softmax(-1) for text in texts] for model in models]
    following = torch.cat([tokens(text)[0, first + 1 :] for text in texts])
    surprises = (torch.nn.functional.nll_loss(torch.cat([each[first:-1] for each in side]), following) for side in logs)
    ours, theirs = (torch.cat([each[first:end] for each in side]) for side in logs)
    found = judge(write(texts), **options)
    assert found.quality.metric == "perplexity"
    assert found.levels("perplexity") == pytest.approx(list(map(math.exp, surprises)), rel=1e-4)
    assert found.quality.drop == pytest.approx(found.quality.candidate / found.quality.baseline - 1)
    divergence = (ours.exp() * (ours - theirs)).sum(-1).mean().item()
    assert found.levels("kl")[1] == pytest.approx(divergence, rel=1e-3)
    assert found.quality.agreement == pytest.approx((ours.argmax(-1) == theirs.argmax(-1)).double().mean().item())


def test_images_in_a_folder_of_classes():
    from PIL import Image

    processor = transformers.ViTImageProcessorPil(size={"height": 32, "width": 32})
    models = two_models("vit", "ViTForImageClassification", processor, id2label=dict(enumerate(NAMES)))
    pixels = numpy.random.default_rng(0).integers(0, 256, (24, 3, 4, 3), "uint8")
    images = list(map(Image.fromarray, pixels))
    ours, theirs = (model(**processor(images, return_tensors="pt")).logits.argmax(-1) for model in models)
    for number, (image, label) in enumerate(zip(images, ours)):
        Path("set", NAMES[label]).mkdir(parents=True, exist_ok=True)
        image.save(f"set/{NAMES[label]}/{number}.png")
    found = judge("set", batch=5)
    assert found.levels("accuracy") == pytest.approx([1, (ours == theirs).double().mean().item()])
    assert found.setup.readings["preprocess"] > 0


def test_transcripts():
    import jiwer
    import soundfile

    Path("vocab.json").write_text(json.dumps({each: n for n, each in enumerate(["<pad>", "<unk>", "|", *"abc"])}))
    letters = transformers.Wav2Vec2CTCTokenizer("vocab.json", bos_token=None, eos_token=None)
    extractor = transformers.Wav2Vec2FeatureExtractor()
    models = two_models("wav2vec2", "Wav2Vec2ForCTC", letters, extractor, vocab_size=6)
    Path("clips").mkdir()
    errors = words = 0
    for number in range(10):
        sound = numpy.random.default_rng(number).uniform(-1, 1, 8000 + 1000 * number).astype("float32")
        soundfile.write(f"clips/{number}.wav", sound, 16_000, "FLOAT")
        fed = extractor(sound, sampling_rate=16_000, return_tensors="pt")
        said, heard = (letters.decode(model(**fed).logits[0].argmax(-1)).replace("<unk>", "") for model in models)
        Path(f"clips/{number}.txt").write_text(said.upper() + ".")
        errors, words = errors + jiwer.wer(said, heard) * len(said.split()), words + len(said.split())
    found = judge("clips")
    assert found.levels("wer") == pytest.approx([0, errors / words])
    assert errors


def test_columns_that_only_some_tasks_read():
    two_models("llama", "LlamaForCausalLM", tokenizer())
    document = {"text": "w1 w2", "messages": 7, "query": "w3", "summary": "w4", "my card 4111": 0}
    facts = prepare("a", data=write([document])).setup.facts[DATA]
    assert (facts["columns"], facts["unused_columns"]) == ({"text": "text"}, ["messages", "query", "summary", "..."])
    two_models("bert", "BertForTokenClassification", tokenizer(), id2label=TAGS)
    tagged = write([{"text": "w1, w2", "tokens": ["w1", ",", "w2"], "ner_tags": [0, 0, 1]}], "tagged.jsonl")
    assert prepare("b", data=tagged).setup.facts[DATA]["columns"] == {"text": "tokens", "label": "ner_tags"}
