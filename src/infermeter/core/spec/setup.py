"""What a worker reports about one step of getting ready."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True)
class Setup:
    """What is told about one step of getting ready."""

    #: Read back from the runtime: `dtype`, `device` (`cpu`, `cuda:0`), `threads`, `matmul_precision` and its own
    #: options as really used, which then stand in the case. Any other name is kept beside the case.
    facts: dict[str, Any] = field(default_factory=dict)
    #: Seconds for `export`, `quantize`, `lower`, `compile` and `input_transfer`, as far as they apply.
    phases: dict[str, float] = field(default_factory=dict)
    #: Whether a cache served a phase. Its seconds are then those of the run that filled the cache.
    cached: dict[str, bool] = field(default_factory=dict)
    #: Code to message. A message says what is doubtful, and what to try.
    findings: dict[str, str] = field(default_factory=dict)
    weight_bytes: int | None = None
    #: Metric name to why it could not be measured.
    reasons: dict[str, str] = field(default_factory=dict)
    #: Other metrics, such as `cache_memory`.
    readings: dict[str, float] = field(default_factory=dict)
    #: From a source or a workload: the options that it settled, such as the task and the sizes.
    used: dict[str, Any] = field(default_factory=dict)

    def merged(self, later: Setup) -> Setup:
        """Both steps together. Where they disagree the later one is right."""
        both: Any = {name: {**own, **vars(later)[name]} for name, own in vars(self).items() if isinstance(own, dict)}
        if "load" in self.phases and "weight_transfer" in later.phases:  # it is not loaded until it is on its device
            both["phases"]["load"] += later.phases["weight_transfer"]
        return Setup(**both, weight_bytes=self.weight_bytes if later.weight_bytes is None else later.weight_bytes)
