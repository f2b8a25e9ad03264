"""The controller's questions to a workload, about planning its cases and getting their workers."""

from __future__ import annotations

from collections.abc import Collection
from functools import cache
from typing import TYPE_CHECKING

from infermeter.core.spec import registry
from infermeter.core.spec.case import Case
from infermeter.core.spec.parts import import_named
from infermeter.core.spec.settings import WITHOUT_ROWS, SamplingSettings

if TYPE_CHECKING:
    from infermeter.core.analysis.real_inputs import Judging
    from infermeter.core.measuring.loop import Progress
    from infermeter.core.processes.launcher import Launcher, PoolWorker
    from infermeter.core.processes.live import LivePool
    from infermeter.core.processes.pool import Pool
    from infermeter.core.spec.trace import Trace


class Control:
    """Answers the controller's questions about a workload. One that needs other answers declares a subclass."""

    def view_options(self) -> Collection[str]:
        """Return the names of the `View` options that this workload's command takes."""
        return WITHOUT_ROWS

    def subjects(self) -> tuple[str, ...]:
        """Return the names by which `--vs` can change what is measured."""
        return ("model",)

    def unsupported_settings(self) -> Collection[str]:
        """Return the names of the sampling settings and the rules that this workload's command does not take."""
        return ()

    def has_own_candidates(self) -> bool:
        """Return whether the command compares sides even without `--vs`."""
        return False

    def why_no_energy(self) -> str | None:
        """Return the message that refuses `--energy`, or None if this workload can measure energy."""
        return None

    def complete_sides(self, cases: list[Case]) -> list[Case]:
        """Return a group's cases with whatever all of them need once one of them has chosen this workload."""
        return cases

    def journal_name(self, case: Case) -> str:
        """Return what to name the journal after, given the first case of a run."""
        return case.model

    def progress_title(self, case: Case, swept: Collection[str]) -> str:
        """Return what the progress bar calls a case. `swept` are the options that tell it from the others."""
        values = {**case.given(), **case.params}
        return " ".join(f"{name}={values[name]}" for name in swept if name in values) or case.model

    def takes_turns_with_other_shapes(self, case: Case) -> bool:
        """Return whether the case may be timed round by round with the other shapes of its sweep."""
        defaults = registry.workload(case.workload).sampling_defaults(case, False)
        return not defaults.wave

    def shares_worker_with_other_shapes(self) -> bool:
        """Return whether shapes that take turns may be timed one after another in one worker."""
        return False

    def open_worker(self, launcher: Launcher, case: Case, is_timed: bool) -> PoolWorker:
        """Return a worker for the case: one that is timed, or else one that converts it."""
        return launcher.fresh()

    def before_timing(
        self, pool: Pool, cases: list[Case], traces: list[Trace], settings: SamplingSettings, progress: Progress
    ) -> None:
        """Run any passes that decide which sides are timed, and add what they find to the traces."""

    def after_timing(self, pool: Pool | LivePool, cases: list[Case], traces: list[Trace]) -> None:
        """Run any untimed passes that this workload needs, and add what they find to the traces."""

    def judge_answers(
        self, pool: Pool, cases: list[Case], traces: list[Trace], judging: Judging, alpha: float, progress: Progress
    ) -> None:
        """Run this workload's own pass on correctness, for a group in which any side has this workload.

        `alpha` is the chance with which each verdict may be wrong.
        """


@cache
def control_of(workload: str) -> Control:
    """Return the control of the workload with this name."""
    control: Control = import_named(registry.workload(workload).control)()
    return control
