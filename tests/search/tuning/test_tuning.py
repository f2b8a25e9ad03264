"""`tune`, on factories whose speeds differ far more than any machine's noise, and on a small real model."""

import json
import shlex
import signal
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import language_models
import numpy
import onnx
import pytest
from command import wait_until

import infermeter
from infermeter.search.tuning import winner_folder
from infermeter.search.tuning.report import in_words

QUICK = "--iterations 15 --warmup 1"
HANGING = """
import os, time

def model(waits=0):
    while waits and os.path.exists("blocked"):
        time.sleep(0.1)
    return lambda: 1.0
"""
COUNTED = """
import inspect, time, numpy

def model(dtype="float32"):
    def call(x):
        time.sleep(0.02 if dtype == "float32" else 0.001)
        if any(frame.filename.endswith("judge.py") for frame in inspect.stack(0)):
            with open("answered", "a") as log:
                print(dtype, file=log)
        return x
    return call, numpy.ones((1, 2), "float32")
"""
MODELS = """
import itertools, time, numpy

def choice(way="slow"):
    if way == "broken":
        raise ValueError("no such way")
    def call():
        time.sleep({"slow": 0.02, "quick": 0.002, "wrong": 0.0}.get(way, 0.02))
        return 2.0 if way == "wrong" else 1.0
    return call

def rounding(dtype="float32", loses=False):
    def call(x):
        time.sleep(0.02 if dtype == "float32" else 0.001)
        if dtype == "float32":
            return x
        return -x if loses else x * numpy.float32(1.003)
    return call, numpy.ones((1, 2), "float32")

def rows(count):
    for x in numpy.random.default_rng(0).standard_normal((count, 2)):
        yield x.astype("float32"), int(x.argmax())

def few():
    return rows(12)

def many():
    return rows(120)

def stalling(way="slow"):
    calls = itertools.count(1)
    return lambda: time.sleep({"slow": 0.01, "steady": 0.004}.get(way) or (0.001 if next(calls) % 4 else 0.12)) or 1.0

def batched(batch=1, way="right"):
    def call(x):
        time.sleep(0.01 if way == "right" else 0.002)
        return x if way == "right" else -x
    return call, numpy.ones((batch, 2), "float32")
"""


@pytest.fixture(autouse=True)
def _models(folder):
    Path("m.py").write_text(MODELS)


def states(document):
    return {each["change"]: each["state"] for each in document["tuning"]["candidates"]}


def test_the_fastest_right_one_wins_with_the_ratio_of_a_fresh_run(cli):
    document = cli.json(words := f"tune m.py:choice --set way=slow,wrong,broken,quick --threads 1 {QUICK}")
    tuning, results = document["tuning"], {each["id"]: each for each in document["results"]}
    assert states(document) == {
        "": "right",
        "set=way=wrong": "wrong",
        "set=way=broken": "failed",
        "set=way=quick": "right",
    }
    assert tuning["change"] == "set=way=quick"
    own = [each for each in document["comparisons"] if (each["change"], each["metric"]) == ("set=way=quick", "latency")]
    assert len(own) == 2 and own[-1]["candidate"] == tuning["winner"]
    assert [own[-1][key] for key in ("ratio", "low", "high")] == [tuning[key] for key in ("ratio", "low", "high")]
    processes = [{block["process"] for block in results[each["candidate"]]["samples"]} for each in own]
    assert not processes[0] & processes[1]
    shown = cli("show .infermeter").stdout
    assert shown.startswith("Use set=way=quick: ") and "no such way" in shown
    again = cli.json(f"{words} --resume")
    assert again["tuning"] == tuning, "nothing is measured twice"


def test_it_may_answer_to_keep_what_you_have(cli):
    document = cli.json(f"tune m.py:choice --set way=quick,slow --threads 1 {QUICK}")
    tuning = document["tuning"]
    assert (tuning["change"], tuning["winner"], tuning["ratio"]) == ("", tuning["baseline"], 1)
    assert tuning["sentence"].startswith("Keep what you have")


@pytest.mark.parametrize(
    ("more", "state", "said"),
    [
        ("--data m.py:many", "right", "accuracy is kept"),
        pytest.param("--data m.py:many --set loses=true", "lost", "Keep what", marks=pytest.mark.slow),
        ("--data m.py:few", "open", "more inputs would settle it"),
        ("", "right", "match on 3 synthetic inputs"),  # its error is within float16's tolerance
    ],
)
def test_a_lossy_candidate_wins_only_if_its_quality_is_shown(cli, more, state, said):
    drop = "--max-drop 10%" * bool(more)
    document = cli.json(f"tune m.py:rounding --dtype float32,float16 --threads 1 {more} {drop} {QUICK}")
    assert states(document)["dtype=float16"] == state
    assert bool(document["tuning"]["change"]) == (state == "right")
    assert said in " ".join(cli("show .infermeter").stdout.split())


@pytest.mark.slow
@pytest.mark.parametrize(("limit", "wins"), [("", True), ("--limit p50=5ms", False)])
def test_throughput_is_sought_over_batches_within_a_limit(cli, limit, wins):
    document = cli.json(f"tune m.py:batched --goal throughput {limit} --time 0.5s", status=int(not wins))
    assert ("batch=32" in document["tuning"]["change"]) == wins


def test_ctrl_c_gives_the_best_so_far_without_a_ratio(cli):
    process = cli.start(f"tune m.py:choice --set way=slow,quick,a,b,c,d,e,f --threads 1 {QUICK} --format json")
    wait_until(lambda: "way=quick" in process.stderr.readline())
    process.send_signal(signal.SIGINT)
    tuning = json.loads(process.communicate()[0])["tuning"]
    assert (process.returncode, tuning["change"], tuning["ratio"], tuning["stopped"]) == (
        130,
        "set=way=quick",
        None,
        True,
    )
    assert not cli.leftovers()


def test_a_spent_budget_leaves_rows_that_say_so(cli):
    document = cli.json(f"tune m.py:choice --set way=slow,quick --threads 1 --budget 1ms {QUICK}")
    assert "--budget" in document["tuning"]["candidates"][-1]["reason"]
    assert not document["tuning"]["change"]


@pytest.mark.slow
def test_a_candidate_that_hangs_is_ended_with_the_budget(cli):
    Path("hang.py").write_text(HANGING)
    Path("blocked").touch()
    command = f"tune hang.py:model --set waits=0,1 --threads 1 {QUICK}"
    assert cli.json(f"{command} --budget 10s")["tuning"]["untried"] == ["set=waits=1"]
    Path("blocked").unlink()
    assert not cli.json(f"{command} --resume")["tuning"].get("untried")


def test_the_baseline_answers_each_real_input_once_for_all_candidates(cli):
    Path("counted.py").write_text(COUNTED)
    options = f"--dtype float32,float16 --data m.py:few --max-drop 50% --threads 1 {QUICK}"
    assert cli.json(f"tune counted.py:model {options}")["tuning"]["change"] == "dtype=float16"
    # The candidate is judged and then confirmed, each time on all 12 inputs.
    answers = Path("answered").read_text().split()
    assert answers.count("float16") >= 24 > answers.count("float32") >= 12


def test_a_dry_run_lists_what_applies_and_leaves_fixed_options_alone(cli):
    def changes(words):
        listed = cli.json(f"tune f.py:linear --dry-run {words}")
        return {each["change"]: each["reason"] for each in (*listed["candidates"], *listed["settings"])}

    every, fixed = changes("--save out"), changes("--runtime onnxruntime --threads 1")
    assert every["runtime=onnxruntime quantize=dynamic-int8"] is None
    assert every["runtime=jax"] == "--save cannot write it"
    assert list(fixed) == ["quantize=dynamic-int8"]
    assert not Path(".infermeter").exists()


def test_refusals(cli):
    assert "Add --data" in cli.refusal("tune m.py:choice --max-drop 1%")
    assert "changes what is computed" in cli.refusal("tune m.py:batched --batch 8,1")
    assert "no such way" in cli.refusal("tune m.py:choice --set way=broken")
    with pytest.raises(infermeter.UsageError, match="takes no --rate"):
        infermeter.tune("m.py:choice", rate=5)


def test_changes_in_words():
    assert in_words("runtime=onnxruntime quantize=dynamic-int8") == "ONNX Runtime with dynamic int8"
    assert in_words("quantize=weight-int4 keep-float=a|b threads=1") == "int4 weights, 2 layers in float and 1 thread"


def by_hand(folder, inputs):
    script = f"import sys; sys.modules['infermeter'] = None; from predict import load; print(len(load()({inputs})))"
    return int(subprocess.run([sys.executable, "-c", script], cwd=folder, check=True, capture_output=True).stdout)


@pytest.mark.slow
def test_a_live_module_is_tuned_and_handed_over():
    import torch

    model = torch.nn.Sequential(*[torch.nn.Linear(16, 16) for _ in range(30)])
    report = infermeter.tune(
        model, inputs=torch.randn(1, 16), runtime=["torch", "onnxruntime"], save="out", time="0.3s"
    )
    assert report.tuning.change.startswith("runtime=onnxruntime")
    assert by_hand("out", "[[0.0] * 16] * 3") == 3


@pytest.mark.slow
@pytest.mark.parametrize(
    "more", ["--runtime torch", "--runtime onnxruntime", "--runtime onnxruntime --quantize weight-int8"]
)
def test_a_language_model_is_tuned_on_generating_and_its_gate_runs(cli, more):
    model = language_models.save_with_tokenizer(Path("model").absolute())
    document = cli.json(f"tune {model} {more} --prompt-tokens 8 --new-tokens 4 --save out {QUICK}")
    assert all("decode_step" in each["metrics"] for each in document["results"] if each["status"] == "ok")
    assert by_hand("out", "['one two', 'three']") == 2
    readme = Path("out/README.md").read_text()
    assert "for an input, preparing included" in readme
    assert shlex.split(readme.strip().splitlines()[-1])[:3] == ["infermeter", "generate", str(model)]


@pytest.mark.slow
@pytest.mark.parametrize(
    "more",
    [
        "--runtime onnxruntime --fusions transformer --instances 2",
        "--runtime onnxruntime --quantize weight-int4",
        "--runtime openvino --quantize static-int8",
        "--runtime openvino --streams 2 --threads 2",
    ],
)
def test_the_options_that_it_tries_can_be_saved(cli, more):
    model = language_models.save_with_tokenizer(Path("model").absolute())
    Path("texts.txt").write_text("".join("one two " * count + "\n" for count in range(1, 25)))
    (result,) = cli.json(f"run {model} --data texts.txt --batch 4 {more} --save out --iterations 8 --warmup 1")[
        "results"
    ]
    assert result["setup"]["saved"]["inputs"]
    assert by_hand("out", "['one two'] * 9") == 9


@pytest.mark.slow
def test_a_wrong_candidate_is_wrong_at_every_batch(cli):
    words = "m.py:batched --set way=right,wrong --batch 1,8 --goal throughput --instances 1 --threads 1 --time 0.3s"
    tuning = cli.json(f"tune {words}")["tuning"]
    assert tuning["change"] == "batch=8" and "not known to be correct" in tuning["sentence"]


@pytest.mark.slow
def test_a_leader_that_stalls_gives_way_to_the_next(cli):
    document = cli.json("tune m.py:stalling --set way=slow,steady,uneven --iterations 80 --warmup 1 --threads 1")
    assert (document["tuning"]["change"], states(document)["set=way=uneven"]) == ("set=way=steady", "stalls")


def test_a_baseline_over_the_limit_is_not_kept(cli):
    assert cli(f"tune m.py:choice --limit p95=1ms --threads 1 {QUICK}", status=1).stdout.startswith("Nothing that is")


@pytest.mark.slow
def test_the_layer_that_spoils_a_quantised_candidate_is_kept_in_float(cli):
    chance, width, helper = numpy.random.default_rng(0), 768, onnx.helper
    shapes = {**dict.fromkeys("abcdef", width), "head": 4}
    weights = {name: chance.standard_normal((width, size), "float32") / width**0.5 for name, size in shapes.items()}
    weights["b"][:, 0], weights["c"][0] = 0, 1  # large weights on a feature that is always 0
    flow = ["x", *(f"after {name}" for name in "abcdef"), "y"]
    graph = helper.make_graph(
        [helper.make_node("MatMul", [flow[at], n], [flow[at + 1]], f"/{n}/MatMul") for at, n in enumerate(weights)],
        "chain",
        [helper.make_tensor_value_info("x", onnx.TensorProto.FLOAT, ["N", width])],
        [helper.make_tensor_value_info("y", onnx.TensorProto.FLOAT, ["N", 4])],
        [onnx.numpy_helper.from_array(each, name) for name, each in weights.items()],
    )
    onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=9), "chain.onnx")
    numpy.savez("rows.npz", x=chance.standard_normal((600, width), "float32"))
    # Quantising every layer loses about 8% with 8-bit weights, and twice that on a processor that needs 7-bit ones.
    words = "--runtime onnxruntime --data rows.npz --max-drop 7% --iterations 100 --warmup 5 --threads 1"
    found = states(cli.json(f"tune chain.onnx {words}"))
    assert found["quantize=dynamic-int8"] == "lost"
    (repaired,) = (change for change, state in found.items() if "keep-float=" in change and state == "right")
    assert "c" in repaired.partition("keep-float=")[2].split("|")


@pytest.mark.parametrize(
    ("goal", "generates", "metric"),
    [("memory", False, "peak_device_memory"), ("throughput", True, "mean_latency")],
)
def test_the_saved_gate_is_on_the_metric_that_chose_the_winner(goal, generates, metric):
    space = SimpleNamespace(situation=SimpleNamespace(goal=goal, generates=generates), live_names=())
    assert winner_folder._gate_words(space, metric) == ["--fail-if-worse", f"{metric}=0%"]
