"""Reads all the meters around one worker's timed blocks, and adds what they saw to its side's trace."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from infermeter.core.spec.trace import Trace
from infermeter.devices.meters import meter_types


def gpus_of(trace: Trace, main_gpu: str | None) -> list[str]:
    """Return the UUID of each GPU that a side uses, given that of its first one."""
    return list(trace.facts.get("device_uuids") or [main_gpu]) if main_gpu else []


class Metering:
    """The meters of one worker."""

    def __init__(self, gpus: Sequence[str] = ()) -> None:
        self._meters = [meter_type(gpus) for meter_type in meter_types()]

    @contextmanager
    def around_block(self) -> Iterator[None]:
        """Read the meters before and after a timed block."""
        for meter in self._meters:
            meter.before_block()
        yield
        for meter in self._meters:
            meter.after_block()

    def add_to(self, trace: Trace, pid: int, our_processes: int) -> None:
        """Add each meter's report to the trace. `our_processes` is how many of ours are on the worker's GPU."""
        for meter in self._meters:
            report = meter.report(pid, our_processes)
            for metric, value in report.readings.items():
                trace.read(metric, value)
            trace.facts.update(report.facts)
            trace.reasons.update(report.reasons)
            trace.findings.update(report.findings)

    def close(self) -> None:
        """Release the meters' sensors."""
        for meter in self._meters:
            meter.close()
