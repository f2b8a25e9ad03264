"""Takes one candidate through all the inputs of a problem, and decides what their outcomes prove."""

from __future__ import annotations

import re
from contextlib import closing
from dataclasses import dataclass, replace

from infermeter.core.measuring.workers import Failure
from infermeter.core.processes.pool import Pool
from infermeter.core.spec.case import Case
from infermeter.core.spec.messages import UNLIKE
from infermeter.core.spec.record import Error
from infermeter.core.text.digits import count_of
from infermeter.workloads.check import messages as m
from infermeter.workloads.check.evidence import VALUE_WORDS, Evidence
from infermeter.workloads.check.precision import EPSILON
from infermeter.workloads.check.problem import MIN_CHANGE, Problem
from infermeter.workloads.check.processes import Reference
from infermeter.workloads.check.shrinking import repeating_command, setting_words, smallest_failing
from infermeter.workloads.check.sizes import Resizing
from infermeter.workloads.check.trial import Trial

#: An error with these words says what this machine lacks, and nothing about the kernel.
_LACKING = re.compile(
    r"ModuleNotFoundError|Ninja is required|CUDA_HOME|not compiled with CUDA|no NVIDIA driver|No CUDA GPUs"
    r"|command not found|nvcc: not found|active drivers",
    re.IGNORECASE,
)
_NEEDS_A_GPU = re.compile(
    r"cpu tensor|\bis_cuda\b|(must|should|expected|requires?|only)\b.*\b(cuda|gpu)\b", re.IGNORECASE
)
#: A GPU reports a kernel's crash as an exception, which is no refusal of a size.
_GPU_CRASH = re.compile(r"illegal (memory access|instruction)|device-side assert|misaligned address|launch failure")
#: Stands for the many calls that follow the inputs, where a kind of values is expected.
_REPEATS = "repeats"
_DOMAIN_ADVICE = " If it is not meant for those, give --domain min=VALUE or max=VALUE"
_VALUES_OUTSIDE_DOMAINS = (m.SIGNED, m.NEGATIVE, m.MEDIUM, m.LARGE, m.SMALL)
_MAX_QUOTED_LENGTH = 160
_RANDOM_REFERENCE = "the reference's own output changes from call to call, so nothing can be compared with it"
_WEAK_PROBLEM = "it matches, but the reference's output hardly depends on its input, so that proves nothing"


@dataclass(frozen=True)
class _Miss:
    """An input on which a candidate failed."""

    values: str
    resizing: Resizing
    checked: m.Checked


class Examination:
    """The check of one candidate. `run` fills in the `evidence`, the `error` and the `findings`."""

    def __init__(self, pool: Pool, problem: Problem, case: Case, tolerance: float | None) -> None:
        self.evidence = Evidence()
        #: Why it could not be built or called.
        self.error: Error | None = None
        self.findings: dict[str, str] = {}
        #: The terms under which it passed, which its timed workers get too.
        self.terms = m.Terms(str(problem.reference.folder), precision=case.allow_precision, tolerance=tolerance)
        self._pool = pool
        self._problem = problem
        self._case = case
        self._built = m.Built()
        #: How far any input that passed has moved the reference's output, as a multiple of the tolerance.
        self._largest_change = 0.0
        #: The words for the input that is being tried, should the process crash or hang.
        self._occasion = ""
        self._resizing: Resizing = {}

    def run(self) -> None:
        """Try the candidate on every input until one fails."""
        try:
            miss = self._try_own_sizes() or self._try_other_sizes()
        except Failure as failure:
            self._note_error(failure.error)
            return
        if miss:
            self._note_miss(miss)
        elif self._largest_change < MIN_CHANGE and self.evidence.correct == "yes":
            self.evidence.doubt = _RANDOM_REFERENCE if self._problem.own_answer.is_random else _WEAK_PROBLEM

    def _open(self, reference: Reference) -> closing[Trial]:
        """Return a context with a new process for the candidate, at a reference's sizes."""
        return closing(Trial(self._pool, self._problem.candidate_at(self._case, reference), reference, self.terms))

    def _try_own_sizes(self) -> _Miss | None:
        """Try every kind of values at the problem's own sizes. If its own input fails, try copied weights too."""
        miss = self._try_values()
        is_wrong_at_once = miss and miss.values == m.OWN and miss.checked.fault == m.WRONG_VALUES
        if is_wrong_at_once and self._built.can_copy_weights:
            self.terms = replace(self.terms, copies_weights=True, precision=self._case.allow_precision)
            self.evidence = Evidence(has_copied_weights=True)
            miss = self._try_values()
            if not miss and self._built.derived_weights:
                self.evidence.doubt = (
                    f"its constructor gives {self._built.derived_weights[0]} other values than the reference's, and it "
                    "is right only once that is undone. Initialise it as the reference does"
                )
        return miss

    def _try_values(self) -> _Miss | None:
        """Try every kind of values in one process, and then repeat calls. Return the first failure."""
        reference = self._problem.reference
        with self._open(reference) as trial:
            self._occasion = ""
            self._built = trial.build()
            passed = []
            skipped = 0
            for values in self._problem.kinds_of_values():
                if values == m.OTHER_WEIGHTS and self._built.fixed_weights:
                    self.evidence.untried.append(f"other weights, as {self._built.fixed_weights}")
                elif answer := reference.usable_answer(values):
                    if miss := self._try_input(trial, reference, values):
                        return miss
                    passed.append(values)
                    if values != m.OTHER_WEIGHTS:
                        self._largest_change = max(self._largest_change, answer.change)
                elif reference.answer(values).has_failed:
                    skipped += 1
            if skipped:
                self.evidence.untried.append(f"{count_of(skipped, 'input')} on which the reference fails")
            self._occasion = "over repeated calls"
            checked = trial.repeat([values for values in (m.OWN, m.FRESH) if values in passed])
            self.evidence.calls += checked.calls
            if checked.fault:
                return _Miss(_REPEATS, {}, checked)
            self._note_conduct(trial.conduct())
        self.evidence.sizes = 1
        return None

    def _try_input(self, trial: Trial, reference: Reference, values: str) -> _Miss | None:
        """Try one input, add its outcome to the evidence, and return it if it failed."""
        self._occasion = self._words_for(values, self._resizing)
        # Weights that differ a little would pass for a lower precision.
        may_differ_in_weights = self._built.can_copy_weights and not self.terms.copies_weights and values == m.OWN
        checked = trial.check(values, may_widen=not (may_differ_in_weights or self.terms.tolerance))
        reference.release(values)
        if checked.fault:
            return _Miss(values, self._resizing, checked)
        self.terms = replace(self.terms, precision=trial.terms.precision)
        evidence = self.evidence
        evidence.inputs += bool(checked.calls)
        evidence.calls += checked.calls
        evidence.multiple = max(evidence.multiple, checked.multiple)
        evidence.is_precision_allowed = self.terms.precision == self._case.allow_precision
        needs_lower_precision = EPSILON.get(checked.precision, 0.0) > EPSILON.get(evidence.precision, 0.0)
        if needs_lower_precision:
            evidence.precision = checked.precision
        if needs_lower_precision or evidence.inputs == 1:
            evidence.relative_error = checked.relative_error
        return None

    def _note_conduct(self, conduct: m.Conduct) -> None:
        """Note whether the candidate's own kernels ran at all, and whether their time means anything."""
        self.evidence.is_interpreted = conduct.is_interpreted
        if conduct.has_triton_kernels and not conduct.launched_triton:
            self.evidence.doubt = (
                "its Triton kernels never ran, so only its fall-back was checked. Look at its conditions"
            )
        elif conduct.has_same_operators:
            self.findings["same_operators"] = (
                "It ran just the torch operators that the reference runs. If it has a kernel of its own, that was not "
                "used: look for a fall-back."
            )

    def _try_other_sizes(self) -> _Miss | None:
        """Try one input at each of the other sizes, each in a new process. Return the first failure."""
        problem = self._problem
        for alternatives in problem.other_sizes():
            for resizing in alternatives:
                reference = problem.reference_at(resizing)
                with self._problem.using(reference):
                    if values := problem.usable_values(reference):
                        if miss := self._try_size(reference, resizing, values):
                            return miss
                        break
        if self.evidence.sizes == 1 and not self.evidence.refused_sizes:
            self.evidence.untried.append("other sizes")
        return None

    def _try_size(self, reference: Reference, resizing: Resizing, values: str) -> _Miss | None:
        """Try one input at other sizes. A candidate that raises there refuses them, which is no failure."""
        self._resizing = resizing
        self._occasion = self._words_for(values, resizing)
        with self._open(reference) as trial:
            try:
                trial.build()
            except Failure as failure:
                if failure.error.kind not in ("exception", "unsupported"):
                    raise
                miss: _Miss | None = _Miss(values, resizing, m.Checked(m.RAISED, failure.error.message))
            else:
                miss = self._try_input(trial, reference, values)
        if miss and miss.checked.fault == m.RAISED and not _GPU_CRASH.search(miss.checked.detail):
            self.evidence.refused_sizes.append(setting_words(reference.case, self._case))
            return None
        if not miss:
            self.evidence.sizes += 1
        return miss

    def _words_for(self, values: str, resizing: Resizing) -> str:
        """Return the words for an input that begin a sentence, such as `with width=1023`."""
        if resizing:
            return f"with {setting_words(self._problem.reference_at(resizing).case, self._case)}"
        return "over repeated calls" if values == _REPEATS else f"on {VALUE_WORDS[values]}"

    def _note_error(self, error: Error) -> None:
        """Note that the candidate could not be built, or that its process crashed or hung."""
        remedy = self._remedy_for_lack(error.message) if error.kind == "exception" else ""
        cause = _brief(error.message)
        if remedy:
            cause = f"it cannot run here: {cause}. {remedy}"
            error = replace(error, kind="unsupported", message=f"{cause}.")
        self.error = error
        if remedy or error.kind in ("timeout", "out_of_memory"):
            self.evidence.doubt = cause if remedy or not self._occasion else f"{self._occasion}, {cause}"
            return
        self.evidence.failure = f"{self._occasion}, {cause}" if self._occasion else f"it cannot be built: {cause}"
        self.evidence.multiple = UNLIKE
        self._note_command(self._resizing)

    def _remedy_for_lack(self, message: str) -> str:
        """Return what to do about an error that names a missing package, compiler or GPU. Any other has nothing."""
        if self._problem.outline.used["device"] == "cpu" and _NEEDS_A_GPU.search(message):
            return "Give --device cuda"
        return "Install what it needs" if _LACKING.search(message) else ""

    def _note_miss(self, miss: _Miss) -> None:
        """Note a failed input, with the smallest one like it; or why the failure may not be the candidate's fault."""
        checked, evidence = miss.checked, self.evidence
        is_own_input = miss.values == m.OWN and not miss.resizing
        if checked.fault == m.RAISED and is_own_input:
            self._note_error(Error("exception", checked.detail, "call", checked.where))
            return
        detail = f"it raises {_brief(checked.detail)}" if checked.fault == m.RAISED else checked.detail
        words = f"{self._words_for(miss.values, miss.resizing)}, {detail}"
        evidence.multiple = max(evidence.multiple, checked.multiple)
        evidence.relative_error = checked.relative_error
        if checked.fault == m.WRONG_VALUES and self._problem.own_answer.is_random:
            evidence.doubt = _RANDOM_REFERENCE
        elif checked.fault == m.WRONG_VALUES and is_own_input and self._built.weights_doubt:
            evidence.doubt = f"its output differs, but {self._built.weights_doubt}"
        else:
            evidence.doubt = ""
            evidence.failure = words
            if evidence.precision == "float16" and checked.multiple >= UNLIKE:
                evidence.failure += ". It has about the precision of float16, which ends at 65,504"
            if miss.values == m.OTHER_WEIGHTS:
                evidence.failure += ". If it is meant only for the initial ones, give --domain weights=own"
            if miss.values in _VALUES_OUTSIDE_DOMAINS and not (miss.resizing or checked.is_intermittent):
                evidence.failure += f".{_DOMAIN_ADVICE}"
            self._note_smallest(miss)

    def _note_smallest(self, miss: _Miss) -> None:
        """Search for the smallest input that fails as this one does, and note it with the command that repeats it."""
        problem = self._problem
        resizing = smallest_failing(
            problem.sizes, miss.resizing, problem.domain.multiple, lambda resizing: self._fails_alike(miss, resizing)
        )
        self._note_command(resizing)
        reference = problem.reference_at(resizing)
        self.evidence.smallest_input = reference.input_shapes

    def _note_command(self, resizing: Resizing) -> None:
        """Note the command that checks the candidate at these sizes."""
        reference = self._problem.reference_at(resizing)
        self.evidence.command = repeating_command(reference.case, self._case, self.terms.tolerance)

    def _fails_alike(self, miss: _Miss, resizing: Resizing) -> bool:
        """Return whether the candidate has the same kind of fault on the same kind of values at these sizes.

        The problem's own input comes first, as it does in the command, since a fault may need an earlier call.
        """
        reference = self._problem.reference_at(resizing)
        is_repeats = miss.values == _REPEATS
        kinds = list(dict.fromkeys([m.OWN, m.FRESH if is_repeats else miss.values]))
        with self._problem.using(reference):
            if not all(reference.usable_answer(values) for values in kinds):
                return False
            try:
                with self._open(reference) as trial:
                    trial.build()
                    outcomes = [trial.check(values) for values in kinds]
                    if is_repeats:
                        outcomes.append(trial.repeat(kinds))
            except Failure:
                return False
        return any(checked.fault == miss.checked.fault for checked in outcomes)


def _brief(message: str) -> str:
    """Return an error's message on one line and cut short. Of a compiler's output, the first error is kept."""
    first_line, *other_lines = message.strip().splitlines() or [""]
    compiler_error = next((line for line in other_lines if "error:" in line), None)
    if compiler_error:
        first_line = compiler_error[compiler_error.index("error:") :]
    if len(first_line) > _MAX_QUOTED_LENGTH:
        return f"{first_line[:_MAX_QUOTED_LENGTH]}.."
    return first_line.rstrip(". ")
