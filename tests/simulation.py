"""Workers on a virtual clock, so that the real loop can run thousands of experiments whose truth is known."""

import math
import random
from dataclasses import dataclass
from pathlib import Path

from infermeter.core.analysis.group import analyse_group
from infermeter.core.analysis.measured import Context
from infermeter.core.measuring.loop import Loop
from infermeter.core.measuring.workers import Opened
from infermeter.core.spec import messages as m
from infermeter.core.spec.case import Case
from infermeter.core.spec.record import Run
from infermeter.core.spec.settings import Rules, SamplingSettings

CALL = 0.005


@dataclass(frozen=True)
class Machine:
    """Each is a deviation in logarithms, unless it says otherwise."""

    noise: float = 0.02
    per_process: float = 0.016
    #: Where this is given, each side has a server of its own, and this is between two of them.
    per_server: float = 0.0
    #: The runtime that the workers report.
    runtime: str = ""
    #: Growth a second.
    drift: float = 0.0
    #: How much slower calls are in a burst.
    burst: float = 0.0
    heavy_tails: bool = False
    #: The share of processes that are 30% slower all their life.
    unlucky: float = 0.0
    #: Cores that others keep busy.
    neighbours: float = 0.0
    #: How many workers fit in memory.
    room: int = 99


class Virtual:
    """`shape(n)` multiplies the time of a process's n-th call. A side's factor may name another such function."""

    isolated = True
    scratch = Path("/nonexistent")

    def __init__(self, machine, seed, shape=lambda n: 1.0, **factors):
        self.machine, self.shape, self.factors = machine, shape, factors
        self.chance = random.Random(seed)
        self.now = self.burst_ends = 0.0
        self.in_burst = False
        self.workers = []
        self.servers = {None: 1.0}
        self.renewals = 0

    def open(self, case, fingerprint):
        self.now += 0.02
        server = (id(case), self.renewals) if self.machine.per_server else None
        if server not in self.servers:
            self.servers[server] = math.exp(self.chance.gauss(0, self.machine.per_server / 2**0.5))
        self.workers.append(VirtualWorker(self, case.params.get("factor", 1.0), self.servers[server]))
        setup = m.Setup(used={"runtime": self.machine.runtime} if self.machine.runtime else {})
        return Opened(self.workers[-1], m.Ready(setup), server and hash(server))

    def keep(self, cases):
        pass

    def renew_servers(self, cases):
        self.renewals += 1

    def fits(self, size):
        return sum(not worker.closed for worker in self.workers) < self.machine.room

    def clock(self):
        return self.now

    def busy(self):
        return self.now * self.machine.neighbours

    def slowness(self):
        machine, chance = self.machine, self.chance
        while machine.burst and self.now >= self.burst_ends:
            self.in_burst = not self.in_burst
            self.burst_ends += chance.expovariate(1 / (0.1 if self.in_burst else 0.2))
        noise = chance.gauss(0, machine.noise)
        if machine.heavy_tails:
            noise = min(noise / abs(chance.gauss(0, 1)), 3) if noise > 0 else noise
        return math.exp(noise + machine.drift * self.now) * (1 + machine.burst * self.in_burst)


class VirtualWorker:
    def __init__(self, world, factor, server_luck):
        self.world, self.pid, self.calls = world, len(world.workers), 0
        self.closed = self.paused = False
        luck = world.chance.gauss(0, world.machine.per_process) + 0.3 * (world.chance.random() < world.machine.unlucky)
        self.seconds = CALL * server_luck * math.exp(luck)
        self.factor = world.factors.get(factor) or (lambda n: factor)

    def call(self):
        span = self.seconds * self.factor(self.calls) * self.world.shape(self.calls) * self.world.slowness()
        self.calls += 1
        self.world.now += span
        return span

    def ask(self, request, expect=0.0):
        assert not self.paused and not self.closed
        if isinstance(request, m.FirstCall):
            return m.Called(self.call(), 1000, m.Setup())
        if not isinstance(request, m.TakeBlock):
            return {m.Review: m.Reviewed(m.Setup(), 0.0), m.Finish: m.Finished(1000, m.Setup())}[type(request)]
        wanted, dropped, values = request.wanted, [self.call()] if request.drop else [], [self.call()]
        spent = sum(dropped) + values[0]
        while len(values) < wanted.most and (wanted.seconds is None or spent + values[-1] <= wanted.seconds):
            values.append(self.call())
            spent += values[-1]
        return m.Taken(m.Samples(values), dropped, 0.0)

    def pause(self):
        self.paused = True

    def resume(self):
        self.paused = False

    def close(self):
        self.closed = True


def experiment(world, factors, sampling_settings=None, rules=None, alpha=0.05, workload="call"):
    """The record of sides that take `factors` times as long as `CALL`."""
    sampling_settings, rules = sampling_settings or SamplingSettings(time=1.3, warmup=1), rules or Rules()
    seed = world.chance.randrange(10**6)
    cases = [Case("virtual", workload, seed=seed, params={"factor": factor}) for factor in factors]
    outcome = Loop(cases, world, sampling_settings, rules, alpha).run()
    context = Context(Run("run", {}), "group", ["", *map(str, factors[1:])], (), sampling_settings, rules, [])
    return analyse_group(cases, [{}] * len(cases), outcome, context)
