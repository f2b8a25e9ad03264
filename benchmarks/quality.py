"""Whether the verdict on quality errs as rarely as it says, and is cheap.

    python benchmarks/quality.py [BENCHMARK...]

It reads `sst2-dev.tsv` and `wikitext2-valid.txt` from the folder that INFERMETER_DATA names, and `cost` also reads
`valid.conll` from INFERMETER_TASK_DATA. `tasks.py` holds each task's score to that of the field's own library.
"""

import csv
import json
import os
import sys
import tempfile
import time
from pathlib import Path

import numpy
from side_by_side import HERE, INFERMETER, main, ratio, trials, weighed

import infermeter
from infermeter.core.measuring.quality_pass import QualityPass

sys.path.append(str(HERE.parent / "tests"))
from quality_simulation import SCENARIOS, share_called

DATA = Path(os.environ.get("INFERMETER_DATA", HERE.parents[1] / "shared" / "data")).absolute()
TASK_DATA = Path(os.environ.get("INFERMETER_TASK_DATA", DATA)).absolute()
CLASSIFIER = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
TAGGER, LANGUAGE_MODEL = "dslim/bert-base-NER", "HuggingFaceTB/SmolLM2-135M-Instruct"
INT8, WEIGHTS = "runtime=onnxruntime quantize=dynamic-int8", "quantize=weight-int8"
BRIEF = {"iterations": 3, "warmup": 1, "threads": 1, "all_inputs": True}
USUAL_TRIALS = 250
#: The scenarios whose names begin with these words are much quicker or slower.
TRIALS_BY_FIRST_WORD = {"accuracy": 1000, "mAP": 50}


def sentences():
    with open(DATA / "sst2-dev.tsv", newline="") as file:
        rows = list(csv.DictReader(file, delimiter="\t", quoting=csv.QUOTE_NONE))
    return [row["sentence"] for row in rows], numpy.array([int(row["label"]) for row in rows])


def paragraphs(count):
    return (DATA / "wikitext2-valid.txt").read_text().splitlines()[:count]


def tagged_sentences(count):
    blocks = (block.splitlines() for block in (TASK_DATA / "valid.conll").read_text().split("\n\n"))
    sentences = [[line.split() for line in lines] for lines in blocks if len(lines) > 1][:count]
    return [{"tokens": [cells[0] for cells in own], "tags": [cells[-1] for cells in own]} for own in sentences]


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


def error_rates():
    """Count the wrong verdicts, with early stopping, on few inputs and on many.

    Calling a loss kept is the worse error, so only accuracy is also tried without a loss. The tests try the others.
    """
    for name, scenario in SCENARIOS.items():
        first_word = name.split()[0]
        if scenario.wrong == "kept" or first_word == "accuracy":
            count = len(list(trials(TRIALS_BY_FIRST_WORD.get(first_word, USUAL_TRIALS))))
            shares = (share_called(scenario, inputs, count)[scenario.wrong] for inputs in (100, 1600))
            yield f"{name}: called {scenario.wrong}", " | ".join([str(count), *(f"{each:.1%}" for each in shares)])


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


def session_of(model, **options):
    """The int8 file that a run measures."""
    import onnxruntime

    folder = Path(tempfile.mkdtemp(dir="."))
    infermeter.run(model, runtime="onnxruntime", quantize="dynamic-int8", iterations=1, save=folder, **options)
    settings = onnxruntime.SessionOptions()
    settings.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(folder / "model.onnx", settings)
    return lambda call: session.run(None, {each.name: call[each.name].numpy() for each in session.get_inputs()})[0]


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
    tagged = tagged_sentences(300)
    taggers = of_torch("AutoModelForTokenClassification", TAGGER), session_of(TAGGER, data=tagged)
    for name, side, data, models in (
        (CLASSIFIER, INT8, texts, classifiers),
        (TAGGER, INT8, tagged, taggers),
        (LANGUAGE_MODEL, WEIGHTS, paragraphs(25), language_models),
    ):
        calls = tokenised(name, [" ".join(row["tokens"]) if isinstance(row, dict) else row for row in data])
        ratios = []
        bare(calls[:3], *models)
        for _ in range(3):
            judged(name, side, dtype="float32", data=data)
            ratios.append(spans[-1] / bare(calls, *models))
        yield f"{name}, {side}", ratio(ratios)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        os.chdir(scratch)
        main([error_rates, memory, cost])
