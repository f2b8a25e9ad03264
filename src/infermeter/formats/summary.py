"""Writes the answer as a few hundred bytes of JSON for each side, for a script or an agent."""

from __future__ import annotations

import json
import sys
from typing import Any

from infermeter.core.analysis.problems import problems_of, write_problems
from infermeter.core.spec.record import Comparison, Record, Result, Tried, Tuning
from infermeter.report.answer import answer_of, winner_of
from infermeter.report.comparisons import lead_comparisons
from infermeter.report.splitting import deciding_step, top_level_results
from infermeter.search.tuning.report import in_words

_MAX_PROBLEMS = 3
_MAX_REASON_LENGTH = 300
_USUAL_DIGITS = 4
_BASELINE_REASON = "It is the baseline, which the others are checked against."

#: This is one entry of the summary's `sides`.
_SideEntry = dict[str, Any]


def write(record: Record) -> str:
    """Return a record's summary: its status, its answer with the first few problems, the winner, and each side."""
    problems = [*problems_of(record), *write_problems(record)]
    answer = answer_of(record)
    unsaid = [problem.sentence for problem in problems if _letters(problem.sentence) not in _letters(answer)]
    sentences = [answer, *unsaid[:_MAX_PROBLEMS]]
    status = problems[0].status if problems else "ok"
    if record.tuning:
        winner = _tuning_winner(record.tuning)
        sides = _tuning_entries(record, record.tuning)
    else:
        measured = top_level_results(deciding_step(record) if record.bisection else record)
        winning_result = winner_of(measured)
        winner = winning_result.name if winning_result else None
        sides = _result_entries(measured)
    return _to_json(status, " ".join(dict.fromkeys(sentences)), winner, sides)


def _letters(text: str) -> str:
    """Return a text's letters and digits in lower case, so that two wordings of one sentence compare equal."""
    return "".join(filter(str.isalnum, text.lower()))


def write_error(message: str) -> str:
    """Return the summary of a command that was refused."""
    return _to_json(status="failed", sentence=message, winner=None, sides=[])


def _to_json(status: str, sentence: str, winner: str | None, sides: list[_SideEntry]) -> str:
    """Return the summary's four fields as one line of JSON."""
    return json.dumps({"status": status, "sentence": sentence, "winner": winner, "sides": sides}) + "\n"


def _result_entries(record: Record) -> list[_SideEntry]:
    """Return an entry for each top-level result: a candidate, a failure, a baseline, or one that was not compared."""
    lead_by_candidate = {lead.candidate: lead for lead in lead_comparisons(record)}
    verdict_by_candidate = {
        comparison.candidate: comparison for comparison in record.comparisons if comparison.output_check
    }
    baseline_ids = {lead.baseline for lead in (*lead_by_candidate.values(), *verdict_by_candidate.values())}
    groups_with_working_baseline = {
        result.group for result in record.results if result.side == 0 and result.status == "ok"
    }
    entries = []
    for result in record.results:
        if lead := lead_by_candidate.get(result.id):
            entry = _side_entry(result.name, result, lead.correct, lead.correct_reason, estimate=lead)
        elif verdict := verdict_by_candidate.get(result.id):  # it was checked, and not timed
            entry = _side_entry(result.name, None, verdict.correct, verdict.correct_reason)
        elif result.error:
            # A side is incorrect if it raised or crashed where the baseline did not.
            is_incorrect = result.error.kind in ("exception", "crash") and result.group in groups_with_working_baseline
            entry = _side_entry(result.name, None, "no" if is_incorrect else "unknown", result.error.message)
        elif result.id in baseline_ids:
            entry = _side_entry(result.name, result, "yes", _BASELINE_REASON)
            entry.update(speedup=1.0, low=1.0, high=1.0)
            if result.under_load and result.under_load.correct != "yes":
                entry.update(correct=result.under_load.correct, reason=result.under_load.sentence)
        elif result.under_load:
            entry = _side_entry(result.name, result, result.under_load.correct, result.under_load.sentence)
        else:
            entry = _side_entry(result.name, result, "unknown", "It was compared with nothing.")
        entries.append(entry)
    return entries


def _tuning_entries(record: Record, tuning: Tuning) -> list[_SideEntry]:
    """Return an entry for each candidate of `tune`, the baseline included."""
    results = {result.id: result for result in record.results}
    entries = []
    for candidate in tuning.candidates:
        if candidate.change:
            correct = candidate.correct or "unknown"
            reason = candidate.correct_reason or candidate.reason
        else:
            correct = "yes"
            reason = _BASELINE_REASON
        result = results.get(candidate.result or "")
        entries.append(_side_entry(_candidate_name(candidate.change), result, correct, reason, estimate=candidate))
    return entries


def _tuning_winner(tuning: Tuning) -> str | None:
    """Return the name of the candidate that `tune` recommends, or None if it was stopped or the best is not right."""
    is_right = any(candidate.change == tuning.change and candidate.state == "right" for candidate in tuning.candidates)
    return _candidate_name(tuning.change) if is_right and not tuning.stopped else None


def _candidate_name(change: str) -> str:
    """Name a candidate of `tune` by its change. The baseline has none, and is named in words."""
    return change or in_words(change)


def _side_entry(
    name: str, result: Result | None, correct: str, reason: str | None, estimate: Comparison | Tried | None = None
) -> _SideEntry:
    """Return one side's entry. Its latency comes from `result`, and its speed-up from the ratio in `estimate`."""
    latency = result.metrics.get("latency") if result else None
    # The speed-up is the inverse of the ratio of times, so the ends of its interval change places.
    ratios = (estimate.ratio, estimate.high, estimate.low) if estimate else (None, None, None)
    speedup, low, high = _round_apart([1 / ratio if ratio else None for ratio in ratios])
    return {
        "name": name,
        "latency": _round(latency.value) if latency and latency.value is not None else None,
        "speedup": speedup,
        "low": low,
        "high": high,
        "correct": correct,
        "reason": (reason or "")[:_MAX_REASON_LENGTH],
    }


def _round_apart(values: list[float | None]) -> list[float | None]:
    """Round values to the fewest digits that keep them apart, so that a narrow interval does not become a point."""
    for digits in range(_USUAL_DIGITS, sys.float_info.dig):
        rounded = [None if value is None else _round(value, digits) for value in values]
        if len(set(rounded)) == len(set(values)):
            return rounded
    return values


def _round(value: float, digits: int = _USUAL_DIGITS) -> float:
    """Round a value to a number of significant digits."""
    return float(f"{value:.{digits}g}")
