"""Each kind of output of a transformers model, as a worker scores it, beside transformers' own figures."""

import json
import math
import random
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy
import pytest
import tiny_models
import tokenizers
import torch
import transformers

from infermeter.core.analysis.quality import Scores, quality_of
from infermeter.core.spec.case import Case
from infermeter.core.spec.messages import Answer
from infermeter.core.spec.quality import DATA
from infermeter.core.spec.settings import Rules
from infermeter.data.scoring.scores import word_errors, words_of
from infermeter.errors import UsageError
from infermeter.workloads.interface import Job, workload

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


def write(rows):
    Path("rows.jsonl").write_text("".join(json.dumps(each) + "\n" for each in rows))
    return "rows.jsonl"


def prepare(model, **options):
    case = Case(str(Path(model).absolute()), threads=1, seed=0, **options)
    job = Job("hub", case, 1, "cache", str(Path("staging").absolute()), 60, None, False, lambda phase: None)
    own = workload(case.workload)
    return own.prepare(job, own.convert(job, Path(f"inputs-{model}")), False)


@dataclass
class Judged:
    setup: object
    quality: object

    def levels(self, name):
        return [self.quality.details[name][side] for side in ("baseline", "candidate")]


def judge(data, **options):
    sides, scores = [prepare(name, data=data, **options) for name in "ab"], Scores()
    count = sides[0].setup.facts[DATA]["inputs"]
    assert sides[0].judge()(Answer(0, count, "answers", True)).is_steady
    scores.add(sides[1].judge()(Answer(0, count, "answers", False)).scored)
    return Judged(sides[0].setup, quality_of(scores, Rules())[0])


@pytest.fixture(autouse=True)
def in_a_folder(folder, monkeypatch):
    monkeypatch.setenv("PJRT_NPROC", "1")  # a worker sets it, and the threads, for its whole process
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(threads)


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


def test_a_class_for_each_token():
    models = two_models("bert", "BertForTokenClassification", tokenizer(), id2label=dict(enumerate(NAMES)))
    ours, theirs = ([model(tokens(text)).logits[0].argmax(-1) for text in TEXTS] for model in models)
    data = write({"tokens": text.split(), "ner_tags": tags.tolist()} for text, tags in zip(TEXTS, ours))
    same = (torch.cat(ours) == torch.cat(theirs)).double().mean().item()
    assert judge(data, batch=4).levels("accuracy") == pytest.approx([1, same])
    assert same < 1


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
    assert found.levels("kl_divergence")[1] == pytest.approx(divergence, rel=1e-3)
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
        errors, words = errors + word_errors(said.split(), heard.split()), words + len(said.split())
    found = judge("clips")
    assert found.levels("word_error_rate") == pytest.approx([0, errors / words])
    assert errors


@pytest.mark.parametrize(
    ("heard", "errors"),
    [("It\u2019s a fine, FINE day!", 0), ("it's fine day", 2), ("so it's a vine fine day", 2), ("", 5)],
)
def test_word_errors(heard, errors):
    assert word_errors(words_of("it's a fine fine day"), words_of(heard)) == errors
