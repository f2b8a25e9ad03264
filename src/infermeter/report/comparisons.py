"""Looks up a record's comparisons, and words their verdicts.

Two sides are compared on several metrics. The *lead* comparison of a pair is the one that gives its verdict, usually
that of latency. The *phases* are its other times that are shown, such as those of the parts of a call.
"""

from __future__ import annotations

import math

from infermeter.core.analysis.reconciling import both_stories, is_uneven
from infermeter.core.analysis.series import is_time
from infermeter.core.analysis.summary import by_candidate
from infermeter.core.analysis.verdicts import estimate_of, sentence
from infermeter.core.spec import registry
from infermeter.core.spec.metrics import MEAN, PERCENTILES
from infermeter.core.spec.record import Comparison, Metric, Record
from infermeter.core.text.digits import quantity
from infermeter.report.columns import format_metric
from infermeter.report.labels import Labels
from infermeter.report.page import Tone
from infermeter.report.phrases import capitalize_first

#: These findings of a side put the verdict in doubt, so they are repeated beside it.
BESIDE_VERDICT = ("inputs_changed", "repeat_is_cheap", "autograd_on", "memory_grows", "pause_sensitive")
PAIRED_TIME_LEGEND = "A candidate's time is paired: it is the baseline's median times the ratio."
_VERDICT_TONES: dict[str, Tone] = {"faster": "good", "slower": "bad", "inconclusive": "doubt"}
_COMPARED_LABELS = {
    name: kind.label for name, kind in registry.metrics().items() if kind.compared and name != "latency"
}
_PHASE_METRICS = {name for name in _COMPARED_LABELS if is_time(name) and name != MEAN}
#: These are the labels of the compared metrics that are not times, such as memory, by the metric's name.
NON_TIME_LABELS = {name: label for name, label in _COMPARED_LABELS.items() if not is_time(name)}


def lead_comparisons(record: Record) -> list[Comparison]:
    """Return the comparison that gives the verdict for each pair of sides, in the order of the candidates."""
    return [lead for leads in by_candidate(record) for lead in leads]


def verdict_text(comparison: Comparison) -> str:
    """Return a comparison's verdict in words, with its ratio and interval."""
    return sentence(estimate_of(comparison), comparison.verdict, comparison.margin)


def metric_title(metric: str) -> str:
    """Return a metric's label with a capital, for the start of a line."""
    return capitalize_first(registry.metric(metric).label)


def rounded_up(seconds: float) -> str:
    """Round a time up to two significant digits, and return it as a bare number."""
    step = 10.0 ** (math.floor(math.log10(seconds)) - 1)
    return f"{math.ceil(seconds / step) * step:g}"


def _tone_of(comparison: Comparison) -> Tone:
    """Return the tone of a comparison's verdict. An incorrect candidate is bad however fast it is."""
    if comparison.correct == "no":
        return "bad"
    return _VERDICT_TONES.get(comparison.verdict, "")


class ComparisonIndex:
    """An index of a record's comparisons by their pair of sides, with the results and labels that describe them."""

    def __init__(self, record: Record, labels: Labels) -> None:
        self.labels = labels
        #: These are the record's results, by their ids.
        self.results = {result.id: result for result in record.results}
        self._by_pair: dict[tuple[str, str], dict[str, Comparison]] = {}
        for comparison in record.comparisons:
            self._by_pair.setdefault((comparison.baseline, comparison.candidate), {})[comparison.metric] = comparison

    def _of_same_sides(self, comparison: Comparison) -> dict[str, Comparison]:
        """Return all the comparisons of the same two sides, by their metrics."""
        return self._by_pair[comparison.baseline, comparison.candidate]

    def on_metric(self, comparison: Comparison, metric: str) -> Comparison | None:
        """Return the comparison of the same two sides on another metric, if there is one."""
        return self._of_same_sides(comparison).get(metric)

    def total_time(self, lead: Comparison) -> Comparison:
        """Return the comparison of mean times where the calls are uneven, and otherwise the lead comparison itself."""
        if is_uneven(lead):
            return self.on_metric(lead, MEAN) or lead
        return lead

    def phases(self, lead: Comparison) -> list[Comparison]:
        """Return the other times to show: the parts of a call, any with its own gate, and the mean of uneven calls."""
        phases = []
        for other in self._of_same_sides(lead).values():
            if other.metric == lead.metric:
                continue
            has_own_gate = other.gate is not None and other.gate != lead.gate
            is_uneven_mean = other.metric == MEAN and is_uneven(lead)
            if other.metric in _PHASE_METRICS or (is_time(other.metric) and (has_own_gate or is_uneven_mean)):
                phases.append(other)
        return phases

    def other_gated(self, lead: Comparison) -> list[Comparison]:
        """Return the other comparisons of the same two sides that have a gate."""
        return [other for other in self._of_same_sides(lead).values() if other.gate and other is not lead]

    def verdict(self, lead: Comparison) -> tuple[str, Tone]:
        """Return a verdict in words, and its tone. For uneven calls it covers the typical call and the total time."""
        mean = self.on_metric(lead, MEAN)
        tone = _tone_of(lead)
        if mean and is_uneven(lead):
            return both_stories(lead, mean), "bad" if tone == "bad" else _tone_of(mean)
        return verdict_text(lead), tone

    def latencies(self, comparison: Comparison) -> list[str]:
        """Return the baseline's and the candidate's values of the compared metric, as text.

        Where the sides were paired, the second is the first times the ratio, as its own median met other noise.
        """
        before = self._metric_of(comparison.baseline, comparison.metric)
        after = self._metric_of(comparison.candidate, comparison.metric)
        if comparison.method == "saved" or not (before and before.value and after):
            return [format_metric(before), format_metric(after)]
        return [quantity(before.value, before.unit, 3), quantity(before.value * comparison.ratio, before.unit, 3)]

    def other_own_median(self, comparison: Comparison, min_difference: float = 0.0) -> str:
        """Return the candidate's own value of the compared metric, if it is not the paired one that `latencies` gives.

        The text is empty where the two read the same, or differ by no more than the share `min_difference`.
        """
        before = self._metric_of(comparison.baseline, comparison.metric)
        after = self._metric_of(comparison.candidate, comparison.metric)
        if comparison.method == "saved" or not (before and before.value and after and after.value):
            return ""
        if abs(before.value * comparison.ratio / after.value - 1) <= min_difference:
            return ""
        own_text = quantity(after.value, after.unit, 3)
        return "" if own_text == self.latencies(comparison)[1] else own_text

    def _metric_of(self, result_id: str, name: str) -> Metric | None:
        """Return a result's metric by the name that a comparison uses, which may be that of a percentile."""
        if result_id not in self.results:
            return None
        timing_name, percentile = PERCENTILES.get(name, (name, None))
        metric = self.results[result_id].metrics.get(timing_name)
        if metric and percentile:
            return Metric(getattr(metric, f"p{percentile}"), "s")
        return metric

    def phase_text(self, phase: Comparison) -> str:
        """Return one phase's verdict with its name and its two times, as in `Prefill: ... (8 ms -> 4 ms)`."""
        before, after = self.latencies(phase)
        return f"{metric_title(phase.metric)}: {verdict_text(phase)} ({before} -> {after})"

    def case_name(self, comparison: Comparison) -> str:
        """Return the name of the case that a comparison is about, such as `batch=8`."""
        baseline = self.results.get(comparison.baseline)
        if not baseline:
            return ""
        return self.labels.case_name(baseline) or baseline.name

    def case_cells(self, comparison: Comparison) -> list[str]:
        """Return the key cells that identify a comparison's case in a table. They are empty without its baseline."""
        baseline = self.results.get(comparison.baseline)
        return self.labels.case_cells(baseline) if baseline else [""] * len(self.labels.keys)
