"""Decides whether two sides were asked the same question, so that their outputs should agree."""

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
_MODEL_FORM_OPTIONS = ("file", "checkpoint", "method", "input", "dim", "task", "revision")


def flag_changing_question(baseline: UsedCase, candidate: UsedCase, ignored: Collection[str] = ()) -> str | None:
    """Return the flag of an option that gives the sides different inputs or weights, if there is one."""
    baseline_case, baseline_used = baseline
    candidate_case, candidate_used = candidate
    for name in registry.options_changing("question"):
        was_changed = in_effect(baseline_case).get(name) != in_effect(candidate_case).get(name)
        if was_changed and name not in ignored and baseline_used.get(name) != candidate_used.get(name):
            return registry.flag(name)
    return None


def are_two_models(baseline: Case, candidate: Case, sampling_settings: SamplingSettings, is_live: bool) -> bool:
    """Return whether the sides name different models, and the user has not said that they are one."""
    return baseline.model != candidate.model and not is_live and not sampling_settings.same_model


def why_incomparable(
    baseline: UsedCase, candidate: UsedCase, sampling_settings: SamplingSettings, is_live: bool
) -> str | None:
    """Return why the sides' outputs are not compared, or None if they are."""
    ignored = _MODEL_FORM_OPTIONS if sampling_settings.same_model else ()
    if flag := flag_changing_question(baseline, candidate, ignored):
        return f"the sides differ in {flag}"
    cases = baseline[0], candidate[0]
    for case in cases:
        if reason := registry.workload(case.workload).unchecked:
            return reason
    # Two factories may well be two ways to compute one thing, so they are still checked.
    if are_two_models(*cases, sampling_settings, is_live) and not all(is_code(case.model) for case in cases):
        return "the sides are different models. If they are one, add --same-model"
    return None
