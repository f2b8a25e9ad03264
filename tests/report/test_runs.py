"""What is shown of several runs together."""

from dataclasses import replace

import records

from infermeter import Report


def together(*runs):
    """Each run is its day of the month, its CPU and its results."""
    parts = [records.report(*results, cpu={"name": cpu}) for _, cpu, results in runs]
    dated = [replace(part.runs[0], started=f"2025-01-{day:02}T00:00:00") for part, (day, _, _) in zip(parts, runs)]
    return Report(dated, [result for part in parts for result in part.results])


def sweep(seconds, *batches, **case):
    return [records.result(seconds * batch, batch=batch, **case) for batch in batches]


def lines(report):
    found = {}
    for row in report.charts()["latency-by-batch"].spec["data"]["values"]:
        found.setdefault(row["series"], []).append((row["size"], round(row["value"])))
    return list(found.values())


def test_a_sweep_is_continued_by_a_later_run_and_replaced_by_another_sweep():
    resumed = together((1, "a", sweep(0.01, 1, 2)), (2, "a", sweep(0.01, 4, 8)))
    assert lines(resumed) == [[(1, 10), (2, 20), (4, 40), (8, 80)]]
    again = together((2, "a", sweep(0.03, 1, 4)), (1, "a", sweep(0.01, 1, 2, 4)))
    assert lines(again) == [[(1, 30), (4, 120)]]
    assert "90 ms" in again.render(predict=3)


def test_machines_are_not_spliced():
    assert len(lines(together((1, "a", sweep(0.01, 1, 2)), (2, "b", sweep(0.01, 4, 8))))) == 2


def test_long_values_that_differ_in_the_middle_stay_apart():
    paths = [f"/data/checkpoints/experiment_{size}/final/model_weights_v2.bin" for size in ("small", "large")]
    report = records.report(*(each for path in paths for each in sweep(0.01, 1, 2, params={"file": path})))
    assert len(lines(report)) == 2
    assert "small" in report.render() and "large" in report.render()


def history(report):
    return [line.split() for line in report.render().partition("History\n")[2].splitlines()[1:]]


def test_revisions_of_one_run_have_histories_of_their_own():
    def both():
        return [records.result(seconds, name=git, git=git) for git, seconds in (("v1", 0.01), ("v2", 0.03))]

    found = history(together(*((day, "a", both()) for day in (1, 2, 3))))
    assert [row[:3] for row in found[:2]] == [["v1", "3", "10.0"], ["v2", "3", "30.0"]]


def test_a_case_that_now_fails_has_no_present_time():
    report = together(*((day, "a", [records.result(0.01 if day < 4 else None)]) for day in (1, 2, 3, 4)))
    assert history(report)[0][4] == "fails"
