"""`--explain`: one profiled pass of each side, after the timing and in a process of its own."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import closing

from infermeter.core.measuring.loop import Progress
from infermeter.core.measuring.workers import Failure, Workers
from infermeter.core.spec import registry
from infermeter.core.spec.case import Case
from infermeter.core.spec.messages import FirstCall, Profile, Profiled
from infermeter.core.spec.trace import Outcome
from infermeter.errors import UsageError


def check_explaining(cases: Sequence[Case]) -> None:
    """Raise `UsageError` unless `--explain` can profile all of these cases."""
    if any(not registry.workload(case.workload).can_explain or case.ranks for case in cases):
        raise UsageError(
            "--explain profiles a model's calls in one process: those of run or generate, without load or --ranks. "
            "Leave it out."
        )


def profiles(
    cases: Sequence[Case], outcome: Outcome, workers: Workers, progress: Progress
) -> dict[int, Profiled | str]:
    """Profile each side that has not failed. Return, by side, its profile or the reason that it has none."""
    profile_by_side: dict[int, Profiled | str] = {}
    for side, case in enumerate(cases):
        trace = outcome.traces[side]
        if trace.error:
            continue
        progress("profiling", side / len(cases))
        try:
            with closing(workers.open(case, fingerprint=False).worker) as worker:
                worker.ask(FirstCall(checks_inputs=True))
                profile_by_side[side] = worker.ask(Profile(trace.used.get("runtime") or ""))
        except (Failure, UsageError) as error:  # a failure here must not cost the measurement
            profile_by_side[side] = str(error)
    return profile_by_side
