"""The part of the analysis that depends on the workload."""

from __future__ import annotations

from functools import cache

from infermeter.core.analysis.call_checks import check_calls
from infermeter.core.analysis.measured import Context, Measured
from infermeter.core.analysis.metrics import count_samples_per_call, rate_metric, timing_metric
from infermeter.core.analysis.outputs import AllowedDifference
from infermeter.core.analysis.series import series_of
from infermeter.core.spec import registry
from infermeter.core.spec.case import Case
from infermeter.core.spec.parts import import_named
from infermeter.core.spec.record import Comparison, OutputCheck, Outputs
from infermeter.core.spec.trace import Trace


class Analysis:
    """The analysis of a plain call. A workload that needs another names a subclass in its declaration."""

    def describe(self, side: Measured, context: Context) -> Measured:
        """Add the workload's own metrics and findings to a side. By default, each timed part becomes a metric."""
        samples_per_call = count_samples_per_call(side.result.case)
        timings = {
            part: timing_metric(blocks, context.rules.confidence)
            for part, blocks in series_of(side.trace.blocks).items()
            if part != "latency"
        }
        rates = {}
        for part, part_timing in timings.items():
            if samples_per_call and f"{part}_throughput" in registry.metrics():
                rates[f"{part}_throughput"] = rate_metric(part_timing, samples_per_call, "samples/s")
        return side.with_more({**timings, **rates})

    def describe_failure(self, side: Measured, context: Context) -> Measured:
        """Add whatever can still be reported about a side that failed. By default, that is nothing."""
        return side

    def describe_group(self, sides: list[Measured]) -> list[Measured]:
        """Add to a group's sides whatever needs more than one of them. By default, that is nothing."""
        return sides

    def result_kind(self) -> str:
        """Return the `kind` of the workload's top-level results."""
        return "model"

    def direction(self, case: Case) -> str:
        """Return the way that data passes through the model: `forward`, `backward` or `both`."""
        return case.direction or "forward"

    def compares_fresh_inputs(self) -> bool:
        """Return whether `compare_outputs` needs the pass in which both sides answer fresh inputs."""
        return True

    def compare_outputs(
        self, baseline: Trace, candidate: Trace, allowed: AllowedDifference
    ) -> tuple[Outputs, OutputCheck]:
        """Return whether the two sides' saved outputs agree, with the evidence."""
        return check_calls(baseline, candidate, allowed)

    def revise_comparisons(
        self, sides: list[Measured], comparisons: list[Comparison], context: Context
    ) -> list[Comparison]:
        """Return a group's comparisons with whatever the workload's own passes add to them. By default, nothing."""
        return comparisons


@cache
def analysis_of(workload: str) -> Analysis:
    """Return the analysis of the workload with this name."""
    analysis: Analysis = import_named(registry.workload(workload).analysis)()
    return analysis
