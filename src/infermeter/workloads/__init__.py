"""Workloads: each puts a model source and a runtime together into the call that gets timed.

`spec.workloads` declares them. A workload's code is a module with the functions of `Workload`.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol, cast

from infermeter.models import Inputs, Loaded
from infermeter.runtimes import Runner, Samples, Setup, Wanted
from infermeter.spec import registry
from infermeter.spec.case import Case
from infermeter.spec.messages import Conversion, Task
from infermeter.spec.parts import imported

if TYPE_CHECKING:
    from infermeter.exchange.cache import Cache
    from infermeter.workloads.judging import Judge


@dataclass(frozen=True)
class Job(Task):
    """A task, in the worker that has it."""

    #: The model, where it was there before this worker: forked along, or a live object.
    loaded: Loaded | None
    live: bool
    #: Tells the controller that a phase begins.
    announce: Callable[[str], None]

    def open_cache(self) -> Cache:
        from infermeter.exchange.cache import Cache  # most workers have no use for what it imports

        return Cache(Path(self.cache), Path(self.staging))


@dataclass(frozen=True)
class Prepared:
    runner: Runner
    setup: Setup
    #: Gives the runner for all calls after the first, where that may be another.
    restart: Callable[[], Runner] | None = None
    #: What the runner is called on, input by input, where it is not always the same.
    sequence: Sequence[Inputs] = ()
    #: Of the user's own callable: what it is called on every time, which it might change or remember.
    inputs: Inputs | None = None
    #: Whether it is a named live function, which might have been meant as a factory.
    may_be_factory: bool = False
    #: The files of the programs that a call starts.
    programs: Sequence[str] = ()
    #: With real inputs: makes what answers the requests of the quality pass.
    judge: Callable[[], Judge] | None = None
    #: What the runner's own `call` is on.
    example: Inputs | None = None
    #: Starts a runner on other inputs than those, for one that has no `call_on`.
    runner_on: Callable[[Inputs], Runner] | None = None
    #: Takes this worker's part of a wave from a queue, given the runner and what makes its own next call.
    serve: Callable[[Runner, Callable[[], Callable[[], Any]], Wanted], Samples] | None = None


class Workload(Protocol):
    def check(self, source: str, case: Case, free: int) -> str | None:
        """Raise `UsageError` if the case cannot be right. If it surely needs over `free` bytes, say so."""

    def convert(self, job: Job, inputs: Path) -> Conversion | None:
        """What is done once for a case, for `prepare`. It may write the file `inputs`."""

    def prepare(self, job: Job, conversion: Conversion | None, fingerprint: bool) -> Prepared: ...


def workload(name: str) -> Workload:
    return cast(Workload, imported(registry.workload(name).module))
