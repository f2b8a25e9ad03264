"""The notes that go with a verdict: on correctness, on gates, and on the time that would settle an undecided one."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from infermeter.core.analysis.correctness import UNJUDGED
from infermeter.core.analysis.problems import VOID_GATES
from infermeter.core.analysis.series import is_time
from infermeter.core.spec import registry
from infermeter.core.spec.metrics import MEAN
from infermeter.core.spec.record import Comparison, OutputCheck
from infermeter.core.text.digits import number, percent
from infermeter.report.comparisons import BESIDE_VERDICT, ComparisonIndex, metric_title, rounded_up
from infermeter.report.page import Line, Tone

_HOUR_SECONDS = 3600
_TURN_DESCRIPTIONS = {
    "slices": "in slices of about 50 ms, within each call",
    "tokens": "every few tokens, within each generation",
}
#: These findings of a comparison always fail the command.
_FAILING_CODES = ("gate_unmeasured", "limit_unjudged")


def first_screen_notes(lead: Comparison, index: ComparisonIndex, is_only_candidate: bool) -> Iterator[Line]:
    """Yield the first screen's notes on a candidate. One of many gets only what is unusual: the table has the rest."""
    for phase in index.phases(lead):
        contradicts_verdict = {phase.verdict, lead.verdict} == {"faster", "slower"}
        if is_only_candidate or contradicts_verdict:
            yield Line(index.phase_text(phase))

    quality = lead.quality
    is_explained_by_finding = any(finding.code in UNJUDGED for finding in lead.findings)
    is_explained_by_quality = quality is not None and not quality.doubt
    if lead.correct == "unknown" and not is_explained_by_finding and not is_explained_by_quality:
        yield from correctness_lines([lead])
    yield from closing_lines([lead], index)

    is_gated = bool(lead.gate or index.other_gated(lead))
    # The line on quality already gives the reason for such a loss.
    is_plain_loss = quality is not None and quality.verdict == "lost" and not quality.fault
    for note in pair_notes(lead, index, advise_time=is_only_candidate or is_gated):
        if note.tone and not (is_plain_loss and note.text == lead.correct_reason):
            yield note


def pair_notes(lead: Comparison, index: ComparisonIndex, advise_time: bool = True) -> Iterator[Line]:
    """Yield the notes on a pair of sides: those of its lead comparison, then those of its phases and other gates."""
    others = list({other.metric: other for other in (*index.phases(lead), *index.other_gated(lead))}.values())
    advised = _comparison_to_advise_on(lead, others) if advise_time else None
    yield from _comparison_notes(lead, advise_time=lead is advised)
    for other in others:
        repeats_lead_gate = other.metric == MEAN and other.gate == lead.gate
        without_repeats = replace(other, findings=[], gate=None if repeats_lead_gate else other.gate)
        for note in _comparison_notes(without_repeats, advise_time=other is advised):
            yield replace(note, text=f"{metric_title(other.metric)}: {note.text}")


def _comparison_to_advise_on(lead: Comparison, others: list[Comparison]) -> Comparison | None:
    """Return the one comparison of a pair whose need for more time is reported.

    That is whichever needs the most among the verdict and the undecided gates, or else the phase that needs the least.
    """
    unsettled = [other for other in others if other.more_time]
    essential = [other for other in unsettled if other.gate and other.gate.state == "undecided"]
    if lead.more_time:
        essential.insert(0, lead)
    if essential:
        return max(essential, key=lambda comparison: comparison.more_time or 0.0)
    return min(unsettled, key=lambda comparison: comparison.more_time or 0.0, default=None)


def _comparison_notes(comparison: Comparison, advise_time: bool) -> Iterator[Line]:
    """Yield the notes on one comparison: wrong outputs, its gate, more time, the break-even point and its findings."""
    if comparison.output_check and comparison.correct == "no":
        reason = _why_incorrect(comparison, comparison.output_check)
        yield Line(reason, "bad" if comparison.must_be_correct else "doubt")
    if gate_note := _gate_note(comparison):
        yield gate_note
    if advise_time and comparison.more_time:
        yield Line(_time_advice(comparison.more_time, comparison.time_to_settle), "doubt")
    if comparison.break_even_calls is not None:
        yield Line(_break_even_text(comparison.break_even_calls, comparison.break_even_calls_with_export))
    for finding in comparison.findings:
        fails_gate = finding.code == "work_not_timed" and comparison.gate is not None
        yield Line(finding.message, "bad" if finding.code in _FAILING_CODES or fails_gate else "doubt")


def _why_incorrect(comparison: Comparison, check: OutputCheck) -> str:
    """Return why a candidate is incorrect, with the way to accept a difference that may be meant."""
    if comparison.quality and comparison.quality.verdict == "lost":
        return comparison.correct_reason or ""
    reason = f"Outputs differ: {check.message}."
    if check.is_fault or not comparison.must_be_correct:
        return reason
    tolerance_flag = "--tolerance or " if check.tolerance and check.relative_error else ""
    return f"{reason} If that is expected, give {tolerance_flag}--allow-different-outputs."


def _gate_note(comparison: Comparison) -> Line | None:
    """Return a line for a comparison whose gate tripped or is undecided, and None for any other."""
    state = comparison.gate.state if comparison.gate else None
    if state == "tripped":
        has_failed_requests = any(finding.code == "failed_requests" for finding in comparison.findings)
        if has_failed_requests or comparison.verdict == "inconclusive":
            return Line("Gate tripped.", "bad")
        return Line(f"Gate tripped: surely {_gate_limit_text(comparison)}.", "bad")
    if state == "undecided":
        tone: Tone = "bad" if comparison.fail_if_undecided else "doubt"
        return Line(f"Gate undecided: it may or may not be {_gate_limit_text(comparison)}.", tone)
    return None


def _gate_limit_text(comparison: Comparison) -> str:
    """Return the change that trips a comparison's gate, as in `more than 5% slower`."""
    assert comparison.gate
    if is_time(comparison.metric):
        worse = "slower"
    elif registry.metric(comparison.metric).better == "higher":
        worse = "smaller"
    else:
        worse = "larger"
    return f"more than {percent(comparison.gate.threshold)} {worse}"


def _time_advice(more_seconds: float, total_seconds: float | None) -> str:
    """Return the sentence that says how much `--time` would probably settle an undecided comparison."""
    if more_seconds > _HOUR_SECONDS:
        return "It lies so near the limit, for this much noise, that even an hour is unlikely to settle it."
    if total_seconds:
        return f"A run with --time {rounded_up(total_seconds)}s would probably settle it."
    return f"About {number(more_seconds, 2)} s more --time would probably settle it."


def _break_even_text(calls: int, calls_with_export: int | None) -> str:
    """Return the sentence that says after how many calls compiling has paid for itself."""
    when = f"after {calls:,} calls" if calls > 1 else "from the first call"
    with_export = "" if calls_with_export is None else f" ({calls_with_export:,} with the export)"
    return f"Compiling pays for itself {when}{with_export}."


def side_finding_notes(lead: Comparison, index: ComparisonIndex) -> Iterator[Line]:
    """Yield those findings of a comparison's two sides that put its verdict in doubt."""
    for role, result_id in (("Baseline", lead.baseline), ("Candidate", lead.candidate)):
        if result_id not in index.results:
            continue
        for finding in index.results[result_id].findings:
            if finding.code in BESIDE_VERDICT:
                yield Line(f"{role}: {finding.message}", "doubt")


def correctness_lines(leads: list[Comparison]) -> Iterator[Line]:
    """Yield what was checked if all are correct, and each reason for an `unknown`. `pair_notes` reports a `no`."""
    checks = [lead.output_check for lead in leads if lead.output_check]
    if checks and all(lead.correct == "yes" for lead in leads):
        worst = max(checks, key=lambda check: (check.parted_at is not None, check.relative_error or 0.0))
        reason = (leads[0].correct_reason or "").rstrip(".")
        yield Line(f"{reason} ({worst.message}).", "good", 1)
    unknown_by_reason = {lead.correct_reason: lead for lead in leads if lead.output_check and lead.correct == "unknown"}
    for lead in unknown_by_reason.values():
        tone: Tone = ""
        if lead.must_be_correct:
            tone = "bad" if lead.fail_if_undecided else "doubt"
        yield Line(lead.correct_reason or "", tone, 1)


def closing_lines(leads: list[Comparison], index: ComparisonIndex) -> Iterator[Line]:
    """Yield what holds for all of a candidate's cases: how the sides took turns, and that every gate passed."""
    for turns in dict.fromkeys(lead.turns for lead in leads):
        if turns in _TURN_DESCRIPTIONS:
            yield Line(f"The sides took turns {_TURN_DESCRIPTIONS[turns]}.", "aside", 1)

    gated = [lead for lead in leads if lead.gate]
    gated += [other for lead in leads for other in index.other_gated(lead)]
    states = {comparison.gate.state for comparison in gated if comparison.gate}
    has_void_gate = any(finding.code in VOID_GATES for lead in leads for finding in lead.findings)
    if states != {"passed"} or has_void_gate:
        return
    yield Line(f"Gate passed: {_passed_limits_text(gated)}.", "good", 1)
    stall_periods = [comparison.rarest_stall for comparison in gated if comparison.rarest_stall]
    if stall_periods:
        yield Line(f"A stall that hits fewer than 1 call in {min(stall_periods):,} could have been missed.", depth=1)


def _passed_limits_text(gated: list[Comparison]) -> str:
    """List the limits of gates that passed. Each names its metrics, unless they include latency and its mean."""
    metrics_by_limit: dict[str, list[str]] = {}
    for comparison in gated:
        metrics_by_limit.setdefault(_gate_limit_text(comparison), []).append(comparison.metric)
    clauses = []
    for limit, metrics in metrics_by_limit.items():
        if "latency" in metrics and MEAN in metrics:
            clauses.append(f"not {limit}")
        else:
            names = ", ".join(registry.metric(metric).label for metric in dict.fromkeys(metrics))
            clauses.append(f"{names} not {limit}")
    return "; ".join(clauses)
