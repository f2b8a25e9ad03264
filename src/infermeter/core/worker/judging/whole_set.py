"""Scores both sides with a `--metric` that takes the whole set, on that set and on sets that are drawn from it."""

from __future__ import annotations

import pickle
import random
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from infermeter.core.spec.messages import SetScores
from infermeter.data.user_metric import UserMetric
from infermeter.errors import UsageError

_RESAMPLES = 200
#: A metric may fail on a drawn set, as AUC does on one class. It must work on at least this share of them.
_MIN_USABLE_SHARE = 0.8


@dataclass(frozen=True)
class Pair:
    """What the metric gets of one input from each side, and the input's label."""

    baseline: Any
    candidate: Any
    label: Any
    is_changed: bool


def read_pairs(path: str) -> list[Pair]:
    """Return all the pairs that have been appended to a file."""
    pairs = []
    with open(path, "rb") as file:
        while file.peek(1):
            pairs.append(pickle.load(file))
    return pairs


def _score_both(metric: UserMetric, pairs: Sequence[Pair]) -> tuple[float, float]:
    """Return the baseline's score and the candidate's on these inputs."""
    labels = [pair.label for pair in pairs]
    place = f"{len(pairs):,} inputs"
    baseline = metric.score([pair.baseline for pair in pairs], list(labels), place, labels)
    return baseline, metric.score([pair.candidate for pair in pairs], list(labels), place, labels)


def score_whole_set(metric: UserMetric, pairs: list[Pair], keep_alive: Callable[[], None]) -> SetScores:
    """Return both sides' scores, and the drop on each of many sets that are drawn alike for both."""
    baseline, candidate = _score_both(metric, pairs)
    changed = sum(pair.is_changed for pair in pairs)
    generator = random.Random(0)
    drops = []
    for _ in range(_RESAMPLES):
        try:
            drawn_baseline, drawn_candidate = _score_both(metric, generator.choices(pairs, k=len(pairs)))
        except UsageError:
            continue
        drops.append(drawn_baseline - drawn_candidate)
        keep_alive()
    if len(drops) < _MIN_USABLE_SHARE * _RESAMPLES:
        raise UsageError("the metric fails on many sets that are drawn from these inputs. Give more inputs")
    return SetScores(baseline, candidate, drops, max(changed, 1) if any(drops) else 0)
