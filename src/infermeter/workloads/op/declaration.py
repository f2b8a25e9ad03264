"""Declares the workload that times one operator, with its options."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from infermeter.core.spec.options import (
    QUESTION,
    choice,
    declared,
    option,
)
from infermeter.core.spec.parts import SamplingDefaults, Workload

if TYPE_CHECKING:
    from infermeter.core.spec.case import Case

#: The source of operators. The word also stands for MODEL where the built-in suite is meant.
SUITE_SOURCE = "suite"


@dataclass(frozen=True)
class OperatorOptions:
    direction: str | None = choice(
        "forward or backward. Default: those that are declared.", "WAY", "forward backward", changes=QUESTION
    )
    cache: str | None = choice("hot (default), or cold to empty the caches before each call.", "STATE", "hot cold")
    graph: bool = option("flag", "On CUDA, replay a graph, which takes out the cost of launching.")


def _operator_pace(case: Case, compared: bool) -> SamplingDefaults:
    """Its workers are there already, so rounds are cheap."""
    most = 6 if (case.device or "cpu") != "cpu" else 32 if compared else 8
    small = SamplingDefaults(warm_after=0.05, budget=0.25, round=0.03, watch=0.03, most_rounds=most, sample=500e-6)
    return replace(small, budget=1.0, round=0.015, patience=3.0) if compared else small


WORKLOAD = Workload(
    "op",
    "infermeter.workloads.op.worker",
    control="infermeter.workloads.op.control:OperatorControl",
    analysis="infermeter.workloads.op.analysis:OperatorAnalysis",
    report="infermeter.workloads.op.report:OperatorReport",
    options=declared(OperatorOptions),
    command="ops",
    pace=_operator_pace,
    converts=True,
    without_findings=("few_samples", "averaged_samples"),  # the tails of a kernel are not shown
)
