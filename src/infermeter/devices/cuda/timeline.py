"""Reads from torch's profiler how much of a call a GPU works, and what it stands idle for."""

from __future__ import annotations

import os
import warnings
from bisect import bisect_left, bisect_right
from collections.abc import Callable
from typing import Any, NamedTuple

import torch

from infermeter.core.spec.gpu_use import COPY_TO_GPU, COPY_TO_HOST, SYNCHRONISATION, TRANSFERS, GpuUse, Waits

#: The profiler's names for a copy between the host and a GPU begin with these words.
_COPY_NAMES = {"Memcpy HtoD": COPY_TO_GPU, "Memcpy DtoH": COPY_TO_HOST}
_MEMORY_EVENT_PREFIXES = ("Memcpy", "Memset")
#: An operator that needs a result on the host makes this call. The wait at the end of a timed call is another one.
_WAIT_EVENT = "cudaStreamSynchronize"
_WAIT_WARNING = "called a synchronizing CUDA operation"
_SECONDS_PER_MICROSECOND = 1e-6
#: The host's clock and the GPU's may disagree by this much, so that a wait seems to end before its last kernel.
_CLOCK_SKEW_MICROSECONDS = 30


class _Span(NamedTuple):
    """A stretch of time, in the profiler's microseconds."""

    start: float
    end: float


def transfer_name(event: Any) -> str | None:
    """Return the name for a profiled operator that copies a tensor to or from the GPU, and None for any other."""
    if event.name != "aten::copy_":
        return None
    for kernel in event.kernels:
        for prefix, name in _COPY_NAMES.items():
            if kernel.name.startswith(prefix):
                return name
    return None


def lines_that_wait(call: Callable[[], Any]) -> list[str]:
    """Make the call once, and return `file.py:line` for each time that an operator waits for the GPU, in order."""
    previous_mode = torch.cuda.get_sync_debug_mode()
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        torch.cuda.set_sync_debug_mode("warn")
        try:
            call()
        finally:
            torch.cuda.set_sync_debug_mode(previous_mode)
    waits = [warning for warning in caught if _WAIT_WARNING in str(warning.message)]
    return [f"{os.path.basename(warning.filename)}:{warning.lineno}" for warning in waits]


def gpu_use(events: list[Any], calls: int, lines: list[str]) -> GpuUse:
    """Return what the GPU did in one of the profiled calls. `lines` is what `lines_that_wait` gave."""
    on_gpu = [event for event in events if _is_gpu_work(event)]
    busy = _merged([_Span(event.time_range.start, event.time_range.end) for event in on_gpu])
    gaps = [_Span(earlier.end, later.start) for earlier, later in zip(busy, busy[1:])]
    kernel_count = sum(not event.name.startswith(_MEMORY_EVENT_PREFIXES) for event in on_gpu)

    waits = [event for event in events if event.name == _WAIT_EVENT and event.cpu_parent]
    waits.sort(key=lambda event: event.time_range.start)
    # The lines are matched to the waits by their order, which holds only if every call waits equally often.
    places = lines * calls if len(lines) * calls == len(waits) else [""] * len(waits)
    waits_by_kind = {}
    for kind in (SYNCHRONISATION, TRANSFERS):
        chosen = [(wait, place) for wait, place in zip(waits, places) if _kind_of(wait) == kind]
        if chosen:
            waits_by_kind[kind] = Waits(
                count=max(1, round(len(chosen) / calls)),
                sources=list(dict.fromkeys(_source_of(wait, place) for wait, place in chosen)),
                idle_share=_share_of_gaps(gaps, [wait.time_range.end for wait, _ in chosen]),
            )
    return GpuUse(round(kernel_count / calls), _length(busy) * _SECONDS_PER_MICROSECOND / calls, waits_by_kind)


def _is_gpu_work(event: Any) -> bool:
    """Return whether a profiler event is a kernel or a copy, and not a label that spans several of them."""
    return event.device_type == torch.autograd.DeviceType.CUDA and not event.is_user_annotation


def _merged(spans: list[_Span]) -> list[_Span]:
    """Return the spans in order, with those that overlap joined. Kernels on different streams run at the same time."""
    merged: list[_Span] = []
    for span in sorted(spans):
        if merged and span.start <= merged[-1].end:
            merged[-1] = _Span(merged[-1].start, max(merged[-1].end, span.end))
        else:
            merged.append(span)
    return merged


def _length(spans: list[_Span]) -> float:
    """Return the microseconds of all these spans together."""
    return sum(span.end - span.start for span in spans)


def _share_of_gaps(gaps: list[_Span], wait_ends: list[float]) -> float:
    """Return the share of the GPU's idle time that is in the gaps in which any of these waits ends."""
    # A generation has a hundred thousand gaps, so the ends within each are found by bisection.
    ends = sorted(wait_ends)
    holding = [
        gap for gap in gaps if bisect_left(ends, gap.start - _CLOCK_SKEW_MICROSECONDS) < bisect_right(ends, gap.end)
    ]
    return _length(holding) / _length(gaps) if holding else 0.0


def _kind_of(wait: Any) -> str:
    """Return whether a wait is part of a tensor's transfer, or is for a single value or a size."""
    is_transfer = transfer_name(wait.cpu_parent) is not None
    return TRANSFERS if is_transfer else SYNCHRONISATION


def _source_of(wait: Any, place: str) -> str:
    """Return the operator that the model called and that led to a wait, with its line if that is known."""
    operator = wait.cpu_parent
    while operator.cpu_parent and operator.cpu_parent.name.startswith("aten::"):
        operator = operator.cpu_parent
    name = str(operator.name).removeprefix("aten::")
    return f"{name} at {place}" if place else name
