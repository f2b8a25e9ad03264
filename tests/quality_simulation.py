"""Candidates whose true drop is known, taken through the real quality pass. The benchmarks use these too."""

import itertools
import math
import random
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from infermeter.core.analysis.quality import quality_of
from infermeter.core.measuring.quality_pass import QualityPass
from infermeter.core.measuring.workers import Opened
from infermeter.core.spec import messages as m
from infermeter.core.spec.case import Case
from infermeter.core.spec.quality import DATA
from infermeter.core.spec.settings import Rules, SamplingSettings
from infermeter.core.spec.trace import Outcome, Trace


@dataclass(frozen=True)
class Scenario:
    kind: str
    #: Gives one input's measures, as `Scored` holds them.
    draw: Callable[[random.Random], dict[str, list[float]]]
    #: The verdict that would be an error.
    wrong: str = "kept"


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
    return {"word_error_rate": [0, words * (chance.random() < 0.01), words]}


#: A drop is at its measure's default limit, or there is none.
SCENARIOS = {
    "accuracy at the limit, only losses": Scenario("classes", classifier(0.01, 0)),
    "accuracy at the limit, 5% of answers change": Scenario("classes", classifier(0.03, 0.02)),
    "accuracy at the limit, 21% of answers change": Scenario("classes", classifier(0.11, 0.10)),
    "perplexity at the limit, skewed": Scenario("language model", documents(0.01, 0.005)),
    "cosine at the limit, skewed": Scenario("embeddings", vectors),
    "cosine at the limit, by rare failures": Scenario("embeddings", rare_failures),
    "word errors at the limit, in whole clips": Scenario("transcripts", clips),
    "accuracy lossless, 20% of answers change": Scenario("classes", classifier(0.1, 0.1), "lost"),
    "perplexity lossless, noisy": Scenario("language model", documents(0, 0.1), "lost"),
}


class _Workers:
    """Stands for the pool, and for each worker."""

    scratch = Path("/nonexistent")

    def __init__(self, scenario, seed):
        self._draw, self._chance = scenario.draw, random.Random(seed)
        self._hours = itertools.count()

    def open(self, case, fingerprint):
        return Opened(self, m.Ready(m.Setup()), None)

    def ask(self, request):
        count = 0 if request.is_baseline else request.stop - request.start
        return m.Answered(request.stop, [m.Scored(self._draw(self._chance), {}) for _ in range(count)])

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
