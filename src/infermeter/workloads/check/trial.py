"""A candidate in a process of its own, at one set of sizes, where it is tried on input after input."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import replace

from infermeter.core.measuring.workers import Failure
from infermeter.core.processes.pool import Pool
from infermeter.core.spec.case import Case
from infermeter.workloads.check import messages as m
from infermeter.workloads.check.processes import Reference, UntimedProcess


class Trial:
    """One candidate's process. Its methods raise `Failure` if that cannot be built, crashes or hangs."""

    def __init__(self, pool: Pool, case: Case, reference: Reference, terms: m.Terms) -> None:
        #: These widen once the candidate proves to be less precise, so that its other faults can still be found.
        self.terms = replace(terms, folder=str(reference.folder))
        self._reference = reference
        self._process = UntimedProcess(pool, case)

    def build(self) -> m.Built:
        """Import and build the candidate, and return how its weights relate to the reference's."""
        return self._process.ask(lambda task: m.LoadCandidate(task, self.terms))

    def check(self, values: str, may_widen: bool = True) -> m.Checked:
        """Return how the candidate does on an input that the reference has answered.

        Wrong values get a second look, with the output's sensitivity to rounding. If a lower precision explains them
        and the terms `may_widen`, the result has no fault, and names that precision.
        """
        checked = self._ask_about(values)
        if checked.fault == m.WRONG_VALUES and not self._reference.knows_sensitivity(values):
            with suppress(Failure):  # the first look then stands
                self._reference.answer(values, with_sensitivity=True)
            checked = self._ask_about(values)
        if checked.fault == m.WRONG_VALUES and checked.precision and may_widen:
            self.terms = replace(self.terms, precision=checked.precision)
            checked = self._ask_about(values)
        return checked

    def _ask_about(self, values: str) -> m.Checked:
        """Have the candidate's process check one input. It first looks again at an output that it has rejected."""
        return self._process.ask(lambda task: m.CheckInput(task, values, self.terms))

    def repeat(self, values: list[str]) -> m.Checked:
        """Return how the candidate does over many calls, on these inputs in turn."""
        return self._process.ask(lambda task: m.RepeatCalls(task, values, self.terms))

    def conduct(self) -> m.Conduct:
        """Return what the candidate has run so far."""
        return self._process.ask(m.DescribeConduct)

    def close(self) -> None:
        """End the process."""
        self._process.close()
