"""Has each case's `--data` read before anything is measured, so that a fault in it is told first."""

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
    needs_a_call: dict[str, bool] = {}
    checked = set()
    for group in groups:
        _check_rules(plan, group)
        for case in group.cases:
            if case.data and _key(case) not in needs_a_call:
                needs_a_call[_key(case)] = _read(case, pool)
        baseline = group.cases[0]
        is_judged = plan.stage == "baseline" or (len(group.cases) > 1 and not plan.stage)
        if is_judged and needs_a_call.get(_key(baseline)) and _key(baseline) not in checked:
            checked.add(_key(baseline))
            _check_labels(baseline, pool)


def _key(case: Case) -> str:
    return json.dumps(replace(case, runtime=None, dtype=None, threads=None, device=None).given(), sort_keys=True)


def _read(case: Case, pool: Pool | LivePool) -> bool:
    """Return whether only a call of the model can show that its labels or its metric are of use."""
    try:
        if isinstance(pool, LivePool):
            return pool.read_data(case)
        recipe = pool.recipe(case)
        return pool.forks.ask_once(recipe.environment, recipe.imports(), ReadData(recipe.task))
    except Failure:
        return False  # it fails again as its side loads, and is reported there


def _check_labels(case: Case, pool: Pool | LivePool) -> None:
    with suppress(Failure), closing(pool.open(registry.as_plain_calls(case), fingerprint=False).worker) as worker:
        worker.ask(CheckLabels())


def _check_rules(plan: Plan, group: Group) -> None:
    effort, rules = plan.settings(group)
    if plan.stage:  # its search has checked them
        return
    asked = [name for name in QUALITY_RULES if getattr(rules, name)]
    if asked and any(case.random_weights for case in group.cases):
        raise UsageError(f"{flag(asked[0])} cannot judge random weights. Leave it or --random-weights out.")
    for name in asked + [name for name in ("all_inputs", "keep_inputs") if getattr(effort, name)]:
        if not any(case.data for case in group.cases):
            raise UsageError(f"{flag(name)} needs real inputs to judge. Add --data.")
        if reason := registry.workload(group.cases[0].workload).unchecked:
            raise UsageError(f"{flag(name)} has no answers to judge, as {reason}. Leave it out.")
        if not group.cases[1:]:
            raise UsageError(f"{flag(name)} has nothing to compare. Add --vs.")
    if (rules.min_agreement or 0) >= 1:
        raise UsageError("No sample can show that every answer is the same. Give a --min-agreement under 100%.")
