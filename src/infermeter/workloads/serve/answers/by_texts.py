"""Judges answers that come without log-probabilities, by where their texts part.

Rounding alone makes texts part, so most differences prove nothing, and the verdict is then `unknown`.
"""

from __future__ import annotations

import math

from infermeter.core.stats.drops import MIN_INPUTS_FOR_BOUNDS
from infermeter.core.text.digits import count_of
from infermeter.workloads.serve.answers.evidence import Evidence, Pair, Verdict

#: Harmless changes make at most this share of all answers part at their first word. They part at a few words in 100.
_MAX_HARMLESS_SHARE = 0.15
#: And of those answers that part at all, at most this share does so at the first word, if they have enough words.
_MAX_HARMLESS_SHARE_OF_PARTED = 0.3
_MIN_WORDS_OF_A_LONG_ANSWER = 8
#: The reference's own share of such answers is allowed for this many times over.
_TIMES_THE_NOISE = 2.0


def judge_texts(evidence: Evidence, alpha: float) -> Verdict:
    """Return `yes` if all texts are equal, `no` if far too many part at once, and else `unknown`."""
    pairs = evidence.answered
    prompts = evidence.describe_prompts(len({pair.prompt.place for pair in pairs}))
    parted = [pair for pair in pairs if _parting_word(pair) is not None]
    at_once = [pair for pair in parted if _parting_word(pair) == 0]
    own_partings = [_parting_word(pair) for pair in evidence.repeats if not pair.other.fault]
    own_parted_count = sum(word is not None for word in own_partings)
    own_share = _TIMES_THE_NOISE * (own_partings.count(0) + 1) / (len(own_partings) + 1)
    own_variation = f"{evidence.reference_name}, asked again, changed {own_parted_count} of {len(own_partings)}"

    parts_too_often = _is_rarer_than(alpha / 2, len(at_once), len(pairs), _MAX_HARMLESS_SHARE + own_share)
    long_parted = [pair for pair in parted if len(pair.reference.text.split()) >= _MIN_WORDS_OF_A_LONG_ANSWER]
    long_at_once_count = sum(_parting_word(pair) == 0 for pair in long_parted)
    parts_only_at_once = not own_parted_count and _is_rarer_than(
        alpha / 2, long_at_once_count, len(long_parted), _MAX_HARMLESS_SHARE_OF_PARTED
    )
    if own_partings and (parts_too_often or parts_only_at_once):
        counts = f"{len(at_once)} of {count_of(len(pairs), 'answer')}"
        return Verdict(
            "no", f"{counts} differ from the first word on, first on {at_once[0].prompt.place}; {own_variation}."
        )
    if parted:
        return Verdict(
            "unknown",
            f"{len(parted)} of {count_of(len(pairs), 'answer')} differ; {own_variation}. "
            "That may be rounding. Telling needs log-probabilities whose tokens spell the texts, or a --metric.",
        )
    if len({pair.reference.text for pair in pairs}) < MIN_INPUTS_FOR_BOUNDS:
        return Verdict(
            "unknown", f"Its texts are equal on {prompts}, but too few of them differ from each other to tell."
        )
    return Verdict("yes", f"Its texts are equal on {prompts}.")


def _parting_word(pair: Pair) -> int | None:
    """Return the index of the first word at which two texts differ, or None if they agree as far as both go."""
    ours, theirs = pair.reference.text.strip(), pair.other.text.strip()
    shorter = pair.other if len(theirs) < len(ours) else pair.reference
    if ours == theirs or (
        shorter.is_cut and shorter.text.strip() and (ours.startswith(theirs) or theirs.startswith(ours))
    ):
        return None
    our_words, their_words = ours.split(), theirs.split()
    differing = (index for index, (our, their) in enumerate(zip(our_words, their_words)) if our != their)
    return next(differing, min(len(our_words), len(their_words)))


def _is_rarer_than(alpha: float, count: int, trials: int, share: float) -> bool:
    """Return whether so many events, or more, have a chance under `alpha` if each trial gives one with this share."""
    if share >= 1:
        return False
    log_ways = (
        (events, math.lgamma(trials + 1) - math.lgamma(events + 1) - math.lgamma(trials - events + 1))
        for events in range(count, trials + 1)
    )
    chance = sum(
        math.exp(ways + events * math.log(share) + (trials - events) * math.log1p(-share)) for events, ways in log_ways
    )
    return chance < alpha
