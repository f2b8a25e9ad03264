"""The queue that is fitted to a round's waves."""

import random
from statistics import fmean

import pytest
from queue_simulation import SERVICES, served

from infermeter.core.spec.load import arrivals
from infermeter.core.spec.record import Block
from infermeter.search.capacity.queue_model import fit_queues


def wave(done, **load):
    latencies = [end - due for due, _, end in done]
    return Block("search", 0, 0, latencies, parts={"due": [[due] for due, _, _ in done]}, **load)


def fitted(slots, service, busy_service):
    """Return the queue that is fitted to latencies alone, and the true service times of the open wave."""
    done = served(arrivals(80 * slots, 0, 0, 600, None), slots, service)
    open_wave = wave(done, rate=80 * slots)
    busy_wave = wave(served([0.0] * 2 * slots, slots, busy_service, 600), concurrency=2 * slots)
    lone_wave = wave(served([0.0], slots, service, 3), concurrency=1)
    (queue,) = fit_queues(open_wave, [lone_wave, busy_wave, open_wave], "latency")
    return queue, [end - start for _, start, end in done]


@pytest.mark.parametrize("kind", ["fixed", "varied"])
@pytest.mark.parametrize("slots", [1, 3, 11, 48])
def test_latencies_alone_give_the_slots_and_each_service_time(slots, kind):
    chance = random.Random(0)

    def service():
        return SERVICES[kind](chance)

    queue, service_times = fitted(slots, service, service)
    assert queue.slots == slots
    assert queue.unqueued_times == pytest.approx(service_times)


def test_a_slot_is_held_as_long_as_on_a_busy_machine():
    queue, _ = fitted(2, lambda: 0.01, busy_service=lambda: 0.011)
    assert fmean(queue.service_times) == pytest.approx(0.011)
    assert fmean(queue.unqueued_times) == pytest.approx(0.01)


def batched(due_times, count):
    """Serve whatever waits, up to 8 requests in one call. Each answer brings another request, up to `count`."""
    chance = random.Random(count)
    waiting, done, now = list(due_times), [], 0.0
    while waiting:
        start = max(now, waiting[0])
        batch = [due for due in waiting[:8] if due <= start]
        now = start + SERVICES["varied"](chance) * (0.7 + 0.3 * len(batch))
        done += [(due, start, now) for due in batch]
        waiting = (waiting[len(batch) :] + [now] * len(batch))[: count - len(done)]
    return done


def test_requests_that_are_answered_together_have_a_slot_each():
    lone_wave = wave(batched([0.0], 3), concurrency=1)
    busy_wave = wave(batched([0.0] * 16, 96), concurrency=16)
    open_wave = wave(batched(arrivals(150, 0, 0, 600, None), 600), rate=150)
    (queue,) = fit_queues(open_wave, [lone_wave, busy_wave, open_wave], "latency")
    assert queue.slots == 8
