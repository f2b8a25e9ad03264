"""What the benchmarks share. Their intervals come from SciPy, and not from the code under test."""

import json
import math
import os
import subprocess
import sys
import time
from pathlib import Path

from scipy import stats

from infermeter.core.processes.pool import open_pool
from infermeter.core.processes.telemetry import TELEMETRY_OFF

os.environ.update(TELEMETRY_OFF)
HERE = Path(__file__).resolve().parent
SUBJECTS = HERE / "subjects.py"
INFERMETER = Path(sys.executable).with_name("infermeter")


def new_pool(stack):
    return stack.enter_context(open_pool(timeout=600))


def timed(*command, folder=None):
    """A command's wall time and its output."""
    start = time.perf_counter()
    done = subprocess.run(command, check=True, capture_output=True, text=True, cwd=folder)
    return time.perf_counter() - start, done.stdout


def weighed(*command, folder=None):
    """Its wall time, the peak memory of its own process or of the largest that it waited for, and its output."""
    script = "import resource, subprocess, sys; subprocess.run(sys.argv[1:], check=True); "
    script += "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * 1024, end='')"
    seconds, out = timed(sys.executable, "-S", "-c", script, *command, folder=folder)
    return seconds, int(out.rpartition("\n")[2]), out.rpartition("\n")[0]


def measured(folder, *words):
    """Return a command's wall time and its record. A tripped gate or a wrong output is a result like any other."""
    start = time.perf_counter()
    command = [INFERMETER, *map(str, words), "--format", "json"]
    done = subprocess.run(command, capture_output=True, text=True, cwd=folder, check=False)
    assert done.returncode in (0, 1), done.stderr
    return time.perf_counter() - start, json.loads(done.stdout)


def trials(count, seconds=math.inf):
    """Yield the seeds of this many trials, but begin none after this many seconds.

    The limit keeps `make bench` to its time on a slow machine. INFERMETER_TRIALS_FACTOR multiplies both.
    """
    factor = float(os.environ.get("INFERMETER_TRIALS_FACTOR", "1"))
    deadline = time.monotonic() + factor * seconds
    for seed in range(max(1, round(factor * count))):
        if time.monotonic() > deadline:
            return
        yield seed


def git(folder, *words):
    return timed("git", "-c", "user.name=bench", "-c", "user.email=bench@example.org", *words, folder=folder)[1].strip()


def run(folder, *words):
    return measured(folder, "run", *words)


def ratio(ratios):
    """The geometric mean of independent ratios, with its 95% interval."""
    logs = [math.log(each) for each in ratios]
    low, high = stats.ttest_1samp(logs, 0).confidence_interval()
    return f"{math.exp(sum(logs) / len(logs)):.3f} ({math.exp(low):.3f} to {math.exp(high):.3f}, n={len(logs)})"


def in_turns(ours, theirs, pairs):
    """Each gives its seconds. The first pair is warm-up, and the order alternates."""
    ratios = []
    for pair in range(pairs + 1):
        times = {call: call() for call in ((ours, theirs) if pair % 2 else (theirs, ours))}
        ratios.append(times[ours] / times[theirs])
    return ratio(ratios[1:])


def share(outcomes):
    low, high = stats.binomtest(sum(outcomes), len(outcomes)).proportion_ci()
    return f"{sum(outcomes)}/{len(outcomes)} ({low:.0%} to {high:.0%})"


def main(benchmarks):
    """Run those that are named on the command line, or all."""
    for benchmark in benchmarks:
        if benchmark.__name__ in sys.argv[1:] or not sys.argv[1:]:
            for what, figure in benchmark():
                print(f"| {what} | {figure} |", flush=True)
