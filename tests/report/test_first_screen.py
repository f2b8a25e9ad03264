"""What a reader sees first."""

from dataclasses import replace
from pathlib import Path

import pytest
import records
from command import QUICK

from infermeter import Comparison

MODELS = """
import time

def way(name="usual"):
    if name == "broken":
        raise ValueError("no such way")
    def call():
        time.sleep({"usual": 0.02, "quick": 0.004, "wrong": 0.001, "slow": 0.05}[name])
        return 2.0 if name == "wrong" else 1.0
    return call
"""


@pytest.fixture(autouse=True)
def _models(folder):
    Path("m.py").write_text(MODELS)


@pytest.mark.slow
def test_failures_lead_then_the_fastest_that_is_right_then_one_ranked_table(cli):
    shown = cli(f"run m.py:way --set name=usual --vs set=name=slow,wrong,broken,quick {QUICK}", status=3).stdout
    text = " ".join(shown.split())
    answer = text.index("The fastest that is still right: name=quick is ")
    assert text.index("no such way") < answer and text.index("name=wrong") < answer
    section = shown[shown.index(" side ") :].partition("\n\n")[0]
    # Where noise moves a paired time away from the side's own median, a note says so right below the table.
    table = section.partition("A candidate's time is paired")[0].splitlines()[1:]
    assert [next(word for word in row.split() if "=" in word)[5:] for row in table] == [
        "wrong", "quick", "usual", "slow", "broken",
    ]  # fmt: skip
    assert [table[at].split()[0] for at in (0, 1, 4)] == ["WRONG", "best", "FAILED"]
    assert "95% confidence" in text and "baseline" not in " ".join(table)
    assert len(cli("show .infermeter --details").stdout) > len(shown)
    assert "The fastest that is still right" in cli("show .infermeter --format markdown").stdout.partition("|")[0]


@pytest.mark.slow
def test_a_tripped_gate_is_the_first_line(cli):
    shown = cli(f"run m.py:way --vs set=name=slow --fail-if-slower 5% {QUICK}", status=1).stdout
    assert "Gate tripped" in shown.splitlines()[0]


@pytest.mark.slow
def test_an_ordinary_run_fits_a_screen(cli):
    lines = cli("run m.py:way --vs set=name=quick --time 2s").stdout.splitlines()
    assert lines[0].startswith("name=quick is ") and "few_samples" not in " ".join(lines)
    assert len(lines) <= 24 and max(map(len, lines)) <= 80


def test_the_help_has_the_everyday_options_first(cli):
    shown = cli("run --help").stdout
    assert shown.index("Everyday options") < shown.index("  --vs ") < shown.index("Effort:") < shown.index("  --warmup")
    assert "...\n" not in cli("--help").stdout.partition("Commands")[2]


def sides(*cases):
    """For each case, its candidates' ratios with their bounds."""
    results, comparisons = [], []
    for group, candidates in enumerate(cases):
        place = {"group": str(group), "sides": len(candidates) + 1}
        results.append(base := replace(records.result(0.01, batch=group + 1), side=0, **place))
        for side, (ratio, low, high) in enumerate(candidates, 1):
            made = records.result(0.01 * ratio, batch=group + 1, params={"v": side})
            results.append(replace(made, side=side, change=f"set=v={side}", **place))
            verdict = "faster" if high < 1 else "slower" if low > 1 else "inconclusive"
            comparisons.append(
                Comparison(base.id, made.id, base.case, "latency", ratio, low, high, verdict, "match", verdict)
            )
            comparisons[-1] = replace(comparisons[-1], change=f"set=v={side}", method="interleaved")
    return " ".join(replace(records.report(*results), comparisons=comparisons).render().split())


def test_a_noisy_candidate_does_not_hide_a_sure_winner():
    assert sides([(0.5, 0.49, 0.51), (0.4, 0.01, 30)]).startswith("The fastest: v=1 is 2.00x faster")


def test_a_mean_does_not_hide_a_case_that_is_slower():
    assert sides([(0.5, 0.49, 0.51)], [(2, 1.9, 2.1)]).startswith("v=1 against v=default: at batch=2 it is slower.")


def test_the_only_side_that_ran_is_named(cli):
    shown = " ".join(cli(f"run m.py:way --set name=broken --vs set=name=quick {QUICK}", status=3).stdout.split())
    assert "Only name=quick ran: a call takes" in shown and shown.count("name=broken") == 2
