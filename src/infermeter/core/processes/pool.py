"""Gives the loop a fresh worker for a case. A pool may serve plan after plan, with its fork servers still warm."""

from __future__ import annotations

import json
import math
import time
from collections.abc import Callable, Collection, Iterator
from contextlib import closing, contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from infermeter.core.measuring.kept_answers import KeptAnswers
from infermeter.core.measuring.workers import Failure, Opened, is_converted, unless_skipped
from infermeter.core.planning.control import control_of
from infermeter.core.processes.environments import Environment, Environments
from infermeter.core.processes.forking import Forks, Recipe, Step, closed_on_error
from infermeter.core.processes.launcher import Launcher, PoolWorker
from infermeter.core.processes.process import Supervision
from infermeter.core.processes.ranks import Ranks
from infermeter.core.processes.worker_cache import CachedWorker, WorkerCache
from infermeter.core.processes.workspace import Workspace
from infermeter.core.spec import registry
from infermeter.core.spec.case import Case
from infermeter.core.spec.messages import Build, Conversion, Convert, Prepare, Reply, Request, Task
from infermeter.core.spec.record import Error
from infermeter.devices.cpu import host

_MAX_RESERVED_BYTES = 2 << 30


def _reserved_bytes() -> int:
    """Return the memory that workers must leave free: a fortieth of the machine's, up to a limit."""
    return min(host.total_memory() // 40, _MAX_RESERVED_BYTES)


def _has_room_for_idle_workers() -> bool:
    """Return whether over a quarter of the machine's memory is free."""
    return host.free_memory() > host.total_memory() // 4


class Pool:
    """Gives the measuring loop workers that are processes of their own, and holds what those are made from."""

    isolated = True

    def __init__(self, workspace: Workspace, timeout: float, verbose: bool = False) -> None:
        self.scratch = workspace.scratch
        self.staging = workspace.staging
        self._workspace = workspace
        self._supervision = Supervision(workspace.janitor, timeout, verbose, _reserved_bytes())
        self.environments = Environments(workspace.scratch, workspace.cache)
        self.forks = Forks(self.environments, self._supervision)
        #: What each interpreter said of itself when its cases were checked.
        self.interpreters: dict[Environment, dict[str, Any]] = {}
        #: The metrics that have a gate. Where `load` or `import` is one, each worker does that for itself.
        self.gated_metrics: Collection[str] = ()
        #: For a case, by its `repr`: the file of inputs that take the place of its own.
        self.inputs_from: dict[str, str] = {}
        self._conversions: dict[str, Conversion | None] = {}
        #: For each checkout that has been built, by its folder: the build's error, or None.
        self._build_errors: dict[Path, Error | None] = {}
        self._sides_share_environment = True
        self._server_generation = 0
        #: Holds the workers that a workload keeps from case to case.
        self._worker_cache = WorkerCache(_has_room_for_idle_workers)
        #: Holds the worker that the shapes of a sweep share.
        self._shared_cache = WorkerCache(has_room=lambda: True)
        self._is_sharing = False
        #: Whether conversions, such as exports, outlive `forget` with their files of inputs.
        self._keeps_conversions = False
        #: The baseline's answers on real inputs, if the pool keeps what it has made from plan to plan.
        self.kept_answers: KeptAnswers | None = None

    def keep_across_plans(self) -> None:
        """From now on, keep each export and each baseline's answers, for a search that comes back to its cases."""
        self._keeps_conversions = True
        self.kept_answers = KeptAnswers(self.scratch)

    def recipe(self, case: Case) -> Recipe:
        """Return how to make a process for a case: its environment, its task, and the steps that forks inherit."""
        environment, located_case = self.environments.locate(case)
        located_case = replace(located_case, inputs_from=self.inputs_from.get(repr(case)))
        source = registry.source_of(case)
        task = self._workspace.task(source.like or source.name, located_case, self._supervision.timeout)
        return Recipe(environment, task, self._sides_share_environment, self._server_generation)

    def environment(self, case: Case) -> dict[str, Any]:
        """Return the parts of the recorded environment that can differ between sides: interpreter and commit."""
        interpreter = self.interpreters.get(self.recipe(case).environment, {})
        return {**interpreter, "git": self.environments.describe_code(case)}

    def build(self, case: Case) -> None:
        """Run a case's `--build` command, once for each checkout. If it failed, raise the same `Failure` each time."""
        if not case.build:
            return
        checkout = self.environments.checkout(case)
        if not checkout:
            return
        if checkout.root not in self._build_errors:
            try:
                request = Build(checkout.redirect_line(case.build), str(checkout.root))
                self.forks.ask_once(self.recipe(case).environment, [], request)
                self._build_errors[checkout.root] = None
                checkout.add_untracked_inputs()
            except Failure as failure:
                self._build_errors[checkout.root] = failure.error
        error = self._build_errors[checkout.root]
        if error:
            raise Failure(error)

    def open(self, case: Case, fingerprint: bool) -> Opened:
        """Return a worker that is ready for its first call. With `fingerprint`, it hashes its weights and inputs."""
        recipe = self.recipe(case)
        began = self.clock()
        conversion = self._conversion(recipe)
        conversion_seconds = self.clock() - began
        worker: PoolWorker
        if self._is_sharing:
            worker = self._shared_worker(recipe)
        else:
            worker = self._worker(recipe, self._inherited_steps(recipe), is_timed=True)
        with closed_on_error(worker):
            ready = worker.ask(Prepare(recipe.task, conversion, fingerprint))
        return Opened(worker, ready, worker.server, conversion_seconds, self._is_sharing)

    def _shared_worker(self, recipe: Recipe) -> CachedWorker:
        """Return the worker that cases share for now. The first case to ask starts it."""
        start_process = partial(self.forks.fresh, recipe.environment, self._inherited_steps(recipe))
        return self._shared_cache.take(None, start_process, once_per_case=False, on_gpu=False)

    @contextmanager
    def sharing(self, is_on: bool) -> Iterator[None]:
        """Give every case that is opened in this block the same worker, which lives until `end_shared`.

        The cases must differ only in size.
        """
        self._is_sharing = is_on
        try:
            yield
        finally:
            self._is_sharing = False

    def end_shared(self) -> None:
        """End the worker that cases have shared."""
        self._shared_cache.close()

    def ask_untimed(self, case: Case, request: Callable[[Task], Request[Reply]]) -> Reply:
        """Return the reply to a request, from a new process that has the case's model and does nothing else.

        `request` makes the request from the case's task.
        """
        recipe = self.recipe(case)
        return self.forks.ask_once(recipe.environment, recipe.model(), request(recipe.task))

    def _inherited_steps(self, recipe: Recipe) -> list[Step]:
        """Return the steps that a timed worker inherits. It does not inherit one whose time is gated."""
        if "import" in self.gated_metrics:
            return []
        conversion = self._conversion(recipe)
        if conversion and conversion.export:
            return recipe.runtime()
        if "load" in self.gated_metrics:
            return recipe.imports()
        return recipe.model()

    def renew_servers(self, cases: list[Case]) -> None:
        """Let the next workers of these cases come from new fork servers."""
        self._server_generation += 1
        recipes = [self.recipe(case) for case in cases]
        self._worker_cache.close()
        self.forks.keep(recipes)
        # The first step is the fork server's. Any other is a template's.
        self.forks.start_servers(recipes, lambda recipe: self._inherited_steps(recipe)[:1])

    def _worker(self, recipe: Recipe, steps: list[Step], is_timed: bool) -> PoolWorker:
        """Return a worker that has taken these steps, in the form that the case's workload or its ranks need."""
        case = recipe.task.case
        if case.ranks and is_timed:
            return self._start_ranks(recipe)
        launcher = Launcher(
            fresh=partial(self.forks.fresh, recipe.environment, steps),
            key=(recipe.environment, tuple(step.key for step in steps)),
            cache=self._worker_cache,
            scratch=self.scratch,
            timeout=self._supervision.timeout,
        )
        return control_of(case.workload).open_worker(launcher, case, is_timed)

    def _start_ranks(self, recipe: Recipe) -> Ranks:
        """Start a case's ranks, which are always cold processes, and return them as one worker."""
        ranks = Ranks(self.forks.spawn(recipe.environment), recipe.task.case, self.scratch, self._supervision)
        with closed_on_error(ranks):
            ranks.start(recipe.environment.redirect)
        return ranks

    def _conversion(self, recipe: Recipe) -> Conversion | None:
        """Return a case's conversion, such as an export, which is made on first use; or None if it needs none."""
        key = json.dumps(recipe.task.case.given(), sort_keys=True)
        if key not in self._conversions and is_converted(recipe.task.case):
            # It has a process of its own, so that no timed worker holds torch or the exporter.
            with closing(self._worker(recipe, recipe.model(), is_timed=False)) as worker:
                inputs_file = self.scratch / f"inputs-{time.monotonic_ns()}"
                self._conversions[key] = worker.ask(Convert(recipe.task, str(inputs_file)))
        return unless_skipped(self._conversions.get(key))

    def keep(self, cases: list[Case]) -> None:
        """Free what is held in memory for any other case."""
        environments = {self.environments.locate(case)[0] for case in cases}
        if len(environments) != 1:
            self._sides_share_environment = False
        self.forks.keep([self.recipe(case) for case in cases])

    def forget(self) -> None:
        """Drop what was made for the cases so far, unless it is to be kept across plans."""
        if not self._keeps_conversions:
            for file in self.scratch.glob("inputs-*"):
                file.unlink()
            self._conversions.clear()
        self._server_generation = 0
        self._sides_share_environment = True
        self._worker_cache.next_case()

    def idle_on_gpus(self) -> int:
        """Return how many processes of ours may be on a GPU, beside those of the present round."""
        return self._worker_cache.idle_on_gpus + self._shared_cache.idle_on_gpus

    def fits(self, size: int) -> bool:
        """Return whether there is room for one more worker of this many bytes. Idle workers are ended to make room."""
        if not self._has_room_for(size):
            self._worker_cache.close()
        return self._has_room_for(size)

    def _has_room_for(self, size: int) -> bool:
        return host.free_memory() - size > self._supervision.reserved_bytes

    @contextmanager
    def reserving_memory(self, share: float) -> Iterator[None]:
        """In this block, stop any worker that leaves less than this share of the machine's memory free."""
        usual_bytes = self._supervision.reserved_bytes
        self._supervision.reserved_bytes = int(host.total_memory() * share)
        try:
            yield
        finally:
            self._supervision.reserved_bytes = usual_bytes

    @contextmanager
    def with_time_limit(self, seconds: float) -> Iterator[None]:
        """Stop any worker that is still at work this many seconds into the block."""
        self._supervision.deadline = time.monotonic() + seconds
        try:
            yield
        finally:
            self._supervision.deadline = math.inf

    def clock(self) -> float:
        """Return the time in seconds, from any fixed start."""
        return time.monotonic()

    def busy(self) -> float:
        """Return a running total of CPU seconds used by anyone but the controller."""
        return host.busy_seconds() - time.process_time()

    def close(self) -> None:
        """End the idle workers, the templates and the fork servers."""
        self._worker_cache.close()
        self._shared_cache.close()
        self.forks.close()


@contextmanager
def open_pool(timeout: float, verbose: bool = False) -> Iterator[Pool]:
    """Yield a pool in a new workspace. Its processes and temporary files are gone when the block ends."""
    with closing(Workspace()) as workspace, closing(Pool(workspace, timeout, verbose)) as pool:
        yield pool
