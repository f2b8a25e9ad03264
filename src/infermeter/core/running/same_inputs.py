"""Gives each candidate the baseline's inputs under `--same-model`, as two sources would generate different ones."""

from __future__ import annotations

from contextlib import suppress
from pathlib import Path

from infermeter.core.measuring.workers import Failure
from infermeter.core.planning.plan import Group, Plan
from infermeter.core.processes.live import LivePool
from infermeter.core.processes.pool import Pool
from infermeter.core.running.real_inputs import has_own_judging
from infermeter.core.spec import registry
from infermeter.core.spec.case import MAX_BATCH
from infermeter.core.spec.messages import WriteInputs
from infermeter.errors import UsageError


def share_inputs(plan: Plan, groups: list[Group], pool: Pool | LivePool) -> None:
    """For each group with `--same-model`, check that it can apply, and have the candidates use the same inputs."""
    if isinstance(pool, Pool):
        pool.inputs_from.clear()
    for index, group in enumerate(groups):
        sampling_settings, _ = plan.settings(group)
        if not sampling_settings.same_model:
            continue
        if len(group.cases) > 1 and has_own_judging(group):
            continue
        _check_has_outputs_to_compare(group)
        if isinstance(pool, Pool):
            _share_baseline_inputs(group, pool, pool.scratch / f"baseline-inputs-{index}")


def _check_has_outputs_to_compare(group: Group) -> None:
    """Raise `UsageError` if a group has one side only, or a workload whose outputs are not checked."""
    if len(group.cases) < 2:
        raise UsageError("--same-model has nothing to compare. Add --vs model=OTHER.")
    reason = registry.workload(group.cases[0].workload).unchecked
    if reason:
        raise UsageError(f"--same-model cannot check outputs here, as {reason}. Leave it out.")


def _share_baseline_inputs(group: Group, pool: Pool, file: Path) -> None:
    """Write the baseline's synthetic inputs to a file, and have each side with another model read them from it."""
    baseline, *candidates = group.cases
    other_models = [case for case in candidates if (case.model, case.file) != (baseline.model, baseline.file)]
    if not other_models or baseline.data or baseline.batch == MAX_BATCH:
        return
    with suppress(Failure):  # it fails again as its side loads, and is reported there
        pool.ask_untimed(baseline, lambda task: WriteInputs(task, str(file)))
        for case in other_models:
            pool.inputs_from[repr(case)] = str(file)
