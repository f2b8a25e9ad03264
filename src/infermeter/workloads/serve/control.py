"""The controller's side of a server: after the timing, its answers are compared."""

from __future__ import annotations

from typing import TYPE_CHECKING

from infermeter.core.planning.control import Control

if TYPE_CHECKING:
    from infermeter.core.analysis.real_inputs import Judging
    from infermeter.core.measuring.loop import Progress
    from infermeter.core.processes.pool import Pool
    from infermeter.core.spec.case import Case
    from infermeter.core.spec.trace import Trace


class ServeControl(Control):
    """Judges the answers of any group that has a server among its sides."""

    def judge_answers(
        self, pool: Pool, cases: list[Case], traces: list[Trace], judging: Judging, alpha: float, progress: Progress
    ) -> None:
        """Compare the sides' answers with the baseline's, and under load with their own alone."""
        from infermeter.workloads.serve.answers.answer_pass import AnswerPass  # the help has no use for its imports

        AnswerPass(pool, cases, traces, judging, alpha, progress).run()
