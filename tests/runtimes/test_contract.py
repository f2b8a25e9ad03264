"""One contract for every runtime, through the real command."""

import json

import pytest
from command import codes, lasting_codes, of_metric, slow_but

from infermeter.core.spec import registry

CONVERTING = ("onnxruntime", "jax", "openvino", "iree")
EFFORT = "--iterations 2 --warmup 2"
PHASES = {
    "torch": set(),
    "torch-compile": {"lower", "compile"},
    "onnxruntime": {"export", "compile", "input_transfer", "output_transfer"},
    "openvino": {"export", "compile", "input_transfer", "output_transfer"},
    "jax": {"export", "lower", "compile", "input_transfer", "output_transfer"},
    "iree": {"export", "lower", "compile", "input_transfer", "output_transfer"},
}
# Each timed worker notes what it has imported, as it is asked for its last reading.
SPY = """
import os, sys
def spy(event, arguments):
    if event == "open" and arguments[0] == "/proc/self/clear_refs":
        with open("imported.txt", "a") as file:
            print("torch" in sys.modules, file=file)
sys.addaudithook(spy)
"""


def test_every_runtime_is_under_contract():
    assert set(PHASES) == {each.name for each in registry.runtimes().values()} - {"python"}


def hold_to_contract(cli, runtime, device):
    words = f"run f.py:linear --batch 3 --threads 1 --device {device} --vs runtime={runtime} {EFFORT}"
    document = cli.json(words)
    base, result = document["results"]
    (comparison,) = of_metric(document)
    assert comparison["outputs"] == "match"
    assert not lasting_codes(comparison)
    assert not lasting_codes(result) - {"few_samples", "averaged_samples"}
    assert result["case"].items() >= {**base["case"], "runtime": runtime}.items()
    assert (result["case"]["threads"], result["case"]["dtype"]) == (1, "float32")
    assert all(result["setup"][name] == base["setup"][name] for name in ("weights_digest", "inputs_digest"))
    assert all(result["metrics"][name]["value"] > 0 for name in {"first_call", "peak_memory", *PHASES[runtime]})
    assert result["metrics"]["weight_memory"]["value"] == pytest.approx(4 * (17 * 32 + 33 * 4), rel=0.05)
    return result


@pytest.mark.parametrize("runtime", slow_but(PHASES, "torch", "onnxruntime", "jax"))
def test_a_runtime_computes_the_same_under_the_same_settings_and_caches_its_work(cli, folder, runtime):
    cold = hold_to_contract(cli, runtime, "cpu")
    if runtime == "torch":
        return
    (folder / "spy").mkdir()
    (folder / "spy" / "sitecustomize.py").write_text(SPY)
    words = f"run f.py:linear --batch 3 --threads 1 --device cpu --runtime {runtime} --iterations 1 --warmup 0"
    (warm,) = cli.json(f"{words} --env PYTHONPATH=spy")["results"]
    phase = "export" if runtime in CONVERTING else "compile"
    assert (cold["metrics"][phase]["cached"], warm["metrics"][phase]["cached"]) == (False, True)
    assert set((folder / "imported.txt").read_text().split()) == {str(runtime not in CONVERTING)}
    assert not cli.leftovers()


@pytest.mark.gpu
@pytest.mark.parametrize("runtime", ["torch", "torch-compile", "onnxruntime", "jax", "iree"])
def test_a_runtime_keeps_the_contract_on_a_gpu(cli, runtime):
    if not cli.json("doctor")["runtimes"][runtime]["available"]:
        pytest.skip(f"{runtime} is not installed")
    result = hold_to_contract(cli, runtime, "cuda")
    assert result["case"]["device"] == "cuda:0"
    assert result["metrics"]["input_transfer"]["value"] > 0
    assert result["metrics"]["whole_device_memory"]["value"] > 0


@pytest.mark.slow
def test_an_edit_to_the_module_is_not_served_from_the_cache(cli):
    document = cli.json(f"run f.py:linear --set scale=1,2 --vs runtime=onnxruntime {EFFORT}")
    assert [each["outputs"] for each in of_metric(document)] == ["match"] * 2
    assert "2 entries" in cli("cache list").stdout
    assert "Removed 2 entries" in cli("cache clear").stdout
    assert "0 entries" in cli("cache").stdout


def test_a_plain_callable_cannot_be_converted_and_the_row_says_so(cli):
    document = cli.json(f"run f.py:nap --runtime onnxruntime,openvino {EFFORT}", 3)
    assert [result["error"]["kind"] for result in document["results"]] == ["unsupported"] * 2


def test_a_native_jax_function(cli):
    document = cli.json(f"run f.py:native_jax --threads 1 --vs 'set=jitted=false runtime=jax' {EFFORT}")
    assert [(r["case"]["runtime"], r["case"]["threads"]) for r in document["results"]] == [("jax", 1)] * 2
    assert all(result["metrics"]["compile"]["value"] > 0 for result in document["results"])
    assert of_metric(document)[0]["outputs"] == "match"


RECOMPILING = """
import itertools, torch
def growing():
    sizes = itertools.count(2)
    size = torch.compiler.disable(lambda: torch.ones(next(sizes)))
    return lambda: size().sin() + 1
"""


@pytest.mark.slow
def test_recompiling_while_timed_is_a_finding(cli, folder):
    (folder / "g.py").write_text(RECOMPILING)
    words = "run g.py:growing --runtime torch-compile --iterations 1 --warmup 1 --compile-backend"
    assert "recompiled" in codes(cli.json(f"{words} eager")["results"][0])
    assert "Did you mean eager?" in cli.refusal(f"{words} eagre")


PLUG_IN = """
from infermeter.plugin import Runner
IMPORTS = ()
def start(case, program):
    return Runner(lambda: program.function() + 1)
"""


def test_another_package_can_add_a_runtime(cli, folder, monkeypatch):
    (folder / "extra-1.0.dist-info").mkdir()
    (folder / "extra-1.0.dist-info" / "METADATA").write_text("Name: extra\nVersion: 1.0\n")
    (folder / "extra-1.0.dist-info" / "entry_points.txt").write_text("[infermeter.runtimes]\nwrong = extra\n")
    (folder / "extra.py").write_text(PLUG_IN)
    monkeypatch.setenv("PYTHONPATH", str(folder))
    done = cli(f"run f.py:nap --vs runtime=wrong {EFFORT} --format json", 1)
    assert of_metric(json.loads(done.stdout))[0]["outputs"] == "differ"
