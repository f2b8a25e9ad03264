"""Scores how well two language models predict the same tokens: by perplexity, KL divergence and the top token."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy

from infermeter.tasks.common.scores import best_choices
from infermeter.tasks.interface import Score

#: The log-probability that stands for NaN, and for anything lower.
_MIN_LOG_PROBABILITY = -100.0


@dataclass(frozen=True)
class Predictions:
    """What a model expected after each token that it was fed, from the position `first` on."""

    fed: list[int]
    first: int
    log_probabilities: Any
    top_tokens: Any
    #: Minus the log-probability of each true next token. It is None where no true text is known.
    surprises: Any = None
    #: Where the token at `first` and each true next token end in the text, if that is known.
    token_ends: list[int] | None = None

    @classmethod
    def of(
        cls, fed: list[int], first: int, logits: Any, following: list[int] | None, token_ends: list[int] | None = None
    ) -> Predictions:
        """Make predictions of the logits from `first` on. `following` has the true token after each fed one."""
        logs = _log_probabilities(logits)
        if following is None:
            return cls(fed, first, logs, best_choices(logits))
        true_tokens = following[first : first + len(logs)]
        surprises = -logs[numpy.arange(len(true_tokens)), true_tokens].astype("float64")
        ends = token_ends[first : first + len(true_tokens) + 1] if token_ends else None
        return cls(fed, first, logs, best_choices(logits), surprises, ends)


def _log_probabilities(logits: Any) -> Any:
    """Return the log-softmax of each row. It goes row by row, which stays in the processor's cache."""
    logs = numpy.empty(logits.shape, "float32")
    with numpy.errstate(all="ignore"):
        for logit_row, log_row in zip(logits, logs):
            numpy.subtract(logit_row, logit_row.max(), out=log_row)
            log_row -= numpy.log(numpy.exp(log_row).sum())
            if not log_row.min() >= _MIN_LOG_PROBABILITY:
                numpy.fmax(log_row, _MIN_LOG_PROBABILITY, out=log_row)
    return logs


def score_predictions(baseline: Predictions, candidate: Predictions) -> Score:
    """Return the measures that two sides' predictions allow. KL divergence needs the same tokens on both."""
    score = Score()
    count = min(len(baseline.log_probabilities), len(candidate.log_probabilities))
    end = baseline.first + count
    have_same_tokens = baseline.first == candidate.first and baseline.fed[:end] == candidate.fed[:end]
    if have_same_tokens and baseline.log_probabilities.shape[1] == candidate.log_probabilities.shape[1]:
        rows = zip(baseline.log_probabilities, candidate.log_probabilities)
        divergences = (float(numpy.einsum("v,v", numpy.exp(ours), ours - theirs)) for ours, theirs in rows)
        score.add("kl", 0, sum(max(0.0, divergence) for divergence in divergences), count)
        our_tokens, their_tokens = baseline.top_tokens[:count], candidate.top_tokens[:count]
        score.add("agreement", count, ((our_tokens == their_tokens) & (our_tokens >= 0)).sum(), count)
    if baseline.surprises is None or candidate.surprises is None:
        return score
    if have_same_tokens:
        count = min(len(baseline.surprises), len(candidate.surprises))
        score.add("perplexity", baseline.surprises[:count].sum(), candidate.surprises[:count].sum(), count)
    else:
        _add_perplexity_by_characters(score, baseline, candidate)
    return score


def _add_perplexity_by_characters(score: Score, baseline: Predictions, candidate: Predictions) -> None:
    """Add each side's surprise at the same stretch of text, for each of the baseline's tokens in it."""
    shared_ends = sorted(set(baseline.token_ends or ()) & set(candidate.token_ends or ()))
    if len(shared_ends) < 2:
        return

    def surprises_in_stretch(side: Predictions) -> Any:
        ends = numpy.array(side.token_ends)[1:]
        return side.surprises[(shared_ends[0] < ends) & (ends <= shared_ends[-1])]

    ours, theirs = surprises_in_stretch(baseline), surprises_in_stretch(candidate)
    score.add("perplexity", ours.sum(), theirs.sum(), len(ours))
