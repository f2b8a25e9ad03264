"""Whether `tune` picks the best, flatters its pick, keeps to its budget, and beats Olive's file.

    python benchmarks/tuning.py [BENCHMARK...]

It reads its data as `quality.py` does. The benchmarks on the classifier need Olive: `make .venv/olive.installed`.
"""

import json
import os
import subprocess
import sys
import tempfile
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from unittest.mock import patch

import numpy
from neighbour import bursty_neighbour, quiet_and_bursty
from quality import CLASSIFIER, DATA, sentences
from side_by_side import HERE, SUBJECTS, in_turns, main, measured, run, share, timed, trials

OLIVE_PYTHON = HERE.parent / ".venv" / "olive" / "bin" / "python"
TUNE_CLASSIFIER = ("tune", CLASSIFIER, "--data", DATA / "sst2-dev.tsv", "--max-drop", "1%")
#: Searches among cheap calls get this little time for each step, so that many trials are affordable.
BRIEFLY = ("--threads", 1, "--time", "0.2s", "--warmup", 3)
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
    return in_turns(*(lambda each=each: each(texts)[0] for each in (old, new)), 6)


def accuracy(predict, texts, labels):
    return f"{numpy.mean(numpy.array(predict(texts)[1]) == labels):.2%}"


def identical():
    """Search among twenty candidates that are the same code as the baseline."""
    copies = ",".join(map(str, range(21)))
    kept = []
    for seed in trials(10, seconds=160):
        with tempfile.TemporaryDirectory() as folder:
            _, record = measured(
                folder, "tune", f"{SUBJECTS}:hashing", "--set", f"copy={copies}", *BRIEFLY, "--seed", seed
            )
        kept.append(not record["tuning"]["change"])
    yield "It keeps what you have", share(kept)


def picks():
    """Search among candidates with known amounts of work, and hold each pick against an exhaustive measurement."""
    baseline, *candidates = 1000, 900, 760, 700, 840, 730, 715, 790
    model = (f"{SUBJECTS}:hashing", "--threads", 1)
    with tempfile.TemporaryDirectory() as folder:
        sides = [word for amount in candidates for word in ("--vs", f"set=kilobytes={amount}")]
        _, record = run(folder, *model, *sides, "--iterations", 500)
    ratios = [each["ratio"] for each in record["comparisons"] if each["metric"] == "latency"]
    ratio_by_change = {"": 1.0, **{f"set=kilobytes={amount}": ratio for amount, ratio in zip(candidates, ratios)}}
    losses = []
    for seed in trials(10, seconds=80):
        with tempfile.TemporaryDirectory() as folder:
            amounts = ",".join(map(str, (baseline, *candidates)))
            _, record = measured(folder, "tune", model[0], "--set", f"kilobytes={amounts}", *BRIEFLY, "--seed", seed)
        losses.append(ratio_by_change[record["tuning"]["change"]] / min(ratios) - 1)
    yield (
        "The pick is within 3% of the best",
        f"{share([loss <= 0.03 for loss in losses])} | at worst {max(losses):.1%}",
    )


def budget():
    """Tune the classifier within 80 s on 300 sentences, from a fresh cache and beside the neighbour."""
    with fresh_cache() as folder, bursty_neighbour():
        seconds, record = measured(folder, *TUNE_CLASSIFIER, "--budget", "80s", "--max-inputs", 300)
    yield f"`--budget 80s` takes {seconds:.0f} s", record["tuning"]["sentence"]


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
        timed(OLIVE_PYTHON, "-m", "olive", "run", "--config", "recipe.json", folder=folder)
    return Path(folder, "olive")


def beside_olive(goal, batches, *words):
    """Tune the classifier from a fresh cache, and time its folder in turns with Olive's file at these batch sizes."""
    texts, labels = sentences()
    with fresh_cache() as folder:
        olive = olives_file(folder)
        seconds, record = measured(folder, *TUNE_CLASSIFIER, "--goal", goal, "--save", "tuned", *words)
        yield f"`--goal {goal}` takes {seconds:.0f} s", record["tuning"]["sentence"]
        for candidate in record["tuning"]["candidates"]:
            if candidate.get("ratio"):
                yield candidate["change"], f"{1 / candidate['ratio']:.2f}x | {candidate['state']}"
        for batch in batches:
            (olive / "predict.py").write_text(OLIVES_PREDICT.format(batch))
            with ExitStack() as stack:
                sides = [stack.enter_context(predicting(each)) for each in (olive, Path(folder, "tuned"))]
                accuracies = ", ".join(map(partial(accuracy, texts=texts, labels=labels), sides))
                yield (
                    f"Our speed over Olive's at batch {batch}",
                    f"{gain(*sides, texts[::3])} | theirs, ours: {accuracies}",
                )


def for_latency():
    return beside_olive("latency", [1])


def for_throughput():
    return beside_olive("throughput", [8, 32], "--budget", "7m")


if __name__ == "__main__":
    main([*quiet_and_bursty(identical), *quiet_and_bursty(picks), budget, for_latency, for_throughput])
