"""Instances behind a queue on a virtual clock, so that the real search for capacity meets a truth that is known."""

import heapq
import math
import random
from pathlib import Path

from infermeter.core.analysis.group import analyse_group
from infermeter.core.analysis.measured import Context
from infermeter.core.measuring.workers import Opened
from infermeter.core.spec import messages as m
from infermeter.core.spec.case import Case
from infermeter.core.spec.load import arrivals
from infermeter.core.spec.record import Run
from infermeter.core.spec.settings import Rules, SamplingSettings
from infermeter.search.capacity.search import CapacityLoop

#: Each kind of service takes this many seconds on average.
MEAN_SERVICE = 0.01
SERVICES = {
    "fixed": lambda chance: 0.01,
    "varied": lambda chance: 0.01 * chance.lognormvariate(-0.08, 0.4),
    "exponential": lambda chance: chance.expovariate(100),
}


def served(due, instances, service, most=0):
    """Each request's due time, start and end. Up to `most`, each answer brings another request."""
    free, waiting, done = [0.0] * instances, list(due), []
    while waiting:
        at = heapq.heappop(waiting)
        start = max(at, free[0])
        heapq.heapreplace(free, end := start + service())
        done.append((at, start, end))
        if len(done) + len(waiting) < most:
            heapq.heappush(waiting, end)
    return done


def true_capacity(instances, service, percent, limit, requests=60_000):
    """Return the highest rate that keeps a percentile within the limit, by bisection over one long run.

    It uses none of the product's code. The run's gaps and service times are scaled to their exact means, as a busy
    queue would magnify their luck.
    """
    chance = random.Random(0)
    gaps = _with_mean([chance.expovariate(1) for _ in range(requests)], 1.0)
    times = _with_mean([SERVICES[service](chance) for _ in gaps], MEAN_SERVICE)
    low, high = 0.0, instances / MEAN_SERVICE
    while high - low > 0.004 * high:
        rate = (low + high) / 2
        if _count_late(instances, gaps, times, rate, limit) > requests * (1 - percent / 100):
            high = rate
        else:
            low = rate
    return (low + high) / 2


def erlang_capacity(instances, percent, limit):
    """Return the exact capacity for exponential service times (M/M/c), from Erlang's C formula."""
    services = limit / MEAN_SERVICE
    low, high = 0.0, float(instances)
    for _ in range(20):
        load = (low + high) / 2 + 1e-9  # the formula has a gap where exactly one slot is spare
        spare = instances - load
        all_busy = load**instances / math.factorial(instances) * instances / spare
        waiting = all_busy / (all_busy + sum(load**busy / math.factorial(busy) for busy in range(instances)))
        late_if_waiting = (spare * math.exp(-services) - math.exp(-spare * services)) / (spare - 1)
        late = (1 - waiting) * math.exp(-services) + waiting * late_if_waiting
        low, high = (low, load) if late > 1 - percent / 100 else (load, high)
    return low / MEAN_SERVICE


def _with_mean(values, mean):
    """Return the values, scaled to have this mean."""
    factor = mean * len(values) / sum(values)
    return [value * factor for value in values]


def _count_late(instances, gaps, times, rate, limit):
    """Return how many requests take longer than the limit when they arrive at this rate."""
    free_times = [0.0] * instances
    now = 0.0
    late = 0
    for gap, seconds in zip(gaps, times):
        now += gap / rate
        end = (now if now > free_times[0] else free_times[0]) + seconds
        heapq.heapreplace(free_times, end)
        if end - now > limit:
            late += 1
    return late


class Queues:
    """`noise` is the deviation of the logarithm of the machine's speed, from round to round."""

    isolated = True
    scratch = Path("/nonexistent")

    def __init__(self, seed, noise=0.0):
        self.chance, self.noise, self.now = random.Random(seed), noise, 0.0
        self.seed = seed

    def slowness(self, round):
        """Return how many times as long requests take in a round. It does not depend on what the search has tried."""
        return random.Random(f"speed {self.seed} {round}").lognormvariate(0, self.noise)

    def open(self, case, fingerprint):
        return Opened(_Instances(self, case), m.Ready(m.Setup({"most_gathered": 1})))

    def keep(self, cases):
        pass

    def fits(self, size):
        return True

    def clock(self):
        return self.now

    def busy(self):
        return 0.0


class _Instances:
    def __init__(self, world, case):
        self.world, self.case, self.pid = world, case, world.chance.randrange(10**9)

    def ask(self, request, expect=0.0):
        if isinstance(request, m.TakeBlock):
            return m.Taken(self._wave(request.wanted), [], 0.0)
        replies = (m.Called(0.01, 1, m.Setup()), m.Reviewed(m.Setup(), 0.0), m.Finished(1, m.Setup()))
        return dict(zip((m.FirstCall, m.Review, m.Finish), replies))[type(request)]

    def _wave(self, wanted):
        world, case = self.world, self.case
        draw = SERVICES[case.params["service"]]
        factor = world.slowness(wanted.round) * case.params["factor"]

        def service():
            return draw(world.chance) * factor

        if not wanted.timed:
            return m.Samples([service()])
        if wanted.rate:
            done = served(
                arrivals(wanted.rate, case.seed, wanted.round, wanted.most, wanted.seconds), case.instances, service
            )
        else:
            done = served([0.0] * wanted.concurrency, case.instances, service, wanted.most)
        rows = [(at, max(start - at, 1e-9), 1e-9, end - start, 1) for at, start, end in done]
        names = ("due", "queueing", "dispatch", "service", "gathered")
        parts = {name: [[row[at]] for row in rows] for at, name in enumerate(names)}
        world.now += (seconds := max(end for _, _, end in done))
        values = [end - at for at, _, end in done]
        return m.Samples(values, parts, seconds, rate=wanted.rate, concurrency=wanted.concurrency)

    def pause(self):
        pass

    resume = close = pause


def search(seed, limit, *sides, noise=0.0, load="rate", rules=None, time=None):
    """Each side is its instances, its kind of service, and how many times as long that takes."""
    sampling_settings, rules = SamplingSettings(warmup=1, time=time), rules or Rules()
    cases = [
        Case("virtual", "queue", seed=seed, instances=count, limit=limit, params={"service": kind, "factor": factor})
        .changed({load: "max"})
        for count, kind, factor in sides
    ]  # fmt: skip
    outcome = CapacityLoop(cases, Queues(seed, noise), sampling_settings, rules, 0.05, lambda *_: None).run()
    context = Context(Run("run", {}), "group", ["", *map(str, sides[1:])], (), sampling_settings, rules, [])
    return analyse_group(cases, [{}] * len(cases), outcome, context)
