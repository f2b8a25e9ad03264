"""Asks the Hub again when it is busy, or when a connection breaks off."""

from __future__ import annotations

import re
import time
from collections.abc import Callable
from typing import TypeVar

_Answer = TypeVar("_Answer")
_BUSY = (408, 429, 500, 502, 503, 504)
_TRIES = 5
# The Hub counts requests over five minutes.
_LONGEST_WAIT = 300.0


def status_of(error: BaseException) -> int | None:
    """The errors belong to the HTTP library, which differs between versions of the client."""
    return getattr(_response(error), "status_code", None)


def _response(error: BaseException | None) -> object:
    while error is not None and getattr(error, "response", None) is None:
        error = error.__cause__
    return getattr(error, "response", None)


def _asked_wait(error: BaseException) -> float | None:
    headers = getattr(_response(error), "headers", {})
    found = re.fullmatch(r"(\d+)", headers.get("retry-after", "")) or re.search(
        r"\bt=(\d+)", headers.get("ratelimit", "")
    )
    return min(float(found[1]), _LONGEST_WAIT) if found else None


def patiently(ask: Callable[[], _Answer], midway: bool = False) -> _Answer:
    """`midway`, the Hub has just answered, so a connection that fails is worth another try too."""
    for attempt in range(_TRIES - 1):
        try:
            return ask()
        except Exception as error:
            status = status_of(error)
            is_local = isinstance(error, ValueError) or (isinstance(error, OSError) and error.errno)
            if not (status in _BUSY or (midway and status is None and not is_local)):
                raise
            asked = _asked_wait(error)
            time.sleep(0.25 * 2**attempt if asked is None else asked)
    return ask()
