"""Declares the workload that calls a whole model."""

from __future__ import annotations

from infermeter.core.spec.parts import Workload

WORKLOAD = Workload(
    "call",
    "infermeter.workloads.call.worker",
    control="infermeter.workloads.call.control:CallControl",
    can_explain=True,
)
