"""What the measuring loop gathers, before any of it is analysed."""

from __future__ import annotations

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from infermeter.core.spec.messages import CheckedOutputs, Consistency
from infermeter.core.spec.record import Block, Error, Method


@dataclass
class Trace:
    """The raw observations of one side."""

    blocks: list[Block] = field(default_factory=list)
    #: From the first process: the options as really used, and whatever else was told.
    used: dict[str, Any] = field(default_factory=dict)
    facts: dict[str, Any] = field(default_factory=dict)
    #: Metric name to one reading a process.
    readings: dict[str, list[float]] = field(default_factory=dict)
    #: Metric name to why it has no reading.
    reasons: dict[str, str] = field(default_factory=dict)
    #: Phase to whether a cache served it in the first process.
    cached: dict[str, bool] = field(default_factory=dict)
    findings: dict[str, str] = field(default_factory=dict)
    #: Saved outputs: of the `first` call with its `sketch`, of a `late` one, and on each input `fresh N`.
    outputs: dict[str, Path] = field(default_factory=dict)
    #: What the checks of its timed calls showed, and the pass on fresh inputs.
    consistency: Consistency = field(default_factory=Consistency)
    checked: CheckedOutputs | None = None
    error: Error | None = None
    #: The fork server of its workers, unless they start cold.
    server: int | None = None
    #: Seconds that count against the time budget: timed calls, and those dropped after a switch.
    spent: float = 0.0
    #: Of a candidate that was decided before the others: the error that it may have, at the look where it stopped.
    alpha: float | None = None

    def read(self, metric: str, value: float) -> None:
        self.readings.setdefault(metric, []).append(value)


@dataclass
class Outcome:
    """The traces of sides that were measured together."""

    traces: list[Trace]
    method: Method
    #: The error that each interval may have, at the look where sampling stopped.
    alpha: float
    #: Cores that other processes kept busy during timing, and how many there are.
    neighbours: float = 0.0
    cores: int = 1
    #: The seconds that a round would give each side, in a run with time to spare.
    round_seconds: float = 0.0
