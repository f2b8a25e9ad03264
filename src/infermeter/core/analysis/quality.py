"""Decides whether a candidate is still right: its scores on real inputs become a drop, with bounds and a verdict."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from infermeter.core.analysis.labels import find_misnumbered_pair, is_guessing, majority_class_share
from infermeter.core.analysis.scores import BASELINE, CANDIDATE, drop_to_loss, loss_to_drop
from infermeter.core.analysis.scores import Scores as Scores
from infermeter.core.spec.quality import CHANCE, MEASURES, OWN, RESHAPED
from infermeter.core.spec.record import Finding, Quality
from infermeter.core.spec.settings import Rules
from infermeter.core.stats.describe import percentile
from infermeter.core.stats.drops import more_inputs, verdict_of
from infermeter.core.text.digits import count_of

_MIN_INPUTS_TO_DOUBT_LABELS = 20
#: If a random order scores nearly as well as the model, a limit on nDCG would let any order pass.
_MIN_NDCG_OVER_CHANCE = 0.05
#: A finding is made if more than this share of the inputs are copies of others.
_MAX_REPEATED_SHARE = 0.1
_VERDICTS_WORST_FIRST = ("lost", "inconclusive", "kept")
#: The measures that say how often the sides give the same answer, in order of preference.
_AGREEMENT_MEASURES = ("agreement", "neighbours")
#: Where the verdict rests on one of these, each class is judged too.
_MEASURES_WITH_CLASSES = ("accuracy", "f1", "entity_f1", "f1_to_baseline", "entity_f1_to_baseline", "agreement")


def quality_of(scores: Scores, rules: Rules) -> tuple[Quality | None, list[Finding]]:
    """Return the verdict on the candidate's real inputs, if there can be one, with the findings about them."""
    fault = describe_fault(scores, rules)
    quality = None if scores.reason else _worst_verdict(scores, rules)
    if not quality and fault:
        return None, []
    if not quality:
        code = "limit_unjudged" if rules.limits_quality or scores.own_name else "quality_unjudged"
        return None, [Finding(code, f"Quality was not judged: {scores.reason or _why_unjudged(scores, rules)}.")]

    measure = quality.metric
    examples, worse_count = _worst_examples(scores, quality, has_fault=bool(fault))
    doubt = _why_unproven(scores, rules, measure)
    if fault:
        # A damaged class is not worth naming where the overall drop is already too large.
        is_worth_naming = scores.faults or quality.verdict != "lost"
        quality = replace(quality, verdict="lost", fault=fault if is_worth_naming else None)
    elif not doubt and _limit_for_classes(scores, rules):
        doubt = scores.by_class.describe_doubt()
    quality = replace(quality, worst=examples, worse_inputs=worse_count or None, doubt=doubt)
    quality = _with_supporting_figures(quality, scores)
    return quality, list(_quality_findings(scores, measure))


def early_verdict(scores: Scores, rules: Rules) -> str | None:
    """Return `kept`, `lost` or `unjudged` once the inputs that are left would not change that, or else None."""
    if describe_fault(scores, rules):
        return "lost"
    if scores.is_settled:
        return "kept"
    quality = _worst_verdict(scores, rules)
    if not quality:
        # A metric of the whole set may fail on few inputs, and work on more.
        return "unjudged" if scores.inputs and not scores.has_set_metric else None
    if quality.verdict != "kept":
        return "lost" if quality.verdict == "lost" else None
    # Up to 3 in n inputs may fail, where none of n did. A bounded measure's interval allows for that already.
    measure = MEASURES[quality.metric]
    unseen_drop = 0.0 if measure.is_bounded else 3 * measure.failure / quality.inputs
    return "kept" if (quality.high or 0.0) + unseen_drop < (quality.limit or 0.0) else None


def describe_fault(scores: Scores, rules: Rules) -> str | None:
    """Return a sentence on what makes the candidate incorrect whatever its mean drop, if anything does."""
    if scores.faults:
        first = scores.faults[0]
        return (
            f"It {first.fault} on {first.shown['place']}, where the baseline did not: "
            f"it fails on {scores.fault_count:,} of {count_of(scores.inputs_run, 'input')}."
        )
    limit = _limit_for_classes(scores, rules)
    return scores.by_class.describe_damage(limit, scores.class_alpha) if limit else None


def has_suspect_class(scores: Scores, rules: Rules) -> bool:
    """Return whether some class has lost so much so far that more of its inputs may prove it damaged."""
    limit = _limit_for_classes(scores, rules)
    return bool(limit and scores.by_class.has_suspect(limit))


def has_unfit_labels(scores: Scores) -> bool:
    """Return whether the verdict should rest on labels, and they do not fit the baseline's answers."""
    return not scores.own_name and bool(_why_labels_are_unfit(scores))


def _why_labels_are_unfit(scores: Scores) -> str:
    """Return why the labels cannot tell the sides apart, with the remedy, or an empty string if they can."""
    usable = scores.usable_measures()
    labelled = next((name for name in usable if name != OWN and not MEASURES[name].relative), None)
    if labelled and (doubt := _why_score_is_implausible(scores, labelled)):
        return doubt
    if scores.by_label.total() >= _MIN_INPUTS_TO_DOUBT_LABELS and (pair := find_misnumbered_pair(scores.by_label)):
        return (
            f"Where the label is class {pair[0]}, the baseline mostly answers class {pair[1]}. "
            "Number the labels as the model numbers its classes, or give them as its names."
        )
    if scores.count_with(CHANCE) < _MIN_INPUTS_TO_DOUBT_LABELS:
        return ""
    if labelled == "ndcg":
        return _why_ranking_is_chance(scores)
    if labelled != "accuracy":
        return ""
    baseline_accuracy = scores.mean_score("accuracy", BASELINE)
    candidate_accuracy = scores.mean_score("accuracy", CANDIDATE)
    answers = scores.total_weight(CHANCE)
    baseline_guesses = is_guessing(baseline_accuracy, scores.mean_score(CHANCE, BASELINE), answers)
    # A better model may well be compared with one that has learnt nothing.
    candidate_guesses = is_guessing(candidate_accuracy, majority_class_share(scores.by_label), answers)
    if baseline_guesses and candidate_guesses:
        return (
            f"The baseline gets only {baseline_accuracy:.1%} of the labels right, hardly more than guessing would. "
            "Check that the labels are numbered or spelt as the model's answers are."
        )
    return ""


def _why_score_is_implausible(scores: Scores, name: str) -> str:
    """Return a sentence if both sides score so badly in this measure that the labels must be wrong, or else nothing."""
    measure = MEASURES[name]
    if measure.plausible is None:
        return ""
    baseline, candidate = scores.mean_score(name, BASELINE), scores.mean_score(name, CANDIDATE)
    if measure.rises:
        is_implausible = max(baseline, candidate) < measure.plausible
    else:
        is_implausible = min(baseline, candidate) > measure.plausible
    if not is_implausible:
        return ""
    score = f"{baseline:.0%}" if measure.is_share else f"{baseline:.2f}"
    return f"The baseline's {measure.label} is {score}. Check that the labels belong to these inputs and this model."


def _why_ranking_is_chance(scores: Scores) -> str:
    """Return a sentence if both sides rank hardly better than a random order would, or else nothing."""
    chance = scores.mean_score(CHANCE, BASELINE)
    best = max(scores.mean_score("ndcg", BASELINE), scores.mean_score("ndcg", CANDIDATE))
    # A query's nDCG varies far less than a right or wrong answer, by about half as much.
    if best - chance > _MIN_NDCG_OVER_CHANCE and not is_guessing(best, chance, 4 * scores.count_with(CHANCE)):
        return ""
    return (
        f"The baseline's nDCG is {scores.mean_score('ndcg', BASELINE):.0%}, and that of a random order {chance:.0%}. "
        "Check that higher labels mark the more relevant passages."
    )


def _trustworthy_measures(scores: Scores) -> list[str]:
    """Return the measures that a verdict on these two sides could rest on, in order of preference."""
    unfit = set()
    if _why_labels_are_unfit(scores):
        unfit |= {name for name, measure in MEASURES.items() if not measure.relative and name != OWN}
    if scores.two_models:  # each model's embeddings have a space of their own
        unfit.add("cosine")
    if not scores.is_steady:
        unfit |= {name for name, measure in MEASURES.items() if measure.relative}
    return [name for name in scores.usable_measures() if name not in unfit]


def _drop_limits(scores: Scores, rules: Rules) -> dict[str, float]:
    """Return the measures that the verdict rests on, each with the drop that is allowed. It may be empty."""
    measures = _trustworthy_measures(scores)
    if not measures:
        return {}
    preferred = measures[0]
    limits = {preferred: rules.max_drop or MEASURES[preferred].limit}
    if not rules.min_agreement:
        return limits
    agreement_measure = _agreement_measure(measures)
    if not agreement_measure:
        return {}
    agreement_limits = {agreement_measure: round(1 - rules.min_agreement, 12)}
    # `--min-agreement` replaces the usual limit, unless the user asked for that one too.
    if rules.max_drop or preferred == OWN:
        return {**limits, **agreement_limits}
    return agreement_limits


def _agreement_measure(measures: list[str]) -> str | None:
    """Return the best of these measures for how often the sides give the same answer, or None if none says that."""
    return next((name for name in _AGREEMENT_MEASURES if name in measures), None)


def _limit_for_classes(scores: Scores, rules: Rules) -> float | None:
    """Return the overall limit that each class is judged by, where the verdict rests on right and wrong answers."""
    if _why_labels_are_unfit(scores):
        return None
    limits = _drop_limits(scores, rules)
    return next((limits[name] for name in _MEASURES_WITH_CLASSES if name in limits), None)


def _judge_measure(scores: Scores, measure: str, limit: float) -> Quality:
    """Return the candidate's drop in one measure, with its bounds and the verdict against `limit`."""
    drops = scores.drop(measure)
    bounds = drops.bounds(scores.alpha)
    if bounds and MEASURES[measure].is_share and MEASURES[measure].rises:
        bounds = max(bounds[0], -1.0), min(bounds[1], 1.0)
    return Quality(
        metric=measure,
        inputs=scores.count_with(measure),
        baseline=scores.mean_score(measure, BASELINE),
        candidate=scores.mean_score(measure, CANDIDATE),
        drop=loss_to_drop(measure, drops.mean),
        low=loss_to_drop(measure, bounds[0]) if bounds else None,
        high=loss_to_drop(measure, bounds[1]) if bounds else None,
        agreement=None,
        verdict=verdict_of(bounds, drop_to_loss(measure, limit)),
        limit=limit,
    )


def _worst_verdict(scores: Scores, rules: Rules) -> Quality | None:
    """Judge each measure that has a limit, and return the one with the worst verdict, or None if there is none."""
    limits = _drop_limits(scores, rules)
    qualities = [_judge_measure(scores, measure, limit) for measure, limit in limits.items()]
    for measure, limit in limits.items():
        # Against labels, another model may well answer otherwise and be as good.
        if scores.two_models and not MEASURES[measure].relative:
            continue
        for backstop, factor in MEASURES[measure].backstops.items():
            if backstop in _trustworthy_measures(scores):
                quality = _judge_measure(scores, backstop, factor * limit)
                if quality.verdict == "lost":
                    qualities.append(quality)
    return min(qualities, key=lambda quality: _VERDICTS_WORST_FIRST.index(quality.verdict), default=None)


def _worst_examples(scores: Scores, quality: Quality, has_fault: bool) -> tuple[list[dict[str, Any]], int]:
    """Return the inputs to show, and how many there are like them.

    They are those that failed, or those of a damaged class, or else those that lose most.
    """
    if scores.faults:
        return [{**row.shown, "drop": 1.0} for row in scores.faults], scores.fault_count
    if has_fault and quality.verdict != "lost":
        return scores.by_class.lost_inputs_of_worst_class()
    return scores.worst.get(quality.metric, []), scores.worse_counts[quality.metric]


def _with_supporting_figures(quality: Quality, scores: Scores) -> Quality:
    """Return the verdict as it is reported: with the agreement, the counts of inputs, and the other measures."""
    measure = quality.metric
    usable = scores.usable_measures()
    agreement_measure = _agreement_measure(usable)
    changed_answers = None
    if "agreement" in usable:
        changed_answers = sum(baseline != candidate for baseline, candidate, _ in scores.per_input("agreement"))
    assert quality.limit
    advised_inputs = None
    if quality.verdict == "inconclusive":
        drop = scores.drop(measure)
        advised_inputs = more_inputs(drop, drop_to_loss(measure, quality.limit), scores.alpha)
        if advised_inputs:  # Only some of the inputs may bear on the measure.
            advised_inputs = math.ceil(advised_inputs * quality.inputs / drop.count)
    # The stand-in for a measure is reported under that measure's name, where the verdict rests on it.
    names = {
        name: scores.own_name if name == OWN else name for name in usable if name == OWN or name != scores.own_name
    }
    stands_in_for = MEASURES[measure].stands_in_for
    if stands_in_for:
        names.pop(stands_in_for, None)
        names[measure] = stands_in_for
    ran_beyond_verdict = scores.is_settled and scores.inputs_run > quality.inputs
    return replace(
        quality,
        metric=names[measure],
        measure=measure,
        agreement=scores.mean_score(agreement_measure, CANDIDATE) if agreement_measure else None,
        changed=changed_answers,
        inputs_run=scores.inputs_run if ran_beyond_verdict else None,
        available=max(scores.available, quality.inputs),
        more_inputs=advised_inputs,
        details={reported: _measure_details(scores, name) for name, reported in names.items()},
    )


def _measure_details(scores: Scores, measure: str) -> dict[str, float]:
    """Return both sides' scores in one measure, with the drop and its bounds. Relative error gets percentiles too."""
    quality = _judge_measure(scores, measure, MEASURES[measure].limit)
    figures = {
        "baseline": quality.baseline,
        "candidate": quality.candidate,
        "drop": quality.drop,
        "low": quality.low,
        "high": quality.high,
    }
    if measure == "relative_error":
        errors = sorted(error for _, error, _ in scores.per_input(measure))
        figures.update(p50=percentile(errors, 50), p95=percentile(errors, 95), max=errors[-1])
    return {name: value for name, value in figures.items() if value is not None}


def _quality_findings(scores: Scores, measure: str) -> Iterator[Finding]:
    """Yield warnings about the labels and the inputs, for a verdict that rests on `measure`."""
    if measure != OWN and (doubt := _why_labels_are_unfit(scores)):
        yield Finding("labels_doubted", f"The sides were compared with each other, and not with the labels. {doubt}")
    elif scores.is_labelled and all(MEASURES[name].relative for name in scores.usable_measures()):
        message = "The labels were not used, as they cannot score this model's answers. Give a --metric for them."
        yield Finding("labels_unused", message)
    if scores.two_models and (pair := find_misnumbered_pair(scores.by_baseline)):
        message = (
            f"Where the baseline answers class {pair[0]}, the candidate mostly answers class {pair[1]}. "
            "If it numbers its classes otherwise, give both models the same names for them in id2label."
        )
        yield Finding("labels_doubted", message)
    if scores.repeats > _MAX_REPEATED_SHARE * scores.inputs:
        message = (
            f"{scores.repeats:,} of the {scores.inputs:,} judged inputs are copies of others. "
            "The interval counts only the distinct ones, so add new inputs to narrow it."
        )
        yield Finding("inputs_repeated", message)
    if measure in ("relative_error", "agreement") and (count := scores.count_with(RESHAPED)):
        message = (
            f"{count:,} of {scores.inputs:,} outputs have another shape than the baseline's, and count as all wrong. "
            "To score them otherwise, give a --metric."
        )
        yield Finding("outputs_reshaped", message)


def _why_unproven(scores: Scores, rules: Rules, measure: str) -> str | None:
    """Return why even a small drop in this measure does not show that the candidate is right, with the remedy."""
    if measure != OWN and _why_labels_are_unfit(scores):
        return "the labels do not fit the baseline's answers. Correct them, or give --column label=none"
    is_unexplained = measure == "relative_error" or (measure == "agreement" and not scores.knows_task)
    if is_unexplained and not rules.limits_quality:
        return "nothing says how much error these outputs can bear. Give labels, --max-drop or a --metric"
    return None


def _why_unjudged(scores: Scores, rules: Rules) -> str:
    """Return why no measure can give a verdict on quality, with the remedy."""
    if not scores.inputs:
        return "every input was used for calibrating. Give more, or other ones with --calibration"
    if doubt := _why_labels_are_unfit(scores):
        return f"the labels do not fit, and the sides cannot be compared without them. {doubt.rstrip('.')}"
    if not scores.is_steady:
        return "the baseline's own answers change from call to call. Seed it, or give labels or a --metric"
    if rules.min_agreement and _trustworthy_measures(scores):
        return "these outputs are no answers that can agree. Give --max-drop in place of --min-agreement"
    return "the sides' outputs have other shapes, or there are too few of them. Give labels, or a --metric"
