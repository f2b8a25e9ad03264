"""Asks the Hub again when it is busy, or when a connection breaks off."""

from __future__ import annotations

import re
import time
from collections.abc import Callable
from typing import TypeVar

_Answer = TypeVar("_Answer")
_BUSY_STATUSES = (408, 429, 500, 502, 503, 504)
_MAX_ATTEMPTS = 5
_FIRST_BACKOFF_SECONDS = 0.25
#: The Hub counts requests over five minutes, so a longer wait gains nothing.
_MAX_WAIT_SECONDS = 300.0


def with_retries(request: Callable[[], _Answer], retry_connection_errors: bool = False) -> _Answer:
    """Make a request to the Hub, and repeat it after a growing pause while the Hub is busy.

    Set `retry_connection_errors` if the Hub has just answered, so that a failed connection is worth another try too.
    """
    for attempt in range(_MAX_ATTEMPTS - 1):
        try:
            return request()
        except Exception as error:
            is_busy = http_status(error) in _BUSY_STATUSES
            if not is_busy and not (retry_connection_errors and _is_connection_error(error)):
                raise
            wait_seconds = _requested_wait_seconds(error)
            if wait_seconds is None:
                wait_seconds = _FIRST_BACKOFF_SECONDS * 2**attempt
            time.sleep(wait_seconds)
    return request()


def http_status(error: BaseException) -> int | None:
    """Return the HTTP status behind an error of the Hub client, or None if no response came."""
    return getattr(_http_response(error), "status_code", None)


def _http_response(error: BaseException | None) -> object:
    """Return the HTTP response that an error or one of its causes carries, or None.

    It is found by attribute, because the errors belong to the HTTP library, which differs between client versions.
    """
    while error is not None and getattr(error, "response", None) is None:
        error = error.__cause__
    return getattr(error, "response", None)


def _is_connection_error(error: Exception) -> bool:
    """Return whether an error has neither an HTTP status nor a local cause, such as a bad value or a full disk."""
    is_local = isinstance(error, ValueError) or (isinstance(error, OSError) and bool(error.errno))
    return http_status(error) is None and not is_local


def _requested_wait_seconds(error: BaseException) -> float | None:
    """Return how long the Hub's response asks a client to wait, up to a limit, or None if it does not say."""
    headers = getattr(_http_response(error), "headers", {})
    match = re.fullmatch(r"(\d+)", headers.get("retry-after", ""))
    if match is None:
        match = re.search(r"\bt=(\d+)", headers.get("ratelimit", ""))
    if match is None:
        return None
    return min(float(match[1]), _MAX_WAIT_SECONDS)
