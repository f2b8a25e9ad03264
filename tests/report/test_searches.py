"""What the reports of `tune` and of a search for capacity show."""

import html
import re
import subprocess
from dataclasses import replace

import pytest
import records
from compared import accuracy, tuned, words

from infermeter import Report
from infermeter.core.spec.record import Bisection, Metric, Tried
from infermeter.report.charts.vega import TOOLTIP

LOSSY = Tried("quantize=dynamic-int8", "lost", "a", 0.25, 0.24, 0.26, 100e6, accuracy(0.85, "lost"), correct="no")
UNDECIDED = Tried(
    "dtype=float16", "open", "b", 0.3, 0.29, 0.31, 150e6, accuracy(0.893, "inconclusive", more_inputs=900)
)
FAILED = Tried("runtime=openvino", "failed", reason="crash: no such device")


def together(*reports):
    """Return several reports as one, as a folder of results gives them."""
    fields = ("runs", "results", "tunings", "bisections")
    return Report(**{name: [part for report in reports for part in getattr(report, name)] for name in fields})


def test_tune_shows_why_a_faster_candidate_was_not_chosen():
    text = words(tuned("threads=2", LOSSY, UNDECIDED))
    assert "~4.00x lost 90.00% -> 85.00%" in text
    assert "dynamic int8 looks better, but it loses too much: accuracy 90.00% -> 85.00%; the limit is 1 point." in text
    assert "float16 looks better, but it is not known to be correct: about 900 more inputs" in text
    assert "Undecided: the inputs do not show" in text


def test_tune_names_its_data_and_its_machine():
    assert "data=reviews.csv" in words(tuned("threads=2"))
    assert "on Xeon" in words(tuned("threads=2"), details=True)


def test_the_chart_of_tune_reads_out_memory_and_quality():
    readout = tuned("threads=2", LOSSY).charts()["front"].spec["data"]["values"][0][TOOLTIP]
    assert readout == "dynamic int8: 4.0x faster, 100 MB, lost, accuracy 90.00% -> 85.00%"


def test_a_candidate_that_crashes_has_no_score_and_is_not_on_the_front():
    crashing = replace(LOSSY, state="wrong", quality=accuracy(0.9, "lost", fault="It raised."), reason="it raised")
    assert "~4.00x wrong 100 MB use" in words(tuned("threads=2", crashing))


def test_a_candidate_of_tune_with_too_few_rounds_is_not_tied():
    rival = Tried("threads=4", "right", "rival", 0.6, 0.4, 0.9, 200e6)
    assert "tie 4 threads" in words(tuned("threads=2", rival, ties=["rival"]))
    text = words(tuned("threads=2", replace(rival, low=0.001, high=300.0), ties=["rival"]))
    assert "tie 4 threads" not in text and "(too few rounds)" in text


@pytest.mark.parametrize(
    ("format", "pattern"),
    [("table", "As options: (.*)"), ("markdown", "As options: `` (.*) ``"), ("html", "<code>(.*?)</code>")],
)
def test_the_options_of_tune_can_be_pasted_into_a_shell(format, pattern):
    change = "quantize=dynamic-int8 keep-float=layer.0.*|layer.1.* sort-by-length=true set=note=a `b` <c> d=e"
    options = re.search(pattern, tuned(change).render(format))[1]
    if format == "html":
        assert "<c>" not in options
        options = html.unescape(options)
    printed = subprocess.run(["sh", "-c", f"printf '%s\\n' {options}"], capture_output=True, text=True).stdout
    assert printed.splitlines() == [
        *("--quantize", "dynamic-int8", "--keep-float", "layer.0.*|layer.1.*"),
        *("--sort-by-length", "--set", "note=a `b` <c> d=e"),
    ]


def test_an_overview_shows_a_candidate_of_tune_that_failed():
    report = together(tuned("threads=2"), tuned("threads=4", FAILED))
    first_item = report.render("html").partition("<nav>")[2].partition("</li>")[0]
    assert "#run-2" in first_item and "Failed: OpenVINO (crash: no such device)" in first_item
    assert words(report).startswith("1 of 2 groups of results have failures: m: Failed: OpenVINO")


def test_an_overview_shows_a_commit_of_bisect_that_failed():
    step = records.report(records.result())
    bisection = Bisection(None, None, None, None, "none", "No culprit.", skipped=["a" * 40], runs=[step.runs[0].id])
    text = words(together(replace(step, bisections=[bisection]), tuned("threads=2")))
    assert text.startswith("1 of 2 groups of results have failures: m: Failed, and left out: aaaaaaaaaa.")


def served(tokens_per_second, ttft, **case):
    """Return the result of a server with this throughput and this time to the first token."""
    metrics = {"ttft": Metric(ttft, "s"), "output_throughput": Metric(tokens_per_second, "tokens/s")}
    return replace(records.result(**case), metrics={**metrics, "latency": Metric(0.01, "s")}, samples=[])


def searched(capacity, ttft=0.005, **limits):
    """Return a search that found this capacity, and whose trial just below it took 35 ms."""
    limits = limits or {"p95": 0.03}
    result = served(capacity * 10, ttft, rate="max", limit=limits)
    result.metrics["capacity"] = Metric(capacity, "1/s", low=capacity * 0.9, high=capacity * 1.1)
    result.metrics["peak_throughput"] = Metric(capacity * 1.5, "requests/s")
    curve = []
    for rate, seconds in ((capacity / 2, 0.015), (capacity - 0.1, 0.035)):
        outcome = {"value": seconds, "low": seconds * 0.6, "high": seconds * 1.6, "state": "open"}
        point = {"rate": rate, "throughput": rate, "requests": 200, "failed": 0, "p50": 0.012}
        curve.append({**point, "limits": dict.fromkeys(limits, outcome)})
    return records.report(replace(result, setup={"curve": curve}))


def marks(chart, kind, channel="x"):
    """Return the data of a chart's first layer of this kind that has this channel."""
    layers = chart.spec["layer"]
    layer = next(layer for layer in layers if layer["mark"]["type"] == kind and channel in layer["encoding"])
    return layer.get("data", chart.spec["data"])["values"]


def time_at(line, rate):
    """Return the time of a drawn line at this rate."""
    before, after = next((a, b) for a, b in zip(line, line[1:]) if a["rate"] <= rate <= b["rate"])
    share = (rate - before["rate"]) / (after["rate"] - before["rate"])
    return before["time"] + share * (after["time"] - before["time"])


def test_the_chart_of_capacity_has_a_curve_that_meets_the_limit_at_the_capacity():
    chart = searched(89.3).charts()["p95-by-throughput"]
    assert [row["rate"] for row in marks(chart, "rule")] == [89.3]
    assert [row["time"] for row in marks(chart, "rule", "y")] == [30]
    assert time_at(marks(chart, "line"), 89.3) == pytest.approx(30, rel=0.01)
    assert "capacity 89.3/s" in chart.svg()


def test_only_the_tightest_limit_is_met_at_the_capacity():
    charts = searched(89.3, p99=0.2, p95=0.03).charts()
    assert time_at(marks(charts["p95-by-throughput"], "line"), 89.3) == pytest.approx(30, rel=0.01)
    assert time_at(marks(charts["p99-by-throughput"], "line"), 89.3) < 40


def test_a_trial_over_the_limit_below_the_capacity_is_explained():
    text = words(searched(89.3))
    assert "35.0 ms (21 ms to 56 ms)" in text and "may lie on either side of the limit" in text


def test_two_searches_for_capacity_get_a_line_each():
    charts = together(searched(50.0, ttft=0.009), searched(90.0, ttft=0.004)).charts()
    assert "ttft-under-load" not in charts
    assert {row["series"] for row in marks(charts["p95-by-throughput"], "line")} == {"run=1", "run=2"}


def test_searches_under_different_limits_each_get_their_limit():
    charts = together(searched(50.0, p95=0.03), searched(90.0, p95=0.05, p99=0.08)).charts()
    assert [row["time"] for row in marks(charts["p95-by-throughput"], "rule", "y")] == [30, 50]
    assert "p99-by-throughput" in charts


@pytest.mark.parametrize(
    ("rates", "cpus", "line_count"),
    [([(1, 2), (1, 2)], "aa", 2), ([(1, 2), (4, 8)], "ab", 2), ([(1, 2), (4, 8)], "aa", 1)],
)
def test_runs_under_load_share_a_line_only_if_one_continues_the_other(rates, cpus, line_count):
    runs = []
    for run_rates, cpu in zip(rates, cpus):
        runs.append(
            records.report(*(served(rate * 10, rate / 100, rate=rate) for rate in run_rates), cpu={"name": cpu})
        )
    chart = together(*runs).charts()["ttft-under-load"]
    assert len({row["series"] for row in marks(chart, "line")}) == line_count


def test_a_limit_that_is_neither_kept_nor_broken_is_called_undecided():
    result = replace(records.result(), setup={"limits": {"p95": {"value": 0.029, "state": "open"}}})
    assert "29.0 ms undecided" in words(records.report(result))
