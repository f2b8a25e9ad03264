"""Has workers check the cases before anything is measured, and download the weights that those need."""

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
from infermeter.core.processes.process import Process
from infermeter.core.spec import registry
from infermeter.core.spec.case import MAX_BATCH, Case
from infermeter.core.spec.messages import Check, Describe, PreloadRuntime, Task
from infermeter.core.spec.record import Error
from infermeter.devices.cpu import host
from infermeter.errors import UsageError


def check_cases(pool: Pool, cases: list[Case]) -> dict[int, Error]:
    """Raise `UsageError` for any case that cannot be right. Return, by index, the errors of those that cannot run.

    A case cannot run if its build fails, or if it cannot fit in memory. If a worker fails over the check, the error
    goes to the first case that it was checking.
    """
    errors = {}
    recipes_by_model: dict[Hashable, dict[int, Recipe]] = {}
    for index, case in enumerate(cases):
        try:
            pool.build(case)
        except Failure as failure:
            errors[index] = failure.error
            continue
        recipe = pool.recipe(replace(case, batch=1) if case.batch == MAX_BATCH else case)
        model_key = (recipe.environment, recipe.task.source, recipe.task.case.model)
        recipes_by_model.setdefault(model_key, {})[index] = recipe
    pool.forks.start_servers([recipe for recipes in recipes_by_model.values() for recipe in recipes.values()])
    for recipes in recipes_by_model.values():
        indices = list(recipes)
        try:
            shortages = _check_model(pool, list(recipes.values()))
        except Failure as failure:
            errors[indices[0]] = failure.error
            continue
        for index, shortage in zip(indices, shortages):
            if shortage:
                errors[index] = Error("out_of_memory", shortage, Check.phase)
    return errors


def _check_model(pool: Pool, recipes: list[Recipe]) -> list[str | None]:
    """Check the cases of one model and download its weights. Return, for each, why it cannot fit in memory, or None."""
    first = recipes[0]
    describe_interpreter(pool, first.environment, pool.forks.with_parent(first.imports()))
    pool.forks.keep([first], end_templates=False)
    if registry.source(first.task.source).shares_load:
        for step in first.imports():
            pool.forks.repeat(step)
    request = Check(first.task.source, [recipe.task.case for recipe in recipes], host.free_memory())
    with closing(pool.forks.fresh(first.environment, first.imports())) as process:
        shortages = process.ask(request)
        _check_runtimes(pool, recipes)
        fitting_tasks = [recipe.task for recipe, shortage in zip(recipes, shortages) if not shortage]
        _download_weights(process, fitting_tasks)
    return shortages


def _download_weights(process: Process, tasks: list[Task]) -> None:
    """Download each revision of one model's weights that these tasks will load."""
    task_by_revision = {}
    for task in tasks:
        if registry.source(task.source).shares_load and not task.case.random_weights:
            task_by_revision[task.case.revision] = task
    for task in task_by_revision.values():
        download(process, task)


def _check_runtimes(pool: Pool, recipes: list[Recipe]) -> None:
    """Have each case's runtime import itself and check the options. Cases that differ only in size count as one."""
    distinct_recipes = {}
    for recipe in recipes:
        unsized = replace(recipe.task.case, batch=None, seq=None, params={})
        distinct_recipes[json.dumps(unsized.given())] = recipe
    for recipe in distinct_recipes.values():
        if recipe.task.case.runtime:
            pool.forks.ask_once(recipe.environment, recipe.runtime(), PreloadRuntime(recipe.task.case))


def describe_interpreter(pool: Pool, environment: Environment, steps: list[Step]) -> None:
    """Have an environment's interpreter describe itself once, into `pool.interpreters`, after taking these steps.

    Raise `UsageError` if it cannot run a worker at all.
    """
    if environment in pool.interpreters:
        return
    try:
        pool.interpreters[environment] = pool.forks.ask_once(environment, steps, Describe())
    except Failure as failure:
        error = failure.error
        if error.message.startswith("the worker was killed"):
            raise
        cause = error.stderr[-1] if error.stderr else error.message
        raise UsageError(f"{environment.python} cannot run a worker: {cause}. Check --python and --env.") from None
