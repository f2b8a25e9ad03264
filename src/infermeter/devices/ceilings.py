"""Measures the ceilings of a roofline: the fastest of repeated matrix products and of passes over memory."""

from __future__ import annotations

import importlib.util
import json
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from infermeter.devices.cpu.clock import time_calls
from infermeter.devices.device import HOST

#: The bytes that a pass over memory touches: from what a core's own cache holds to what no cache does.
_WORKING_SET_BYTES = (1 << 18, 1 << 21, 1 << 24, 1 << 28)
_CPU_MATRIX_SIZES = (256, 512, 1024, 2048)
_ACCELERATOR_MATRIX_SIZES = (2048, 4096, 8192)
_FLOAT32_BYTES = 4
#: Each kernel is timed for this long, in batches of calls that each last about `_BATCH_SECONDS`.
_SECONDS_PER_KERNEL = 0.06
_BATCH_SECONDS = 1e-3
_MAX_BATCHES = 1000
#: A product that takes longer than this shows the ceiling already, or has no fast kernel.
_LONG_PRODUCT_SECONDS = 0.03


def ceilings(device: str, dtype: str, threads: int, precision: str | None, folder: Path) -> dict[str, Any] | None:
    """Return a device's peak FLOPs a second, its bytes a second by working set, and its smallest operator's seconds.

    They are measured once in a run, and kept in its `folder`. Return None if neither torch nor NumPy can measure them.
    """
    library = "torch" if "torch" in sys.modules else "numpy"
    if library == "numpy" and not _numpy_can_measure(device, dtype):
        return None
    file = folder / f"ceilings-{library}-{device}-{dtype}-{threads}-{precision}.json"
    if not file.exists():
        if library == "torch":
            peaks = _measure_with_torch(device, dtype, threads, precision)
        else:
            peaks = _measure_with_numpy(dtype)
        file.write_text(json.dumps({**peaks, "library": library, "dtype": dtype}))
    stored: dict[str, Any] = json.loads(file.read_text())
    return stored


def _numpy_can_measure(device: str, dtype: str) -> bool:
    """Return whether NumPy is installed, and has matrix products for this device and dtype."""
    return device == "cpu" and dtype not in ("bfloat16", "int8") and importlib.util.find_spec("numpy") is not None


def _measure_with_torch(device: str, dtype: str, threads: int, precision: str | None) -> dict[str, Any]:
    """Measure the ceilings with torch's kernels, under the case's threads and matmul precision."""
    import torch

    from infermeter.devices.torch_devices import device_at
    from infermeter.runtimes.torch import settings

    place = torch.device(device)
    sizes = _CPU_MATRIX_SIZES if place.type == "cpu" else _ACCELERATOR_MATRIX_SIZES
    with settings.threads(threads), settings.precision(precision, place), torch.no_grad():
        kernels = _Kernels(torch, partial(torch.ones, device=place), device_at(place).wait)
        return kernels.measure(getattr(torch, dtype), sizes)


def _measure_with_numpy(dtype: str) -> dict[str, Any]:
    """Measure the CPU's ceilings with NumPy's kernels."""
    import numpy

    return _Kernels(numpy, numpy.ones, HOST.wait).measure(dtype, _CPU_MATRIX_SIZES)


@dataclass(frozen=True)
class _Kernels:
    """Times the kernels of torch or NumPy, which have the same names for those that are needed here."""

    library: Any
    #: Makes an array of ones on the device, given its shape and `dtype`.
    ones: Callable[..., Any]
    #: Waits for the device.
    wait: Callable[[], Any]

    def measure(self, dtype: Any, matrix_sizes: Sequence[int]) -> dict[str, Any]:
        """Return the peak `compute`, the `bandwidth` of each working set, and the `overhead` of one operator."""
        compute = self._peak_flops(dtype, matrix_sizes)
        bandwidths = [[size, self._peak_bandwidth(size)] for size in _WORKING_SET_BYTES]
        scalar = self.ones(1, dtype=self.library.float32)
        overhead = self._fastest_seconds(partial(self.library.add, scalar, scalar))
        return {"compute": compute, "bandwidth": bandwidths, "overhead": overhead}

    def _peak_flops(self, dtype: Any, matrix_sizes: Sequence[int]) -> float:
        """Return the most FLOPs a second that a product of square matrices reaches."""
        rates = []
        for is_transposed in (False, True):  # a dtype may have a fast kernel only for the layout of a linear layer
            for size in matrix_sizes:
                left, right, product = (self.ones((size, size), dtype=dtype) for _ in range(3))
                if is_transposed:
                    right = right.T
                if dtype == self.library.int8:
                    multiply = partial(self.library._int_mm, left, right)
                else:
                    multiply = partial(self.library.matmul, left, right, out=product)
                seconds = self._fastest_seconds(multiply)
                rates.append(2 * size**3 / seconds)
                if seconds > _LONG_PRODUCT_SECONDS:
                    break
        return float(max(rates))

    def _peak_bandwidth(self, size: int) -> float:
        """Return the most bytes a second that a pass over an array of `size` bytes moves."""
        array = self.ones(size // _FLOAT32_BYTES, dtype=self.library.float32)
        bytes_by_pass = (
            (partial(self.library.negative, array, out=array), 2 * size),  # it reads and writes
            (partial(self.library.dot, array, array), size),
            (array.sum, size),
        )
        return max(bytes_moved / self._fastest_seconds(call) for call, bytes_moved in bytes_by_pass)

    def _fastest_seconds(self, call: Callable[[], Any]) -> float:
        """Return the least seconds that a call was seen to take, alone or in a batch."""
        wait = self.wait

        def run_batch(count: int) -> None:
            for _ in range(count):
                call()
            wait()

        single_seconds = min(time_calls(partial(run_batch, 1), 2, None, 1))
        batch_size = max(1, int(_BATCH_SECONDS / single_seconds))
        batch_seconds = min(time_calls(partial(run_batch, batch_size), _MAX_BATCHES, _SECONDS_PER_KERNEL, 1))
        return min(single_seconds, batch_seconds / batch_size)
