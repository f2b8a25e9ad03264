"""The causes of a side's time that only a GPU has: launching its kernels, waiting for it, and moving tensors."""

from __future__ import annotations

from collections.abc import Iterator

from infermeter.core.analysis.profiled_side import LAUNCHES, ProfiledSide, added_share, operator_kind
from infermeter.core.spec.gpu_use import SYNCHRONISATION, TRANSFERS, GpuUse, Waits
from infermeter.core.spec.record import Cause
from infermeter.core.text.digits import quantity, rough_percent

_MAX_SOURCES_LISTED = 2
#: A GPU that works for a smaller share of a call than this is held back by the host.
_MOSTLY_IDLE_SHARE = 0.5


def gpu_causes(side: ProfiledSide, baseline: ProfiledSide | None) -> Iterator[Cause]:
    """Yield the causes for which a side's GPU stands idle or only moves data. A side on the CPU has none."""
    gpu = side.profile.gpu
    if not gpu:
        return
    if waits := _added_synchronisations(gpu, baseline):
        yield Cause(
            SYNCHRONISATION,
            added_share(side, baseline, SYNCHRONISATION),
            f"the host waits for a value from the GPU {_describe_waits(waits)}, and the GPU then runs out of work.",
            "Keep such values on the GPU until the call ends.",
        )
    waits = gpu.waits.get(TRANSFERS)
    yield Cause(
        TRANSFERS,
        added_share(side, baseline, TRANSFERS),
        f"tensors are copied between the host and the GPU{f' {_describe_waits(waits)}' if waits else ''}.",
        "Move them to the GPU once, before the call.",
    )
    yield Cause(
        LAUNCHES,
        added_share(side, baseline, LAUNCHES),
        f"the GPU is idle while the host launches {gpu.kernels_in_words}.",
        "Try a larger --batch, or CUDA graphs: --runtime torch-compile --compile-mode reduce-overhead.",
    )


def _added_synchronisations(gpu: GpuUse, baseline: ProfiledSide | None) -> Waits | None:
    """Return a side's waits for a value, unless it has no more of them than the baseline."""
    waits = gpu.waits.get(SYNCHRONISATION)
    baseline_gpu = baseline.profile.gpu if baseline else None
    baseline_waits = baseline_gpu.waits.get(SYNCHRONISATION) if baseline_gpu else None
    if waits and baseline_waits and waits.count <= baseline_waits.count:
        return None
    return waits


def _describe_waits(waits: Waits) -> str:
    """Return how often and where the host waits, as in `16 times a call (item at model.py:14)`."""
    times = "once" if waits.count == 1 else f"{waits.count} times"
    return f"{times} a call ({'; '.join(waits.sources[:_MAX_SOURCES_LISTED])})"


def describe_gpu_use(side: ProfiledSide) -> str | None:
    """Return a sentence on how much of a call the side's GPU computes, or None for a side on the CPU."""
    gpu = side.profile.gpu
    if not gpu:
        return None
    seconds = sum(seconds for name, seconds in side.seconds_by_operator.items() if operator_kind(name) != TRANSFERS)
    share = seconds / side.seconds
    sentence = (
        f"The GPU computes for {quantity(seconds, 's', 2)}, or {rough_percent(share)} of a call, "
        f"in {gpu.kernels_in_words}."
    )
    if share < _MOSTLY_IDLE_SHARE:
        sentence += " It mostly waits for the host, so faster kernels would gain little."
    return sentence
