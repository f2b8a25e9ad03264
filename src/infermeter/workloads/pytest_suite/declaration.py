"""Declares the workload of a test suite's benchmarks."""

from __future__ import annotations

from infermeter.core.spec.parts import SamplingDefaults, Workload

#: The name of the workload, of the command and of the MODEL for a test suite's benchmarks.
TESTS = "pytest"
#: The findings of a test that was not compared, and so is undecided.
UNCOMPARED_CODES = ("not_compared", "missing_in_base", "missing_in_new")
#: The advice for a benchmark whose later calls skip the work that its first call does.
STOPPED_WORK_REMEDY = (
    "Make the state anew for each call, with benchmark.pedantic(..., setup=...). "
    "If the first call only warms up, make it before calling the fixture."
)
#: Python code differs far more between fork servers than within one. So a test gets many short rounds, and the time
#: that this saves goes to the few tests that look slower.
_SAMPLING_DEFAULTS = SamplingDefaults(
    budget=0.3,
    stretched_budget=1.5,
    round=0.015,
    watch=0.1,
    patience=3.0,
    most_rounds=20,
    rotates_servers=True,
    overtime=5,
)

WORKLOAD = Workload(
    TESTS,
    "infermeter.workloads.pytest_suite.worker",
    command=TESTS,
    unchecked="each test's own assertions check them",
    sampling_defaults=lambda case, compared: _SAMPLING_DEFAULTS,
    without_findings=("few_samples", "averaged_samples"),
)
