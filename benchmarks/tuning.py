"""Whether `tune` picks the best, flatters its pick, and beats Olive's file.

    python benchmarks/tuning.py [BENCHMARK...]

It reads its data as `quality.py` does. INFERMETER_TRIALS sets the number of trials, which is 20, and half of that for
whole searches. `beside_olive` needs OLIVE_PYTHON: an interpreter with olive-ai==0.13.0, opentelemetry-sdk==1.39.1,
requests and onnxruntime.
"""

import json
import os
import statistics
import subprocess
import sys
import tempfile
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from unittest.mock import patch

import numpy
from quality import CLASSIFIER, DATA, EMBEDDER, LANGUAGE_MODEL, paragraphs, sentences
from side_by_side import HERE, INFERMETER, SUBJECTS, in_turns, main, measured, run, share, timed

TRIALS = int(os.environ.get("INFERMETER_TRIALS", "20"))
SST2 = ("--data", DATA / "sst2-dev.tsv")
SEARCHES = {
    "classifier": (CLASSIFIER, *SST2, "--max-drop", "1%"),
    "embedder": (EMBEDDER, *SST2),
    "images": ("google/vit-base-patch16-224",),
    "language": (LANGUAGE_MODEL, "--prompt-tokens", 32, "--new-tokens", 16),
}
#: It answers each line of texts with the seconds that `predict` took, and the classes.
DRIVER = """
import json, sys, time
from predict import load
predict = load()
for line in sys.stdin:
    texts, start = json.loads(line), time.perf_counter()
    rows = predict(texts)
    print(json.dumps([time.perf_counter() - start, rows.argmax(-1).tolist()]), flush=True)
"""
OLIVES_PREDICT = """
import numpy, onnxruntime, tokenizers
def load():
    tokenizer = tokenizers.Tokenizer.from_file("../hf/tokenizer.json")
    session = onnxruntime.InferenceSession("model.onnx")
    tokenizer.enable_padding()
    def batch(texts):
        rows = tokenizer.encode_batch(texts)
        ids, masks = numpy.array([row.ids for row in rows]), numpy.array([row.attention_mask for row in rows])
        return session.run(None, {{"input_ids": ids, "attention_mask": masks}})[0]
    return lambda texts: numpy.concatenate([batch(texts[at : at + {0}]) for at in range(0, len(texts), {0})])
"""


@contextmanager
def fresh_cache():
    with tempfile.TemporaryDirectory() as folder, patch.dict(os.environ, INFERMETER_CACHE=f"{folder}/cache"):
        yield folder


@contextmanager
def predicting(folder):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, "-c", DRIVER], cwd=folder, **pipes) as process:

        def predict(texts):
            print(json.dumps(texts), file=process.stdin, flush=True)
            return json.loads(process.stdout.readline())

        yield predict


def gain(old, new, texts):
    """The sides take turns on all the texts."""
    return in_turns(*(lambda each=each: each(texts)[0] for each in (old, new)), 10)


def accuracy(predict, texts, labels):
    return f"{numpy.mean(numpy.array(predict(texts)[1]) == labels):.2%}"


def unseen():
    rows = [line.split("\t") for line in (HERE.parent / "examples" / "reviews.tsv").read_text().splitlines()[1:]]
    return [text for text, _ in rows], [int(label == "POSITIVE") for _, label in rows]


def by_hand():
    with fresh_cache() as folder:
        seconds, record = measured(folder, "tune", *SEARCHES["classifier"], "--save", "tuned")
        yield f"The classifier, from a fresh cache, in {seconds:.0f} s", record["tuning"]["sentence"]
        run(folder, CLASSIFIER, *SST2, "--iterations", 5, "--save", "before")
        with predicting(f"{folder}/before") as old, predicting(f"{folder}/tuned") as new:
            yield "Times as fast through `predict.py`", gain(old, new, sentences()[0][::8])
            yield (
                "Accuracy on 120 reviews that it never saw",
                " -> ".join(accuracy(each, *unseen()) for each in (old, new)),
            )
            texts = paragraphs(200)
            agreed = [first == second for first, second in zip(old(texts)[1], new(texts)[1])]
            yield "Answers that agree on paragraphs of WikiText", share(agreed)


def exhaustive(folder, words):
    """Each candidate, alone and with each setting that applies to it, is built, timed and judged."""
    listed = measured(folder, "tune", *words, "--dry-run")[1]
    forms, settings = ([each["change"] for each in own if not each["reason"]] for own in listed.values())
    command, found, seconds = "generate" if "--new-tokens" in words else "run", {"": 1.0}, 0.0
    for change in filter(None, (f"{form} {setting}".strip() for form in ("", *forms) for setting in ("", *settings))):
        try:
            spent, record = measured(folder, command, *words, "--vs", change, "--uncertainty", "3%")
        except subprocess.CalledProcessError:  # it does not apply, fails or is wrong
            continue
        seconds, lead = seconds + spent, record["comparisons"][0]
        if (lead.get("quality") or {}).get("verdict", lead["outputs"]) in ("kept", "match"):
            found[change] = lead["ratio"]
    return seconds, min(found, key=found.get)


def beside_exhaustive(name):
    words, picks = SEARCHES[name], []
    with fresh_cache() as folder:
        longest, best = exhaustive(folder, words)
    for seed in range(max(1, TRIALS // 2)):
        with fresh_cache() as folder:
            seconds, record = measured(folder, "tune", *words, "--seed", seed)
            sides = [word for each in (best, record["tuning"]["change"]) for word in ("--vs", each or "seed=0")]
            command = "generate" if "--new-tokens" in words else "run"
            again = measured(folder, command, *words, *sides, "--uncertainty", "1%", "--time", "20s")[1]
            ratios = {each["candidate"]: each["ratio"] for each in reversed(again["comparisons"])}
            theirs, ours = (ratios[each["id"]] for each in again["results"][1:])
            picks.append((ours / theirs <= 1.03, seconds))
    near, seconds = zip(*picks)
    yield f"{name}: {best or 'the baseline'}", f"{share(near)} | {statistics.median(seconds) / longest:.2f}"


def picks():
    for name in SEARCHES:
        yield from beside_exhaustive(name)


def identical():
    kept, copies = [], ",".join(map(str, range(21)))
    for seed in range(TRIALS):
        with tempfile.TemporaryDirectory() as folder:
            words = (f"{SUBJECTS}:one_of_many", "--set", f"copy={copies}", "--threads", 1, "--seed", seed)
            kept.append(not measured(folder, "tune", *words)[1]["tuning"]["change"])
    yield "Among twenty identical candidates it keeps what you have", share(kept)


def olives_file(folder):
    from huggingface_hub import snapshot_download
    from transformers import AutoTokenizer

    local = snapshot_download(
        CLASSIFIER, allow_patterns=["*.json", "*.txt", "model.safetensors"], local_dir=f"{folder}/hf"
    )
    AutoTokenizer.from_pretrained(local).save_pretrained(local)
    passes = ("OnnxConversion", "OrtTransformersOptimization", "OnnxDynamicQuantization")
    recipe = {
        "input_model": {"type": "HfModel", "model_path": local, "task": "text-classification"},
        "passes": {name: {"type": name} for name in passes},
        "output_dir": "olive",
    }
    Path(folder, "recipe.json").write_text(json.dumps(recipe))
    # Olive reports a heartbeat before it reads its own switch, unless CI is set.
    with patch.dict(os.environ, CI="true", OLIVE_DISABLE_TELEMETRY="1", HF_HUB_OFFLINE="1"):
        timed(os.environ["OLIVE_PYTHON"], "-m", "olive", "run", "--config", "recipe.json", folder=folder)
    return Path(folder, "olive")


def beside_olive():
    texts, labels = sentences()
    with tempfile.TemporaryDirectory() as folder:
        olive = olives_file(folder)
        for goal, batches in (("latency", [1]), ("throughput", [8, 32])):
            timed(INFERMETER, "tune", *SEARCHES["classifier"], "--goal", goal, "--save", goal, folder=folder)
            for batch in batches:
                (olive / "predict.py").write_text(OLIVES_PREDICT.format(batch))
                with ExitStack() as stack:
                    sides = [stack.enter_context(predicting(each)) for each in (olive, Path(folder, goal))]
                    kept = " | ".join(map(partial(accuracy, texts=texts, labels=labels), sides))
                    yield f"`--goal {goal}`, Olive's at batch {batch}", f"{gain(*sides, texts[::3])} | {kept}"


if __name__ == "__main__":
    main([by_hand, identical, picks] + [beside_olive] * ("OLIVE_PYTHON" in os.environ))
