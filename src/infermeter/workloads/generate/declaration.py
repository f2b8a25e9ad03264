"""Declares the workload that generates tokens with a local model, with its options."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from infermeter.core.spec.options import choice, declared
from infermeter.core.spec.parts import SamplingDefaults, Workload, default_sampling

if TYPE_CHECKING:
    from infermeter.core.spec.case import Case

#: The word that stands for MODEL where `--url` is given alone. The server is then asked what it serves.
ANY_SERVED = "served-model"


@dataclass(frozen=True)
class GenerateOptions:
    """The case options for generating with a local model."""

    kv_cache: str | None = choice(
        "dynamic, which grows, or static. Default: the runtime's own.", "KIND", "dynamic static", read_back=True
    )


def _generation_error(case: Case) -> str | None:
    """Return why a case cannot generate with a local model, with the remedy; or None."""
    if isinstance(case.prompt_tokens, str) or isinstance(case.new_tokens, str):
        return "A range of lengths is for a server. Give a number, a list to sweep, or --data."
    if case.model == ANY_SERVED:
        return "There is nothing to measure. Give a MODEL, or --url."
    return None


def _sampling_defaults(case: Case, compared: bool) -> SamplingDefaults:
    """Return the sampling defaults for a generation, which is long and warms itself up by repeating its step."""
    return replace(default_sampling(case, compared), warm_after=0.25, least_calls=5)


WORKLOAD = Workload(
    "generate",
    "infermeter.workloads.generate.worker",
    analysis="infermeter.workloads.generate.analysis:GenerateAnalysis",
    report="infermeter.workloads.generate.report:GenerateReport",
    options=declared(GenerateOptions),
    objection=_generation_error,
    command="generate",
    timed="generation",
    converts=True,
    can_explain=True,
    sampling_defaults=_sampling_defaults,
    without_findings=("few_samples",),  # it is the tail of the steps that is shown
)
