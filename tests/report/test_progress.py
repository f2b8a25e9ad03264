"""The plain lines of progress where stderr is no terminal."""

from types import SimpleNamespace

import pytest

import infermeter
from infermeter.report import progress


@pytest.fixture
def clock(monkeypatch):
    """Return the clock that progress reads, whose `now` a test sets."""
    clock = SimpleNamespace(now=1000.0)
    monkeypatch.setattr(progress, "time", SimpleNamespace(monotonic=lambda: clock.now))
    monkeypatch.setattr(progress, "_command_clock", progress._CommandClock())
    return clock


def sample(clock, seconds, note=""):
    """Report one plan that samples a case for this long."""
    bar = progress.ProgressBar(1, note)
    for second in range(seconds):
        bar(0, "token=hunter2", "sampling", second / seconds)
        clock.now += 1
    bar.clear()


def test_a_long_command_prints_a_plain_line_every_half_minute(clock, capsys):
    sample(clock, 80)
    assert capsys.readouterr().err.splitlines() == [
        "[0:30] Sampling. Cases done: 0 of 1. About 0:50 left.",
        "[1:00] Sampling. Cases done: 0 of 1. About 0:20 left.",
    ]


def test_a_search_of_many_short_steps_is_not_silent(clock, capsys):
    for _ in range(5):
        sample(clock, 10, note="Best so far: float16")
    assert capsys.readouterr().err == "[0:30] Sampling. Best so far: float16\n"


def test_short_commands_far_apart_print_nothing(clock, capsys):
    for _ in range(3):
        sample(clock, 20)
        clock.now += 60
    assert capsys.readouterr().err == ""


def test_a_real_run_prints_its_lines_on_stderr(folder, monkeypatch, capfd):
    monkeypatch.setattr(progress, "_PLAIN_LINE_SECONDS", 0)
    infermeter.run("f.py:nap", iterations=2, warmup=0)
    out, err = capfd.readouterr()
    assert "Sampling. Cases done: 0 of 1." in err and "Cases done: 1 of 1." in err
    assert not out and "\r" not in err
