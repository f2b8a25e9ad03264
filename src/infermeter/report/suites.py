"""What a test suite's comparison comes to, for pytest's summary."""

from __future__ import annotations

from infermeter.analysis.summary import fails_gate
from infermeter.report.comparisons import comparison_sections
from infermeter.report.labels import Labels
from infermeter.report.page import Line, Page
from infermeter.spec import registry
from infermeter.spec.record import Record


def suite_page(record: Record) -> Page:
    """The tests that fail the run come last, by their whole ids."""
    tests = {result.id: result.case["params"]["test"] for result in record.results}
    broken = [
        Line(f"{tests[each.id]} cannot be measured at {each.case['git']}: {each.error.message}", "bad")
        for each in record.results
        if each.error
    ]
    tripped: dict[str, Line] = {}
    for each in filter(fails_gate, record.comparisons):
        what = "" if each.metric == "latency" else f"{registry.metric(each.metric).label} "
        tripped.setdefault(each.candidate, Line(f"FAILED {tests[each.candidate]} - {what}{each.sentence}", "bad"))
    notes = [Line(finding.message, "doubt") for finding in record.findings]
    page: Page = [*comparison_sections(record, Labels(record)), [*notes], [*broken, *tripped.values()]]
    return list(filter(None, page))
