"""Says what is wrong with a record. The exit status and the status of `--format summary` follow from this."""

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
_STATUSES_WORST_FIRST: tuple[Status, ...] = ("failed", "wrong", "regression", "undecided")

_EXIT_OK = 0
#: A candidate is incorrect, or a gate fails.
_EXIT_REJECTED = 1
#: A check could not run, or a file could not be written.
_EXIT_COULD_NOT_RUN = 2
_EXIT_CASE_FAILED = 3
_EXIT_STATUSES_WORST_FIRST = (_EXIT_CASE_FAILED, _EXIT_REJECTED, _EXIT_COULD_NOT_RUN)

#: The codes of the findings that fail a gate because it compared nothing, or nothing that means what it should.
VOID_GATES = ("gate_unmeasured", "nothing_compared", "work_not_timed")
_WRITE_FAILURE_CODES = ("not_saved", "model_not_saved")


@dataclass(frozen=True)
class Problem:
    """One thing that is wrong or undecided in a record."""

    status: Status
    #: The exit status that it calls for. It is 0 for something undecided that the user lets pass.
    exit_status: int
    sentence: str


def problems_of(record: Record) -> list[Problem]:
    """Return the record's problems, the worst first."""
    # In a bisection or a tuning, tripped gates and failed cases are only steps of the search.
    if record.bisection:
        if record.bisection.verdict == "undecided":
            return [Problem("undecided", _EXIT_OK, record.bisection.sentence)]
        return []
    if record.tuning:
        problems = list(_tuning_problems(record))
    else:
        problems = [*_finding_problems(record), *_failed_cases(record), *_comparison_problems(record)]
        problems += _load_problems(record)
    return sorted(dict.fromkeys(problems), key=lambda problem: _STATUSES_WORST_FIRST.index(problem.status))


def exit_status(record: Record) -> int:
    """Return 3 if a case failed; 1 if a candidate is incorrect or a gate fails; 2 if a check could not run; or 0."""
    statuses = {problem.exit_status for problem in problems_of(record)}
    return next((status for status in _EXIT_STATUSES_WORST_FIRST if status in statuses), _EXIT_OK)


def write_problems(record: Record) -> list[Problem]:
    """Return a problem for each result or model that could not be written, for which a command exits with 2."""
    return [
        Problem("failed", _EXIT_COULD_NOT_RUN, finding.message)
        for finding in record.findings
        if finding.code in _WRITE_FAILURE_CODES
    ]


def fails_gate(comparison: Comparison) -> bool:
    """Return whether the gate on this comparison's metric fails the command."""
    return any(problem.exit_status != _EXIT_OK for problem in _gate_problems(comparison, ""))


def nothing_compared(comparisons: list[Comparison], rules: Rules) -> list[Finding]:
    """Return the finding that fails a gate which no comparison reached, unless another finding already says so."""
    is_reported = any(finding.code in VOID_GATES for comparison in comparisons for finding in comparison.findings)
    if not rules.has_gate or is_reported or any(comparison.gate for comparison in comparisons):
        return []
    message = "The gate compared nothing, so it fails. Check that both sides have the case and the metric."
    return [Finding("nothing_compared", message)]


def _tuning_problems(record: Record) -> Iterator[Problem]:
    """Yield a problem if tuning found no acceptable candidate, and one if it did not get through them all."""
    tuning = record.tuning
    assert tuning
    if all(candidate.state != "right" for candidate in tuning.candidates):
        yield Problem("regression", _EXIT_REJECTED, tuning.sentence)
    if tuning.stopped or tuning.untried:
        yield Problem("undecided", _EXIT_OK, tuning.sentence)


def _finding_problems(record: Record) -> Iterator[Problem]:
    """Yield a problem for each of the record's own findings that reports a newly failed case or a void gate."""
    for finding in record.findings:
        if finding.code == "newly_failed":
            yield Problem("failed", _EXIT_CASE_FAILED, finding.message)
        elif finding.code in VOID_GATES:
            yield Problem("undecided", _EXIT_REJECTED, finding.message)


def _failed_cases(record: Record) -> Iterator[Problem]:
    """Yield a problem for each case that failed, unless the record compares saved results.

    Among those, only a case that used to work counts as failed, and a finding reports it.
    """
    if any(finding.code == "not_compared" for finding in record.findings):
        return
    if any(comparison.method == "saved" for comparison in record.comparisons):
        return
    # A kernel that crashes is an incorrect candidate, and is reported as one.
    incorrect_ids = {comparison.candidate for comparison in record.comparisons if is_wrong(comparison)}
    for result in record.results:
        if result.status == "failed" and result.id not in incorrect_ids:
            cause = result.error.message.partition("\n")[0] if result.error else "no reason was recorded"
            yield Problem("failed", _EXIT_CASE_FAILED, f"{result.name} failed: {cause}")


def _comparison_problems(record: Record) -> Iterator[Problem]:
    """Yield a problem for each gate that does not pass, and each candidate that is not known to be correct."""
    names = {result.id: result.name for result in record.results}
    for comparison in record.comparisons:
        name = names.get(comparison.candidate, "The candidate")
        yield from _gate_problems(comparison, name)
        if not comparison.output_check:  # the leading comparison of these two sides has the same verdict
            continue
        reason = comparison.correct_reason
        if is_wrong(comparison):
            yield Problem("wrong", _EXIT_REJECTED, f"{name} is incorrect. {reason}")
        elif any(finding.code == "limit_unjudged" for finding in comparison.findings):
            yield Problem("failed", _EXIT_COULD_NOT_RUN, f"{name} could not be held to its limit. {reason}")
        elif is_unproven(comparison):
            yield _undecided_problem(comparison, f"{name} is not known to be correct. {reason}")


def _load_problems(record: Record) -> Iterator[Problem]:
    """Yield a problem for each server whose answers are not known to hold under load, unless a comparison says so."""
    if any(comparison.method == "saved" for comparison in record.comparisons):
        return
    reasons = {comparison.correct_reason for comparison in record.comparisons if comparison.must_be_correct}
    for result in record.results:
        under_load = result.under_load
        if not under_load or not under_load.must_be_correct or under_load.sentence in reasons:
            continue
        if under_load.correct == "no":
            yield Problem("wrong", _EXIT_REJECTED, f"{result.name} is incorrect. {under_load.sentence}")
        elif under_load.correct == "unknown":
            is_gated = (result.asked or {}).get("settings", {}).get("fail_if_undecided")
            sentence = f"{result.name} is not known to be correct. {under_load.sentence}"
            yield Problem("undecided", _EXIT_REJECTED if is_gated else _EXIT_OK, sentence)


def _gate_problems(comparison: Comparison, name: str) -> Iterator[Problem]:
    """Yield a problem if a comparison's gate is void, tripped or undecided. `name` is that of the candidate."""
    gate = comparison.gate
    for finding in comparison.findings:
        if finding.code in VOID_GATES:
            is_gated = gate or finding.code != "work_not_timed"
            yield Problem("undecided", _EXIT_REJECTED if is_gated else _EXIT_OK, f"{name}: {finding.message}")
    if not gate or gate.state == "passed":
        return
    gate_words = f"{percent(gate.threshold)} gate on {registry.metric(comparison.metric).label}"
    if gate.state == "tripped":
        yield Problem("regression", _EXIT_REJECTED, f"{name} trips the {gate_words}: {comparison.sentence}.")
    else:
        yield _undecided_problem(
            comparison, f"{name} neither passes nor trips the {gate_words}: {comparison.sentence}."
        )


def _undecided_problem(comparison: Comparison, sentence: str) -> Problem:
    """Return a problem that fails the command only if the comparison was made under `--fail-if-undecided`."""
    return Problem("undecided", _EXIT_REJECTED if comparison.fail_if_undecided else _EXIT_OK, sentence)
