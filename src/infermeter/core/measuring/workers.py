"""Defines what the measuring loop needs of workers, be they processes, live objects or a simulation."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol, runtime_checkable

from infermeter.core.spec import registry
from infermeter.core.spec.case import Case
from infermeter.core.spec.messages import Check, Conversion, Fault, Ready, Reply, Request
from infermeter.core.spec.record import Error
from infermeter.errors import UsageError


class Failure(Exception):
    """A side cannot go on. It becomes a failed row."""

    def __init__(self, error: Error) -> None:
        super().__init__(error.message)
        self.error = error


class Worker(Protocol):
    """Holds one case, and answers requests about it."""

    pid: int

    def ask(self, request: Request[Reply], expect: float = 0.0) -> Reply:
        """Send a request that should take about `expect` seconds. Return its reply, or raise `Failure`."""

    def pause(self) -> None:
        """Stop the worker and all that it has started."""

    def resume(self) -> None:
        """Let a paused worker go on."""

    def close(self) -> None:
        """End the worker."""


@runtime_checkable
class Sliceable(Worker, Protocol):
    """A worker that can be stopped and continued in the middle of a request."""

    def send(self, request: Request[Any]) -> None:
        """Send a request without waiting for its reply."""

    def has_replied(self, within: float) -> bool:
        """Wait for up to `within` seconds, and return whether the reply has come."""

    def wait(self, request: Request[Reply], expect: float = 0.0) -> Reply:
        """Return the reply to a request that was sent, and should take about `expect` seconds."""


@dataclass(frozen=True)
class Opened:
    """A worker that is ready for its first call."""

    worker: Worker
    ready: Ready
    #: The fork server that it came from, and the seconds that went into converting its case.
    server: int | None = None
    converting: float = 0.0
    #: Whether it serves other cases too, so that its memory and its first call are not this one's own.
    is_shared: bool = False


class Workers(Protocol):
    """Makes workers, and knows the machine that they run on."""

    #: Whether each round gets a fresh process.
    isolated: bool
    #: A folder that is gone when the run ends.
    scratch: Path

    def open(self, case: Case, fingerprint: bool) -> Opened:
        """Return a worker that is ready for its first call. With `fingerprint`, it hashes its weights and inputs."""

    def keep(self, cases: list[Case]) -> None:
        """Free what is held in memory for any other case."""

    def renew_servers(self, cases: list[Case]) -> None:
        """Let the next workers of these cases come from new fork servers."""

    def idle_on_gpus(self) -> int:
        """Return how many processes of ours may be on a GPU, beside those of the present round."""

    def fits(self, size: int) -> bool:
        """Return whether there is room for one more worker of this many bytes."""

    def clock(self) -> float:
        """Return the time in seconds, from any fixed start."""

    def busy(self) -> float:
        """Return a running total of CPU seconds used by anyone but the controller."""


def is_converted(case: Case) -> bool:
    """Return whether a case has work, such as an export, that is done once before any timed worker."""
    runtime_converts = case.runtime is not None and registry.runtime(case.runtime).converts
    return runtime_converts or registry.workload(case.workload).converts or case.is_quantized


def unless_skipped(conversion: Conversion | None) -> Conversion | None:
    """Return the conversion, or raise `Failure` if it says that the case cannot be measured here."""
    if conversion and conversion.skipped:
        raise Failure(Error("unsupported", conversion.skipped, Check.phase))
    return conversion


def unwrap(reply: Reply | Fault, phase: str, stderr: list[str] | None = None) -> Reply:
    """Return a worker's reply. If it is a fault, raise it as a `UsageError`, or as a `Failure` in this phase."""
    if not isinstance(reply, Fault):
        return reply
    if reply.kind == "usage":
        raise UsageError(reply.message)
    raise Failure(Error(reply.kind, reply.message, phase, reply.where, stderr or None))
