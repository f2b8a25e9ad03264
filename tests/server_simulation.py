"""A simulated server that decodes several requests at once, as llama-server does, and the real search for its rate."""

import math
import random
from collections import deque
from dataclasses import dataclass
from types import SimpleNamespace

from infermeter.core.spec.case import Case
from infermeter.core.spec.load import arrivals, limits_of
from infermeter.core.spec.record import Block
from infermeter.core.spec.trace import Trace
from infermeter.search.capacity.estimate import estimate_capacity
from infermeter.search.capacity.side_search import SideSearch


@dataclass(frozen=True)
class Server:
    """A server that stops decoding whenever it reads a prompt."""

    slots: int
    #: The seconds to read a prompt, and to decode one token of a lone request.
    prefill: float = 0.37
    step: float = 0.084
    #: The share by which each further request in the batch lengthens a step.
    slowdown: float = 0.3
    #: The fewest and the most tokens of an answer.
    tokens: tuple[int, int] = (16, 16)

    def serve(self, due_times, count, chance):
        """Return when each request was due, got its first token and ended. Each answer adds one, up to `count`."""
        waiting, running, done, now = deque(due_times), [], [], 0.0
        to_add = count - len(due_times)
        while waiting or running:
            if waiting and len(running) < self.slots and (waiting[0] <= now or not running):
                due = waiting.popleft()
                now = max(now, due) + self.prefill
                running.append([due, now, chance.randint(*self.tokens)])
                continue
            now += self.step * (1 + self.slowdown * (len(running) - 1))
            for request in list(running):
                request[2] -= 1
                if not request[2]:
                    running.remove(request)
                    done.append((request[0], request[1], now))
                    if to_add:
                        waiting.append(now)
                        to_add -= 1
        return sorted(done)


def true_capacity(server, metric, seconds, requests=2000):
    """Return the highest rate that keeps the p90 of `ttft` or `latency` within the limit, by bisection."""
    chance = random.Random(0)
    gaps = [chance.expovariate(1) for _ in range(requests)]
    mean_gap = sum(gaps) / requests
    low, high = 0.01, 100.0
    while high > 1.01 * low:
        rate = math.sqrt(low * high)
        due_times = [0.0]
        for gap in gaps[1:]:
            due_times.append(due_times[-1] + gap / mean_gap / rate)
        done = server.serve(due_times, requests, random.Random(1))
        late = sum((first if metric == "ttft" else end) - due > seconds for due, first, end in done)
        low, high = (low, rate) if late > requests / 10 else (rate, high)
    return math.sqrt(low * high)


def search(seed, server, limit, rounds=6, requests=32):
    """Return the capacity from this many rounds, each with this many arrivals. The defaults suit a slow server."""
    case = Case.of(model="m", workload="serve", rate="max", limit=limit)
    side = SimpleNamespace(case=case, trace=Trace(), round=0)
    chance = random.Random(seed)

    def wave(phase, count, max_seconds=None, rate=None, concurrency=None):
        due_times = arrivals(rate, seed, side.round, count, None) if rate else [0.0] * concurrency
        done = server.serve(due_times, count, chance)
        parts = {
            "chunks": [[first - due, end - due] for due, first, end in done],
            "due": [[due, due] for due, _, _ in done],
            "output_tokens": [[server.tokens[1]]] * count,
        }
        latencies, length = [end - due for due, _, end in done], max(end for _, _, end in done)
        block = Block(phase, 0, side.round, latencies, parts=parts, seconds=length, rate=rate, concurrency=concurrency)
        side.trace.blocks.append(block)
        side.trace.spent += length
        return block

    side.wave = wave
    side_search = SideSearch(side, 0.05)
    for side.round in range(rounds):
        wave("timed", 3, concurrency=1)
        side_search.saturate(0.5)
        side_search.try_rate(side_search.next_rate(), requests, 600)
    return estimate_capacity(side.trace.blocks, "rate", limits_of(case.limit), 0.05), side.trace.spent
