"""Gates on a repository: the pytest plug-in beside pytest-benchmark, `bisect`, and commands beside hyperfine.

    python benchmarks/gating.py [BENCHMARK...]

INFERMETER_TRIALS sets the number of trials, which is 20. `beside_hyperfine` needs hyperfine on the PATH.
"""

import contextlib
import json
import os
import random
import re
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from neighbour import bursty_neighbour
from side_by_side import in_turns, main, measured, ratio, share, timed

TRIALS = int(os.environ.get("INFERMETER_TRIALS", "20"))
TESTS, COMMITS = 20, 32
LIBRARY = """
COUNTS = {counts}

def work(number=0):
    total = 0
    for _ in range(COUNTS[number]):
        total = (total + 7) % 101 * 3 % 97 * 5 % 89 * 7 % 83
    return total

def bench():
    return work
"""
SUITE = f"""
import pytest
from library import work

@pytest.mark.parametrize("number", range({TESTS}))
def test_work(benchmark, number):
    assert benchmark(work, number) >= 0
"""
PYTEST = (sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider")


@contextlib.contextmanager
def repository(bursty):
    with tempfile.TemporaryDirectory() as folder, bursty_neighbour() if bursty else contextlib.nullcontext():
        git(folder, "init", "-q")
        yield folder


def git(folder, *words):
    return timed("git", "-c", "user.name=bench", "-c", "user.email=bench@example.org", *words, folder=folder)[1].strip()


def commit(folder, counts, **files):
    for name, text in {"library": LIBRARY.format(counts=counts), **files}.items():
        Path(folder, f"{name}.py").write_text(text)
    git(folder, "add", "*.py")
    git(folder, "commit", "-q", "--allow-empty", "-m", "A change")
    return git(folder, "rev-parse", "HEAD")


def pytest(folder, *words):
    """Its wall time, and the tests that it blames."""
    start = time.perf_counter()
    environment = {**os.environ, "PYTHONDONTWRITEBYTECODE": "1"}  # two edits may come within one second
    done = subprocess.run([*PYTEST, *words], capture_output=True, text=True, cwd=folder, env=environment)
    assert done.returncode in (0, 1), done.stdout + done.stderr
    named = re.findall(r"FAILED \S+\[(\d+)\]|test_work\[(\d+)\] \(\S+\) - Field", done.stdout + done.stderr)
    assert bool(named) == bool(done.returncode), done.stdout + done.stderr
    return time.perf_counter() - start, {int(ours or theirs) for ours, theirs in named}


def gated_suite(bursty, slowed):
    """Tests of 0.2 to 5 ms, under a gate of 5%. Each tool's result: its wall time, and whom it blames."""
    counts = [round(2000 * 1.18**number, -1) for number in range(TESTS)]
    with repository(bursty) as folder:
        commit(folder, list(map(int, counts)), test_work=SUITE)
        saving = pytest(folder, "--benchmark-autosave")[0]
        commit(folder, [round(count * (1.1 if number == slowed else 1)) for number, count in enumerate(counts)])
        seconds, blamed = pytest(folder, "--benchmark-compare", "--benchmark-compare-fail=median:5%")
        ours = pytest(folder, "--infermeter-vs=HEAD~1", "--infermeter-fail-if-slower=5%")
    return {"infermeter": ours, "pytest-benchmark": (saving + seconds, blamed)}


def suite(bursty):
    """The unchanged tests of a run with one slowed are counted too, as each could be blamed."""
    for what, is_slowed in (("unchanged", False), ("one test 10% slower", True)):
        slowed = [random.Random(trial).randrange(TESTS) if is_slowed else None for trial in range(TRIALS)]
        trials = [gated_suite(bursty, each) for each in slowed]
        for tool in trials[0]:
            seconds, blamed = zip(*(each[tool] for each in trials))
            named = share([truth in found for truth, found in zip(slowed, blamed)]) if is_slowed else ""
            innocent = share([bool(found - {truth}) for truth, found in zip(slowed, blamed)])
            row = f"{tool} | {what} | {'bursty' if bursty else 'quiet'}"
            yield row, f"{named} | {innocent} | {statistics.median(seconds):.0f} s"


def bisection(bursty):
    for what, is_planted in (("10% planted", True), ("nothing planted", False)):
        outcomes = []
        for trial in range(TRIALS):
            at = random.Random(trial).randrange(1, COMMITS + 1) if is_planted else COMMITS + 1
            with repository(bursty) as folder:
                commits = [commit(folder, [11_000 if number >= at else 10_000]) for number in range(COMMITS + 1)]
                seconds, record = measured(folder, "bisect", "library.py:bench", "--good", commits[0], "--seed", trial)
            found = record["bisection"]
            is_right = found.get("culprit") == commits[at] if is_planted else found["verdict"] == "none"
            outcomes.append((is_right, found["verdict"] != "undecided" and not is_right, seconds))
        right, wrong, seconds = zip(*outcomes)
        yield (
            f"{what} | {'bursty' if bursty else 'quiet'}",
            f"{share(right)} | {share(wrong)} | {statistics.median(seconds):.0f} s",
        )


def quiet_suite():
    return suite(False)


def bursty_suite():
    return suite(True)


def quiet_bisect():
    return bisection(False)


def bursty_bisect():
    return bisection(True)


def beside_hyperfine():
    """A command that waits, as whole runs of one that computes differ by far more than 2% here."""
    command, ratios = "sleep 0.05", []
    with tempfile.TemporaryDirectory() as folder:
        for _ in range(8):
            record = measured(folder, "run", "--command", command, "--iterations", 20)[1]
            timed("hyperfine", "-N", "--warmup=3", "--runs=20", "--export-json=theirs.json", command, folder=folder)
            theirs = json.loads(Path(folder, "theirs.json").read_text())["results"][0]["median"]
            ratios.append(record["results"][0]["metrics"]["latency"]["value"] / theirs)
    yield f"`{command}`: our latency over hyperfine's", ratio(ratios)


def idle_plugin():
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "test_it.py").write_text("def test_it():\n    pass\n")
        on, off = (lambda more=more: timed(*PYTEST, *more, folder=folder)[0] for more in ((), ("-p", "no:infermeter")))
        yield "pytest on one empty test, with the idle plug-in over without", in_turns(on, off, 30)
        yield "That run's wall time", f"{statistics.median(off() for _ in range(5)):.2f} s"


if __name__ == "__main__":
    parts = [quiet_suite, bursty_suite, quiet_bisect, bursty_bisect, idle_plugin]
    main(parts + [beside_hyperfine] * bool(shutil.which("hyperfine")))
