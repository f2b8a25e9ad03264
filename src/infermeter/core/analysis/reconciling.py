"""One candidate's comparisons, read together: the typical call beside the total, failed requests, and open gates."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from infermeter.core.analysis.series import is_time
from infermeter.core.analysis.totals import rarest_stall, stalls_in_warmup
from infermeter.core.analysis.uneven import tell_different_stories
from infermeter.core.analysis.verdicts import estimate_of, sentence
from infermeter.core.spec import registry
from infermeter.core.spec.gates import feels_stalls
from infermeter.core.spec.metrics import MEAN
from infermeter.core.spec.record import Comparison, Finding, GateState, Result
from infermeter.core.spec.settings import Rules
from infermeter.core.text.digits import rough_percent
from infermeter.workloads.serve.answer_lengths import at_equal_lengths

_OURS = ("uneven_calls", "gate_unmeasured", "failed_requests", "other_length", "stalls_untimed", "work_not_timed")
MOSTLY, _MORE_FAILURES = 0.5, 0.01


def reconciled(comparisons: list[Comparison], base: Result, other: Result, rules: Rules) -> list[Comparison]:
    """Of two whole models. The first comparison is the one that leads, and gets the findings."""
    if not comparisons:
        return []
    found = {each.metric: each for each in comparisons}
    lead, total = comparisons[0], found.get(MEAN)
    lead = replace(lead, findings=[each for each in lead.findings if each.code not in _OURS])
    if total and lead.metric == "latency" and tell_different_stories(lead, total):
        message = (
            "The mean and the median tell different stories, as some calls take much longer than the rest. "
            "Go by the mean for throughput and cost, and look at p90 and p99."
        )
        also = f" ({', '.join(lead.also_changed)})" if lead.also_changed else ""
        lead = replace(lead, sentence=both_stories(lead, total) + also)
        lead.findings.append(Finding("uneven_calls", message))
    lead.findings.extend(_unmeasured_gates(found, other, base, rules))
    lead.findings.extend(_skipped_work(base, other))
    found[lead.metric] = lead
    return _with_failures(at_equal_lengths(_with_stalls(list(found.values()), other), base, other), base, other)


def _skipped_work(base: Result, other: Result) -> Iterator[Finding]:
    """A side that remembers its answers is timed on its cache, so the ratio says nothing of its work."""
    for role, side in (("candidate", other), ("baseline", base)):
        if any(finding.code == "repeat_is_cheap" for finding in side.findings):
            message = f"The {role}'s timed calls skip the work, so this ratio wins nothing and passes no gate."
            yield Finding("work_not_timed", message)
            return


def _with_stalls(comparisons: list[Comparison], other: Result) -> list[Comparison]:
    """A pass says how rare a stall it vouches for. It is no pass if the warm-up showed a rarer one."""
    passes = [
        each.metric for each in comparisons if feels_stalls(each.metric) and each.gate and each.gate.state == "passed"
    ]
    if not (passes and other.samples):
        return comparisons
    rarest, seen = rarest_stall(other.samples), stalls_in_warmup(other.samples)
    if seen > rarest:
        message = (
            f"The candidate stalled about once in {seen:.0f} calls of its warm-up, and too few calls were timed to "
            "tell what that costs, so its gate is undecided. Give a longer --time, or none."
        )
        comparisons[0].findings.append(Finding("stalls_untimed", message))

    def qualified(each: Comparison) -> Comparison:
        if each.gate and seen > rarest:
            return replace(each, gate=replace(each.gate, state="undecided"))
        return replace(each, rarest_stall=rarest)

    return [qualified(each) if each.metric in passes else each for each in comparisons]


def is_uneven(comparison: Comparison) -> bool:
    return any(finding.code == "uneven_calls" for finding in comparison.findings)


def both_stories(typical: Comparison, total: Comparison) -> str:
    in_all, mostly = (sentence(estimate_of(each), each.verdict, each.margin) for each in (total, typical))
    return f"in total time {in_all}; the typical call {mostly}"


def _unmeasured_gates(found: dict[str, Comparison], other: Result, base: Result, rules: Rules) -> Iterator[Finding]:
    for name in (name for name, _ in rules.fail_if_worse if name not in found):
        reasons = (side.metrics[name].reason for side in (other, base) if name in side.metrics)
        why = next(filter(None, reasons), "the sides have no repeated readings of it")
        label = registry.metric(name).label
        yield Finding("gate_unmeasured", f"The gate on {label} compared nothing: {why}. Gate another metric.")


def failing_share(result: Result) -> float:
    failed, cut, requests = (
        (metric.value or 0) if (metric := result.metrics.get(name)) else 0
        for name in ("failed_requests", "cut_streams", "requests")
    )
    return (failed + cut) / requests if requests else 0.0


def _with_failures(comparisons: list[Comparison], base: Result, other: Result) -> list[Comparison]:
    """The times are those of the requests that got through, and a server that sheds load looks quick."""
    before, after = failing_share(base), failing_share(other)
    is_void = max(before, after) >= MOSTLY
    if not is_void and after <= before + _MORE_FAILURES:
        return comparisons
    first, second = (rough_percent(share) if share else "none" for share in (after, before))
    shares = f"{first} of the candidate's requests failed, and {second} of the baseline's"
    message = f"{shares}. The times are those of the rest, so no gate passes. See the server's log."
    comparisons[0].findings.append(Finding("failed_requests", message))

    def doubted(each: Comparison) -> Comparison:
        if each.gate:
            state: GateState = "tripped" if after >= MOSTLY or each.gate.state == "tripped" else "undecided"
            each = replace(each, gate=replace(each.gate, state=state), rarest_stall=None)
        if is_void and is_time(each.metric):
            each = replace(each, verdict="inconclusive", sentence=f"inconclusive: {shares}")
        return replace(each, more_time=None, time_to_settle=None)

    return list(map(doubted, comparisons))
