"""One place that measures a plan's groups, one at a time: this process, or a worker of a cluster."""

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
from infermeter.core.running.shapes import in_turns, take_turns
from infermeter.core.spec import registry
from infermeter.core.spec.case import MAX_BATCH, Case
from infermeter.core.spec.load import searched
from infermeter.core.spec.record import TURNS_WITH, Error, Record, Run
from infermeter.core.spec.settings import SamplingSettings
from infermeter.core.spec.trace import Outcome
from infermeter.core.text.secrets import redact, secret_values
from infermeter.search.capacity.search import CapacityLoop, check_search


def secrets_of(plan: Plan) -> list[str]:
    cases = [case for group in plan.groups for case in group.cases]
    keys = ({"api_key": {**os.environ, **case.env}.get(case.key_from)} for case in cases if case.key_from)
    return secret_values(os.environ, *keys, *(case.given() for case in cases))


def context_of(plan: Plan, group: Group, run: Run, secrets: list[str]) -> Context:
    about = (group.changes, group.swept, *plan.settings(group), secrets, group.known, group.also_changed)
    return Context(run, plan.key(group), *about)


@dataclass
class Bench:
    plan: Plan
    pool: Pool | LivePool
    command: list[str] | None = None
    #: Where a sweep is spread over GPUs, the one that stands for `cuda` here.
    gpu: int | None = None

    def _placed(self, case: Case) -> Case:
        return case if self.gpu is None or case.device != "cuda" else replace(case, device=f"cuda:{self.gpu}")

    def start(self, groups: Sequence[Group]) -> Run:
        """Check every case, so that bad input is told before anything is measured."""
        cases = [case for group in groups for case in group.cases]
        for group in groups:
            check_search(group.cases, self.plan.settings(group)[0])
            if self.plan.settings(group)[0].explain:
                check_explaining(group.cases)
        found: dict[int, Error] = {}
        if isinstance(self.pool, Pool):
            found = check_cases(self.pool, list(map(self._placed, cases)))
        else:
            self.pool.check(cases)
        read_data(self.plan, list(groups), self.pool)
        share_inputs(self.plan, list(groups), self.pool)
        self._errors: dict[int, Error] = {id(cases[index]): error for index, error in found.items()}
        self._secrets, (effort, rules) = secrets_of(self.plan), self.plan.settings(groups[0])
        budget = effort.time or registry.workload(cases[0].workload).pace(cases[0], len(groups[0].cases) > 1).budget
        self._run = Run(
            os.urandom(8).hex(),
            redact({**describe_machine(), **self.pool.environment(cases[0])}),
            datetime.now(timezone.utc).isoformat(timespec="seconds"),
            redact(self.command, self._secrets),
            json.loads(json.dumps(redact({**vars(effort), "time": budget, **vars(rules)}))),  # as it will be read
        )
        return self._run

    def measure_all(
        self, groups: Sequence[Group], progress: Callable[[Group], Progress]
    ) -> Iterator[tuple[Group, Record]]:
        """Each group as it ends. The shapes of a sweep take turns."""
        pool = self.pool
        for together in in_turns(self.plan, groups):
            if not (together[1:] and isinstance(pool, Pool)):
                yield from ((group, self.measure(group, progress(group))) for group in together)
                continue
            cases, name = [self._placed(group.cases[0]) for group in together], os.urandom(4).hex()
            pool.keep(cases)
            loops = [self._loop(group, [case], progress(group)) for group, case in zip(together, cases)]
            with closing(take_turns(loops, pool)) as ended:
                for place, outcome in ended:
                    outcome.traces[0].facts[TURNS_WITH] = name
                    group = together[place]
                    yield group, self._analysed(group, [cases[place]], outcome, progress(group))
            pool.forget()

    def _loop(self, group: Group, cases: list[Case], progress: Progress) -> Loop:
        effort, rules = self.plan.settings(group)
        if isinstance(self.pool, Pool):
            self.pool.repeated = dict(rules.fail_if_worse)
        loop = (CapacityLoop if searched(cases[0].given()) else Loop)(
            cases, self.pool, effort, rules, self.plan.share(rules), progress
        )
        for side, asked in zip(loop.sides, group.cases):
            side.trace.error = self._errors.get(id(asked))
        return loop

    def measure(self, group: Group, progress: Progress) -> Record:
        def measure(cases: list[Case]) -> Outcome:
            self.pool.keep(cases)
            return self._loop(group, cases, progress).run()

        cases = list(map(self._placed, group.cases))
        if isinstance(self.pool, Pool) and any(case.batch == MAX_BATCH for case in cases):
            cases, outcome = measure_largest(cases, self.pool, progress, measure)
        else:
            outcome = measure(cases)
        part = self._analysed(group, cases, outcome, progress)
        self.pool.forget()
        return part

    def _analysed(self, group: Group, cases: list[Case], outcome: Outcome, progress: Progress) -> Record:
        pool, (effort, rules) = self.pool, self.plan.settings(group)
        control_of(cases[0].workload).after_timing(pool, cases, outcome.traces)
        self._check_outputs(cases, outcome, effort, progress)
        scores = {}
        if self.plan.judges_quality:
            alpha = self.plan.error_share * (1 - rules.confidence)
            scores = QualityPass(cases, outcome, pool, progress).run(effort, rules, alpha, self.plan.runs_every_input)
        environments = [redact(pool.environment(case)) for case in cases]
        part = analyse_group(cases, environments, outcome, context_of(self.plan, group, self._run, self._secrets))
        part = with_real_inputs(part, scores, Judging(effort, rules, self._secrets, self.plan.accepts_equal_outputs))
        part = with_correctness(part)
        if effort.explain:
            part = with_explanations(part, profiles(cases, outcome, pool, progress), self._secrets)
        for trace in outcome.traces:
            for file in trace.outputs.values():
                file.unlink(missing_ok=True)
        return replace(part, runs=[self._run])

    def _check_outputs(self, cases: list[Case], outcome: Outcome, effort: SamplingSettings, progress: Progress) -> None:
        """Run the pass on fresh inputs for each candidate that should give the baseline's outputs."""
        alive = [side for side, trace in enumerate(outcome.traces) if not trace.error]
        if not alive[1:] or not analysis_of(cases[alive[0]].workload).compares_fresh_inputs():
            return
        used = {side: (cases[side], case_as_used(cases[side], outcome.traces[side])) for side in alive}
        is_live = not self.pool.isolated
        candidates = [side for side in alive[1:] if not why_incomparable(used[alive[0]], used[side], effort, is_live)]
        if candidates:
            output_pass = OutputPass(cases, outcome, self.pool, progress)
            output_pass.run(alive[0], candidates, self.plan.judges_quality, self.plan.runs_every_input)
