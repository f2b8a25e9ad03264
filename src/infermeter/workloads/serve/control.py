"""The controller's side of a server: after the timing, its answers are compared."""

from __future__ import annotations

from typing import TYPE_CHECKING

from infermeter.core.planning.control import Control
from infermeter.core.spec import registry
from infermeter.errors import UsageError

if TYPE_CHECKING:
    from infermeter.core.analysis.real_inputs import Judging
    from infermeter.core.measuring.loop import Progress
    from infermeter.core.processes.pool import Pool
    from infermeter.core.spec.case import Case
    from infermeter.core.spec.trace import Trace


class ServeControl(Control):
    """Judges the answers of any group that has a server among its sides."""

    def complete_sides(self, cases: list[Case]) -> list[Case]:
        """Return the cases as they are, or raise `UsageError` for a lone server's `--metric`, which would be unused."""
        if len(cases) == 1 and cases[0].metric and registry.source_of(cases[0]).workload:
            raise UsageError("--metric has nothing to compare. Add --vs.")
        return cases

    def judge_answers(
        self, pool: Pool, cases: list[Case], traces: list[Trace], judging: Judging, alpha: float, progress: Progress
    ) -> None:
        """Compare the sides' answers with the baseline's, and under load with their own alone."""
        from infermeter.workloads.serve.answers.answer_pass import AnswerPass  # the help has no use for its imports

        AnswerPass(pool, cases, traces, judging, alpha, progress).run()
