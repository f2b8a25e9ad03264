"""Gates on a repository: the pytest plug-in beside pytest-benchmark, `bisect`, and commands beside hyperfine.

    python benchmarks/gating.py [BENCHMARK...]

`beside_hyperfine` needs hyperfine on the PATH.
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

from neighbour import quiet_and_bursty
from side_by_side import git, in_turns, main, measured, ratio, share, timed, trials

COMMITS = 32
#: Arithmetic in Python, whose speed differs by several percent from one process to the next.
ARITHMETIC = """
COUNTS = {counts}

def work(number=0):
    total = 0
    for _ in range(COUNTS[number]):
        total = (total + 7) % 101 * 3 % 97 * 5 % 89 * 7 % 83
    return total
"""
#: Hashing, whose speed differs less, so that many trials are affordable.
HASHING = """
import hashlib
COUNTS = {counts}
DATA = memoryview(bytes(100 * 30_000))

def work(number=0):
    return len(hashlib.sha256(DATA[: 100 * COUNTS[number]]).digest())

def bench():
    return work
"""
SUITE = """
import pytest
from library import COUNTS, work

@pytest.mark.parametrize("number", range(len(COUNTS)))
def test_work(benchmark, number):
    assert benchmark(work, number) >= 0
"""
PYTEST = (sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider")
#: The many other plug-ins of our environment would slow the start of every trial.
ONLY_THESE_PLUGINS = ("--disable-plugin-autoload", "-p", "infermeter", "-p", "benchmark")
OUR_GATE = ("--infermeter-vs=HEAD~1", "--infermeter-fail-if-slower=5%")
THEIR_GATE = ("--benchmark-compare", "--benchmark-compare-fail=median:5%")


@contextlib.contextmanager
def repository():
    with tempfile.TemporaryDirectory() as folder:
        git(folder, "init", "-q")
        Path(folder, "test_work.py").write_text(SUITE)
        yield folder


def commit(folder, library, counts):
    Path(folder, "library.py").write_text(library.format(counts=counts))
    git(folder, "add", "*.py")
    git(folder, "commit", "-q", "--allow-empty", "-m", "A change")
    return git(folder, "rev-parse", "HEAD")


def with_one_slowed(counts, slowed):
    """Return the counts with 10% more work in one test."""
    return [round(1.1 * count) if number == slowed else count for number, count in enumerate(counts)]


def pytest(folder, *words):
    """Return the wall time of a run of pytest, and the numbers of the tests that it blames."""
    start = time.perf_counter()
    environment = {**os.environ, "PYTHONDONTWRITEBYTECODE": "1"}  # two edits may come within one second
    done = subprocess.run([*PYTEST, *words], capture_output=True, text=True, cwd=folder, env=environment)
    assert done.returncode in (0, 1), done.stdout + done.stderr
    named = re.findall(r"FAILED \S+\[(\d+)\]|test_work\[(\d+)\] \(\S+\) - Field", done.stdout + done.stderr)
    assert bool(named) == bool(done.returncode), done.stdout + done.stderr
    return time.perf_counter() - start, {int(ours or theirs) for ours, theirs in named}


def describe_gate(slowed_tests, runs):
    """Return how often a gate named the slowed test, how often it blamed any other, and its median wall time."""
    seconds, blamed = zip(*runs)
    named = share([slowed in tests for slowed, tests in zip(slowed_tests, blamed)])
    innocent = share([bool(tests - {slowed}) for slowed, tests in zip(slowed_tests, blamed)])
    return f"names it {named} | blames another {innocent} | {statistics.median(seconds):.0f} s"


def suite_of_twenty():
    """Gate twenty tests of arithmetic, which take 0.1 to 3 ms. One is 10% slower."""
    counts = [round(2000 * 1.18**number) for number in range(20)]
    slowed_tests = [random.Random(seed).randrange(len(counts)) for seed in trials(2)]
    runs = []
    for slowed in slowed_tests:
        with repository() as folder:
            commit(folder, ARITHMETIC, counts)
            commit(folder, ARITHMETIC, with_one_slowed(counts, slowed))
            runs.append(pytest(folder, *OUR_GATE))
    yield "Twenty tests", describe_gate(slowed_tests, runs)


def gate_once(slowed, with_peer):
    """Gate two tests, of which this one, or none, is 10% slower. Return the run of each tool, by its name."""
    counts = [5000, 16_000]
    with repository() as folder:
        commit(folder, HASHING, counts)
        saving_seconds = pytest(folder, *ONLY_THESE_PLUGINS, "--benchmark-autosave")[0] if with_peer else 0.0
        commit(folder, HASHING, with_one_slowed(counts, slowed))
        runs = {"infermeter": pytest(folder, *ONLY_THESE_PLUGINS, *OUR_GATE)}
        if with_peer:
            seconds, blamed = pytest(folder, *ONLY_THESE_PLUGINS, *THEIR_GATE)
            runs["pytest-benchmark"] = (saving_seconds + seconds, blamed)
    return runs


def gate():
    """pytest-benchmark takes part in every other trial, to save time."""
    for scenario, is_slowed, count, seconds in (("Unchanged", False, 20, 200), ("One test 10% slower", True, 10, 130)):
        results = []
        for seed in trials(count, seconds):
            slowed = seed // 2 % 2 if is_slowed else None
            results.append((slowed, gate_once(slowed, with_peer=seed % 2 == 0)))
        for tool in ("infermeter", "pytest-benchmark"):
            outcomes = [(slowed, runs[tool]) for slowed, runs in results if tool in runs]
            yield f"{scenario} | {tool}", describe_gate(*zip(*outcomes))


def bisect_once(seed, culprit):
    """Search 32 commits, of which the one with this number adds 10% of work. Return right, wrong and seconds."""
    with repository() as folder:
        counts = [11_000 if culprit and number >= culprit else 10_000 for number in range(COMMITS + 1)]
        commits = [commit(folder, HASHING, [count]) for count in counts]
        words = ("library.py:bench", "--good", commits[0], "--time", "0.5s", "--seed", seed)
        seconds, record = measured(folder, "bisect", *words)
    answer = record["bisection"]
    is_right = answer.get("culprit") == commits[culprit] if culprit else answer["verdict"] == "none"
    return is_right, answer["verdict"] != "undecided" and not is_right, seconds


def bisect():
    for what, is_planted, count, limit in (("10% planted", True, 10, 180), ("Nothing planted", False, 20, 80)):
        searches = []
        for seed in trials(count, limit):
            culprit = random.Random(seed).randrange(1, COMMITS + 1) if is_planted else None
            searches.append(bisect_once(seed, culprit))
        right, wrong, seconds = zip(*searches)
        yield what, f"right {share(right)} | wrong {share(wrong)} | {statistics.median(seconds):.0f} s"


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
    parts = [suite_of_twenty, *quiet_and_bursty(gate), *quiet_and_bursty(bisect), idle_plugin]
    main(parts + [beside_hyperfine] * bool(shutil.which("hyperfine")))
