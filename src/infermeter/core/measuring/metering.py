"""Reads all the meters around a side's timed blocks, and adds what they saw to its trace."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from infermeter.core.spec.setup import Setup
from infermeter.core.spec.trace import Trace
from infermeter.devices.meters import meter_types


def gpus_of(trace: Trace, main_gpu: str | None) -> list[str]:
    """Return the UUID of each GPU that a side uses, given that of its first one."""
    if not main_gpu:
        return []
    return list(trace.facts.get("device_uuids") or [main_gpu])


class Metering:
    """The meters of one side. They last through all its workers."""

    def __init__(self, gpus: Sequence[str] = ()) -> None:
        self.gpus = list(gpus)
        self._meters = [meter_type(gpus) for meter_type in meter_types()]
        #: The codes of the findings that the latest summaries put into the trace.
        self._summary_findings: list[str] = []

    @contextmanager
    def around_block(self) -> Iterator[None]:
        """Read the meters before and after a timed block."""
        for meter in self._meters:
            meter.before_block()
        yield
        for meter in self._meters:
            meter.after_block()

    def add_to(self, trace: Trace, pid: int, our_processes: int) -> None:
        """Add each meter's report on the worker `pid` to the trace, and replace its summary of the side.

        `our_processes` is how many processes of ours are on the worker's GPU.
        """
        for code in self._summary_findings:  # the first workers' few blocks may have looked worse than all of them
            trace.findings.pop(code, None)
        self._summary_findings = []
        for meter in self._meters:
            _add_report(trace, meter.report(pid, our_processes))
            summary = meter.summary()
            _add_report(trace, summary)
            self._summary_findings += summary.findings

    def close(self) -> None:
        """Release the meters' sensors, as a worker has ended."""
        for meter in self._meters:
            meter.close()


def _add_report(trace: Trace, report: Setup) -> None:
    """Add a meter's readings, facts, reasons and findings to the trace."""
    for metric, value in report.readings.items():
        trace.read(metric, value)
    trace.facts.update(report.facts)
    trace.reasons.update(report.reasons)
    trace.findings.update(report.findings)
