"""The measurements that `bisect` asks for. Each step is a paired comparison of two commits."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from infermeter.core.analysis.series import is_time
from infermeter.core.planning.plan import make_plan
from infermeter.core.processes.pool import Pool
from infermeter.core.running.execution import Delivery, Execution, execute
from infermeter.core.spec.gates import threshold_of
from infermeter.core.spec.record import Comparison, Gate, Result
from infermeter.core.spec.settings import Rules, SamplingSettings
from infermeter.core.text.digits import quantity
from infermeter.errors import UsageError

#: A timeout proves a slowdown only if the other commit stays this many times below it, beyond the gate's threshold.
_TIMEOUT_HEADROOM = 2.0
_UNTIMED_PHASES = ("build", "download")


class Steps:
    """Measures pairs of commits, and adds all that was measured to one execution."""

    def __init__(
        self, model: str, options: Mapping[str, Any], delivery: Delivery, pool: Pool, execution: Execution
    ) -> None:
        self._model = model
        self._options = options
        self._delivery = delivery
        self._pool = pool
        self._execution = execution
        #: Why each commit that could not be measured failed.
        self.failures: dict[str, str] = {}
        #: The latest commits that were measured as `good` and as `bad`. The confirmation needs their checkouts again.
        self._bounds: dict[str, str] = {}

    def compare(self, before: str, after: str, rules: Rules, error_share: float) -> list[Comparison]:
        """Return two commits' comparisons that have a gate. There are none if a side failed, unless it was too slow."""
        self._pool.environments.keep_checkouts([before, after, *self._bounds.values()])
        gated = self._measure(before, after, rules, error_share)
        if gated and gated[0].gate:
            is_worse = gated[0].ratio > 1 + gated[0].gate.threshold
            self._bounds["bad" if is_worse else "good"] = after
        return gated

    def _measure(self, before: str, after: str, rules: Rules, error_share: float) -> list[Comparison]:
        """Measure two commits side by side, note any that fails, and return the comparisons that have a gate."""
        plan = make_plan(self._model, {**self._options, "git": before}, [{"git": after}])
        try:
            step = execute(replace(plan, rules=rules, error_share=error_share), self._delivery, pool=self._pool)
        except UsageError as error:  # the case cannot even be set up there
            is_first_step = not self._execution.record.results
            if is_first_step:
                raise UsageError(f"The case fails at one of the two ends: {error}") from None
            self.failures[after] = str(error)
            return []
        self._execution.add(step)
        baseline, candidate = (result for result in step.record.results if not result.parent)
        if slowdown := timeout_as_slowdown(baseline, candidate, rules):
            return [slowdown]
        for result in step.record.results:
            if result.error:
                self.failures[after if result.side else before] = result.error.message
        return [comparison for comparison in step.record.comparisons if comparison.gate]


def timeout_as_slowdown(baseline: Result, candidate: Result, rules: Rules) -> Comparison | None:
    """Return a tripped comparison if the candidate timed out where the baseline was far from doing so.

    Its ratio is a lower bound: the timeout over the longest that any step of the baseline took.
    """
    error = candidate.error
    if baseline.error or not error or error.kind != "timeout" or error.phase in _UNTIMED_PHASES:
        return None
    metric = _gated_time_metric(rules)
    if metric is None:  # a timeout says nothing of memory or energy
        return None
    threshold = threshold_of(metric, rules) or 0.0
    # A resumed step may have had another timeout than this run.
    settings = (candidate.asked or {}).get("settings", {})
    timeout = settings.get("timeout", SamplingSettings().timeout)
    durations = [figure.max or figure.value or 0.0 for figure in baseline.metrics.values() if figure.unit == "s"]
    ratio = timeout / max(durations)
    if ratio <= _TIMEOUT_HEADROOM * (1 + threshold):
        return None
    return Comparison(
        baseline=baseline.id,
        candidate=candidate.id,
        case={},
        metric=metric,
        ratio=ratio,
        low=ratio,
        high=None,
        verdict="slower",
        sentence=f"timed out after {timeout:g} s, in place of at most {quantity(max(durations), 's', 2)}",
        gate=Gate(threshold, "tripped"),
    )


def _gated_time_metric(rules: Rules) -> str | None:
    """Return the first metric that is a time and has a gate, or None if there is none."""
    for metric in ("latency", *dict(rules.fail_if_worse)):
        if threshold_of(metric, rules) is not None and is_time(metric):
            return metric
    return None
