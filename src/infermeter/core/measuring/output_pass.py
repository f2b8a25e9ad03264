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
_MIN_REPEATS = 55
#: The time for a candidate's repeats, as a share of the workload's usual time budget.
_REPEATS_BUDGET_SHARE = 0.4
#: They may take this many times as long for other code than the baseline's, for a side that is to be shipped, and
#: for sides whose outputs vary, which only repeats can compare.
_EXTENDED_BUDGET_FACTOR = 5
#: A worker makes up to this many calls on fresh inputs, before its repeats.
_MAX_FRESH_CALLS = 6


class OutputPass:
    """Has each side answer the baseline's fresh inputs, and repeat calls to show a rare fault."""

    def __init__(self, cases: Sequence[Case], outcome: Outcome, workers: Workers, progress: Progress) -> None:
        self._cases = list(map(registry.as_plain_calls, cases))
        self._traces = outcome.traces
        self._workers = workers
        self._progress = progress
        self._is_alternating = outcome.method == "alternating"

    def run(self, baseline: int, candidates: Sequence[int], with_repeats: bool, is_thorough: bool) -> None:
        """Add what the check shows to these sides' traces. Real inputs, where a case has them, replace fresh ones."""
        if not self._cases[baseline].data:
            self._check_side(baseline, variation=None, repeats=0)
        checked = self._traces[baseline].checked
        variation = checked.variation if checked else None
        # A candidate whose outputs vary is judged by how much the baseline's do, over as many calls.
        baseline_repeats = 0
        for position, side in enumerate(candidates):
            self._progress("checking outputs", position / len(candidates))
            is_other_code = _is_other_code(self._cases[baseline], self._cases[side])
            is_extended = is_thorough or is_other_code or _has_varied(self._traces[side])
            repeats = self._affordable_repeats(side, is_extended) if with_repeats else 0
            if variation or repeats:
                self._check_side(side, variation, repeats, is_baseline=False)
            if _has_varied(self._traces[side]):
                baseline_repeats = max(baseline_repeats, repeats)
        if baseline_repeats:
            is_affordable = self._affordable_repeats(baseline, is_extended=True) > 0
            self._check_side(baseline, variation, baseline_repeats if is_affordable else 0)

    def _affordable_repeats(self, side: int, is_extended: bool) -> int:
        """Return how many calls to repeat: enough to reach a fault on every 50th, or 0 if those take too long."""
        case = self._cases[side]
        budget_seconds = _REPEATS_BUDGET_SHARE * registry.workload(case.workload).sampling_defaults(case, True).budget
        if is_extended:
            budget_seconds *= _EXTENDED_BUDGET_FACTOR
        calls_in_budget = int(budget_seconds / _seconds_per_call(self._traces[side]))
        if calls_in_budget < _MIN_REPEATS:
            return 0
        return min(_WANTED_REPEATS, calls_in_budget)

    def _check_side(self, side: int, variation: Variation | None, repeats: int, is_baseline: bool = True) -> None:
        """Have one side answer fresh inputs and repeat calls, and add the results to its trace.

        Without a `variation`, the baseline chooses the fresh inputs, and a candidate only repeats its own.
        """
        case = self._cases[side]
        trace = self._traces[side]
        chooses_inputs = is_baseline and trace.checked is None and not case.data
        takes_fresh_inputs = variation is not None or chooses_inputs
        prefix = self._workers.scratch / f"output-{side}-fresh"
        request = CheckOutputs(str(prefix) if takes_fresh_inputs else None, variation, repeats)
        checked = self._ask_fresh_worker(case, trace, request)
        if trace.checked:  # the baseline again, for its repeats alone
            trace.checked = replace(trace.checked, repeats=checked.repeats)
            return
        trace.checked = checked
        if checked.variation:
            for trial in checked.variation.trials:
                trace.outputs[f"fresh {trial}"] = prefix.with_name(f"{prefix.name}-{trial}")

    def _ask_fresh_worker(self, case: Case, trace: Trace, request: CheckOutputs) -> CheckedOutputs:
        """Run the check in a new worker, and return its reply. If the worker fails, the reply says how."""
        if self._is_alternating:
            self._workers.keep([case])
        try:
            with closing(self._workers.open(case, fingerprint=False).worker) as worker:
                worker.ask(FirstCall(checks_inputs=True, sketch=str(trace.outputs["sketch"])))
                checked = worker.ask(request, (request.repeats + _MAX_FRESH_CALLS) * _seconds_per_call(trace))
        except Failure as failure:
            error = failure.error
            if error.kind == "crash" and error.phase == request.phase:
                return CheckedOutputs(raised=error.message)
            return CheckedOutputs(obstacle=f"the check could not run: {error.message.rstrip('.')}")
        except UsageError as error:
            return CheckedOutputs(obstacle=f"the check could not run: {str(error).rstrip('.')}")
        trace.consistency = trace.consistency.joined(checked.first_call)
        return checked


def _seconds_per_call(trace: Trace) -> float:
    """Return a side's median call in its quickest phase. Under load, a timed sample holds time in the queue too."""
    seconds_by_phase: dict[str, list[float]] = {}
    for block in trace.blocks:
        seconds_by_phase.setdefault(block.phase, []).extend(block.values)
    return min(median(seconds) for seconds in seconds_by_phase.values() if seconds)


def _is_other_code(baseline: Case, candidate: Case) -> bool:
    """Return whether the sides differ in the user's own code, and not only in a library's settings."""
    return (baseline.model, baseline.params, baseline.git) != (candidate.model, candidate.params, candidate.git)


def _has_varied(trace: Trace) -> bool:
    """Return whether a side has given different outputs on the same input."""
    return bool(trace.consistency.distances or (trace.checked and trace.checked.repeats.distances))
