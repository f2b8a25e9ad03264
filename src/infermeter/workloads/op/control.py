"""The controller's side of `ops`."""

from __future__ import annotations

from collections.abc import Collection
from typing import TYPE_CHECKING

from infermeter.core.planning.control import Control
from infermeter.core.spec import registry
from infermeter.core.spec.case import Case
from infermeter.core.text.operator_params import operator_words
from infermeter.workloads.op.declaration import SUITE_SOURCE, WORKLOAD, operator_name

if TYPE_CHECKING:
    from infermeter.core.processes.launcher import Launcher, PoolWorker


class OperatorControl(Control):
    """Reuses workers from case to case, as an operator is too small to be worth a process of its own."""

    def subjects(self) -> tuple[str, ...]:
        """Return the names by which `--vs` can give another operator or another suite."""
        return ("model", WORKLOAD.name, SUITE_SOURCE)

    def journal_name(self, case: Case) -> str:
        """Return the command's name, as a run has many operators."""
        return WORKLOAD.command

    def progress_title(self, case: Case, swept: Collection[str]) -> str:
        """Return the operator's name and its parameters."""
        return f"{operator_name(case)} {operator_words(case.params)}"

    def takes_turns_with_other_shapes(self, case: Case) -> bool:
        """Return False, as the cached workers serve one case at a time."""
        return False

    def open_worker(self, launcher: Launcher, case: Case, is_timed: bool) -> PoolWorker:
        """Return a cached worker whose process has the same lasting settings, or else a new one."""
        # A runtime's settings may hold for the life of its process.
        is_exported = case.runtime is not None and not registry.runtime(case.runtime).native
        lasting_settings = (case.runtime, case.threads, case.device, case.dtype if is_exported else None)
        on_gpu = str(case.device).startswith("cuda")
        return launcher.cache.take((launcher.key, lasting_settings, is_timed), launcher.fresh, is_timed, on_gpu)
