"""Has each case's `--data` read before anything is measured, so that a fault in it is reported first."""

from __future__ import annotations

import json
from contextlib import closing, suppress
from dataclasses import replace

from infermeter.core.measuring.workers import Failure
from infermeter.core.planning.plan import Group, Plan
from infermeter.core.processes.live import LivePool
from infermeter.core.processes.pool import Pool
from infermeter.core.spec import registry
from infermeter.core.spec.case import Case
from infermeter.core.spec.messages import CheckLabels, ReadData
from infermeter.core.spec.registry import flag
from infermeter.core.spec.settings import QUALITY_RULES
from infermeter.errors import UsageError


def read_data(plan: Plan, groups: list[Group], pool: Pool | LivePool) -> None:
    """Prepare each case's real inputs, and refuse those that could not be measured or judged."""
    # This has a key for all data that has been read. It says whether the labels still have to be checked.
    needs_label_check: dict[str, bool] = {}
    for group in groups:
        _check_quality_options(plan, group)
        for case in group.cases:
            if case.data and _data_key(case) not in needs_label_check:
                needs_label_check[_data_key(case)] = _read_case_data(case, pool)
        baseline = group.cases[0]
        if _judges_baseline(plan, group) and needs_label_check.get(_data_key(baseline)):
            _check_labels(baseline, pool)
            needs_label_check[_data_key(baseline)] = False


def _data_key(case: Case) -> str:
    """Return a text that is equal for cases whose real inputs are prepared alike."""
    return json.dumps(replace(case, runtime=None, dtype=None, threads=None, device=None).given(), sort_keys=True)


def _judges_baseline(plan: Plan, group: Group) -> bool:
    """Return whether a group's baseline is first judged here: in a comparison, or in a search's first step."""
    if plan.stage:
        return plan.stage == "baseline"
    return len(group.cases) > 1


def _read_case_data(case: Case, pool: Pool | LivePool) -> bool:
    """Read a case's data. Return whether only a call of the model can show that its labels or metric are of use."""
    try:
        if isinstance(pool, LivePool):
            return pool.read_data(case)
        recipe = pool.recipe(case)
        return pool.forks.ask_once(recipe.environment, recipe.imports(), ReadData(recipe.task))
    except Failure:
        return False  # it fails again as its side loads, and is reported there


def _check_labels(case: Case, pool: Pool | LivePool) -> None:
    """Have a worker call the model, and raise `UsageError` if the labels or the metric do not suit its answers."""
    with suppress(Failure):
        opened = pool.open(registry.as_plain_calls(case), fingerprint=False)
        with closing(opened.worker) as worker:
            worker.ask(CheckLabels())


def _check_quality_options(plan: Plan, group: Group) -> None:
    """Raise `UsageError` for an option about quality that could have no effect on a group."""
    if plan.stage:  # its search has checked them
        return
    sampling_settings, rules = plan.settings(group)
    rule_names = [name for name in QUALITY_RULES if getattr(rules, name)]
    if rule_names and any(case.random_weights for case in group.cases):
        raise UsageError(f"{flag(rule_names[0])} cannot judge random weights. Leave it or --random-weights out.")
    option_names = list(rule_names)
    if sampling_settings.all_inputs:
        option_names.append("all_inputs")
    if sampling_settings.keep_inputs:
        option_names.append("keep_inputs")
    if option_names:
        _check_can_be_judged(group, flag(option_names[0]))
    if (rules.min_agreement or 0) >= 1:
        raise UsageError("No sample can show that every answer is the same. Give a --min-agreement under 100%.")


def has_own_judging(group: Group) -> bool:
    """Return whether the workload of one of a group's sides judges their answers in a pass of its own."""
    return any(registry.workload(case.workload).judges_answers(group.cases) for case in group.cases)


def _check_can_be_judged(group: Group, option_flag: str) -> None:
    """Raise `UsageError`, naming the flag that asks for it, if a group has no answers on real inputs to compare."""
    if has_own_judging(group):
        return
    if not any(case.data for case in group.cases):
        raise UsageError(f"{option_flag} needs real inputs to judge. Add --data.")
    if len(group.cases) < 2:
        raise UsageError(f"{option_flag} has nothing to compare. Add --vs.")
    reason = registry.workload(group.cases[0].workload).unchecked
    if reason:
        raise UsageError(f"{option_flag} has no answers to judge, as {reason}. Leave it out.")
