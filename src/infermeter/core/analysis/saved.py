"""`infermeter compare`: compares whole runs that were saved at different times."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

from infermeter.core.analysis.correctness import is_wrong, with_correctness
from infermeter.core.analysis.differences import setup_differences
from infermeter.core.analysis.matching import MatchedResults, match_results
from infermeter.core.analysis.problems import nothing_compared
from infermeter.core.analysis.reconciling import reconcile
from infermeter.core.analysis.rejudging import rejudge_record
from infermeter.core.analysis.series import judged_series
from infermeter.core.analysis.unpaired import compare_results
from infermeter.core.analysis.verdicts import rank_rows
from infermeter.core.spec.gates import gates_among
from infermeter.core.spec.metrics import MEAN
from infermeter.core.spec.record import Comparison, Finding, Record, Result, rows_by_parent
from infermeter.core.spec.settings import Rules
from infermeter.core.text.digits import percent
from infermeter.errors import UsageError

_MAX_MODELS_LISTED = 3

#: A case's result in the base run, and its result in the new one.
_ResultPair = tuple[Result, Result]


def compare_within(record: Record, rules: Rules, drift: float, ignore: Sequence[str]) -> Record:
    """Compare the two parts of a single file, which holds either the sides of `--vs` or two runs."""
    if record.comparisons:
        return rejudge_record(record, rules)
    base_ids, new_ids = _split_run_ids(record)
    base, new = _select_runs(record, base_ids), _select_runs(record, new_ids)
    if len(base.results) + len(new.results) < len(record.results):
        record.findings.append(Finding("skipped", "The results above the first # before or # after are left out."))
    return compare_saved(replace(base, findings=record.findings), new, rules, drift, ignore)


def _split_run_ids(record: Record) -> tuple[set[str | None], set[str | None]]:
    """Return the ids of a file's base runs and of its new runs: by their labels, or by their order if there are two."""
    labels: dict[str | None, str | None] = {run.id: run.label for run in record.runs}
    run_ids = list(dict.fromkeys(result.run for result in record.results))
    before = {run_id for run_id in run_ids if labels.get(run_id or "") == "before"}
    after = {run_id for run_id in run_ids if labels.get(run_id or "") == "after"}
    if before and after:
        return before, after
    if len(run_ids) == 2:
        first, second = sorted(run_ids, key=lambda run_id: (run_id not in before, run_id in after))
        return {first}, {second}
    if len(run_ids) == 1 and len(models := _distinct_models(record.results)) > 1:
        raise UsageError(
            f"This file holds {len(models)} different models ({'; '.join(models[:_MAX_MODELS_LISTED])}), "
            "and not two runs of one. infermeter show puts them side by side."
        )
    raise UsageError(
        f"This file holds {len(run_ids)} run(s) and no comparison. Give two files, as in compare BASE NEW; "
        "or put the lines # before and # after above its two parts."
    )


def _select_runs(record: Record, run_ids: set[str | None]) -> Record:
    """Return a record with only these runs and their results."""
    runs = [run for run in record.runs if run.id in run_ids]
    return Record(runs, [result for result in record.results if result.run in run_ids])


def _distinct_models(results: list[Result]) -> list[str]:
    """Return a description of each different model among the results."""
    cases = [result.case for result in results if result.kind == "model" and "model" in result.case]
    return list(dict.fromkeys(_describe_model(case) for case in cases))


def _describe_model(case: dict[str, Any]) -> str:
    """Return a model's name with any parameters for its file or size, which tell apart two models of one name."""
    params = case.get("params") or {}
    details = [f"{key}={params[key]}" for key in params if key in ("size", "params") or key.startswith("model_")]
    return ", ".join([str(case["model"]), *details])


def compare_saved(base: Record, new: Record, rules: Rules, drift: float, ignore: Sequence[str]) -> Record:
    """Return a record that compares each case of a new run with the same case of a base run.

    `drift` is the share by which intervals widen for the time between the runs. `ignore` names the options that
    may differ between two cases that are compared.
    """
    matching = match_results(base.results, new.results, ignore)
    working_pairs = [pair for pair in matching.pairs if pair[0].status == pair[1].status == "ok"]
    verdict_count = sum(_count_verdicts(new_result, rules) for _, new_result in working_pairs)
    alpha = (1 - rules.confidence) / max(1, verdict_count)
    comparisons = [
        *_compare_top_level(working_pairs, rules, alpha, drift),
        *_compare_rows(working_pairs, base, new, rules, alpha, drift),
    ]

    findings = [*base.findings, *new.findings, *matching.findings]
    findings += _unmatched_cases(matching)
    findings += _status_changes(matching.pairs)
    findings += _newly_incorrect(matching.pairs, base, new)
    example_pair = working_pairs[0] if working_pairs else matching.pairs[0]
    findings += setup_differences(base, new, example_pair, matching.ignored_keys)
    if working_pairs and not comparisons:
        findings.append(Finding("not_compared", "The cases that both have share no time of the same meaning."))
    if rules.fail_if_undecided and any(finding.code in ("missing_in_new", "not_compared") for finding in findings):
        message = (
            "A case of the base run was not compared, so its gate is undecided, and --fail-if-undecided fails the "
            "command. Measure that case again, or make a new base without it."
        )
        findings.append(Finding("gate_unmeasured", message))
    findings += nothing_compared(comparisons, rules)
    if drift and any(comparison.low for comparison in comparisons):
        message = (
            "Runs made at different times carry drift that their samples cannot show, so each time's interval is "
            f"widened by {percent(drift)} (--drift). To resolve less than that, measure both together with --vs."
        )
        findings.append(Finding("separate_runs", message))

    runs = {run.id: run for run in (*base.runs, *new.runs)}
    results = {result.id: result for result in (*matching.base, *matching.new)}
    return with_correctness(Record(list(runs.values()), list(results.values()), comparisons, findings))


def _count_verdicts(result: Result, rules: Rules) -> int:
    """Return how many of a result's metrics share the error rate: its timings, its mean and any that are gated."""
    names = set(judged_series(result.metrics))
    if MEAN in result.metrics:
        names.add(MEAN)
    if not result.parent:
        measured = [name for name, metric in result.metrics.items() if metric.value is not None]
        names.update(gates_among(measured, rules))
    return len(names)


def _compare_top_level(pairs: list[_ResultPair], rules: Rules, alpha: float, drift: float) -> Iterator[Comparison]:
    """Yield the reconciled comparisons of each pair of results that are not rows of another result."""
    for base, new in pairs:
        if not base.parent:
            yield from reconcile(list(compare_results(base, new, rules, alpha, drift)), base, new, rules)


def _compare_rows(
    pairs: list[_ResultPair], base: Record, new: Record, rules: Rules, alpha: float, drift: float
) -> Iterator[Comparison]:
    """Yield the ungated comparisons of each model's rows, such as its layers, with the largest change first."""
    pairs_by_parent: dict[str, list[_ResultPair]] = {}
    for base_row, new_row in pairs:
        if base_row.parent:
            pairs_by_parent.setdefault(base_row.parent, []).append((base_row, new_row))
    base_rows, new_rows = rows_by_parent(base), rows_by_parent(new)
    for base_parent, row_pairs in pairs_by_parent.items():
        comparisons: list[Comparison] = []
        for base_row, new_row in row_pairs:
            comparisons += compare_results(base_row, new_row, rules.ungated(), alpha, drift)
        _, first_new_row = row_pairs[0]
        yield from rank_rows(comparisons, base_rows[base_parent], new_rows.get(first_new_row.parent, []))


def _unmatched_cases(matching: MatchedResults) -> Iterator[Finding]:
    """Yield a finding for each case that only one run has. The rows of such a case get none of their own."""
    matched = {id(result) for pair in matching.pairs for result in pair}
    for role, other_role, results in (("base", "new", matching.base), ("new", "base", matching.new)):
        unmatched = {result.id: result for result in results if id(result) not in matched}
        for result in unmatched.values():
            if result.parent not in unmatched:
                yield Finding(f"missing_in_{other_role}", f"Only in {role}: {result.name}")


def _status_changes(pairs: list[_ResultPair]) -> Iterator[Finding]:
    """Yield a finding for each case that newly fails, or that is not compared because a run has no times for it."""
    for base, new in pairs:
        if base.status == "ok" and new.status == "failed":
            yield Finding("newly_failed", f"{new.name} used to work, and now fails.")
        elif {base.status, new.status} not in ({"ok"}, {"skipped"}) and not base.parent:
            yield Finding("not_compared", f"{new.name} is {base.status} in base and {new.status} in new.")


def _newly_incorrect(pairs: list[_ResultPair], base: Record, new: Record) -> Iterator[Finding]:
    """Yield a finding for each candidate that its own run found incorrect, and that the base run did not."""
    was_wrong = {comparison.candidate for comparison in base.comparisons if is_wrong(comparison)}
    reasons = {
        comparison.candidate: comparison.correct_reason for comparison in new.comparisons if is_wrong(comparison)
    }
    for base_result, new_result in pairs:
        if new_result.id in reasons and base_result.id not in was_wrong and new_result.status == "ok":
            yield Finding("newly_failed", f"{new_result.name} has become incorrect. {reasons[new_result.id]}")
