"""Time to an answer, its error and its memory, beside optimum-benchmark 0.6.0 and a bare loop.

OPTIMUM_BENCHMARK_PYTHON=.venv/peer/bin/python python benchmarks/peers.py [BENCHMARK...]
"""

import json
import os
import statistics
import sys
import tempfile
from pathlib import Path

from side_by_side import HERE, INFERMETER, SUBJECTS, main, measured, share, timed, weighed

MODEL, TASK = "FacebookAI/roberta-base", "text-classification"
OURS = ("run", MODEL, "--task", TASK, "--seq", "16", "--random-weights")
# Its defaults, with memory on as ours is, and energy off.
CONFIG = f"""
defaults: [benchmark, {{scenario: inference}}, {{launcher: process}}, {{backend: pytorch}}, _self_]
name: peer
backend: {{device: cpu, no_weights: true, model: {MODEL}, task: {TASK}, library: transformers, model_type: roberta}}
scenario: {{memory: true, latency: true, energy: false, input_shapes: {{batch_size: 1, sequence_length: 16}}}}
hydra: {{job: {{chdir: true}}}}
"""


def theirs(batches):
    program = Path(os.environ["OPTIMUM_BENCHMARK_PYTHON"]).absolute().with_name("optimum-benchmark")
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "peer.yaml").write_text(CONFIG)
        words = ("--config-dir", folder, "--config-name", "peer", "-m", f"scenario.input_shapes.batch_size={batches}")
        seconds, peak, _ = weighed(program, *words, folder=folder)
        report = json.loads(min(Path(folder).rglob("benchmark_report.json")).read_text())
    return seconds, report["forward"]["latency"]["p50"], peak


def ours(batches):
    with tempfile.TemporaryDirectory() as folder:
        seconds, peak, out = weighed(INFERMETER, *OURS, "--batch", batches, "--format", "json", folder=folder)
    return seconds, json.loads(out)["results"][0]["metrics"]["latency"]["value"], peak


def bare(batches):
    seconds, peak, out = weighed(sys.executable, HERE / "bare.py")
    return seconds, float(out), peak


def one_case():
    runs = {"infermeter": [], "optimum-benchmark": [], "a bare loop": []}
    for _ in range(3):
        for found, measure in zip(runs.values(), (ours, theirs, bare)):
            found.append(measure("1"))
    for name, found in runs.items():
        seconds, latencies, peaks = zip(*found)
        shown = ", ".join(f"{each * 1e3:.0f}" for each in latencies)
        yield name, f"{statistics.median(seconds):.1f} s | {shown} ms | {max(peaks) / 1e6:.0f} MB"


def batch_sweep():
    first, second = (measure("1,2,3,4,6,8")[0] for measure in (ours, theirs))
    yield "Six batches: infermeter, optimum-benchmark", f"{first:.0f} s, {second:.0f} s: {first / second:.2f}"


def plain_factory():
    with tempfile.TemporaryDirectory() as folder:
        extra = []
        for _ in range(7):
            seconds, out = timed(INFERMETER, "run", f"{SUBJECTS}:known_length", "--format", "json", folder=folder)
            timed_blocks = (each for each in json.loads(out)["results"][0]["samples"] if each["phase"] == "timed")
            extra.append(seconds - sum(sum(each["values"]) * each["calls"] for each in timed_blocks))
    yield "A factory without a framework: wall time less sampling", f"{statistics.median(extra):.2f} s"


def one_percent():
    """Two sides of 5 s each make the 10 s of sampling."""
    for what, planted, counted in (
        ("A planted 1%, across processes, in 10 s: found", 0.01, ("slower",)),
        ("Nothing planted: called different", 0, ("slower", "faster")),
    ):
        words = (f"{SUBJECTS}:encoder", "--margin", "0.5%", "--time", "5s", "--vs", f"set=planted={planted}")
        with tempfile.TemporaryDirectory() as folder:
            records = [measured(folder, "run", *words, "--seed", seed)[1] for seed in range(20)]
        yield what, share([each["comparisons"][0]["verdict"] in counted for each in records])


if __name__ == "__main__":
    main([one_case, batch_sweep, plain_factory, one_percent])
