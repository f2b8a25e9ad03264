"""`--save` on models that take arrays: factories, live modules and `.onnx` files."""

from pathlib import Path

import numpy as np
import onnx
import onnx_graphs
import pytest
import torch
from command import QUICK, codes, of_metric
from saved_folders import predict
from torch import nn

import infermeter
from infermeter.errors import Unsupported, UsageError
from infermeter.shipping import checking

FAST = {"iterations": 3, "warmup": 1}
ROWS = np.random.default_rng(0).standard_normal((5, 32), np.float32)
WRONG_SCRIPT = """
from types import SimpleNamespace as Object
import numpy as np
task = Object(settings=Object(generation=None), predicts_answers=bool)
load_predictor = lambda: Object(task=task, answers=np.stack, outputs=lambda rows: {body})
"""
MODELS = """
import os, torch
from torch import nn

class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.last = nn.Linear(32, 64), nn.Linear(64, 3)

    def forward(self, features, shift):
        hidden = self.first(features).relu() + shift
        return {"scores": self.last(hidden), "hidden": hidden}

class Branching(nn.Linear):
    def forward(self, x):
        return super().forward(x) * (2 if x.shape[1] > 6 else 1)

def net(batch=2):
    torch.manual_seed(1)
    return Net(), (torch.randn(batch, 32), torch.randn(batch, 64))

def branching():
    return Branching(4, 4), torch.randn(2, 5, 4)

def unseeded():
    torch.manual_seed(int.from_bytes(os.urandom(4), "big"))
    return nn.Linear(4, 4), torch.randn(2, 4)

def plain():
    return lambda: 1
"""


@pytest.fixture
def models(folder):
    Path("m.py").write_text(MODELS)
    exec(MODELS, scope := {})
    return scope


@pytest.mark.slow
def test_an_onnx_file_is_saved_as_it_was_quantised_and_takes_any_number_of_rows(cli):
    onnx_graphs.linear(Path())
    done = cli(f"run linear.onnx --batch 2 --vs quantize=dynamic-int8 --save out {QUICK}")
    assert "out/quantize-dynamic-int8: predict.py takes arrays" in done.stdout
    assert "It is not known to be correct." in " ".join(done.stdout.split())
    rows, none, lone = predict("out/baseline", list(ROWS), [], "one")
    np.testing.assert_allclose(rows, ROWS @ onnx_graphs.WEIGHT, atol=1e-5)
    assert (len(none), lone) == (0, "predict takes a list of inputs. Put this one in a list.")
    (rounded,) = predict("out/quantize-dynamic-int8", list(ROWS))
    assert 1e-3 < np.linalg.norm(rounded - rows) / np.linalg.norm(rows) < 0.03
    pins = Path("out/baseline/requirements.txt").read_text().splitlines()[1:]
    assert [line.partition("==")[0] for line in pins] == ["numpy", "onnxruntime"]
    assert "quantize: dynamic-int8" in Path("out/quantize-dynamic-int8/README.md").read_text()
    listed = cli("cache list").stdout.split()
    assert [Path(word, "model.onnx").is_file() for word in listed if "/int8-" in word] == [True]
    assert not cli.leftovers()


def test_a_file_with_a_fixed_batch_takes_any_number_of_rows_or_whole_batches(cli):
    onnx_graphs.unary(Path(), [2, 32], "Neg")
    cli(f"run unary.onnx --save out {QUICK}")
    rows, batches = predict("out", list(ROWS), [ROWS[:2], ROWS[2:4]])
    np.testing.assert_array_equal(rows, -ROWS)
    np.testing.assert_array_equal(batches, -ROWS[:4].reshape(2, 2, 32))


@pytest.mark.slow
def test_a_live_module_is_saved_with_its_weights_and_left_as_it_was(models):
    model, inputs = models["net"]()
    report = infermeter.run(model, inputs=inputs, save="out", **FAST)
    assert report.results[0].setup["saved"]["folder"] == "out"
    assert model.training
    shifts = np.ones((5, 64), np.float32)
    rows, short = predict("out", list(zip(ROWS, shifts)), [{"features": ROWS[0]}])
    expected = model(torch.tensor(ROWS), torch.tensor(shifts))
    for name in ("scores", "hidden"):
        np.testing.assert_allclose([row[name] for row in rows], expected[name].detach(), atol=1e-5)
    assert short == "Each input must hold ['features', 'shift']."


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"save": "."}, "is not empty"),
        ({"save": "f.py/out"}, "cannot write into"),
        ({"train": True}, "changes the weights"),
        ({"runtime": "jax"}, "cannot write a model for the jax runtime"),
        ({"batch": list(range(1, 40))}, "its limit is 32"),
        ({"call_arg": {"api_key": "abcdef123456"}}, "seems to hold a secret"),
    ],
)
def test_what_cannot_be_saved_is_refused_before_any_measuring(models, options, words):
    with pytest.raises(UsageError, match=words):
        infermeter.run("m.py:net", **{"save": "out", **options})
    assert sorted(each.name for each in Path().iterdir()) == ["f.py", "m.py"]


def test_a_callable_and_a_branch_on_values_are_refused(folder):
    class Deciding(nn.Module):
        def forward(self, x):
            return x if x.sum() > 0 else -x

    with pytest.raises(UsageError, match=r"takes a torch\.nn\.Module"):
        infermeter.run(lambda: 1, save="out")
    with pytest.raises(UsageError, match="cannot trace this module"):
        infermeter.run(Deciding(), inputs=torch.ones(2), save="out")
    assert not Path("out").exists()


@pytest.mark.parametrize(
    ("body", "words"),
    [
        ("np.stack(rows) * 1.01", "relative error of 0.01"),
        ("np.stack(rows) * np.nan", "relative error of inf"),
        ("np.stack(rows)[:, :3]", "gives the shape"),
        ("__import__('infermeter')", "fails with ModuleNotFoundError"),
    ],
)
def test_the_check_fails_a_wrong_script(tmp_path, body, words):
    (tmp_path / "predict.py").write_text(WRONG_SCRIPT.format(body=body))
    with pytest.raises(Unsupported, match=words):
        checking.largest_error(checking.Results([ROWS], [ROWS]), checking.run(tmp_path, [list(ROWS)], []), 5e-4)


@pytest.mark.parametrize("found", [[], [{"word": "Ada", "score": 0.9}], [{"word": "Ada Berg", "score": 0.8}]])
def test_the_check_fails_wrong_answers_from_right_outputs(found):
    expected = checking.Results([[{"word": "Ada Berg", "score": 0.9}]], [ROWS])
    assert checking.largest_error(expected, expected, 5e-4) == 0
    with pytest.raises(Unsupported, match=r"predict\.py"):
        checking.largest_error(expected, checking.Results([found], [ROWS]), 5e-4)


@pytest.mark.slow
def test_a_factory_is_saved_on_each_runtime_with_names(cli, models):
    sides = ["runtime=onnxruntime", "runtime=openvino", "dtype=bfloat16", "quantize=weight-int8 keep-float=last"]
    sides += ["runtime=torch-compile compile-backend=eager"]
    document = cli.json(f"run m.py:net {' '.join(f'--vs {side!r}' for side in sides)} --save out {QUICK}")
    Path("m.py").unlink()
    shifts = np.ones((5, 64), np.float32)
    expected = models["net"]()[0](torch.tensor(ROWS), torch.tensor(shifts))["scores"].detach().numpy()
    errors = []
    for result in document["results"]:
        (rows,) = predict(result["setup"]["saved"]["folder"], list(zip(ROWS, shifts)))
        errors.append(np.abs([row["scores"] for row in rows] - expected).max())
    assert [error < 1e-5 for error in errors] == [True, True, True, False, False, True]
    assert max(errors) < 0.03
    graph = onnx.load("out/runtime-onnxruntime/model.onnx").graph
    assert [each.name for each in (*graph.input, *graph.output)] == ["features", "shift", "scores", "hidden"]
    assert {each.type.tensor_type.shape.dim[0].dim_param for each in graph.output} == {"batch"}
    assert str(Path.cwd()).encode() not in Path("out/runtime-onnxruntime/model.onnx").read_bytes()


@pytest.mark.slow
def test_an_export_refuses_sizes_at_which_the_module_branches(cli, models):
    cli(f"run m.py:branching --runtime onnxruntime --save out {QUICK}")
    short, long = predict("out", [np.ones((3, 4))], [np.ones((7, 4))])
    assert short.shape == (1, 3, 4)
    assert "does not hold for inputs" in long


@pytest.mark.slow
def test_other_weights_than_the_measured_ones_are_not_saved(cli, models):
    document = cli.json(f"run m.py:unseeded --save out {QUICK}", status=2)
    assert "model_not_saved" in codes(document)
    assert document["results"][0]["status"] == "ok"
    assert not Path("out").exists()


@pytest.mark.slow
def test_the_reported_quality_is_that_of_the_saved_folders(cli):
    onnx_graphs.linear(Path())
    rows = np.random.default_rng(1).standard_normal((400, 32), np.float32)
    np.savez("rows.npz", x=rows, label=(labels := (rows @ onnx_graphs.WEIGHT).argmax(1)))
    np.savez("wide.npz", x=rows[:8] * 60)  # ranges this wide leave the real inputs few steps
    words = "run linear.onnx --data rows.npz --vs 'quantize=static-int8 calibration=wide.npz' --all-inputs"
    words += " --max-drop 99%"  # a side that loses more than its limit is not saved
    document = cli.json(f"{words} --save out -o kept.jsonl {QUICK}")
    folders = [each["setup"]["saved"]["folder"] for each in document["results"]]
    before, after = (predict(folder, list(rows))[0].argmax(1) for folder in folders)
    quality = of_metric(document)[0]["quality"]
    assert (quality["candidate"], quality["changed"]) == ((after == labels).mean(), (before != after).sum())
    assert quality["changed"] > 40
    assert "Quality kept" in Path(folders[1], "README.md").read_text()
    cli(f"{words} --save again -o kept.jsonl --resume {QUICK}")
    assert len(list(Path("again").glob("*/predict.py"))) == 2
