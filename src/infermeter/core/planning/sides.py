"""Gives each side the options that apply to it, and refuses an option that applies to no side."""

from __future__ import annotations

from collections.abc import Collection, Sequence

from infermeter.core.planning.request import Point, point_text
from infermeter.core.spec import applicability, registry
from infermeter.core.spec.case import Case
from infermeter.core.spec.parts import Source
from infermeter.errors import UsageError
from infermeter.sources.declarations import LIVE


class _OptionFilter:
    """Removes inapplicable options from case after case, and remembers which options applied to any of them."""

    def __init__(self) -> None:
        self._applied: set[str] = set()
        #: By option: the error, or the note, for the user if it turns out to apply to no case.
        self._refusals: dict[str, str] = {}
        self._notes: dict[str, str] = {}

    def keep_applicable(self, case: Case, source: Source, change: Point) -> Case:
        """Return the case without its inapplicable options. Raise `UsageError` if its own `--vs` change sets one."""
        inapplicable = applicability.inapplicable_options(case, source)
        active = applicability.in_effect(case)
        changed_names = {name for name, _ in change}
        for name, refusal in inapplicable.items():
            if name not in active:
                continue
            if name in changed_names:
                raise UsageError(refusal)
            if name in source.ignores:
                self._notes[name] = f"{registry.flag(name)} has no effect on {case.model}, and is left out."
            else:
                self._refusals.setdefault(name, refusal)
        self._applied.update(active.keys() - inapplicable.keys())
        return applicability.without_options(case, *inapplicable)

    def refuse_unused(self) -> None:
        """Raise `UsageError` for the first option that applied to no case, unless it is harmless to ignore."""
        for name, refusal in self._refusals.items():
            if name not in self._applied:
                raise UsageError(refusal)

    def notes(self) -> tuple[str, ...]:
        """Return a note on each harmless option that applied to no case."""
        return tuple(note for name, note in self._notes.items() if name not in self._applied)


def assign_parts(
    groups: list[list[Case]], changes: Sequence[Point], live: Collection[str]
) -> tuple[list[list[Case]], tuple[str, ...]]:
    """Give each case its workload and runtime, and remove the options that do not apply to it.

    Return the cases in their groups, and notes on options that have no effect. Raise `UsageError` for any other option
    that applies to no case. `changes` are the candidates' `--vs` changes, and `live` the names of live objects.
    """
    option_filter = _OptionFilter()
    settled_groups = []
    for cases in groups:
        settled_cases = []
        for case, change in zip(cases, ({}, *changes)):
            source = LIVE if case.model in live else registry.source_of(case)
            case = applicability.choose_workload_and_runtime(case, source)
            case = option_filter.keep_applicable(case, source, change)
            applicability.refuse_conflicting_options(case)
            settled_cases.append(case)
        settled_groups.append(settled_cases)
    option_filter.refuse_unused()
    return settled_groups, option_filter.notes()


def implied_changes(baseline: Case, candidate: Case, change: Point) -> list[str]:
    """Return how a candidate differs from its baseline beyond its `--vs` change, as in `without quantize=...`.

    These are the options that only one of the two has, and that change the arithmetic, the inputs or the weights.
    """
    baseline_values = applicability.in_effect(baseline)
    candidate_values = applicability.in_effect(candidate)
    changed_names = {name for name, _ in change}
    phrases = []
    for name, value in {**baseline_values, **candidate_values}.items():
        if name in changed_names or (name in baseline_values and name in candidate_values):
            continue
        option = registry.options()[name]
        if not option.precision and "question" not in option.changes:
            continue
        entries = value if isinstance(value, dict) else {None: value}
        point: Point = {(name, key): entry for key, entry in entries.items()}
        preposition = "with" if name in candidate_values else "without"
        phrases.append(f"{preposition} {point_text(point).removesuffix('=true')}")
    return phrases
