"""Reads one candidate's comparisons together: the typical call beside the total, stalls, and failed requests."""

from __future__ import annotations

from collections.abc import Collection, Iterator
from dataclasses import replace

from infermeter.core.analysis.series import is_time
from infermeter.core.analysis.totals import rarest_detectable_stall, warmup_stall_period
from infermeter.core.analysis.uneven import median_and_mean_disagree
from infermeter.core.analysis.verdicts import estimate_of, sentence
from infermeter.core.spec import registry
from infermeter.core.spec.gates import feels_stalls
from infermeter.core.spec.metrics import MEAN
from infermeter.core.spec.record import Comparison, Finding, GateState, Result
from infermeter.core.spec.settings import Rules
from infermeter.core.text.digits import rough_percent
from infermeter.workloads.serve.answer_lengths import undecided_if_lengths_differ

#: The codes of the findings that reconciling makes. They are removed first, so that a record can be judged again.
_RECONCILING_CODES = (
    "uneven_calls",
    "gate_unmeasured",
    "failed_requests",
    "other_length",
    "stalls_untimed",
    "work_not_timed",
)
#: If this share of a side's requests failed, its times mean nothing.
MOSTLY = 0.5
#: A candidate passes no gate if its share of failed requests is more than this above the baseline's.
_MAX_EXTRA_FAILURE_SHARE = 0.01


def reconcile(comparisons: list[Comparison], baseline: Result, candidate: Result, rules: Rules) -> list[Comparison]:
    """Return the comparisons of two whole models, with any verdict or gate weakened that other evidence undermines.

    The first comparison is the leading one, and gets the findings that say why.
    """
    if not comparisons:
        return []
    by_metric = {comparison.metric: comparison for comparison in comparisons}
    lead = comparisons[0]
    lead = replace(lead, findings=[finding for finding in lead.findings if finding.code not in _RECONCILING_CODES])
    mean = by_metric.get(MEAN)
    if mean and lead.metric == "latency" and median_and_mean_disagree(lead, mean):
        lead = _with_mean_reported(lead, mean)
    lead.findings.extend(_unmeasured_gates(by_metric, baseline, candidate, rules))
    lead.findings.extend(_skipped_work(baseline, candidate))
    by_metric[lead.metric] = lead

    comparisons = _allow_for_stalls(list(by_metric.values()), candidate)
    comparisons = undecided_if_lengths_differ(comparisons, baseline, candidate)
    return _allow_for_failed_requests(comparisons, baseline, candidate)


def is_uneven(comparison: Comparison) -> bool:
    """Return whether a leading comparison was found to disagree with that of the sides' mean times."""
    return any(finding.code == "uneven_calls" for finding in comparison.findings)


def both_stories(typical: Comparison, total: Comparison) -> str:
    """Return one sentence with the verdicts on both the total time and the typical call."""
    total_words = sentence(estimate_of(total), total.verdict, total.margin)
    typical_words = sentence(estimate_of(typical), typical.verdict, typical.margin)
    return f"in total time {total_words}; the typical call {typical_words}"


def failing_share(result: Result) -> float:
    """Return the share of a result's requests that failed or were cut short. It is 0 if it has no requests."""

    def count(name: str) -> float:
        metric = result.metrics.get(name)
        return metric.value if metric and metric.value else 0

    requests = count("requests")
    return (count("failed_requests") + count("cut_streams")) / requests if requests else 0.0


def _with_mean_reported(latency: Comparison, mean: Comparison) -> Comparison:
    """Return the comparison of median latency with a sentence that gives the mean's verdict too, and a finding."""
    message = (
        "The mean and the median tell different stories, as some calls take much longer than the rest. "
        "Go by the mean for throughput and cost, and look at p90 and p99."
    )
    words = both_stories(latency, mean)
    if latency.also_changed:
        words += f" ({', '.join(latency.also_changed)})"
    return replace(latency, sentence=words, findings=[*latency.findings, Finding("uneven_calls", message)])


def _unmeasured_gates(
    compared: Collection[str], baseline: Result, candidate: Result, rules: Rules
) -> Iterator[Finding]:
    """Yield a finding for each gated metric that is not among the `compared` ones, with the reason."""
    for name, _ in rules.fail_if_worse:
        if name in compared:
            continue
        reasons = (side.metrics[name].reason for side in (candidate, baseline) if name in side.metrics)
        reason = next(filter(None, reasons), "the sides have no repeated readings of it")
        label = registry.metric(name).label
        yield Finding("gate_unmeasured", f"The gate on {label} compared nothing: {reason}. Gate another metric.")


def _skipped_work(baseline: Result, candidate: Result) -> Iterator[Finding]:
    """Yield one finding if a side remembers its answers. It is timed on its cache, so the ratio says nothing."""
    for role, side in (("candidate", candidate), ("baseline", baseline)):
        if any(finding.code == "repeat_is_cheap" for finding in side.findings):
            message = f"The {role}'s timed calls skip the work, so this ratio wins nothing and passes no gate."
            yield Finding("work_not_timed", message)
            return


def _allow_for_stalls(comparisons: list[Comparison], candidate: Result) -> list[Comparison]:
    """Note on each passed gate how rare a stall it vouches for. If the warm-up showed a rarer one, it is undecided."""
    passed_metrics = [
        comparison.metric
        for comparison in comparisons
        if feels_stalls(comparison.metric) and comparison.gate and comparison.gate.state == "passed"
    ]
    if not (passed_metrics and candidate.samples):
        return comparisons
    detectable_period = rarest_detectable_stall(candidate.samples)
    warmup_period = warmup_stall_period(candidate.samples)
    has_untimed_stalls = warmup_period > detectable_period
    if has_untimed_stalls:
        message = (
            f"The candidate stalled about once in {warmup_period:.0f} calls of its warm-up, and too few calls were "
            "timed to tell what that costs, so its gate is undecided. Give a longer --time, or none."
        )
        comparisons[0].findings.append(Finding("stalls_untimed", message))

    def qualify(comparison: Comparison) -> Comparison:
        if comparison.gate and has_untimed_stalls:
            return replace(comparison, gate=replace(comparison.gate, state="undecided"))
        return replace(comparison, rarest_stall=detectable_period)

    return [qualify(comparison) if comparison.metric in passed_metrics else comparison for comparison in comparisons]


def _allow_for_failed_requests(comparisons: list[Comparison], baseline: Result, candidate: Result) -> list[Comparison]:
    """Let no gate pass if the candidate fails more requests, and void the verdicts on time if a side fails most.

    The times are those of the requests that got through, so a server that sheds load looks quick.
    """
    baseline_share, candidate_share = failing_share(baseline), failing_share(candidate)
    are_times_void = max(baseline_share, candidate_share) >= MOSTLY
    if not are_times_void and candidate_share <= baseline_share + _MAX_EXTRA_FAILURE_SHARE:
        return comparisons
    candidate_words = rough_percent(candidate_share) if candidate_share else "none"
    baseline_words = rough_percent(baseline_share) if baseline_share else "none"
    shares = f"{candidate_words} of the candidate's requests failed, and {baseline_words} of the baseline's"
    message = f"{shares}. The times are those of the rest, so no gate passes. See the server's log."
    comparisons[0].findings.append(Finding("failed_requests", message))

    weakened = []
    for comparison in comparisons:
        if gate := comparison.gate:
            state: GateState = "tripped" if candidate_share >= MOSTLY or gate.state == "tripped" else "undecided"
            comparison = replace(comparison, gate=replace(gate, state=state), rarest_stall=None)
        if are_times_void and is_time(comparison.metric):
            comparison = replace(comparison, verdict="inconclusive", sentence=f"inconclusive: {shares}")
        weakened.append(replace(comparison, more_time=None, time_to_settle=None))
    return weakened
