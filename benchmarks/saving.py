"""Whether a saved folder gives the quality that was reported, and whether `layers` names a block with planted noise.

    python benchmarks/saving.py [by_hand | planted_on_torch | planted_on_onnxruntime]

It reads SST-2's sentences from the folder that INFERMETER_DATA names: `sst2-dev.tsv` and `sst2-calibration.tsv`, each
with the columns `sentence` and `label`.
"""

import copy
import csv
import json
import os
import re
import sys
import tempfile
from pathlib import Path

import numpy
from side_by_side import HERE, main, run, share, timed

import infermeter

DATA = Path(os.environ.get("INFERMETER_DATA", HERE.parents[1] / "shared" / "data"))
CLASSIFIER = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
TWELVE_BLOCKS = "sentence-transformers/all-MiniLM-L12-v2"
SIDES = (
    "runtime=onnxruntime quantize=dynamic-int8",
    f"runtime=onnxruntime quantize=static-int8 calibration={DATA / 'sst2-calibration.tsv'}",
    "quantize=weight-int8",
)
BRIEF = {"iterations": 2, "warmup": 1, "threads": 1, "allow_different_outputs": True}
TRIALS = 12
PREDICT = """
import json, sys
sys.modules["infermeter"] = None
from predict import load
print(load()(json.load(open(sys.argv[1]))).argmax(1).tolist())
"""


def sentences():
    with open(DATA / "sst2-dev.tsv", newline="") as file:
        rows = list(csv.DictReader(file, delimiter="\t", quoting=csv.QUOTE_NONE))
    return [row["sentence"] for row in rows], numpy.array([int(row["label"]) for row in rows])


def by_hand():
    """Right answers and changed answers: as reported, and from each folder's `predict.py`."""
    texts, labels = sentences()
    with tempfile.TemporaryDirectory() as folder:
        words = [word for side in SIDES for word in ("--vs", side)]
        words += ["--data", DATA / "sst2-dev.tsv", "--all-inputs", "--max-drop", "50%", "--allow-different-outputs"]
        document = run(folder, CLASSIFIER, *words, "--iterations", 2, "--threads", 1, "--save", "saved")[1]
        (given := Path(folder, "texts.json")).write_text(json.dumps(texts))
        answers = {}
        for result in document["results"]:
            saved = Path(folder, result["setup"]["saved"]["folder"])
            answers[result["id"]] = numpy.array(
                json.loads(timed(sys.executable, "-c", PREDICT, given, folder=saved)[1])
            )
    for each in (each for each in document["comparisons"] if each.get("quality")):
        quality, before, after = each["quality"], answers[each["baseline"]], answers[each["candidate"]]
        reported = [
            *(round(quality[side] * quality["inputs"]) for side in ("baseline", "candidate")),
            quality["changed"],
        ]
        counted = [int(flags.sum()) for flags in (before == labels, after == labels, before != after)]
        what = f"{each['change']}: right before, right after and changed, of {quality['inputs']}"
        yield what, f"{reported} | {counted} | {'equal' if reported == counted else 'NOT EQUAL'}"


def _outcome(report, block):
    """Whether the page names this block, and whether the largest accumulated error would have."""
    named = re.search(r"(\S+) has the largest error of its own", " ".join(str(report).split()))
    rows = [row for row in report.results if "accumulated_error" in row.metrics]
    furthest = max(rows, key=lambda row: row.metrics["accumulated_error"].value or 0)
    return bool(named and named[1] == block), furthest.case["layer"] == block


def _told(outcomes):
    return " | ".join(share(list(each)) for each in zip(*outcomes))


def _noise(weights, size, chance):
    return (size * weights.std() * chance.standard_normal(weights.shape)).astype("float32")


def planted_on_torch():
    """Each block in turn gets noise on its matrices, as a share of their deviation."""
    import torch
    import transformers

    model = transformers.AutoModel.from_pretrained(TWELVE_BLOCKS).eval()
    tokenizer = transformers.AutoTokenizer.from_pretrained(TWELVE_BLOCKS)
    texts = sentences()[0]
    for dtype, size in (("float32", 0.01), ("bfloat16", 0.02)):
        outcomes = []
        for trial in range(TRIALS):
            noisy, block, chance = copy.deepcopy(model), f"encoder.layer.{trial % 12}", numpy.random.default_rng(trial)
            for weights in (each.data for each in noisy.get_submodule(block).parameters() if each.ndim == 2):
                weights += torch.from_numpy(_noise(weights.numpy(), size, chance))
            calls = [dict(tokenizer(text, return_tensors="pt")) for text in texts[16 * trial : 16 * trial + 16]]
            report = infermeter.layers(model, inputs=calls[0], vs=noisy.to(getattr(torch, dtype)), data=calls, **BRIEF)
            outcomes.append(_outcome(report, block))
        yield f"torch, {size:.0%} of noise, in {dtype}", _told(outcomes)


def planted_on_onnxruntime():
    """The same in the model's export, with every block quantised as well."""
    import onnx

    os.environ["INFERMETER_CACHE"] = str(Path("cache").absolute())  # each trial leaves a quantised model
    options = {"data": DATA / "sst2-dev.tsv", "column": {"label": "none"}, "max_inputs": 16, **BRIEF}
    infermeter.run(TWELVE_BLOCKS, runtime="onnxruntime", save="clean", **options)
    outcomes, size = [], 0.1
    for trial in range(TRIALS):
        model, block = onnx.load("clean/model.onnx"), f"model.encoder.layer.{trial % 12}"
        inside = (node for node in model.graph.node if any(f"'{block}'" in note.value for note in node.metadata_props))
        matrices = {node.input[1] for node in inside if node.op_type in ("MatMul", "Gemm")}
        planted, chance = (
            [each for each in model.graph.initializer if each.name in matrices],
            numpy.random.default_rng(trial),
        )
        assert len(planted) == 6
        for tensor in planted:
            weights = onnx.numpy_helper.to_array(tensor)
            tensor.CopyFrom(onnx.numpy_helper.from_array(weights + _noise(weights, size, chance), tensor.name))
        onnx.save(model, "clean/noisy.onnx")
        side = {"model": "clean/noisy.onnx", "quantize": "dynamic-int8"}
        outcomes.append(_outcome(infermeter.layers("clean/model.onnx", vs=side, seed=trial, **options), block))
    yield f"onnxruntime, {size:.0%} of noise, in dynamic-int8", _told(outcomes)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        os.chdir(scratch)
        main([by_hand, planted_on_torch, planted_on_onnxruntime])
