"""Which results of several runs belong together."""

from __future__ import annotations

import json
from collections.abc import Callable, Hashable, Iterable
from datetime import datetime, timezone

from infermeter.core.spec.record import Record, Result, Run


def _started(run: Run) -> datetime | None:
    try:
        found = datetime.fromisoformat(run.started or "")
    except ValueError:
        return None
    return found if found.tzinfo else found.replace(tzinfo=timezone.utc)


def oldest_first(runs: list[Run]) -> list[Run]:
    """In the order given, unless each says when it began."""
    times = {run.id: _started(run) for run in runs}
    return sorted(runs, key=lambda run: times[run.id] or datetime.min) if all(times.values()) else runs


def machine_of(run: Run) -> str:
    cpu, gpus = run.environment.get("cpu"), run.environment.get("gpus")
    parts = (cpu, *(gpus if isinstance(gpus, list) else ()))
    return json.dumps([each.get("name") for each in parts if isinstance(each, dict)])


def but_for_batch(result: Result) -> str:
    rest = {key: value for key, value in result.case.items() if key != "batch"}
    return json.dumps([result.kind, result.side, rest], sort_keys=True)


def sweeps_of(
    record: Record, results: Iterable[Result], size: str, line: Callable[[Result], Hashable]
) -> list[list[Result]]:
    """Each line's results on one machine, where it has several sizes.

    A later run adds to a sweep, as a resumed one does, or replaces a size. One that sweeps again replaces it whole.
    """
    runs: dict[str | None, tuple[int, str]] = {
        run.id: (place, machine_of(run)) for place, run in enumerate(oldest_first(record.runs))
    }
    lines: dict[Hashable, dict[int, dict[str, Result]]] = {}
    for result in results:
        place, machine = runs.get(result.run, (0, ""))
        lines.setdefault((line(result), machine), {}).setdefault(place, {})[str(result.case[size])] = result
    found = []
    for by_run in lines.values():
        sweep: dict[str, Result] = {}
        for _, own in sorted(by_run.items()):
            if len(own) > 1 and own.keys() & sweep.keys():
                sweep.clear()
            sweep.update(own)
        found += [list(sweep.values())] * (len(sweep) > 1)
    return found
