"""Putting a server under load: a fixed number of streams, or arrivals that do not wait for it."""

from __future__ import annotations

import asyncio
import gc
import itertools
import math
import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from time import perf_counter
from typing import Any

from infermeter.workloads.serve.worker.streams import Stream

# The event loop's timers are good to a millisecond, so the last stretch of a wait is spun.
_SPIN = 0.0015
# A connection is opened this long before its request is due, and so is no part of the request's time.
_LEAD = 0.1


@dataclass(frozen=True)
class Target:
    host: str
    port: int
    #: An `ssl.SSLContext`, for https.
    tls: Any
    #: Seconds without a byte, after which a request is given up.
    patience: float


@dataclass(frozen=True)
class Exchange:
    due: float
    sent: float
    stream: Stream
    request: bytes

    @property
    def answered(self) -> float:
        return max([self.sent, *self.stream.stamps[-1:]])

    @property
    def ended(self) -> float:
        """With the wait that a refusal asked for."""
        return self.answered + (self.stream.retry_after or 0.0)


async def _until(moment: float) -> None:
    if (left := moment - perf_counter() - _SPIN) > 0:
        await asyncio.sleep(left)
    while perf_counter() < moment:
        await asyncio.sleep(0)


async def _exchange(target: Target, request: bytes, due: float | None) -> Exchange:
    """Without `due`, a request is due as soon as its connection is open."""
    stream, began = Stream(), perf_counter()
    opening = asyncio.get_running_loop().create_connection(lambda: stream, target.host, target.port, ssl=target.tls)
    try:
        transport, _ = await asyncio.wait_for(opening, target.patience)
    except (OSError, asyncio.TimeoutError) as error:
        code = getattr(error, "errno", None)
        stream.abandoned = f"no connection: {os.strerror(code) if code and code > 1 else str(error) or 'timed out'}"
        return Exchange(due or began, began, stream, request)
    if due:
        await _until(due)
    sent = perf_counter()
    transport.write(request)
    while not stream.ended.done():
        left = max([sent, *stream.stamps[-1:]]) + target.patience - perf_counter()
        if left <= 0:
            stream.abandoned = f"nothing came for {target.patience:g} s"
            break
        await asyncio.wait([stream.ended], timeout=left)
    transport.abort()
    return Exchange(due or sent, sent, stream, request)


async def _closed(
    target: Target, make: Callable[[], bytes], streams: int, most: int, seconds: float | None
) -> list[Exchange]:
    end, numbers = perf_counter() + (math.inf if seconds is None else seconds), itertools.count(streams)
    done: list[Exchange] = []

    async def keep_asking(request: bytes) -> None:
        while True:
            done.append(last := await _exchange(target, request, None))
            if pause := last.stream.retry_after:
                if pause > target.patience:
                    return
                await asyncio.sleep(pause)
            if perf_counter() + last.answered - last.sent > end or next(numbers) >= most:
                return
            request = make()

    await asyncio.gather(*[keep_asking(make()) for _ in range(streams)])
    return done


async def _open(target: Target, requests: list[bytes], offsets: Sequence[float], streams: int | None) -> list[Exchange]:
    began, slots = perf_counter() + _LEAD, asyncio.Semaphore(streams or len(requests))

    async def ask(request: bytes, due: float) -> Exchange:
        await asyncio.sleep(due - _LEAD - perf_counter())
        async with slots:
            return await _exchange(target, request, due)

    return list(await asyncio.gather(*(ask(request, began + at) for request, at in zip(requests, offsets))))


def _run(wave: Any) -> list[Exchange]:
    gc.disable()  # a collection would hold up the stamps
    try:
        return sorted(asyncio.run(wave), key=lambda exchange: exchange.due)
    finally:
        gc.enable()


def closed_wave(
    target: Target, make: Callable[[], bytes], streams: int, most: int, seconds: float | None
) -> list[Exchange]:
    """Each stream asks again as soon as it has its answer and `Retry-After` allows, unless that would end too late."""
    return _run(_closed(target, make, streams, most, seconds))


def open_wave(
    target: Target, make: Callable[[], bytes], offsets: Sequence[float], streams: int | None
) -> list[Exchange]:
    """A request is due at each offset, however far behind the server is."""
    return _run(_open(target, [make() for _ in offsets], offsets, streams))
