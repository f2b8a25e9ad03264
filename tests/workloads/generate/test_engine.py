"""The sampler of an engine, on a clock that only the engine moves."""

import itertools

import pytest

from infermeter.core.spec.messages import Wanted
from infermeter.errors import Unsupported
from infermeter.plugin import Engine
from infermeter.workloads.generate.worker import engine


def sample(monkeypatch, delays):
    """Return one sample of an engine that works for these seconds before each of its positions."""
    now = [100.0]
    monkeypatch.setattr(engine, "perf_counter", lambda: now[0])

    def generate(greedy):
        for delay in delays:
            now[0] += delay
            yield [7]

    wanted = Wanted(most=1, seconds=None, calls=1, round=0, timed=True)
    return engine.EngineSampler(Engine(generate), new_tokens=3, batch=1).sample(None, wanted)


def test_each_position_is_stamped_as_it_is_yielded(monkeypatch):
    samples = sample(monkeypatch, [0.5, 0.25, 0.0])
    assert (samples.values, samples.parts) == ([0.75], {"chunks": [[0.5, 0.75, 0.75]], "output_tokens": [[3]]})


def test_tokens_that_all_come_at_once_are_one_chunk(monkeypatch):
    assert sample(monkeypatch, [0.5, 1e-6, 1e-6]).parts == {"chunks": [[0.500002]], "output_tokens": [[3]]}


@pytest.mark.parametrize(
    ("delays", "message"), [([], "after 0 of 3"), ([1, 1], "after 2 of 3"), (itertools.repeat(1), "went on past 3")]
)
def test_another_length_is_refused(monkeypatch, delays, message):
    with pytest.raises(Unsupported, match=message):
        sample(monkeypatch, delays)


def test_tokens_are_copied_from_a_buffer_that_the_engine_reuses():
    def generate(greedy):
        buffer = [0, 0]
        for position in range(2):
            buffer[:] = [position, 10 + greedy]
            yield buffer

    evidence = engine.EngineSampler(Engine(generate), new_tokens=2, batch=2).evidence()
    assert evidence["tokens"].tolist() == [[[0], [11]], [[1], [11]]]
    with pytest.raises(Unsupported, match="one for each sequence"):
        engine.EngineSampler(Engine(generate), new_tokens=2, batch=1).evidence()
