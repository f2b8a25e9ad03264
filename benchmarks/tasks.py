"""Whether each task's score for a real model is that of the field's own library, and whether a damaged copy is `no`.

    python benchmarks/tasks.py [BENCHMARK...]

It reads SST-2 and WikiText-2 from the folder that INFERMETER_DATA names, and these from INFERMETER_TASK_DATA:

    valid.conll        CoNLL-2003's English validation set
    xquad.en.json      XQuAD's English part, which is a sample of SQuAD 1.1's development set
    stsb-en-dev.csv    STS Benchmark's development set: two sentences and a score, without a header
    val.en, val.de     Multi30k's validation set
    coco/              Some of COCO's images, with their annotations in instances.json

`speech` needs espeak-ng. transformers 5 has no pipeline for questions, so `questions` runs that of the environment
which OPTIMUM_BENCHMARK_PYTHON names.
"""

import contextlib
import csv
import io
import json
import math
import os
import random
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy
import torch
import transformers
from side_by_side import HERE, main

import infermeter

sys.path.append(str(HERE.parent / "tests"))
import real_models as models

DATA = Path(os.environ.get("INFERMETER_DATA", HERE.parents[1] / "shared" / "data")).absolute()
TASK_DATA = Path(os.environ.get("INFERMETER_TASK_DATA", DATA)).absolute()
BRIEF = {"iterations": 2, "warmup": 0, "all_inputs": True, "same_model": True, "dtype": "float32"}
SQUAD_BY_PIPELINE = """
import json, sys, transformers
from transformers.data.metrics.squad_metrics import compute_exact, compute_f1
reader, rows = transformers.pipeline("question-answering", sys.argv[1]), json.load(sys.stdin)
answers = [reader(question=row["question"], context=row["context"])["answer"] for row in rows]
for measure in (compute_f1, compute_exact):
    print(sum(max(measure(gold, said) for gold in row["answers"]) for row, said in zip(rows, answers)) / len(rows))
"""


def compare(model, data, expected, noise, command=infermeter.run, **options):
    """Judge a damaged copy. Yield the baseline's scores beside those in `expected`, and the copy's verdict."""
    with tempfile.TemporaryDirectory(dir=".") as folder:
        copy = models.damaged(model, Path(folder, "copy").absolute(), noise)
        report = command(model, vs={"model": copy}, data=data, **BRIEF, **options)
    comparison = next(each for each in report.comparisons if each.quality)
    quality = comparison.quality
    for measure, score in expected.items():
        ours = quality.details[measure]
        figures = f"{ours['baseline']:.5f} | {score:.5f} | {ours['candidate']:.4f} | {comparison.correct}"
        yield f"{Path(model).name}: {measure}, {quality.inputs} inputs", figures


def reviews():
    with open(DATA / "sst2-dev.tsv", newline="") as file:
        return list(csv.DictReader(file, delimiter="\t", quoting=csv.QUOTE_NONE))


def squad_paragraphs():
    return [article["paragraphs"] for article in json.loads((TASK_DATA / "xquad.en.json").read_bytes())["data"]]


def squad_paragraphs_by_length():
    paragraphs = [paragraph for article in squad_paragraphs() for paragraph in article]
    return sorted(paragraphs, key=lambda paragraph: len(paragraph["context"]))


def classes():
    from sklearn.metrics import accuracy_score

    rows = reviews()[:200]
    answers = transformers.pipeline("text-classification", models.CLASSIFIER)([row["sentence"] for row in rows])
    accuracy = accuracy_score([row["label"] == "1" for row in rows], [each["label"] == "POSITIVE" for each in answers])
    yield from compare(models.CLASSIFIER, rows, {"accuracy": accuracy}, noise=0.8)


def multi_label():
    """The labels are model-made: each class that the model gives over 0.1, on the reviews with the highest scores."""
    from sklearn.metrics import f1_score

    texts = [row["sentence"] for row in reviews() if row["label"] == "0"]
    answers = transformers.pipeline("text-classification", models.MULTI_LABEL, top_k=None)(texts)
    names = sorted(each["label"] for each in answers[0])
    scores = numpy.array([[each["score"] for each in sorted(row, key=lambda each: each["label"])] for row in answers])
    chosen = numpy.argsort(-scores.max(1))[:100]
    rows = [
        {"text": texts[row], "labels": [name for name, own in zip(names, scores[row]) if own > 0.1]} for row in chosen
    ]
    f1 = f1_score(scores[chosen] > 0.1, scores[chosen] > 0.5, average="micro")
    yield from compare(models.MULTI_LABEL, rows, {"f1": f1}, noise=0.8)


def regression():
    from scipy.stats import pearsonr
    from sentence_transformers import CrossEncoder

    with open(TASK_DATA / "stsb-en-dev.csv", newline="") as file:
        rows = random.Random(0).sample(list(csv.reader(file)), 150)
    values = CrossEncoder(models.REGRESSOR).predict([row[:2] for row in rows])
    correlation = pearsonr([float(row[2]) for row in rows], values.astype("float64")).statistic
    data = [dict(zip(("sentence1", "sentence2", "score"), row)) for row in rows]
    yield from compare(models.REGRESSOR, data, {"correlation": correlation}, noise=0.4)


def entities():
    """Each word takes the tag of its first token, as in transformers' own evaluation script."""
    from seqeval.metrics import f1_score

    blocks = [block for block in (TASK_DATA / "valid.conll").read_text().split("\n\n") if "-DOCSTART-" not in block]
    blocks = random.Random(0).sample([block.strip() for block in blocks if block.strip()], 200)
    Path("sample.conll").write_text("\n\n".join(blocks))
    tokenizer = transformers.AutoTokenizer.from_pretrained(models.TAGGER)
    model = transformers.AutoModelForTokenClassification.from_pretrained(models.TAGGER)
    true_tags, found_tags = [], []
    for block in blocks:
        lines = [line.split() for line in block.splitlines()]
        inputs = tokenizer([cells[0] for cells in lines], is_split_into_words=True, return_tensors="pt")
        picked = model(**inputs).logits[0].argmax(-1).tolist()
        true_tags.append([cells[-1] for cells in lines])
        found_tags.append([model.config.id2label[picked[inputs.word_ids().index(word)]] for word in range(len(lines))])
    yield from compare(models.TAGGER, "sample.conll", {"entity_f1": f1_score(true_tags, found_tags)}, noise=0.5)


def questions():
    """The ten longest paragraphs, which need several windows, are among those that are asked about."""
    paragraphs = squad_paragraphs_by_length()
    chosen = [{**each, "qas": each["qas"][:1]} for each in random.Random(0).sample(paragraphs, 90) + paragraphs[-10:]]
    Path("squad.json").write_text(json.dumps({"data": [{"paragraphs": chosen}]}))
    rows = [
        {"question": asked["question"], "context": each["context"], "answers": [a["text"] for a in asked["answers"]]}
        for each in chosen
        for asked in each["qas"]
    ]
    command = [os.environ["OPTIMUM_BENCHMARK_PYTHON"], "-c", SQUAD_BY_PIPELINE, models.READER]
    f1, exact = map(float, subprocess.check_output(command, input=json.dumps(rows), text=True).split())
    yield from compare(models.READER, "squad.json", {"answer_f1": f1, "exact_match": exact}, noise=0.5)


def embeddings():
    """A cosine needs two sides, so this is the damaged copy's, beside the one from sentence-transformers."""
    from sentence_transformers import SentenceTransformer

    texts = [row["sentence"] for row in reviews()[:100]]
    copy = models.damaged(models.EMBEDDER, Path("noisy-embedder").absolute(), 0.15)
    ours, theirs = (SentenceTransformer(name).encode(texts) for name in (models.EMBEDDER, copy))
    report = infermeter.run(models.EMBEDDER, vs={"model": copy}, data=texts, **BRIEF)
    comparison = next(each for each in report.comparisons if each.quality)
    cosines = f"{comparison.quality.details['cosine']['candidate']:.5f} | {(ours * theirs).sum(1).mean():.5f}"
    yield "all-mpnet-base-v2: the copy's cosine, 100 inputs", f"{cosines} | | {comparison.correct}"


def squad_queries(count):
    """Return a question from each of some articles, with the five paragraphs of that article and of the next."""
    generator = random.Random(0)
    articles = squad_paragraphs()
    rows = []
    for paragraphs, others in zip(articles[:count], articles[1:]):
        passages = generator.sample(paragraphs + others, 10)
        own = generator.choice(paragraphs)
        query = own["qas"][0]["question"]
        rows += [{"query": query, "passage": each["context"], "label": int(each is own)} for each in passages]
    return rows


def reranking():
    from sentence_transformers import CrossEncoder
    from sklearn.metrics import ndcg_score

    rows = squad_queries(40)
    scores = CrossEncoder(models.RERANKER).predict([(row["query"], row["passage"]) for row in rows])
    ndcg = ndcg_score(numpy.reshape([row["label"] for row in rows], (-1, 10)), scores.reshape(-1, 10), k=10)
    yield from compare(models.RERANKER, rows, {"ndcg": ndcg}, noise=0.8)


def translation():
    import sacrebleu

    english, german = ((TASK_DATA / f"val.{language}").read_text().splitlines()[:20] for language in ("en", "de"))
    texts = [f"translate English to German: {text}" for text in english]
    tokenizer = transformers.AutoTokenizer.from_pretrained(models.TRANSLATOR)
    model = transformers.AutoModelForSeq2SeqLM.from_pretrained(models.TRANSLATOR)
    tokens = (model.generate(**tokenizer(text, return_tensors="pt"), max_new_tokens=256)[0] for text in texts)
    chrf = sacrebleu.corpus_chrf([tokenizer.decode(each, skip_special_tokens=True) for each in tokens], [german])
    rows = [{"text": text, "reference": reference} for text, reference in zip(texts, german)]
    yield from compare(models.TRANSLATOR, rows, {"chrf": chrf.score / 100}, noise=0.25)


def chat():
    """Questions on SQuAD's shortest paragraphs, with up to 24 new tokens; and perplexity on WikiText-2."""
    import sacrebleu

    paragraphs = squad_paragraphs_by_length()[:10]
    prompts = [f"{each['context']}\n\n{each['qas'][0]['question']}" for each in paragraphs]
    references = [each["qas"][0]["answers"][0]["text"] for each in paragraphs]
    pipeline = transformers.pipeline("text-generation", models.CHAT, dtype="float32")
    chats = pipeline([[{"role": "user", "content": each}] for each in prompts], max_new_tokens=24, do_sample=False)
    chrf = sacrebleu.corpus_chrf([each[0]["generated_text"][-1]["content"] for each in chats], [references])
    rows = [{"prompt": prompt, "reference": reference} for prompt, reference in zip(prompts, references)]
    yield from compare(models.CHAT, rows, {"chrf": chrf.score / 100}, 0.4, infermeter.generate, new_tokens=24)

    texts = [line.strip() for line in (DATA / "wikitext2-valid.txt").read_text().splitlines()[:10]]
    calls = [pipeline.tokenizer(text, return_tensors="pt").input_ids for text in texts]
    losses = [float(pipeline.model(ids, labels=ids).loss) for ids in calls]
    perplexity = math.exp(numpy.average(losses, weights=[ids.numel() - 1 for ids in calls]))
    yield from compare(models.CHAT, texts, {"perplexity": perplexity}, noise=0.1)


def speech():
    """Sentences that espeak-ng speaks. The pipeline searches greedily, as the model's generation config says."""
    import jiwer

    texts = [text for text in (TASK_DATA / "val.en").read_text().splitlines() if len(text.split()) > 8][:10]
    Path("clips").mkdir()
    clips = [models.speak(text, f"clips/{number}.wav") for number, text in enumerate(texts)]
    for number, text in enumerate(texts):
        Path(f"clips/{number}.txt").write_text(text)
    normalise = transformers.AutoTokenizer.from_pretrained(models.WHISPER).normalize
    for name, settings, noise in ((models.WHISPER, {"generate_kwargs": {"num_beams": 1}}, 0.12), (models.CTC, {}, 0.3)):
        pipeline = transformers.pipeline("automatic-speech-recognition", name)
        heard = [normalise(pipeline(clip, **settings)["text"]) for clip in clips]
        yield from compare(name, "clips", {"wer": jiwer.wer(list(map(normalise, texts)), heard)}, noise)


def detection():
    from PIL import Image
    from pycocotools.coco import COCO
    from pycocotools.cocoeval import COCOeval

    name = models.detr_without_timm(Path("detr-resnet-50").absolute(), shortest_edge=480)
    processor = transformers.AutoImageProcessor.from_pretrained(name)
    model = transformers.AutoModelForObjectDetection.from_pretrained(name)
    annotations = TASK_DATA / "coco" / "instances.json"
    with contextlib.redirect_stdout(io.StringIO()):
        truth, results = COCO(annotations), []
        for entry in truth.imgs.values():
            image = Image.open(annotations.with_name(entry["file_name"])).convert("RGB")
            outputs = model(**processor(image, return_tensors="pt"))
            (found,) = processor.post_process_object_detection(outputs, 0.0, [image.size[::-1]])
            for label, score, (x, y, right, bottom) in zip(
                *(found[key].tolist() for key in ("labels", "scores", "boxes"))
            ):
                box = [x, y, right - x, bottom - y]
                results.append({"image_id": entry["id"], "category_id": label, "score": score, "bbox": box})
        truth.dataset.setdefault("info", {})
        evaluation = COCOeval(truth, truth.loadRes(results), "bbox")
        for step in (evaluation.evaluate, evaluation.accumulate, evaluation.summarize):
            step()
    yield from compare(name, annotations, {"map": evaluation.stats[0]}, noise=0.2)


if __name__ == "__main__":
    torch.set_grad_enabled(False)
    with tempfile.TemporaryDirectory() as scratch:
        os.chdir(scratch)
        text_tasks = [classes, multi_label, regression, entities, questions, embeddings, reranking, translation, chat]
        main([*text_tasks, speech, detection])
