"""The pieces of work of `cpu/known_work.py`, on a GPU. None of them waits for it: that is left to the measuring."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch

from infermeter.devices.torch_devices import place_named

# About a GPU's clock. The events tell how long a kernel really took.
_CYCLES_PER_MS = 1.7e6


def _open_gpu(device: str) -> Any:
    """Make this GPU the current one, and return a small tensor on it, which shows that it is in use."""
    torch.cuda.set_device(place_named(device))
    return torch.zeros(1024, device="cuda")


def arithmetic(device: str, repeats: int = 1, copy: int = 0) -> Callable[[], Any]:
    """Return a call that queues `repeats` matrix products. `copy` is ignored: it only makes an identical side."""
    _open_gpu(device)
    left, right, product = torch.randn(3, 2048, 2048, device="cuda")

    def call() -> Any:
        for _ in range(repeats):
            torch.mm(left, right, out=product)
        return product[0, :8]

    return call


def _sleeping_kernel(output: Any, stream: Any, ms: float, witness: str) -> Callable[[], Any]:
    """Return a call that queues a kernel of about `ms` on the stream, and returns `output` without waiting.

    Each call appends to the file `witness` the seconds that earlier kernels took, by the device's events.
    """
    log = open(witness, "a", buffering=1)  # noqa: SIM115 - it lives as long as the worker
    queued: list[list[Any]] = []

    def call() -> Any:
        events = [torch.cuda.Event(enable_timing=True) for _ in range(2)]
        with torch.cuda.stream(stream):
            events[0].record()
            torch.cuda._sleep(int(ms * _CYCLES_PER_MS))
            events[1].record()
        while queued and queued[0][1].query():
            start, end = queued.pop(0)
            print(start.elapsed_time(end) / 1e3, file=log)
        queued.append(events)
        return output

    return call


def spin(device: str, ms: float, witness: str) -> Callable[[], Any]:
    """Return a call that keeps the current stream busy for about `ms`, and logs its true seconds to `witness`."""
    return _sleeping_kernel(_open_gpu(device), torch.cuda.current_stream(), ms, witness)


def waits(device: str, ms: float, witness: str) -> Callable[[], Any]:
    """Return a call like that of `spin` on a side stream, which a wait for the default stream or the output misses."""
    return _sleeping_kernel(_open_gpu(device), torch.cuda.Stream(), ms, witness)


def holds(device: str, mb: int) -> Callable[[], Any]:
    """Return a call that allocates `mb` megabytes on the GPU, and frees them before it returns."""
    _open_gpu(device)
    return lambda: torch.ones(mb * 10**6, dtype=torch.uint8, device="cuda")[:8].clone()
