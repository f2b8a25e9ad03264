"""The controller's side of a model behind a queue."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING

from infermeter.core.planning.control import Control
from infermeter.core.processes.forking import closed_on_error
from infermeter.core.spec.case import Case
from infermeter.workloads.queue.declaration import WORKLOAD
from infermeter.workloads.queue.instances import Instances

if TYPE_CHECKING:
    from infermeter.core.processes.launcher import Launcher, PoolWorker


class QueueControl(Control):
    """Puts every side behind a queue, with a process for each instance."""

    def complete_sides(self, cases: list[Case]) -> list[Case]:
        """Give every side at least one instance, if any side has an option of load."""
        if not any(name in case.given() for case in cases for name in WORKLOAD.options):
            return cases
        return [replace(case, instances=case.instances or 1) for case in cases]

    def open_worker(self, launcher: Launcher, case: Case, is_timed: bool) -> PoolWorker:
        """Return all the case's instances as one worker. Converting it takes only one process."""
        if not is_timed:
            return launcher.fresh()
        instances = Instances(case, launcher.scratch, launcher.timeout)
        with closed_on_error(instances):
            for _ in range(case.instances or 1):
                instances.add(launcher.fresh())
        return instances
