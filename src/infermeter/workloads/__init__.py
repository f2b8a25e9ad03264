"""Workloads: each puts a model source and a runtime together into the call that gets timed.

A workload is a module with the functions of `Workload`. It is imported in a worker, on first use.
"""

from __future__ import annotations

import importlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol, cast

from infermeter.models import Loaded
from infermeter.runtimes import Runner, Setup
from infermeter.spec.case import Case

if TYPE_CHECKING:
    from infermeter.exchange.cache import Cache


@dataclass(frozen=True)
class Job:
    """A case, and what a worker has for it."""

    source: str
    case: Case
    cores: int
    #: The cache's folder, and the one for staging.
    folders: Sequence[str]
    timeout: float
    #: The model, where it was there before this worker: forked along, or a live object.
    loaded: Loaded | None
    live: bool
    #: Tells the controller that a phase begins.
    announce: Callable[[str], None]

    def cache(self) -> Cache:
        from infermeter.exchange.cache import Cache  # most workers have no use for what it imports

        return Cache(*map(Path, self.folders))


@dataclass(frozen=True)
class Prepared:
    runner: Runner
    setup: Setup
    #: Gives the runner for all calls after the first, where that may be another.
    restart: Callable[[], Runner] | None = None


class Workload(Protocol):
    def check(self, source: str, case: Case, free: int) -> str | None:
        """Raise `UsageError` if the case cannot be right. If it surely needs over `free` bytes, say so."""

    def convert(self, job: Job, inputs: Path) -> dict[str, Any] | None:
        """What is done once for a case, in a process that is never timed. It may write the file `inputs`.

        The result goes to `prepare`: in a process that has the model if it says `in_place`, else in
        one that has only the runtime.
        """

    def prepare(self, job: Job, conversion: dict[str, Any] | None, fingerprint: bool) -> Prepared: ...


def workload(name: str) -> Workload:
    return cast(Workload, importlib.import_module(f"infermeter.workloads.{name}"))
