"""Checks all the candidates of one problem, and readies the timing of those that pass."""

from __future__ import annotations

import json
from contextlib import closing, suppress
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path

from infermeter.core.measuring.loop import Progress
from infermeter.core.measuring.workers import Failure
from infermeter.core.processes.pool import Pool
from infermeter.core.spec.case import Case
from infermeter.core.spec.record import Error
from infermeter.core.spec.settings import SamplingSettings
from infermeter.core.spec.trace import Trace
from infermeter.workloads.check import messages as m
from infermeter.workloads.check.declaration import EVIDENCE, ROOFLINE
from infermeter.workloads.check.evidence import Evidence
from infermeter.workloads.check.examination import Examination
from infermeter.workloads.check.planning import as_plain_kernel
from infermeter.workloads.check.problem import MIN_CHANGE, Problem

_WEAK_PROBLEM = (
    "The reference's output hardly depends on the problem's own inputs, so a test on those alone proves nothing. "
    "Change the problem, so that fresh inputs give another output."
)


def is_form_of_reference(case: Case, reference: Case) -> bool:
    """Return whether a side is the reference with a change, such as `torch.compile`, and not a candidate."""
    return case.model == reference.model and case not in (reference, as_plain_kernel(reference))


def check_group(
    pool: Pool, cases: list[Case], traces: list[Trace], settings: SamplingSettings, progress: Progress, folder: Path
) -> None:
    """Add each candidate's evidence to its trace. A side is timed only if its time can be compared and believed."""
    progress("running the reference", 0.0)
    try:
        if traces[0].error:
            raise Failure(traces[0].error)
        problem = Problem(pool, cases[0], folder)
    except Failure as failure:
        _fail_reference(traces, failure.error)
        return
    with closing(problem):
        usual_terms = m.Terms(str(problem.reference.folder), tolerance=settings.tolerance)
        terms = [replace(usual_terms, precision="tf32" if case.matmul_precision == "high" else None) for case in cases]
        candidates = [side for side in range(1, len(cases)) if not is_form_of_reference(cases[side], cases[0])]
        for place, side in enumerate(candidates):
            progress("checking", place / len(candidates))
            if not traces[side].error:
                terms[side] = _examine(pool, problem, cases[side], traces[side], settings)
        _describe_problem(problem, traces[0])
        for trace in traces:  # one that is not timed would report none
            trace.used.update(problem.outline.used)
        if any(traces[side].is_timed and not traces[side].error for side in candidates):
            progress("measuring the roofline", 0.0)
            _add_rooflines(pool, problem, cases, traces)
        else:
            for trace in traces:
                trace.is_timed = False
    for side, case in enumerate(cases):
        terms_file = folder / f"terms-{side}.json"
        terms_file.write_text(json.dumps(asdict(terms[side])))
        pool.inputs_from[repr(case)] = str(terms_file)


def _add_rooflines(pool: Pool, problem: Problem, cases: list[Case], traces: list[Trace]) -> None:
    """Give each timed side the reference's work, with the ceilings of its own precision. TF32 has far higher ones."""
    rooflines = {}
    for precision in dict.fromkeys(case.matmul_precision for case in cases):
        request = partial(m.MeasureRoofline, scratch=str(pool.scratch), matmul_precision=precision)
        with suppress(Failure):
            rooflines[precision] = problem.reference.ask(request)
    for case, trace in zip(cases, traces):
        if trace.is_timed and not trace.error and rooflines.get(case.matmul_precision):
            trace.facts[ROOFLINE] = rooflines[case.matmul_precision]


def _fail_reference(traces: list[Trace], error: Error) -> None:
    """Give the reference its error, and leave every candidate unchecked and untimed."""
    if error.kind in ("timeout", "out_of_memory"):
        error = replace(error, message=f"{error.message.rstrip('.')}. Make the problem smaller with --set NAME=VALUE.")
    traces[0].error = error
    for trace in traces[1:]:
        trace.is_timed = False
        trace.facts[EVIDENCE] = asdict(Evidence(doubt="the reference failed, so nothing could be checked"))


def _examine(pool: Pool, problem: Problem, case: Case, trace: Trace, settings: SamplingSettings) -> m.Terms:
    """Examine one candidate, add the outcome to its trace, and return the terms that its timed workers get."""
    examination = Examination(pool, problem, case, settings.tolerance)
    examination.run()
    evidence = examination.evidence
    trace.facts[EVIDENCE] = asdict(evidence)
    trace.findings.update(examination.findings)
    trace.error = examination.error
    # Where a problem proves nothing, a candidate that passed is still timed, and is never called correct.
    has_passed = evidence.sizes > 0 and not evidence.failure and not evidence.is_only_less_precise
    trace.is_timed = (has_passed or settings.allow_different_outputs) and not evidence.is_interpreted
    return examination.terms


def _describe_problem(problem: Problem, trace: Trace) -> None:
    """Add to the reference's trace what a reader should know about the problem itself."""
    trace.facts["input_shapes"] = problem.own_answer.shapes
    if problem.outline.uses_batch_statistics:
        trace.facts["batch_statistics"] = True
    fresh = problem.reference.usable_answer(m.FRESH)
    if fresh and fresh.change < MIN_CHANGE and not problem.own_answer.is_random:
        trace.findings["weak_problem"] = _WEAK_PROBLEM
