"""The measures of quality, and the names under which a worker reports on its real inputs."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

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
    #: Whether it is shown as a percentage, and a change of it in points.
    is_share: bool = False
    #: For a measure of the whole set, this names the function in `core.stats.set_measures` that computes it.
    formula: str = ""
    #: Where the baseline's answers stand in for labels, this is the measure under whose name it is reported.
    stands_in_for: str = ""
    #: The labels are taken not to fit the model if both sides score worse than this.
    plausible: float | None = None
    #: Other measures that show what this one is blind to. A sure drop in one by this many times the limit is a loss.
    backstops: dict[str, float] = field(default_factory=dict)


def _against_labels(label: str, formula: str = "", **others: Any) -> Measure:
    """Declare a share that is scored against labels, of which one point may be lost."""
    return Measure(label, rises=True, limit=0.01, jumps=True, is_share=True, formula=formula, **others)


def _against_baseline(label: str, formula: str = "", **others: Any) -> Measure:
    """Declare a share that is scored against the baseline's answers, of which three points may be lost."""
    return Measure(label, rises=True, limit=0.03, jumps=True, relative=True, is_share=True, formula=formula, **others)


#: A verdict rests on the first of these that the inputs have.
MEASURES = {
    OWN: Measure("your metric", rises=True, limit=0.01, jumps=True),
    "accuracy": _against_labels("accuracy"),
    "f1": _against_labels("F1", "ratio", plausible=0.1),
    "entity_f1": _against_labels("entity F1", "ratio", plausible=0.1),
    "answer_f1": _against_labels("answer F1", plausible=0.1),
    "exact_match": _against_labels("exact match", plausible=0.1),
    # nDCG hardly moves where all passages are about as relevant, and chrF rewards a model that rambles on.
    "ndcg": _against_labels("nDCG@10", "ratio", backstops={"ndcg_to_baseline": 10}),
    "chrf": _against_labels("chrF", "chrf", plausible=0.15, backstops={"kl": 25, "length_kept": 50}),
    # mAP and correlation do not change when all scores shrink, though the answers do.
    "map": _against_labels("mAP", "map", plausible=0.05, backstops={"matched_boxes": 25}),
    "correlation": Measure(
        "correlation", rises=True, limit=0.01, formula="correlation", plausible=0.1, backstops={"concordance": 5}
    ),
    "wer": Measure("word error rate", rises=False, limit=0.01, jumps=True, is_share=True, plausible=0.8),
    "f1_to_baseline": _against_baseline("F1 against the baseline", "ratio", stands_in_for="f1"),
    "entity_f1_to_baseline": _against_baseline("entity F1 against the baseline", "ratio", stands_in_for="entity_f1"),
    "answer_f1_to_baseline": _against_baseline("answer F1 against the baseline", stands_in_for="answer_f1"),
    "ndcg_to_baseline": _against_baseline(
        "nDCG@10 against the baseline", "ratio", stands_in_for="ndcg", backstops={"agreement": 4}
    ),
    "matched_boxes": _against_baseline("F1 of matched boxes", "ratio"),
    "concordance": Measure(
        "concordance with the baseline", rises=True, limit=0.03, relative=True, formula="concordance"
    ),
    "wer_to_baseline": Measure(
        "words changed", rises=False, limit=0.03, jumps=True, relative=True, is_share=True, stands_in_for="wer"
    ),
    "perplexity": Measure("perplexity", rises=False, limit=0.01, failure=0.2),
    "kl": Measure("KL divergence", rises=False, limit=0.01, relative=True, failure=0.2),
    # Some models' embeddings all point nearly one way, and the cosine then stays high whatever is lost.
    "cosine": Measure(
        "cosine", rises=True, limit=0.02, relative=True, failure=1.0, is_bounded=True, backstops={"neighbours": 25}
    ),
    "neighbours": Measure(
        "nearest neighbours kept", rises=True, limit=0.2, relative=True, failure=1.0, is_bounded=True, is_share=True
    ),
    "relative_error": Measure("relative error", rises=False, limit=0.05, relative=True, failure=1.0, is_bounded=True),
    "agreement": _against_baseline("agreement"),
    "length_kept": _against_baseline("the shorter answer's length over the longer one's"),
}


#: Stored results that have no `measure` hold these measures, under these names. Any other name is the user's own.
KEYS_BY_STORED_NAME = {
    **{name: name for name in ("accuracy", "agreement", "cosine", "neighbours", "perplexity", "relative_error")},
    "kl_divergence": "kl",
    "word_changes": "wer_to_baseline",
    "word_error_rate": "wer",
}


def measure_key(metric: str, measure: str | None) -> str:
    """Return the key in `MEASURES` of the measure that a verdict with this `metric` and `measure` rests on."""
    return measure if measure in MEASURES else KEYS_BY_STORED_NAME.get(metric, OWN)


#: The fact that says whether a side could take the inputs of the baseline, under `--same-model`.
SAME_INPUTS = "same_inputs"
#: The fact that holds hashes of what turns a local model's outputs into answers: its `classes` and its `steps`.
ANSWERING = "answering_digests"
