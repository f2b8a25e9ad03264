"""Judges the stored comparisons of a record again, under other rules."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from itertools import groupby

from infermeter.core.analysis.correctness import with_correctness
from infermeter.core.analysis.pairing import pair_up
from infermeter.core.analysis.problems import nothing_compared
from infermeter.core.analysis.reconciling import reconcile
from infermeter.core.analysis.verdicts import build_comparison, estimate_of, verdict_fields
from infermeter.core.spec.gates import threshold_of
from infermeter.core.spec.record import Comparison, Record, Result
from infermeter.core.spec.settings import Rules
from infermeter.core.spec.trace import Trace
from infermeter.core.text.digits import percent
from infermeter.errors import UsageError
from infermeter.workloads.layers.rows import is_row


def rejudge_record(record: Record, rules: Rules) -> Record:
    """Return the record with the verdicts and the gates that these rules give to its stored intervals."""
    results = {result.id: result for result in record.results}
    comparisons = []
    by_sides = groupby(record.comparisons, lambda comparison: (comparison.baseline, comparison.candidate))
    for (baseline_id, candidate_id), stored in by_sides:
        rejudged = [_rejudge(comparison, rules) for comparison in stored]
        baseline, candidate = results.get(baseline_id), results.get(candidate_id)
        if baseline and candidate and not _is_of_row(rejudged[0]):
            added = list(_compare_newly_gated(rejudged, baseline, candidate, rules))
            rejudged = reconcile(rejudged + added, baseline, candidate, rules)
        comparisons += rejudged
    findings = [*record.findings, *nothing_compared(comparisons, rules)]
    return with_correctness(replace(record, comparisons=comparisons, findings=findings))


def _is_of_row(comparison: Comparison) -> bool:
    """Return whether a comparison is of a layer's row, and not of a whole model. Only rows have a `difference`."""
    return comparison.difference is not None


def _rejudge(comparison: Comparison, rules: Rules) -> Comparison:
    """Return a comparison with the verdict and the gate that these rules give. They must have its confidence."""
    if comparison.confidence not in (None, rules.confidence):
        raise UsageError(
            f"These intervals were made at {percent(comparison.confidence or 0)}, and sampling stopped by them. "
            "Give that --confidence, or measure again."
        )
    if _is_of_row(comparison):
        rules = rules.ungated()
    return replace(
        comparison,
        more_time=None,
        time_to_settle=None,
        rarest_stall=None,
        **verdict_fields(estimate_of(comparison), comparison.metric, rules, comparison.also_changed),
    )


def _compare_newly_gated(
    stored: list[Comparison], baseline: Result, candidate: Result, rules: Rules
) -> Iterator[Comparison]:
    """Yield a comparison for each gated metric that was not compared at the time, from the samples that were kept."""
    lead = stored[0]
    if not (rules.has_gate and lead.method != "saved" and lead.alpha and baseline.samples and candidate.samples):
        return
    stored_metrics = {comparison.metric for comparison in stored}
    for name, pair in pair_up(_rebuild_trace(baseline), _rebuild_trace(candidate), lead.alpha, rules).items():
        if not is_row(name) and threshold_of(name, rules) is not None and name not in stored_metrics:
            yield build_comparison(
                baseline,
                candidate,
                name,
                pair.ratio,
                rules,
                outputs=lead.outputs,
                change=lead.change,
                method=lead.method,
                rounds=pair.rounds,
                alpha=pair.alpha,
            )


def _rebuild_trace(result: Result) -> Trace:
    """Return a trace with the samples and the readings that a stored result has kept."""
    readings = {name: metric.values for name, metric in result.metrics.items() if metric.values}
    return Trace(result.samples, readings=readings)
