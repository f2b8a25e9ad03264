"""Measures and analyses a plan's groups in one place: this process, one GPU's thread, or a worker of a cluster."""

from __future__ import annotations

import json
import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from datetime import datetime, timezone

from infermeter.core.analysis.causes import with_explanations
from infermeter.core.analysis.comparable import why_incomparable
from infermeter.core.analysis.correctness import with_correctness
from infermeter.core.analysis.group import analyse_group, case_as_used
from infermeter.core.analysis.measured import Context
from infermeter.core.analysis.real_inputs import Judging, with_real_inputs
from infermeter.core.analysis.workload import analysis_of
from infermeter.core.measuring.loop import Loop, Progress
from infermeter.core.measuring.output_pass import OutputPass
from infermeter.core.measuring.profiling import check_explaining, profiles
from infermeter.core.measuring.quality_pass import QualityPass
from infermeter.core.planning.control import control_of
from infermeter.core.planning.plan import Group, Plan
from infermeter.core.processes.inspection import check_cases
from infermeter.core.processes.live import LivePool
from infermeter.core.processes.pool import Pool
from infermeter.core.running.largest_batch import measure_largest
from infermeter.core.running.machine import describe_machine
from infermeter.core.running.real_inputs import read_data
from infermeter.core.running.same_inputs import share_inputs
from infermeter.core.running.shape_turns import split_into_turn_takers, take_turns
from infermeter.core.spec import registry
from infermeter.core.spec.case import MAX_BATCH, Case
from infermeter.core.spec.load import searched_load_option
from infermeter.core.spec.record import TURNS_WITH, Error, Record, Run
from infermeter.core.spec.settings import SamplingSettings
from infermeter.core.spec.trace import Outcome
from infermeter.core.text.secrets import redact, secret_values
from infermeter.search.capacity.search import CapacityLoop, check_search


def secrets_of(plan: Plan) -> list[str]:
    """Return the texts that must be redacted from a plan's results: secrets in the environment and in its cases."""
    cases = [case for group in plan.groups for case in group.cases]
    api_keys = []
    for case in cases:
        if case.key_from:
            variables = {**os.environ, **case.env}
            api_keys.append({"api_key": variables.get(case.key_from)})
    return secret_values(os.environ, *api_keys, *(case.given() for case in cases))


def context_of(plan: Plan, group: Group, run: Run, secrets: list[str]) -> Context:
    """Return what the analysis needs to know about one of a plan's groups."""
    sampling_settings, rules = plan.settings(group)
    return Context(
        run=run,
        group=plan.key(group),
        changes=group.changes,
        swept=group.swept,
        sampling_settings=sampling_settings,
        rules=rules,
        secrets=secrets,
        known=group.known,
        also_changed=group.also_changed,
    )


@dataclass
class GroupRunner:
    """Turns a plan's groups into records, with the workers of one pool. Call `start` before measuring."""

    plan: Plan
    pool: Pool | LivePool
    #: The command line, for the record.
    command: list[str] | None = None
    #: Where a sweep is spread over GPUs, the one that stands for `cuda` here.
    gpu: int | None = None

    def start(self, groups: Sequence[Group]) -> None:
        """Check every case and read its data, so that bad input is reported before anything is measured."""
        for group in groups:
            sampling_settings, _ = self.plan.settings(group)
            check_search(group.cases, sampling_settings)
            if sampling_settings.explain:
                check_explaining(group.cases)
        self._errors_by_case_id = self._check_cases([case for group in groups for case in group.cases])
        read_data(self.plan, list(groups), self.pool)
        share_inputs(self.plan, list(groups), self.pool)
        self._secrets = secrets_of(self.plan)
        self._run = self._describe_run(groups[0])

    def _check_cases(self, cases: list[Case]) -> dict[int, Error]:
        """Raise `UsageError` for a case that cannot be right. Return the errors of those that cannot run, by `id`."""
        if not isinstance(self.pool, Pool):
            self.pool.check(cases)
            return {}
        errors = check_cases(self.pool, [self._on_own_gpu(case) for case in cases])
        return {id(cases[index]): error for index, error in errors.items()}

    def _describe_run(self, first_group: Group) -> Run:
        """Return the record's entry for this run: the machine, the time, the command and the settings."""
        sampling_settings, rules = self.plan.settings(first_group)
        case = first_group.cases[0]
        is_compared = len(first_group.cases) > 1
        budget = sampling_settings.time or registry.workload(case.workload).sampling_defaults(case, is_compared).budget
        settings = redact({**vars(sampling_settings), "time": budget, **vars(rules)})
        return Run(
            os.urandom(8).hex(),
            redact({**describe_machine(), **self.pool.environment(case)}),
            datetime.now(timezone.utc).isoformat(timespec="seconds"),
            redact(self.command, self._secrets),
            json.loads(json.dumps(settings)),  # as they will be when they are read from a file
        )

    def _on_own_gpu(self, case: Case) -> Case:
        """Return the case with this runner's GPU, if it has one, in place of a plain `cuda`."""
        if self.gpu is None or case.device != "cuda":
            return case
        return replace(case, device=f"cuda:{self.gpu}")

    def measure_all(
        self, groups: Sequence[Group], progress_of: Callable[[Group], Progress]
    ) -> Iterator[tuple[Group, Record]]:
        """Measure the groups, and yield each with its record as it ends. The shapes of a sweep take turns."""
        for turn_takers in split_into_turn_takers(self.plan, groups):
            if len(turn_takers) > 1 and isinstance(self.pool, Pool):
                yield from self._measure_in_turns(turn_takers, self.pool, progress_of)
            else:
                for group in turn_takers:
                    yield group, self.measure(group, progress_of(group))

    def _measure_in_turns(
        self, groups: list[Group], pool: Pool, progress_of: Callable[[Group], Progress]
    ) -> Iterator[tuple[Group, Record]]:
        """Measure groups of one side each, round by round in turn, and yield each with its record as it ends."""
        cases = [self._on_own_gpu(group.cases[0]) for group in groups]
        turns_id = os.urandom(4).hex()
        pool.keep(cases)
        loops = [self._make_loop(group, [case], progress_of(group)) for group, case in zip(groups, cases)]
        with closing(take_turns(loops, pool)) as outcomes:
            for index, outcome in outcomes:
                outcome.traces[0].facts[TURNS_WITH] = turns_id
                group = groups[index]
                yield group, self._analyse(group, [cases[index]], outcome, progress_of(group))
        pool.forget()

    def measure(self, group: Group, progress: Progress) -> Record:
        """Measure one group, and return its record."""

        def run_loop(cases: list[Case]) -> Outcome:
            self.pool.keep(cases)
            loop = self._make_loop(group, cases, progress)
            if isinstance(self.pool, Pool):
                traces = [side.trace for side in loop.sides]
                sampling_settings, _ = self.plan.settings(group)
                control_of(cases[0].workload).before_timing(self.pool, cases, traces, sampling_settings, progress)
            return loop.run()

        cases = [self._on_own_gpu(case) for case in group.cases]
        if isinstance(self.pool, Pool) and any(case.batch == MAX_BATCH for case in cases):
            cases, outcome = measure_largest(cases, self.pool, progress, run_loop)
        else:
            outcome = run_loop(cases)
        record = self._analyse(group, cases, outcome, progress)
        self.pool.forget()
        return record

    def _make_loop(self, group: Group, cases: list[Case], progress: Progress) -> Loop:
        """Return the measuring loop for a group's cases. A side that failed its check starts out with that error."""
        sampling_settings, rules = self.plan.settings(group)
        if isinstance(self.pool, Pool):
            self.pool.gated_metrics = dict(rules.fail_if_worse)
        loop_type = CapacityLoop if searched_load_option(cases[0].given()) else Loop
        loop = loop_type(cases, self.pool, sampling_settings, rules, self.plan.share(rules), progress)
        for side, planned_case in zip(loop.sides, group.cases):
            side.trace.error = self._errors_by_case_id.get(id(planned_case))
        return loop

    def _analyse(self, group: Group, cases: list[Case], outcome: Outcome, progress: Progress) -> Record:
        """Run the untimed passes over a group that has been timed, and return its record."""
        sampling_settings, rules = self.plan.settings(group)
        control_of(cases[0].workload).after_timing(self.pool, cases, outcome.traces)
        self._check_outputs(cases, outcome, sampling_settings, progress)
        judging = Judging(sampling_settings, rules, self._secrets, self.plan.accepts_equal_outputs)
        scores = {}
        if self.plan.judges_quality:
            alpha = self.plan.error_share * (1 - rules.confidence)
            kept_answers = self.pool.kept_answers if isinstance(self.pool, Pool) else None
            quality_pass = QualityPass(cases, outcome, self.pool, progress, kept_answers)
            scores = quality_pass.run(sampling_settings, rules, alpha, self.plan.runs_every_input)
            if isinstance(self.pool, Pool):
                for workload in dict.fromkeys(case.workload for case in cases):
                    control_of(workload).judge_answers(self.pool, cases, outcome.traces, judging, alpha, progress)
        environments = [redact(self.pool.environment(case)) for case in cases]
        context = context_of(self.plan, group, self._run, self._secrets)
        record = analyse_group(cases, environments, outcome, context)
        record = with_real_inputs(record, scores, judging)
        record = with_correctness(record)
        if sampling_settings.explain:
            record = with_explanations(record, profiles(cases, outcome, self.pool, progress), self._secrets)
        for trace in outcome.traces:
            for file in trace.outputs.values():
                file.unlink(missing_ok=True)
        return replace(record, runs=[self._run])

    def _check_outputs(
        self, cases: list[Case], outcome: Outcome, sampling_settings: SamplingSettings, progress: Progress
    ) -> None:
        """Run the pass on fresh inputs for each candidate that should give the baseline's outputs."""
        alive = [side for side, trace in enumerate(outcome.traces) if not trace.error]
        if len(alive) < 2:
            return
        baseline, *others = alive
        if not analysis_of(cases[baseline].workload).compares_fresh_inputs():
            return
        asked_and_used = {side: (cases[side], case_as_used(cases[side], outcome.traces[side])) for side in alive}
        is_live = not self.pool.isolated
        candidates = []
        for side in others:
            if not why_incomparable(asked_and_used[baseline], asked_and_used[side], sampling_settings, is_live):
                candidates.append(side)
        if candidates:
            output_pass = OutputPass(cases, outcome, self.pool, progress)
            output_pass.run(baseline, candidates, self.plan.judges_quality, self.plan.runs_every_input)
