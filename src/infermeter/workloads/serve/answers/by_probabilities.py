"""Judges answers by their log-probabilities: by the mean KL divergence, and by single answers that are broken."""

from __future__ import annotations

import math
from dataclasses import replace

from infermeter.core.analysis.quality import quality_of
from infermeter.core.analysis.scores import Scores
from infermeter.core.spec.messages import Scored
from infermeter.core.spec.quality import MEASURES
from infermeter.core.spec.record import Quality
from infermeter.core.spec.settings import Rules
from infermeter.core.stats.drops import MIN_INPUTS_FOR_BOUNDS
from infermeter.core.text.digits import count_of, number
from infermeter.workloads.serve.answers.difference import Difference
from infermeter.workloads.serve.answers.evidence import Evidence, Pair, Verdict

_USUAL_LIMIT = MEASURES["kl"].limit
#: Under the usual limit, an answer is broken where it has a token that the reference found less likely than its own by
#: this much in log-probability. Rounding moves a margin by a few tenths.
_BROKEN_MARGIN = 2.5
#: A token that is not among the reference's likeliest at all needs only this share of that margin.
_UNLISTED_SHARE = 0.4
#: A margin, or a mean divergence, must be this many times the reference's against itself to be held against a side.
_TIMES_THE_NOISE = 3.0
_MIN_BROKEN_ANSWERS = 2
_MAX_SHOWN = 5


def judge_probabilities(evidence: Evidence, rules: Rules, alpha: float) -> Verdict:
    """Return the verdict on answers that come with log-probabilities. `alpha` is the chance that it may be wrong."""
    scores = Scores(alpha=alpha)
    scores.add(_scored_by_prompt(evidence.answered))
    scores.available = scores.inputs
    quality, _ = quality_of(scores, rules)
    if not quality:
        return Verdict("unknown", "The answers were empty, so there was nothing to compare. Give other --data.")
    noise = _mean_divergence(evidence.repeats)
    quality = replace(quality, noise_floor=noise)
    figures = _describe_figures(quality, evidence)

    is_noisy = quality.measure == "kl" and _TIMES_THE_NOISE * (noise or 0.0) > (quality.limit or 0.0)
    is_within_noise = is_noisy and (quality.low or 0.0) <= _TIMES_THE_NOISE * (noise or 0.0)
    if quality.verdict == "lost" and not is_within_noise:
        return Verdict("no", f"Its answers differ {figures}.", quality)
    broken = _broken_pairs(evidence, _limit_on_divergence(quality))
    if len(broken) >= _MIN_BROKEN_ANSWERS:
        fault = (
            f"{len(broken)} of {count_of(len(evidence.answered), 'answer')} are broken: each has a token that "
            f"{evidence.reference_name} found very unlikely, first on {broken[0].prompt.place}."
        )
        worst = [{**pair.shown(), "drop": 1.0} for pair in broken[:_MAX_SHOWN]]
        quality = replace(quality, verdict="lost", fault=fault, worst=worst, worse_inputs=len(broken))
        return Verdict("no", fault, quality)
    doubt = _why_unproven(quality, evidence, broken, is_within_noise)
    if doubt:
        verdict = "inconclusive" if quality.verdict == "lost" else quality.verdict
        reason = f"It was compared on {count_of(quality.inputs, evidence.noun)}, but {doubt}."
        return Verdict("unknown", reason, replace(quality, verdict=verdict, doubt=doubt))
    if quality.verdict == "kept":
        return Verdict("yes", f"Its answers agree {figures}.", quality)
    return Verdict("unknown", f"Its answers may or may not differ too much {figures}.", quality)


def _scored_by_prompt(pairs: list[Pair]) -> list[Scored]:
    """Return one score for each prompt, which is the unit of the interval, however often it was asked."""
    pairs_by_place: dict[str, list[Pair]] = {}
    for pair in pairs:
        if pair.difference.positions:
            pairs_by_place.setdefault(pair.prompt.place, []).append(pair)
    scored = []
    for prompt_pairs in pairs_by_place.values():
        total = _total(prompt_pairs)
        worst = max(prompt_pairs, key=lambda pair: pair.difference.divergence / pair.difference.positions)
        measures: dict[str, list[float]] = {
            "kl": [0.0, total.divergence, total.positions],
            "agreement": [total.positions, total.agreed, total.positions],
        }
        scored.append(Scored(measures, worst.shown()))
    return scored


def _total(pairs: list[Pair]) -> Difference:
    """Return the sum of the pairs' differences."""
    total = Difference()
    for pair in pairs:
        total = total.plus(pair.difference)
    return total


def _mean_divergence(pairs: list[Pair]) -> float | None:
    """Return the pairs' mean KL divergence at a position, or None if they share no position."""
    total = _total(pairs)
    return total.divergence / total.positions if total.positions else None


def _limit_on_divergence(quality: Quality) -> float:
    """Return the mean divergence that the user accepts. Under `--min-agreement`, that is whatever was measured."""
    if quality.measure == "kl":
        return quality.limit or _USUAL_LIMIT
    return (quality.details or {})["kl"]["candidate"]


def _broken_pairs(evidence: Evidence, limit: float) -> list[Pair]:
    """Return the pairs that part by far more than noise, or a divergence within the limit, can explain."""
    # A divergence grows with the square of the errors in the logits.
    min_margin = _BROKEN_MARGIN * math.sqrt(max(1.0, limit / _USUAL_LIMIT))
    noise_margin = _TIMES_THE_NOISE * max((pair.difference.margin for pair in evidence.repeats), default=0.0)
    return [
        pair
        for pair in evidence.answered
        if _is_broken(pair.difference, min_margin) and pair.difference.margin > noise_margin
    ]


def _is_broken(difference: Difference, min_margin: float) -> bool:
    """Return whether two answers part at a token that is less likely than this margin allows."""
    return difference.margin > min_margin * (_UNLISTED_SHARE if difference.is_unlisted else 1.0)


def _why_unproven(quality: Quality, evidence: Evidence, broken: list[Pair], is_within_noise: bool) -> str:
    """Return a clause on why answers that are not surely different are not surely the same, or an empty string."""
    unsteady_count = sum(_is_broken(pair.difference, _BROKEN_MARGIN) for pair in evidence.repeats)
    if unsteady_count:
        return (
            f"{evidence.reference_name} gave quite another answer to {count_of(unsteady_count, 'prompt')} when it was "
            "asked again. Check that it decodes greedily, and that nobody else uses it"
        )
    if broken:
        return f"its answer to {broken[0].prompt.place} looks broken. Give --all-inputs, or measure again"
    if quality.inputs < MIN_INPUTS_FOR_BOUNDS:
        return f"a verdict needs {MIN_INPUTS_FOR_BOUNDS} different prompts. Give more"
    if is_within_noise and quality.verdict != "kept":
        return (
            f"{evidence.reference_name} differs from itself by a KL divergence of "
            f"{number(quality.noise_floor or 0.0, 2)}, which is too near the limit. Give a wider --max-drop"
        )
    return ""


def _describe_figures(quality: Quality, evidence: Evidence) -> str:
    """Return the words that give the prompts, the measure with its limit, and the noise floor."""
    prompts = evidence.describe_prompts(quality.inputs)
    limit = quality.limit or 0.0
    if quality.measure != "kl":
        return (
            f"on {prompts}: the top token is the same {quality.candidate:.1%} of the time, and {1 - limit:.1%} is asked"
        )
    words = f"on {prompts}: KL divergence {number(quality.candidate, 2)}, with a limit of {limit:g}"
    if quality.noise_floor is None:
        return words
    return f"{words} and a noise floor of {number(quality.noise_floor, 2)}"
