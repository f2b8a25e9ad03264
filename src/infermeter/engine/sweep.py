"""A whole run: check every case, then measure group after group, keeping each as it ends."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping
from contextlib import ExitStack, closing
from dataclasses import dataclass
from datetime import datetime, timezone
from functools import partial
from pathlib import Path

from infermeter.analysis.group import Context, analyse_group
from infermeter.case import MAX_BATCH, Case, operator_words
from infermeter.engine.journal import Journal, choose_path
from infermeter.engine.largest import measure_largest
from infermeter.engine.live import LivePool
from infermeter.engine.loop import Loop, Progress
from infermeter.engine.machine import describe_machine
from infermeter.engine.plan import Group, Plan
from infermeter.engine.pool import Pool, open_pool
from infermeter.engine.schedule import pace_of
from infermeter.engine.workspace import Workspace
from infermeter.models import Program
from infermeter.record import Error, Finding, Record, Run
from infermeter.secrets import redact, secret_values
from infermeter.trace import Outcome

#: Told how many groups are done, the group's name, what is going on, and the share of it that is spent.
SweepProgress = Callable[[int, str, str, float], None]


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
        #: What is finished. It stays valid if `run` is interrupted.
        self.record = Record()
        self.resumed = 0
        self.kept = False
        cases = [case for group in self.plan.groups for case in group.cases]
        keys = ({"key": {**os.environ, **case.env}.get(case.key_from)} for case in cases if case.key_from)
        self._secrets = list(
            set(secret_values(os.environ, *keys, *(each for c in cases for each in (c.env, c.params))))
        )

    def run(self) -> Record:
        keys = [self.plan.key(group) for group in self.plan.groups]
        first = self.plan.groups[0].cases[0]
        self.path = self.path or choose_path("ops" if first.workload == "op" else first.model, keys, self.resume)
        journal = Journal(self.path)
        with ExitStack() as stack:
            stack.callback(self._close, journal)
            earlier = _by_group(journal.open())
            finished = earlier if self.resume else {}
            waiting = [group for group, key in zip(self.plan.groups, keys) if key not in finished]
            measure = self._start(stack, waiting, journal) if waiting else None
            for done, (group, key) in enumerate(zip(self.plan.groups, keys)):
                if key in finished:
                    self.resumed += 1
                    self._add(finished[key])
                elif measure:
                    part = measure(group, partial(self.progress, done, _title(group)))
                    self._add(part)
                    journal.append(part)
        return self.record

    def _add(self, part: Record) -> None:
        self.record.runs.extend(run for run in part.runs if run not in self.record.runs)
        self.record.results.extend(part.results)
        self.record.comparisons.extend(part.comparisons)

    def _close(self, journal: Journal) -> None:
        journal.close()
        self.kept = bool(self.record.results) and not journal.error
        if journal.error:
            message = (
                f"Results could not be kept in {journal.path}: {journal.error.strerror}. "
                "Free some space, or give -o on another disk."
            )
            self.record.findings.append(Finding("not_saved", message))

    def _start(self, stack: ExitStack, groups: list[Group], journal: Journal) -> Callable[[Group, Progress], Record]:
        pool: Pool | LivePool
        if self.live:
            pool = LivePool(stack.enter_context(closing(Workspace())), self.live)
        else:
            pool = self.pool or stack.enter_context(open_pool(self.plan.effort.timeout, self.verbose))
        self.progress(0, _title(groups[0]), "importing", 0.0)
        cases = [case for group in groups for case in group.cases]
        errors = {id(cases[index]): error for index, error in pool.check(cases).items()}
        pace = pace_of(cases[0], len(groups[0].cases) > 1)
        run = Run(
            os.urandom(8).hex(),
            redact({**describe_machine(), **pool.environment(cases[0])}),
            datetime.now(timezone.utc).isoformat(timespec="seconds"),
            redact(self.command, self._secrets),
            {**vars(self.plan.effort), "time": self.plan.effort.time or pace.budget, **vars(self.plan.rules)},
        )
        self.record.runs.append(run)
        journal.append(Record([run]))
        return partial(self._measure, pool, run, errors)

    def _measure(
        self, pool: Pool | LivePool, run: Run, errors: dict[int, Error], group: Group, progress: Progress
    ) -> Record:
        plan = self.plan

        def measure(cases: list[Case]) -> Outcome:
            pool.keep(cases)
            loop = Loop(cases, pool, plan.effort, plan.rules, plan.alpha, progress)
            for side, asked in zip(loop.sides, group.cases):
                side.trace.error = errors.get(id(asked))
            return loop.run()

        cases = list(group.cases)
        if isinstance(pool, Pool) and any(case.batch == MAX_BATCH for case in cases):
            cases, outcome = measure_largest(cases, pool, progress, measure)
        else:
            outcome = measure(cases)
        environments = [redact(pool.environment(case)) for case in cases]
        context = Context(
            run, plan.key(group), group.changes, group.swept, plan.effort, plan.rules, self._secrets, group.known
        )
        part = analyse_group(cases, environments, outcome, context)
        pool.forget()
        for trace in outcome.traces:
            for file in trace.outputs.values():
                file.unlink(missing_ok=True)
        return part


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
