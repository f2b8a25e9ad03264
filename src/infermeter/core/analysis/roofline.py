"""The roofline model: what bounds a piece of work, and how near it runs to the machine's ceiling."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from infermeter.core.spec.record import Metric

#: Work that reaches a smaller share of its ceiling than this is held back by something else.
_MIN_CEILING_SHARE = 0.1
#: The machine may have been slow when the ceilings were measured, but work cannot exceed them by more than this.
MAX_CEILING_SHARE = 1.5
#: With its Python and its allocation, a call that does next to nothing takes up to this many of the smallest operator.
_MAX_OVERHEAD_FACTOR = 30
#: A working set that no cache holds, so that a cold case is compared with the bandwidth of main memory.
_COLD_WORKING_SET_BYTES = 2**62


@dataclass(frozen=True)
class Work:
    """The arithmetic and the memory traffic of one call."""

    flops: int | None
    #: For each stream of bytes, how many there are, and the size of the working set that they come from.
    streams: list[tuple[int, int]]
    operators: int = 1
    #: Why a part of the work could not be counted.
    doubt: str | None = None


def why_flops_are_unknown(kernel: str | None) -> str | None:
    """Return words which say that this kernel's FLOPs cannot be counted, or None if there is no such kernel."""
    return f"the FLOPs of its {kernel} cannot be counted" if kernel else None


def against_ceilings(
    work: Work, seconds: float, ceilings: dict[str, Any] | None
) -> tuple[dict[str, Metric], str | None]:
    """Return the work's rates and its share of the nearer ceiling as metrics, with what bounds it.

    The bound is `compute`, `memory`, `overhead` or `slow kernel`, or None if it is not known.
    """
    bytes_moved = sum(count for count, _ in work.streams)
    rates = _rate_metrics(work.flops, bytes_moved, seconds)

    def without_bound(reason: str) -> tuple[dict[str, Metric], None]:
        return {**rates, "ceiling_share": Metric(None, "", reason)}, None

    if not ceilings:
        return without_bound("ceilings need torch, or NumPy on the CPU")
    if work.doubt or not (work.flops or bytes_moved):
        return without_bound(work.doubt or "its work is not known")
    min_seconds = least_seconds(work, ceilings)
    nearer_ceiling = max(min_seconds, key=lambda name: min_seconds[name])
    share = min_seconds[nearer_ceiling] / seconds
    if share > MAX_CEILING_SHARE:
        return without_bound(
            "it ran well above the measured ceiling, so it has a faster kernel or less work than was counted"
        )

    dispatch_seconds = work.operators * ceilings["overhead"]
    if dispatch_seconds > min_seconds[nearer_ceiling] and dispatch_seconds * _MAX_OVERHEAD_FACTOR > seconds:
        bound = "overhead"
    elif share < _MIN_CEILING_SHARE:
        bound = "slow kernel"
    else:
        bound = nearer_ceiling
    return {**rates, "ceiling_share": Metric(share, "", source=nearer_ceiling)}, bound


def least_seconds(work: Work, ceilings: dict[str, Any]) -> dict[str, float]:
    """Return the seconds that the work needs at the machine's peak rates: for its `compute`, and for its `memory`."""
    return {
        "compute": (work.flops or 0) / ceilings["compute"],
        "memory": sum(count / _bandwidth_ceiling(ceilings, working_set) for count, working_set in work.streams),
    }


def kernel_work(flops: int | None, bytes_moved: int, has_cold_caches: bool, doubt: str | None = None) -> Work:
    """Return the work of one kernel, which reads its bytes from main memory if the caches were emptied before it."""
    working_set = _COLD_WORKING_SET_BYTES if has_cold_caches else bytes_moved
    return Work(flops, [(bytes_moved, working_set)], doubt=doubt)


def _rate_metrics(flops: int | None, bytes_moved: int, seconds: float) -> dict[str, Metric]:
    """Return the FLOPs and the bytes a second as metrics, each with a reason where it has no value."""
    if flops:
        flop_rate = Metric(flops / seconds, "FLOP/s")
    elif flops is None:
        flop_rate = Metric(None, "FLOP/s", "the FLOPs are not known")
    else:
        flop_rate = Metric(None, "FLOP/s", "it has no matrix product or convolution")
    bandwidth = Metric(bytes_moved / seconds, "B/s") if bytes_moved else Metric(None, "B/s", "the bytes are not known")
    return {"flop_rate": flop_rate, "bandwidth": bandwidth}


def _bandwidth_ceiling(ceilings: dict[str, Any], working_set: int) -> float:
    """Return the most bytes a second that a working set of this size can be read at.

    It is the best that was measured at the next smaller size or any larger one, so it errs towards being too high.
    """
    rates_by_size = ceilings["bandwidth"]
    start = max((index for index, (size, _) in enumerate(rates_by_size) if size <= working_set), default=0)
    return float(max(rate for _, rate in rates_by_size[start:]))
