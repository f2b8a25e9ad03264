"""What workers are asked before anything is measured: whether cases can be right, and which operators there are."""

from __future__ import annotations

import json
from collections.abc import Hashable
from contextlib import closing
from dataclasses import replace

from infermeter.core.measuring.workers import Failure
from infermeter.core.processes.downloads import download
from infermeter.core.processes.environments import Environment
from infermeter.core.processes.forking import Recipe, Step
from infermeter.core.processes.pool import Pool
from infermeter.core.spec import registry
from infermeter.core.spec.case import MAX_BATCH, Case
from infermeter.core.spec.messages import Check, Describe, PreloadRuntime, Task
from infermeter.core.spec.record import Error
from infermeter.devices.cpu import host
from infermeter.errors import UsageError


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
    describe_interpreter(pool, first.environment, forks.running(first.imports()))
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


def describe_interpreter(pool: Pool, environment: Environment, taken: list[Step]) -> None:
    if environment not in pool.interpreters:
        try:
            pool.interpreters[environment] = pool.forks.ask_once(environment, taken, Describe())
        except Failure as failure:
            if failure.error.message.startswith("the worker was killed"):
                raise
            said = (failure.error.stderr or [failure.error.message])[-1]
            raise UsageError(f"{environment.python} cannot run a worker: {said}. Check --python and --env.") from None
