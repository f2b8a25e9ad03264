"""Candidates whose true drop is known, taken through the real quality pass. The benchmarks use these too."""

import itertools
import math
import random
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from types import SimpleNamespace

from infermeter.core.analysis.quality import quality_of
from infermeter.core.measuring.quality_pass import QualityPass
from infermeter.core.measuring.workers import Opened
from infermeter.core.spec import messages as m
from infermeter.core.spec.case import Case
from infermeter.core.spec.quality import DATA, OWN
from infermeter.core.spec.settings import Rules, SamplingSettings
from infermeter.core.spec.trace import Outcome, Trace
from infermeter.core.worker.judging.whole_set import Pair, score_whole_set
from infermeter.tasks.interface import Score


@dataclass(frozen=True)
class Scenario:
    kind: str
    #: Gives one input's measures as `Scored` holds them, or its whole `Score`.
    draw: Callable[[random.Random], dict[str, list[float]] | Score]
    #: The verdict that would be an error.
    wrong: str = "kept"
    #: Whether the user's own function computes the accuracy, from all the answers at once.
    is_set_metric: bool = False


def classifier(worse, better):
    def draw(chance):
        luck = chance.random()
        return {"accuracy": [1, 0, 1] if luck < worse else [0, 1, 1] if luck < worse + better else [1, 1, 1]}

    return draw


def skewed(chance, mean, sigma):
    return mean * chance.lognormvariate(-(sigma**2) / 2, sigma)


def documents(rise, noise):
    def draw(chance):
        tokens = chance.randint(20, 500)
        loss = skewed(chance, math.log1p(rise), 1) + chance.gauss(0, noise)
        return {"perplexity": [3 * tokens, (3 + loss) * tokens, tokens]}

    return draw


def vectors(chance):
    return {"cosine": [1, 1 - skewed(chance, 0.02, 1), 1]}


def rare_failures(chance):
    return {"cosine": [1, 0 if chance.random() < 0.019 else 1 - 0.001 / 0.981, 1]}


def clips(chance):
    """One in a hundred is all wrong."""
    words = chance.randint(5, 30)
    return {"wer": [0, words * (chance.random() < 0.01), words]}


def sentences(worse, better, all_at_once=False):
    """Each side finds an entity or mistakes its type. `all_at_once` has a sentence's entities share one fate."""

    def draw(chance):
        count = chance.choice([0, 0, 1, 2, 3, 8])
        lucks = [chance.random()] * count if all_at_once else [chance.random() for _ in range(count)]
        ours = sum(not worse <= luck < worse + better for luck in lucks)
        theirs = sum(luck >= worse for luck in lucks)
        score = Score()
        score.add_matches("entity_f1", count, (count, ours), (count, theirs))
        return score

    return draw


def queries(worse, better):
    """The one relevant passage falls from the first place to the third, or rises so. That is half of a query's nDCG."""

    def draw(chance):
        luck = chance.random()
        ours, theirs = (1, 0.5) if luck < worse else (0.5, 1) if luck < worse + better else (1, 1)
        score = Score()
        score.add_statistics("ndcg", [ours, 1], [theirs, 1], ours - theirs)
        return score

    return draw


def translations(worse, better):
    """Six tenths of each answer's n-grams are right, and a side that fails has none right."""

    def draw(chance):
        length, luck = chance.randint(20, 200), chance.random()
        rights = (0.6 * (not worse <= luck < worse + better), 0.6 * (luck >= worse))
        score = Score()
        score.add_statistics("chrf", *([length, length, right * length] * 6 for right in rights), 0)
        return score

    return draw


def ratings(drop):
    """The baseline's correlation is 0.9, and the candidate has noise that lowers it by `drop`, or the same noise."""

    def draw(chance):
        label, spread = chance.gauss(0, 1), math.sqrt(1 / 0.81 - 1)
        ours = label + chance.gauss(0, spread)
        extra_spread = math.sqrt(1 / (0.9 - drop) ** 2 - 1 / 0.81)
        theirs = ours + chance.gauss(0, extra_spread) if drop else label + chance.gauss(0, spread)
        score = Score()
        score.add_statistics("correlation", (label, ours), (label, theirs), 0)
        return score

    return draw


def images(worse, better):
    """Each object is found exactly or missed, and no box is wrong, so a class's AP is its recall to within a point.

    The baseline misses 10.5% of the objects, which puts both recalls midway between two of COCO's levels.
    """

    def draw(chance):
        ours, theirs = [], []
        for _ in range(chance.randint(1, 3)):
            category, luck, confidence = chance.choice([0, 0, 0, 1, 1, 2]), chance.random(), chance.random()
            for rows, is_found in ((ours, luck < 0.895), (theirs, worse <= luck < 0.895 + better)):
                rows += [category, -1, 0, 0] + ([category, confidence, 1023, 0] if is_found else [])
        score = Score()
        score.add_statistics("map", ours, theirs, 0)
        return score

    return draw


#: A drop is at its measure's default limit, or there is none.
SCENARIOS = {
    "accuracy at the limit, only losses": Scenario("classification", classifier(0.01, 0)),
    "accuracy at the limit, 5% of answers change": Scenario("classification", classifier(0.03, 0.02)),
    "accuracy at the limit, 21% of answers change": Scenario("classification", classifier(0.11, 0.10)),
    "perplexity at the limit, skewed": Scenario("text-generation", documents(0.01, 0.005)),
    "cosine at the limit, skewed": Scenario("embeddings", vectors),
    "cosine at the limit, by rare failures": Scenario("embeddings", rare_failures),
    "word errors at the limit, in whole clips": Scenario("speech", clips),
    "accuracy lossless, 20% of answers change": Scenario("classification", classifier(0.1, 0.1), "lost"),
    "perplexity lossless, noisy": Scenario("text-generation", documents(0, 0.1), "lost"),
    "entity F1 at the limit, only losses": Scenario("entities", sentences(0.01, 0)),
    "entity F1 at the limit, in whole sentences": Scenario("entities", sentences(0.01, 0, all_at_once=True)),
    "entity F1 at the limit, 9% of entities change": Scenario("entities", sentences(0.05, 0.04)),
    "entity F1 lossless, 10% of entities change": Scenario("entities", sentences(0.05, 0.05), "lost"),
    "nDCG at the limit": Scenario("reranking", queries(0.04, 0.02)),
    "nDCG lossless": Scenario("reranking", queries(0.1, 0.1), "lost"),
    "chrF at the limit, by whole failures": Scenario("text-to-text", translations(0.01 / 0.6, 0)),
    "chrF lossless": Scenario("text-to-text", translations(0.1, 0.1), "lost"),
    "correlation at the limit": Scenario("regression", ratings(0.01)),
    "correlation lossless": Scenario("regression", ratings(0), "lost"),
    "mAP at the limit": Scenario("detection", images(0.02, 0.01)),
    "mAP lossless": Scenario("detection", images(0.05, 0.05), "lost"),
    "a metric of the whole set at the limit": Scenario("classification", classifier(0.015, 0.005), is_set_metric=True),
    "a metric of the whole set lossless": Scenario("classification", classifier(0.1, 0.1), "lost", is_set_metric=True),
}


class _Workers:
    """Stands for the pool, and for each worker."""

    scratch = Path("/nonexistent")

    def __init__(self, scenario, seed):
        self._draw, self._chance = scenario.draw, random.Random(seed)
        self._is_set_metric, self._pairs = scenario.is_set_metric, []
        self._hours = itertools.count()

    def open(self, case, fingerprint):
        return Opened(self, m.Ready(m.Setup()), None)

    def ask(self, request):
        count = 0 if request.is_baseline else request.stop - request.start
        draws = [self._draw(self._chance) for _ in range(count)]
        if self._is_set_metric and count:
            return self._with_set_metric(request, [draw["accuracy"] for draw in draws])
        scores = [draw if isinstance(draw, Score) else Score(draw) for draw in draws]
        return m.Answered(request.stop, [m.Scored(score.measures, {}, statistics=score.statistics) for score in scores])

    def _with_set_metric(self, request, answers):
        self._pairs += [Pair(ours, theirs, None, ours != theirs) for ours, theirs, _ in answers]
        metric = SimpleNamespace(score=lambda rights, *_: sum(rights) / len(rights))
        set_scores = score_whole_set(metric, self._pairs, lambda: None) if request.ends_at_look else None
        scored = [m.Scored({OWN: [0, 0, 1]}, {})] * len(answers)
        return m.Answered(request.stop, scored, has_set_metric=True, set_scores=set_scores)

    def clock(self):
        """Inputs are so slow that the pass stops as soon as it may."""
        return next(self._hours) * 3600.0

    def pause(self):
        """It runs only when it is asked."""

    resume = close = pause


def judged(scenario, inputs, seed):
    traces = [Trace(facts={DATA: {"inputs": inputs, "kind": scenario.kind, "digest": ""}}) for _ in range(2)]
    outcome = Outcome(traces, method="interleaved", alpha=0.05)
    quality_pass = QualityPass([Case("model")] * 2, outcome, _Workers(scenario, seed), lambda *_: None)
    return quality_of(quality_pass.run(SamplingSettings(), Rules(), 0.05)[1], Rules())[0]


def share_called(scenario, inputs, trials):
    verdicts = Counter(judged(scenario, inputs, seed).verdict for seed in range(trials))
    return {name: verdicts[name] / trials for name in ("kept", "lost", "inconclusive")}
