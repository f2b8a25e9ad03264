"""What the controller asks of a reference's and a candidate's process, and what they reply."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any, Optional

from infermeter.core.spec.messages import WorkloadMessage, WorkloadRequest

# The kinds of values that inputs are filled with.
OWN = "own"
FRESH = "fresh"
PARTLY_CHANGED = "partly changed"
SIGNED = "signed"
NEGATIVE = "negative"
MEDIUM = "medium"
LARGE = "large"
SMALL = "small"
#: These are signed values too, with other values in the weights that start out as all ones or all zeros.
OTHER_WEIGHTS = "other weights"

# The kinds of fault that a candidate's call can have.
RAISED = "raised"
#: Its values are further from the truth than is allowed.
WRONG_VALUES = "wrong values"
#: Any other misbehaviour, which no precision and no other weights excuse.
MISBEHAVED = "misbehaved"


@dataclass(frozen=True)
class Outline(WorkloadMessage):
    """What the reference is like."""

    #: The constants and parameters that may be sizes: whole numbers, or lists of them.
    sizes: dict[str, Any]
    #: The names of those that its constructor gets.
    constructor_sizes: list[str]
    #: The shapes of its weights, as text.
    weight_shapes: str
    #: Whether it has weights that start out as one value, as those of a normalisation do.
    has_constant_weights: bool
    #: Whether a batch normalisation of it uses the statistics of each batch.
    uses_batch_statistics: bool
    #: The `dtype`, `device`, `threads` and `cache` that it runs with.
    used: dict[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class LoadReference(WorkloadRequest[Outline]):
    """Build the reference, and write what a candidate needs to be built alike into this folder."""

    folder: str
    #: A problem that needs more memory than this is refused.
    free_bytes: int
    phase = "load"


@dataclass(frozen=True)
class Answer(WorkloadMessage):
    """What the reference made of one input."""

    #: Why this input cannot be used. It is empty if it can.
    skipped: str = ""
    #: Whether that is because the reference fails on it.
    has_failed: bool = False
    #: The shapes of the input's arrays, as text.
    shapes: str = ""
    #: How far the output lies from that on the problem's own input, as a multiple of the tolerance.
    change: float = 0.0
    #: Whether a second call gave another output. Only the problem's own input is tried twice.
    is_random: bool = False
    #: The size of the file that holds the input and the answer.
    file_bytes: int = 0


@dataclass(frozen=True)
class AnswerInput(WorkloadRequest[Answer]):
    """Make an input with this kind of values, and write it into the folder with the reference's answer."""

    values: str
    #: Whether to also find how much the answer moves when the input is rounded, which takes further calls.
    with_sensitivity: bool
    phase = "reference"


@dataclass(frozen=True)
class Terms(WorkloadMessage):
    """How a candidate is given its inputs and weights, and what it is held to."""

    #: The folder that the reference has written to.
    folder: str
    #: Whether the reference's weights are copied into it, in place of being made from the same seed.
    copies_weights: bool = False
    #: A lower precision that it may have.
    precision: str | None = None
    #: The user's limit on the relative error, in place of the derived one.
    tolerance: float | None = None


@dataclass(frozen=True)
class Built(WorkloadMessage):
    """How a candidate's weights relate to the reference's."""

    #: Whether some differ, and could be copied from the reference.
    can_copy_weights: bool = False
    #: Why it may not have the reference's weights even then.
    weights_doubt: str = ""
    #: Why it cannot be given other weights after it has been built.
    fixed_weights: str = ""
    #: The weights that its constructor seems to change on purpose, which a copy undoes.
    derived_weights: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class LoadCandidate(WorkloadRequest[Built]):
    """Import and build the candidate."""

    terms: Terms
    phase = "build"


@dataclass(frozen=True)
class Checked(WorkloadMessage):
    """What a candidate's calls showed."""

    #: The kind of fault, which is empty if there was none; and what went wrong, as in `it overwrites input 0`.
    fault: str = ""
    detail: str = ""
    #: Its error against float64: as a multiple of the reference's own, and as a share of the output.
    multiple: float = 0.0
    relative_error: float = 0.0
    #: The finest lower precision that would explain wrong values, if one would.
    precision: str = ""
    #: Whether another call on the same input gave the right values.
    is_intermittent: bool = False
    calls: int = 0
    #: The frames of an exception.
    where: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class CheckInput(WorkloadRequest[Checked]):
    """Call the candidate on the input with this kind of values, and compare its output with the reference's."""

    values: str
    terms: Terms
    phase = "call"


@dataclass(frozen=True)
class RepeatCalls(WorkloadRequest[Checked]):
    """Call the candidate over and over, on these inputs in turn, and check each output."""

    values: list[str]
    terms: Terms
    phase = "call"


@dataclass(frozen=True)
class Conduct(WorkloadMessage):
    """What a candidate ran during its calls."""

    #: Whether it ran just the torch operators that the reference does.
    has_same_operators: bool
    #: Whether its code has Triton kernels, and whether any was launched, through the interpreter or not.
    has_triton_kernels: bool
    launched_triton: bool
    is_interpreted: bool


@dataclass(frozen=True)
class DescribeConduct(WorkloadRequest[Conduct]):
    """Report what the candidate has run so far."""

    phase = "call"


@dataclass(frozen=True)
class MeasureRoofline(WorkloadRequest[Optional[dict[str, Any]]]):
    """Report the reference's `flops` and `bytes`, with the machine's `ceilings`. Those are kept in `scratch`."""

    scratch: str
    #: The ceilings are for this `--matmul-precision`, which need not be the reference's own.
    matmul_precision: str | None
    phase = "ceilings"
