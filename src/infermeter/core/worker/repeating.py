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

# A copy for each call would cost more than it is worth, in time and in memory.
_LARGEST_COPY = 64 << 20
_CHEAPER, _FAR_CHEAPER = 10, 100
_LEAST_SECONDS = 1e-4
_QUICK = 1e-3
_TRIALS = 3


def _pickled(inputs: Inputs) -> bytes | None:
    if sum(getattr(value, "nbytes", 0) for _, value in leaves(inputs) if is_tensor(value)) <= _LARGEST_COPY:
        with suppress(Exception):  # inputs may be anything
            return data if len(data := pickle.dumps(inputs, pickle.HIGHEST_PROTOCOL)) <= _LARGEST_COPY else None
    return None


class Snapshot:
    """The inputs before any call. They lie in a nameless file of our own, so as not to count as memory."""

    def __init__(self, inputs: Inputs) -> None:
        self._inputs, data = inputs, _pickled(inputs)
        self._digest = self._digest_of(data)
        self._file = tempfile.TemporaryFile()  # noqa: SIM115
        self._file.write(data or b"")

    def _digest_of(self, data: bytes | None) -> str | None:
        if data:
            return str(hash(data))
        with suppress(Exception):  # an array whose bytes cannot be read must not cost the measurement
            return digest([value for _, value in leaves(self._inputs) if is_tensor(value)])
        return None

    def has_changed(self) -> bool:
        return self._digest_of(_pickled(self._inputs)) != self._digest

    def close(self) -> None:
        self._file.close()

    def can_copy(self) -> bool:
        with suppress(Exception):
            return bool(self.copy())
        return False

    def copy(self) -> Inputs:
        self._file.seek(0)
        inputs: Inputs = pickle.load(self._file)
        return inputs


def _varied(value: Any, step: int, scalars: bool) -> Any:
    """Another value of the same kind and shape, which a model can surely take too."""
    if type(value) in (list, tuple):
        return type(value)(_varied(each, step, scalars) for each in value)
    if type(value) is dict:
        return {key: _varied(each, step, scalars) for key, each in value.items()}
    if is_tensor(value):
        return value + step / 64 if "float" in str(value.dtype) else value // (step + 1) + value * 0
    if scalars and type(value) in (int, float):
        return value + step
    if type(value) is bytes:
        return value + b" " * step
    return value + " " * step if type(value) is str else value


def _timed(call: Callable[[], Any]) -> tuple[float, Any]:
    start = time.perf_counter()
    result = call()
    return time.perf_counter() - start, result


def cheap_repeat(
    call: Callable[[], Any], call_on: Callable[[Inputs], Callable[[], Any]], inputs: Inputs, first: float, usual: float
) -> str | None:
    """A first call is slow for many reasons, so the proof is that new inputs are slow too, and then quick again."""
    was_slow = first >= max(_LEAST_SECONDS, _CHEAPER * usual)
    # A factory may have filled the cache itself. The only sign is then a quick call that returns the same object.
    is_same = (was_slow or usual < _QUICK) and (result := call()) is not None and result is call()
    if not (was_slow or is_same):
        return None
    remedy = "Turn the cache off, or give varied inputs with --data."
    if not any(is_tensor(value) or type(value) in (str, bytes, int, float) for _, value in leaves(inputs)):
        if not (is_same and first > max(10 * _LEAST_SECONDS, _FAR_CHEAPER * usual)):
            return None
        return (
            f"The first call took {quantity(first, 's', 2)}, and later ones return the very same object in "
            f"{quantity(usual, 's', 2)}. If that is a cached answer, the times are those of the cache. Turn it off."
        )
    new = []
    with suppress(Exception):  # it refused the varied inputs
        for step in range(1, _TRIALS + 1):
            # A number may be a size to compile for, so it is varied only where the answer is plainly kept.
            other = call_on(_varied(inputs, step, scalars=is_same))
            new.append(_timed(other)[0])
            if new[-1] < max(_LEAST_SECONDS, _CHEAPER * usual, _CHEAPER * _timed(other)[0]):
                return None
        return (
            f"A call takes {quantity(min(new), 's', 2)} on a new input, and {quantity(usual, 's', 2)} on one that it "
            f"has seen, so the times are those of a cache. {remedy}"
        )
    return None
