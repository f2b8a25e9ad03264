"""Files of torch's, repositories of ONNX files, and two forms of one model."""

from pathlib import Path
from types import SimpleNamespace

import numpy
import onnx_graphs
import pytest
import torch
from command import QUICK, of_metric

from infermeter.core.building.same_inputs import with_inputs_from
from infermeter.core.exchange.tensors import write_tensors
from infermeter.core.planning.plan import make_plan
from infermeter.core.running.file_options import with_options_from_files
from infermeter.errors import UsageError
from infermeter.sources import torch_file
from infermeter.sources.onnx import repository as onnx_repository
from infermeter.sources.program import Program
from infermeter.workloads.call import worker as call
from infermeter.workloads.interface import Job


def case_of(model, **options):
    return with_options_from_files(make_plan(model, options, []), ()).groups[0].cases[0]


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    folder = tmp_path_factory.mktemp("saved")
    model, example = torch.nn.Sequential(torch.nn.Linear(8, 4), torch.nn.Dropout()), (torch.randn(2, 8),)
    torch.jit.save(torch.jit.script(model), folder / "script.pt")
    torch.save(model.state_dict(), folder / "weights.pt")
    torch.export.save(
        torch.export.export(model.eval(), example, dynamic_shapes=({0: torch.export.Dim.AUTO},)), folder / "m.pt2"
    )
    return folder, model


def called(path, **options):
    case = case_of(str(path), threads=torch.get_num_threads(), **options)
    torch_file.check(case)
    prepared = call.prepare(Job("torch_file", case, 1, "cache", "staging", 60, None, False, print), None, False)
    with prepared.runner.context():
        return prepared.runner.call(), prepared.inputs[0]


@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")
@pytest.mark.parametrize(
    ("file", "options", "rows"),
    [("m.pt2", {}, 2), ("m.pt2", {"input": "1x8", "batch": 5}, 5), ("script.pt", {"input": "3x8"}, 3)],
)
def test_a_saved_graph_computes_what_its_module_does(saved, file, options, rows):
    output, inputs = called(saved[0] / file, **options)
    assert len(output) == rows and torch.allclose(output, saved[1](*inputs))
    assert called(saved[0] / file, dtype="bfloat16", **options)[0].dtype == torch.bfloat16


@pytest.mark.parametrize(
    ("file", "options", "told"),
    [
        ("weights.pt", {}, "package.module:Class --checkpoint weights.pt"),
        ("script.pt", {}, "--input 1x3x224x224"),
        ("script.pt", {"input": "1x8", "runtime": "onnxruntime"}, "give a .pt2 file"),
        ("m.pt2", {"batch": 4}, "first size of each --input"),
        ("m.pt2", {"train_mode": True}, "cannot change"),
        ("absent.pt2", {}, "There is no file"),
    ],
)
def test_what_a_saved_graph_cannot_do_is_refused(saved, file, options, told):
    with pytest.raises(UsageError, match=told):
        called(saved[0] / file, **options)


REPOSITORIES = {
    "a/export": ["config.json", "tokenizer.json", "onnx/model.onnx", "onnx/model.onnx_data", "onnx/model_q4.onnx"],
    "a/voices": ["en/amy/low.onnx", "en/amy/low.onnx.json", "en/joe/low.onnx", "en/joe/high.onnx"],
    "a/both": ["config.json", "model.safetensors", "onnx/model.onnx"],
}


@pytest.fixture
def fetched(tmp_path, monkeypatch):
    """The files that are asked of a Hub that has `REPOSITORIES`."""
    names = []

    def download(model, name, revision):
        names.append(name)
        root = tmp_path / f"models--{model.replace('/', '--')}"
        for path, text in ((root / "refs" / "main", "abc"), (root / "snapshots" / "abc" / name, "")):
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(text)
        return path

    def info(model, **_):
        return SimpleNamespace(siblings=[SimpleNamespace(rfilename=name) for name in REPOSITORIES[model]])

    monkeypatch.setenv("HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setattr(
        onnx_repository, "_hub_client", lambda: SimpleNamespace(model_info=info, hf_hub_download=download)
    )
    yield names
    onnx_repository._files_on_hub.cache_clear()
    onnx_repository._fetch_file.cache_clear()


def test_a_repository_without_torch_weights_runs_as_its_usual_file(fetched, monkeypatch):
    case = case_of("a/export")
    assert (case.file, case.runtime) == ("onnx/model.onnx", "onnxruntime")
    assert onnx_repository.as_local(case).model.endswith("abc/onnx/model.onnx")
    assert fetched == ["config.json", "onnx/model.onnx_data", "tokenizer.json", "onnx/model.onnx"]
    assert case_of("a/both").file is None and case_of("a/export", random_weights=True).file is None
    monkeypatch.delitem(REPOSITORIES, "a/export")  # the cache is enough from now on
    onnx_repository._files_on_hub.cache_clear()
    assert case_of("a/export") == case


def test_a_file_is_chosen_by_the_end_of_its_path(fetched):
    assert onnx_repository.as_local(case_of("a/voices", file="high")).model.endswith("en/joe/high.onnx")
    for file, told in ((None, "Choose one with --file: en/amy"), ("low", "several files"), ("hihg", "mean high.onnx")):
        with pytest.raises(UsageError, match=told):
            onnx_repository.as_local(case_of("a/voices", file=file))


def test_the_baselines_inputs_are_paired_by_name_or_in_order(tmp_path):
    write_tensors(path := tmp_path / "inputs", {"ids": numpy.full((1, 2), 7)})
    named = with_inputs_from(path, Program(print, kwargs={"mask": numpy.ones(2), "ids": numpy.ones((1, 2), "int32")}))
    assert named.kwargs["ids"].dtype == "int32" and named.kwargs["ids"].tolist() == [[7, 7]]
    assert with_inputs_from(path, Program(print, (torch.ones(1, 2).long(),))).args[0].tolist() == [[7, 7]]
    assert with_inputs_from(path, Program(print, (torch.ones(1, 3).long(),))).facts == {"same_inputs": False}


@pytest.mark.slow
def test_two_forms_of_one_model_are_checked_on_the_same_inputs(cli):
    Path("repository").mkdir()
    onnx_graphs.unary(Path("repository"), [1, 16], "Relu")
    Path("m.py").write_text("def relu(x):\n    return x.clip(0), x\ndef other(x):\n    return abs(x)")
    sides = "--vs model=repository --vs model=m.py:other"
    document = cli.json(f"run m.py:relu --input 1x16 {sides} --same-model {QUICK}", status=1)
    assert [each["outputs"] for each in of_metric(document)] == ["match", "differ"]
