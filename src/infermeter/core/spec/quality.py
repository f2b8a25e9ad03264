"""The measures of quality, and the names under which a worker tells of its real inputs."""

from __future__ import annotations

from dataclasses import dataclass

#: Facts: what the inputs are like; and the length, or the seconds of sound, of each timed batch.
DATA, LENGTHS, DURATIONS = "real_inputs", "batch_lengths", "batch_seconds"
#: Among the first of those: the shapes of the batch whose output is checked.
TYPICAL = "typical_shapes"
#: Stand for the user's own function, and for the accuracy of guessing.
OWN, CHANCE = "own", "chance"
#: Marks an input whose output has another shape on the candidate.
RESHAPED = "reshaped"
#: A class with fewer inputs can show nothing, even if it loses them all.
LEAST_IN_A_CLASS = 4


@dataclass(frozen=True)
class Measure:
    label: str
    #: Whether more of it is better.
    rises: bool
    #: The drop that is allowed unless the user says otherwise.
    limit: float
    #: Whether an input's score moves in jumps. A run of unchanged inputs then says little about the next one.
    jumps: bool = False
    #: Whether it compares with the baseline's answer, so that the candidate cannot gain.
    relative: bool = False
    #: Of one that does not jump: what an input loses when it goes quite wrong.
    failure: float = 0.0
    #: Whether that is about the most that an input can lose, so that a bound can allow for failures that it missed.
    is_bounded: bool = False


#: A verdict rests on the first of these that the inputs have.
MEASURES = {
    OWN: Measure("your metric", True, 0.01, jumps=True),
    "accuracy": Measure("accuracy", True, 0.01, jumps=True),
    "word_error_rate": Measure("word error rate", False, 0.01, jumps=True),
    "word_changes": Measure("words changed", False, 0.03, jumps=True, relative=True),
    "perplexity": Measure("perplexity", False, 0.01, failure=0.2),
    "kl_divergence": Measure("KL divergence", False, 0.01, relative=True, failure=0.2),
    "cosine": Measure("cosine", True, 0.02, relative=True, failure=1.0, is_bounded=True),
    "neighbours": Measure("nearest neighbours kept", True, 0.2, relative=True, failure=1.0, is_bounded=True),
    "relative_error": Measure("relative error", False, 0.05, relative=True, failure=1.0, is_bounded=True),
    "agreement": Measure("agreement", True, 0.03, jumps=True, relative=True),
}
#: The fact that says whether a side could take the inputs of the baseline, under `--same-model`.
SAME_INPUTS = "same_inputs"
