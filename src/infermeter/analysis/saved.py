"""Comparisons between results that were measured at different times."""

from __future__ import annotations

import json
from collections.abc import Iterator, Sequence
from dataclasses import replace
from statistics import median
from typing import Any

from infermeter.analysis.differences import differences
from infermeter.analysis.metrics import by_round
from infermeter.analysis.series import judged, series_of
from infermeter.analysis.verdicts import estimate_of, is_time, judge, judgement, ranked
from infermeter.case import OPTIONS
from infermeter.digits import percent, setting
from infermeter.effort import Rules
from infermeter.errors import UsageError, suggestion
from infermeter.record import Comparison, Finding, Record, Result, flat_case
from infermeter.stats.intervals import Estimate, unpaired

_METRICS = ("peak_memory", "peak_device_memory", "energy")
# Peak memory moves far less between runs than time does.
_MEMORY_DRIFT = 0.01
# These say how a case ran, and not what it computed. Files that differ in one throughout are still compared.
_HOW = {name for name, option in OPTIONS.items() if not option.changes_answer} - {"params", "concurrency", "rate"}
_HOW |= {"random_weights", "suite"}


def compare_within(record: Record, rules: Rules, drift: float, ignore: Sequence[str]) -> Record:
    """One file that holds both: as the sides of `--vs`, or as two runs."""
    if record.comparisons:
        ungated = replace(rules, fail_if_slower=None)  # a gate is for the whole, and not for a layer
        judged_again = [_judge_again(c, rules if c.difference is None else ungated) for c in record.comparisons]
        return replace(record, comparisons=judged_again)
    runs = list(dict.fromkeys(result.run for result in record.results))
    if len(runs) != 2:
        raise UsageError(f"This file holds {len(runs)} run(s) and no comparison. Give two files: compare BASE NEW.")
    base, new = (
        Record([r for r in record.runs if r.id == run], [r for r in record.results if r.run == run]) for run in runs
    )
    return compare_saved(replace(base, findings=record.findings), new, rules, drift, ignore)


def _judge_again(comparison: Comparison, rules: Rules) -> Comparison:
    if comparison.confidence not in (None, rules.confidence):
        raise UsageError(
            f"These intervals were made at {percent(comparison.confidence or 0)}, and sampling stopped by them. "
            "Give that --confidence, or measure again."
        )
    return replace(comparison, more_time=None, **judgement(estimate_of(comparison), comparison.metric, rules))


def compare_saved(base: Record, new: Record, rules: Rules, drift: float, ignore: Sequence[str]) -> Record:
    findings = [*base.findings, *new.findings]
    loose = _loose_keys(base.results, new.results, ignore)
    ours, theirs = _latest(base.results, loose), _latest(new.results, loose)
    if len(ours) + len(theirs) < len(base.results) + len(new.results):
        findings.append(Finding("repeated", "A file holds some case more than once. Its latest result is used."))
    pairs = _match(ours, theirs)
    if not pairs:
        raise UsageError(f"The two have no case in common: {_first_difference(ours, theirs)}")
    matched = {id(result) for pair in pairs for result in pair}
    for side, other, results in (("base", "new", ours), ("new", "base", theirs)):
        unmatched = (result for result in results.values() if id(result) not in matched)
        findings += [Finding(f"missing_in_{other}", f"Only in {side}: {result.name}") for result in unmatched]
    for old, now in pairs:
        if old.status == "ok" and now.status == "failed":
            findings.append(Finding("newly_failed", f"{now.name} used to work, and now fails."))
        elif (old.status != "ok" or now.status != "ok") and not old.parent:
            findings.append(Finding("not_compared", f"{now.name} is {old.status} in base and {now.status} in new."))
    working = [pair for pair in pairs if pair[0].status == pair[1].status == "ok"]
    alpha = (1 - rules.confidence) / max(1, sum(len(judged(now.metrics)) for _, now in working))
    comparisons = [each for pair in working if not pair[0].parent for each in _compare_pair(*pair, rules, alpha, drift)]
    rows: dict[str, list[tuple[Result, Result]]] = {}
    for pair in working:
        rows.setdefault(pair[0].parent or "", []).append(pair)
    for own in (own for parent, own in rows.items() if parent):
        found = [
            each for pair in own for each in _compare_pair(*pair, replace(rules, fail_if_slower=None), alpha, drift)
        ]
        comparisons += ranked(found, (old for old, _ in own))
    findings += differences(base, new, working[0] if working else pairs[0], loose)
    if drift and comparisons:
        message = (
            f"Runs made at different times carry drift that their samples cannot show, so each time's interval is "
            f"widened by {percent(drift)} (--drift). To resolve less than that, measure both together with --vs."
        )
        findings.append(Finding("separate_runs", message))
    runs = {run.id: run for run in (*base.runs, *new.runs)}
    results = {result.id: result for result in (*ours.values(), *theirs.values())}
    return Record(list(runs.values()), list(results.values()), comparisons, findings)


def _loose_keys(base: list[Result], new: list[Result], ignore: Sequence[str]) -> set[str]:
    """The case keys that matching passes over."""
    keys = {key for result in (*base, *new) for key in flat_case(result.case)}
    loose = set()
    for name in (each.replace("-", "_") for each in ignore):
        found = {key for key in keys if name in (key, *key.split(".", 1))}
        if not found:
            raise UsageError(f"--ignore: no case has {name}. {suggestion(name, (k.rpartition('.')[2] for k in keys))}")
        loose |= found

    def is_constant(results: list[Result], key: str) -> bool:
        cases = [(flat_case(result.case), result.status) for result in results]
        return len({setting(case.get(key)) for case, status in cases if status == "ok" or key in case}) <= 1

    return loose | {k for k in keys if k.partition(".")[0] in _HOW and is_constant(base, k) and is_constant(new, k)}


def _latest(results: list[Result], loose: set[str]) -> dict[str, Result]:
    def identity(result: Result) -> str:
        case = {"kind": result.kind, "direction": "forward", **flat_case(result.case)}
        return json.dumps({key: value for key, value in case.items() if key not in loose}, sort_keys=True)

    return {identity(result): result for result in results}


def _match(ours: dict[str, Result], theirs: dict[str, Result]) -> list[tuple[Result, Result]]:
    partners = {key: key for key in ours if key in theirs}
    free = {key: json.loads(key) for key in theirs if key not in partners}
    # A case that failed early never learnt its defaults, so it matches one that only says more.
    for key in (
        [key for key in ours if key not in partners] if any(r.error for r in (*ours.values(), *theirs.values())) else []
    ):
        case = json.loads(key)
        fitting = [
            other
            for other, rival in free.items()
            if (ours[key].error and _says_less(case, rival)) or (theirs[other].error and _says_less(rival, case))
        ]
        if len(fitting) == 1:
            partners[key] = fitting[0]
            del free[fitting[0]]
    return [(ours[key], theirs[partners[key]]) for key in ours if key in partners]


def _says_less(failed: dict[str, Any], other: dict[str, Any]) -> bool:
    return all(failed.get(key) == other.get(key) for key in {*failed, *(key for key in other if "." in key)})


def _first_difference(ours: dict[str, Result], theirs: dict[str, Result]) -> str:
    if not ours or not theirs:
        return "one of them holds no result. Check the files."
    first, second = json.loads(next(iter(ours))), json.loads(next(iter(theirs)))
    key = next(key for key in {**first, **second} if first.get(key, ...) != second.get(key, ...))
    name = key.rpartition(".")[2]
    values = f"{setting(first.get(key))} in base and {setting(second.get(key))} in new"
    return f"{name} is {values}. If that is meant, add --ignore {name}."


def _per_process(result: Result, metric: str) -> list[float]:
    if not is_time(metric):
        values = result.metrics[metric].values or []
    elif result.isolation == "in-process":
        values = []  # its rounds share one process's luck
    else:
        values = [median(values) for values in by_round(series_of(result.samples).get(metric, ())).values()]
    return [value for value in values if value > 0]


def _compare_pair(old: Result, now: Result, rules: Rules, alpha: float, drift: float) -> Iterator[Comparison]:
    busy = any(finding.code == "busy_machine" for finding in (*old.findings, *now.findings))
    for name in (*judged(old.metrics.keys() & now.metrics.keys()), *_METRICS):
        ours, theirs = old.metrics.get(name), now.metrics.get(name)
        if not (ours and theirs and (ours.value or 0) > 0 and (theirs.value or 0) > 0):
            continue
        assert ours.value and theirs.value
        if (ours.unit, ours.source) != (theirs.unit, theirs.source):
            continue  # joules of the GPU against joules of the whole machine, say
        ratio = unpaired(theirs.value / ours.value, _per_process(old, name), _per_process(now, name), alpha)
        ratio = ratio.widened(min(drift, _MEMORY_DRIFT) if name.endswith("memory") else drift)
        findings = []
        if name == "latency" and ratio.low is None:
            findings.append(Finding("one_number", "A side has one number or one process only. Measure both with --vs."))
        elif busy and drift and not name.endswith("memory"):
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
