"""Whether a candidate is still right: its scores on real inputs become a drop, with bounds and a verdict."""

from __future__ import annotations

import math
from array import array
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from infermeter.core.analysis.classes import ClassCounts
from infermeter.core.analysis.distances import Distances
from infermeter.core.analysis.labels import Confusion, commonest_share, is_guessing, misnumbered
from infermeter.core.spec.messages import Scored
from infermeter.core.spec.quality import CHANCE, MEASURES, OWN, RESHAPED
from infermeter.core.spec.record import Finding, Quality
from infermeter.core.spec.settings import Rules
from infermeter.core.stats.describe import percentile
from infermeter.core.stats.drops import Drops, verdict_of
from infermeter.core.text.digits import count_of

_WORST, _LEAST_FOR_DOUBT = 5, 20
#: Sides with more word errors than this were not given the right transcripts.
_MOST_WORD_ERRORS = 0.8
#: The share of its neighbours that an input may lose for each point of cosine that it may lose.
_NEIGHBOURS_BY_COSINE = 25
_MANY_REPEATS = 0.1
_ORDER = ("lost", "inconclusive", "kept")


@dataclass
class Scores:
    """What the quality pass has learnt of one candidate."""

    inputs: int = 0
    repeats: int = 0
    #: By measure: three numbers for each input, as in `Scored`; and the inputs that lose most.
    sums: dict[str, array[float]] = field(default_factory=dict)
    worst: dict[str, list[dict[str, Any]]] = field(default_factory=dict)
    #: The labels' classes by the baseline's choices, and those by the candidate's.
    by_label: Confusion = field(default_factory=Confusion)
    by_baseline: Confusion = field(default_factory=Confusion)
    is_labelled: bool = False
    #: How many inputs there are to judge, and the error that the interval may have at the last look.
    available: int = 0
    alpha: float = 0.05
    #: The name of the user's function, if there is one.
    own_name: str = ""
    two_models: bool = False
    #: Whether the baseline gives the same answer twice.
    is_steady: bool = True
    #: Why there is no verdict, with the remedy.
    reason: str = ""
    #: Whether the verdict came early. Later inputs then count only for what follows here.
    is_settled: bool = False
    inputs_run: int = 0
    #: The inputs on which the candidate raised or gave NaN: the first few, and how many there were.
    faults: list[Scored] = field(default_factory=list)
    fault_count: int = 0
    #: The relative errors between the sides' raw outputs, and between those parts of them that nothing scores.
    distances: Distances = field(default_factory=Distances)
    unscored_distances: Distances = field(default_factory=Distances)
    by_class: ClassCounts = field(default_factory=ClassCounts)
    #: The error that the verdicts on all the classes may have together, at the latest look.
    class_alpha: float = 0.025

    def add(self, scored: Iterable[Scored]) -> None:
        for each in scored:
            self.inputs_run += 1
            if each.distance is not None:
                self.distances.add(each.distance, each.shown["place"])
                self.unscored_distances.add(each.unscored_distance, each.shown["place"])
            if each.fault:
                self.fault_count += 1
                self.faults = [*self.faults, each][:_WORST]
            if not each.is_repeat:
                self.by_class.add(each.classes, each.shown)
            if self.is_settled or (each.fault and not each.measures):
                continue
            self.inputs += 1
            self.repeats += each.is_repeat
            for label, ours, theirs, count in each.picks:
                self.by_label[label, ours] += count
                self.by_baseline[ours, theirs] += count
            for name, sums in each.measures.items():
                self.sums.setdefault(name, array("d")).extend(sums)
                if name in MEASURES and (drop := _scale(name)[0](_loss(name, sums) / sums[2])) > 0:
                    worst: list[dict[str, Any]] = [*self.worst.get(name, ()), {**each.shown, "drop": drop}]
                    self.worst[name] = sorted(worst, key=lambda one: -one["drop"])[:_WORST]


def _sums(scores: Scores, name: str) -> Iterator[tuple[float, float, float]]:
    flat = iter(scores.sums.get(name, ()))
    return zip(flat, flat, flat)


def _count(scores: Scores, name: str) -> int:
    return len(scores.sums.get(name, ())) // 3


def _level(scores: Scores, name: str, side: int) -> float:
    mean = sum(scores.sums[name][side::3]) / sum(scores.sums[name][2::3])
    return math.exp(mean) if name == "perplexity" else mean


def _loss(name: str, sums: Sequence[float]) -> float:
    return sums[0] - sums[1] if MEASURES[name].rises else sums[1] - sums[0]


def _drops(scores: Scores, name: str) -> Drops:
    sums, measure = scores.sums[name], MEASURES[name]
    jump = float(measure.jumps)
    if name == OWN:  # its scale is known only from its values
        values = sums[0::3] + sums[1::3]
        jump = max(values) - min(values) or abs(values[0]) or 1.0
    losses = array("d", (_loss(name, each) for each in _sums(scores, name)))
    failure = measure.failure if measure.is_bounded else 0.0
    return Drops(losses, sums[2::3], jump, measure.relative, 1 - scores.repeats / scores.inputs, failure)


def _scale(name: str) -> tuple[Callable[[float], float], Callable[[float], float]]:
    """From the mean loss to the drop that is told, and back."""
    return (lambda mean: math.expm1(min(mean, 100.0)), math.log1p) if name == "perplexity" else (float, float)


def _doubt(scores: Scores) -> str:
    """Why the labels cannot tell the sides apart, with the remedy."""
    errors = [_level(scores, "word_error_rate", side) for side in (0, 1) if _count(scores, "word_error_rate")]
    if errors and min(errors) > _MOST_WORD_ERRORS:
        return f"The baseline has a word error rate of {errors[0]:.0%}. Check that the labels are the transcripts."
    if _count(scores, CHANCE) < _LEAST_FOR_DOUBT:
        return ""
    ours, theirs = _level(scores, "accuracy", 0), _level(scores, "accuracy", 1)
    count = sum(scores.sums[CHANCE][2::3])
    if pair := misnumbered(scores.by_label):
        return (
            f"Where the label is class {pair[0]}, the baseline mostly answers class {pair[1]}. "
            "Number the labels as the model numbers its classes, or give them as its names."
        )
    # A better model may well be compared with one that has learnt nothing.
    is_learnt = not is_guessing(theirs, commonest_share(scores.by_label), count)
    if is_guessing(ours, _level(scores, CHANCE, 0), count) and not is_learnt:
        return (
            f"The baseline gets only {ours:.1%} of the labels right, hardly more than guessing would. "
            "Check that the labels are numbered or spelt as the model's answers are."
        )
    return ""


def has_unfit_labels(scores: Scores) -> bool:
    """Return whether the verdict should rest on labels, and they do not fit the baseline's answers."""
    return not scores.own_name and bool(_doubt(scores))


def _present(scores: Scores) -> list[str]:
    """A measure that most inputs lack says little of them. The verdict's comes first."""
    void = ("relative_error", "agreement") if 2 * _count(scores, RESHAPED) > scores.inputs else ()
    return [name for name in MEASURES if 2 * _count(scores, name) > scores.inputs and name not in void]


def _limits(scores: Scores, rules: Rules) -> dict[str, float]:
    """The measures that the verdict rests on, each with the drop that is allowed."""
    unfit = {"accuracy", "word_error_rate"} if _doubt(scores) else set()
    unfit |= {"cosine"} if scores.two_models else set()  # each has a space of its own
    names = [
        name for name in _present(scores) if name not in unfit and (scores.is_steady or not MEASURES[name].relative)
    ]
    if not names:
        return {}
    limits = {names[0]: rules.max_drop or MEASURES[names[0]].limit}
    if rules.min_agreement:
        if not (same := [name for name in ("agreement", "neighbours") if name in names]):
            return {}
        is_asked = rules.max_drop or names[0] == OWN
        limits = {**(limits if is_asked else {}), same[0]: round(1 - rules.min_agreement, 12)}
    return limits


def _by_measure(scores: Scores, name: str, limit: float) -> Quality:
    drops, (told, untold) = _drops(scores, name), _scale(name)
    bounds = drops.bounds(scores.alpha)
    low, high = map(told, bounds) if bounds else (None, None)
    levels = _level(scores, name, 0), _level(scores, name, 1)
    verdict = verdict_of(bounds, untold(limit))
    return Quality(name, len(drops.losses), *levels, told(drops.mean), low, high, None, verdict, limit=limit)


def _verdict(scores: Scores, rules: Rules) -> Quality | None:
    limits = _limits(scores, rules)
    found = [_by_measure(scores, *each) for each in limits.items()]
    # Some models' embeddings all point nearly one way, and the cosine then stays high whatever is lost.
    if "cosine" in limits and "neighbours" in _present(scores):
        order = _by_measure(scores, "neighbours", _NEIGHBOURS_BY_COSINE * limits["cosine"])
        found += [order] * (order.verdict == "lost")
    return min(found, key=lambda each: _ORDER.index(each.verdict), default=None)


def _class_limit(scores: Scores, rules: Rules) -> float | None:
    """Return the overall limit that each class is judged by, where the verdict rests on right and wrong answers."""
    limits = _limits(scores, rules)
    if _doubt(scores):
        return None
    return limits.get("accuracy") or limits.get("agreement")


def fault_of(scores: Scores, rules: Rules) -> str | None:
    """Return a sentence on what makes the candidate incorrect whatever its mean drop, if anything does."""
    if scores.faults:
        first, inputs = scores.faults[0], count_of(scores.inputs_run, "input")
        return (
            f"It {first.fault} on {first.shown['place']}, where the baseline did not: "
            f"it fails on {scores.fault_count:,} of {inputs}."
        )
    limit = _class_limit(scores, rules)
    return scores.by_class.describe_damage(limit, scores.class_alpha) if limit else None


def has_suspect_class(scores: Scores, rules: Rules) -> bool:
    """Return whether some class has lost so much so far that more of its inputs may prove it damaged."""
    limit = _class_limit(scores, rules)
    return bool(limit and scores.by_class.has_suspect(limit))


def early_verdict(scores: Scores, rules: Rules) -> str | None:
    """Return `kept`, `lost` or `unjudged` once the inputs that are left would not change that."""
    if fault_of(scores, rules):
        return "lost"
    if scores.is_settled:
        return "kept"
    quality = _verdict(scores, rules)
    if not quality:
        return "unjudged" if scores.inputs else None
    if quality.verdict != "kept":
        return "lost" if quality.verdict == "lost" else None
    # Up to 3 in n inputs may fail, where none of n did. A bounded measure's interval allows for that already.
    measure = MEASURES[quality.metric]
    unseen = 0.0 if measure.is_bounded else 3 * measure.failure / quality.inputs
    return "kept" if (quality.high or 0.0) + unseen < (quality.limit or 0.0) else None


def _details(scores: Scores) -> dict[str, dict[str, float]]:
    details = {}
    for name in _present(scores):
        found = _by_measure(scores, name, MEASURES[name].limit)
        own = {key: getattr(found, key) for key in ("baseline", "candidate", "drop", "low", "high")}
        if name == "relative_error":
            errors = sorted(each[1] for each in _sums(scores, name))
            own.update(p50=percentile(errors, 50), p95=percentile(errors, 95), max=errors[-1])
        details[scores.own_name if name == OWN else name] = {key: each for key, each in own.items() if each is not None}
    return details


def _findings(scores: Scores, name: str) -> Iterator[Finding]:
    """`name` is the measure of the verdict."""
    if name != OWN and (doubt := _doubt(scores)):
        yield Finding("labels_doubted", f"The sides were compared with each other, and not with the labels. {doubt}")
    elif scores.is_labelled and MEASURES[name].relative and "accuracy" not in _present(scores):
        message = "The labels were not used, as this model's answers are no classes. Give a --metric for them."
        yield Finding("labels_unused", message)
    if scores.two_models and (pair := misnumbered(scores.by_baseline)):
        message = (
            f"Where the baseline answers class {pair[0]}, the candidate mostly answers class {pair[1]}. "
            "If it numbers its classes otherwise, give both models the same names for them in id2label."
        )
        yield Finding("labels_doubted", message)
    if scores.repeats > _MANY_REPEATS * scores.inputs:
        message = (
            f"{scores.repeats:,} of the {scores.inputs:,} judged inputs are copies of others. "
            "The interval counts only the distinct ones, so add new inputs to narrow it."
        )
        yield Finding("inputs_repeated", message)
    if name in ("relative_error", "agreement") and (count := _count(scores, RESHAPED)):
        message = (
            f"{count:,} of {scores.inputs:,} outputs have another shape than the baseline's, and count as all wrong. "
            "To score them otherwise, give a --metric."
        )
        yield Finding("outputs_reshaped", message)


def _why_unproven(scores: Scores, rules: Rules, name: str) -> str | None:
    """Return why even a small drop in this measure does not show that the candidate is right, with the remedy."""
    if name != OWN and _doubt(scores):
        return "the labels do not fit the baseline's answers. Correct them, or give --column label=none"
    if name == "relative_error" and not rules.limits_quality:
        return "nothing says how much error these outputs can bear. Give labels, --max-drop or a --metric"
    return None


def quality_of(scores: Scores, rules: Rules) -> tuple[Quality | None, list[Finding]]:
    """Return the verdict on the candidate's real inputs, with the findings about them."""
    fault = fault_of(scores, rules)
    found = None if scores.reason else _verdict(scores, rules)
    if not found and fault:
        return None, []
    if not found:
        code = "limit_unjudged" if rules.limits_quality or scores.own_name else "quality_unjudged"
        return None, [Finding(code, f"Quality was not judged: {scores.reason or _why_not(scores, rules)}.")]
    worst, doubt = scores.worst.get(found.metric, []), _why_unproven(scores, rules, found.metric)
    if scores.faults:
        worst = [{**each.shown, "drop": 1.0} for each in scores.faults]
    elif fault and found.verdict != "lost":
        worst = scores.by_class.lost_inputs_of_worst_class()
    if fault:
        found = replace(found, verdict="lost", fault=fault if scores.faults or found.verdict != "lost" else None)
    elif _class_limit(scores, rules):
        doubt = doubt or scores.by_class.describe_doubt()
    name, same = found.metric, [each for each in ("agreement", "neighbours") if each in _present(scores)]
    is_open = found.verdict == "inconclusive"
    assert found.limit
    return replace(
        found,
        metric=scores.own_name if name == OWN else name,
        agreement=_level(scores, same[0], 1) if same else None,
        changed=sum(each[0] != each[1] for each in _sums(scores, "agreement")) if "agreement" in same else None,
        worst=worst,
        doubt=doubt,
        inputs_run=scores.inputs_run if scores.inputs_run > found.inputs and scores.is_settled else None,
        available=max(scores.available, found.inputs),
        more_inputs=_drops(scores, name).more_inputs(_scale(name)[1](found.limit), scores.alpha) if is_open else None,
        details=_details(scores),
    ), list(_findings(scores, name))


def _why_not(scores: Scores, rules: Rules) -> str:
    if not scores.inputs:
        return "every input was used for calibrating. Give more, or other ones with --calibration"
    if doubt := _doubt(scores):
        return f"the labels do not fit, and the sides cannot be compared without them. {doubt.rstrip('.')}"
    if not scores.is_steady:
        return "the baseline's own answers change from call to call. Seed it, or give labels or a --metric"
    if rules.min_agreement and _limits(scores, replace(rules, min_agreement=None)):
        return "these outputs are no answers that can agree. Give --max-drop in place of --min-agreement"
    return "the sides' outputs have other shapes, or there are too few of them. Give labels, or a --metric"
