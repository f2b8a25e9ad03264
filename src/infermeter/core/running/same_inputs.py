"""Under `--same-model` each candidate gets the baseline's inputs, as two sources would make up different ones."""

from __future__ import annotations

from contextlib import suppress

from infermeter.core.measuring.workers import Failure
from infermeter.core.planning.plan import Group, Plan
from infermeter.core.processes.live import LivePool
from infermeter.core.processes.pool import Pool
from infermeter.core.spec import registry
from infermeter.core.spec.case import MAX_BATCH
from infermeter.core.spec.messages import WriteInputs
from infermeter.errors import UsageError


def share_inputs(plan: Plan, groups: list[Group], pool: Pool | LivePool) -> None:
    if isinstance(pool, Pool):
        pool.inputs_from.clear()
    for index, group in enumerate(groups):
        if not plan.settings(group)[0].same_model:
            continue
        base, *others = group.cases
        if not others:
            raise UsageError("--same-model has nothing to compare. Add --vs model=OTHER.")
        if reason := registry.workload(base.workload).unchecked:
            raise UsageError(f"--same-model cannot check outputs here, as {reason}. Leave it out.")
        others = [case for case in others if (case.model, case.file) != (base.model, base.file)]
        if others and isinstance(pool, Pool) and not base.data and base.batch != MAX_BATCH:
            path = str(pool.scratch / f"baseline-inputs-{index}")
            with suppress(Failure):  # it fails again as its side loads, and is told there
                pool.ask_untimed(base, lambda task, path=path: WriteInputs(task, path))  # type: ignore[misc]
                pool.inputs_from.update(dict.fromkeys(map(repr, others), path))
