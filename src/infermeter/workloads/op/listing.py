"""Asks a worker which operators there are."""

from __future__ import annotations

from typing import Any

from infermeter.core.measuring.workers import Failure
from infermeter.core.processes.inspection import check_cases, describe_interpreter
from infermeter.core.processes.pool import Pool
from infermeter.core.spec.case import Case
from infermeter.core.spec.messages import ListOperators
from infermeter.errors import UsageError
from infermeter.workloads.op.declaration import WORKLOAD


def list_operators(pool: Pool, case: Case) -> list[dict[str, Any]]:
    """Return an entry for each operator case that the case's suite declares, or that its model calls."""
    recipe = pool.recipe(case)
    is_model = case.workload != WORKLOAD.name
    try:
        describe_interpreter(pool, recipe.environment, [])
        if is_model:
            errors = list(check_cases(pool, [case]).values())
            if errors:
                raise Failure(errors[0])
        return pool.forks.ask_once(recipe.environment, recipe.model(), ListOperators(recipe.task))
    except Failure as failure:
        error = failure.error
        name = case.model.rpartition(":")[0] or case.model
        location = f" (at {error.where[-1]})" if error.where else ""
        raise UsageError(f"{name} cannot be loaded: {error.message}{location}. Fix that and run again.") from None
