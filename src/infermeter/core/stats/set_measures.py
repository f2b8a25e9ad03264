"""Computes measures of a whole set, such as F1 or mAP, from what each input adds to them.

Each formula takes every input's statistics, and rows of weights that say how often each input was drawn. It returns
one score for each row.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy

_RESAMPLES = 400
#: Weights are drawn for about this many inputs in all at a time, which bounds the memory.
_WEIGHTS_AT_A_TIME = 1_000_000
#: chrF weighs recall this many times as much as precision.
_CHRF_BETA = 2
#: COCO matches boxes at ten thresholds of overlap, and reads precision at these levels of recall.
_OVERLAP_THRESHOLDS = 10
_RECALL_LEVELS = numpy.linspace(0, 1, 101)

_Statistics = Sequence[Sequence[float]]


def _divide(numerator: Any, denominator: Any, otherwise: float) -> Any:
    """Divide two arrays, and give `otherwise` where the denominator is not positive."""
    return numpy.where(denominator > 0, numerator / numpy.where(denominator > 0, denominator, 1), otherwise)


def ratio(statistics: _Statistics, weights: Any) -> Any:
    """Divide the sum of each input's first number by the sum of its second, as F1 and a mean over queries do."""
    numerator, denominator = (weights @ numpy.array(statistics)).T
    return _divide(numerator, denominator, 1.0)


def chrf(statistics: _Statistics, weights: Any) -> Any:
    """Return chrF. For each length of n-gram, an input has the counts in its answer, in its reference, and in both."""
    sums = (weights @ numpy.array(statistics)).reshape(len(weights), -1, 3)
    answered, wanted, shared = sums.transpose(2, 0, 1)
    is_present = (answered > 0) & (wanted > 0)
    order_count = is_present.sum(1)
    precision = _divide((_divide(shared, answered, 0) * is_present).sum(1), order_count, 0)
    recall = _divide((_divide(shared, wanted, 0) * is_present).sum(1), order_count, 0)
    return _divide((1 + _CHRF_BETA**2) * precision * recall, _CHRF_BETA**2 * precision + recall, 0)


def _moments(statistics: _Statistics, weights: Any) -> tuple[Any, Any, Any, Any]:
    """Return the gap between the means, both variances and the covariance of pairs of a true and a given value."""
    pairs = numpy.array(statistics)
    truths, values = (pairs - pairs[:, 0].mean()).T  # Centring keeps the digits that large values would cost.
    shares = weights / weights.sum(1, keepdims=True)
    mean_truth, mean_value = shares @ truths, shares @ values
    truth_variance = shares @ truths**2 - mean_truth**2
    value_variance = shares @ values**2 - mean_value**2
    covariance = shares @ (truths * values) - mean_truth * mean_value
    return mean_truth - mean_value, truth_variance, value_variance, covariance


def correlation(statistics: _Statistics, weights: Any) -> Any:
    """Return Pearson's correlation of pairs of a true and a given value."""
    _, truth_variance, value_variance, covariance = _moments(statistics, weights)
    return _divide(covariance, numpy.sqrt(numpy.maximum(truth_variance * value_variance, 0)), 0)


def concordance(statistics: _Statistics, weights: Any) -> Any:
    """Return Lin's concordance, a correlation that also falls when the given values are shifted or scaled."""
    gap, truth_variance, value_variance, covariance = _moments(statistics, weights)
    return _divide(2 * covariance, truth_variance + value_variance + gap**2, 1.0)


def mean_average_precision(statistics: _Statistics, weights: Any) -> Any:
    """Return COCO's mAP. Each image has four numbers for each of its boxes, as the detection task describes them."""
    rows = numpy.concatenate([numpy.reshape(numbers, (-1, 4)) for numbers in statistics])
    images = numpy.repeat(numpy.arange(len(statistics)), [len(numbers) // 4 for numbers in statistics])
    is_truth = rows[:, 1] < 0
    total = numpy.zeros(len(weights))
    class_count = numpy.zeros(len(weights))
    for category in numpy.unique(rows[is_truth, 0]):
        in_class = rows[:, 0] == category
        truth_counts = weights[:, images[in_class & is_truth]].sum(1)
        detections = numpy.flatnonzero(in_class & ~is_truth)
        detections = detections[numpy.argsort(-rows[detections, 1], kind="stable")]
        total += _average_precision(rows[detections], weights[:, images[detections]], truth_counts)
        class_count += truth_counts > 0
    return _divide(total, class_count, 0)


def _average_precision(detections: Any, weights: Any, truth_counts: Any) -> Any:
    """Return one class's average precision for each row of weights. The detections are sorted, the likeliest first."""
    total = numpy.zeros(len(weights))
    matched_bits, ignored_bits = detections[:, 2].astype(int), detections[:, 3].astype(int)
    for threshold in range(_OVERLAP_THRESHOLDS):
        is_counted = (ignored_bits >> threshold) & 1 == 0
        is_right = is_counted & ((matched_bits >> threshold) & 1 == 1)
        if not is_right.any():
            continue
        right_so_far = weights[:, is_right].cumsum(1)
        counted_so_far = (weights * is_counted).cumsum(1)[:, is_right]
        precisions = _divide(right_so_far, counted_so_far, 0)
        best_from_here = numpy.maximum.accumulate(precisions[:, ::-1], axis=1)[:, ::-1]
        recalls = _divide(right_so_far, truth_counts[:, None], 0)
        levels_reached = numpy.searchsorted(_RECALL_LEVELS, recalls, side="right")
        total += (numpy.diff(levels_reached, prepend=0) * best_from_here).sum(1)
    return total / (_OVERLAP_THRESHOLDS * len(_RECALL_LEVELS))


FORMULAS: dict[str, Callable[[_Statistics, Any], Any]] = {
    "ratio": ratio,
    "chrf": chrf,
    "correlation": correlation,
    "concordance": concordance,
    "map": mean_average_precision,
}


def effective_count(formula: str, baseline: _Statistics, candidate: _Statistics) -> int:
    """Return how many inputs of equal size would say as much as these, by Kish's formula.

    A sentence with many entities weighs more in F1 than one with few, and a sentence without any says nothing.
    """
    if formula == "map":
        sizes = numpy.array([sum(score < 0 for score in numbers[1::4]) for numbers in baseline], "float64")
    elif formula in ("ratio", "chrf"):  # The second number is the size of the truth, with or without the answer.
        sizes = numpy.array([max(ours[1], theirs[1]) for ours, theirs in zip(baseline, candidate)])
    else:
        return len(baseline)
    return round(sizes.sum() ** 2 / (sizes**2).sum()) if sizes.any() else 0


def resample(formula: str, baseline: _Statistics, candidate: _Statistics) -> tuple[float, float, list[float]]:
    """Return each side's score, and the drop on many sets of inputs that are drawn alike for both sides."""
    score = FORMULAS[formula]
    count = len(baseline)
    once = numpy.ones((1, count))
    baseline_score, candidate_score = float(score(baseline, once)[0]), float(score(candidate, once)[0])
    if baseline == candidate:
        return baseline_score, candidate_score, [0.0]
    generator = numpy.random.default_rng(0)
    rows_at_a_time = max(1, min(_RESAMPLES, _WEIGHTS_AT_A_TIME // count))
    drops: list[float] = []
    while len(drops) < _RESAMPLES:
        draws = generator.integers(count, size=(rows_at_a_time, count))
        weights = numpy.array([numpy.bincount(row, minlength=count) for row in draws], "float64")
        drops += (score(baseline, weights) - score(candidate, weights)).tolist()
    return baseline_score, candidate_score, drops
