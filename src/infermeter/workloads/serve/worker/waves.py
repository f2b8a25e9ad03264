"""Puts a server under load: a closed wave has a fixed number of streams, and an open one arrivals that do not wait."""

from __future__ import annotations

import asyncio
import gc
import itertools
import math
import os
from collections import deque
from collections.abc import Callable, Coroutine, Sequence
from dataclasses import dataclass
from time import perf_counter
from typing import Any

from infermeter.workloads.serve.worker.requests import Request
from infermeter.workloads.serve.worker.streams import Stream

#: The event loop's timers are good to a millisecond, so this last stretch of a wait is spun.
_SPIN_SECONDS = 0.0015
#: A connection is opened this long before its request is due, and so is no part of the request's time.
_CONNECT_LEAD_SECONDS = 0.1


@dataclass(frozen=True)
class Target:
    """Where requests go, and how long they may wait."""

    host: str
    port: int
    #: An `ssl.SSLContext` for https, and else None.
    tls: Any
    #: The seconds without a byte after which a request is given up.
    idle_timeout: float


@dataclass(frozen=True)
class Exchange:
    """One request with its unparsed response. Its times are readings of `perf_counter`."""

    #: When the request should have left. Its latency counts from here.
    due: float
    #: When it did leave.
    sent: float
    stream: Stream
    request: bytes

    @property
    def answered(self) -> float:
        """When the last byte of the response came, or when the request was sent if none did."""
        return _last_activity(self.sent, self.stream)

    @property
    def ended(self) -> float:
        """When the server could be asked again: after its answer, and after any wait that it asked for."""
        return self.answered + (self.stream.retry_after or 0.0)


def closed_wave(
    target: Target, make_request: Callable[[], bytes], streams: int, max_requests: int, seconds: float | None
) -> list[Exchange]:
    """Keep `streams` requests in flight, and return the exchanges in the order that they were due.

    Each stream asks once. It asks again as soon as it has its answer and `Retry-After` allows, unless that would
    end after `seconds` or go over `max_requests` in all. A stream sends a conversation turn by turn, and the wave
    goes on until each stream's first conversation is over, so that even a short wave has later turns.
    """
    return _run_wave(_keep_streams_busy(target, make_request, streams, max_requests, seconds))


def open_wave(
    target: Target, make_request: Callable[[], bytes], offsets: Sequence[float], max_streams: int | None
) -> list[Exchange]:
    """Make a request due at each offset in seconds, however far behind the server is, and return the exchanges."""
    requests = [make_request() for _ in offsets]
    return _run_wave(_send_on_schedule(target, requests, offsets, max_streams))


def _run_wave(wave: Coroutine[Any, Any, list[Exchange]]) -> list[Exchange]:
    """Run a wave in an event loop of its own, and return its exchanges in the order that they were due."""
    gc.disable()  # a collection would hold up the stamps
    try:
        return sorted(asyncio.run(wave), key=lambda exchange: exchange.due)
    finally:
        gc.enable()


async def _keep_streams_busy(
    target: Target, make_request: Callable[[], bytes], streams: int, max_requests: int, seconds: float | None
) -> list[Exchange]:
    """Run the streams of a closed wave side by side, and return the exchanges in the order that they ended."""
    deadline = perf_counter() + (math.inf if seconds is None else seconds)
    request_numbers = itertools.count(streams)
    exchanges: list[Exchange] = []

    open_first_conversations = 0

    async def keep_asking(request: bytes) -> None:
        """Send one request after another, until the wave has no room for one as long as the last."""
        nonlocal open_first_conversations
        is_in_first_conversation = _next_turn(request) is not None
        open_first_conversations += is_in_first_conversation
        while True:
            exchange = await _send_request(target, request, due=None)
            exchanges.append(exchange)
            pause = exchange.stream.retry_after or 0.0
            must_give_up = pause > target.idle_timeout
            if is_in_first_conversation and (must_give_up or not _next_turn(request)):
                is_in_first_conversation = False
                open_first_conversations -= 1
            if must_give_up:
                return
            if pause:
                await asyncio.sleep(pause)
            next_would_end = perf_counter() + exchange.answered - exchange.sent
            is_over = next_would_end > deadline or next(request_numbers) >= max_requests
            if is_over and not open_first_conversations:
                return
            request = _next_turn(request) or make_request()

    await asyncio.gather(*[keep_asking(make_request()) for _ in range(streams)])
    return exchanges


async def _send_on_schedule(
    target: Target, requests: list[bytes], offsets: Sequence[float], max_streams: int | None
) -> list[Exchange]:
    """Send each request of an open wave at its offset, or as soon after it as one of `max_streams` is free."""
    began = perf_counter() + _CONNECT_LEAD_SECONDS
    free_streams = asyncio.Semaphore(max_streams or len(requests))

    new_conversations = iter(requests)
    later_turns: deque[bytes] = deque()

    async def send_when_due(due: float) -> Exchange:
        """Send the next turn of a conversation that has had its answer, or else begin a new one."""
        await asyncio.sleep(due - _CONNECT_LEAD_SECONDS - perf_counter())
        async with free_streams:
            request = later_turns.popleft() if later_turns else next(new_conversations)
            exchange = await _send_request(target, request, due)
        if next_turn := _next_turn(request):
            later_turns.append(next_turn)
        return exchange

    sends = (send_when_due(began + offset) for offset in offsets)
    return list(await asyncio.gather(*sends))


def _next_turn(request: bytes) -> bytes | None:
    """Return the request that follows this one in its conversation, if any does."""
    return request.next_turn if isinstance(request, Request) else None


async def _send_request(target: Target, request: bytes, due: float | None) -> Exchange:
    """Open a connection, send one request when it is due, and record the response until it ends or stalls.

    Without `due`, the request is due as soon as its connection is open.
    """
    stream = Stream()
    began = perf_counter()
    opening = asyncio.get_running_loop().create_connection(lambda: stream, target.host, target.port, ssl=target.tls)
    try:
        transport, _ = await asyncio.wait_for(opening, target.idle_timeout)
    except (OSError, asyncio.TimeoutError) as error:
        stream.abandon_reason = f"no connection: {_describe_connection_error(error)}"
        return Exchange(due or began, began, stream, request)
    if due:
        await _sleep_until(due)
    sent = perf_counter()
    transport.write(request)
    while not stream.ended.done():
        seconds_left = _last_activity(sent, stream) + target.idle_timeout - perf_counter()
        if seconds_left <= 0:
            stream.abandon_reason = f"nothing came for {target.idle_timeout:g} s"
            break
        await asyncio.wait([stream.ended], timeout=seconds_left)
    transport.abort()
    return Exchange(due or sent, sent, stream, request)


def _last_activity(sent: float, stream: Stream) -> float:
    """Return when the latest piece of a response came, or when its request was sent if none has come since."""
    return max([sent, *stream.stamps[-1:]])


def _describe_connection_error(error: Exception) -> str:
    """Return why a connection could not be opened, in the system's words where it has some."""
    code = getattr(error, "errno", None)
    if code and code > 1:  # lower codes are TLS's or the resolver's own, and no system error
        return os.strerror(code)
    return str(error) or "timed out"


async def _sleep_until(moment: float) -> None:
    """Wait until this reading of `perf_counter`, more exactly than the event loop's timers can."""
    sleep_seconds = moment - perf_counter() - _SPIN_SECONDS
    if sleep_seconds > 0:
        await asyncio.sleep(sleep_seconds)
    while perf_counter() < moment:
        await asyncio.sleep(0)
