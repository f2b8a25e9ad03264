"""Declares the workload that checks kernels against a reference, with its options."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from infermeter.core.spec.metrics import MetricKind
from infermeter.core.spec.options import TORCH, choice, declared, option
from infermeter.core.spec.parts import SamplingDefaults, Workload
from infermeter.workloads.check.domain import why_invalid_domain
from infermeter.workloads.op.declaration import OperatorOptions

if TYPE_CHECKING:
    from infermeter.core.spec.case import Case

#: The metric of a candidate's error, as a multiple of the error that the reference itself has.
ERROR_MULTIPLE = "error_multiple"
#: The key of a result's setup that holds what the check found.
EVIDENCE = "check"
#: The key of the reference's setup that holds its work, with the machine's ceilings.
ROOFLINE = "roofline"


@dataclass(frozen=True)
class CheckOptions:
    """The case options of the `check` command."""

    domain: dict[str, Any] = option(
        "values",
        "Narrow the inputs that are tried: min=VALUE, max=VALUE, multiple=N, sizes=own or weights=own. Repeatable.",
        "NAME=VALUE",
    )
    allow_precision: str | None = choice(
        "Accept a candidate that is only as precise as this: float32, tf32, float16 or bfloat16.",
        "PRECISION",
        "float32 tf32 float16 bfloat16",
    )


def _sampling_defaults(case: Case, compared: bool) -> SamplingDefaults:
    """Return the sampling defaults for a kernel, whose calls are short and whose workers start quickly."""
    return SamplingDefaults(
        warm_after=0.05, budget=0.5, round=0.04, watch=0.03, most_rounds=12, least_calls=12, patience=3.0
    )


def _objection(case: Case) -> str | None:
    """Return why a case cannot be checked, with the remedy; or None."""
    if case.runtime not in (None, *TORCH):
        return f"check calls a kernel as it is, and not on {case.runtime}. It takes only runtime=torch-compile."
    if case.git:
        return "check takes no --git. Save the other revision of the file, and give that as the reference."
    return why_invalid_domain(case.domain)


WORKLOAD = Workload(
    "check",
    "infermeter.workloads.check.worker",
    command="check",
    control="infermeter.workloads.check.control:CheckControl",
    analysis="infermeter.workloads.check.analysis:CheckAnalysis",
    report="infermeter.workloads.check.report:CheckReport",
    options={**declared(CheckOptions), "cache": declared(OperatorOptions)["cache"]},
    metrics={ERROR_MULTIPLE: MetricKind("", "error over the reference's own")},
    objection=_objection,
    sampling_defaults=_sampling_defaults,
    unchecked="the check of its own inputs decides",
    without_findings=("few_samples", "averaged_samples"),
)
