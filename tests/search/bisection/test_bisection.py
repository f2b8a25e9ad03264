"""`bisect`: whole commands on real repositories, and the search alone on synthetic histories."""

import math
import random
import subprocess
from pathlib import Path
from statistics import NormalDist

import pytest
from repositories import commit, git

import infermeter
from infermeter.core.spec.record import Comparison, Error, Gate, Metric, Result
from infermeter.core.spec.settings import Rules
from infermeter.search.bisection.bisector import Bisector
from infermeter.search.bisection.steps import timeout_as_slowdown

BENCH = "import time\n\ndef bench():\n    return lambda: time.sleep({})\n"
WORDS = "bisect bench.py:bench --fail-if-slower 50% --iterations 10 --warmup 1"


@pytest.mark.slow
def test_it_names_the_culprit_past_a_broken_commit_and_can_resume(cli):
    texts = [BENCH.format(0.002)] * 3 + ["broken("] + [BENCH.format(0.002), BENCH.format(0.03), BENCH.format(0.03)]
    commits = [commit({"bench.py": text}, f"Step {at}") for at, text in enumerate(texts)]
    Path("bench.py").write_text("being edited")
    before = git("status", "--porcelain"), git("reflog")
    found = cli.json(f"{WORDS} --good {commits[0]} -o ../steps.jsonl")["bisection"]
    assert (found["culprit"], found["verdict"]) == (commits[5], "culprit")
    assert found["low"] > 1.5
    assert (git("status", "--porcelain"), git("reflog")) == before
    assert Path("bench.py").read_text() == "being edited"
    measured = len(infermeter.load("../steps.jsonl").results)
    cli(f"{WORDS} --good {commits[0]} -o ../steps.jsonl --resume")
    assert '"Step 5"' in cli("show ../steps.jsonl").stdout
    assert len(infermeter.load("../steps.jsonl").results) <= measured + 2  # only a failed step is tried again
    assert '"Step 5"' in cli("show ../steps.jsonl").stdout


def test_ends_that_cannot_be_searched_are_refused(cli):
    first, second = commit({"bench.py": "broken("}), commit({"bench.py": BENCH.format(0)})
    assert "not an ancestor" in cli.refusal(f"{WORDS} --good {second} --bad {first}")
    assert "no revision v9" in cli.refusal(f"{WORDS} --good v9")
    assert "one of the two ends" in cli(f"{WORDS} --good {first}", 2).stderr


def test_a_gate_of_zero_is_not_replaced_by_the_default(folder):
    good = commit({"bench.py": BENCH.format(0)})
    commit({"notes.txt": "Nothing that is measured has changed."})
    report = infermeter.bisect("bench.py:bench", good=good, fail_if_slower=0, iterations=2, warmup=0)
    assert {comparison.gate.threshold for comparison in report.comparisons if comparison.gate} == {0}


def test_a_program_that_only_the_working_tree_has_built_is_refused(cli):
    good = commit({"app.src": "#!/bin/sh\n", ".gitignore": "app\n"})
    commit({"app.src": "#!/bin/sh\nsleep 0.1\n"})
    subprocess.run(["install", "app.src", "app"], check=True)
    assert "--build" in cli.refusal(f"bisect --command ./app --good {good} --iterations 2 --warmup 0")


def test_a_commit_that_times_out_counts_as_slow(cli):
    commits = [commit({"job.sh": f"exec sleep {seconds}"}) for seconds in (0.01, 600, 600)]
    cli(f"bisect --command 'sh job.sh' --good {commits[0]} --timeout 3s --iterations 2 --warmup 0 -o ../steps.jsonl")
    bisection = infermeter.load("../steps.jsonl").bisection
    assert (bisection.verdict, bisection.culprit, bisection.skipped) == ("culprit", commits[1], [])
    assert "timed out, which counts as slower" in cli("show ../steps.jsonl").stdout
    assert not cli.leftovers()


@pytest.mark.parametrize(
    ("seconds", "phase", "rules", "is_slow"),
    [
        (0.1, "first_call", Rules(fail_if_slower=0.05), True),
        (2.5, "first_call", Rules(fail_if_slower=0.05), False),
        (0.1, "build", Rules(fail_if_slower=0.05), False),
        (0.1, "first_call", Rules(fail_if_worse=(("peak_memory", 0.05),)), False),
    ],
)
def test_a_timeout_counts_only_where_it_proves_a_slowdown(seconds, phase, rules, is_slow):
    baseline = Result("a", "model", "a", {}, "ok", {"latency": Metric(seconds, "s")})
    asked = {"settings": {"timeout": 3}}
    candidate = Result("b", "model", "b", {}, "failed", error=Error("timeout", "", phase), asked=asked)
    assert (timeout_as_slowdown(baseline, candidate, rules) is not None) == is_slow


class History:
    """Steps whose logarithms err as a normal does. A time of None fails."""

    def __init__(self, times, noise, seed=0):
        self.times, self.noise, self.random = times, noise, random.Random(seed)
        self.failures, self.spent = {}, 0.0

    def compare(self, before, after, rules, share):
        if self.times[int(after)] is None:
            self.failures[after] = "broken"
            return []
        self.spent += share
        ratio = self.times[int(after)] / self.times[int(before)] * math.exp(self.random.gauss(0, self.noise))
        reach = math.exp(NormalDist().inv_cdf(1 - 0.05 * share / 2) * self.noise)
        low, high, limit = ratio / reach, ratio * reach, rules.fail_if_slower or rules.fail_if_worse[0][1]
        gate = Gate(limit, "tripped" if low > 1 + limit else "passed" if high < 1 + limit else "undecided")
        return [Comparison(before, after, {}, "latency", ratio, low, high, "slower", sentence="", gate=gate)]

    def search(self):
        subjects = {str(at): "" for at in range(1, len(self.times))}
        return Bisector(self, "0", subjects, Rules(fail_if_slower=0.05)).run()


@pytest.mark.parametrize("at", range(1, 33))
def test_a_jump_is_found_wherever_it_is_within_one_error_rate(at):
    history = History([1.0] * at + [1.1] * (33 - at), 0.004, at)
    assert history.search().culprit == str(at)
    assert history.spent <= 1 + 1e-9


def test_ends_that_are_alike_have_no_culprit():
    assert History([1.0, 1.5, 1.0], 0.004).search().verdict == "none"
    assert History([1.0] * 9, 0.1).search().verdict == "undecided"


def test_a_creep_has_no_culprit_and_names_its_commits():
    found = History([1.0] * 8 + [1.015**step for step in range(1, 17)] + [1.015**16] * 8, 0.002).search()
    assert (found.verdict, found.culprit) == ("gradual", None)
    assert {str(at) for at in range(10, 22)} <= set(found.suspects) < {str(at) for at in range(1, 32)}


def test_a_jump_among_broken_commits_is_not_pinned_on_one():
    found = History([1.0, 1.0, None, None, 1.3, 1.3], 0.004).search()
    assert (found.verdict, found.culprit, found.suspects) == ("undecided", None, ["2", "3", "4"])


def test_noise_leaves_it_undecided_rather_than_wrong():
    found = [History([1.0] * 12 + [1.15] * 21, 0.025, seed).search().culprit for seed in range(400)]
    assert sum(each not in (None, "12") for each in found) <= 4
    assert None in found
    assert "12" in found
