"""The answer as a few hundred bytes of JSON for each side, for a script or an agent."""

from __future__ import annotations

import json
from typing import Any

from infermeter.core.analysis.problems import problems_of, unwritten
from infermeter.core.analysis.summary import by_candidate
from infermeter.core.spec.record import Comparison, Record, Result, Tried, Tuning
from infermeter.report.answer import answer_of, winner_of
from infermeter.report.labels import Labels
from infermeter.report.view import last_step, top_level_results
from infermeter.search.tuning.report import in_words

_MOST_PROBLEMS = 3
_LONGEST_REASON = 300
_BASELINE = "It is the baseline, which the others are checked against."


def write(record: Record) -> str:
    problems = [*problems_of(record), *unwritten(record)]
    sentences = [answer_of(record), *(problem.sentence for problem in problems[:_MOST_PROBLEMS])]
    status = problems[0].status if problems else "ok"
    if record.tuning:
        winner, sides = _of_tuning(record, record.tuning)
    else:
        winner, sides = _of_sides(top_level_results(last_step(record) if record.bisection else record))
    return _as_json(status, " ".join(dict.fromkeys(sentences)), winner, sides)


def write_error(message: str) -> str:
    """Return the summary of a command that was refused."""
    return _as_json("failed", message, None, [])


def _as_json(status: str, sentence: str, winner: str | None, sides: list[dict[str, Any]]) -> str:
    return json.dumps({"status": status, "sentence": sentence, "winner": winner, "sides": sides}) + "\n"


def _side(
    name: str, latency: float | None, ratio: Comparison | Tried | None, correct: str, reason: str | None
) -> dict[str, Any]:
    """The speed-up is the inverse of the ratio of times, and so the ends of its interval change places."""
    ratios = (ratio.ratio, ratio.high, ratio.low) if ratio else (None, None, None)
    speedup, low, high = (_rounded(1 / value) if value else None for value in ratios)
    figures = {"latency": _rounded(latency), "speedup": speedup, "low": low, "high": high}
    return {"name": name, **figures, "correct": correct, "reason": (reason or "")[:_LONGEST_REASON]}


def _rounded(value: float | None) -> float | None:
    return None if value is None else float(f"{value:.4g}")


def _latency(result: Result | None) -> float | None:
    metric = result.metrics.get("latency") if result else None
    return metric.value if metric else None


def _of_sides(record: Record) -> tuple[str | None, list[dict[str, Any]]]:
    leads = {each.candidate: each for own in by_candidate(record) for each in own}
    baselines = {each.baseline for each in leads.values()}
    working_groups = {result.group for result in record.results if result.side == 0 and result.status == "ok"}
    sides = []
    for result in record.results:
        if lead := leads.get(result.id):
            sides.append(_side(result.name, _latency(result), lead, lead.correct, lead.correct_reason))
        elif result.error:
            has_raised = result.error.kind in ("exception", "crash") and result.group in working_groups
            sides.append(_side(result.name, None, None, "no" if has_raised else "unknown", result.error.message))
        elif result.id in baselines:
            side = _side(result.name, _latency(result), None, "yes", _BASELINE)
            sides.append({**side, "speedup": 1.0, "low": 1.0, "high": 1.0})
        else:
            sides.append(_side(result.name, _latency(result), None, "unknown", "It was compared with nothing."))
    winner = winner_of(record, Labels(record))
    return winner.name if winner else None, sides


def _of_tuning(record: Record, tuning: Tuning) -> tuple[str | None, list[dict[str, Any]]]:
    results = {result.id: result for result in record.results}
    sides, winner = [], None
    for tried in tuning.candidates:
        name = tried.change or in_words(tried.change)
        correct, reason = tried.correct or "unknown", tried.correct_reason or tried.reason
        if not tried.change:
            correct, reason = "yes", _BASELINE
        sides.append(_side(name, _latency(results.get(tried.result or "")), tried, correct, reason))
        if tried.change == tuning.change and tried.state == "right" and not tuning.stopped:
            winner = name
    return winner, sides
