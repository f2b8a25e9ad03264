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
    #: The options as the first process really used them, and whatever else it reported.
    used: dict[str, Any] = field(default_factory=dict)
    facts: dict[str, Any] = field(default_factory=dict)
    #: Maps a metric's name to one reading for each process.
    readings: dict[str, list[float]] = field(default_factory=dict)
    #: Maps a metric's name to why it has no reading.
    reasons: dict[str, str] = field(default_factory=dict)
    #: Maps a phase to whether a cache served it in the first process.
    cached: dict[str, bool] = field(default_factory=dict)
    findings: dict[str, str] = field(default_factory=dict)
    #: The files of saved outputs: of the `first` call with its `sketch`, of a `late` one, and on each input `fresh N`.
    outputs: dict[str, Path] = field(default_factory=dict)
    #: What the checks of its timed calls showed.
    consistency: Consistency = field(default_factory=Consistency)
    #: What the pass on fresh inputs showed.
    checked: CheckedOutputs | None = None
    #: What a workload's own pass concluded, for that workload's analysis. Unlike `facts`, it is not stored.
    judged: dict[str, Any] = field(default_factory=dict)
    error: Error | None = None
    #: It is False for a side whose time is of no interest, such as a kernel that is known to be wrong.
    is_timed: bool = True
    #: The fork server of its workers, unless they start cold.
    server: int | None = None
    #: Seconds that count against the time budget: timed calls, and those dropped after a switch.
    spent: float = 0.0
    #: For a candidate that was decided before the others, this is the error rate of the look at which it stopped.
    alpha: float | None = None

    def read(self, metric: str, value: float) -> None:
        """Add one process's reading of a metric."""
        self.readings.setdefault(metric, []).append(value)


@dataclass
class Outcome:
    """The traces of sides that were measured together."""

    traces: list[Trace]
    method: Method
    #: The error rate that each interval may have, at the look where sampling stopped.
    alpha: float
    #: How many cores other processes kept busy during timing, and how many cores there are.
    neighbours: float = 0.0
    cores: int = 1
    #: The seconds that a round would give each side, in a run with time to spare.
    round_seconds: float = 0.0
