"""Sends a request to several processes at once, and waits for all their replies."""

from __future__ import annotations

import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from selectors import EVENT_READ, PollSelector

from infermeter.core.measuring.workers import Failure
from infermeter.core.processes.process import Process
from infermeter.core.spec.messages import Reply, Request
from infermeter.core.spec.record import Error

_POLL_SECONDS = 1.0


def ask_all(
    processes: Sequence[Process], noun: str, request_of: Callable[[int], Request[Reply]], seconds: float
) -> list[Reply]:
    """Send each process the request that `request_of` makes from its index, and return the replies in order.

    Whichever fails first ends the wait, as the others may be waiting for it. `noun` is what an error calls one
    process, such as "rank".
    """
    replies: dict[int, Reply] = {}
    deadline = time.monotonic() + seconds
    with PollSelector() as selector:
        for index, process in enumerate(processes):
            request = request_of(index)
            process.send(request)
            selector.register(process, EVENT_READ, index)
        while len(replies) < len(processes):
            pending = [index for index in range(len(processes)) if index not in replies]
            events = selector.select(min(_POLL_SECONDS, deadline - time.monotonic()))
            finished = [key.data for key, _ in events]
            if not finished:
                # A child of the model may hold a dead process's socket open.
                finished = [index for index in pending if not processes[index].alive()]
            if not finished:
                processes[pending[0]].check_deadline(request.phase)
            if not finished and time.monotonic() >= deadline:
                message = f"{noun} {pending[0]} gave no answer in time. If it is only slow, raise --timeout."
                raise Failure(Error("timeout", message, request.phase))
            for index in finished:
                selector.unregister(processes[index])
                replies[index] = _read_reply(processes, noun, index, request)
    return [replies[index] for index in sorted(replies)]


def _read_reply(processes: Sequence[Process], noun: str, index: int, request: Request[Reply]) -> Reply:
    """Return one process's reply, or raise a `Failure` that names the process that is to blame."""
    try:
        return processes[index].wait(request)
    except Failure as failure:
        error = failure.error
    # One that loses its peer complains at once, but it is the peer that matters.
    dead = [other for other, process in enumerate(processes) if not process.alive()]
    if error.kind == "exception" and dead and dead[0] != index:
        return _read_reply(processes, noun, dead[0], request)
    raise Failure(replace(error, message=f"{noun} {index}: {error.message}"))
