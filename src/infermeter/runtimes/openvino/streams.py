"""One batch as several requests that run side by side, each on a stream of its own."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy

from infermeter.errors import Unsupported


def parts_of(batch: int, streams: int) -> list[slice]:
    size = -(-batch // streams)
    return [slice(start, start + size) for start in range(0, batch, size)]


def split_calls(
    compiled: Any, streams: int, fill: Callable[[Any, dict[str, Any]], None]
) -> Callable[[dict[str, Any]], Callable[[], Any]]:
    """What puts inputs into its own requests, and gives the call on them. That returns the requests."""
    requests = [compiled.create_infer_request() for _ in range(streams)]

    def call_on(inputs: dict[str, Any]) -> Callable[[], Any]:
        parts = parts_of(len(next(iter(inputs.values()))), streams)
        used = requests[: len(parts)]
        for request, part in zip(used, parts):
            fill(request, {name: each[part] for name, each in inputs.items()})

        def call() -> Any:
            for request in used:
                request.start_async()
            for request in used:
                request.wait()
            return used

        return call

    return call_on


def joined(outputs: list[list[Any]]) -> list[Any]:
    """Of each request's outputs."""
    if any(not each.ndim for each in outputs[0]):
        raise Unsupported("An output has no batch axis, so the batch cannot be split. Leave --streams out.")
    return [numpy.concatenate(parts) for parts in zip(*outputs)]
