"""The one way to carry out a plan: group after group, here or elsewhere, keeping each as it ends."""

from __future__ import annotations

from collections.abc import Generator, Iterator, Mapping
from concurrent.futures import CancelledError
from contextlib import ExitStack, closing
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from pathlib import Path

from infermeter.core.analysis.problems import nothing_compared
from infermeter.core.planning.control import control_of
from infermeter.core.planning.plan import Group, Plan, for_format
from infermeter.core.processes.live import LivePool
from infermeter.core.processes.pool import Pool, open_pool
from infermeter.core.processes.workspace import Workspace
from infermeter.core.running import save_pass as saving
from infermeter.core.running.bench import Bench
from infermeter.core.running.completing import completed
from infermeter.core.running.edits import Edits
from infermeter.core.running.gpus import over_gpus
from infermeter.core.running.journal import Journal, choose_path
from infermeter.core.spec.record import Finding, Record, Run
from infermeter.errors import UsageError, install_line
from infermeter.formats import check_expressible, choose_format
from infermeter.formats.destinations import Input, check_destinations, inputs_of_case
from infermeter.formats.saving import check_writable
from infermeter.report.progress import ProgressBar
from infermeter.sources.program import Program

_Parts = Generator[tuple[Group, Record], None, None]


@dataclass(frozen=True)
class Delivery:
    """Where results go, and what is shown meanwhile."""

    output: Path | None = None
    format: str | None = None
    resume: bool = False
    verbose: bool = False
    #: The command line, for the record.
    command: list[str] | None = None
    #: The folder for the measured models.
    save: Path | None = None
    #: What the progress bar says of a search that this is a step of.
    note: str = ""
    #: The file that the plan was read from, which no result may replace.
    config: Path | None = None


@dataclass
class Execution:
    #: The format that was asked for, and the file that still has to be written in it.
    format: str
    unwritten: Path | None
    #: Where measurements are kept as they come.
    journal: Path
    #: What was finished, in the plan's order.
    record: Record = field(default_factory=Record)
    kept: bool = False
    #: How many groups were there already.
    resumed: int = 0
    #: What stopped it early. The caller shows what was finished, or raises it again.
    interrupt: KeyboardInterrupt | None = None

    def add(self, step: Execution) -> None:
        """Take in a step of a search, and raise what interrupted it."""
        for part in ("runs", "results", "comparisons", "findings"):
            getattr(self.record, part).extend(getattr(step.record, part))
        self.kept |= step.kept
        self.resumed += step.resumed
        if step.interrupt:
            raise step.interrupt


def execute(
    plan: Plan, delivery: Delivery | None = None, live: Mapping[str, Program] | None = None, pool: Pool | None = None
) -> Execution:
    """`live` holds any objects behind the models' names. A `pool` stays open, so the next plan finds it warm."""
    delivery = delivery or Delivery()
    plan = for_format(completed(plan, live or ()), choose_format(delivery.format, delivery.output))
    if delivery.save:
        plan = replace(plan, runs_every_input=True)
    execution = execution_for(plan, delivery, live)
    with ExitStack() as stack:
        _Sweep(plan, delivery, execution, live, pool, stack).run()
    return execution


def execution_for(plan: Plan, delivery: Delivery, live: Mapping[str, Program] | None = None) -> Execution:
    """One that is still empty, once it is sure that the results can go where they should."""
    format, output = choose_format(delivery.format, delivery.output), delivery.output
    check_expressible(format, [case for group in plan.groups for case in group.cases])
    if output or delivery.save:
        check_destinations(_inputs_of(plan, delivery, live or {}), output, delivery.save)
    if output:
        check_writable(output, format)
    if delivery.save:
        saving.check_folder(plan, delivery.save, live or ())
    if output and (format == "jsonl" or output.suffix.lower() == ".jsonl"):
        execution = Execution(format, None, output)
    else:
        first, keys = plan.groups[0].cases[0], list(map(plan.key, plan.groups))
        execution = Execution(
            format, output, choose_path(control_of(first.workload).journal_name(first), keys, delivery.resume)
        )
    return execution


def _inputs_of(plan: Plan, delivery: Delivery, live: Mapping[str, Program]) -> Iterator[Input]:
    if delivery.config:
        yield Input("the config", delivery.config)
    seen = set()
    for case in (case for group in plan.groups for case in group.cases):
        options = {**case.given(), "model": None if case.model in live else case.model}
        if (texts := repr([value for value in options.values() if not isinstance(value, int)])) not in seen:
            seen.add(texts)
            yield from inputs_of_case(options)


class _Sweep:
    def __init__(
        self,
        plan: Plan,
        delivery: Delivery,
        execution: Execution,
        live: Mapping[str, Program] | None,
        pool: Pool | None,
        stack: ExitStack,
    ) -> None:
        self.plan, self.delivery, self.execution, self.live, self.pool = plan, delivery, execution, live, pool
        self.progress = ProgressBar(len(plan.groups), delivery.note)
        self._done: dict[str, Record] = {}
        self._stack = stack
        self._edits = Edits({plan.key(group): group for group in plan.groups})
        self._weights: dict[str, str] = {}

    def run(self) -> None:
        keys, journal = list(map(self.plan.key, self.plan.groups)), Journal(self.execution.journal)
        try:
            earlier = _by_group(journal.open())
            self._done = {key: earlier[key] for key in keys if self.delivery.resume and key in earlier}
            self._done = self._edits.unedited(self._done)
            self.execution.resumed = len(self._done)
            if waiting := [group for group, key in zip(self.plan.groups, keys) if key not in self._done]:
                if self.delivery.save:
                    self._weights = saving.check_models(self._pool, waiting)
                self._keep(self._parts(waiting), journal)
        except KeyboardInterrupt as interrupt:
            self.execution.interrupt = interrupt
        finally:
            self.progress.clear()
            self._close(journal, keys)
        if self.delivery.save and not self.execution.interrupt:
            self._save(self.delivery.save)

    def _save(self, folder: Path) -> None:
        def tell(name: str) -> None:
            self.progress(len(self._done), name, "saving", 0.0)

        try:
            saving.save_sides(self._pool, self.plan, self.execution.record, folder, self._weights, tell)
        except KeyboardInterrupt as interrupt:
            self.execution.interrupt = interrupt
        finally:
            self.progress.clear()

    def _keep(self, parts: _Parts, journal: Journal) -> None:
        runs: dict[str, Run] = {}
        with closing(parts):
            for group, part in parts:
                part = self._edits.stamped(self.plan.key(group), part)
                journal.append(replace(part, runs=[run for run in part.runs if run.id not in runs]))
                self._done[self.plan.key(group)] = replace(part, runs=[runs.setdefault(r.id, r) for r in part.runs])
                self.progress(len(self._done), _title(group), "done with", 0.0)

    def _close(self, journal: Journal, keys: list[str]) -> None:
        journal.close()
        record = self.execution.record
        parts = [self._done[key] for key in keys if key in self._done]
        record.runs.extend({run.id: run for part in parts for run in part.runs}.values())
        record.results.extend(result for part in parts for result in part.results)
        record.comparisons.extend(each for part in parts for each in part.comparisons)
        record.findings.extend(self._edits.findings())
        has_failed = any(result.status == "failed" for result in record.results)
        if record.results and not (self.execution.interrupt or has_failed):
            record.findings.extend(nothing_compared(record.comparisons, self.plan.rules))
        self.execution.kept = bool(record.results) and not journal.error
        if journal.error:
            message = (
                f"Results could not be kept in {journal.path}: {journal.error.strerror}. "
                "Free some space, or give -o on another disk."
            )
            record.findings.append(Finding("not_saved", message))

    def _parts(self, groups: list[Group]) -> _Parts:
        effort = self.plan.effort
        if (effort.cluster or effort.gpus) and (self.live or (effort.cluster and effort.gpus)):
            raise UsageError("cluster and gpus go neither together nor with a live object. Use one, and a factory.")
        self.progress(len(self._done), _title(groups[0]), "importing", 0.0)
        if effort.cluster:
            yield from self._on_cluster(groups)
        elif effort.gpus:
            yield from over_gpus(self.plan, groups, self.delivery.command, self.delivery.verbose)
        else:
            bench = Bench(self.plan, self._pool, self.delivery.command)
            bench.start(groups)
            yield from bench.measure_all(groups, lambda group: partial(self._tell, _title(group)))

    def _tell(self, title: str, doing: str, share: float) -> None:
        self.progress(len(self._done), title, doing, share)

    @cached_property
    def _pool(self) -> Pool | LivePool:
        if self.live:
            return LivePool(self._stack.enter_context(closing(Workspace())), self.live)
        return self.pool or self._stack.enter_context(open_pool(self.plan.effort.timeout, self.delivery.verbose))

    def _on_cluster(self, groups: list[Group]) -> _Parts:
        try:
            from infermeter.core.running.cluster import on_cluster
        except ModuleNotFoundError as error:
            raise UsageError(f"--cluster needs {error.name}: {install_line('cluster')}") from None
        try:
            yield from on_cluster(self.plan, groups, self.delivery.command)
        except (OSError, CancelledError) as error:
            kept = f"{len(self._done)} cases are kept in {self.execution.journal}. Run again with --resume."
            raise UsageError(f"The cluster was lost: {error or 'its scheduler ended'}. {kept}") from None


def _title(group: Group) -> str:
    return control_of(group.cases[0].workload).progress_title(group.cases[0], group.swept)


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
