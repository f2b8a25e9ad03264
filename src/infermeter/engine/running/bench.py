"""One place that measures a plan's groups, one at a time: this process, or a worker of a cluster."""

from __future__ import annotations

import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import datetime, timezone

from infermeter.analysis.group import analyse_group
from infermeter.analysis.measured import Context
from infermeter.analysis.real_inputs import with_real_inputs
from infermeter.engine.measuring.loop import Loop, Progress
from infermeter.engine.measuring.quality import QualityPass
from infermeter.engine.planning.plan import Group, Plan
from infermeter.engine.processes.inspection import check_cases
from infermeter.engine.processes.live import LivePool
from infermeter.engine.processes.pool import Pool
from infermeter.engine.running.largest_batch import measure_largest
from infermeter.engine.running.layer_errors import add_layer_errors
from infermeter.engine.running.machine import describe_machine
from infermeter.engine.running.real_inputs import read_data
from infermeter.spec import registry
from infermeter.spec.case import MAX_BATCH, Case
from infermeter.spec.record import Error, Record, Run
from infermeter.spec.trace import Outcome
from infermeter.text.secrets import redact, secret_values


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
        found: dict[int, Error] = {}
        if isinstance(self.pool, Pool):
            found = check_cases(self.pool, list(map(self._placed, cases)))
        else:
            self.pool.check(cases)
        read_data(self.plan, list(groups), self.pool)
        self._errors: dict[int, Error] = {id(cases[index]): error for index, error in found.items()}
        self._secrets, (effort, rules) = secrets_of(self.plan), self.plan.settings(groups[0])
        budget = effort.time or registry.workload(cases[0].workload).pace(cases[0], len(groups[0].cases) > 1).budget
        self._run = Run(
            os.urandom(8).hex(),
            redact({**describe_machine(), **self.pool.environment(cases[0])}),
            datetime.now(timezone.utc).isoformat(timespec="seconds"),
            redact(self.command, self._secrets),
            redact({**vars(effort), "gpus": list(effort.gpus), "time": budget, **vars(rules)}),
        )
        return self._run

    def measure(self, group: Group, progress: Progress) -> Record:
        pool, (effort, rules) = self.pool, self.plan.settings(group)

        if isinstance(pool, Pool):
            pool.shares_loads = not rules.gates("load")

        def measure(cases: list[Case]) -> Outcome:
            pool.keep(cases)
            loop = Loop(cases, pool, effort, rules, self.plan.share(rules), progress)
            for side, asked in zip(loop.sides, group.cases):
                side.trace.error = self._errors.get(id(asked))
            return loop.run()

        cases = list(map(self._placed, group.cases))
        if isinstance(pool, Pool) and any(case.batch == MAX_BATCH for case in cases):
            cases, outcome = measure_largest(cases, pool, progress, measure)
        else:
            outcome = measure(cases)
        add_layer_errors(pool, cases, outcome.traces)
        alpha = self.plan.error_share * (1 - rules.confidence)
        scores = QualityPass(cases, outcome, pool, progress).run(effort, rules, alpha)
        environments = [redact(pool.environment(case)) for case in cases]
        part = analyse_group(cases, environments, outcome, context_of(self.plan, group, self._run, self._secrets))
        part = with_real_inputs(part, scores, rules, self._secrets)
        pool.forget()
        for trace in outcome.traces:
            for file in trace.outputs.values():
                file.unlink(missing_ok=True)
        return replace(part, runs=[self._run])
