"""Gives the loop a fresh worker for a case. A pool may serve plan after plan, with its fork servers still warm."""

from __future__ import annotations

import json
import time
from collections.abc import Callable, Collection, Iterator
from contextlib import closing, contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from infermeter.core.measuring.workers import Failure, Opened, is_converted, unless_skipped
from infermeter.core.planning.control import control_of
from infermeter.core.processes.environments import Environment, Environments
from infermeter.core.processes.forking import Forks, Recipe, Step, ended_on_error
from infermeter.core.processes.launcher import Launcher, PoolWorker
from infermeter.core.processes.process import Oversight
from infermeter.core.processes.ranks import Ranks
from infermeter.core.processes.worker_cache import CachedWorker, WorkerCache
from infermeter.core.processes.workspace import Workspace
from infermeter.core.spec import registry
from infermeter.core.spec.case import Case
from infermeter.core.spec.messages import Build, Conversion, Convert, Prepare, Reply, Request, Task
from infermeter.core.spec.record import Error
from infermeter.devices.cpu import host


class Pool:
    isolated = True

    def __init__(self, workspace: Workspace, timeout: float, verbose: bool = False) -> None:
        self.scratch, self._workspace = workspace.scratch, workspace
        self.staging = workspace.staging
        self._over = Oversight(workspace.janitor, timeout, verbose, min(host.total_memory() // 40, 2 << 30))
        self.environments = Environments(workspace.scratch, workspace.cache)
        self.forks = Forks(self.environments, self._over)
        #: What each interpreter said of itself when its cases were checked.
        self.interpreters: dict[Environment, dict[str, Any]] = {}
        self._conversions: dict[str, Conversion | None] = {}
        self._together = True
        self._generation = 0
        self._builds: dict[Path, Error | None] = {}
        #: What each worker must do for itself and not inherit, as its time is gated: the `load`, or the `import` too.
        self.repeated: Collection[str] = ()
        #: For a case, by its `repr`: the file of inputs that take the place of its own.
        self.inputs_from: dict[str, str] = {}
        self._cached = WorkerCache(lambda: host.free_memory() > host.total_memory() // 4)
        self._shared, self._is_sharing = WorkerCache(lambda: True), False

    def recipe(self, case: Case) -> Recipe:
        environment, located = self.environments.locate(case)
        source, located = registry.source_of(case), replace(located, inputs_from=self.inputs_from.get(repr(case)))
        task = self._workspace.task(source.like or source.name, located, self._over.timeout)
        return Recipe(environment, task, self._together, self._generation)

    def environment(self, case: Case) -> dict[str, Any]:
        """The parts of the environment that can differ between sides."""
        return {
            **self.interpreters.get(self.recipe(case).environment, {}),
            "git": self.environments.describe_code(case),
        }

    def build(self, case: Case) -> None:
        """Once for each checkout. It raises the same `Failure` each time, if that failed."""
        if not (case.build and (checkout := self.environments.checkout(case))):
            return
        if checkout.root not in self._builds:
            try:
                request = Build(checkout.redirect_line(case.build), str(checkout.root))
                self._builds[checkout.root] = self.forks.ask_once(self.recipe(case).environment, [], request)
                checkout.add_untracked_inputs()
            except Failure as failure:
                self._builds[checkout.root] = failure.error
        if error := self._builds[checkout.root]:
            raise Failure(error)

    def open(self, case: Case, fingerprint: bool) -> Opened:
        recipe, began = self.recipe(case), self.clock()
        conversion = self._conversion(recipe)
        converting = self.clock() - began
        worker = self._shared_worker(recipe) if self._is_sharing else self._worker(recipe, self._steps(recipe), True)
        with ended_on_error(worker):
            ready = worker.ask(Prepare(recipe.task, conversion, fingerprint))
        return Opened(worker, ready, worker.server, converting, self._is_sharing)

    def _shared_worker(self, recipe: Recipe) -> CachedWorker:
        fresh = partial(self.forks.fresh, recipe.environment, self._steps(recipe))
        return self._shared.take(None, fresh, once=False, on_gpu=False)

    @contextmanager
    def sharing(self, is_on: bool) -> Iterator[None]:
        """Meanwhile, every case gets the same worker, until `end_shared`. The cases must differ only in size."""
        self._is_sharing = is_on
        try:
            yield
        finally:
            self._is_sharing = False

    def end_shared(self) -> None:
        self._shared.close()

    def ask_untimed(self, case: Case, request: Callable[[Task], Request[Reply]]) -> Reply:
        """In a process that has the case's model, and does nothing else."""
        recipe = self.recipe(case)
        return self.forks.ask_once(recipe.environment, recipe.model(), request(recipe.task))

    def _steps(self, recipe: Recipe) -> list[Step]:
        """Those that a timed worker inherits."""
        if "import" in self.repeated:
            return []
        if (conversion := self._conversion(recipe)) and conversion.export:
            return recipe.runtime()
        return recipe.imports() if "load" in self.repeated else recipe.model()

    def renew_servers(self, cases: list[Case]) -> None:
        self._generation += 1
        recipes = list(map(self.recipe, cases))
        self._cached.close()
        self.forks.keep(recipes)
        self.forks.start_servers(recipes, lambda recipe: self._steps(recipe)[:1])

    def _worker(self, recipe: Recipe, steps: list[Step], timed: bool) -> PoolWorker:
        case, fresh = recipe.task.case, partial(self.forks.fresh, recipe.environment, steps)
        if case.ranks and timed:
            ranks = Ranks(self.forks.spawn(recipe.environment), case, self.scratch, self._over)
            with ended_on_error(ranks):
                ranks.start(recipe.environment.redirect)
            return ranks
        key = (recipe.environment, tuple(step.key for step in steps))
        launcher = Launcher(fresh, key, self._cached, self.scratch, self._over.timeout)
        return control_of(case.workload).open_worker(launcher, case, timed)

    def _conversion(self, recipe: Recipe) -> Conversion | None:
        """Export in a process of its own, so that no timed worker holds torch or the exporter."""
        key = json.dumps(recipe.task.case.given(), sort_keys=True)
        if key not in self._conversions and is_converted(recipe.task.case):
            with closing(self._worker(recipe, recipe.model(), timed=False)) as worker:
                inputs = self.scratch / f"inputs-{time.monotonic_ns()}"
                self._conversions[key] = worker.ask(Convert(recipe.task, str(inputs)))
        return unless_skipped(self._conversions.get(key))

    def keep(self, cases: list[Case]) -> None:
        self._together &= len({self.environments.locate(case)[0] for case in cases}) == 1
        self.forks.keep(list(map(self.recipe, cases)))

    def forget(self) -> None:
        """Drop what was made for the cases so far."""
        for file in self.scratch.glob("inputs-*"):
            file.unlink()
        self._conversions.clear()
        self._generation = 0
        self._together = True
        self._cached.next_case()

    def idle_on_gpus(self) -> int:
        return self._cached.on_gpus + self._shared.on_gpus

    def fits(self, size: int) -> bool:
        if host.free_memory() - size <= self._over.reserve:
            self._cached.close()
        return host.free_memory() - size > self._over.reserve

    @contextmanager
    def sparing(self, share: float) -> Iterator[None]:
        """For a while, stop any worker that leaves less than this share of the machine's memory free."""
        usual, self._over.reserve = self._over.reserve, int(host.total_memory() * share)
        try:
            yield
        finally:
            self._over.reserve = usual

    @contextmanager
    def limiting(self, seconds: float) -> Iterator[None]:
        """For a while, no phase may take longer than this."""
        usual, self._over.timeout = self._over.timeout, min(self._over.timeout, seconds)
        try:
            yield
        finally:
            self._over.timeout = usual

    def clock(self) -> float:
        return time.monotonic()

    def busy(self) -> float:
        return host.busy_seconds() - time.process_time()

    def close(self) -> None:
        self._cached.close()
        self._shared.close()
        self.forks.close()


@contextmanager
def open_pool(timeout: float, verbose: bool = False) -> Iterator[Pool]:
    with closing(Workspace()) as workspace, closing(Pool(workspace, timeout, verbose)) as pool:
        yield pool
