"""The whole command: how long it takes, what it reports, and what it costs.

python benchmarks/commands.py [NAME...]
"""

import itertools
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil
from side_by_side import HERE, INFERMETER, SUBJECTS, main, ratio, run, timed

FOLDER = tempfile.TemporaryDirectory()
ROBERTA = ["FacebookAI/roberta-base", "--task", "text-classification", "--seq", "16", "--random-weights"]


def against_bare(pairs=10):
    def ours():
        seconds, document = run(FOLDER.name, *ROBERTA, "--time", "2s")
        return seconds, document["results"][0]["metrics"]["latency"]["value"]

    def bare():
        seconds, out = timed(sys.executable, HERE / "bare.py")
        return seconds, float(out)

    found = {ours: [], bare: []}
    for pair in range(pairs):
        for side in (ours, bare) if pair % 2 else (bare, ours):
            found[side].append(side())
    walls = " against ".join(f"{statistics.median(wall for wall, _ in found[side]):.1f} s" for side in found)
    yield f"Wall time over the bare script's ({walls})", ratio(a[0] / b[0] for a, b in zip(*found.values()))
    yield "Reported latency over the bare script's", ratio(a[1] / b[1] for a, b in zip(*found.values()))


def known_lengths():
    _, document = run(FOLDER.name, f"{SUBJECTS}:known_length", "--set", "seconds=0.0001,0.001,0.01,0.1")
    for result in document["results"]:
        truth = result["case"]["params"]["seconds"]
        yield f"Error on a call of {truth * 1e3:g} ms", f"{result['metrics']['latency']['value'] / truth - 1:+.3%}"


def start_up():
    saved = Path(FOLDER.name, "saved.jsonl")
    run(FOLDER.name, f"{SUBJECTS}:known_length", "--set", "seconds=0.001,0.002,0.004,0.008", "-o", saved)
    for name, words in (("--help", ["--help"]), ("show", ["show", saved])):
        yield f"`{name}`", f"{statistics.median(timed(INFERMETER, *words)[0] for _ in range(11)):.2f} s"


def controller():
    log = Path(FOLDER.name, "controller.txt")
    run(FOLDER.name, f"{SUBJECTS}:watch_controller", "--set", f"log={log}", "--time", "3s", "--uncertainty", "1e-9")
    rows = [list(map(int, line.split())) for line in log.read_text().splitlines()]
    lives = [list(life) for _, life in itertools.groupby(rows, key=lambda row: row[0])]
    share = sum(life[-1][2] - life[0][2] for life in lives) / sum(life[-1][1] - life[0][1] for life in lives)
    yield "Controller's share of a core, from a worker's first call to its last", f"{share:.2%}"

    words = [INFERMETER, "run", *ROBERTA, "--batch", "1,2", "--vs", "dtype=bfloat16", "--time", "0.5s"]
    process, peak = subprocess.Popen(words, cwd=FOLDER.name, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL), 0
    while process.poll() is None:
        peak = max(peak, psutil.Process(process.pid).memory_info().rss)
        time.sleep(0.02)
    yield "Controller's memory, in a sweep with `--vs`", f"{peak / 1e6:.0f} MB"


def cached_verdict():
    words = [*ROBERTA, "--vs", "runtime=onnxruntime"]
    run(FOLDER.name, *words, "--iterations", "1")
    runs = [run(FOLDER.name, *words) for _ in range(3)]
    told = ", ".join(f"{seconds:.1f} s ({document['comparisons'][0]['verdict']})" for seconds, document in runs)
    yield "torch against ONNX Runtime on roberta-base, export cached", told


if __name__ == "__main__":
    with FOLDER:
        main([against_bare, known_lengths, start_up, controller, cached_verdict])
