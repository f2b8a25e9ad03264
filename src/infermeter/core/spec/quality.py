"""The measures of quality, and the names under which a worker reports on its real inputs."""

from __future__ import annotations

from dataclasses import dataclass

#: The fact that describes the real inputs.
DATA = "real_inputs"
#: The fact that holds the length of each timed batch.
LENGTHS = "batch_lengths"
#: The fact that holds the seconds of sound in each timed batch.
DURATIONS = "batch_seconds"
#: The key, within the description of the real inputs, of the shapes of the batch whose output is checked.
TYPICAL = "typical_shapes"
#: The measure that the user's own function gives.
OWN = "own"
#: The measure of the accuracy that guessing would have.
CHANCE = "chance"
#: The measure that marks an input whose output has another shape on the candidate.
RESHAPED = "reshaped"
#: A class with fewer inputs than this can show no damage, even if it loses them all.
LEAST_IN_A_CLASS = 4


@dataclass(frozen=True)
class Measure:
    """How one measure of quality, such as accuracy, behaves and is judged."""

    label: str
    #: Whether more of it is better.
    rises: bool
    #: The drop that is allowed unless the user says otherwise.
    limit: float
    #: Whether an input's score moves in jumps. A run of unchanged inputs then says little about the next one.
    jumps: bool = False
    #: Whether it compares with the baseline's answer, so that the candidate cannot gain.
    relative: bool = False
    #: For a measure that does not jump, this is what an input loses when it goes quite wrong.
    failure: float = 0.0
    #: Whether `failure` is about the most that an input can lose, so that a bound can allow for unseen failures.
    is_bounded: bool = False


#: A verdict rests on the first of these that the inputs have.
MEASURES = {
    OWN: Measure("your metric", rises=True, limit=0.01, jumps=True),
    "accuracy": Measure("accuracy", rises=True, limit=0.01, jumps=True),
    "word_error_rate": Measure("word error rate", rises=False, limit=0.01, jumps=True),
    "word_changes": Measure("words changed", rises=False, limit=0.03, jumps=True, relative=True),
    "perplexity": Measure("perplexity", rises=False, limit=0.01, failure=0.2),
    "kl_divergence": Measure("KL divergence", rises=False, limit=0.01, relative=True, failure=0.2),
    "cosine": Measure("cosine", rises=True, limit=0.02, relative=True, failure=1.0, is_bounded=True),
    "neighbours": Measure(
        "nearest neighbours kept", rises=True, limit=0.2, relative=True, failure=1.0, is_bounded=True
    ),
    "relative_error": Measure("relative error", rises=False, limit=0.05, relative=True, failure=1.0, is_bounded=True),
    "agreement": Measure("agreement", rises=True, limit=0.03, jumps=True, relative=True),
}
#: The fact that says whether a side could take the inputs of the baseline, under `--same-model`.
SAME_INPUTS = "same_inputs"
