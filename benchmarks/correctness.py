"""Whether the verdict on correctness ever calls a mistake correct, or an honest change incorrect.

    python benchmarks/correctness.py [BENCHMARK...]

Each case of `tests/correctness_cases.py` is a whole command, with the default checks and `--time 0.5s`.
"""

import json
import os
import shlex
import subprocess
import sys
import tempfile
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

from side_by_side import HERE, INFERMETER, main, ratio

import infermeter
from infermeter.core.measuring.output_pass import OutputPass

sys.path.append(str(HERE.parent / "tests"))
import correctness_cases as cases
from task_models import write_task_models

DEMO = {"task": "text-classification", "random_weights": True, "seq": 64, "vs": ["threads=1", "attention=eager"]}
DEMO_RUNS = 3


def judge(words):
    """Run one case, and return the candidate's part of the summary."""
    command = [INFERMETER, *shlex.split(words), "--time", "0.5s", "--format", "summary"]
    return json.loads(subprocess.run(command, capture_output=True).stdout)["sides"][-1]


def verdicts(commands, never):
    """Count the verdicts, and name each case that gets the one that it must never get."""
    # No time is reported here, so the cases may run side by side.
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        sides = dict(zip(commands, pool.map(judge, commands.values())))
    for name, side in sides.items():
        if side["correct"] in (never, "unknown"):
            print(f"{name}: {side['correct']}. {side['reason']}", file=sys.stderr)
    counts = Counter(side["correct"] for side in sides.values())
    return " | ".join(str(count) for count in (len(commands), counts["yes"], counts["no"], counts["unknown"]))


def mistakes():
    yield "Planted mistakes: cases, yes, no, unknown", verdicts({**cases.MISTAKES, **cases.UNPROVABLE}, "yes")


def honest():
    commands = {**cases.HONEST, **cases.HONEST_AND_SLOW, **cases.HONEST_BUT_UNPROVABLE}
    yield "Honest changes: cases, yes, no, unknown", verdicts(commands, "no")


def cost():
    """The demo's wall time, over what is left of it without the pass on fresh inputs."""
    ratios, run_pass = [], OutputPass.run

    def timed_pass(*arguments):
        began = time.perf_counter()
        run_pass(*arguments)
        in_pass.append(time.perf_counter() - began)

    for _ in range(DEMO_RUNS):
        in_pass, began = [], time.perf_counter()
        with mock.patch.object(OutputPass, "run", timed_pass):
            infermeter.run("FacebookAI/roberta-base", **DEMO)
        whole = time.perf_counter() - began
        ratios.append(whole / (whole - sum(in_pass)))
    yield "The demo's wall time with the pass on fresh inputs, over without", ratio(ratios)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        cases.write_files()
        write_task_models()
        main([mistakes, honest, cost])
