"""The benchmarks of a test suite as a plan: for each, another revision against the working tree."""

from __future__ import annotations

import json
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from infermeter.core.measuring.workers import Failure
from infermeter.core.planning.plan import Group, Plan
from infermeter.core.planning.request import Request, parse_request
from infermeter.core.processes.pool import Pool
from infermeter.core.spec.case import Case
from infermeter.core.spec.messages import TryTests
from infermeter.errors import UsageError
from infermeter.workloads.pytest_suite.declaration import TESTS


def request_for_tests(settings: Mapping[str, Any]) -> Request:
    """A suite has many tests, so by default none is measured more finely than its gate needs."""
    request = parse_request(settings, ["model=" + TESTS], TESTS)
    if "margin" in settings or not request.rules.fail_if_slower:
        return request
    return replace(request, rules=replace(request.rules, margin=request.rules.fail_if_slower))


def plan_tests(
    tests: Mapping[str, tuple[object, Mapping[str, Any]]], revision: str, build: str | None, request: Request
) -> Plan:
    """Each test's id, to its group and its `extra_info`."""
    groups = []
    for test, (group, extra_info) in tests.items():
        params = {**({} if group is None else {"group": str(group)}), "test": test}
        cases = tuple(Case(TESTS, TESTS, params=params, git=each, build=build) for each in (revision, "."))
        plain = json.loads(json.dumps(dict(extra_info), default=str, skipkeys=True), parse_constant=str)
        groups.append(Group(cases, ("", "git=."), ([], []), ("test",), {"name": test, "extra_info": plain}))
    groups.sort(key=lambda each: each.cases[0].params.get("group", ""))
    return Plan(groups, request.effort, request.rules, request.view)


def try_tests(pool: Pool, case: Case) -> dict[str, str]:
    """The benchmarks of the case's revision, each with why it cannot be measured, if so."""
    recipe = pool.recipe(case)
    try:
        pool.build(case)
        return pool.forks.ask_once(recipe.environment, recipe.imports(), TryTests())
    except Failure as failure:
        said = "".join(f" ({line.strip()})" for line in (failure.error.stderr or [])[-1:])
        raise UsageError(f"The tests cannot run at {case.git}: {failure.error.message}{said}.") from None
