"""Splits the time of a side's call by operator and by kind of operator, from its profile."""

from __future__ import annotations

import re
from collections import defaultdict
from dataclasses import dataclass
from typing import Any

from infermeter.core.spec.gpu_use import COPY_TO_GPU, COPY_TO_HOST, TRANSFERS, GpuUse
from infermeter.core.spec.messages import Profiled
from infermeter.core.spec.record import Result

#: An operator is of the first kind whose pattern is found in its name.
_KIND_PATTERNS = {
    TRANSFERS: f"{COPY_TO_GPU}|{COPY_TO_HOST}".lower(),
    "products": r"mm($|_)|mat_?mul|gemm|linear$|^linear|conv(?!ert)|fullyconnected|attention|encoder_layer"
    r"|lstm|gru|rnn|einsum",
    "quantising": r"quantiz",
    "casts": r"^cast|^convert|_to_copy",
    "copies": r"^copy|clone|contiguous|^cat$|concat|^transpose$|memcpy|reorder|^stack|^repeat|^tile",
}
#: The words for the kinds of time that no named cause covers.
KIND_LABELS = {"products": "products and convolutions", "other": "other operators", "outside": "code outside operators"}
#: The kind of time in which a GPU is idle because the host has yet to launch its next kernel.
LAUNCHES = "launches"
#: A GPU that works for this share of a call sets the call's pace.
_BUSY_GPU_SHARE = 0.8
#: Launching a kernel takes some tens of microseconds, with the Python of its layer. Getting ahead of the GPU again
#: after a wait takes a few launches.
_MAX_SECONDS_PER_LAUNCH = 100e-6
_MAX_IDLE_SECONDS_PER_WAIT = 500e-6
_FUSED_OPERATOR = re.compile(r"fused|biasgelu|skip.*norm|attention|encoder_layer|nchwc|compiled", re.IGNORECASE)


@dataclass(frozen=True)
class ProfiledSide:
    """One side with its profile. Its seconds are those of a call as it was timed, without the profiler."""

    result: Result
    profile: Profiled
    seconds_by_operator: dict[str, float]
    seconds_by_kind: dict[str, float]
    seconds: float

    @property
    def case(self) -> dict[str, Any]:
        """Return the options that the side ran with."""
        return self.result.case

    @property
    def is_quantized(self) -> bool:
        """Return whether the side's options, metrics or operators show that its model is quantised."""
        return (
            self.case.get("quantize", "none") != "none"
            or "quantized_share" in self.result.metrics
            or self.seconds_in("quantising") > 0
        )

    @property
    def fused_counts(self) -> dict[str, int]:
        """Return how often each fused operator ran in a call."""
        return {name: count for name, count in self.profile.counts.items() if _FUSED_OPERATOR.search(name)}

    def seconds_in(self, kind: str) -> float:
        """Return the seconds that a call spends in operators of this kind."""
        return self.seconds_by_kind.get(kind, 0.0)


def operator_kind(operator: str) -> str:
    """Return an operator's kind from its name: one of `_KIND_PATTERNS`, or `other`."""
    for kind, pattern in _KIND_PATTERNS.items():
        if re.search(pattern, operator.lower()):
            return kind
    return "other"


def split_time(result: Result, profile: Profiled, call_seconds: float) -> ProfiledSide:
    """Scale a profile to the timed length of a call, and sum it by kind.

    Time in no operator has the kind `outside`. On a GPU it is idle time, of which waits and launches take their part.
    """
    scale = _scale_to_call(profile, call_seconds)
    by_operator = {name: seconds * scale for name, seconds in profile.operators.items()}
    by_kind: defaultdict[str, float] = defaultdict(float)
    for name, seconds in by_operator.items():
        by_kind[operator_kind(name)] += seconds
    outside_seconds = max(0.0, call_seconds - sum(by_operator.values()))
    if profile.gpu:
        for kind, seconds in _split_idle_time(profile.gpu, outside_seconds).items():
            by_kind[kind] += seconds
            outside_seconds -= seconds
    by_kind["outside"] = max(0.0, outside_seconds)
    return ProfiledSide(result, profile, by_operator, dict(by_kind), call_seconds)


def _scale_to_call(profile: Profiled, call_seconds: float) -> float:
    """Return the factor that turns a profile's seconds into those of a timed call.

    A kernel takes the same time however slow the host is, so a GPU's times are scaled only where they make up the call.
    """
    operator_seconds = sum(profile.operators.values())
    if profile.gpu and operator_seconds < _BUSY_GPU_SHARE * profile.seconds:
        return call_seconds / max(call_seconds, operator_seconds)
    return call_seconds / max(profile.seconds, operator_seconds)


def _split_idle_time(gpu: GpuUse, idle_seconds: float) -> dict[str, float]:
    """Return the seconds of a GPU's idle time that each kind of wait explains, and those that launches do.

    Each explains only so much. The rest is other work of the host's, such as tokenising.
    """
    seconds = {
        kind: min(waits.idle_share * idle_seconds, waits.count * _MAX_IDLE_SECONDS_PER_WAIT)
        for kind, waits in gpu.waits.items()
    }
    unexplained_seconds = max(0.0, idle_seconds - sum(seconds.values()))
    seconds[LAUNCHES] = min(unexplained_seconds, gpu.kernel_count * _MAX_SECONDS_PER_LAUNCH)
    return seconds


def added_share(side: ProfiledSide, baseline: ProfiledSide | None, *kinds: str) -> float:
    """Return the share of the side's call that these kinds of time take beyond what they take in the baseline."""
    added_seconds = sum(side.seconds_in(kind) - (baseline.seconds_in(kind) if baseline else 0.0) for kind in kinds)
    return added_seconds / side.seconds
