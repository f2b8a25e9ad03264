"""Real inputs of varying lengths on every runtime, through the real command."""

import json
import random
from pathlib import Path

import language_models
import numpy
import onnx
import pytest
from command import codes, of_metric

import infermeter
from infermeter.sources.onnx.file import why_values_matter
from infermeter.workloads.serve.worker.requests import _WORDS

EFFORT = "--iterations 12 --warmup 1 --threads 1"
MODEL = """
import torch
class Tagger(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.embed, self.head = torch.nn.Embedding(50, 32), torch.nn.Linear(32, 3)
    def forward(self, ids, mask):
        return {"logits": self.head((self.embed(ids) * mask[..., None]).sum(1)), "temperature": 1.0}
def model():
    return Tagger(), {"ids": torch.ones(1, 8, dtype=int), "mask": torch.ones(1, 8, dtype=int)}
def rows():
    for length in [*range(2, 42)] * 2:
        yield {"ids": torch.randint(50, (length,)), "mask": torch.ones(length, dtype=int)}
"""


@pytest.mark.slow
@pytest.mark.parametrize("batch", [1, 3])
def test_a_factorys_module_takes_varying_lengths_on_every_runtime(cli, batch):
    Path("m.py").write_text(MODEL)
    runtimes = ["onnxruntime", "openvino", "jax", "iree", "torch-compile compile-backend=eager"]
    sides = " ".join(f"--vs 'runtime={name}'" for name in runtimes)
    document = cli.json(f"run m.py:model --data m.py:rows --batch {batch} {EFFORT} {sides}")
    qualities = [each["quality"] for each in of_metric(document)]
    assert [(each["verdict"], each["inputs"], each["changed"]) for each in qualities] == [("kept", 80, 0)] * 5
    assert max(each["details"]["relative_error"]["max"] for each in qualities) < 1e-4
    assert [each["outputs"] for each in of_metric(document)] == ["match"] * 5
    assert not any("unfair" in codes(each) for each in of_metric(document))
    shares = [each["metrics"].get("padding_share", {"value": 0})["value"] for each in document["results"]]
    assert shares[0] == shares[1] == shares[2] < shares[3] <= shares[4]
    assert all(each["setup"]["real_inputs"]["by_length"] for each in document["results"])


@pytest.mark.slow
def test_calibration_inputs_are_never_judged(cli):
    Path("m.py").write_text(MODEL + "def first():\n    return list(rows())[:10]\n")
    side = "runtime=onnxruntime quantize=static-int8"
    sides = f"--vs '{side}' --vs '{side} calibration=m.py:first'"
    document = cli.json(f"run m.py:model --data m.py:rows --max-drop 50% {EFFORT} {sides}")
    assert [each["quality"]["inputs"] for each in of_metric(document)] == [60, 70]


@pytest.mark.slow
def test_generating_from_real_prompts_on_every_runtime(cli):
    model, chance = language_models.save_with_tokenizer(Path("llama").absolute()), random.Random(0)
    Path("texts.txt").write_text("\n".join(" ".join(chance.choices(_WORDS, k=8 + n % 3 * 9)) for n in range(12)))
    changes = ["kv-cache=static", "runtime=onnxruntime", "runtime=jax", "runtime=torch-compile compile-backend=eager"]
    changes.append(f"model={language_models.build_genai(model, Path('fp32').absolute(), 'fp32')}")
    sides = " ".join(f"--vs '{change}'" for change in changes)
    document = cli.json(f"generate {model} --data texts.txt --new-tokens 4 {EFFORT} {sides}")
    qualities = [each["quality"] for each in of_metric(document)]
    assert [(each["verdict"], each["inputs"], each["agreement"]) for each in qualities] == [("kept", 12, 1)] * 5
    assert all(each["metrics"]["prefill_throughput"]["value"] for each in document["results"])
    assert not any({"recompiled", "new_shapes"} & codes(each) for each in document["results"])
    assert [each["drop"] for each in qualities] == pytest.approx([0] * 5, abs=1e-3)


@pytest.mark.slow
def test_prompts_that_are_timed_at_one_length_are_judged_whole_on_jax(cli):
    model = language_models.save_with_tokenizer(Path("llama").absolute())
    rows = [{"prompt": "one two " * count, "reference": "three"} for count in (3, 5, 3, 5)]
    Path("rows.jsonl").write_text("\n".join(map(json.dumps, rows)))
    words = f"generate {model} --data rows.jsonl --prompt-tokens 4 --new-tokens 3 {EFFORT} --vs runtime=jax"
    (comparison,) = of_metric(cli.json(words))
    assert comparison["quality"]["agreement"] == 1


def test_sides_whose_example_inputs_differ_in_batch_size_keep_their_own(cli):
    Path("m.py").write_text(
        "import numpy, torch\n"
        "def model():\n    return torch.nn.Linear(8, 2)\n"
        "def rows():\n    return numpy.random.default_rng(0).standard_normal((32, 8), 'float32')\n"
    )
    document = cli.json(f"run m.py:model --input 1x8 --data m.py:rows --vs input=16x8 {EFFORT}")
    assert [each["case"].get("batch") for each in document["results"]] == [1, 16]


@pytest.mark.slow
def test_a_compiled_side_has_its_own_quantisation_error(cli):
    Path("m.py").write_text(
        "import torch\n"
        "class Net(torch.nn.Sequential):\n"
        "    def forward(self, x):\n"
        "        return super().forward(x) * (1.5 if torch.compiler.is_compiling() else 1)\n"
        "model = lambda: (Net(torch.nn.Linear(64, 64)), (torch.randn(2, 64),))\n"
    )
    words = f"run m.py:model --quantize weight-int8 --vs 'runtime=torch-compile compile-backend=eager' {EFFORT}"
    document = cli.json(words)
    errors = [each["metrics"]["quantization_error"]["value"] for each in document["results"]]
    assert errors == pytest.approx([0, 0.5], abs=0.02)
    assert of_metric(document)[0]["outputs"] == "unchecked"


@pytest.mark.parametrize(("size", "matters"), [("Identity(n)", True), ("Shape(n)", False)])
def test_a_graph_whose_work_depends_on_values_is_found(tmp_path, size, matters):
    graph = f"g (int64[1] n) => (float[N] y) {{ size = {size}\n y = ConstantOfShape(size) }}"
    onnx.save(onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["": 17]> {graph}'), tmp_path / "g.onnx")
    assert bool(why_values_matter(tmp_path / "g.onnx")) == matters


def test_a_model_whose_output_has_another_length_each_time_needs_no_sizes(folder):
    graph = """g (float[1, frames] x) => (int64[2, N] y) {
        noise = RandomNormalLike(x)
        kept = Greater(noise, x)
        y = NonZero(kept)
    }"""
    onnx.save(onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["": 17]> {graph}'), "g.onnx")
    numpy.savez("x.npz", x=numpy.zeros((3, 500), "float32"))
    (result,) = infermeter.run("g.onnx", data="x.npz", iterations=6, warmup=4).results
    assert result.metrics["latency"].count == 6


@pytest.mark.slow
def test_real_values_replace_the_finding_for_made_up_ones(cli):
    graph = "g (int64[1] n) => (float[N] y) { y = ConstantOfShape(n) }"
    onnx.save(onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["": 17]> {graph}'), "g.onnx")
    numpy.savez("n.npz", n=numpy.array([[5], [9]]))
    made_up, real = (cli.json(f"run g.onnx {data} {EFFORT}")["results"][0] for data in ("", "--data n.npz"))
    assert "depends_on_values" in codes(made_up) - codes(real)
