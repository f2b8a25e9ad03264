"""Plans the benchmarks of a test suite: for each, the working tree is compared with another revision."""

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
    """Parse the plug-in's settings into a request whose margin is by default the gate's threshold.

    A suite has many tests, so none should be measured more finely than its gate needs.
    """
    request = parse_request(settings, ["model=" + TESTS], TESTS)
    if "margin" in settings or not request.rules.fail_if_slower:
        return request
    return replace(request, rules=replace(request.rules, margin=request.rules.fail_if_slower))


def plan_tests(
    tests: Mapping[str, tuple[object, Mapping[str, Any]]], revision: str, build: str | None, request: Request
) -> Plan:
    """Return a plan that compares each test in the working tree with the same test at a revision.

    `tests` maps each test's id to its benchmark group and its `extra_info`. Tests of one group are kept together.
    """
    groups = []
    for test, (benchmark_group, extra_info) in tests.items():
        params = {"test": test} if benchmark_group is None else {"group": str(benchmark_group), "test": test}
        group = Group(
            cases=(_case(params, revision, build), _case(params, ".", build)),
            changes=("", "git=."),
            also_changed=([], []),
            swept=("test",),
            known={"name": test, "extra_info": _as_json_data(extra_info)},
        )
        groups.append(group)
    groups.sort(key=lambda group: group.cases[0].params.get("group", ""))
    return Plan(groups, request.sampling_settings, request.rules, request.view)


def try_tests(pool: Pool, revision: str, build: str | None) -> dict[str, str]:
    """Run each benchmark of a revision once, and return why it cannot be measured, by its id. It is empty if it can."""
    case = _case({"test": ""}, revision, build)
    recipe = pool.recipe(case)
    try:
        pool.build(case)
        return pool.forks.ask_once(recipe.environment, recipe.imports(), TryTests())
    except Failure as failure:
        message = failure.error.message
        if failure.error.stderr:
            message += f" ({failure.error.stderr[-1].strip()})"
        raise UsageError(f"The tests cannot run at {revision}: {message}.") from None


def _case(params: dict[str, str], revision: str, build: str | None) -> Case:
    """Return the case of one test at one revision."""
    return Case(TESTS, TESTS, params=params, git=revision, build=build)


def _as_json_data(extra_info: Mapping[str, Any]) -> Any:
    """Return a copy that JSON can hold: other objects and NaN become texts, and keys that cannot be are dropped."""
    text = json.dumps(dict(extra_info), default=str, skipkeys=True)
    return json.loads(text, parse_constant=str)
