"""Collects a candidate's scores on real inputs, beside the baseline's."""

from __future__ import annotations

import math
from array import array
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from infermeter.core.analysis.classes import ClassCounts
from infermeter.core.analysis.distances import Distances
from infermeter.core.analysis.labels import Confusion
from infermeter.core.spec.messages import Scored, SetScores
from infermeter.core.spec.quality import MEASURES, OWN, RESHAPED
from infermeter.core.stats.drops import Drop, Drops
from infermeter.core.stats.paired_answers import PairedAnswers
from infermeter.core.stats.resampled import Resampled

#: The positions of an input's three numbers for a measure: each side's sum, and what they are sums over.
BASELINE, CANDIDATE, _WEIGHT = range(3)
_NUMBERS_PER_INPUT = 3
#: This many of the worst inputs are kept to be shown.
_MAX_EXAMPLES = 5
#: A larger loss of log perplexity is cut to this, so that its exponential does not overflow.
_MAX_LOG_LOSS = 100.0
#: With one answer for each input, these measures can only win or lose whole answers.
_RIGHT_OR_WRONG_MEASURES = ("accuracy", "agreement", "exact_match")


@dataclass
class Scores:
    """What the quality pass has learnt of one candidate."""

    #: How many inputs count towards the verdict, and how many of those are copies of earlier ones.
    inputs: int = 0
    repeats: int = 0
    #: By measure: three numbers for each input, as in `Scored`.
    sums: dict[str, array[float]] = field(default_factory=dict)
    #: By measure of the whole set: what each input adds to it for the baseline, and for the candidate.
    statistics: dict[str, tuple[list[Sequence[float]], list[Sequence[float]]]] = field(default_factory=dict)
    #: What the user's metric gives, if that takes the whole set.
    set_scores: SetScores | None = None
    has_set_metric: bool = False
    #: By measure: the inputs that lose most.
    worst: dict[str, list[dict[str, Any]]] = field(default_factory=dict)
    #: By measure: how many inputs lose anything.
    worse_counts: Counter[str] = field(default_factory=Counter)
    #: The confusion matrix of the labels against the baseline's choices.
    by_label: Confusion = field(default_factory=Confusion)
    #: The confusion matrix of the baseline's choices against the candidate's.
    by_baseline: Confusion = field(default_factory=Confusion)
    is_labelled: bool = False
    #: How many inputs there are to judge.
    available: int = 0
    #: The error rate that the interval may have at the last look.
    alpha: float = 0.05
    #: The name of the user's scoring function, if there is one.
    own_name: str = ""
    #: Whether a task says what the outputs mean.
    knows_task: bool = True
    #: Whether the sides are different models, and not two forms of one.
    two_models: bool = False
    #: Whether the baseline gives the same answer twice.
    is_steady: bool = True
    #: Why there is no verdict, with the remedy.
    reason: str = ""
    #: Whether the verdict came early. Later inputs then count only for the fields below.
    is_settled: bool = False
    inputs_run: int = 0
    #: The inputs on which the candidate raised or gave NaN: the first few, and how many there were.
    faults: list[Scored] = field(default_factory=list)
    fault_count: int = 0
    #: The relative errors between the sides' raw outputs, and between those parts of them that nothing scores.
    distances: Distances = field(default_factory=Distances)
    unscored_distances: Distances = field(default_factory=Distances)
    by_class: ClassCounts = field(default_factory=ClassCounts)
    #: The error rate that the verdicts on all the classes may have together, at the latest look.
    class_alpha: float = 0.025
    #: Resampling is slow, so its result is kept for each measure until more inputs are added.
    _resampled: dict[str, Resampled] = field(default_factory=dict, repr=False)

    def add(self, scored: Iterable[Scored]) -> None:
        """Count more inputs. Each is checked for faults, but once the verdict is settled, no more scores are kept."""
        for row in scored:
            self._add_checks(row)
            has_only_failed = row.fault and not row.measures
            if not self.is_settled and not has_only_failed:
                self._add_measures(row)

    def _add_checks(self, row: Scored) -> None:
        """Record one input's raw error, its fault if it has one, and its classes."""
        self.inputs_run += 1
        if row.distance is not None:
            self.distances.add(row.distance, row.shown["place"])
            self.unscored_distances.add(row.unscored_distance, row.shown["place"])
        if row.fault:
            self.fault_count += 1
            self.faults = [*self.faults, row][:_MAX_EXAMPLES]
        if not row.is_repeat:
            self.by_class.add(row.classes, row.shown)

    def _add_measures(self, row: Scored) -> None:
        """Record one input's scores and choices, and keep its texts if it is among those that lose most."""
        self.inputs += 1
        self.repeats += row.is_repeat
        self._resampled.clear()
        for label, baseline_choice, candidate_choice in row.picks:
            self.by_label[label, baseline_choice] += 1
            self.by_baseline[baseline_choice, candidate_choice] += 1
        for measure, both_sides in row.statistics.items():
            for kept, numbers in zip(self.statistics.setdefault(measure, ([], [])), both_sides):
                kept.append(array("d", numbers))
        for measure, sums in row.measures.items():
            self.sums.setdefault(measure, array("d")).extend(sums)
            if measure not in MEASURES:
                continue
            drop = loss_to_drop(measure, _input_loss(measure, sums) / sums[_WEIGHT])
            if drop > 0:
                self.worse_counts[measure] += 1
                examples: list[dict[str, Any]] = [*self.worst.get(measure, ()), {**row.shown, "drop": drop}]
                self.worst[measure] = sorted(examples, key=lambda example: -example["drop"])[:_MAX_EXAMPLES]

    def per_input(self, measure: str) -> Iterator[tuple[float, float, float]]:
        """Return, for each input with this measure, the baseline's sum, the candidate's sum and their weight."""
        numbers = iter(self.sums.get(measure, ()))
        return zip(numbers, numbers, numbers)

    def count_with(self, measure: str) -> int:
        """Return how many inputs have this measure."""
        return len(self.sums.get(measure, ())) // _NUMBERS_PER_INPUT

    def total_weight(self, measure: str) -> float:
        """Return how many things, such as tokens or answers, this measure was summed over."""
        return sum(self._column(measure, _WEIGHT))

    def mean_score(self, measure: str, side: int) -> float:
        """Return the score of the `BASELINE` or the `CANDIDATE` in this measure, over all inputs."""
        if self._is_of_whole_set(measure):
            resampled = self._resample(measure)
            return resampled.baseline if side == BASELINE else resampled.candidate
        mean = sum(self._column(measure, side)) / self.total_weight(measure)
        return math.exp(mean) if measure == "perplexity" else mean

    def usable_measures(self) -> list[str]:
        """Return the measures that most inputs have, in order of preference. Any other says little of the inputs."""
        measures = [measure for measure in MEASURES if 2 * self.count_with(measure) > self.inputs]
        if self.has_set_metric and not self.set_scores:
            return []
        if 2 * self.count_with(RESHAPED) > self.inputs:
            return [measure for measure in measures if measure not in ("relative_error", "agreement")]
        return measures

    def _is_of_whole_set(self, measure: str) -> bool:
        """Return whether a measure is computed on the whole set, and is no mean over its inputs."""
        return measure in self.statistics or (measure == OWN and self.has_set_metric)

    def _resample(self, measure: str) -> Resampled:
        """Return both sides' scores in a measure of the whole set, with the drops on sets that are drawn from it."""
        distinct_share = 1 - self.repeats / self.inputs
        if measure == OWN:
            own = self.set_scores
            assert own
            scale = max(abs(own.baseline), abs(own.candidate)) or 1.0
            count = self.count_with(OWN)
            return Resampled(
                own.baseline, own.candidate, own.resampled_drops, count, own.changed, scale, False, distinct_share
            )
        if measure not in self._resampled:
            from infermeter.core.stats import set_measures  # It needs NumPy, which showing a record does not.

            declaration = MEASURES[measure]
            ours, theirs = self.statistics[measure]
            baseline, candidate, drops = set_measures.resample(declaration.formula, ours, theirs)
            self._resampled[measure] = Resampled(
                baseline,
                candidate,
                drops,
                count=set_measures.effective_count(declaration.formula, ours, theirs),
                changed=sum(our_numbers != their_numbers for our_numbers, their_numbers in zip(ours, theirs)),
                full_loss=max(baseline, candidate, 0.0) or 1.0,
                one_way=declaration.relative,
                distinct=distinct_share,
            )
        return self._resampled[measure]

    def drop(self, measure: str) -> Drop:
        """Return the estimate of the drop in this measure, of the kind that suits it."""
        if self._is_of_whole_set(measure):
            return self._resample(measure)
        declaration = MEASURES[measure]
        jump = float(declaration.jumps)
        if measure == OWN:  # the scale of the user's function is known only from its values
            values = self._column(measure, BASELINE) + self._column(measure, CANDIDATE)
            jump = max(values) - min(values) or abs(values[0]) or 1.0
        losses = array("d", (_input_loss(measure, sums) for sums in self.per_input(measure)))
        weights = self._column(measure, _WEIGHT)
        distinct_share = 1 - self.repeats / self.inputs
        is_right_or_wrong = set(weights) == {1} and set(losses) <= {-1, 0, 1}
        if is_right_or_wrong and measure in _RIGHT_OR_WRONG_MEASURES:
            return PairedAnswers(losses.count(1), losses.count(-1), len(losses), declaration.relative, distinct_share)
        failure_loss = declaration.failure if declaration.is_bounded else 0.0
        return Drops(losses, weights, jump, declaration.relative, distinct_share, failure_loss)

    def _column(self, measure: str, position: int) -> array[float]:
        """Return one of the three numbers, the one at `position`, of every input with this measure."""
        return self.sums[measure][position::_NUMBERS_PER_INPUT]


def loss_to_drop(measure: str, mean_loss: float) -> float:
    """Convert a mean loss to the drop that is reported. They differ only for perplexity, whose loss is a logarithm."""
    return math.expm1(min(mean_loss, _MAX_LOG_LOSS)) if measure == "perplexity" else float(mean_loss)


def drop_to_loss(measure: str, drop: float) -> float:
    """Convert a reported drop back to a mean loss. They differ only for perplexity, whose loss is a logarithm."""
    return math.log1p(drop) if measure == "perplexity" else float(drop)


def _input_loss(measure: str, sums: Sequence[float]) -> float:
    """Return how much worse the candidate did than the baseline on one input. A gain is negative."""
    if MEASURES[measure].rises:
        return sums[BASELINE] - sums[CANDIDATE]
    return sums[CANDIDATE] - sums[BASELINE]
