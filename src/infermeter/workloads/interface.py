"""Workloads: each puts a model source and a runtime together into the call that gets timed.

Each is declared in its folder's `declaration.py`. Its worker's code is a module with the functions of `Workload`.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol, cast, runtime_checkable

from infermeter.core.spec import registry
from infermeter.core.spec.case import Case
from infermeter.core.spec.messages import Conversion, Task, WorkloadRequest
from infermeter.core.spec.parts import import_named
from infermeter.core.spec.setup import Setup
from infermeter.core.worker.sampler import CallSampler, Sampler
from infermeter.core.worker.work_process import WorkProcess
from infermeter.runtimes.runner import Runner
from infermeter.sources.program import Inputs, Loaded

if TYPE_CHECKING:
    from infermeter.core.exchange.cache import Cache
    from infermeter.core.worker.judging.judge import Judge


@dataclass(frozen=True)
class Job(Task):
    """A task, with what the worker that carries it out knows besides."""

    #: The model, if it was loaded before this worker began: inherited through a fork, or a live object.
    loaded: Loaded | None
    #: Whether the worker is the user's own process.
    live: bool
    #: Tells the controller that a phase begins.
    announce: Callable[[str], None]

    def open_cache(self) -> Cache:
        """Return the cache of conversions, such as exports."""
        from infermeter.core.exchange.cache import Cache  # most workers have no use for what it imports

        return Cache(Path(self.cache), Path(self.staging))


@dataclass(frozen=True)
class Prepared:
    """A case that is ready for its first call."""

    runner: Runner
    setup: Setup
    #: Returns the runner for all calls after the first, where that may be another one.
    restart: Callable[[], Runner] | None = None
    #: The inputs that timed calls go through, where they differ from call to call.
    sequence: Sequence[Inputs] = ()
    #: The inputs that the user's own callable gets on every call, which it might change or remember.
    inputs: Inputs | None = None
    #: Whether the program is a named live function, which might have been meant as a factory.
    may_be_factory: bool = False
    #: The files of the programs that a call starts.
    programs: Sequence[str] = ()
    #: Makes the judge that answers the requests of the quality pass, where there are real inputs.
    judge: Callable[[], Judge] | None = None
    #: The inputs of the runner's own `call`.
    example: Inputs | None = None
    #: Starts a new runner on other inputs than `example`. It serves a runner that has no `call_on`.
    runner_on: Callable[[Inputs], Runner] | None = None
    #: Takes the blocks of samples.
    sampler: Sampler = field(default_factory=CallSampler)
    #: The process whose memory and CPU time are reported.
    process: WorkProcess = field(default_factory=WorkProcess)
    #: An untimed call that returns what to compare between sides, where the result of the runner's call will not do.
    evidence: Callable[[], Any] | None = None
    #: Answers the requests that a workload has defined, where they need the prepared case.
    answer: Callable[[Any], Any] | None = None


class Workload(Protocol):
    """The functions of a workload's `worker` module."""

    def check(self, source: str, case: Case, free: int) -> str | None:
        """Raise `UsageError` if the case cannot be right. If it surely needs over `free` bytes, return why."""

    def convert(self, job: Job, inputs: Path) -> Conversion | None:
        """Do the work that is done once for a case, and return it for `prepare`. It may write the file `inputs`."""

    def prepare(self, job: Job, conversion: Conversion | None, fingerprint: bool) -> Prepared:
        """Get the case ready for its first call. With `fingerprint`, also hash its weights and inputs."""


@runtime_checkable
class DrivesItself(Protocol):
    """A workload whose calls can only be made from inside other code, as a test's are. It needs no `prepare`."""

    def drive(self, job: Job, measure: Callable[[Prepared], None]) -> None:
        """Run that code, and call `measure` from inside it."""


@runtime_checkable
class AnswersOwnRequests(Protocol):
    """A workload whose `Control` sends requests that the workload defines."""

    def answer(self, job: Job, request: WorkloadRequest[Any]) -> Any:
        """Return the reply to one of those requests."""


@runtime_checkable
class ReadsOwnData(Protocol):
    """A workload that reads `--data` in a way of its own."""

    def read_data(self, job: Job) -> bool | None:
        """Read the data or refuse it. Return whether its labels must be checked against the model's answers too."""


@runtime_checkable
class WritesOwnInputs(Protocol):
    """A workload that makes a model's inputs itself, in place of the model's source."""

    def write_inputs(self, job: Job, path: Path) -> None:
        """Write those inputs to a file, for other sides to use."""


@runtime_checkable
class Releases(Protocol):
    """A workload whose workers go on to other cases."""

    def release(self) -> None:
        """Undo whatever the last case may have left behind in this process."""


def workload(name: str) -> Workload:
    """Import the worker's side of the workload with this name."""
    return cast(Workload, import_named(registry.workload(name).module))
