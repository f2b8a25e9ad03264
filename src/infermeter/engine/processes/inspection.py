"""What workers are asked before anything is measured: whether cases can be right, and which operators there are."""

from __future__ import annotations

import json
from collections.abc import Hashable
from contextlib import closing
from dataclasses import replace
from typing import Any

from infermeter.engine.measuring.workers import Failure
from infermeter.engine.processes.downloads import download
from infermeter.engine.processes.environments import Environment
from infermeter.engine.processes.forking import Recipe, Step
from infermeter.engine.processes.pool import Pool
from infermeter.errors import UsageError
from infermeter.meters import host
from infermeter.spec import registry
from infermeter.spec.case import MAX_BATCH, Case
from infermeter.spec.messages import Check, Describe, ListOperators, PreloadRuntime, Task, TryTests
from infermeter.spec.record import Error


def check_cases(pool: Pool, cases: list[Case]) -> dict[int, Error]:
    """Raise `UsageError` for any case that cannot be right.

    It gives, by index, the cases that cannot fit in memory. If a worker fails over the check, the error
    goes to the first case that it was checking.
    """
    models: dict[Hashable, dict[int, Recipe]] = {}
    errors = {}
    for index, case in enumerate(cases):
        try:
            pool.build(case)
        except Failure as failure:
            errors[index] = failure.error
            continue
        recipe = pool.recipe(replace(case, batch=1) if case.batch == MAX_BATCH else case)
        models.setdefault((recipe.environment, recipe.task.source, recipe.task.case.model), {})[index] = recipe
    pool.forks.start_servers([recipe for recipes in models.values() for recipe in recipes.values()])
    for recipes in models.values():
        try:
            shortages = zip(recipes, _check_model(pool, list(recipes.values())))
            errors.update({index: Error("out_of_memory", text, "check") for index, text in shortages if text})
        except Failure as failure:
            errors[next(iter(recipes))] = failure.error
    return errors


def _check_model(pool: Pool, recipes: list[Recipe]) -> list[str | None]:
    first, forks = recipes[0], pool.forks
    _describe(pool, first.environment, forks.running(first.imports()))
    forks.keep([first], templates=False)
    for step in first.imports() if registry.source(first.task.source).shares_load else ():
        forks.repeat(step)
    check = Check(first.task.source, [each.task.case for each in recipes], host.free_memory())
    with closing(forks.fresh(first.environment, first.imports())) as process:
        shortages = process.ask(check)
        _check_runtimes(pool, recipes)
        fitting = (each.task for each, shortage in zip(recipes, shortages) if not shortage)
        for task in {task.case.revision: task for task in fitting if _may_download(task)}.values():
            download(process, task)
    return shortages


def _may_download(task: Task) -> bool:
    return registry.source(task.source).shares_load and not task.case.random_weights


def _check_runtimes(pool: Pool, recipes: list[Recipe]) -> None:
    unsized = {json.dumps(replace(each.task.case, batch=None, seq=None, params={}).given()): each for each in recipes}
    for recipe in (each for each in unsized.values() if each.task.case.runtime):
        pool.forks.ask_once(recipe.environment, recipe.runtime(), PreloadRuntime(recipe.task.case))


def _describe(pool: Pool, environment: Environment, taken: list[Step]) -> None:
    if environment not in pool.interpreters:
        try:
            pool.interpreters[environment] = pool.forks.ask_once(environment, taken, Describe())
        except Failure as failure:
            if failure.error.message.startswith("the worker was killed"):
                raise
            said = (failure.error.stderr or [failure.error.message])[-1]
            raise UsageError(f"{environment.python} cannot run a worker: {said}. Check --python and --env.") from None


def list_operators(pool: Pool, case: Case) -> list[dict[str, Any]]:
    """Those that the case's suite declares, or that its model calls."""
    recipe = pool.recipe(case)
    try:
        _describe(pool, recipe.environment, [])
        for error in () if registry.workload(case.workload).source else check_cases(pool, [case]).values():
            raise Failure(error)
        return pool.forks.ask_once(recipe.environment, recipe.model(), ListOperators(recipe.task))
    except Failure as failure:
        error, name = failure.error, case.model.rpartition(":")[0] or case.model
        where = f" (at {error.where[-1]})" if error.where else ""
        raise UsageError(f"{name} cannot be loaded: {error.message}{where}. Fix that and run again.") from None


def try_tests(pool: Pool, case: Case) -> dict[str, str]:
    """The benchmarks of the case's revision, each with why it cannot be measured, if so."""
    recipe = pool.recipe(case)
    try:
        pool.build(case)
        return pool.forks.ask_once(recipe.environment, recipe.imports(), TryTests())
    except Failure as failure:
        said = "".join(f" ({line.strip()})" for line in (failure.error.stderr or [])[-1:])
        raise UsageError(f"The tests cannot run at {case.git}: {failure.error.message}{said}.") from None
