"""A runtime with an option, a metric and a workload each take one file and one line of registration."""

from pathlib import Path

import pytest
import tiny_models
from command import QUICK, install, of_metric

ROOT = Path(__file__).parents[3]
ONCE = "--iterations 1 --warmup 0"
RUNTIME = """
import time
from infermeter.plugin import MetricKind, Option, Runner, Runtime, Setup

RUNTIME = Runtime(
    "padded", __name__, options={"pad_ms": Option("count", "Wait this long.", "N")},
    metrics={"scratch": MetricKind("B", "scratch space", compared=True, column=True)},
)

def start(case, program):
    call, pad = program.bound(), case.pad_ms or 1
    clashing = {"batch": 99, "seed": 7, "cache": "warm", "runtime": "other", "threads": 5}
    return Runner(lambda: time.sleep(pad / 1e3) or call(), Setup(clashing, readings={"scratch": 1000 * pad}))
"""
WORKLOAD = """
from dataclasses import replace
from time import perf_counter
from infermeter.plugin import MetricKind, Option, Sampler, Samples, Workload
from infermeter.workloads.call import worker as plain_call

WORKLOAD = Workload(
    "twice", __name__, chosen_by="twice", like="call", options={"twice": Option("flag", "Call twice.")},
    metrics={"second_call": MetricKind("s", "second call", compared=True, column=True)},
)

class Twice(Sampler):
    def sample(self, calls, wanted):
        marks = [perf_counter(), *(calls.runner.call() and perf_counter() for _ in range(2))]
        return Samples([marks[2] - marks[0]], {"second_call": [[marks[2] - marks[1]]]})

check, convert = plain_call.check, plain_call.convert

def prepare(job, conversion, fingerprint):
    return replace(plain_call.prepare(job, conversion, fingerprint), sampler=Twice())
"""
POINTS = """
[project.entry-points."infermeter.runtimes"]
padded = "padded:RUNTIME"
broken = "nowhere:RUNTIME"
[project.entry-points."infermeter.workloads"]
twice = "twice:WORKLOAD"
"""


@pytest.fixture
def plugged(cli, folder, monkeypatch):
    (project := folder.parent / "project").mkdir()
    for name, text in {"padded.py": RUNTIME, "twice.py": WORKLOAD, "pyproject.toml": POINTS}.items():
        (project / name).write_text(text)
    install(project, folder, monkeypatch)
    return cli


def test_a_runtime_brings_an_option_and_a_metric_and_cannot_overwrite_the_case(plugged):
    assert "padded: Wait this long." in plugged("run --help").stdout
    document = plugged.json(f"run f.py:nap --runtime padded --pad-ms 1 --vs pad-ms=20 {QUICK} -o out.jsonl")
    assert [(of_metric(document, name)[0]["verdict"]) for name in ("latency", "scratch")] == ["slower", "larger"]
    case, setup = (document["results"][1][part] for part in ("case", "setup"))
    assert (case["pad_ms"], case["runtime"], case["seed"], case["threads"]) == (20, "padded", 0, 5)
    assert not {"batch", "cache"} & case.keys()
    assert (setup["batch"], setup["cache"]) == (99, "warm")
    assert all(text in plugged("show out.jsonl --details").stdout for text in ("Scratch space: 20", "20.0 kB"))
    assert "is an option of padded" in plugged.refusal("run f.py:nap --pad-ms 1")
    assert "plug-in broken cannot be used" in plugged.refusal("run f.py:nap --runtime broken")


def test_a_workload_gets_sweeps_verdicts_and_a_column(plugged):
    document = plugged.json(f"run f.py:nap --twice --set answer=1,2 --vs set=ms=9 {QUICK} -o out.jsonl")
    assert [each["verdict"] for each in of_metric(document, "second_call")] == ["slower"] * 2
    assert "second call" in plugged("show out.jsonl --details").stdout


def test_the_example_brings_an_option_and_a_decoder(cli, folder, monkeypatch):
    install(ROOT / "examples" / "plugin", folder, monkeypatch)
    document = cli.json(f"run {ROOT}/examples/bench.py:classifier --runtime torchscript --vs freeze {ONCE}")
    plain, frozen = (each["metrics"]["graph_nodes"]["value"] for each in document["results"])
    assert (frozen < plain, of_metric(document)[0]["outputs"]) == (True, "match")
    model = tiny_models.save("gpt2", folder / "gpt2")
    words = f"generate {model} --random-weights --prompt-tokens 5 --new-tokens 4 --vs runtime=torchscript {ONCE}"
    assert of_metric(cli.json(words))[0]["output_check"]["message"].startswith("all 4 greedy tokens are the same")


@pytest.mark.slow
def test_a_runtime_without_an_export_has_layers(cli, folder, monkeypatch):
    install(ROOT / "tests" / "released" / "plugin", folder, monkeypatch)
    whole, *rows = cli.json(f"layers {ROOT}/examples/bench.py:classifier --runtime torchscript {ONCE}")["results"]
    assert whole["case"]["runtime"] == "torchscript"
    assert {row["setup"]["method"] for row in rows if row["status"] == "ok"} == {"alone"}
