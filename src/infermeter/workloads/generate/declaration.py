"""Declares the workload that generates tokens with a local model, with its options."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from infermeter.core.spec.options import (
    choice,
    declared,
)
from infermeter.core.spec.parts import Workload, usual_sampling

if TYPE_CHECKING:
    from infermeter.core.spec.case import Case

#: Stands for MODEL where `--url` is given alone. The server is then asked what it serves.
ANY_SERVED = "served-model"


@dataclass(frozen=True)
class GenerateOptions:
    kv_cache: str | None = choice(
        "dynamic, which grows, or static. Default: the runtime's own.", "KIND", "dynamic static", read_back=True
    )


def _against_generating(case: Case) -> str | None:
    if isinstance(case.prompt_tokens, str) or isinstance(case.new_tokens, str):
        return "A range of lengths is for a server. Give a number, a list to sweep, or --data."
    return "There is nothing to measure. Give a MODEL, or --url." if case.model == ANY_SERVED else None


WORKLOAD = Workload(
    "generate",
    "infermeter.workloads.generate.worker",
    analysis="infermeter.workloads.generate.analysis:GenerateAnalysis",
    report="infermeter.workloads.generate.report:GenerateReport",
    options=declared(GenerateOptions),
    objection=_against_generating,
    command="generate",
    timed="generation",
    converts=True,
    can_explain=True,
    pace=lambda case, compared: replace(usual_sampling(case, compared), warm_after=0.25, least_calls=5),
    without_findings=("few_samples",),  # it is the tail of the steps that is shown
)
