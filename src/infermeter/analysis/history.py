"""Each case that several runs have, over time."""

from __future__ import annotations

import json
from dataclasses import dataclass
from datetime import datetime, timezone
from functools import cached_property
from statistics import median

from infermeter.record import Record, Result, Run
from infermeter.stats.changes import change_points

_FEWEST_RUNS = 3


@dataclass(frozen=True)
class History:
    #: The oldest first.
    points: list[tuple[Run, Result]]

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


def _started(run: Run) -> datetime | None:
    try:
        found = datetime.fromisoformat(run.started or "")
    except ValueError:
        return None
    return found if found.tzinfo else found.replace(tzinfo=timezone.utc)


def histories(record: Record) -> list[History]:
    """Runs on unlike machines are not put in one series."""
    if len(record.runs) < _FEWEST_RUNS:
        return []
    times = {run.id: _started(run) for run in record.runs}
    runs = sorted(record.runs, key=lambda run: times[run.id] or datetime.min) if all(times.values()) else record.runs
    places = {run.id: (place, run) for place, run in enumerate(runs)}
    series: dict[str, list[tuple[Run, Result]]] = {}
    for result in sorted((each for each in record.results if each.run in places), key=lambda r: places[r.run or ""][0]):
        run, latency = places[result.run or ""][1], result.metrics.get("latency")
        if latency and (latency.value or 0) > 0 and not result.parent:
            case = {key: value for key, value in result.case.items() if key not in ("git", "python")}
            cpu, gpus = run.environment.get("cpu"), run.environment.get("gpus")
            names = [
                each.get("name") for each in (cpu, *(gpus if isinstance(gpus, list) else ())) if isinstance(each, dict)
            ]
            key = json.dumps([result.kind, result.side, case, names, (run.source or {}).get("format")], sort_keys=True)
            series.setdefault(key, []).append((run, result))
    found = [History(points) for points in series.values() if len(points) >= _FEWEST_RUNS]
    return sorted(found, key=lambda each: not each.changes)
