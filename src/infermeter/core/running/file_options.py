"""Adds the options that a model's files decide. Planning cannot know those, as it looks at no file."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import replace

from infermeter.core.planning.plan import Plan
from infermeter.core.planning.sides import assign_parts
from infermeter.core.spec import registry
from infermeter.core.spec.case import Case


def with_options_from_files(plan: Plan, live: Collection[str]) -> Plan:
    """Return the plan with the options that each model's files imply. `live` names the models that have no files."""
    options_by_model: dict[str, dict[str, str]] = {}

    def with_implied_options(case: Case) -> Case:
        if case.model in live:
            return case
        source = registry.source_of(case)
        key = repr((source.name, case.model, case.revision, case.random_weights, case.file, case.env))
        if key not in options_by_model:
            options_by_model[key] = source.options_from_files(case)
        options = options_by_model[key]
        return case.changed(options) if options else case

    sides = [[with_implied_options(case) for case in group.cases] for group in plan.groups]
    if not any(options_by_model.values()):
        return plan
    side_count = max(len(cases) for cases in sides)
    settled, notes = assign_parts(sides, [{}] * side_count, live)
    groups = [replace(group, cases=tuple(cases)) for group, cases in zip(plan.groups, settled)]
    return replace(plan, groups=groups, notes=(*plan.notes, *notes))
