"""The ways in which a worker takes a block of samples, on a virtual clock."""

from itertools import count

import pytest
from virtual_clock import VirtualClock

from infermeter.core.spec import messages as m
from infermeter.core.spec.setup import Setup
from infermeter.core.worker.executor import CallExecutor
from infermeter.core.worker.sampler import FirstResult, PreparedCallSampler, Sampler, has_room, samples_with_parts
from infermeter.runtimes.runner import Runner
from infermeter.workloads.interface import Prepared

MS = 1e-3


@pytest.fixture
def clock(monkeypatch):
    return VirtualClock(monkeypatch)


def executor_of(runner, **fields):
    return CallExecutor(Prepared(runner, Setup(), **fields), seed=0, is_live=False, barrier=None)


def ever_slower(clock):
    """A runner whose calls take 1 ms, 2 ms, 3 ms and so on."""
    numbers = count(1)
    return Runner(lambda: clock.advance(next(numbers) * MS))


def take(executor, samples, seconds=None, calls=1, inputs=None, **options):
    return executor.take_block(m.TakeBlock(m.Wanted(samples, seconds, calls, 0, True, inputs), **options))


def in_ms(seconds):
    return [round(value / MS, 6) for value in seconds]


def test_each_plain_call_is_a_sample(clock):
    executor = executor_of(ever_slower(clock))
    assert executor.first_call(m.FirstCall()).seconds == pytest.approx(1 * MS)
    reply = take(executor, 3)
    assert (in_ms(reply.samples.values), reply.dropped) == ([2, 3, 4], [])


@pytest.mark.parametrize(("limit_ms", "values"), [(0.5, [1]), (8.5, [1, 2, 3]), (9.5, [1, 2, 3, 4])])
def test_a_block_ends_when_a_call_like_the_last_would_not_fit(clock, limit_ms, values):
    assert in_ms(take(executor_of(ever_slower(clock)), 100, limit_ms * MS).samples.values) == values


def test_a_sample_of_several_calls_is_their_mean(clock):
    samples = take(executor_of(ever_slower(clock)), 2, calls=4).samples
    assert (in_ms(samples.values), samples.calls) == ([2.5, 6.5], 4)


def test_a_sequence_gives_one_sample_for_each_input_without_the_time_to_place_it(clock):
    def call_on(inputs):
        clock.advance(100 * MS)
        return lambda: clock.advance(inputs[0][0] * MS)

    sequence = [((milliseconds,), {}) for milliseconds in (5, 6, 7)]
    executor = executor_of(Runner(lambda: clock.advance(1 * MS), call_on=call_on), sequence=sequence)
    reply = take(executor, 1, inputs=[2, 0, 2], drop=True)
    assert (in_ms(reply.dropped), in_ms(reply.samples.values)) == ([1], [7, 5, 7])


@pytest.mark.parametrize(("calls", "calls_made"), [(1, 1), (4, 4), (100, 16)])
def test_a_call_that_uses_up_its_input_gets_a_new_copy_outside_the_timing(clock, calls, calls_made):
    def drain(queue):
        clock.advance(len(queue) * MS)
        queue.clear()

    def call_on(inputs):
        clock.advance(100 * MS)
        return lambda: drain(*inputs[0])

    queue = [1, 2, 3]
    executor = executor_of(Runner(lambda: drain(queue), call_on=call_on), inputs=((queue,), {}))
    assert executor.first_call(m.FirstCall(checks_inputs=True)).changed_inputs
    samples = take(executor, 2, calls=calls).samples
    assert (in_ms(samples.values), samples.calls) == ([3, 3], calls_made)
    assert samples.seconds == pytest.approx(2 * calls_made * 103 * MS)


def test_a_step_comes_before_every_call_and_is_not_timed(clock):
    events = []

    def happen(name, milliseconds):
        events.append(name)
        clock.advance(milliseconds * MS)

    executor = executor_of(Runner(lambda: happen("call", 2)), sampler=PreparedCallSampler(lambda: happen("step", 50)))
    assert executor.first_call(m.FirstCall()).seconds == pytest.approx(2 * MS)
    reply = take(executor, 2, calls=10, drop=True)
    assert (in_ms(reply.dropped), in_ms(reply.samples.values), reply.samples.calls) == ([2], [2, 2], 1)
    assert events == ["step", "call"] * 4


def test_a_lead_in_drops_calls_for_its_seconds(clock):
    reply = take(executor_of(ever_slower(clock)), 2, lead_in=6 * MS)
    assert (in_ms(reply.dropped), in_ms(reply.samples.values)) == ([1, 2, 3], [4, 5])


def test_the_call_that_is_dropped_after_a_switch_counts_against_the_blocks_seconds(clock):
    reply = take(executor_of(Runner(lambda: clock.advance(2 * MS))), 100, 9 * MS, drop=True)
    assert (in_ms(reply.dropped), in_ms(reply.samples.values)) == ([2], [2, 2, 2])


def test_checking_each_output_is_not_timed(clock, tmp_path):
    def call():
        clock.advance(10 * MS)
        return 1.5

    def to_host(result):
        clock.advance(1 * MS)
        return result

    executor = executor_of(Runner(call, to_host=to_host))
    executor.first_call(m.FirstCall(sketch=str(tmp_path / "sketch")))
    assert in_ms(take(executor, 3).samples.values) == [10, 10, 10]
    assert executor.consistency() == m.Consistency(calls=3)


class TwoHalves(Sampler):
    """A workload's own sampler, with nothing but `sample`. It times two calls, and keeps each as a part."""

    def __init__(self, clock):
        self._clock = clock

    def sample(self, calls, wanted):
        values, halves = [], []
        while has_room(wanted, values):
            halves.append([self._time(calls.runner.call) for _ in range(2)])
            values.append(sum(halves[-1]))
        return samples_with_parts(values, {"halves": halves})

    def _time(self, call):
        start = self._clock.seconds()
        call()
        return self._clock.seconds() - start


def test_a_workloads_own_sampler_needs_only_one_method(clock):
    executor = executor_of(ever_slower(clock), sampler=TwoHalves(clock))
    executor.first_call(m.FirstCall())
    reply = take(executor, 100, 25 * MS, drop=True)
    assert (in_ms(reply.dropped), in_ms(reply.samples.values)) == ([2], [7, 11])
    assert [in_ms(halves) for halves in reply.samples.parts["halves"]] == [[3, 4], [5, 6]]
    assert (executor.turns, executor.finish(m.Finish(False, None)).late_parts) == (None, [])


class Generation(TwoHalves):
    """It can cut a call short, and take turns within one of five steps."""

    steps = 0

    def first_call(self, calls, may_be_brief):
        return FirstResult(calls.runner.call(), 60.0 if may_be_brief else None)

    def sample_briefly(self, calls, wanted):
        return m.Samples([0.1], least=50.0)

    def turns(self, calls):
        return m.TOKENS

    def take_turn(self, calls, request):
        self.steps += request.steps
        return m.Samples([0.7]) if self.steps >= 5 else None


def test_a_sampler_may_cut_calls_short_and_take_turns(clock):
    executor = executor_of(ever_slower(clock), sampler=Generation(clock))
    assert executor.first_call(m.FirstCall(may_be_brief=True)).whole == 60.0
    assert take(executor, 1, brief=True).samples.least == 50.0
    assert (executor.turns, executor.take_turn(m.TakeTurn(3))) == (m.TOKENS, None)
    assert executor.take_turn(m.TakeTurn(3)).samples.values == [0.7]
