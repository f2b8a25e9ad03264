"""The worker's side of `check`. A process holds the reference, or one candidate that it checks, or one that it times.

Its modules need NumPy, and are imported only once a kernel is at hand.
"""

from __future__ import annotations

from pathlib import Path
from typing import Any

from infermeter.core.spec.case import Case
from infermeter.core.spec.messages import Conversion, WorkloadRequest
from infermeter.workloads.check import messages as m
from infermeter.workloads.interface import Job, Prepared

#: The reference or the candidate that this process has loaded.
_loaded: list[Any] = []


def check(source: str, case: Case, free: int) -> None:
    """Do nothing. What is wrong with a kernel's file shows when it is built, and becomes its row."""


def convert(job: Job, inputs: Path) -> None:
    """Do nothing, as a kernel is called as it is."""


def prepare(job: Job, conversion: Conversion | None, fingerprint: bool) -> Prepared:
    """Return a kernel ready to be timed, on inputs that change from call to call."""
    from infermeter.workloads.check.worker.timing import prepare_timing

    return prepare_timing(job)


def answer(job: Job, request: WorkloadRequest[Any]) -> Any:
    """Load the reference or a candidate, or have the one that is loaded answer a request."""
    from infermeter.workloads.check.worker.candidate import CheckedCandidate
    from infermeter.workloads.check.worker.reference import AnsweringReference

    if isinstance(request, m.LoadReference):
        _loaded.append(AnsweringReference(job, Path(request.folder), request.free_bytes))
        return _loaded[-1].outline()
    if isinstance(request, m.LoadCandidate):
        _loaded.append(CheckedCandidate(job, request.terms))
        return _loaded[-1].built()
    kernel = _loaded[-1]
    if isinstance(request, m.AnswerInput):
        return kernel.answer(request.values, request.with_sensitivity)
    if isinstance(request, m.MeasureRoofline):
        return kernel.roofline(Path(request.scratch), request.matmul_precision)
    if isinstance(request, m.CheckInput):
        return kernel.check(request.values, request.terms)
    if isinstance(request, m.RepeatCalls):
        return kernel.repeat(request.values, request.terms)
    return kernel.conduct()
