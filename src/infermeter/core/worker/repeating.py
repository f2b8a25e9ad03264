"""Calling again on the same inputs is fair only if a call neither changes them nor remembers its answer."""

from __future__ import annotations

import pickle
import tempfile
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from infermeter.core.exchange.tensors import digest, is_tensor, leaves
from infermeter.core.text.digits import quantity
from infermeter.sources.program import Inputs

#: Larger inputs are not copied for each call, as that would cost more than it is worth in time and in memory.
_MAX_COPY_BYTES = 64 << 20
#: A cached answer is at least this many times as quick as a computed one, which takes at least these seconds.
_CACHE_SPEEDUP = 10
_MIN_COMPUTING_SECONDS = 1e-4
#: Where the inputs cannot be varied, only a first call this much slower, and this long, suggests a cache.
_UNPROVEN_CACHE_SPEEDUP = 100
_UNPROVEN_MIN_COMPUTING_SECONDS = 1e-3
#: A call this quick may be served by a cache that was filled before the first call.
_QUICK_CALL_SECONDS = 1e-3
_TRIALS = 3


def _pickle_if_small(inputs: Inputs) -> bytes | None:
    """Return the inputs as a pickle, or None if they are too large to copy for each call or cannot be pickled."""
    array_bytes = sum(getattr(value, "nbytes", 0) for _, value in leaves(inputs) if is_tensor(value))
    if array_bytes > _MAX_COPY_BYTES:
        return None
    try:
        data = pickle.dumps(inputs, pickle.HIGHEST_PROTOCOL)
    except Exception:  # inputs may be anything
        return None
    return data if len(data) <= _MAX_COPY_BYTES else None


class Snapshot:
    """The inputs before any call. They lie in a nameless file of our own, so as not to count as memory."""

    def __init__(self, inputs: Inputs) -> None:
        self._inputs = inputs
        pickled = _pickle_if_small(inputs)
        self._digest = self._digest_of(pickled)
        self._file = tempfile.TemporaryFile()  # noqa: SIM115
        self._file.write(pickled or b"")

    def _digest_of(self, pickled: bytes | None) -> str | None:
        """Return a hash of the inputs' pickle, or without one, of their arrays. It is None if those cannot be read."""
        if pickled:
            return str(hash(pickled))
        with suppress(Exception):  # an array whose bytes cannot be read must not cost the measurement
            return digest([value for _, value in leaves(self._inputs) if is_tensor(value)])
        return None

    def has_changed(self) -> bool:
        """Return whether the inputs now differ from what they were when the snapshot was taken."""
        return self._digest_of(_pickle_if_small(self._inputs)) != self._digest

    def close(self) -> None:
        """Delete the saved inputs."""
        self._file.close()

    def can_copy(self) -> bool:
        """Return whether the inputs were saved, and can be read back."""
        with suppress(Exception):
            return bool(self.copy())
        return False

    def copy(self) -> Inputs:
        """Return a new copy of the inputs as they were when the snapshot was taken."""
        self._file.seek(0)
        inputs: Inputs = pickle.load(self._file)
        return inputs


def detect_answer_cache(
    call: Callable[[], Any],
    call_on: Callable[[Inputs], Callable[[], Any]],
    inputs: Inputs,
    first_seconds: float,
    usual_seconds: float,
) -> str | None:
    """Return a finding's message if repeated calls are served from a cache, or else None.

    A first call is slow for many reasons, so the proof is that new inputs are slow too, and then quick again.
    """
    first_was_slow = first_seconds >= max(_MIN_COMPUTING_SECONDS, _CACHE_SPEEDUP * usual_seconds)
    # A factory may have filled the cache itself. The only sign is then a quick call that returns the same object.
    repeats_object = (first_was_slow or usual_seconds < _QUICK_CALL_SECONDS) and _returns_same_object(call)
    if not (first_was_slow or repeats_object):
        return None
    usual = quantity(usual_seconds, "s", 2)
    if not _can_vary(inputs):
        min_first_seconds = max(_UNPROVEN_MIN_COMPUTING_SECONDS, _UNPROVEN_CACHE_SPEEDUP * usual_seconds)
        if not (repeats_object and first_seconds > min_first_seconds):
            return None
        return (
            f"The first call took {quantity(first_seconds, 's', 2)}, and later ones return the very same object in "
            f"{usual}. If that is a cached answer, the times are those of the cache. Turn it off."
        )
    # A number may be a size to compile for, so it is varied only where the answer is plainly kept.
    uncached_seconds = _uncached_seconds(call_on, inputs, usual_seconds, vary_numbers=repeats_object)
    if uncached_seconds is None:
        return None
    return (
        f"A call takes {quantity(uncached_seconds, 's', 2)} on a new input, and {usual} on one that it "
        "has seen, so the times are those of a cache. Turn the cache off, or give varied inputs with --data."
    )


def _returns_same_object(call: Callable[[], Any]) -> bool:
    """Return whether two calls give the very same object, other than None."""
    result = call()
    return result is not None and result is call()


def _can_vary(inputs: Inputs) -> bool:
    """Return whether the inputs hold an array, a text or a number."""
    return any(is_tensor(value) or type(value) in (str, bytes, int, float) for _, value in leaves(inputs))


def _uncached_seconds(
    call_on: Callable[[Inputs], Callable[[], Any]], inputs: Inputs, usual_seconds: float, vary_numbers: bool
) -> float | None:
    """Return the least seconds of a call on a new input, if each of several is slow at first and quick when repeated.

    Return None if any is not, or if the callable refuses them.
    """
    first_seconds = []
    with suppress(Exception):
        for step in range(1, _TRIALS + 1):
            call = call_on(_varied(inputs, step, vary_numbers))
            seconds = _seconds_of(call)
            repeated_seconds = _seconds_of(call)
            if seconds < max(_MIN_COMPUTING_SECONDS, _CACHE_SPEEDUP * usual_seconds, _CACHE_SPEEDUP * repeated_seconds):
                return None
            first_seconds.append(seconds)
        return min(first_seconds)
    return None


def _varied(value: Any, step: int, vary_numbers: bool) -> Any:
    """Return another value of the same kind and shape, which a model can surely take too. Each step gives a new one."""
    if type(value) in (list, tuple):
        return type(value)(_varied(item, step, vary_numbers) for item in value)
    if type(value) is dict:
        return {key: _varied(item, step, vary_numbers) for key, item in value.items()}
    if is_tensor(value):
        if "float" in str(value.dtype):
            return value + step / 64
        return value // (step + 1) + value * 0
    if vary_numbers and type(value) in (int, float):
        return value + step
    if type(value) is bytes:
        return value + b" " * step
    if type(value) is str:
        return value + " " * step
    return value


def _seconds_of(call: Callable[[], Any]) -> float:
    """Return the seconds of one call, without those of freeing its result."""
    start = time.perf_counter()
    _result = call()
    return time.perf_counter() - start
