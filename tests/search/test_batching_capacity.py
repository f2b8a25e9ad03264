"""The search for a rate on a simulated server that decodes several requests at once, as llama-server does."""

import math
from collections import deque
from types import SimpleNamespace

import pytest

from infermeter.core.spec.case import Case
from infermeter.core.spec.load import arrivals, limits_of
from infermeter.core.spec.record import Block
from infermeter.core.spec.trace import Trace
from infermeter.search.capacity.estimate import estimate_capacity
from infermeter.search.capacity.side_search import SideSearch

PREFILL, STEP, TOKENS = 0.37, 0.084, 16


def serve(slots, dues, count):
    """Return when each request was due, got its first token and ended. Each answer adds one, up to `count` in all."""
    waiting, running, done, now = deque(dues), [], [], 0.0
    to_add = count - len(dues)
    while waiting or running:
        if waiting and len(running) < slots and (waiting[0] <= now or not running):
            due = waiting.popleft()
            now = max(now, due) + PREFILL
            running.append([due, now, TOKENS])
            continue
        now += STEP * (1 + 0.3 * (len(running) - 1))
        for request in list(running):
            request[2] -= 1
            if not request[2]:
                running.remove(request)
                done.append((request[0], request[1], now))
                if to_add:
                    waiting.append(now)
                    to_add -= 1
    return sorted(done)


def true_capacity(slots, seconds):
    low, high = 0.01, 3.0
    for _ in range(9):
        rate = math.sqrt(low * high)
        waits = sorted(first - due for due, first, _ in serve(slots, arrivals(rate, 0, 0, 2000, None), 2000))
        low, high = (rate, high) if waits[1800] <= seconds else (low, rate)
    return low


def searched_capacity(slots, seconds, seed):
    case = Case.of(model="m", workload="serve", rate="max", limit={"ttft.p90": seconds})
    side = SimpleNamespace(case=case, trace=Trace(), round=0)

    def wave(phase, count, max_seconds=None, rate=None, concurrency=None):
        done = serve(slots, arrivals(rate, seed, side.round, count, None) if rate else [0.0] * concurrency, count)
        parts = {
            "chunks": [[first - due, end - due] for due, first, end in done],
            "due": [[due, due] for due, _, _ in done],
            "output_tokens": [[TOKENS]] * count,
        }
        latencies, length = [end - due for due, _, end in done], max(end for _, _, end in done)
        block = Block(phase, 0, side.round, latencies, parts=parts, seconds=length, rate=rate, concurrency=concurrency)
        side.trace.blocks.append(block)
        return block

    side.wave = wave
    search = SideSearch(side, 0.05)
    for side.round in range(6):
        wave("timed", 3, concurrency=1)
        search.saturate(0.5)
        search.try_rate(search.next_rate(), 32, 600)
    return estimate_capacity(side.trace.blocks, "rate", limits_of(case.limit), 0.05)


@pytest.mark.parametrize(("slots", "seconds"), [(2, 1.0), (4, 1.0), (4, 0.6), (16, 1.0)])
def test_six_short_rounds_come_near_the_capacity_of_a_long_simulation(slots, seconds):
    truth = true_capacity(slots, seconds)
    found = [searched_capacity(slots, seconds, seed).crossing for seed in range(9)]
    errors = sorted(abs(math.log(each.value / truth)) if each else math.inf for each in found)
    assert errors[4] < 0.25 and errors[7] < 0.5
