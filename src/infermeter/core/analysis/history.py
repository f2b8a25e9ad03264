"""Each case that several runs have, over time."""

from __future__ import annotations

import json
from dataclasses import dataclass
from functools import cached_property
from statistics import median

from infermeter.core.analysis.runs import machine_of, oldest_first
from infermeter.core.spec import registry
from infermeter.core.spec.record import Record, Result, Run
from infermeter.core.stats.changes import change_points

_FEWEST_RUNS = 3


@dataclass(frozen=True)
class History:
    #: The oldest first.
    points: list[tuple[Run, Result]]
    #: Whether it failed when it was last run.
    fails: bool

    @cached_property
    def seconds(self) -> list[float]:
        return [result.metrics["latency"].value or 0.0 for _, result in self.points]

    @cached_property
    def changes(self) -> list[int]:
        return change_points(self.seconds)

    @cached_property
    def levels(self) -> list[float]:
        """Of each point, the median of its stretch."""
        edges = [0, *self.changes, len(self.points)]
        return [level for a, b in zip(edges, edges[1:]) for level in [median(self.seconds[a:b])] * (b - a)]

    def label(self, index: int) -> str:
        """The commit where runs differ in it, or else the time."""
        run, result = self.points[index]
        when = (run.started or "")[:16].replace("T", " ") or str((run.source or {}).get("file") or f"run {index + 1}")
        return _commit(run, result) if self._has_commits and _commit(run, result) else when

    @cached_property
    def _has_commits(self) -> bool:
        return len({_commit(*point) for point in self.points}) > 1


def _commit(run: Run, result: Result) -> str:
    git = {**run.environment, **(result.environment or {})}.get("git")
    return str(git.get("commit") or "")[:8] if isinstance(git, dict) else ""


def _series(run: Run, result: Result, *without: str) -> str:
    case = {key: value for key, value in result.case.items() if key not in without}
    return json.dumps(
        [result.kind, result.side, case, machine_of(run), (run.source or {}).get("format")], sort_keys=True
    )


def histories(record: Record) -> list[History]:
    """Runs on unlike machines are not put in one series."""
    if len(record.runs) < _FEWEST_RUNS:
        return []
    places = {run.id: (place, run) for place, run in enumerate(oldest_first(record.runs))}
    placed = [
        (*places[each.run], each) for each in record.results if each.run and each.run in places and not each.parent
    ]
    series: dict[str, list[tuple[Run, Result]]] = {}
    # A case that failed early never learnt its defaults, so it is known by its name.
    fails: dict[tuple[str, str], bool] = {}
    for _, run, result in sorted(placed, key=lambda each: each[0]):
        fails[result.name, machine_of(run)] = result.status == "failed"
        if (latency := result.metrics.get("latency")) and (latency.value or 0) > 0:
            series.setdefault(_series(run, result, *registry.changing("code")), []).append((run, result))
    # The revision moves on from run to run, unless a run has several of them.
    for key in [key for key, points in series.items() if len({run.id for run, _ in points}) < len(points)]:
        for run, result in series.pop(key):
            series.setdefault(_series(run, result), []).append((run, result))
    found = [
        History(points, fails[points[-1][1].name, machine_of(points[-1][0])])
        for points in series.values()
        if len(points) >= _FEWEST_RUNS
    ]
    return sorted(found, key=lambda each: not (each.changes or each.fails))
