"""A whole run: measure group after group, here or elsewhere, keeping each as it ends."""

from __future__ import annotations

from collections.abc import Callable, Generator, Mapping
from concurrent.futures import CancelledError
from contextlib import ExitStack, closing
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from infermeter.engine.planning.plan import Group, Plan
from infermeter.engine.processes.live import LivePool
from infermeter.engine.processes.pool import Pool, open_pool
from infermeter.engine.processes.workspace import Workspace
from infermeter.engine.running.bench import Bench
from infermeter.engine.running.gpus import over_gpus
from infermeter.engine.running.journal import Journal, choose_path
from infermeter.errors import UsageError, install_line
from infermeter.models import Program
from infermeter.spec.record import Finding, Record, Run
from infermeter.text.spelling import operator_words

#: Told how many groups are done, the group's name, what is going on, and the share of it that is spent.
SweepProgress = Callable[[int, str, str, float], None]
_Parts = Generator[tuple[Group, Record], None, None]


@dataclass
class Sweep:
    plan: Plan
    #: The objects behind the model names, where they are live.
    live: Mapping[str, Program] | None = None
    #: Where measurements are kept; by default a new file in `.infermeter/`.
    path: Path | None = None
    resume: bool = False
    verbose: bool = False
    command: list[str] | None = None
    progress: SweepProgress = lambda done, name, doing, share: None
    #: One that is open already, with whatever it has imported.
    pool: Pool | None = None

    def __post_init__(self) -> None:
        #: What is finished, in the plan's order. It is valid when `run` ends, even if that was interrupted.
        self.record = Record()
        self.resumed = 0
        self.kept = False
        self._done: dict[str, Record] = {}

    def run(self) -> Record:
        keys, first = [self.plan.key(group) for group in self.plan.groups], self.plan.groups[0].cases[0]
        self.path = self.path or choose_path("ops" if first.workload == "op" else first.model, keys, self.resume)
        journal = Journal(self.path)
        try:
            earlier = _by_group(journal.open())
            self._done = {key: earlier[key] for key in keys if self.resume and key in earlier}
            self.resumed = len(self._done)
            if waiting := [group for group, key in zip(self.plan.groups, keys) if key not in self._done]:
                self._keep(self._parts(waiting), journal)
        finally:
            self._close(journal, keys)
        return self.record

    def _keep(self, parts: _Parts, journal: Journal) -> None:
        runs: dict[str, Run] = {}
        with closing(parts):
            for group, part in parts:
                journal.append(replace(part, runs=[run for run in part.runs if run.id not in runs]))
                self._done[self.plan.key(group)] = replace(part, runs=[runs.setdefault(r.id, r) for r in part.runs])
                self.progress(len(self._done), _title(group), "done with", 0.0)

    def _close(self, journal: Journal, keys: list[str]) -> None:
        journal.close()
        parts = [self._done[key] for key in keys if key in self._done]
        self.record.runs.extend({run.id: run for part in parts for run in part.runs}.values())
        self.record.results.extend(result for part in parts for result in part.results)
        self.record.comparisons.extend(each for part in parts for each in part.comparisons)
        self.kept = bool(self.record.results) and not journal.error
        if journal.error:
            message = (
                f"Results could not be kept in {journal.path}: {journal.error.strerror}. "
                "Free some space, or give -o on another disk."
            )
            self.record.findings.append(Finding("not_saved", message))

    def _parts(self, groups: list[Group]) -> _Parts:
        effort = self.plan.effort
        if (effort.cluster or effort.gpus) and (self.live or (effort.cluster and effort.gpus)):
            raise UsageError("cluster and gpus go neither together nor with a live object. Use one, and a factory.")
        self.progress(len(self._done), _title(groups[0]), "importing", 0.0)
        if effort.cluster:
            yield from self._on_cluster(groups)
        elif effort.gpus:
            yield from over_gpus(self.plan, groups, self.command, self.verbose)
        else:
            with ExitStack() as stack:
                bench = Bench(self.plan, self._pool(stack), self.command)
                bench.start(groups)
                for group in groups:
                    yield group, bench.measure(group, partial(self.progress, len(self._done), _title(group)))

    def _pool(self, stack: ExitStack) -> Pool | LivePool:
        if self.live:
            return LivePool(stack.enter_context(closing(Workspace())), self.live)
        return self.pool or stack.enter_context(open_pool(self.plan.effort.timeout, self.verbose))

    def _on_cluster(self, groups: list[Group]) -> _Parts:
        try:
            from infermeter.engine.running.cluster import on_cluster
        except ModuleNotFoundError as error:
            raise UsageError(f"--cluster needs {error.name}: {install_line('cluster')}") from None
        try:
            yield from on_cluster(self.plan, groups, self.command)
        except (OSError, CancelledError) as error:
            kept = f"{len(self._done)} cases are kept in {self.path}. Run again with --resume."
            raise UsageError(f"The cluster was lost: {error or 'its scheduler ended'}. {kept}") from None


def _title(group: Group) -> str:
    if group.cases[0].workload == "op":
        return f"{group.cases[0].model.rpartition(':')[2]} {operator_words(group.cases[0].params)}"
    given = {**group.cases[0].given(), **group.cases[0].params}
    return " ".join(f"{name}={given[name]}" for name in group.swept if name in given) or group.cases[0].model


def _by_group(record: Record) -> dict[str, Record]:
    """Each group's latest measurement."""
    parts: dict[str, Record] = {}
    runs = {run.id: run for run in record.runs}
    owners: dict[str, Record] = {}
    for result in record.results:
        if result.group:
            if not result.side and not result.parent:
                parts[result.group] = Record([runs[result.run]] if result.run in runs else [])
            owners[result.id] = parts.setdefault(result.group, Record())
            owners[result.id].results.append(result)
    for comparison in record.comparisons:
        if comparison.candidate in owners:
            owners[comparison.candidate].comparisons.append(comparison)
    return parts
