"""Shows the comparison of a test suite between two revisions, in pytest's terminal summary."""

from __future__ import annotations

from statistics import median

from infermeter.core.spec import registry
from infermeter.core.spec.record import Comparison, Record, Result
from infermeter.report.caveats import terms
from infermeter.report.comparisons import BESIDE_VERDICT, ComparisonIndex, rounded_up
from infermeter.report.labels import Labels
from infermeter.report.page import Line, Page, Section, Table, Tone, without_empty_sections
from infermeter.workloads.pytest_suite.analysis import failed_tests, id_of_test, tests_that_stopped_working

_GATE_STATES_WORST_FIRST = ("tripped", "undecided", "passed")
_MEAN_LEGEND = "(mean): the typical call passed, but the total time, with any stalls, is undecided."


def suite_page(record: Record) -> Page:
    """Return a suite's verdicts, then any doubts, and last the tests that fail the run, by their full ids."""
    leads = [comparison for comparison in record.comparisons if comparison.metric == "latency"]
    gated_by_candidate: dict[str, list[Comparison]] = {}
    for comparison in record.comparisons:
        if comparison.gate:
            gated_by_candidate.setdefault(comparison.candidate, []).append(comparison)

    verdicts: Section = []
    notes = _doubt_lines(record)
    if leads:
        verdicts.append(_verdict_table(record, leads, gated_by_candidate))
        notes.append(Line(terms(record, leads), "aside"))
    verdicts += _undecided_lines(gated_by_candidate)
    return without_empty_sections([verdicts, notes, _failure_lines(record)])


def _verdict_table(record: Record, leads: list[Comparison], gated_by_candidate: dict[str, list[Comparison]]) -> Table:
    """Return a table with each test's two latencies, its verdict and the state of its gates."""
    index = ComparisonIndex(record, Labels(record))
    tests_without_work = tests_that_stopped_working(record)
    rows = []
    tones: list[Tone] = []
    for lead in leads:
        params = index.results[lead.candidate].case["params"]
        if params["test"] in tests_without_work:
            verdict = "the timed calls skip the work"
            tone: Tone = "bad"
            gate = "failed"
        else:
            verdict, tone = index.verdict(lead)
            gate = _gate_cell(gated_by_candidate.get(lead.candidate, []))
        rows.append([params["test"], params.get("group", ""), *index.latencies(lead), verdict, gate])
        tones.append(tone)
    header = ["test", "group", "before", "after", "verdict", "gate"]
    return Table(header, rows, tones, keys=1, prose=("group", "verdict")).without_empty_columns()


def _worst_gates(gated: list[Comparison]) -> tuple[str, list[str]]:
    """Return the worst state among one test's gates, and the metrics in that state. Both are empty without gates."""
    for state in _GATE_STATES_WORST_FIRST:
        metrics = [comparison.metric for comparison in gated if comparison.gate and comparison.gate.state == state]
        if metrics:
            return state, metrics
    return "", []


def _gate_cell(gated: list[Comparison]) -> str:
    """Return the worst state among one test's gates. Unless it is `passed` or holds for latency, its metrics follow."""
    state, metrics = _worst_gates(gated)
    if not metrics or state == "passed" or "latency" in metrics:
        return state
    return f"{state} ({', '.join(registry.metric(name).label for name in metrics)})"


def _undecided_lines(gated_by_candidate: dict[str, list[Comparison]]) -> list[Line]:
    """Return the lines that count the tests whose gate is undecided, and say how much time would settle half."""
    undecided_tests = []
    for gated in gated_by_candidate.values():
        state, _ = _worst_gates(gated)
        if state == "undecided":
            undecided_tests.append(gated)
    if not undecided_tests:
        return []

    text = f"The gate is undecided for {len(undecided_tests)} of {len(gated_by_candidate)} tests."
    seconds_to_settle = [max(comparison.time_to_settle or 0.0 for comparison in gated) for gated in undecided_tests]
    if all(seconds_to_settle):
        text += f" --infermeter-time={rounded_up(median(seconds_to_settle))}s would probably settle half."
    lines = [Line(text, "doubt")]
    if any("(mean" in _gate_cell(gated) for gated in undecided_tests):
        lines.append(Line(_MEAN_LEGEND, "aside"))
    return lines


def _doubt_lines(record: Record) -> Section:
    """Return the tests' distinct findings that put a verdict in doubt, and then the findings of the whole record."""
    test_doubts = [
        f"{id_of_test(result)}, {_describe_revision(result)}: {finding.message}"
        for result in record.results
        for finding in result.findings
        if finding.code in BESIDE_VERDICT
    ]
    record_doubts = [finding.message for finding in record.findings]
    return [Line(text, "doubt") for text in (*dict.fromkeys(test_doubts), *record_doubts)]


def _failure_lines(record: Record) -> Section:
    """Return a line for each other test that could not be measured, and then one for each test that fails the run."""
    reason_by_failed_test = failed_tests(record)
    lines: Section = []
    for result in record.results:
        if result.error and id_of_test(result) not in reason_by_failed_test:
            text = f"{id_of_test(result)} cannot be measured {_describe_revision(result)}: {result.error.message}"
            lines.append(Line(text, "bad"))
    lines += [Line(f"FAILED {test} - {reason}", "bad") for test, reason in reason_by_failed_test.items()]
    return lines


def _describe_revision(result: Result) -> str:
    """Return where a result was measured: `in the working tree`, or `at` and its git revision."""
    return "in the working tree" if result.case["git"] == "." else f"at {result.case['git']}"
