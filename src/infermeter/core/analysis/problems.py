"""What is wrong with a record, in words. The exit status and the status of `--format summary` follow from this."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

from infermeter.core.analysis.correctness import is_unproven, is_wrong
from infermeter.core.spec import registry
from infermeter.core.spec.record import Comparison, Finding, Record
from infermeter.core.spec.settings import Rules
from infermeter.core.text.digits import percent

Status = Literal["ok", "wrong", "regression", "undecided", "failed"]
_WORST_FIRST: tuple[Status, ...] = ("failed", "wrong", "regression", "undecided")
#: Findings that fail a gate, as it has compared nothing, or nothing that means what it should.
VOID_GATES = ("gate_unmeasured", "nothing_compared", "work_not_timed")
_UNWRITTEN = ("not_saved", "model_not_saved")


@dataclass(frozen=True)
class Problem:
    status: Status
    #: 0 for something undecided that the user lets pass.
    exit_status: int
    sentence: str


def problems_of(record: Record) -> list[Problem]:
    """Return the record's problems, the worst first."""
    if record.bisection:  # tripped gates and failed commits are steps of its search
        problems = (
            [Problem("undecided", 0, record.bisection.sentence)] if record.bisection.verdict == "undecided" else []
        )
    elif record.tuning:  # and so are failed candidates
        problems = list(_of_tuning(record))
    else:
        problems = [*_failures(record), *_of_comparisons(record)]
    return sorted(dict.fromkeys(problems), key=lambda problem: _WORST_FIRST.index(problem.status))


def exit_status(record: Record) -> int:
    """Return 3 if a case failed; 1 if a candidate is incorrect or a gate fails; 2 if a check could not run; or 0."""
    statuses = {problem.exit_status for problem in problems_of(record)}
    return next((status for status in (3, 1, 2) if status in statuses), 0)


def unwritten(record: Record) -> list[Problem]:
    """Return the results and the models that could not be written, for which a command exits with 2."""
    return [Problem("failed", 2, finding.message) for finding in record.findings if finding.code in _UNWRITTEN]


def fails_gate(comparison: Comparison) -> bool:
    """Return whether the gate on this metric fails the command."""
    return any(problem.exit_status for problem in _of_gate(comparison, ""))


def nothing_compared(comparisons: list[Comparison], rules: Rules) -> list[Finding]:
    """Return the finding that fails a gate which no comparison reached."""
    is_reported = any(finding.code in VOID_GATES for each in comparisons for finding in each.findings)
    if not rules.has_gate or is_reported or any(each.gate for each in comparisons):
        return []
    message = "The gate compared nothing, so it fails. Check that both sides have the case and the metric."
    return [Finding("nothing_compared", message)]


def _of_tuning(record: Record) -> Iterator[Problem]:
    tuning = record.tuning
    assert tuning
    if all(candidate.state != "right" for candidate in tuning.candidates):
        yield Problem("regression", 1, tuning.sentence)
    if tuning.stopped or tuning.untried:
        yield Problem("undecided", 0, tuning.sentence)


def _failures(record: Record) -> Iterator[Problem]:
    """Of saved results, only a case that used to work counts as failed."""
    for finding in record.findings:
        if finding.code == "newly_failed":
            yield Problem("failed", 3, finding.message)
        elif finding.code in VOID_GATES:
            yield Problem("undecided", 1, finding.message)
    is_saved = any(finding.code == "not_compared" for finding in record.findings)
    if is_saved or any(each.method == "saved" for each in record.comparisons):
        return
    for result in record.results:
        if result.status == "failed":
            cause = result.error.message.partition("\n")[0] if result.error else "no reason was recorded"
            yield Problem("failed", 3, f"{result.name} failed: {cause}")


def _of_comparisons(record: Record) -> Iterator[Problem]:
    names = {result.id: result.name for result in record.results}
    for each in record.comparisons:
        name = names.get(each.candidate, "The candidate")
        yield from _of_gate(each, name)
        if not each.output_check:  # its pair's leading comparison has the same verdict
            continue
        if is_wrong(each):
            yield Problem("wrong", 1, f"{name} is incorrect. {each.correct_reason}")
        elif any(finding.code == "limit_unjudged" for finding in each.findings):
            yield Problem("failed", 2, f"{name} could not be held to its limit. {each.correct_reason}")
        elif is_unproven(each):
            sentence = f"{name} is not known to be correct. {each.correct_reason}"
            yield Problem("undecided", 1 if each.fail_if_undecided else 0, sentence)


def _of_gate(comparison: Comparison, name: str) -> Iterator[Problem]:
    for finding in comparison.findings:
        if finding.code in VOID_GATES:
            is_gated = comparison.gate or finding.code != "work_not_timed"
            yield Problem("undecided", 1 if is_gated else 0, f"{name}: {finding.message}")
    gate = comparison.gate
    if not gate or gate.state == "passed":
        return
    words = f"{percent(gate.threshold)} gate on {registry.metric(comparison.metric).label}"
    if gate.state == "tripped":
        yield Problem("regression", 1, f"{name} trips the {words}: {comparison.sentence}.")
    else:
        sentence = f"{name} neither passes nor trips the {words}: {comparison.sentence}."
        yield Problem("undecided", 1 if comparison.fail_if_undecided else 0, sentence)
