"""Defines what a workload's `Control` is given to start a worker with, and what it must return."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from infermeter.core.measuring.workers import Worker
from infermeter.core.processes.process import Process
from infermeter.core.processes.worker_cache import WorkerCache


class PoolWorker(Worker, Protocol):
    """A worker that is one process, or several that are asked together."""

    @property
    def server(self) -> int | None:
        """Return the id of the fork server that it came from, or None if it started cold."""


@dataclass(frozen=True)
class Launcher:
    """Makes the processes of one case."""

    #: Starts a new process that has already imported and loaded whatever the case's workers share.
    fresh: Callable[[], Process]
    #: Equal for launchers whose processes start out alike.
    key: Hashable
    #: Holds workers that go on from case to case.
    cache: WorkerCache
    #: A folder that is gone when the run ends.
    scratch: Path
    #: The seconds that any one phase may take.
    timeout: float
