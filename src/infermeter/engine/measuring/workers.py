"""What the measuring loop needs of workers, be they processes, live objects or a simulation."""

from __future__ import annotations

from pathlib import Path
from typing import Any, Protocol

from infermeter.errors import UsageError
from infermeter.spec.case import Case
from infermeter.spec.record import Error


def is_planned(case: Case) -> bool:
    """Whether it has work to do once, whatever its runtime."""
    return case.workload in ("generate", "layers", "op") or bool(case.quantize or case.quantization_config)


class Failure(Exception):
    """A side cannot go on. It becomes a failed row."""

    def __init__(self, error: Error) -> None:
        super().__init__(error.message)
        self.error = error


class Worker(Protocol):
    pid: int

    def ask(self, op: str, phase: str, expect: float = 0.0, **arguments: Any) -> dict[str, Any]:
        """Make a request of `worker.session.Session`, which should take about `expect` seconds."""

    def pause(self) -> None: ...

    def resume(self) -> None: ...

    def close(self) -> None: ...


class Workers(Protocol):
    #: Whether each round gets a fresh process.
    isolated: bool
    #: A folder that is gone when the run ends.
    scratch: Path

    def open(self, case: Case, fingerprint: bool) -> tuple[Worker, dict[str, Any]]:
        """A worker that is ready for its first call, and what it said on getting ready."""

    def keep(self, cases: list[Case]) -> None:
        """Free what is held in memory for any other case."""

    def idle_on_gpus(self) -> int:
        """How many processes of ours may be on a GPU, beside those of the present round."""

    def fits(self, size: int) -> bool:
        """Whether there is room for one more worker of this many bytes."""

    def clock(self) -> float: ...

    def busy(self) -> float:
        """A running total of CPU seconds used by anyone but the controller."""


def unless_skipped(conversion: dict[str, Any] | None) -> dict[str, Any] | None:
    if conversion and "skipped" in conversion:
        raise Failure(Error("unsupported", conversion["skipped"], "check"))
    return conversion


def unwrap(reply: dict[str, Any], phase: str, stderr: list[str] | None = None) -> dict[str, Any]:
    if "usage" in reply:
        raise UsageError(reply["usage"])
    if "error" in reply:
        raise Failure(Error(phase=phase, stderr=stderr or None, **reply["error"]))
    data: dict[str, Any] = reply["ok"]
    return data
