"""What a worker reports about one step of getting ready."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True)
class Setup:
    """What a source, a runtime or a workload reports about one step of getting ready."""

    #: Values read back from the runtime. Those of `dtype`, `device` (`cpu`, `cuda:0`), `threads`, `matmul_precision`
    #: and its own options replace the case's. Any other name is stored beside the case.
    facts: dict[str, Any] = field(default_factory=dict)
    #: Seconds for `export`, `quantize`, `lower`, `compile` and `input_transfer`, as far as they apply.
    phases: dict[str, float] = field(default_factory=dict)
    #: Whether a cache served a phase. Its seconds are then those of the run that filled the cache.
    cached: dict[str, bool] = field(default_factory=dict)
    #: Maps a finding's code to its message, which says what is doubtful and what to try.
    findings: dict[str, str] = field(default_factory=dict)
    weight_bytes: int | None = None
    #: Maps a metric's name to why it could not be measured.
    reasons: dict[str, str] = field(default_factory=dict)
    #: The values of other metrics, such as `cache_memory`.
    readings: dict[str, float] = field(default_factory=dict)
    #: The options that a source or a workload settled, such as the task and the sizes.
    used: dict[str, Any] = field(default_factory=dict)

    def merged(self, later: Setup) -> Setup:
        """Return the report of this step and a later one together. Where they disagree, the later one wins."""
        phases = {**self.phases, **later.phases}
        # A model is not loaded until it is on its device.
        if "load" in self.phases and "weight_transfer" in later.phases:
            phases["load"] += later.phases["weight_transfer"]
        return Setup(
            facts={**self.facts, **later.facts},
            phases=phases,
            cached={**self.cached, **later.cached},
            findings={**self.findings, **later.findings},
            weight_bytes=self.weight_bytes if later.weight_bytes is None else later.weight_bytes,
            reasons={**self.reasons, **later.reasons},
            readings={**self.readings, **later.readings},
            used={**self.used, **later.used},
        )
