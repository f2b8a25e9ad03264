"""Options that a model's files decide, which planning cannot know as it looks at none."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import replace

from infermeter.core.planning.plan import Plan
from infermeter.core.planning.sides import settle
from infermeter.core.spec import registry
from infermeter.core.spec.case import Case


def completed(plan: Plan, live: Collection[str]) -> Plan:
    added: dict[str, dict[str, str]] = {}

    def whole(case: Case) -> Case:
        if case.model in live:
            return case
        source = registry.source_of(case)
        key = repr((source.name, case.model, case.revision, case.random_weights, case.file, case.env))
        if key not in added:
            added[key] = source.options_from_files(case)
        return case.changed(added[key]) if added[key] else case

    sides = [list(map(whole, group.cases)) for group in plan.groups]
    if not any(added.values()):
        return plan
    settled, notes = settle(sides, [{}] * max(map(len, sides)), live)
    groups = [replace(group, cases=tuple(cases)) for group, cases in zip(plan.groups, settled)]
    return replace(plan, groups=groups, notes=(*plan.notes, *notes))
