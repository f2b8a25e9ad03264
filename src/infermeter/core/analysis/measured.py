"""One side, on its way from a trace to a result. Each workload's `describe` takes one and gives one."""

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
    changes: Sequence[str]
    swept: Sequence[str]
    effort: SamplingSettings
    rules: Rules
    secrets: list[str]
    known: dict[str, Any] = field(default_factory=dict)
    also_changed: Sequence[list[str]] = ()


@dataclass(frozen=True)
class Measured:
    case: Case
    trace: Trace
    result: Result
    #: Of `layers`, by the names that their samples had.
    rows: dict[str, Result] = field(default_factory=dict)

    def with_more(self, metrics: Mapping[str, Metric], findings: Iterable[Finding] = ()) -> Measured:
        result = self.result
        return replace(
            self, result=replace(result, metrics={**result.metrics, **metrics}, findings=[*result.findings, *findings])
        )
