"""What bounds a piece of work, and how near it runs to the machine's ceiling."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from infermeter.core.spec.record import Metric

# Work that the ceilings explain less of than this is held back by something else.
_LEAST_EXPLAINED = 0.1
# With its Python and its allocation, a call that does next to nothing takes up to this many of the smallest operator.
_CALLS_OF_OVERHEAD = 30
# The machine may have been slow when the ceilings were measured, but not by more than this.
_MOST_BELIEVED = 1.5


@dataclass(frozen=True)
class Work:
    flops: int | None
    #: For each stream of bytes, how many there are, and the size of the working set that they come from.
    streams: list[tuple[int, int]]
    operators: int = 1
    #: Why a part of the work could not be counted.
    doubt: str | None = None


def uncounted(kernel: str | None) -> str | None:
    return kernel and f"the FLOPs of its {kernel} cannot be counted"


def _bandwidth(ceilings: dict[str, Any], working_set: int) -> float:
    """The best of the sizes around it and above, so that this errs towards a ceiling that is too high."""
    ladder = ceilings["bandwidth"]
    below = max((index for index, (size, _) in enumerate(ladder) if size <= working_set), default=0)
    return float(max(rate for _, rate in ladder[below:]))


def against_ceilings(
    work: Work, seconds: float, ceilings: dict[str, Any] | None
) -> tuple[dict[str, Metric], str | None]:
    """Rates, the share of the nearer ceiling, and the bound: `compute`, `memory`, `overhead` or `slow kernel`."""
    moved = sum(count for count, _ in work.streams)
    unknown = "the FLOPs are not known" if work.flops is None else "it has no matrix product or convolution"
    metrics = {
        "flop_rate": Metric(work.flops / seconds, "FLOP/s") if work.flops else Metric(None, "FLOP/s", unknown),
        "bandwidth": Metric(moved / seconds, "B/s") if moved else Metric(None, "B/s", "the bytes are not known"),
    }
    if not ceilings or work.doubt or not (work.flops or moved):
        reason = (work.doubt or "its work is not known") if ceilings else "ceilings need torch, or NumPy on the CPU"
        return {**metrics, "ceiling_share": Metric(None, "", reason)}, None
    least = {
        "compute": (work.flops or 0) / ceilings["compute"],
        "memory": sum(count / _bandwidth(ceilings, working_set) for count, working_set in work.streams),
    }
    nearer = max(least, key=least.__getitem__)
    share = least[nearer] / seconds
    if share > _MOST_BELIEVED:
        reason = "it ran well above the measured ceiling, so it has a faster kernel or less work than was counted"
        return {**metrics, "ceiling_share": Metric(None, "", reason)}, None
    dispatching = work.operators * ceilings["overhead"]
    if dispatching > least[nearer] and dispatching * _CALLS_OF_OVERHEAD > seconds:
        bound = "overhead"
    else:
        bound = "slow kernel" if share < _LEAST_EXPLAINED else nearer
    return {**metrics, "ceiling_share": Metric(share, "", source=nearer)}, bound
