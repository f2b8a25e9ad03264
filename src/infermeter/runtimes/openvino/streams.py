"""Runs one batch as several requests side by side, each on a stream of its own."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy

from infermeter.errors import Unsupported


def split_batch(batch_size: int, streams: int) -> list[slice]:
    """Return the rows of a batch that each stream takes. A small batch may leave some streams without a slice."""
    rows_per_stream = math.ceil(batch_size / streams)
    return [slice(start, start + rows_per_stream) for start in range(0, batch_size, rows_per_stream)]


class StreamRequests:
    """One inference request for each stream, which together take one batch."""

    def __init__(self, compiled: Any, streams: int, set_inputs: Callable[[Any, dict[str, Any]], None]) -> None:
        self._requests = [compiled.create_infer_request() for _ in range(streams)]
        self._set_inputs = set_inputs

    def call_on(self, inputs: dict[str, Any]) -> Callable[[], Any]:
        """Split a batch over the requests, and return the call that runs them all. That returns the requests."""
        batch_size = len(next(iter(inputs.values())))
        row_slices = split_batch(batch_size, len(self._requests))
        requests = self._requests[: len(row_slices)]
        for request, rows in zip(requests, row_slices):
            self._set_inputs(request, {name: array[rows] for name, array in inputs.items()})

        def call() -> Any:
            for request in requests:
                request.start_async()
            for request in requests:
                request.wait()
            return requests

        return call


def join_outputs(outputs_by_request: list[list[Any]]) -> list[Any]:
    """Concatenate the requests' outputs along the batch axis, into the outputs of the whole batch."""
    if any(output.ndim == 0 for output in outputs_by_request[0]):
        raise Unsupported("An output has no batch axis, so the batch cannot be split. Leave --streams out.")
    return [numpy.concatenate(parts) for parts in zip(*outputs_by_request)]
