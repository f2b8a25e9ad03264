"""Fresh processes, made cheaply.

A fork server imports a framework once. A template, forked from it, loads a model's weights once. Each
worker is a fork of one of them. Where a fork is not safe, a worker starts cold.
"""

from __future__ import annotations

import json
from collections.abc import Callable, Hashable, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from typing import Protocol

from infermeter.core.measuring.workers import Failure
from infermeter.core.processes.environments import Environment, Environments
from infermeter.core.processes.process import Oversight, Process
from infermeter.core.spec import registry
from infermeter.core.spec.messages import CanFork, Enter, Load, Preload, PreloadRuntime, Reply, Request, Task
from infermeter.devices.cpu import host
from infermeter.sources.declarations import is_code
from infermeter.sources.frameworks import frameworks

# Sweeps over interpreters or revisions would otherwise keep a server for each.
_MOST_IDLE_SERVERS = 4
# While half of the memory is free, the next case finds its replicated servers ready too.
_MOST_WITH_ROOM = 48
_Key = tuple[Environment, int, Hashable]


@dataclass(frozen=True)
class Step:
    """A request whose effect forks inherit. Steps with the same key are served by the same process."""

    key: _Key
    request: Request[None]


@dataclass(frozen=True)
class Recipe:
    """The steps that make a process for a task."""

    environment: Environment
    task: Task
    #: Whether the sides share an environment. If not, cold starts are worth their time where they are quick: each draws
    #: anew the luck that a fork server would pass on to all its forks.
    together: bool
    #: Which of the environment's fork servers it uses, where those are replicated.
    generation: int = 0

    def imports(self) -> list[Step]:
        source, model = registry.source(self.task.source), self.task.case.model
        needs = frameworks(model) if is_code(model) and not source.external else (source.name,)
        return (
            [Step((self.environment, self.generation, needs), Preload(self.task))]
            if source.module and (needs or self.together)
            else []
        )

    def model(self) -> list[Step]:
        if not registry.source(self.task.source).shares_load:
            return self.imports()
        given, options = self.task.case.given(), registry.options()
        names = [name for name in registry.changing("loading") if name in given]
        names += ["model", *(other for name in names for other in options[name].loads_with)]
        key = self.environment, self.generation, json.dumps({name: given.get(name) for name in names}, sort_keys=True)
        return [*self.imports(), Step(key, Load(self.task))]

    def runtime(self) -> list[Step]:
        """For a worker that holds no model. It is that of the imports, for a runtime that needs the model."""
        case = self.task.case
        if case.runtime and registry.runtime(case.runtime).converts:
            return [Step((self.environment, self.generation, case.runtime), PreloadRuntime(case))]
        return self.imports()

    def servers(self) -> list[Step]:
        return [*self.imports(), *self.runtime()]


class Forks:
    def __init__(self, environments: Environments, over: Oversight) -> None:
        self._environments, self._over = environments, over
        #: None where the process that took the step may not fork.
        self._parents: dict[_Key, Process | None] = {}
        self._templates: set[_Key] = set()

    def spawn(self, environment: Environment) -> Process:
        process = Process.spawn(
            environment.python, self._environments.variables(environment), environment.folder, self._over
        )
        with ended_on_error(process):
            if environment.binding != (None, None) or environment.redirect:
                process.ask(Enter(*environment.binding, environment.redirect))
        return process

    def fresh(self, environment: Environment, steps: list[Step]) -> Process:
        """A new process in which these steps have been taken."""
        if not steps:
            return self.spawn(environment)
        step = steps[-1]
        parent = self._parents.get(step.key)
        if parent and parent.alive():
            return parent.fork()
        if parent:
            self._parents.pop(step.key)
            parent.close()
        process = self.fresh(environment, steps[:-1])
        if isinstance(step.request, Load) and self._parents.get(step.key, process) is None:
            return process  # it will load for itself, with all its threads
        with ended_on_error(process):
            process.ask(step.request)
            self._adopt(step, process)
        return process.fork() if self._parents[step.key] else process

    def ask_once(self, environment: Environment, steps: list[Step], request: Request[Reply]) -> Reply:
        """In a process that does nothing else."""
        with closing(self.fresh(environment, steps)) as process:
            return process.ask(request)

    def running(self, steps: list[Step]) -> list[Step]:
        return [step for step in steps if self._parents.get(step.key)]

    def repeat(self, step: Step) -> None:
        """A server may serve several models. Its forks should inherit the modules of this one too."""
        if server := self._parents.get(step.key):
            with ended_on_error(server):
                server.ask(step.request)
                self._adopt(step, server)
            if not self._parents[step.key]:
                server.close()

    def _adopt(self, step: Step, process: Process) -> None:
        self._parents[step.key] = process if process.ask(CanFork()) else None
        if isinstance(step.request, Load):
            self._templates.add(step.key)

    def start_servers(self, recipes: list[Recipe], wanted: Callable[[Recipe], list[Step]] = Recipe.servers) -> None:
        """The missing ones, side by side. One that fails is tried again, and reported, when it is needed."""
        steps = {step.key: (recipe.environment, step) for recipe in recipes for step in wanted(recipe)}
        started = []
        try:
            for environment, step in list(steps.values())[:_MOST_IDLE_SERVERS]:
                if step.key not in self._parents:
                    started.append((step, self.spawn(environment)))
                    started[-1][1].send(step.request)
            for step, process in started:
                process.wait(step.request)
                self._adopt(step, process)
        except Failure:
            pass
        finally:
            for step, process in started:
                if self._parents.get(step.key) is not process:
                    process.close()

    def keep(self, recipes: list[Recipe], templates: bool = True) -> None:
        """End the templates that these do not need, and the oldest such servers."""
        spare = self._templates - {step.key for recipe in recipes for step in recipe.model()} if templates else set()
        self._templates -= spare
        needed = {step.key for recipe in recipes for step in recipe.servers()} | self._templates | spare
        in_use = {recipe.environment for recipe in recipes} if host.free_memory() > host.total_memory() // 2 else set()
        idle = [key for key in self._parents if key not in needed]
        wanted_again = [key for key in idle if key[0] in in_use][:_MOST_WITH_ROOM]
        for key in [*spare, *[key for key in idle if key not in wanted_again][:-_MOST_IDLE_SERVERS]]:
            if parent := self._parents.pop(key, None):
                parent.close()

    def close(self) -> None:
        for process in filter(None, reversed(self._parents.values())):
            process.close()
        self._parents.clear()


class _Closable(Protocol):
    def close(self) -> None: ...


@contextmanager
def ended_on_error(process: _Closable) -> Iterator[None]:
    try:
        yield
    except BaseException:
        process.close()
        raise
