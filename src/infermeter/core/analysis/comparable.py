"""Whether two sides were asked the same question, so that their outputs should agree."""

from __future__ import annotations

from collections.abc import Collection
from typing import Any

from infermeter.core.spec import registry
from infermeter.core.spec.applicability import in_effect
from infermeter.core.spec.case import Case
from infermeter.core.spec.settings import SamplingSettings
from infermeter.sources.declarations import is_code

#: A case as it was given, and its options as they were really used.
UsedCase = tuple[Case, dict[str, Any]]
#: Options that only one form of a model has, or that pick the form.
_OF_ONE_FORM = ("file", "checkpoint", "method", "input", "dim", "task", "revision")


def changed_question(base: UsedCase, other: UsedCase, ignored: Collection[str] = ()) -> str | None:
    """Return the flag of an option that gives the sides other inputs or weights, if there is one."""
    (base_case, base_used), (other_case, other_used) = base, other
    for name in registry.changing("question"):
        was_changed = in_effect(base_case).get(name) != in_effect(other_case).get(name)
        if was_changed and name not in ignored and base_used.get(name) != other_used.get(name):
            return registry.flag(name)
    return None


def are_two_models(base: Case, other: Case, effort: SamplingSettings, is_live: bool) -> bool:
    """Return whether the sides name different models, and the user has not said that they are one."""
    return base.model != other.model and not is_live and not effort.same_model


def why_incomparable(base: UsedCase, other: UsedCase, effort: SamplingSettings, is_live: bool) -> str | None:
    """Return why the sides' outputs are not compared, if they are not."""
    if flag := changed_question(base, other, _OF_ONE_FORM if effort.same_model else ()):
        return f"the sides differ in {flag}"
    cases = base[0], other[0]
    for case in cases:
        if reason := registry.workload(case.workload).unchecked:
            return reason
    # Two factories may well be two ways to compute one thing, so they are still checked.
    if are_two_models(*cases, effort, is_live) and not all(is_code(case.model) for case in cases):
        return "the sides are different models. If they are one, add --same-model"
    return None
