"""Comparisons between results that were measured at different times."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import groupby
from statistics import median
from typing import Any

from infermeter.core.analysis.correctness import with_correctness
from infermeter.core.analysis.differences import differences
from infermeter.core.analysis.matching import match
from infermeter.core.analysis.metrics import by_round, mean_latency
from infermeter.core.analysis.pairing import cold_allowance, pair_up
from infermeter.core.analysis.problems import nothing_compared
from infermeter.core.analysis.reconciling import reconciled
from infermeter.core.analysis.series import compared, is_time, judged, series_of
from infermeter.core.analysis.verdicts import estimate_of, judge, judgement, ranked
from infermeter.core.spec import registry
from infermeter.core.spec.gates import threshold_of
from infermeter.core.spec.metrics import MEAN, PERCENTILES
from infermeter.core.spec.record import Comparison, Finding, Metric, Record, Result, rows_by_parent
from infermeter.core.spec.settings import Rules
from infermeter.core.spec.trace import Trace
from infermeter.core.stats import quantiles
from infermeter.core.stats.intervals import Estimate, Spread, spread_of, unpaired
from infermeter.core.text.digits import percent
from infermeter.errors import UsageError
from infermeter.workloads.layers.rows import is_row

_STRETCHES = 5


def compare_within(record: Record, rules: Rules, drift: float, ignore: Sequence[str]) -> Record:
    """One file that holds both: as the sides of `--vs`, or as two runs."""
    if record.comparisons:
        comparisons = list(_all_judged_again(record, rules))
        findings = [*record.findings, *nothing_compared(comparisons, rules)]
        return with_correctness(replace(record, comparisons=comparisons, findings=findings))
    labels = {run.id: run.label for run in record.runs}
    runs = list(dict.fromkeys(result.run for result in record.results))
    sides = [{run for run in runs if labels.get(run or "") == label} for label in ("before", "after")]
    if len(runs) == 2 and not all(sides):
        order = {"before": -1, "after": 1}
        sides = [{run} for run in sorted(runs, key=lambda run: order.get(labels.get(run or "") or "", 0))]
    if not all(sides):
        if len(runs) == 1 and (models := _models(record.results))[1:]:
            raise UsageError(
                f"This file holds {len(models)} different models ({'; '.join(models[:3])}), and not two runs of one. "
                "infermeter show puts them side by side."
            )
        raise UsageError(
            f"This file holds {len(runs)} run(s) and no comparison. Give two files, as in compare BASE NEW; "
            "or put the lines # before and # after above its two parts."
        )
    base, new = (
        Record([r for r in record.runs if r.id in side], [r for r in record.results if r.run in side]) for side in sides
    )
    if len(base.results) + len(new.results) < len(record.results):
        record.findings.append(Finding("skipped", "The results above the first # before or # after are left out."))
    return compare_saved(replace(base, findings=record.findings), new, rules, drift, ignore)


def _models(results: list[Result]) -> list[str]:
    """Two can have one name, and then their files or sizes tell them apart."""

    def named(case: dict[str, Any]) -> str:
        params = case.get("params") or {}
        marks = [f"{key}={params[key]}" for key in params if key in ("size", "params") or key.startswith("model_")]
        return ", ".join([str(case["model"]), *marks])

    return list(dict.fromkeys(named(each.case) for each in results if each.kind == "model" and "model" in each.case))


def _all_judged_again(record: Record, rules: Rules) -> Iterator[Comparison]:
    results = {result.id: result for result in record.results}
    for (first, second), own in groupby(record.comparisons, lambda each: (each.baseline, each.candidate)):
        again = [_judge_again(each, rules if each.difference is None else rules.ungated()) for each in own]
        base, other = results.get(first), results.get(second)
        if base and other and again[0].difference is None:
            again = reconciled([*again, *_newly_gated(again, base, other, rules)], base, other, rules)
        yield from again


def _newly_gated(known: list[Comparison], base: Result, other: Result, rules: Rules) -> Iterator[Comparison]:
    """What a gate asks about that was not compared at the time, from the samples that were kept."""
    lead = known[0]
    if not (rules.has_gate and lead.method != "saved" and lead.alpha and base.samples and other.samples):
        return
    traces = (
        Trace(side.samples, readings={name: each.values for name, each in side.metrics.items() if each.values})
        for side in (base, other)
    )
    for name, pair in pair_up(next(traces), next(traces), lead.alpha, rules).items():
        if not is_row(name) and threshold_of(name, rules) is not None and all(name != each.metric for each in known):
            more = {"change": lead.change, "method": lead.method, "rounds": pair.rounds, "alpha": pair.alpha}
            yield judge(base, other, name, pair.ratio, rules, outputs=lead.outputs, **more)


def _judge_again(comparison: Comparison, rules: Rules) -> Comparison:
    if comparison.confidence not in (None, rules.confidence):
        raise UsageError(
            f"These intervals were made at {percent(comparison.confidence or 0)}, and sampling stopped by them. "
            "Give that --confidence, or measure again."
        )
    return replace(
        comparison,
        more_time=None,
        time_to_settle=None,
        rarest_stall=None,
        **judgement(estimate_of(comparison), comparison.metric, rules, comparison.also_changed),
    )


def compare_saved(base: Record, new: Record, rules: Rules, drift: float, ignore: Sequence[str]) -> Record:
    found = match(base.results, new.results, ignore)
    pairs, findings = found.pairs, [*base.findings, *new.findings, *found.findings]
    matched = {id(result) for pair in pairs for result in pair}
    for side, other, results in (("base", "new", found.base), ("new", "base", found.new)):
        alone = {result.id: result for result in results if id(result) not in matched}
        unmatched = (result for result in alone.values() if result.parent not in alone)
        findings += [Finding(f"missing_in_{other}", f"Only in {side}: {result.name}") for result in unmatched]
    for old, now in pairs:
        if old.status == "ok" and now.status == "failed":
            findings.append(Finding("newly_failed", f"{now.name} used to work, and now fails."))
        elif {old.status, now.status} not in ({"ok"}, {"skipped"}) and not old.parent:
            findings.append(Finding("not_compared", f"{now.name} is {old.status} in base and {now.status} in new."))
    working = [pair for pair in pairs if pair[0].status == pair[1].status == "ok"]
    alpha = (1 - rules.confidence) / max(1, sum(_questions(now, rules) for _, now in working))
    wholes = (pair for pair in working if not pair[0].parent)
    comparisons = [
        each for pair in wholes for each in reconciled(list(_compare_pair(*pair, rules, alpha, drift)), *pair, rules)
    ]
    rows: dict[str, list[tuple[Result, Result]]] = {}
    for pair in working:
        rows.setdefault(pair[0].parent or "", []).append(pair)
    rows_before, rows_after = rows_by_parent(base), rows_by_parent(new)
    for own in (own for parent, own in rows.items() if parent):
        changes = [each for pair in own for each in _compare_pair(*pair, rules.ungated(), alpha, drift)]
        comparisons += ranked(changes, rows_before[own[0][0].parent], rows_after.get(own[0][1].parent, []))
    findings += differences(base, new, working[0] if working else pairs[0], found.loose)
    if not comparisons and working:
        findings.append(Finding("not_compared", "The cases that both have share no time of the same meaning."))
    findings += _open_gates(findings, rules)
    findings += nothing_compared(comparisons, rules)
    if drift and any(each.low for each in comparisons):
        message = (
            f"Runs made at different times carry drift that their samples cannot show, so each time's interval is "
            f"widened by {percent(drift)} (--drift). To resolve less than that, measure both together with --vs."
        )
        findings.append(Finding("separate_runs", message))
    runs = {run.id: run for run in (*base.runs, *new.runs)}
    kept = {result.id: result for result in (*found.base, *found.new)}
    return with_correctness(Record(list(runs.values()), list(kept.values()), comparisons, findings))


def _open_gates(findings: list[Finding], rules: Rules) -> Iterator[Finding]:
    if rules.fail_if_undecided and any(each.code in ("missing_in_new", "not_compared") for each in findings):
        yield Finding(
            "gate_unmeasured",
            "A case of the base run was not compared, so its gate is undecided, and --fail-if-undecided fails the "
            "command. Measure that case again, or make a new base without it.",
        )


def _questions(result: Result, rules: Rules) -> int:
    gated = () if result.parent else dict(rules.fail_if_worse)
    return len({*judged(result.metrics), *gated, *{MEAN} & result.metrics.keys()})


def _with_gated(result: Result, rules: Rules, alpha: float) -> Result:
    """With the metrics that gates ask about, where its samples give them."""
    if result.parent or result.source or not rules.has_gate or not by_round(result.samples):
        return result
    metrics, series = (
        {MEAN: mean_latency(result.samples, rules.confidence), **result.metrics},
        series_of(result.samples),
    )
    for name, (timing, percentile) in PERCENTILES.items():
        if rules.gates(name) and timing in series:
            tail = quantiles.of_rounds(list(by_round(series[timing]).values()), percentile, alpha)
            metrics[name] = Metric(tail.value, "s", low=tail.low, high=tail.high)
    return replace(result, metrics=metrics)


def _spread(result: Result, metric: str, drift: float) -> Spread | None:
    """Ours is across processes. Another tool's run is one process, whose luck only the allowance for drift covers."""
    found = result.metrics[metric]
    rounds = list(by_round(series_of(result.samples).get(metric, ())).values()) if is_time(metric) else []
    if not result.source:
        values = [median(each) for each in rounds] or found.values or []
        # A live object's rounds share one process's luck.
        return None if is_time(metric) and result.isolation == "in-process" else spread_of(values)
    if not drift or not is_time(metric):
        return None
    if rounds:  # neighbouring samples are alike, so it is stretches of them that count
        size = -(-len(rounds[0]) // _STRETCHES)
        return spread_of([median(rounds[0][at : at + size]) for at in range(0, len(rounds[0]), size)])
    if found.stdev is None or not found.value or (found.count or 0) < 2:
        return None
    count = min(found.count or 0, _STRETCHES)
    return Spread(None, (found.stdev / found.value) ** 2 / count, count - 1)


def _centres(ours: Metric, theirs: Metric) -> tuple[float, float, bool]:
    """The same statistic of both, if they have one."""
    assert ours.value and theirs.value
    if ours.statistic != theirs.statistic and ours.mean and theirs.mean:
        return ours.mean, theirs.mean, True
    return ours.value, theirs.value, ours.statistic == theirs.statistic or None in (ours.statistic, theirs.statistic)


def _compare_pair(old: Result, now: Result, rules: Rules, alpha: float, drift: float) -> Iterator[Comparison]:
    busy = any(finding.code == "busy_machine" for finding in (*old.findings, *now.findings))
    old, now = _with_gated(old, rules, alpha), _with_gated(now, rules, alpha)
    for name in dict.fromkeys([*compared(old.metrics.keys() & now.metrics.keys()), *dict(rules.fail_if_worse)]):
        ours, theirs = old.metrics.get(name), now.metrics.get(name)
        if not (ours and theirs and (ours.value or 0) > 0 and (theirs.value or 0) > 0):
            continue
        if (ours.unit, ours.source) != (theirs.unit, theirs.source):
            continue  # joules of the GPU against joules of the whole machine, say
        (before, after, alike), own_drift = _centres(ours, theirs), registry.metric(name).drift
        ratio = unpaired(after / before, _spread(old, name, drift), _spread(now, name, drift), alpha)
        if name in PERCENTILES:
            ratio = quantiles.ratio_of(Estimate(before, ours.low, ours.high), Estimate(after, theirs.low, theirs.high))
        ratio = ratio.widened(drift if own_drift is None else min(drift, own_drift))
        ratio = ratio.widened(cold_allowance(old, now)) if name == "peak_memory" else ratio
        findings = []
        if not alike and is_time(name):
            findings.append(Finding("other_statistic", f"Base gives a {ours.statistic}, and new a {theirs.statistic}."))
        if name in ("latency", "time_per_request") and ratio.low is None:
            findings.append(Finding("one_number", "A side has one number or one process only. Measure both with --vs."))
        elif busy and drift and own_drift is None:
            ratio = _allow_for_load(ratio, old, now)
            findings.append(
                Finding("busy_machine", "A side ran on a busy machine, so the interval is wider still. Use --vs.")
            )
        yield judge(old, now, name, ratio, rules, change=now.change, method="saved", alpha=alpha, findings=findings)


def _allow_for_load(ratio: Estimate, old: Result, now: Result) -> Estimate:
    """A side that shared its cores may be twice as fast as it seemed, but no slower."""
    if ratio.low is None or ratio.high is None:
        return ratio
    up, down = (2.0 if any(f.code == "busy_machine" for f in side.findings) else 1.0 for side in (old, now))
    return Estimate(ratio.value, ratio.low / down, ratio.high * up)
