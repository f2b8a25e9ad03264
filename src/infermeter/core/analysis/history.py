"""Follows each case that several runs have over time."""

from __future__ import annotations

import json
from collections.abc import Collection
from dataclasses import dataclass
from functools import cached_property
from statistics import median

from infermeter.core.analysis.runs import machine_of, oldest_first
from infermeter.core.spec import registry
from infermeter.core.spec.record import Record, Result, Run
from infermeter.core.stats.changes import change_points

_MIN_RUNS = 3
_SHORT_COMMIT_LENGTH = 8

#: One measurement of a case, with the run that made it.
_Point = tuple[Run, Result]


@dataclass(frozen=True)
class History:
    """The latency of one case on one machine, over several runs."""

    #: The measurements, the oldest first.
    points: list[_Point]
    #: Whether the case failed when it was last run.
    fails: bool

    @cached_property
    def seconds(self) -> list[float]:
        """Return the latency at each point."""
        return [result.metrics["latency"].value or 0.0 for _, result in self.points]

    @cached_property
    def changes(self) -> list[int]:
        """Return the indices of the points at which the latency moved to a new level."""
        return change_points(self.seconds)

    @cached_property
    def levels(self) -> list[float]:
        """Return, for each point, the median latency of the stretch between two changes that it lies in."""
        edges = [0, *self.changes, len(self.points)]
        levels = []
        for start, stop in zip(edges, edges[1:]):
            levels += [median(self.seconds[start:stop])] * (stop - start)
        return levels

    def label(self, index: int) -> str:
        """Return a point's label: its commit where the runs differ in that, or else its time, file or number."""
        run, result = self.points[index]
        commit = _short_commit(run, result)
        if commit and self._has_several_commits:
            return commit
        if run.started:
            return run.started[: len("YYYY-MM-DDThh:mm")].replace("T", " ")
        return str((run.source or {}).get("file") or f"run {index + 1}")

    @cached_property
    def _has_several_commits(self) -> bool:
        """Return whether the points were measured at more than one commit."""
        return len({_short_commit(run, result) for run, result in self.points}) > 1


def histories(record: Record) -> list[History]:
    """Return the history of each case that enough runs have, with those that changed or now fail first.

    Runs on different machines are never put in one history.
    """
    if len(record.runs) < _MIN_RUNS:
        return []
    all_points = _points_oldest_first(record)
    # A case that failed early never learnt its defaults, so it is known by its name.
    last_status = {(result.name, machine_of(run)): result.status for run, result in all_points}
    case_histories = []
    for points in _group_into_series(all_points):
        if len(points) >= _MIN_RUNS:
            last_run, last_result = points[-1]
            fails = last_status[last_result.name, machine_of(last_run)] == "failed"
            case_histories.append(History(points, fails))
    return sorted(case_histories, key=lambda history: not (history.changes or history.fails))


def _points_oldest_first(record: Record) -> list[_Point]:
    """Return each top-level result with its run, in the order in which the runs began."""
    ordered_runs = oldest_first(record.runs)
    runs = {run.id: run for run in ordered_runs}
    positions = {run.id: position for position, run in enumerate(ordered_runs)}
    points = [
        (runs[result.run], result)
        for result in record.results
        if result.run and result.run in runs and not result.parent
    ]
    return sorted(points, key=lambda point: positions[point[0].id])


def _group_into_series(points: list[_Point]) -> list[list[_Point]]:
    """Group the points that have a latency by their case and their machine.

    The revision of the code moves on from run to run, so it is ignored, unless one run has several revisions.
    """
    series: dict[str, list[_Point]] = {}
    for run, result in points:
        latency = result.metrics.get("latency")
        if latency and (latency.value or 0) > 0:
            key = _series_key(run, result, ignored_options=tuple(registry.options_changing("code")))
            series.setdefault(key, []).append((run, result))
    mixed_keys = [key for key, members in series.items() if len({run.id for run, _ in members}) < len(members)]
    for key in mixed_keys:
        for run, result in series.pop(key):
            series.setdefault(_series_key(run, result), []).append((run, result))
    return list(series.values())


def _series_key(run: Run, result: Result, ignored_options: Collection[str] = ()) -> str:
    """Return a text that is equal for results of the same case and side, from the same machine and tool."""
    case = {name: value for name, value in result.case.items() if name not in ignored_options}
    file_format = (run.source or {}).get("format")
    return json.dumps([result.kind, result.side, case, machine_of(run), file_format], sort_keys=True)


def _short_commit(run: Run, result: Result) -> str:
    """Return the abbreviated git commit that a result was measured at, or an empty string."""
    git = {**run.environment, **(result.environment or {})}.get("git")
    if not isinstance(git, dict):
        return ""
    return str(git.get("commit") or "")[:_SHORT_COMMIT_LENGTH]
