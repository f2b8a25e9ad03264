from dataclasses import replace

import pytest
from records import report, result

from infermeter import Finding, Metric, UsageError, compare


def verdicts(compared):
    return [each.verdict for each in compared.comparisons]


def notes(compared):
    return {finding.code: finding.message for finding in compared.findings}


@pytest.mark.parametrize(("seconds", "verdict"), [(0.01, "inconclusive"), (0.011, "inconclusive"), (0.02, "slower")])
def test_separate_runs_show_only_what_drift_cannot_explain(seconds, verdict):
    compared = compare(report(result(0.01)), report(result(seconds)))
    assert verdicts(compared) == [verdict]
    assert compared.comparisons[0].ratio == pytest.approx(seconds / 0.01)
    assert "--vs" in notes(compared)["separate_runs"]


@pytest.mark.parametrize(("setup", "verdict"), [({"server": 2}, "larger"), (None, "inconclusive")])
def test_a_cold_worker_is_not_called_larger_than_a_fork(setup, verdict):
    sides = [replace(result(), setup={"server": 1}), replace(result(), setup=setup)]
    for side, size in zip(sides, (100, 130)):
        side.metrics["peak_memory"] = Metric(size, "B", values=[size] * 5)
    assert verdicts(compare(*map(report, sides)))[1] == verdict


def test_a_steady_machine_can_be_vouched_for():
    assert verdicts(compare(report(result(0.01)), report(result(0.011)), drift="1%")) == ["slower"]


def test_a_busy_side_is_not_called_slower_for_its_load():
    busy = result(0.018)
    busy.findings.append(Finding("busy_machine", ""))
    assert verdicts(compare(report(result(0.01)), report(busy))) == ["inconclusive"]
    assert verdicts(compare(report(result(0.04)), report(busy))) == ["faster"]


def test_one_number_a_side_gives_a_ratio_and_no_claim():
    compared = compare(report(result(0.01, processes=0)), report(result(0.05, processes=0)), fail_if_slower="3%")
    (only,) = compared.comparisons
    assert (only.ratio, only.low, only.verdict, only.gate.state) == (5, None, "inconclusive", "undecided")
    assert compared.exit_status == 0


def test_cases_are_matched_and_the_missing_ones_listed():
    base = report(result(batch=1, name="one"), result(batch=2), packages={"torch": "2.1"})
    new = report(result(batch=4, name="four"), result(0.02, batch=2), packages={"torch": "2.2"})
    compared = compare(base, new, fail_if_slower="10%")
    assert {each.case["batch"] for each in compared.comparisons} == {2}
    told = notes(compared)
    assert (told["missing_in_new"], told["missing_in_base"]) == ("Only in base: one", "Only in new: four")
    assert "packages.torch 2.1 -> 2.2" in told["environment_differ"]
    assert compared.exit_status == 1


def test_a_case_that_went_missing_leaves_its_gate_undecided():
    base, new = report(result(batch=1, name="one"), result(batch=2)), report(result(batch=2))
    assert compare(base, new, fail_if_slower="50%").exit_status == 0
    assert compare(base, new, fail_if_slower="50%", fail_if_undecided=True).exit_status == 1
    assert compare(new, new, fail_if_slower="50%", fail_if_undecided=True).exit_status == 0


def test_files_may_differ_throughout_in_how_they_ran_but_not_in_what():
    compared = compare(report(result(runtime="torch")), report(result(0.005, runtime="jax")))
    assert verdicts(compared) == ["faster"]
    assert "runtime torch -> jax" in notes(compared)["options_differ"]
    base, new = report(result(params={"block": 1})), report(result(params={"block": 2}))
    with pytest.raises(UsageError, match="--ignore block"):
        compare(base, new)
    assert verdicts(compare(base, new, ignore="block")) == ["inconclusive"]


def test_only_a_case_that_used_to_work_fails_the_command():
    working, failed = report(result(batch=1, seq=128, task="fill-mask")), report(result(None, batch=1))
    assert compare(working, failed).exit_status == 3
    assert compare(failed, working).exit_status == compare(failed, failed).exit_status == 0
