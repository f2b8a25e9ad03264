"""Options that a model's files decide, which planning cannot know as it looks at none."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import replace

from infermeter.engine.planning.plan import Plan
from infermeter.engine.planning.sides import settle
from infermeter.spec import registry
from infermeter.spec.case import Case
from infermeter.spec.parts import imported


def completed(plan: Plan, live: Collection[str]) -> Plan:
    added: dict[str, dict[str, str]] = {}

    def whole(case: Case) -> Case:
        if case.model in live or not (completer := registry.source_of(case).completer):
            return case
        key = repr((case.model, case.revision, case.random_weights, case.file, case.env))
        if key not in added:
            added[key] = imported(completer)(case)
        return case.changed(added[key]) if added[key] else case

    sides = [list(map(whole, group.cases)) for group in plan.groups]
    if not any(added.values()):
        return plan
    settled, notes = settle(sides, [{}] * max(map(len, sides)), live)
    groups = [replace(group, cases=tuple(cases)) for group, cases in zip(plan.groups, settled)]
    return replace(plan, groups=groups, notes=(*plan.notes, *notes))
