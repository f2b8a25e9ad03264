"""The most that this machine was seen to do: the fastest of repeated matrix products and passes over memory."""

from __future__ import annotations

import importlib.util
import json
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from infermeter.devices.cpu.clock import time_calls

# Bytes that a pass touches: from what a core's own cache holds to what no cache does.
_WORKING_SETS = (1 << 18, 1 << 21, 1 << 24, 1 << 28)
_SIDES = {"cpu": (256, 512, 1024, 2048), "cuda": (2048, 4096, 8192)}
_SECONDS = 0.06
# A product that takes longer than this shows the ceiling already, or has no fast kernel.
_LONG_PRODUCT = 0.03


def ceilings(device: str, dtype: str, threads: int, precision: str | None, folder: Path) -> dict[str, Any] | None:
    """FLOPs a second, bytes a second by working set, and the seconds of the smallest operator.

    They are measured once in a run, and kept in its `folder`. None where there is neither torch nor NumPy.
    """
    library = "torch" if "torch" in sys.modules else "numpy"
    if library == "numpy" and (
        device != "cpu" or dtype in ("bfloat16", "int8") or not importlib.util.find_spec("numpy")
    ):
        return None
    file = folder / f"ceilings-{library}-{device}-{dtype}-{threads}-{precision}.json"
    if not file.exists():
        measure = _with_torch if library == "torch" else _with_numpy
        file.write_text(json.dumps({**measure(device, dtype, threads, precision), "library": library, "dtype": dtype}))
    found: dict[str, Any] = json.loads(file.read_text())
    return found


def _best(call: Callable[[], Any], wait: Callable[[], Any]) -> float:
    def repeated(count: int) -> None:
        for _ in range(count):
            call()
        wait()

    once = min(time_calls(partial(repeated, 1), 2, None, 1))
    count = max(1, int(1e-3 / once))
    return min(once, min(time_calls(partial(repeated, count), 1000, _SECONDS, 1)) / count)


def _measure(library: Any, ones: Callable[..., Any], dtype: Any, kind: str, wait: Callable[[], Any]) -> dict[str, Any]:
    rates = []
    for as_in_linear in (False, True):  # a type may have a fast kernel for one layout only
        for side in _SIDES.get(kind, _SIDES["cuda"]):
            left, right, product = (ones((side, side), dtype=dtype) for _ in range(3))
            operands = left, right.T if as_in_linear else right
            is_integer = dtype == library.int8
            seconds = _best(
                partial(library._int_mm, *operands) if is_integer else partial(library.matmul, *operands, out=product),
                wait,
            )
            rates.append(2 * side**3 / seconds)
            if seconds > _LONG_PRODUCT:
                break
    bandwidths = []
    for size in _WORKING_SETS:
        block = ones(size // 4, dtype=library.float32)
        passes = (
            (partial(library.negative, block, out=block), 2),
            (partial(library.dot, block, block), 1),
            (block.sum, 1),
        )
        bandwidths.append([size, max(size * trips / _best(call, wait) for call, trips in passes)])
    small = ones(1, dtype=library.float32)
    return {"compute": max(rates), "bandwidth": bandwidths, "overhead": _best(partial(library.add, small, small), wait)}


def _with_torch(device: str, dtype: str, threads: int, precision: str | None) -> dict[str, Any]:
    import torch

    from infermeter.devices.torch_devices import device_at
    from infermeter.runtimes.torch import running as eager

    place = torch.device(device)
    with eager.threads(threads), eager.precision(precision, place), torch.no_grad():
        ones = partial(torch.ones, device=place)
        return _measure(torch, ones, getattr(torch, dtype), place.type, device_at(place).wait)


def _with_numpy(device: str, dtype: str, threads: int, precision: str | None) -> dict[str, Any]:
    import numpy

    return _measure(numpy, numpy.ones, dtype, device, tuple)
