"""Options become groups: a baseline case and its candidates, for each point of the sweep."""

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
from infermeter.core.planning.request import Request, applied, check_count, parse_request, spelt
from infermeter.core.planning.sides import also_changed, settle
from infermeter.core.spec import registry
from infermeter.core.spec.case import Case
from infermeter.core.spec.settings import Rules, SamplingSettings, View

_FIRST_RULES = ("confidence", "margin", "fail_if_slower")


@dataclass(frozen=True)
class Group:
    """Sides that are measured together. The first is the baseline."""

    cases: tuple[Case, ...]
    #: What each side changes, in the words of `--vs`. The baseline's is empty.
    changes: tuple[str, ...]
    #: What else sets each side apart, as an option applies to only one of it and the baseline.
    also_changed: tuple[list[str], ...]
    #: The options that tell this group from the others.
    swept: tuple[str, ...] = ()
    #: What else is known of the baseline, such as an operator's tags. It is no part of the question.
    known: dict[str, Any] = field(default_factory=dict)
    #: Where a config gives it others than the plan's.
    effort: SamplingSettings | None = None
    rules: Rules | None = None

    def key(self, *settings: object) -> str:
        text = json.dumps([[case.given() for case in self.cases], settings], sort_keys=True)
        return hashlib.sha256(text.encode()).hexdigest()[:16]


@dataclass(frozen=True)
class Plan:
    groups: list[Group]
    effort: SamplingSettings
    rules: Rules
    view: View
    #: What the user must be told of options that have no effect.
    notes: tuple[str, ...] = ()
    #: Its part of the error rate, where several plans answer one question.
    error_share: float = 1.0
    #: Which step of a search it is, as several may ask about the same cases; and whether it has a quality pass.
    stage: str = ""
    judges_quality: bool = True
    #: Whether a side may be shipped, and so is run on every real input, even once its verdict is known.
    runs_every_input: bool = False
    #: Whether outputs that are numerically equal on every real input are enough, however few those are.
    accepts_equal_outputs: bool = False

    @cached_property
    def _comparisons(self) -> int:
        return sum(len(group.cases) - 1 for group in self.groups)

    def share(self, rules: Rules) -> float:
        """The error that one comparison may have, so that all of them together keep the confidence."""
        return self.error_share * (1 - rules.confidence) / max(1, self._comparisons)

    def settings(self, group: Group) -> tuple[SamplingSettings, Rules]:
        return group.effort or self.effort, group.rules or self.rules

    def key(self, group: Group) -> str:
        """What `--resume` knows a group by: the question, but not the time spent on it."""
        effort, rules = self.settings(group)
        # Rules that came later count only where they are given, so that an older file's groups keep their keys.
        given = {name: value for name, value in vars(rules).items() if value or name in _FIRST_RULES}
        judged = (given, effort.tolerance, effort.allow_different_outputs) if group.cases[1:] else ()
        return group.key(
            effort.energy,
            effort.watts,
            *judged,
            *[True] * effort.same_model,
            *[self.error_share] * (self.error_share < 1),
            *["explain"] * effort.explain,
            *[self.stage] * bool(self.stage),
            *(["every input"] if self.runs_every_input and group.cases[0].data else []),
        )


def make_plan(
    model: str, options: Mapping[str, Any], vs: Sequence[Any], command: str = "run", live: Collection[str] = ()
) -> Plan:
    """`live` are the names that stand for objects in this process."""
    request = parse_request(options, vs, command)
    baselines = (applied(Case(model, request.workload.name), point) for point in request.points)
    return plan_of(
        request, [[applied(base, change) for change in ({}, *request.candidates)] for base in baselines], live
    )


def plan_of(
    request: Request, sides: list[list[Case]], live: Collection[str] = (), known: Sequence[dict[str, Any]] = ()
) -> Plan:
    """Of each baseline, followed by its candidates."""
    check_count(len(sides) * len(sides[0]))
    settled, notes = settle(
        [_completed_by_workloads(_all_from_git(cases)) for cases in sides], request.candidates, live
    )
    changes, groups = ("", *map(spelt, request.candidates)), dict[str, Group]()
    for cases, about in itertools.zip_longest(settled, known):
        more = tuple(also_changed(cases[0], *each) for each in zip(cases, ({}, *request.candidates)))
        group = Group(tuple(cases), changes, more, request.swept, about or {})
        groups.setdefault(group.key(), group)
    return Plan(list(groups.values()), request.effort, request.rules, request.view, notes)


def for_format(plan: Plan, format: str) -> Plan:
    """A format may need more to be measured, as DeepPool's times are forward plus backward."""
    if not (complete := formats.feature(format, "completed")):
        return plan
    return replace(plan, groups=[replace(group, cases=tuple(map(complete, group.cases))) for group in plan.groups])


def _all_from_git(cases: list[Case]) -> list[Case]:
    """Beside a revision, the working tree must be imported in just the same way."""
    return [replace(case, git=case.git or ".") for case in cases] if any(case.git for case in cases) else cases


def _completed_by_workloads(cases: list[Case]) -> list[Case]:
    """Let each workload of the command give all the sides what they need once one side has chosen it."""
    command = registry.workload(cases[0].workload).command
    for workload in registry.workloads_of(command):
        cases = control_of(workload.name).complete_sides(cases)
    return cases
