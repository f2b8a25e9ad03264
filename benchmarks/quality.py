"""Whether the verdict on quality errs as rarely as it says, agrees with checks by hand, and is cheap.

    python benchmarks/quality.py [BENCHMARK...]

It reads `sst2-dev.tsv` and `wikitext2-valid.txt` from the folder that INFERMETER_DATA names. `speech` needs espeak-ng,
and `images` a folder of photographs, which INFERMETER_PHOTOS names. `saving.py` has the check from a saved folder.
"""

import csv
import json
import math
import os
import random
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy
from side_by_side import HERE, INFERMETER, main, ratio, weighed

import infermeter
from infermeter.core.measuring.quality_pass import QualityPass
from infermeter.data.scoring.scores import word_errors, words_of

sys.path.append(str(HERE.parent / "tests"))
from quality_simulation import SCENARIOS, share_called

DATA = Path(os.environ.get("INFERMETER_DATA", HERE.parents[1] / "shared" / "data")).absolute()
CLASSIFIER = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
EMBEDDER, LANGUAGE_MODEL = "sentence-transformers/all-MiniLM-L6-v2", "HuggingFaceTB/SmolLM2-135M-Instruct"
INT8, WEIGHTS = "runtime=onnxruntime quantize=dynamic-int8", "quantize=weight-int8"
BRIEF = {"iterations": 3, "warmup": 1, "threads": 1, "all_inputs": True}
TRIALS = 500


def sentences():
    with open(DATA / "sst2-dev.tsv", newline="") as file:
        rows = list(csv.DictReader(file, delimiter="\t", quoting=csv.QUOTE_NONE))
    return [row["sentence"] for row in rows], numpy.array([int(row["label"]) for row in rows])


def paragraphs(count):
    return (DATA / "wikitext2-valid.txt").read_text().splitlines()[:count]


def loaded(auto, name, is_quantized=False):
    import torch
    import transformers
    from torchao.quantization import Int8WeightOnlyConfig, quantize_

    torch.set_num_threads(1)
    torch.set_grad_enabled(False)
    model = getattr(transformers, auto).from_pretrained(name, dtype="float32").eval()
    if is_quantized:
        quantize_(model, Int8WeightOnlyConfig())
    return model


def tokenised(name, texts):
    import transformers

    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    return [tokenizer(text.strip(), return_tensors="pt") for text in texts]


def judged(model, side, command=infermeter.run, **options):
    report = command(model, vs=side, **{**BRIEF, **options})
    return next(each.quality for each in report.comparisons if each.quality)


def told(quality, measure, by_hand):
    """The measure's level on each side, as reported and by hand."""
    levels = [quality.details[measure][side] for side in ("baseline", "candidate")]
    both = (" -> ".join(f"{level:.5g}" for level in each) for each in (levels, by_hand))
    return f"{measure}, {quality.inputs} inputs | {' | '.join(both)} | {quality.verdict}"


def error_rates():
    """The share of wrong verdicts, with early stopping, for three sizes of data."""
    for name, scenario in SCENARIOS.items():
        shares = (share_called(scenario, inputs, TRIALS)[scenario.wrong] for inputs in (100, 400, 1600))
        yield f"{name}: called {scenario.wrong}", " | ".join(f"{each:.1%}" for each in shares)


def memory():
    """The peak of the largest process that the command waits for, and that of its workers."""
    Path("m.py").write_text(
        "import numpy\ndef model(shift=0):\n    return lambda text: numpy.array([len(text) % 2, 0.5 + shift])\n"
    )
    texts = sentences()[0]
    for every_row in (False, True):
        for rows in (10_000, 100_000):
            lines = (json.dumps({"text": f"{texts[row % len(texts)]} {row}", "label": row % 2}) for row in range(rows))
            Path("rows.jsonl").write_text("\n".join(lines))
            words = ["run", "m.py:model", "--vs", "set=shift=1e-9", "--data", "rows.jsonl", "--iterations", "5"]
            words += ["--max-inputs", str(rows), "--all-inputs"] * every_row
            _, peak, out = weighed(INFERMETER, *words, "--format", "json")
            worker = max(each["metrics"]["peak_memory"]["value"] for each in json.loads(out)["results"])
            yield f"{rows:,} rows{', all judged' * every_row}", f"{peak / 1e6:.0f} MB | {worker / 1e6:.0f} MB"


def classes():
    texts, labels = sentences()
    calls = tokenised(CLASSIFIER, texts)
    models = (loaded("AutoModelForSequenceClassification", CLASSIFIER, each) for each in (False, True))
    ours, theirs = (numpy.array([int(model(**each).logits.argmax()) for each in calls]) for model in models)
    quality = judged(CLASSIFIER, WEIGHTS, data=DATA / "sst2-dev.tsv")
    yield "DistilBERT, weight-int8", told(quality, "accuracy", [(each == labels).mean() for each in (ours, theirs)])
    yield "DistilBERT, weight-int8", told(quality, "agreement", [1, (ours == theirs).mean()])


def session_of(model, **options):
    """The int8 file that a run measures."""
    import onnxruntime

    folder = Path(tempfile.mkdtemp(dir="."))
    infermeter.run(model, runtime="onnxruntime", quantize="dynamic-int8", iterations=1, save=folder, **options)
    settings = onnxruntime.SessionOptions()
    settings.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(folder / "model.onnx", settings)
    return lambda call: session.run(None, {each.name: call[each.name].numpy() for each in session.get_inputs()})[0]


def embeddings():
    texts, model = sentences()[0][:400], loaded("AutoModel", EMBEDDER)
    small, cosines = session_of(EMBEDDER, data=texts), []
    for call in tokenised(EMBEDDER, texts):
        ours, theirs = model(**call).last_hidden_state[0].mean(0).numpy(), small(call)[0].mean(0)
        cosines.append(ours @ theirs / numpy.linalg.norm(ours) / numpy.linalg.norm(theirs))
    yield "MiniLM, dynamic-int8", told(judged(EMBEDDER, INT8, data=texts), "cosine", [1, numpy.mean(cosines)])


def images():
    """Random crops of the photographs."""
    import transformers
    from PIL import Image

    name, chance = "google/vit-base-patch16-224", random.Random(0)
    photos = [Image.open(each).convert("RGB") for each in sorted(Path(os.environ["INFERMETER_PHOTOS"]).iterdir())]
    Path("crops").mkdir()
    for number in range(60):
        photo = photos[number % len(photos)]
        left, top = (chance.randrange(size // 3) for size in photo.size)
        photo.crop((left, top, left + photo.width * 2 // 3, top + photo.height * 2 // 3)).save(f"crops/{number}.png")
    processor = transformers.AutoImageProcessor.from_pretrained(name)
    calls = [processor(Image.open(each), return_tensors="pt") for each in Path("crops").iterdir()]
    models = (loaded("AutoModelForImageClassification", name, each) for each in (False, True))
    ours, theirs = (numpy.array([int(model(**each).logits.argmax()) for each in calls]) for model in models)
    yield "ViT, weight-int8", told(judged(name, WEIGHTS, data="crops"), "agreement", [1, (ours == theirs).mean()])


def speech():
    """Sentences that espeak-ng speaks. By hand, transformers' own `generate` transcribes them."""
    import soundfile
    import transformers
    from scipy.signal import resample_poly

    name, texts = "openai/whisper-tiny", [each for each in sentences()[0] if 6 < len(each.split()) < 16][:20]
    processor, calls = transformers.AutoProcessor.from_pretrained(name), []
    Path("clips").mkdir()
    for number, text in enumerate(texts):
        subprocess.run(["espeak-ng", "-s", "150", "-w", clip := f"clips/{number}.wav", "--", text], check=True)
        sound, rate = soundfile.read(clip)
        soundfile.write(clip, resample_poly(sound, 16_000, rate), 16_000, "PCM_16")
        Path(f"clips/{number}.txt").write_text(text)
        calls.append(processor(soundfile.read(clip)[0], sampling_rate=16_000, return_tensors="pt").input_features)
    rates, said = [], list(map(words_of, texts))
    for model in (loaded("AutoModelForSpeechSeq2Seq", name, each) for each in (False, True)):
        tokens = (model.generate(each.to(model.dtype), max_length=224)[0] for each in calls)
        heard = (words_of(processor.decode(each, skip_special_tokens=True)) for each in tokens)
        rates.append(sum(map(word_errors, said, heard)) / sum(map(len, said)))
    quality = judged(name, WEIGHTS, infermeter.generate, data="clips", new_tokens=16)
    yield "Whisper tiny, weight-int8", told(quality, "word_error_rate", rates)


def language():
    texts, perplexities = [each.strip() for each in paragraphs(25)], []
    calls = tokenised(LANGUAGE_MODEL, texts)
    counts = [each.input_ids.numel() - 1 for each in calls]
    for model in (loaded("AutoModelForCausalLM", LANGUAGE_MODEL, each) for each in (False, True)):
        losses = [float(model(**each, labels=each.input_ids).loss) for each in calls]
        perplexities.append(math.exp(numpy.average(losses, weights=counts)))
    quality = judged(LANGUAGE_MODEL, WEIGHTS, dtype="float32", data=texts)
    yield "SmolLM2, weight-int8", told(quality, "perplexity", perplexities)


def cost():
    """The whole pass, with its fresh workers, over a loop that only calls both loaded models."""
    run, spans = QualityPass.run, []

    def timed_run(*arguments):
        start, scores = time.perf_counter(), run(*arguments)
        spans.append(time.perf_counter() - start)
        return scores

    def bare(calls, *models):
        start = time.perf_counter()
        for model in models:
            for call in calls:
                model(call)
        return time.perf_counter() - start

    def of_torch(*arguments):
        model = loaded(*arguments)
        return lambda call: model(**call)

    QualityPass.run, texts = timed_run, sentences()[0]
    classifiers = of_torch("AutoModelForSequenceClassification", CLASSIFIER), session_of(CLASSIFIER, data=texts)
    language_models = [of_torch("AutoModelForCausalLM", LANGUAGE_MODEL, each) for each in (False, True)]
    for name, side, data, models in (
        (CLASSIFIER, INT8, texts, classifiers),
        (LANGUAGE_MODEL, WEIGHTS, paragraphs(25), language_models),
    ):
        calls, ratios = tokenised(name, data), []
        bare(calls[:3], *models)
        for _ in range(3):
            judged(name, side, dtype="float32", data=data)
            ratios.append(spans[-1] / bare(calls, *models))
        yield f"{name}, {side}", ratio(ratios)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        os.chdir(scratch)
        has = {speech: shutil.which("espeak-ng"), images: os.environ.get("INFERMETER_PHOTOS")}
        parts = [error_rates, memory, classes, embeddings, images, speech, language, cost]
        main([part for part in parts if has.get(part, True)])
