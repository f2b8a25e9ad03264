"""Classes, functions and methods of a project that was not written for us."""

import argparse
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from command import QUICK, of_metric
from safetensors.torch import save_file

from infermeter.cli.options import api_options
from infermeter.core.planning.plan import make_plan
from infermeter.errors import UsageError
from infermeter.sources import checkpoint, factory, importing
from infermeter.workloads.call import worker as call
from infermeter.workloads.interface import Job

PROJECT = {
    "unet/__init__.py": "from .model import UNet",
    "unet/parts.py": "import torch\nWIDTH = 4",
    "unet/model.py": """
import functools, torch
from .parts import WIDTH

class UNet(torch.nn.Module):
    def __init__(self, n_classes, dtype=None, **options):
        super().__init__()
        assert dtype is None and not options
        self.out = torch.nn.Conv2d(3, n_classes, 1)
    def forward(self, x):
        return self.out(x)

class GPT(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.config, self.table = None, torch.nn.Embedding(7, WIDTH)
    def forward(self, ids, mask=None):
        return self.table(ids), mask
    def generate(self, ids, count):
        return self.training, torch.is_inference_mode_enabled(), self.table(ids).dtype, count
    def train_step(self):
        return torch.is_inference_mode_enabled()

def small(n_classes=5): return UNet(n_classes)
def scaled(x, by=1): return x * by
def bound(): return GPT().generate, (torch.ones(1, 2).long(), 3)
def partly(): return functools.partial(GPT().generate, count=3), torch.ones(1, 2).long()
def training(): return GPT().train_step
net = UNet(6)
""",
    "tools/bench.py": "from unet.parts import WIDTH\ndef f():\n    return lambda: WIDTH",
    "loose/part.py": "N = 3",
    "loose/top.py": "from .part import N\ndef f():\n    return lambda: N",
}


@pytest.fixture
def project(folder, monkeypatch):
    for name, text in PROJECT.items():
        Path(name).parent.mkdir(exist_ok=True)
        Path(name).write_text(text)
    subprocess.run(["git", "init", "-q"], check=True)
    monkeypatch.setattr(sys, "path", list(sys.path))
    yield folder
    importing._modules_by_file.clear()
    for name in [name for name in sys.modules if name.partition(".")[0] in ("unet", "loose", "bench")]:
        del sys.modules[name]


def first_call(model, **options):
    """The output, and the case as it was used."""
    (case,) = make_plan(model, {"threads": torch.get_num_threads(), **options}, []).groups[0].cases
    factory.check(case)
    prepared = call.prepare(Job("factory", case, 1, "cache", "staging", 60, None, False, print), None, False)
    with prepared.runner.context():
        return prepared.runner.call(), {**prepared.setup.facts, **prepared.setup.used}


@pytest.mark.parametrize(
    ("model", "options", "shape"),
    [
        ("unet.model:UNet", {"set": "n_classes=2"}, (1, 2, 8, 8)),
        ("unet:UNet", {"set": "n_classes=2", "batch": 3}, (3, 2, 8, 8)),
        ("unet/model.py:UNet", {"set": "n_classes=2"}, (1, 2, 8, 8)),
        ("unet.model:small", {}, (1, 5, 8, 8)),
        ("unet.model:net", {}, (1, 6, 8, 8)),
        ("unet.model:scaled", {"set": "by=2"}, (1, 3, 8, 8)),
        ("torch.nn:Linear", {"set": ["in_features=8", "out_features=4"]}, (1, 3, 8, 4)),
        ("torch:matmul", {"input": "2x3+3x5"}, (2, 5)),
    ],
)
def test_a_target_needs_no_factory(project, model, options, shape):
    output, used = first_call(model, **{"input": "1x3x8x8", "dtype": "bfloat16", **options})
    assert (output.shape, output.dtype, used["dtype"]) == (shape, torch.bfloat16, "bfloat16")
    assert used.get("batch") == (None if model == "torch:matmul" else shape[0])


def test_whole_numbers_are_valid_and_seeded(project):
    ((first, mask), _), ((second, _), _) = (
        first_call("unet.model:GPT", input="2x50:long mask=2x50:bool") for _ in "ab"
    )
    assert torch.equal(first, second) and mask.all() and len(first[0].unique(dim=0)) == 7


@pytest.mark.parametrize(
    ("model", "options"),
    [
        ("unet.model:GPT", {"method": "generate", "input": "1x2:int64", "call_arg": "count=3"}),
        ("unet.model:GPT.generate", {"input": "1x2:int64", "call_arg": "count=3"}),
        ("unet.model:bound", {}),
        ("unet.model:partly", {}),
    ],
)
def test_a_method_is_treated_like_its_module(project, model, options):
    output, used = first_call(model, dtype="bfloat16", **options)
    assert (output, used["method"]) == ((False, True, torch.bfloat16, 3), "generate")


def test_a_method_that_trains_keeps_its_gradients(project):
    assert first_call("unet.model:training")[0] is False


@pytest.mark.parametrize(("model", "value"), [("tools/bench.py:f", 4), ("loose/top.py:f", 3), ("loose.top:f", 3)])
def test_imports_work_as_in_the_project(project, monkeypatch, model, value):
    if ".py" in model:
        monkeypatch.chdir(project.parent)
    assert first_call(f"work/{model}" if ".py" in model else model)[0] == value


@pytest.mark.parametrize(
    ("model", "options", "told"),
    [
        ("unet.model:small", {}, "UNet needs a value for x. For a tensor add --input"),
        ("unet.model:small", {"input": "1x3+1x3"}, "does not take these inputs"),
        ("unet.model:UNet", {"input": "1x3"}, "--set n_classes=VALUE"),
        ("unet.model:smal", {}, "Did you mean small"),
        ("unet.modle:UNet", {}, "There is no module unet.modle"),
        ("unet.model:net", {"set": "a=1"}, "made already"),
        ("unet.model:GPT", {"method": "generat"}, "Did you mean generate"),
        ("unet.model:GPT.generate", {"input": "1x2:int64"}, "--call-arg count=VALUE"),
        ("unet.model:small", {"input": "1,3,8,8"}, "as in 1x3x8x8"),
        ("unet.model:small", {"input": "1x3:string"}, "of one of the types"),
        ("unet.model:small", {"input": "1x3", "seq": 4}, "takes no --seq"),
        ("unet.model:small", {"checkpoint": "absent.pt"}, "no file absent.pt"),
    ],
)
def test_a_mistake_is_told_with_its_remedy(project, model, options, told):
    with pytest.raises(UsageError, match=told):
        first_call(model, **options)


def test_a_repeated_input_is_another_argument_and_a_comma_sweeps():
    plan = make_plan("a.b:C", api_options({"input": ["1x2,1x3", "m=4:long"]}), [])
    assert [group.cases[0].input for group in plan.groups] == ["1x2+m=4:int64", "1x3+m=4:int64"]


def tied():
    model = torch.nn.Sequential(torch.nn.Embedding(3, 3), torch.nn.Linear(3, 3))
    model[1].weight = model[0].weight
    return model


@pytest.mark.parametrize(
    "stored",
    [
        lambda state: {**state, "mask_values": [0, 1]},
        lambda state: {"epoch": 3, "loss": torch.ones(1), "model": state, "ema": dict.fromkeys(state, torch.ones(1))},
        lambda state: {f"module._orig_mod.{name}": each for name, each in state.items()},
        lambda state: {"state_dict": {"metric.total": torch.ones(1), **{f"net.{n}": v for n, v in state.items()}}},
        None,
    ],
)
def test_a_checkpoint_is_found_in_its_usual_forms(tmp_path, stored):
    trained, model, file = tied(), tied(), tmp_path / ("w.pth" if stored else "w.safetensors")
    state = trained.state_dict()
    torch.save(stored(state), file) if stored else save_file({n: v for n, v in state.items() if n != "1.weight"}, file)
    checkpoint.load_into(model, str(file))
    assert all(map(torch.equal, model.parameters(), trained.parameters()))


@pytest.mark.parametrize(
    ("stored", "told"),
    [
        (lambda state: {"0.weight": state["0.weight"]}, "it lacks 1.bias"),
        (lambda state: {**state, "2.bias": torch.ones(1)}, "the model lacks 2.bias"),
        (lambda state: {**state, "1.bias": torch.ones(1)}, r"its 1.bias is \[1\], and the model's \[3\]"),
        (lambda state: {"model": state, "args": argparse.Namespace()}, "holds a argparse.Namespace"),
        (lambda state: [1], "holds no tensors"),
    ],
)
def test_a_checkpoint_of_anything_else_is_refused(tmp_path, stored, told):
    torch.save(stored(tied().state_dict()), tmp_path / "w.pt")
    with pytest.raises(UsageError, match=told):
        checkpoint.load_into(tied(), str(tmp_path / "w.pt"))


@pytest.mark.slow
def test_each_revision_imports_its_own_package(project, cli):
    Path("ops").mkdir()
    Path("ops/__init__.py").write_text("")
    Path("ops/scale.py").write_text("from .factor import N\ndef f(x):\n    return x * N")
    Path("ops/factor.py").write_text("N = 1")
    subprocess.run("git add . && git -c user.name=a -c user.email=a@b commit -qm a", shell=True, check=True)
    Path("ops/factor.py").write_text("N = 22")
    for model in ("ops.scale:f", "scale.py:f"):
        document = cli.json(f"run {model} --input 4x4 --git HEAD --vs git=. {QUICK}", status=1, cwd="ops")
        assert of_metric(document)[0]["outputs"] == "differ"


def test_a_failed_import_shows_its_cause(cli):
    """The second import of a framework, which was tried ahead, meets only the remains of the first."""
    Path("scipy").mkdir()
    Path("scipy/state.py").write_text("tries = []")
    Path("scipy/__init__.py").write_text(
        "from scipy.state import tries\nassert not tries, 'registered twice'\ntries.append(1)\n"
        "try:\n    raise OSError('libreal.so is missing')\n"
        "except OSError as e:\n    raise ImportError('a guess') from e"
    )
    Path("m.py").write_text("import scipy\ndef f(): pass")
    error = cli.json("run m.py:f", status=3)["results"][0]["error"]
    assert error["message"] == "OSError: libreal.so is missing (which led to ImportError: a guess)"


def test_generate_on_another_module_says_what_to_do(project):
    from infermeter.sources.program import Loaded, Program
    from infermeter.workloads.generate.worker.prompts import model_of

    with pytest.raises(UsageError, match="infermeter run with --method generate --input"):
        model_of(Loaded(Program(importing.module_named("unet.model").GPT())))
