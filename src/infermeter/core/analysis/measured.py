"""What a workload's analysis works on: one measured side, and the context of its group."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from infermeter.core.spec.case import Case
from infermeter.core.spec.record import Finding, Metric, Result, Run
from infermeter.core.spec.settings import Rules, SamplingSettings
from infermeter.core.spec.trace import Trace


@dataclass(frozen=True)
class Context:
    """What the sides of a group have in common."""

    run: Run
    group: str
    #: For each side, the words for what it changes from the baseline.
    changes: Sequence[str]
    #: The options that the command sweeps over.
    swept: Sequence[str]
    sampling_settings: SamplingSettings
    rules: Rules
    #: The texts that must be redacted from whatever is stored.
    secrets: list[str]
    #: Labels for the results, such as their `name` and their `extra_info`.
    known: dict[str, Any] = field(default_factory=dict)
    #: For each side, what else changed along with the options that the user gave.
    also_changed: Sequence[list[str]] = ()


@dataclass(frozen=True)
class Measured:
    """One side on its way from a trace to a result. Each workload's `describe` takes one and returns one."""

    case: Case
    trace: Trace
    result: Result
    #: The results of its layers, by the names that their samples had.
    rows: dict[str, Result] = field(default_factory=dict)

    def with_more(self, metrics: Mapping[str, Metric], findings: Iterable[Finding] = ()) -> Measured:
        """Return a copy whose result has these metrics and findings too."""
        all_metrics = {**self.result.metrics, **metrics}
        all_findings = [*self.result.findings, *findings]
        return replace(self, result=replace(self.result, metrics=all_metrics, findings=all_findings))
