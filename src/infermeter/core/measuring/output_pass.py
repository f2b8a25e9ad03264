"""The check of outputs. After timing, each side answers the same fresh inputs in a process of its own."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import closing
from dataclasses import replace
from statistics import median

from infermeter.core.measuring.loop import Progress
from infermeter.core.measuring.workers import Failure, Workers
from infermeter.core.spec import registry
from infermeter.core.spec.case import Case
from infermeter.core.spec.messages import CheckedOutputs, CheckOutputs, FirstCall, Variation
from infermeter.core.spec.trace import Outcome, Trace
from infermeter.errors import UsageError

#: A fault that strikes one call in 50 at random shows in this many calls 19 times in 20.
_WANTED_REPEATS = 150
#: Fewer calls would not reach a fault that comes on every 50th.
_FEWEST_REPEATS = 55
#: The time for a candidate's repeats, as a share of the workload's usual time budget.
_REPEATS_BUDGET_SHARE = 0.4
#: They may take this many times as long for other code than the baseline's, for a side that is to be shipped, and
#: for sides whose outputs vary, which only repeats can compare.
_PATIENCE = 5


class OutputPass:
    def __init__(self, cases: Sequence[Case], outcome: Outcome, workers: Workers, progress: Progress) -> None:
        self._cases = list(map(registry.as_plain_calls, cases))
        self._traces, self._workers, self._progress = outcome.traces, workers, progress
        self._one_at_a_time = outcome.method == "alternating"

    def run(self, baseline: int, candidates: Sequence[int], with_repeats: bool, is_thorough: bool) -> None:
        """Add what the check shows to these sides' traces. Real inputs, where a case has them, replace fresh ones."""
        has_data = bool(self._cases[baseline].data)
        if not has_data:
            self._check(baseline, None, 0)
        checked = self._traces[baseline].checked
        variation = checked.variation if checked else None
        most_repeats = 0
        for number, side in enumerate(candidates):
            self._progress("checking outputs", number / len(candidates))
            is_other_code = _is_other_code(self._cases[baseline], self._cases[side])
            is_patient = is_thorough or is_other_code or _has_varied(self._traces[side])
            repeats = self._affordable_repeats(side, is_patient) if with_repeats else 0
            if variation or repeats:
                self._check(side, variation, repeats, is_baseline=False)
            if _has_varied(self._traces[side]):
                most_repeats = max(most_repeats, repeats)
        if most_repeats:
            self._check(baseline, variation, most_repeats if self._affordable_repeats(baseline, True) else 0)

    def _affordable_repeats(self, side: int, is_patient: bool) -> int:
        """Return how many calls to repeat: enough to reach a fault on every 50th, or none."""
        case = self._cases[side]
        budget = _REPEATS_BUDGET_SHARE * registry.workload(case.workload).pace(case, True).budget
        calls = budget / _seconds_a_call(self._traces[side])
        if calls * (_PATIENCE if is_patient else 1) < _FEWEST_REPEATS:
            return 0
        return min(_WANTED_REPEATS, max(_FEWEST_REPEATS, int(calls)))

    def _check(self, side: int, variation: Variation | None, repeats: int, is_baseline: bool = True) -> None:
        case, trace = self._cases[side], self._traces[side]
        takes_fresh_inputs = variation is not None or (is_baseline and trace.checked is None and not case.data)
        prefix = self._workers.scratch / f"output-{side}-fresh"
        request = CheckOutputs(str(prefix) if takes_fresh_inputs else None, variation, repeats)
        checked = self._ask(case, trace, request)
        if trace.checked:  # the baseline again, for its repeats alone
            trace.checked = replace(trace.checked, repeats=checked.repeats)
            return
        trace.checked = checked
        for number in checked.variation.trials if checked.variation else ():
            trace.outputs[f"fresh {number}"] = prefix.with_name(f"{prefix.name}-{number}")

    def _ask(self, case: Case, trace: Trace, request: CheckOutputs) -> CheckedOutputs:
        if self._one_at_a_time:
            self._workers.keep([case])
        try:
            with closing(self._workers.open(case, fingerprint=False).worker) as worker:
                worker.ask(FirstCall(checks_inputs=True, sketch=str(trace.outputs["sketch"])))
                checked = worker.ask(request, (request.repeats + 6) * _seconds_a_call(trace))
        except Failure as failure:
            error = failure.error
            if error.kind == "crash" and error.phase == request.phase:
                return CheckedOutputs(raised=error.message)
            return CheckedOutputs(obstacle=f"the check could not run: {error.message.rstrip('.')}")
        except UsageError as error:
            return CheckedOutputs(obstacle=f"the check could not run: {str(error).rstrip('.')}")
        trace.consistency = trace.consistency.joined(checked.first_call)
        return checked


def _seconds_a_call(trace: Trace) -> float:
    """Under load a sample holds time in the queue too, so the quicker of the phases counts."""
    by_phase: dict[str, list[float]] = {}
    for block in trace.blocks:
        by_phase.setdefault(block.phase, []).extend(block.values)
    return min(median(values) for values in by_phase.values() if values)


def _is_other_code(baseline: Case, candidate: Case) -> bool:
    """Return whether the sides differ in the user's own code, and not only in a library's settings."""
    return any(getattr(baseline, name) != getattr(candidate, name) for name in ("model", "params", "git"))


def _has_varied(trace: Trace) -> bool:
    return bool(trace.consistency.distances or (trace.checked and trace.checked.repeats.distances))
