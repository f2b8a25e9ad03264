"""Whether a candidate is still right: its scores on real inputs become a drop, with bounds and a verdict."""

from __future__ import annotations

import math
from array import array
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from infermeter.spec.effort import Rules
from infermeter.spec.messages import Scored
from infermeter.spec.quality import CHANCE, MEASURES, OWN
from infermeter.spec.record import Finding, Quality
from infermeter.stats.describe import percentile
from infermeter.stats.drops import Drops, verdict_of

_WORST, _LEAST_FOR_DOUBT = 5, 20
_ORDER = ("lost", "inconclusive", "kept")


@dataclass
class Scores:
    """What the quality pass has learnt of one candidate."""

    inputs: int = 0
    #: By measure: three numbers for each input, as in `Scored`; and the inputs that lose most.
    sums: dict[str, array[float]] = field(default_factory=dict)
    worst: dict[str, list[dict[str, Any]]] = field(default_factory=dict)
    #: How many inputs there are to judge, and the error that the interval may have at the last look.
    available: int = 0
    alpha: float = 0.05
    #: The name of the user's function.
    own_name: str = ""
    two_models: bool = False
    #: Whether the baseline gives the same answer twice.
    is_steady: bool = True
    #: Why there is no verdict, with the remedy.
    reason: str = ""

    def add(self, scored: Iterable[Scored]) -> None:
        for each in scored:
            self.inputs += 1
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
    return Drops(array("d", (_loss(name, each) for each in _sums(scores, name))), sums[2::3], jump, measure.relative)


def _scale(name: str) -> tuple[Callable[[float], float], Callable[[float], float]]:
    """From the mean loss to the drop that is told, and back."""
    return (lambda mean: math.expm1(min(mean, 100.0)), math.log1p) if name == "perplexity" else (float, float)


def _doubts_labels(scores: Scores) -> bool:
    """Two sides that both guess would be found to lose nothing."""
    if _count(scores, CHANCE) < _LEAST_FOR_DOUBT:
        return False
    chance, count = _level(scores, CHANCE, 0), sum(scores.sums[CHANCE][2::3])
    return _level(scores, "accuracy", 0) <= chance + 2 * math.sqrt(chance * (1 - chance) / count)


def _present(scores: Scores) -> list[str]:
    """A measure that most inputs lack says little of them. The verdict's comes first."""
    return [name for name in MEASURES if 2 * _count(scores, name) > scores.inputs]


def _limits(scores: Scores, rules: Rules) -> dict[str, float]:
    """The measures that the verdict rests on, each with the drop that is allowed."""
    unfit = {"accuracy"} if _doubts_labels(scores) else set()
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
    found = [_by_measure(scores, *each) for each in _limits(scores, rules).items()]
    return min(found, key=lambda each: _ORDER.index(each.verdict), default=None)


def is_decided(scores: Scores, rules: Rules) -> bool:
    """Whether the inputs that are left would tell nothing. Up to 3 in n of them may fail, where none of n did."""
    if not (found := _verdict(scores, rules)):
        return bool(scores.inputs)
    if found.verdict != "kept":
        return found.verdict == "lost"
    unseen = 3 * MEASURES[found.metric].failure / found.inputs
    return (found.high or 0.0) + unseen < (found.limit or 0.0)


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


def quality_of(scores: Scores, rules: Rules) -> tuple[Quality | None, list[Finding]]:
    found = None if scores.reason else _verdict(scores, rules)
    if not found:
        return None, [
            Finding("quality_unjudged", f"Quality was not judged: {scores.reason or _why_not(scores, rules)}.")
        ]
    findings = []
    if _doubts_labels(scores) and found.metric != OWN:
        message = (
            f"The baseline gets only {_level(scores, 'accuracy', 0):.1%} of the labels right, as guessing would, "
            "so the sides were compared with each other. Check that the labels are numbered as the model's classes are."
        )
        findings.append(Finding("labels_doubted", message))
    name, same = found.metric, [each for each in ("agreement", "neighbours") if each in _present(scores)]
    is_open = found.verdict == "inconclusive"
    assert found.limit
    return replace(
        found,
        metric=scores.own_name if name == OWN else name,
        agreement=_level(scores, same[0], 1) if same else None,
        changed=sum(each[0] != each[1] for each in _sums(scores, "agreement")) if "agreement" in same else None,
        worst=scores.worst.get(name, []),
        available=max(scores.available, found.inputs),
        more_inputs=_drops(scores, name).more_inputs(_scale(name)[1](found.limit), scores.alpha) if is_open else None,
        details=_details(scores),
    ), findings


def _why_not(scores: Scores, rules: Rules) -> str:
    if not scores.inputs:
        return "every input was used for calibrating. Give more, or other ones with --calibration"
    if not scores.is_steady:
        return "the baseline's own answers change from call to call. Seed it, or give labels or a --metric"
    if rules.min_agreement and _limits(scores, replace(rules, min_agreement=None)):
        return "these outputs are no answers that can agree. Give --max-drop in place of --min-agreement"
    return "the sides' outputs have other shapes, or there are too few of them. Give labels, or a --metric"
