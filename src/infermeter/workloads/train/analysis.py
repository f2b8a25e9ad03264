"""The analysis of a training step."""

from infermeter.core.analysis.workload import Analysis
from infermeter.core.spec.case import Case


class TrainAnalysis(Analysis):
    """Reports each phase of a step as the usual analysis reports any timed part."""

    def direction(self, case: Case) -> str:
        """Return `both`, as a step has a forward and a backward pass."""
        return "both"
