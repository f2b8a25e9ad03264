"""Makes a plan from options: a group of a baseline case and its candidates for each point of the sweep."""

from __future__ import annotations

import hashlib
import itertools
import json
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

from infermeter import formats
from infermeter.core.planning.control import control_of
from infermeter.core.planning.request import Point, Request, case_at_point, check_case_count, parse_request, point_text
from infermeter.core.planning.sides import assign_parts, implied_changes
from infermeter.core.spec import registry
from infermeter.core.spec.case import Case
from infermeter.core.spec.settings import Rules, SamplingSettings, View

#: Any other rule enters a group's key only where it is set, so that an older file's groups keep their keys.
_RULES_ALWAYS_IN_KEY = ("confidence", "margin", "fail_if_slower")


@dataclass(frozen=True)
class Group:
    """Sides that are measured together. The first is the baseline."""

    cases: tuple[Case, ...]
    #: What each side changes, in the words of `--vs`. The baseline's is empty.
    changes: tuple[str, ...]
    #: What else sets each side apart, because an option applies to only one of it and the baseline.
    also_changed: tuple[list[str], ...]
    #: The options that tell this group from the others.
    swept: tuple[str, ...] = ()
    #: Further facts about the baseline, such as an operator's tags. They are not part of the group's key.
    known: dict[str, Any] = field(default_factory=dict)
    #: The group's own settings, where a config gives it others than the plan's.
    sampling_settings: SamplingSettings | None = None
    rules: Rules | None = None

    def key(self, *settings: object) -> str:
        """Return a short hash that identifies the group's cases together with the given settings."""
        text = json.dumps([[case.given() for case in self.cases], settings], sort_keys=True)
        return hashlib.sha256(text.encode()).hexdigest()[:16]


@dataclass(frozen=True)
class Plan:
    """Everything that a command will measure, with its settings for sampling, verdicts and display."""

    groups: list[Group]
    sampling_settings: SamplingSettings
    rules: Rules
    view: View
    #: Notes for the user on options that have no effect.
    notes: tuple[str, ...] = ()
    #: This plan's part of the error rate, where several plans answer one question.
    error_share: float = 1.0
    #: The step of a search that this plan is, as several steps may measure the same cases.
    stage: str = ""
    #: Whether the sides' quality is judged on real inputs.
    judges_quality: bool = True
    #: Whether a side may be shipped, and so is run on every real input, even once its verdict is known.
    runs_every_input: bool = False
    #: Whether outputs that are numerically equal on every real input are enough, however few those are.
    accepts_equal_outputs: bool = False

    @cached_property
    def _comparison_count(self) -> int:
        """Return the number of candidates in all the groups."""
        return sum(len(group.cases) - 1 for group in self.groups)

    def share(self, rules: Rules) -> float:
        """Return the error rate that one comparison may have, so that all of them together keep the confidence."""
        return self.error_share * (1 - rules.confidence) / max(1, self._comparison_count)

    def settings(self, group: Group) -> tuple[SamplingSettings, Rules]:
        """Return the sampling settings and the rules for a group: its own, or else the plan's."""
        return group.sampling_settings or self.sampling_settings, group.rules or self.rules

    def key(self, group: Group) -> str:
        """Return the hash by which `--resume` recognises a group. It covers what is asked, but not the time spent."""
        sampling, rules = self.settings(group)
        # Stored keys depend on these values and on their order.
        settings: list[object] = [sampling.energy, sampling.watts]
        if len(group.cases) > 1:
            set_rules = {name: value for name, value in vars(rules).items() if value or name in _RULES_ALWAYS_IN_KEY}
            settings += [set_rules, sampling.tolerance, sampling.allow_different_outputs]
        if sampling.same_model:
            settings.append(True)
        if self.error_share < 1:
            settings.append(self.error_share)
        if sampling.explain:
            settings.append("explain")
        if self.stage:
            settings.append(self.stage)
        if self.runs_every_input and group.cases[0].data:
            settings.append("every input")
        return group.key(*settings)


def make_plan(
    model: str, options: Mapping[str, Any], vs: Sequence[Any], command: str = "run", live: Collection[str] = ()
) -> Plan:
    """Parse a command's options and its `--vs` changes into a plan for measuring a model.

    `live` holds the names of models that stand for objects in this process.
    """
    request = parse_request(options, vs, command)
    sides = []
    for point in request.points:
        baseline = case_at_point(Case(model, request.workload.name), point)
        candidates = [case_at_point(baseline, change) for change in request.candidates]
        sides.append([baseline, *candidates])
    return plan_of(request, sides, live)


def plan_of(
    request: Request, sides: list[list[Case]], live: Collection[str] = (), known: Sequence[dict[str, Any]] = ()
) -> Plan:
    """Return a plan with one group for each distinct list in `sides`, which holds a baseline and its candidates.

    `live` holds the names of live objects, and `known` any further facts about each baseline.
    """
    check_case_count(len(sides) * len(sides[0]))
    completed = [_completed_by_workloads(_all_from_git(cases)) for cases in sides]
    settled, notes = assign_parts(completed, request.candidates, live)
    changes: list[Point] = [{}, *request.candidates]
    change_texts = tuple(point_text(change) for change in changes)
    groups: dict[str, Group] = {}
    for cases, facts in itertools.zip_longest(settled, known):
        group = Group(
            cases=tuple(cases),
            changes=change_texts,
            also_changed=tuple(implied_changes(cases[0], case, change) for case, change in zip(cases, changes)),
            swept=request.swept,
            known=facts or {},
        )
        groups.setdefault(group.key(), group)
    return Plan(list(groups.values()), request.sampling_settings, request.rules, request.view, notes)


def for_format(plan: Plan, format: str) -> Plan:
    """Return the plan with whatever more an output format needs measured, such as the backward pass for DeepPool."""
    complete_case = formats.case_completer(format)
    if not complete_case:
        return plan
    groups = [replace(group, cases=tuple(map(complete_case, group.cases))) for group in plan.groups]
    return replace(plan, groups=groups)


def _all_from_git(cases: list[Case]) -> list[Case]:
    """If any side names a git revision, give the others `.`, so that the working tree is imported in the same way."""
    if not any(case.git for case in cases):
        return cases
    return [replace(case, git=case.git or ".") for case in cases]


def _completed_by_workloads(cases: list[Case]) -> list[Case]:
    """Let each workload of the command give all the sides what they need once one side has chosen it."""
    command = registry.workload(cases[0].workload).command
    for workload in registry.workloads_of(command):
        cases = control_of(workload.name).complete_sides(cases)
    return cases
