"""Carries out a plan: measures group after group, here or elsewhere, and keeps each in the journal as it ends."""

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
from infermeter.core.running import save_pass
from infermeter.core.running.deadline import was_cut_short
from infermeter.core.running.edits import Edits
from infermeter.core.running.file_options import with_options_from_files
from infermeter.core.running.gpu_sweep import over_gpus
from infermeter.core.running.group_runner import GroupRunner
from infermeter.core.running.journal import Journal, choose_path, latest_by_group
from infermeter.core.spec.record import Finding, Record, Run
from infermeter.errors import UsageError, install_line
from infermeter.formats import check_expressible, choose_format
from infermeter.formats.destinations import Input, check_destinations, inputs_of_case
from infermeter.formats.saving import check_writable
from infermeter.report.progress import ProgressBar
from infermeter.sources.program import Program

_MeasuredGroups = Generator[tuple[Group, Record], None, None]


@dataclass(frozen=True)
class Delivery:
    """Says where a plan's results go, and what is shown meanwhile."""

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
    """What came of carrying out a plan: its results, where they are kept, and whether it was interrupted."""

    #: The format that was asked for, and the file that still has to be written in it.
    format: str
    unwritten: Path | None
    #: Where measurements are kept as they come.
    journal: Path
    #: What was finished, in the plan's order.
    record: Record = field(default_factory=Record)
    #: Whether there are results, and the journal holds them.
    kept: bool = False
    #: How many groups were there already.
    resumed: int = 0
    #: What stopped it early. The caller shows what was finished, or raises it again.
    interrupt: KeyboardInterrupt | None = None

    def add(self, step: Execution) -> None:
        """Take in the results of one step of a search, and raise what interrupted that step, if anything did."""
        self.record.runs.extend(step.record.runs)
        self.record.results.extend(step.record.results)
        self.record.comparisons.extend(step.record.comparisons)
        self.record.findings.extend(step.record.findings)
        self.kept = self.kept or step.kept
        self.resumed += step.resumed
        if step.interrupt:
            raise step.interrupt

    def store_answer(self, answer: Record) -> None:
        """Add the answer of a search, a tuning or a bisection, to the record and to the journal."""
        self.record.tunings.extend(answer.tunings)
        self.record.bisections.extend(answer.bisections)
        with closing(Journal(self.journal)) as journal:
            journal.open()
            journal.append(answer)


def execute(
    plan: Plan, delivery: Delivery | None = None, live: Mapping[str, Program] | None = None, pool: Pool | None = None
) -> Execution:
    """Measure a plan's groups, keep them in a journal, save the models if that is asked, and return what came of it.

    `live` holds any objects behind the models' names. A `pool` stays open, so the next plan finds it warm.
    """
    delivery = delivery or Delivery()
    plan = with_options_from_files(plan, live or ())
    plan = for_format(plan, choose_format(delivery.format, delivery.output))
    if delivery.save:
        plan = replace(plan, runs_every_input=True)
    execution = execution_for(plan, delivery, live)
    with ExitStack() as stack:
        _Sweep(plan, delivery, execution, live, pool, stack).run()
    return execution


def execution_for(plan: Plan, delivery: Delivery, live: Mapping[str, Program] | None = None) -> Execution:
    """Check that a plan's results can go where they should, choose its journal, and return an empty `Execution`."""
    output = delivery.output
    format = choose_format(delivery.format, output)
    check_expressible(format, [case for group in plan.groups for case in group.cases])
    if output or delivery.save:
        check_destinations(_inputs_of(plan, delivery, live or {}), output, delivery.save)
    if output:
        check_writable(output, format)
    if delivery.save:
        save_pass.check_folder(plan, delivery.save, live or ())
    if output and (format == "jsonl" or output.suffix.lower() == ".jsonl"):
        return Execution(format, unwritten=None, journal=output)
    first_case = plan.groups[0].cases[0]
    journal_name = control_of(first_case.workload).journal_name(first_case)
    keys = [plan.key(group) for group in plan.groups]
    return Execution(format, unwritten=output, journal=choose_path(journal_name, keys, delivery.resume))


def _inputs_of(plan: Plan, delivery: Delivery, live: Mapping[str, Program]) -> Iterator[Input]:
    """Yield the files that a plan reads, which no result may overwrite."""
    if delivery.config:
        yield Input("the config", delivery.config)
    cases = [case for group in plan.groups for case in group.cases]
    # Finding a model's files means reading its code, so each model is looked at once.
    for model in dict.fromkeys(case.model for case in cases if case.model not in live):
        yield from inputs_of_case({"model": model})
    seen = set()
    for case in cases:
        options = {**case.given(), "model": None}
        # Cases that differ only in numbers, as those of a sweep over sizes do, read the same files.
        signature = repr([value for value in options.values() if not isinstance(value, int)])
        if signature not in seen:
            seen.add(signature)
            yield from inputs_of_case(options)


class _Sweep:
    """Carries out one plan, and fills in its `Execution`. What it opens stays open until `stack` is closed."""

    def __init__(
        self,
        plan: Plan,
        delivery: Delivery,
        execution: Execution,
        live: Mapping[str, Program] | None,
        pool: Pool | None,
        stack: ExitStack,
    ) -> None:
        self._plan = plan
        self._delivery = delivery
        self._execution = execution
        self._live = live
        self._callers_pool = pool
        self._stack = stack
        self._progress_bar = ProgressBar(len(plan.groups), delivery.note)
        self._keys = [plan.key(group) for group in plan.groups]
        #: The record of each group that is finished, by its key.
        self._finished: dict[str, Record] = {}
        self._edits = Edits(dict(zip(self._keys, plan.groups)))
        self._weight_hashes: dict[str, str] = {}

    def run(self) -> None:
        """Measure the groups that the journal lacks, and then save the models. Ctrl-C keeps what is finished."""
        journal = Journal(self._execution.journal)
        try:
            stored = latest_by_group(journal.open())
            if self._delivery.resume:
                self._resume_from(stored)
            waiting = [group for group, key in zip(self._plan.groups, self._keys) if key not in self._finished]
            if waiting:
                if self._delivery.save:
                    self._weight_hashes = save_pass.check_models(self._pool, waiting)
                self._store_each(self._measure(waiting), journal)
        except KeyboardInterrupt as interrupt:
            self._execution.interrupt = interrupt
        finally:
            self._progress_bar.clear()
            journal.close()
            self._assemble_record(journal)
        if self._delivery.save and not self._execution.interrupt:
            self._save_models(self._delivery.save)

    def _resume_from(self, stored: dict[str, Record]) -> None:
        """Count as finished each of the plan's groups that is stored, unless it was cut short or edited since."""
        planned = {}
        for key in self._keys:
            if key in stored and not was_cut_short(stored[key].results, stored[key].comparisons):
                planned[key] = stored[key]
        self._finished = self._edits.unedited(planned)
        self._execution.resumed = len(self._finished)

    @cached_property
    def _pool(self) -> Pool | LivePool:
        """Return the pool to measure with. Unless the caller gave one, it is opened on first use."""
        if self._live:
            workspace = self._stack.enter_context(closing(Workspace()))
            return LivePool(workspace, self._live)
        if self._callers_pool:
            return self._callers_pool
        return self._stack.enter_context(open_pool(self._plan.sampling_settings.timeout, self._delivery.verbose))

    def _measure(self, groups: list[Group]) -> _MeasuredGroups:
        """Measure groups on a cluster, on several GPUs or here, and yield each with its record as it ends."""
        sampling_settings = self._plan.sampling_settings
        chosen = [choice for choice in (sampling_settings.cluster, sampling_settings.gpus, self._live) if choice]
        if len(chosen) > 1:
            raise UsageError("cluster and gpus go neither together nor with a live object. Use one, and a factory.")
        self._show_progress(_title(groups[0]), "importing")
        if sampling_settings.cluster:
            yield from self._measure_on_cluster(groups)
        elif sampling_settings.gpus:
            yield from over_gpus(self._plan, groups, self._delivery.command, self._delivery.verbose)
        else:
            runner = GroupRunner(self._plan, self._pool, self._delivery.command)
            runner.start(groups)
            yield from runner.measure_all(groups, lambda group: partial(self._show_progress, _title(group)))

    def _measure_on_cluster(self, groups: list[Group]) -> _MeasuredGroups:
        """Yield groups as the cluster finishes them. Raise `UsageError` if Dask is missing or the cluster is lost."""
        try:
            from infermeter.core.running.cluster import on_cluster
        except ModuleNotFoundError as error:
            raise UsageError(f"--cluster needs {error.name}: {install_line('cluster')}") from None
        try:
            yield from on_cluster(self._plan, groups, self._delivery.command)
        except (OSError, CancelledError) as error:
            remedy = f"{len(self._finished)} cases are kept in {self._execution.journal}. Run again with --resume."
            raise UsageError(f"The cluster was lost: {error or 'its scheduler ended'}. {remedy}") from None

    def _store_each(self, measured_groups: _MeasuredGroups, journal: Journal) -> None:
        """Append each group to the journal as it ends. A run is written once, with the first of its groups."""
        runs_by_id: dict[str, Run] = {}
        with closing(measured_groups):
            for group, record in measured_groups:
                key = self._plan.key(group)
                record = self._edits.stamped(key, record)
                new_runs = [run for run in record.runs if run.id not in runs_by_id]
                journal.append(replace(record, runs=new_runs))
                runs_by_id.update({run.id: run for run in new_runs})
                self._finished[key] = replace(record, runs=[runs_by_id[run.id] for run in record.runs])
                self._show_progress(_title(group), "done with")

    def _assemble_record(self, journal: Journal) -> None:
        """Put the finished groups into the execution's record in the plan's order, with findings on the whole run."""
        record = self._execution.record
        group_records = [self._finished[key] for key in self._keys if key in self._finished]
        runs_by_id: dict[str, Run] = {}
        for group_record in group_records:
            runs_by_id.update({run.id: run for run in group_record.runs})
            record.results.extend(group_record.results)
            record.comparisons.extend(group_record.comparisons)
        record.runs.extend(runs_by_id.values())
        record.findings.extend(self._edits.findings())
        has_failed = any(result.status == "failed" for result in record.results)
        if record.results and not self._execution.interrupt and not has_failed:
            record.findings.extend(nothing_compared(record.comparisons, self._plan.rules))
        self._execution.kept = bool(record.results) and not journal.error
        if journal.error:
            message = (
                f"Results could not be kept in {journal.path}: {journal.error.strerror}. "
                "Free some space, or give -o on another disk."
            )
            record.findings.append(Finding("not_saved", message))

    def _save_models(self, folder: Path) -> None:
        """Save the measured sides in a folder, as `--save` asks."""
        announce = partial(self._show_progress, activity="saving")
        try:
            save_pass.save_sides(self._pool, self._plan, self._execution.record, folder, self._weight_hashes, announce)
        except KeyboardInterrupt as interrupt:
            self._execution.interrupt = interrupt
        finally:
            self._progress_bar.clear()

    def _show_progress(self, title: str, activity: str, share: float = 0.0) -> None:
        """Show what is being done to the group with this title, and which share of that group is done."""
        self._progress_bar(len(self._finished), title, activity, share)


def _title(group: Group) -> str:
    """Return what the progress bar calls a group."""
    baseline = group.cases[0]
    return control_of(baseline.workload).progress_title(baseline, group.swept)
