"""Declares the workload that times one operator, with its options."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from infermeter.core.spec.options import CHANGES_QUESTION, choice, declared, option
from infermeter.core.spec.parts import SamplingDefaults, Workload

if TYPE_CHECKING:
    from infermeter.core.spec.case import Case

#: The source of operators. The word also stands for MODEL where the built-in suite is meant.
SUITE_SOURCE = "suite"


@dataclass(frozen=True)
class OperatorOptions:
    """The case options of the `ops` command."""

    direction: str | None = choice(
        "forward or backward. Default: those that are declared.", "WAY", "forward backward", changes=CHANGES_QUESTION
    )
    cache: str | None = choice(
        "hot, or cold to empty the caches before each call. Default: hot; for check on a GPU, cold.",
        "STATE",
        "hot cold",
    )
    graph: bool = option("flag", "On CUDA, replay a graph, which takes out the cost of launching.")


def operator_name(case: Case) -> str:
    """Return the name of a case's operator, without the file of its suite."""
    return case.model.rpartition(":")[2]


def _sampling_defaults(case: Case, compared: bool) -> SamplingDefaults:
    """Return the sampling defaults for an operator. Its workers are running already, so its rounds can be short."""
    if case.device and case.device != "cpu":
        max_rounds = 6
    elif compared:
        max_rounds = 32
    else:
        max_rounds = 8
    defaults = SamplingDefaults(
        warm_after=0.05, budget=0.25, round=0.03, watch=0.03, most_rounds=max_rounds, sample=500e-6
    )
    if compared:
        return replace(defaults, budget=1.0, round=0.015, patience=3.0)
    return defaults


WORKLOAD = Workload(
    "op",
    "infermeter.workloads.op.worker",
    control="infermeter.workloads.op.control:OperatorControl",
    analysis="infermeter.workloads.op.analysis:OperatorAnalysis",
    report="infermeter.workloads.op.report:OperatorReport",
    options=declared(OperatorOptions),
    command="ops",
    sampling_defaults=_sampling_defaults,
    converts=True,
    without_findings=("few_samples", "averaged_samples"),  # the tails of a kernel are not shown
)
