"""Fresh worker processes, made cheaply.

A server imports a framework once. A template, forked from it, loads a model's weights once. Each
worker is a fork of one of them. Where a fork is not safe, a worker starts cold.
"""

from __future__ import annotations

import json
import time
from collections.abc import Hashable, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

from infermeter.engine.measuring.workers import Failure, Worker, is_planned, unless_skipped
from infermeter.engine.processes.checkout import describe_tree
from infermeter.engine.processes.environments import Site, Sites, model_folder
from infermeter.engine.processes.process import Oversight, Process
from infermeter.engine.processes.ranks import Ranks
from infermeter.engine.processes.worker_cache import Lender, Lent
from infermeter.engine.processes.workspace import Workspace
from infermeter.errors import UsageError
from infermeter.meters import host
from infermeter.models import source_name, source_of
from infermeter.models.factory import split
from infermeter.models.frameworks import frameworks
from infermeter.runtimes.registry import IN_PLACE
from infermeter.spec.case import MAX_BATCH, Case
from infermeter.spec.record import Error

_LOAD_FIELDS = ("model", "revision", "task", "dtype", "seed", "random_weights", "trust_remote_code")
_LOAD_PAIRS = ("model_arg", "quantization_config")
_WITH_WEIGHTS = ("hub", "pipeline")
# Sweeps over interpreters or revisions would otherwise keep a server for each.
_MOST_IDLE_SERVERS = 4


@dataclass(frozen=True)
class _Step:
    """A request whose effect forks inherit. Steps with the same key are served by the same process."""

    key: Hashable
    op: str
    phase: str
    arguments: dict[str, Any]


@dataclass(frozen=True)
class _Job:
    site: Site
    source: str
    case: Case
    #: Whether the sides share a site. If not, cold starts are worth their time where they are quick: each draws anew
    #: the luck that a site's server would pass on to all its forks.
    together: bool

    @property
    def about(self) -> dict[str, Any]:
        return {"source": self.source, "case": self.case.given()}

    def imports(self) -> list[_Step]:
        if self.case.workload == "serve":
            return []
        needs = frameworks(*split(self.case.model)) if source_name(self.case.model) == "factory" else (self.source,)
        return [_Step((self.site, needs), "preload", "import", self.about)] if needs or self.together else []

    def model(self) -> list[_Step]:
        if self.source not in _WITH_WEIGHTS:
            return self.imports()
        pairs = json.dumps([getattr(self.case, name) for name in _LOAD_PAIRS], sort_keys=True)
        key = (self.site, pairs, *(getattr(self.case, name) for name in _LOAD_FIELDS))
        return [*self.imports(), _Step(key, "load", "load", self.about)]

    def runtime(self) -> list[_Step]:
        return [_Step((self.site, self.case.runtime), "preload_runtime", "import", {"case": self.case.given()})]


class Pool:
    isolated = True

    def __init__(self, workspace: Workspace, timeout: float, verbose: bool = False) -> None:
        self.scratch = workspace.scratch
        self._means: dict[str, Any] = workspace.means(timeout)
        self._sites = Sites(workspace.scratch, workspace.cache)
        self._over = Oversight(workspace.janitor, timeout, verbose, min(host.total_memory() // 40, 2 << 30))
        #: None where the process that took the step may not fork.
        self._parents: dict[Hashable, Process | None] = {}
        self._templates: set[Hashable] = set()
        self._conversions: dict[str, dict[str, Any] | None] = {}
        self._converts: dict[str | None, bool] = {}
        self._interpreters: dict[Site, dict[str, Any]] = {}
        self._trees: dict[Path, dict[str, Any] | None] = {}
        self._together = True
        self._lender = Lender(lambda: host.free_memory() > host.total_memory() // 4)

    def _job(self, case: Case) -> _Job:
        site, told = self._sites.locate(case)
        return _Job(site, source_of(case), told, self._together)

    def find_files_in(self, root: Path, home: Path) -> None:
        """Factories are under `root`, at the paths that they had on a machine whose working folder was `home`."""
        self._sites.luggage = root, home

    def _spawn(self, site: Site) -> Process:
        process = Process.spawn(site.python, self._sites.environment(site), site.folder, self._over)
        with _ended_on_error(process):
            if site.binding != (None, None):
                process.ask("bind", "start", cpus=site.binding[0], node=site.binding[1])
            if site.redirect:
                process.ask("redirect", "start", tree=site.redirect[0], checkout=site.redirect[1])
        return process

    def _fresh(self, site: Site, steps: list[_Step]) -> Process:
        """A new process in which these steps have been taken."""
        if not steps:
            return self._spawn(site)
        step = steps[-1]
        parent = self._parents.get(step.key)
        if parent and parent.alive():
            return parent.fork()
        if parent:
            self._parents.pop(step.key)
            parent.close()
        process = self._fresh(site, steps[:-1])
        if step.op == "load" and self._parents.get(step.key, process) is None:
            return process  # it will load for itself, with all its threads
        with _ended_on_error(process):
            process.ask(step.op, step.phase, **step.arguments)
            self._adopt(step, process)
        return process.fork() if self._parents[step.key] else process

    def _adopt(self, step: _Step, process: Process) -> None:
        self._parents[step.key] = process if process.ask("can_fork", step.phase)["answer"] else None
        if step.op == "load":
            self._templates.add(step.key)

    def _import_together(self, jobs: list[_Job]) -> None:
        """Start the missing servers side by side. One that fails is tried again, and reported, when it is needed."""
        steps = {step.key: (job.site, step) for job in jobs for step in self._servers(job)}
        started = []
        try:
            for site, step in list(steps.values())[:_MOST_IDLE_SERVERS]:
                if step.key not in self._parents:
                    started.append((step, self._spawn(site)))
                    started[-1][1].send(step.op, step.phase, **step.arguments)
            for step, process in started:
                process.wait()
                self._adopt(step, process)
        except Failure:
            pass
        finally:
            for step, process in started:
                if self._parents.get(step.key) is not process:
                    process.close()

    def _servers(self, job: _Job) -> list[_Step]:
        return [*job.imports(), *(job.runtime() if job.case.runtime not in (None, *IN_PLACE) else ())]

    def check(self, cases: list[Case]) -> dict[int, Error]:
        """Raise `UsageError` for any case that cannot be right, before anything is measured.

        It gives, by index, the cases that cannot fit in memory. If a worker fails over the check, the error
        goes to the first case that it was checking.
        """
        batches: dict[Hashable, dict[int, _Job]] = {}
        for index, case in enumerate(cases):
            job = self._job(replace(case, batch=1) if case.batch == MAX_BATCH else case)
            batches.setdefault((job.site, job.source, job.case.model), {})[index] = job
        self._import_together([job for jobs in batches.values() for job in jobs.values()])
        errors = {}
        for jobs in batches.values():
            try:
                shortages = zip(jobs, self._check_model(list(jobs.values())))
                errors.update({index: Error("out_of_memory", text, "check") for index, text in shortages if text})
            except Failure as failure:
                errors[next(iter(jobs))] = failure.error
        return errors

    def _check_model(self, jobs: list[_Job]) -> list[str | None]:
        first = jobs[0]
        self._describe(first.site, [step for step in first.imports() if self._parents.get(step.key)])
        self._trim_servers([first])
        for step in first.imports():
            # A server may serve several models. Its forks should inherit this one's modules too.
            if (server := self._parents.get(step.key)) and first.source == "hub":
                with _ended_on_error(server):
                    server.ask(step.op, step.phase, **step.arguments)
                    self._adopt(step, server)
                if not self._parents[step.key]:
                    server.close()
        about = {"source": first.source, "cases": [job.case.given() for job in jobs], "free": host.free_memory()}
        reply = self._ask_once(first.site, first.imports(), "check", "check", **about)
        runtimes = {json.dumps(replace(job.case, batch=None, seq=None, params={}).given()): job for job in jobs}
        for job in runtimes.values():
            if job.case.runtime not in (None, "python", "torch"):
                self._check_runtime(job)
        return list(reply["shortages"])

    def _check_runtime(self, job: _Job) -> None:
        steps = job.imports() if job.case.runtime in IN_PLACE else job.runtime()
        reply = self._ask_once(job.site, steps, "preload_runtime", "import", case=job.case.given())
        self._converts[job.case.runtime] = reply["converts"]

    def _ask_once(self, site: Site, steps: list[_Step], op: str, phase: str, **arguments: Any) -> dict[str, Any]:
        """In a process that does nothing else."""
        with closing(self._fresh(site, steps)) as process:
            return process.ask(op, phase, **arguments)

    def _describe(self, site: Site, taken: list[_Step]) -> dict[str, Any]:
        if site not in self._interpreters:
            try:
                self._interpreters[site] = self._ask_once(site, taken, "describe", "start")
            except Failure as failure:
                if failure.error.message.startswith("the worker was killed"):
                    raise
                said = (failure.error.stderr or [failure.error.message])[-1]
                raise UsageError(f"{site.python} cannot run a worker: {said}. Check --python and --env.") from None
        return self._interpreters[site]

    def environment(self, case: Case) -> dict[str, Any]:
        """The parts of the environment that can differ between sides."""
        checkout, folder = self._sites.checkout(case), model_folder(case)
        if not checkout and folder not in self._trees:
            self._trees[folder] = describe_tree(folder)
        interpreter = self._interpreters.get(self._job(case).site, {})
        return {**interpreter, "git": checkout.described if checkout else self._trees[folder]}

    def open(self, case: Case, fingerprint: bool) -> tuple[Worker, dict[str, Any]]:
        job, began = self._job(case), self.clock()
        conversion = self._conversion(job)
        converting = self.clock() - began
        apart = conversion and not conversion.get("in_place")
        process = self._worker(job, job.runtime() if apart else job.model(), timed=True)
        with _ended_on_error(process):
            about = {**job.about, **self._means}
            ready = process.ask("prepare", "load", job=about, conversion=conversion, fingerprint=fingerprint)
        ready["setup"]["facts"]["server"] = process.server
        return process, {**ready, "converting": converting}

    def _worker(self, job: _Job, steps: list[_Step], timed: bool) -> Process | Lent | Ranks:
        case = job.case
        if case.ranks and timed:
            ranks = Ranks(self._spawn(job.site), case, self.scratch, self._over)
            with _ended_on_error(ranks):
                ranks.start(job.site.redirect)
            return ranks
        if case.workload != "op":
            return self._fresh(job.site, steps)
        # A runtime's settings may hold for the life of its process.
        fixed = (case.runtime, case.threads, case.device, case.runtime not in (None, *IN_PLACE) and case.dtype)
        key = (job.site, tuple(step.key for step in steps), fixed, timed)
        return self._lender.take(key, partial(self._fresh, job.site, steps), timed, str(case.device).startswith("cuda"))

    def operators(self, case: Case) -> list[dict[str, Any]]:
        """Those that the case's suite declares, or that its model calls."""
        job = self._job(case)
        try:
            self._describe(job.site, [])
            for error in self.check([case]).values() if case.workload != "op" else ():
                raise Failure(error)
            reply = self._ask_once(job.site, job.model(), "operators", "load", job={**job.about, **self._means})
        except Failure as failure:
            error, name = failure.error, case.model.rpartition(":")[0] or case.model
            where = f" (at {error.where[-1]})" if error.where else ""
            raise UsageError(f"{name} cannot be loaded: {error.message}{where}. Fix that and run again.") from None
        return list(reply["entries"])

    def _conversion(self, job: _Job) -> dict[str, Any] | None:
        """Export in a process of its own, so that no timed worker holds torch or the exporter."""
        if job.case.runtime not in (None, *IN_PLACE) and job.case.runtime not in self._converts:
            self._check_runtime(job)
        if not self._converts.get(job.case.runtime) and not is_planned(job.case):
            return None
        key = json.dumps(job.case.given(), sort_keys=True)
        if key not in self._conversions:
            inputs = str(self.scratch / f"inputs-{time.monotonic_ns()}")
            with closing(self._worker(job, job.model(), timed=False)) as process:
                reply = process.ask("convert", "load", job={**job.about, **self._means}, inputs=inputs)
            self._conversions[key] = reply["conversion"]
        return unless_skipped(self._conversions[key])

    def keep(self, cases: list[Case]) -> None:
        self._together &= len({self._sites.locate(case)[0] for case in cases}) == 1
        jobs = [self._job(case) for case in cases]
        for key in self._templates - {step.key for job in jobs for step in job.model()}:
            self._templates.remove(key)
            if template := self._parents.pop(key, None):
                template.close()
        self._trim_servers(jobs)

    def forget(self) -> None:
        """Drop what was made for the cases so far."""
        for file in self.scratch.glob("inputs-*"):
            file.unlink()
        self._conversions.clear()
        self._together = True
        self._lender.next_case()

    def _trim_servers(self, jobs: list[_Job]) -> None:
        needed = {step.key for job in jobs for step in self._servers(job)} | self._templates
        for key in [key for key in self._parents if key not in needed][:-_MOST_IDLE_SERVERS]:
            if server := self._parents.pop(key):
                server.close()

    def idle_on_gpus(self) -> int:
        return self._lender.on_gpus

    def fits(self, size: int) -> bool:
        if host.free_memory() - size <= self._over.reserve:
            self._lender.close()
        return host.free_memory() - size > self._over.reserve

    @contextmanager
    def sparing(self, share: float) -> Iterator[None]:
        """For a while, stop any worker that leaves less than this share of the machine's memory free."""
        usual, self._over.reserve = self._over.reserve, int(host.total_memory() * share)
        try:
            yield
        finally:
            self._over.reserve = usual

    def clock(self) -> float:
        return time.monotonic()

    def busy(self) -> float:
        return host.busy_seconds() - time.process_time()

    def close(self) -> None:
        self._lender.close()
        for process in reversed(self._parents.values()):
            if process:
                process.close()
        self._parents.clear()


@contextmanager
def open_pool(timeout: float, verbose: bool = False) -> Iterator[Pool]:
    with closing(Workspace()) as workspace, closing(Pool(workspace, timeout, verbose)) as pool:
        yield pool


@contextmanager
def _ended_on_error(process: Process | Lent | Ranks) -> Iterator[None]:
    try:
        yield
    except BaseException:
        process.close()
        raise
