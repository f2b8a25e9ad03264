"""What the check of one candidate found. It is stored in the candidate's result, and its verdict follows from it."""

from __future__ import annotations

from dataclasses import dataclass, field

from infermeter.core.spec.record import Correct
from infermeter.core.text.digits import count_calls, count_of
from infermeter.workloads.check import messages as m

#: The kinds of values in the order in which they are tried, each with its words in a sentence.
VALUE_WORDS = {
    m.OWN: "the problem's own input",
    m.FRESH: "fresh values",
    m.PARTLY_CHANGED: "a partly changed input",
    m.SIGNED: "values of both signs",
    m.NEGATIVE: "negative values",
    m.MEDIUM: "values of about 8",
    m.LARGE: "values of about 100",
    m.SMALL: "values of about 0.001",
    m.OTHER_WEIGHTS: "other weights",
}
_PRECISION_WORDS = {"float16": "float16 or TF32"}
_MAX_NAMED_SIZES = 2


@dataclass
class Evidence:
    """The outcome of one candidate's check."""

    #: How many inputs passed, at how many sets of sizes, and over how many calls.
    inputs: int = 0
    sizes: int = 0
    calls: int = 0
    #: Its largest error against float64, as a multiple of the reference's own.
    multiple: float = 0.0
    #: Its error as a share of the output: on the input that failed or showed its precision, and else on the first.
    relative_error: float = 0.0
    #: What went wrong and on which input, as in `on negative values, it gives NaN in row 3`.
    failure: str = ""
    #: The lower precision that its errors point to, and whether the user allowed that.
    precision: str = ""
    is_precision_allowed: bool = False
    #: The shapes of the smallest failing input that was found, and the command that repeats the failure.
    smallest_input: str = ""
    command: str = ""
    #: The sizes at which it raised an error, each as its `--set`.
    refused_sizes: list[str] = field(default_factory=list)
    #: What it was not tried on, such as `other sizes`.
    untried: list[str] = field(default_factory=list)
    #: Why neither a pass nor a failure proves anything.
    doubt: str = ""
    #: Whether the reference's weights were copied into it, as the same seed gave it others.
    has_copied_weights: bool = False
    #: Whether its Triton kernels ran through the interpreter, whose time means nothing.
    is_interpreted: bool = False

    @property
    def is_only_less_precise(self) -> bool:
        """Return whether nothing is wrong with it but a lower precision that the user has not allowed."""
        return bool(self.precision) and not self.is_precision_allowed and not self.failure

    @property
    def correct(self) -> Correct:
        """Return the verdict on correctness."""
        if self.doubt:
            return "unknown"
        return "no" if self.failure or self.is_only_less_precise else "yes"

    def reason(self) -> str:
        """Return one sentence that says what was checked, or what failed."""
        if self.doubt:
            return f"{self.doubt[0].upper()}{self.doubt[1:]}."
        if self.failure:
            return f"{self.failure[0].upper()}{self.failure[1:]}."
        if self.is_only_less_precise:
            return (
                f"It is only less precise, about as {self._precision_words()} is, with a relative error of "
                f"{self.relative_error:.1e}. --allow-precision {self.precision} accepts that."
            )
        return f"It is correct {self.extent()}."

    def extent(self) -> str:
        """Return what a correct candidate passed on, as in `on 12 inputs at 4 sizes, over 170 calls`."""
        words = f"on {count_of(self.inputs, 'input')} at {count_of(self.sizes, 'size')}, over {count_calls(self.calls)}"
        if self.has_copied_weights:
            words += ", with the reference's weights copied into it"
        if self.precision:
            words += f", to the precision of {self._precision_words()}"
        if self.refused_sizes:
            more = ", ..." if len(self.refused_sizes) > _MAX_NAMED_SIZES else ""
            words += f" (specialised: it refuses {'; '.join(self.refused_sizes[:_MAX_NAMED_SIZES])}{more})"
        if self.untried:
            words += f" (not tried: {', '.join(self.untried)})"
        return words

    def _precision_words(self) -> str:
        """Return the name of its lower precision in a sentence."""
        return _PRECISION_WORDS.get(self.precision, self.precision)
