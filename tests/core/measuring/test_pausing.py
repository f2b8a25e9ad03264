from types import SimpleNamespace

import pytest

from infermeter.core.measuring.pausing import PauseCheck
from infermeter.core.spec.record import Block


def proof_after(quick_calls):
    """A call of 4 ms. In each process, so many of its 30 timed calls take 1 ms after a pause."""
    warmup = SimpleNamespace(was_watched=True, stall_period=0.0, mean_seconds=0.004)
    check, blocks = PauseCheck(warmup), []
    for round, quick in enumerate(quick_calls):
        warmup.steady = 0.004
        blocks.append(Block("timed", round, round, [0.001] * quick + [0.004] * (30 - quick)))
        proof = check.after_round(blocks, was_paused=True, is_last=False)
    return proof


@pytest.mark.parametrize("quick_calls", [(30, 30, 30, 30), (30, 30, 12, 30), (12, 12, 12, 12)])
def test_a_limiter_is_found_though_a_short_pause_speeds_few_of_its_calls(quick_calls):
    assert "and 4.0 ms when it was not" in proof_after(quick_calls)


@pytest.mark.parametrize("quick_calls", [(0, 0, 0, 0), (30, 0, 30, 30), (2, 2, 2, 2)])
def test_a_process_that_pauses_do_not_change_clears_the_side(quick_calls):
    assert proof_after(quick_calls) is None
