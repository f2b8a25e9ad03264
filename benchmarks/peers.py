"""Time to an answer, its error and its memory, beside optimum-benchmark 0.6.0 and a bare loop.

OPTIMUM_BENCHMARK_PYTHON=.venv/peer/bin/python python benchmarks/peers.py [BENCHMARK...]
"""

import json
import os
import statistics
import sys
import tempfile
from pathlib import Path

from side_by_side import HERE, INFERMETER, main, ratio, weighed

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
    pairs = zip(runs["infermeter"], runs["optimum-benchmark"])
    yield "Our time to an answer over optimum-benchmark's", ratio(first[0] / second[0] for first, second in pairs)


if __name__ == "__main__":
    main([one_case])
