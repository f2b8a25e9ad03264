"""The controller's side of `check`: each candidate is examined first, and only the correct ones are timed."""

from __future__ import annotations

import shutil
from collections.abc import Collection
from typing import TYPE_CHECKING

from infermeter.core.planning.control import Control
from infermeter.core.spec.case import Case
from infermeter.core.spec.settings import QUALITY_RULES, SamplingSettings
from infermeter.core.spec.trace import Trace
from infermeter.workloads.check.declaration import WORKLOAD

if TYPE_CHECKING:
    from infermeter.core.measuring.loop import Progress
    from infermeter.core.processes.live import LivePool
    from infermeter.core.processes.pool import Pool

_FOLDER = "check"


class CheckControl(Control):
    """Examines the candidates before the timing, and gives the timed workers the reference's inputs."""

    def subjects(self) -> tuple[str, ...]:
        """Return no names, as candidates are the command's arguments."""
        return ()

    def unsupported_settings(self) -> Collection[str]:
        """Return the settings that are about real inputs, or that a check could not keep to."""
        return ("same_model", "all_inputs", "keep_inputs", "cluster", "explain", *QUALITY_RULES)

    def has_own_candidates(self) -> bool:
        """Return True."""
        return True

    def why_no_energy(self) -> str:
        """Return the message that refuses `--energy`."""
        return "An energy counter would count the changing of the inputs too. Use infermeter ops --energy."

    def journal_name(self, case: Case) -> str:
        """Return the command's name, as a run may have many problems."""
        return WORKLOAD.command

    def before_timing(
        self, pool: Pool, cases: list[Case], traces: list[Trace], settings: SamplingSettings, progress: Progress
    ) -> None:
        """Examine each candidate, and mark the sides that are not to be timed."""
        from infermeter.workloads.check.group_check import check_group  # the help has no use for its imports

        check_group(pool, cases, traces, settings, progress, pool.scratch / _FOLDER)

    def after_timing(self, pool: Pool | LivePool, cases: list[Case], traces: list[Trace]) -> None:
        """Delete the files of the problem's inputs and answers."""
        shutil.rmtree(pool.scratch / _FOLDER, ignore_errors=True)
