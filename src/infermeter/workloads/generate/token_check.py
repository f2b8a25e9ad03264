"""Checks whether two sides generate the same greedy tokens; and if not, where they part and by what margin.

Rounding can swap two tokens whose logits nearly tie, and from there the texts rightly differ. So only the first
difference of each sequence counts, and the logits decide whether it is a near tie. An engine shows no logits.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from infermeter.core.analysis.outputs import AllowedDifference, unchecked_quantized
from infermeter.core.exchange.tensors import read_tensors
from infermeter.core.spec.record import OutputCheck, Outputs
from infermeter.core.spec.trace import Trace
from infermeter.core.text.digits import count_of, number

_Verdict = tuple[Outputs, OutputCheck]
_BROKEN_BASELINE = "the baseline's own logits are NaN or infinite. Check its weights and dtype"
_BROKEN_CANDIDATE = "some logits are NaN or infinite"


@dataclass(frozen=True)
class _Generation:
    """One side's saved greedy generation, as NumPy arrays."""

    #: The likeliest tokens, by step, sequence and rank. An engine gives only the first rank.
    tokens: Any
    #: The logits of those tokens. It is None for an engine.
    scores: Any = None
    #: All logits after the prompt, by sequence. It is None for an engine.
    logits: Any = None

    @classmethod
    def read(cls, file: Path) -> _Generation:
        """Read the generation that a worker saved."""
        arrays = {name.split()[-1]: tensor.numpy() for name, tensor in read_tensors(str(file)).items()}
        return cls(arrays["tokens"], arrays.get("scores"), arrays.get("logits"))

    @property
    def picked(self) -> Any:
        """The token that was picked, by step and sequence."""
        return self.tokens[:, :, 0]

    @property
    def has_logits(self) -> bool:
        """Whether the side showed its logits, which an engine does not."""
        return self.scores is not None

    @property
    def picked_by_broken_logits(self) -> bool:
        """Whether the logit of any picked token is known to be NaN or infinite."""
        import numpy

        return self.has_logits and not numpy.isfinite(self.scores[:, :, 0]).all()


@dataclass(frozen=True)
class _Parting:
    """The first step of a sequence at which the sides pick different tokens, as one side's logits see it."""

    step: int
    sequence: int
    #: By how much that side preferred its own token.
    margin: float
    #: Whether the other's token was not among the kept ones, so that the true margin is larger.
    is_lower_bound: bool
    #: Whether `margin` is small enough to come from rounding.
    is_within_rounding: bool

    @property
    def is_near_tie(self) -> bool:
        """Whether the two tokens are known to have nearly equal logits."""
        return self.is_within_rounding and not self.is_lower_bound

    def __str__(self) -> str:
        """Say where the tokens part, and by what margin."""
        over = "over " if self.is_lower_bound else ""
        return f"{_describe_place(self.step, self.sequence)}, by a logit margin of {over}{number(self.margin, 2)}"


def check_tokens(baseline: Trace, candidate: Trace, limits: AllowedDifference) -> _Verdict:
    """Return whether the two sides' saved greedy generations agree, with the evidence."""
    baseline_file = baseline.outputs.get("late")
    candidate_file = candidate.outputs.get("late")
    if not (baseline_file and baseline_file.exists() and candidate_file and candidate_file.exists()):
        return "unchecked", OutputCheck("they could not be saved")
    expected = _Generation.read(baseline_file)
    actual = _Generation.read(candidate_file)
    if expected.has_logits and actual.has_logits:
        return _check_with_logits(expected, actual, limits)
    return _check_tokens_alone(expected, actual, limits)


def _check_with_logits(baseline: _Generation, candidate: _Generation, limits: AllowedDifference) -> _Verdict:
    """Compare two generations that both show their logits. Tokens that part at a near tie still match."""
    import numpy

    if baseline.logits.shape != candidate.logits.shape or baseline.tokens.shape != candidate.tokens.shape:
        return "differ", OutputCheck("the sides have vocabularies of different sizes")
    if baseline.picked_by_broken_logits:
        return "unchecked", OutputCheck(_BROKEN_BASELINE)
    newly_broken = numpy.isfinite(baseline.logits) & ~numpy.isfinite(candidate.logits)
    if newly_broken.any() or candidate.picked_by_broken_logits:
        return "differ", OutputCheck(_BROKEN_CANDIDATE, is_fault=True)

    tolerance = limits.error("float32")
    is_same = baseline.picked == candidate.picked
    is_comparable = _has_same_history(is_same)
    error = max(
        _relative_error(baseline.logits, candidate.logits),
        _relative_error(baseline.scores[is_comparable], candidate.scores[is_comparable]),
    )
    error_text = f"the logits' relative error is {error:.1e}"
    excess_error = ""
    if error > tolerance:
        excess_error = f"the logits have a relative error of {error:.1e}, and the tolerance is {tolerance:g}"
    if limits.is_quantized and not excess_error:
        return _quantized_verdict(is_same, error_text, error)

    checked_on = _describe_checked(is_comparable)
    if is_same.all():
        all_same = _describe_all_same(is_same)
        if excess_error:
            return "differ", OutputCheck(f"{all_same}, but {excess_error}", error, tolerance=tolerance)
        return "match", OutputCheck(f"{all_same}; {error_text}", error, tolerance=tolerance, checked_on=checked_on)

    # The earliest parting that is no near tie decides, if there is one.
    parting = min(_find_partings(baseline, candidate, tolerance), key=lambda parting: parting.is_near_tie)
    if excess_error:
        message = f"{parting}; {excess_error}"
    elif parting.is_near_tie:
        message = f"{parting}, which is a near tie"
    else:
        message = f"{parting}, which is no near tie"
    check = OutputCheck(message, error, tolerance=tolerance, parted_at=parting.step, logit_margin=parting.margin)
    if parting.is_near_tie and not excess_error:
        return "match", replace(check, checked_on=checked_on)
    return "differ", check


def _check_tokens_alone(baseline: _Generation, candidate: _Generation, limits: AllowedDifference) -> _Verdict:
    """Compare two generations of which at least one is an engine's. Only equal tokens match."""
    if baseline.picked.shape != candidate.picked.shape:
        return "differ", OutputCheck("the sides generate different numbers of tokens")
    if baseline.picked_by_broken_logits:
        return "unchecked", OutputCheck(_BROKEN_BASELINE)
    if candidate.picked_by_broken_logits:
        return "differ", OutputCheck(_BROKEN_CANDIDATE, is_fault=True)
    no_logits = "an engine shows no logits"
    is_same = baseline.picked == candidate.picked
    if limits.is_quantized:
        return _quantized_verdict(is_same, no_logits, error=None)
    if is_same.all():
        message = f"{_describe_all_same(is_same)}; {no_logits}"
        return "match", OutputCheck(message, checked_on=_describe_checked(is_same))

    tolerance = limits.error("float32")
    partings = []
    if baseline.has_logits:
        partings = _find_partings(baseline, candidate, tolerance)
    elif candidate.has_logits:
        partings = _find_partings(candidate, baseline, tolerance)
    for parting in partings:
        if not parting.is_within_rounding:
            margin = parting.margin if baseline.has_logits else None  # the record holds the baseline's margin
            message = f"{parting}, which is no near tie"
            return "differ", OutputCheck(message, tolerance=tolerance, parted_at=parting.step, logit_margin=margin)
    step, sequence = _parting_places(is_same)[0]
    message = f"{_describe_place(step, sequence)}, which may be a near tie or a fault, as {no_logits}"
    return "unchecked", OutputCheck(message, parted_at=step)


def _quantized_verdict(is_same: Any, logits_text: str, error: float | None) -> _Verdict:
    """Return `unchecked` for a quantised side that is not plainly broken, and say where its tokens part."""
    if is_same.all():
        return unchecked_quantized(OutputCheck(f"the same greedy tokens; {logits_text}", error))
    step, _ = _parting_places(is_same)[0]
    return unchecked_quantized(
        OutputCheck(f"greedy tokens part at token {step + 1}; {logits_text}", error, parted_at=step)
    )


def _has_same_history(is_same: Any) -> Any:
    """Return, by step and sequence, whether all earlier tokens were the same. Only there can logits be compared."""
    differs = ~is_same
    earlier_differences = differs.cumsum(0) - differs
    return earlier_differences == 0


def _parting_places(is_same: Any) -> list[tuple[int, int]]:
    """Return the step and the sequence of each sequence's first differing token, the earliest first."""
    steps, sequences = (_has_same_history(is_same) & ~is_same).nonzero()
    return list(zip(steps.tolist(), sequences.tolist()))


def _find_partings(judge: _Generation, other: _Generation, tolerance: float) -> list[_Parting]:
    """Return where each sequence parts, the earliest first, with the margins that the logits of `judge` give."""
    partings = []
    for step, sequence in _parting_places(judge.picked == other.picked):
        scores = judge.scores[step, sequence]
        (ranks,) = (judge.tokens[step, sequence] == other.picked[step, sequence]).nonzero()
        is_kept = len(ranks) > 0
        margin = float(scores[0] - scores[ranks[0] if is_kept else -1])
        # Each of the two logits may be off by the tolerance.
        is_within_rounding = margin <= 2 * tolerance * float(abs(scores).max())
        partings.append(_Parting(step, sequence, margin, not is_kept, is_within_rounding))
    return partings


def _relative_error(expected: Any, actual: Any) -> float:
    """Return the norm of the difference over the norm of `expected`, on the elements that are finite in both."""
    import numpy

    is_finite = numpy.isfinite(expected) & numpy.isfinite(actual)
    expected = expected.astype("float64")[is_finite]
    return float(numpy.linalg.norm(expected - actual[is_finite]) / (numpy.linalg.norm(expected) or 1.0))


def _describe_place(step: int, sequence: int) -> str:
    """Say at which token of which sequence the sides part, counting from 1."""
    return f"greedy tokens part at token {step + 1} of sequence {sequence + 1}"


def _describe_all_same(is_same: Any) -> str:
    """Say that every token is the same, and how many there are."""
    return f"all {is_same.size} greedy tokens are the same"


def _describe_checked(is_checked: Any) -> str:
    """Say how many tokens of how many prompts were compared, given a flag for each step and sequence."""
    return f"{is_checked.sum()} greedy tokens of {count_of(is_checked.shape[1], 'prompt')}"
