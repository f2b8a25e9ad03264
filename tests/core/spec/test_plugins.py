"""A runtime with an option, a metric and a workload each take one file and one line of registration."""

import json
from pathlib import Path

import language_models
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
ENGINE = """
import queue, threading, time
from infermeter.plugin import Engine, Option, Runtime

RUNTIME = Runtime("threaded", __name__, decoder=__name__, options={"flaw": Option("text", "Go wrong so.", "NAME")})

def start(case, program):
    import torch

    def produce(outbox):
        text = program.kwargs["input_ids"]
        time.sleep(0.03)
        for _ in range(case.new_tokens - (case.flaw == "short")):
            time.sleep(0.01)
            with torch.no_grad():
                logits = program.function(input_ids=text).logits[:, -1]
            tokens = logits.argmin(-1) if case.flaw == "wrong" else logits.argmax(-1)
            outbox.put(tokens.tolist())
            text = torch.cat([text, tokens[:, None]], 1)
        outbox.put(None)

    def generate(greedy):
        outbox = queue.Queue()
        threading.Thread(target=produce, args=(outbox,), daemon=True).start()
        positions = iter(outbox.get, None)
        return list(positions) if case.flaw == "unstreamed" else positions

    return Engine(generate)
"""
POINTS = """
[project.entry-points."infermeter.runtimes"]
padded = "padded:RUNTIME"
threaded = "threaded:RUNTIME"
broken = "nowhere:RUNTIME"
[project.entry-points."infermeter.workloads"]
twice = "twice:WORKLOAD"
"""


def example_under(heading):
    """Return the first block of Python under a heading of the guide to plug-ins."""
    section = (ROOT / "docs" / "extending.md").read_text().split(f"## {heading}\n")[1]
    return section.split("```python\n")[1].split("```")[0]


@pytest.fixture
def plugged(cli, folder, monkeypatch):
    (project := folder.parent / "project").mkdir()
    files = {
        "padded.py": RUNTIME,
        "threaded.py": ENGINE,
        "twice.py": example_under("A workload"),
        "pyproject.toml": POINTS,
    }
    for name, text in files.items():
        (project / name).write_text(text)
    install(project, folder, monkeypatch)
    return cli


@pytest.mark.slow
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


@pytest.mark.slow
def test_a_workload_gets_sweeps_verdicts_and_a_column(plugged):
    document = plugged.json(f"run f.py:nap --twice --set answer=1,2 --vs set=ms=9 {QUICK} -o out.jsonl")
    assert [each["verdict"] for each in of_metric(document, "second_call")] == ["slower"] * 2
    assert "second call" in plugged("show out.jsonl --details").stdout


@pytest.mark.slow
def test_an_engine_with_its_own_thread_is_timed_and_judged_by_its_tokens(plugged, folder):
    model = language_models.save_with_tokenizer(folder / "llama")
    sides = "--vs runtime=threaded --vs 'runtime=threaded flaw=wrong' --vs 'runtime=threaded flaw=short'"
    plugged(f"generate {model} --batch 2 --prompt-tokens 5 --new-tokens 4 {sides} {ONCE} -o out.jsonl", 3)
    document = json.loads(plugged("show out.jsonl --format json").stdout)
    _, engine, _, short = document["results"]
    right, wrong = of_metric(document)
    assert (right["correct"], wrong["correct"]) == ("yes", "no")
    assert right["output_check"]["message"].startswith("all 8 greedy tokens are the same")
    assert "stopped after 3 of 4 new tokens" in short["error"]["message"]

    metrics = engine["metrics"]
    value = {name: metric["value"] for name, metric in metrics.items()}
    assert value["ttft"] >= 0.04 and value["latency"] >= 0.07
    assert value["latency"] == pytest.approx(value["ttft"] + 3 * value["decode_step"])
    assert value["decode_throughput"] == pytest.approx(2 / value["decode_step"])
    for name in ("prefill", "prefill_throughput", "sampling", "cache_memory"):
        assert value[name] is None and "engine" in metrics[name]["reason"]


@pytest.mark.slow
def test_an_engine_that_does_not_stream_gets_no_verdict_on_its_steps(plugged, folder):
    model = language_models.save_with_tokenizer(folder / "llama")
    words = f"generate {model} --prompt-tokens 5 --new-tokens 24 --runtime threaded --vs flaw=unstreamed {ONCE}"
    plugged(f"{words} -o out.jsonl")
    shown = plugged("show out.jsonl").stdout
    assert "handed over all its tokens at once" in " ".join(shown.split())
    document = json.loads(plugged("show out.jsonl --format json").stdout)
    streamed, unstreamed = (result["metrics"] for result in document["results"])
    assert streamed["decode_step"]["value"] > 0.001
    assert unstreamed["decode_step"]["value"] is unstreamed["decode_throughput"]["value"] is None
    assert unstreamed["ttft"]["value"] == unstreamed["latency"]["value"]
    assert of_metric(document)[0]["correct"] == "yes" and not of_metric(document, "decode_step")


@pytest.mark.slow
def test_an_engine_refuses_real_inputs(plugged, folder):
    model = language_models.save_with_tokenizer(folder / "llama")
    Path("texts.txt").write_text("the sun and the moon\nred road to the sea\n")
    (result,) = plugged.json(f"generate {model} --runtime threaded --data texts.txt --new-tokens 2 {ONCE}", 3)[
        "results"
    ]
    assert result["error"]["kind"] == "unsupported" and "Leave --data out" in result["error"]["message"]


@pytest.mark.slow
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
