"""Several processes that are asked together."""

from __future__ import annotations

import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from selectors import EVENT_READ, PollSelector

from infermeter.core.measuring.workers import Failure
from infermeter.core.processes.process import Process
from infermeter.core.spec.messages import Reply, Request
from infermeter.core.spec.record import Error

_LOOK_UP = 1.0


def ask_all(
    team: Sequence[Process], noun: str, request_of: Callable[[int], Request[Reply]], seconds: float
) -> list[Reply]:
    """Whichever fails first ends the wait, as the others may be waiting for it. `noun` is what one is called."""
    replies: dict[int, Reply] = {}
    deadline = time.monotonic() + seconds
    with PollSelector() as selector:
        for place, process in enumerate(team):
            process.send(request := request_of(place))
            selector.register(process, EVENT_READ, place)
        while waiting := [place for place in range(len(team)) if place not in replies]:
            ready = [key.data for key, _ in selector.select(min(_LOOK_UP, deadline - time.monotonic()))]
            # A child of the model may hold a dead process's socket open.
            ready = ready or [place for place in waiting if not team[place].alive()]
            if not ready and time.monotonic() >= deadline:
                late = f"{noun} {waiting[0]} gave no answer in time. If it is only slow, raise --timeout."
                raise Failure(Error("timeout", late, request.phase))
            for place in ready:
                selector.unregister(team[place])
                replies[place] = _answer(team, noun, place, request)
    return [replies[place] for place in sorted(replies)]


def _answer(team: Sequence[Process], noun: str, place: int, request: Request[Reply]) -> Reply:
    try:
        return team[place].wait(request)
    except Failure as failure:
        error = failure.error
    # One that loses its peer complains at once, but it is the peer that matters.
    dead = next((other for other, process in enumerate(team) if not process.alive()), place)
    if dead != place and error.kind == "exception":
        return _answer(team, noun, dead, request)
    raise Failure(replace(error, message=f"{noun} {place}: {error.message}"))
