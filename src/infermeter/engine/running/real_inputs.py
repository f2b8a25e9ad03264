"""Has each case's `--data` read before anything is measured, so that a fault in it is told first."""

from __future__ import annotations

import json
from dataclasses import replace

from infermeter.engine.measuring.workers import Failure
from infermeter.engine.planning.plan import Group, Plan
from infermeter.engine.processes.live import LivePool
from infermeter.engine.processes.pool import Pool
from infermeter.errors import UsageError
from infermeter.spec import registry
from infermeter.spec.effort import QUALITY_RULES
from infermeter.spec.messages import ReadData
from infermeter.spec.registry import flag


def read_data(plan: Plan, groups: list[Group], pool: Pool | LivePool) -> None:
    done = set()
    for group in groups:
        _check_rules(plan, group)
        for case in (case for case in group.cases if case.data):
            key = json.dumps(replace(case, runtime=None, dtype=None, threads=None, device=None).given(), sort_keys=True)
            if key in done:
                continue
            done.add(key)
            try:
                if isinstance(pool, LivePool):
                    pool.read_data(case)
                else:
                    recipe = pool.recipe(case)
                    pool.forks.ask_once(recipe.environment, recipe.imports(), ReadData(recipe.task))
            except Failure:
                continue  # it fails again as its side loads, and is told there


def _check_rules(plan: Plan, group: Group) -> None:
    effort, rules = plan.settings(group)
    if plan.stage:  # its search has checked them
        return
    for name in [name for name in QUALITY_RULES if getattr(rules, name)] + ["all_inputs"] * effort.all_inputs:
        if not any(case.data for case in group.cases):
            raise UsageError(f"{flag(name)} needs real inputs to judge. Add --data.")
        if reason := registry.workload(group.cases[0].workload).unchecked:
            raise UsageError(f"{flag(name)} has no answers to judge, as {reason}. Leave it out.")
        if not group.cases[1:]:
            raise UsageError(f"{flag(name)} has nothing to compare. Add --vs.")
    if (rules.min_agreement or 0) >= 1:
        raise UsageError("No sample can show that every answer is the same. Give a --min-agreement under 100%.")
