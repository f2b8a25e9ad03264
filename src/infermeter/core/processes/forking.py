"""Makes fresh processes cheaply, by forking.

A fork server imports a framework once. A template, forked from it, loads a model's weights once. Each
worker is a fork of one of them. Where a fork is not safe, a worker starts cold.
"""

from __future__ import annotations

import json
from collections.abc import Callable, Hashable, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from typing import NamedTuple, Protocol

from infermeter.core.measuring.workers import Failure
from infermeter.core.processes.environments import Environment, Environments
from infermeter.core.processes.process import Process, Supervision
from infermeter.core.spec import registry
from infermeter.core.spec.messages import CanFork, Enter, Load, Preload, PreloadRuntime, Reply, Request, Task
from infermeter.devices.cpu import host
from infermeter.sources.declarations import is_code
from infermeter.sources.frameworks import frameworks

# Sweeps over interpreters or revisions would otherwise keep a server for each.
_MAX_IDLE_SERVERS = 4
# While half of the memory is free, the next case finds its replicated servers ready too.
_MAX_REUSABLE_SERVERS = 48


class StepKey(NamedTuple):
    """Identifies a fork server or a template."""

    environment: Environment
    generation: int
    #: Stands for what the process has imported or loaded.
    contents: Hashable


@dataclass(frozen=True)
class Step:
    """A request whose effect forks inherit. Steps with the same key are served by the same process."""

    key: StepKey
    request: Request[None]


@dataclass(frozen=True)
class Recipe:
    """Lists the steps that make a process for a task."""

    environment: Environment
    task: Task
    #: If the sides' environments differ, cold starts are worth their time where they are quick: each draws anew the
    #: luck that a fork server would pass on to all its forks.
    sides_share_environment: bool
    #: Which of the environment's fork servers it uses, where those are replicated.
    generation: int = 0

    def imports(self) -> list[Step]:
        """Return the steps for a process that has imported what the model needs. With none, it starts cold."""
        source = registry.source(self.task.source)
        model = self.task.case.model
        is_users_code = is_code(model) and not source.external
        needed_imports = source.imports_of(self.task.case)
        if needed_imports is None:
            needed_imports = frameworks(model) if is_users_code else (source.name,)
        if source.module and (needed_imports or self.sides_share_environment):
            return [self._step(needed_imports, Preload(self.task))]
        return []

    def model(self) -> list[Step]:
        """Return the steps for a process that has loaded the model too, if workers can share one load of it."""
        if not registry.source(self.task.source).shares_load:
            return self.imports()
        return [*self.imports(), self._step(self._loading_options(), Load(self.task))]

    def runtime(self) -> list[Step]:
        """Return the steps for a process that has only the runtime, or the model's imports if the runtime needs it."""
        case = self.task.case
        if case.runtime and registry.runtime(case.runtime).converts:
            return [self._step(case.runtime, PreloadRuntime(case))]
        return self.imports()

    def servers(self) -> list[Step]:
        """Return the step of each fork server that the task uses."""
        return [*self.imports(), *self.runtime()]

    def _step(self, contents: Hashable, request: Request[None]) -> Step:
        return Step(StepKey(self.environment, self.generation, contents), request)

    def _loading_options(self) -> str:
        """Return, as JSON, the model's name and the options that change how it is loaded."""
        given = self.task.case.given()
        names = ["model"]
        for name in registry.options_changing("loading"):
            if name in given:
                names += [name, *registry.options()[name].loads_with]
        return json.dumps({name: given.get(name) for name in names}, sort_keys=True)


class Forks:
    """Holds the fork servers and templates of a run, and makes new processes from them."""

    def __init__(self, environments: Environments, supervision: Supervision) -> None:
        self._environments = environments
        self._supervision = supervision
        #: The process that took each step, the oldest first. It is None where that process may not fork.
        self._parents: dict[StepKey, Process | None] = {}
        self._templates: set[StepKey] = set()

    def spawn(self, environment: Environment) -> Process:
        """Start a cold process, bound to its cores and redirected to its checkout."""
        process = self._launch(environment)
        with closed_on_error(process):
            _enter(process, environment)
        return process

    def _launch(self, environment: Environment) -> Process:
        """Start a cold process, without waiting for it."""
        variables = self._environments.variables(environment)
        return Process.spawn(environment.python, variables, environment.folder, self._supervision)

    def fresh(self, environment: Environment, steps: list[Step]) -> Process:
        """Return a new process in which these steps have been taken. It is a fork wherever that is safe."""
        if not steps:
            return self.spawn(environment)
        step = steps[-1]
        parent = self._parents.get(step.key)
        if parent:
            if parent.alive():
                return parent.fork()
            del self._parents[step.key]
            parent.close()
        process = self.fresh(environment, steps[:-1])
        is_known_not_to_fork = step.key in self._parents and self._parents[step.key] is None
        if isinstance(step.request, Load) and is_known_not_to_fork:
            return process  # it will load for itself, with all its threads
        self._take_step(step, process)
        return process.fork() if self._parents[step.key] else process

    def ask_once(self, environment: Environment, steps: list[Step], request: Request[Reply]) -> Reply:
        """Return the reply to a request, from a new process that takes these steps first and is ended afterwards."""
        with closing(self.fresh(environment, steps)) as process:
            return process.ask(request)

    def with_parent(self, steps: list[Step]) -> list[Step]:
        """Return those of the steps that already have a process to fork from."""
        return [step for step in steps if self._parents.get(step.key)]

    def repeat(self, step: Step) -> None:
        """Have a running server take its step again for another model, so that forks inherit that one's modules too."""
        server = self._parents.get(step.key)
        if not server:
            return
        self._take_step(step, server)
        if not self._parents[step.key]:
            server.close()

    def _take_step(self, step: Step, process: Process) -> None:
        """Have a process take a step, and keep it as that step's parent if it can still fork."""
        with closed_on_error(process):
            process.ask(step.request)
            self._register_parent(step, process)

    def _register_parent(self, step: Step, process: Process) -> None:
        """Note the process that has taken a step as the one to fork from, or note that it cannot fork."""
        can_fork = process.ask(CanFork())
        self._parents[step.key] = process if can_fork else None
        if isinstance(step.request, Load):
            self._templates.add(step.key)

    def start_servers(self, recipes: list[Recipe], steps_of: Callable[[Recipe], list[Step]] = Recipe.servers) -> None:
        """Start the first few fork servers that the recipes use, all at once, unless they are running.

        One that fails is tried again, and reported, when it is needed.
        """
        steps = {step.key: step for recipe in recipes for step in steps_of(recipe)}
        started = []
        try:
            for step in list(steps.values())[:_MAX_IDLE_SERVERS]:
                if step.key not in self._parents:
                    started.append((step, self._launch(step.key.environment)))
            for step, process in started:
                _enter(process, step.key.environment)
                process.send(step.request)
            for step, process in started:
                process.wait(step.request)
                self._register_parent(step, process)
        except Failure:
            pass
        finally:
            for step, process in started:
                if self._parents.get(step.key) is not process:
                    process.close()

    def keep(self, recipes: list[Recipe], end_templates: bool = True) -> None:
        """End the oldest servers that these recipes do not need and, with `end_templates`, all such templates."""
        unneeded_templates: set[StepKey] = set()
        if end_templates:
            unneeded_templates = self._templates - {step.key for recipe in recipes for step in recipe.model()}
        surplus_servers = self._surplus_servers(recipes)
        self._templates -= unneeded_templates
        for key in [*unneeded_templates, *surplus_servers]:
            parent = self._parents.pop(key, None)
            if parent:
                parent.close()

    def _surplus_servers(self, recipes: list[Recipe]) -> list[StepKey]:
        """Return the fork servers that these recipes do not need, but for the few that are worth keeping."""
        needed = {step.key for recipe in recipes for step in recipe.servers()}
        idle = [key for key in self._parents if key not in needed and key not in self._templates]
        if host.free_memory() > host.total_memory() // 2:
            environments = {recipe.environment for recipe in recipes}
            reusable = [key for key in idle if key.environment in environments][:_MAX_REUSABLE_SERVERS]
            idle = [key for key in idle if key not in reusable]
        return idle[:-_MAX_IDLE_SERVERS]

    def close(self) -> None:
        """End all the servers and templates, the newest first."""
        for process in reversed(self._parents.values()):
            if process:
                process.close()
        self._parents.clear()


def _enter(process: Process, environment: Environment) -> None:
    """Bind a cold process to its cores and redirect it to its checkout, if its environment asks for either."""
    if environment.binding != (None, None) or environment.redirect:
        process.ask(Enter(*environment.binding, environment.redirect))


class _Closable(Protocol):
    def close(self) -> None: ...


@contextmanager
def closed_on_error(process: _Closable) -> Iterator[None]:
    """Close a process or a worker if the block raises anything, and leave it running otherwise."""
    try:
        yield
    except BaseException:
        process.close()
        raise
