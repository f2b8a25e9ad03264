"""Finds which results of several runs belong together."""

from __future__ import annotations

import json
from collections.abc import Callable, Hashable, Iterable
from datetime import datetime, timezone

from infermeter.core.spec.record import Record, Result, Run

#: The results of one sweep, by the value of the swept size as text.
_Sweep = dict[str, Result]


def oldest_first(runs: list[Run]) -> list[Run]:
    """Return the runs in the order in which they began, or in the order given if any does not say when it began."""
    start_times = {run.id: _start_time(run) for run in runs}
    if not all(start_times.values()):
        return runs
    return sorted(runs, key=lambda run: start_times[run.id] or datetime.min)


def _start_time(run: Run) -> datetime | None:
    """Return when a run began, or None if it does not say. A time without a zone is taken as UTC."""
    try:
        started = datetime.fromisoformat(run.started or "")
    except ValueError:
        return None
    return started if started.tzinfo else started.replace(tzinfo=timezone.utc)


def machine_of(run: Run) -> str:
    """Return a text that is equal for runs on machines with the same processor and GPUs."""
    devices = [run.environment.get("cpu")]
    gpus = run.environment.get("gpus")
    if isinstance(gpus, list):
        devices += gpus
    return json.dumps([device.get("name") for device in devices if isinstance(device, dict)])


def but_for_batch(result: Result) -> str:
    """Return a text that is equal for results of one side that differ only in their batch size."""
    case = {key: value for key, value in result.case.items() if key != "batch"}
    return json.dumps([result.kind, result.side, case], sort_keys=True)


def sweeps_of(
    record: Record, results: Iterable[Result], size: str, line: Callable[[Result], Hashable]
) -> list[list[Result]]:
    """Group results into sweeps over the option `size`, and return those that have several values of it.

    Results are in one sweep if they ran on the same machine, and `line` returns the same key for them.
    """
    run_details: dict[str | None, tuple[int, str]] = {
        run.id: (position, machine_of(run)) for position, run in enumerate(oldest_first(record.runs))
    }
    lines: dict[Hashable, dict[int, _Sweep]] = {}
    for result in results:
        position, machine = run_details.get(result.run, (0, ""))
        sweeps_by_run = lines.setdefault((line(result), machine), {})
        sweeps_by_run.setdefault(position, {})[str(result.case[size])] = result
    sweeps = [_merge_runs(sweeps_by_run) for sweeps_by_run in lines.values()]
    return [list(sweep.values()) for sweep in sweeps if len(sweep) > 1]


def _merge_runs(sweeps_by_run: dict[int, _Sweep]) -> _Sweep:
    """Merge what several runs measured of one sweep, the oldest first.

    A later run adds to the sweep, as a resumed one does, or replaces a size. One that sweeps again replaces it whole.
    """
    merged: _Sweep = {}
    for _, sweep in sorted(sweeps_by_run.items()):
        if len(sweep) > 1 and sweep.keys() & merged.keys():
            merged.clear()
        merged.update(sweep)
    return merged
