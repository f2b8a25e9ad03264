"""What a test suite's comparison comes to, for pytest's summary."""

from __future__ import annotations

from collections.abc import Iterator
from statistics import median

from infermeter.core.spec import registry
from infermeter.core.spec.record import Comparison, Record, Result
from infermeter.report.caveats import terms
from infermeter.report.comparisons import BESIDE_VERDICT, Sections, rounded_up
from infermeter.report.labels import Labels
from infermeter.report.page import Line, Page, Section, Table
from infermeter.workloads.pytest_suite.analysis import failed_tests, id_of_test, tests_that_stopped_working

_WORST_FIRST = ("tripped", "undecided", "passed")


def suite_page(record: Record) -> Page:
    """The tests that fail the run come last, by their whole ids."""
    failed = failed_tests(record)
    doubts = dict.fromkeys(
        f"{id_of_test(result)}, {_where(result)}: {finding.message}"
        for result in record.results
        for finding in result.findings
        if finding.code in BESIDE_VERDICT
    )
    notes: Section = [Line(text, "doubt") for text in (*doubts, *(finding.message for finding in record.findings))]
    broken = [
        Line(f"{id_of_test(each)} cannot be measured {_where(each)}: {each.error.message}", "bad")
        for each in record.results
        if each.error and id_of_test(each) not in failed
    ]
    tripped = (Line(f"FAILED {test} - {why}", "bad") for test, why in failed.items())
    if leads := [each for each in record.comparisons if each.metric == "latency"]:
        notes.append(Line(terms(record, leads), "aside"))
    page: Page = [list(_verdicts(record)), notes, [*broken, *tripped]]
    return list(filter(None, page))


def _where(result: Result) -> str:
    return "in the working tree" if result.case["git"] == "." else f"at {result.case['git']}"


def _verdicts(record: Record) -> Iterator[Line | Table]:
    sections, params = Sections(record, Labels(record)), {each.id: each.case["params"] for each in record.results}
    gated: dict[str, list[Comparison]] = {}
    for each in (each for each in record.comparisons if each.gate):
        gated.setdefault(each.candidate, []).append(each)
    void = tests_that_stopped_working(record)
    rows, tones = [], []
    for each in (each for each in record.comparisons if each.metric == "latency"):
        (verdict, tone), own = sections.verdict(each), params[each.candidate]
        gate = _gate(gated.get(each.candidate, []))
        if own["test"] in void:
            verdict, tone, gate = "the timed calls skip the work", "bad", "failed"
        rows.append([own["test"], own.get("group", ""), *sections.latencies(each), verdict, gate])
        tones.append(tone)
    if rows:
        header = ["test", "group", "before", "after", "verdict", "gate"]
        yield Table(header, rows, tones, 1, ("group", "verdict")).without_empty_columns()
    if waiting := [own for own in gated.values() if _gate(own).startswith("undecided")]:
        times = [max(each.time_to_settle or 0.0 for each in own) for own in waiting]
        advice = f" --infermeter-time={rounded_up(median(times))}s would probably settle half." if all(times) else ""
        yield Line(f"The gate is undecided for {len(waiting)} of {len(gated)} tests.{advice}", "doubt")
        if any("(mean" in _gate(own) for own in waiting):
            yield Line("(mean): the typical call passed, but the total time, with any stalls, is still open.", "aside")


def _gate(gated: list[Comparison]) -> str:
    """The worst state, with its metrics unless the typical call is among them."""
    for state in _WORST_FIRST:
        if metrics := [each.metric for each in gated if each.gate and each.gate.state == state]:
            named = state != "passed" and "latency" not in metrics
            return state + f" ({', '.join(registry.metric(name).label for name in metrics)})" * named
    return ""
