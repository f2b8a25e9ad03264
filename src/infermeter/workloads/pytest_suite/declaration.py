"""Declares the workload of a test suite's benchmarks."""

from __future__ import annotations

from infermeter.core.spec.parts import SamplingDefaults, Workload

#: The name of the workload, of the command and of the MODEL for a test suite's benchmarks.
TESTS = "pytest"

WORKLOAD = Workload(
    TESTS,
    "infermeter.workloads.pytest_suite.worker",
    command=TESTS,
    unchecked="each test's own assertions check them",
    pace=lambda case, compared: SamplingDefaults(
        budget=1.5, round=0.06, watch=0.15, most_rounds=20, rotates_servers=True
    ),
    without_findings=("few_samples", "averaged_samples"),
)
