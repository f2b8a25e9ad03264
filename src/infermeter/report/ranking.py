"""The answer of a comparison of one case: one sentence, and the sides in one ranked table."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace

from infermeter.core.analysis.correctness import loses_quality, lost_name, may_win
from infermeter.core.analysis.reconciling import MOSTLY, failing_share
from infermeter.core.analysis.summary import achieved_rate, by_candidate
from infermeter.core.analysis.verdicts import estimate_of, has_too_few_rounds
from infermeter.core.spec.metrics import MEAN
from infermeter.core.spec.record import Comparison, Record, Result
from infermeter.core.text.digits import number, percent, ratio_texts
from infermeter.report.columns import format_metric, memory_cell
from infermeter.report.comparisons import ComparisonIndex
from infermeter.report.page import Line, Table, Tone
from infermeter.report.phrases import MAX_NAMED, list_first
from infermeter.search.capacity.report import limit_columns

_VERDICT_TONES: dict[str, Tone] = {"faster": "good", "slower": "bad"}


def is_single_case(record: Record, leads: list[Comparison]) -> bool:
    """Return whether a record's top-level results are the sides of a single case, measured together."""
    if not leads or leads[0].method == "saved":
        return False
    has_one_baseline = len({lead.baseline for lead in leads}) == 1
    return has_one_baseline and len(record.results) <= (record.results[0].sides or 0)


def correctness_word(comparison: Comparison) -> str:
    """Return a candidate's correctness in one word, for a table. Capitals mark what fails the command."""
    if comparison.correct == "yes":
        return "kept" if comparison.quality and not comparison.quality.doubt else "matches"
    if comparison.correct == "unknown":
        return "undecided" if comparison.quality else "unchecked"
    if not comparison.must_be_correct:
        return "differs"
    return "LOST" if loses_quality(comparison) else "WRONG"


def as_clause(sentence: str | None) -> str:
    """Return a sentence without its capital and its full stop, so that it can continue another."""
    text = (sentence or "").rstrip(".")
    return text[:1].lower() + text[1:]


def format_speedup(comparison: Comparison) -> str:
    """Format how many times as fast the candidate is, with the interval or the reason that there is none."""
    if not (comparison.low and comparison.high):
        return f"{number(1 / comparison.ratio)}x (no interval)"
    if has_too_few_rounds(estimate_of(comparison)):
        return f"{number(1 / comparison.ratio, 2)}x (too few rounds)"
    is_surely_faster = comparison.high < 1
    speedup, low, high = ratio_texts(1 / comparison.ratio, 1 / comparison.high, 1 / comparison.low, is_surely_faster)
    return f"{speedup}x ({low} to {high})"


def speed_predicate(comparison: Comparison, baseline_name: str) -> str:
    """Return the words on speed that follow a candidate's name, as in `is 2.0x faster than torch (1.9 to 2.1)`."""
    ratio, low, high = comparison.ratio, comparison.low, comparison.high
    if not (low and high):
        return f"takes {number(ratio)} times as long as {baseline_name} (no interval)"
    if has_too_few_rounds(estimate_of(comparison)):
        return f"had too few rounds to be compared with {baseline_name} (about {number(ratio, 2)} times the time)"
    if comparison.verdict in ("faster", "slower"):
        if ratio < 1:
            ratio, low, high = 1 / ratio, 1 / high, 1 / low
        factor_text, low_text, high_text = ratio_texts(ratio, low, high, True)
        return f"is {factor_text}x {comparison.verdict} than {baseline_name} ({low_text} to {high_text})"
    ratio_text, low_text, high_text = ratio_texts(ratio, low, high, False)
    estimate = f"{ratio_text} times the time, {low_text} to {high_text}"
    if comparison.verdict == "same":
        return f"is the same within {percent(comparison.margin or 0.0)} as {baseline_name} ({estimate})"
    return f"cannot be told from {baseline_name} (inconclusive: {estimate})"


def _correctness_clause(comparison: Comparison) -> str:
    """Return the clause on a candidate's correctness that ends the sentence on its speed."""
    if comparison.correct == "yes":
        return f", and {as_clause(comparison.correct_reason)}"
    conjunction = "and" if comparison.verdict == "slower" else "but"
    if comparison.correct == "unknown":
        if comparison.must_be_correct:
            return f", {conjunction} it is not known to be correct"
        return "; its outputs are unchecked"
    if comparison.quality and loses_quality(comparison):
        return f", {conjunction} it loses too much {lost_name(comparison.quality)}"
    if comparison.must_be_correct:
        return f", {conjunction} its outputs are wrong"
    return f", {conjunction} its outputs differ"


@dataclass(frozen=True)
class _Side:
    """One side of a ranking. The baseline, and a side that failed, have no comparisons."""

    name: str
    result: Result
    #: This comparison with the baseline holds the verdict on correctness.
    lead: Comparison | None
    #: The side is ranked by this comparison: that of the time a request, or the mean of uneven calls, or else the lead.
    ranked_by: Comparison | None

    @property
    def ratio(self) -> float:
        """Return its time as a ratio to the baseline's, which is 1 without a comparison."""
        return self.ranked_by.ratio if self.ranked_by else 1.0

    @property
    def low(self) -> float:
        """Return the lower bound of its ratio, which is 0 for a comparison without an interval."""
        if not self.ranked_by:
            return 1.0
        return self.ranked_by.low or 0.0

    @property
    def high(self) -> float:
        """Return the upper bound of its ratio, which is infinite for a comparison without an interval."""
        if not self.ranked_by:
            return 1.0
        return self.ranked_by.high or math.inf

    @property
    def may_win(self) -> bool:
        """Return whether it may be recommended: it ran, its ratio is meaningful, and its correctness allows it."""
        if not self.lead:
            return not self.result.error
        return may_win(self.lead) and not self.is_void

    @property
    def is_unproven(self) -> bool:
        """Return whether it has a meaningful ratio, but is not known to be correct."""
        return self.lead is not None and self.lead.correct == "unknown" and not self.is_void

    @property
    def is_void(self) -> bool:
        """Return whether its ratio means nothing, as where most requests failed. Only the stored sentence says so."""
        if not self.lead or not self.lead.sentence:
            return False
        return self.lead.sentence.startswith("inconclusive: ") and "ratio" not in self.lead.sentence

    @property
    def needs_more_rounds(self) -> bool:
        """Return whether it was compared, but has no interval or one that is too wide to rank it by."""
        if not self.ranked_by or self.is_void:
            return False
        return not self.ranked_by.low or has_too_few_rounds(estimate_of(self.ranked_by))

    @property
    def verdict(self) -> str | None:
        """Return its verdict on speed, or None if it has no comparison with a useful interval."""
        if not self.ranked_by or self.needs_more_rounds:
            return None
        return self.ranked_by.verdict


class Ranking:
    """The sides of one case, from the fastest to the slowest, with the best one and any that are tied with it."""

    def __init__(self, record: Record, index: ComparisonIndex) -> None:
        self._index = index
        lead_by_candidate = {leads[0].candidate: leads[0] for leads in by_candidate(record)}
        self._first_lead = next(iter(lead_by_candidate.values()))
        sides = [self._side_of(result, lead_by_candidate.get(result.id)) for result in record.results]
        self._baseline = next(side for side in sides if side.result.id == self._first_lead.baseline)
        self._sides = sorted(sides, key=lambda side: (bool(side.result.error), side.is_void, side.ratio))
        contenders = [side for side in self._sides if side.may_win and side.verdict]
        self._best = next((side for side in contenders if side.verdict == "faster"), self._baseline)
        self._ties = self._tied_with_best(contenders)
        self._unranked = [side for side in self._sides if side.may_win and side.needs_more_rounds]
        self._is_generation = any("decode_step" in side.result.metrics for side in sides)
        self._time_metric = "ttft" if self._is_generation else self._first_lead.metric

    def _side_of(self, result: Result, lead: Comparison | None) -> _Side:
        """Return a result as a side of the ranking, with the comparison that it is ranked by."""
        ranked_by = None
        if lead:
            ranked_by = self._index.on_metric(lead, "time_per_request") or self._index.total_time(lead)
        return _Side(self._index.labels.short_side_name(result), result, lead, ranked_by)

    def _tied_with_best(self, contenders: list[_Side]) -> list[_Side]:
        """Return the contenders whose interval reaches the best side's, or that are the same as a best baseline."""
        ties = [side for side in contenders if side is not self._best and side.low <= self._best.high]
        if self._best is self._baseline:
            ties += [side for side in contenders if side.verdict == "same" and side not in ties]
        return ties

    @property
    def winner(self) -> Result:
        """Return the fastest side that may be recommended, or else the baseline."""
        return self._best.result

    def sentence(self) -> Line:
        """Return the answer: the only candidate's verdict, which candidate is the fastest, or that none is faster."""
        candidates = [side for side in self._sides if side.lead]
        if len(candidates) == 1:
            return self._only_candidate_sentence(candidates[0])
        line = self._no_winner_sentence(candidates) if self._best is self._baseline else self._winner_sentence()
        if not self._unranked:
            return line
        names = list_first([side.name for side in self._unranked], MAX_NAMED)
        return replace(line, text=f"{line.text} Too few rounds to rank {names}. Give more --iterations or --time.")

    def _only_candidate_sentence(self, side: _Side) -> Line:
        """Return the claim about the only candidate, in the tone that its speed and correctness call for."""
        assert side.ranked_by
        if side.may_win:
            tone = _VERDICT_TONES.get(side.ranked_by.verdict, "title")
        else:
            tone = "doubt" if side.is_unproven else "bad"
        return Line(f"{self._claim(side)}.", tone)

    def _no_winner_sentence(self, candidates: list[_Side]) -> Line:
        """Say that no candidate beats the baseline, and name the fastest that might if it were known to be correct."""
        qualifier = "" if all(side.may_win for side in candidates) else " that is known to be right"
        text = f"No candidate{qualifier} is surely faster than {self._baseline.name}."
        unproven = [side for side in candidates if side.is_unproven and side.verdict == "faster"]
        if unproven:
            text += f" {self._claim(unproven[0])}."
        return Line(text, "title")

    def _winner_sentence(self) -> Line:
        """Name the fastest candidate that may be recommended, and any that are tied with it."""
        assert self._best.lead
        qualifier = ""
        if not self._sides[0].may_win:
            qualifier = " that is still right" if self._best.lead.correct == "yes" else " that is not in doubt"
        text = f"The fastest{qualifier}: {self._claim(self._best)}."
        if self._ties:
            text += f" It is tied with {' and '.join(side.name for side in self._ties)}."
        return Line(text, "good")

    def _claim(self, side: _Side) -> str:
        """Return how fast and how correct a candidate is against the baseline, as a sentence without its full stop."""
        assert side.lead and side.ranked_by
        lead = side.lead
        subject = side.name + "".join(f", {change}," for change in lead.also_changed or ())
        if side.is_void:
            return f"{subject} against {self._baseline.name} is {lead.sentence}"
        claim = f"{subject} {speed_predicate(side.ranked_by, self._baseline.name)}"
        if side.ranked_by.metric == MEAN:
            claim += f" in total time, though its typical call {speed_predicate(lead, 'the other')}"
        if side.ranked_by.metric == "time_per_request":
            claim += " in time a request"
        if self._is_generation:
            claim += " for a whole generation"
        return claim + _correctness_clause(lead)

    def table(self) -> Table:
        """Return the table of the sides in their order, with their times, speed-ups, memory and correctness."""
        limits = limit_columns([side.result for side in self._sides])
        rows = []
        tones: list[Tone] = []
        for side in self._sides:
            state = _state_word(side)
            fails_command = state.isupper()
            mark = state if fails_command else self._rank_mark(side)
            limit_cells = [column(side.result) for column in limits.values()]
            speedup = format_speedup(side.ranked_by) if side.ranked_by and not side.is_void else ""
            quality = "" if fails_command else state
            memory = memory_cell(side.result)
            rows.append([mark, side.name, *self._time_cells(side), *limit_cells, speedup, memory, quality])
            if fails_command:
                tones.append("bad")
            else:
                tones.append("good" if mark == "best" else "")
        time_headers = ("first token", "tokens/s") if self._is_generation else ("latency",)
        header = ["", "side", *time_headers, *limits, "speed", "memory", "quality"]
        return Table(header, rows, tones, keys=2, prose=("side",)).without_empty_columns()

    def _rank_mark(self, side: _Side) -> str:
        """Return `tie` or `best` for a side that leads. The baseline leads only if all its rivals are ranked."""
        if self._best is self._baseline and self._unranked:
            return ""
        if self._ties:
            return "tie" if side is self._best or side in self._ties else ""
        if side is self._best and any(other.verdict for other in self._sides):
            return "best"
        return ""

    def _time_cells(self, side: _Side) -> list[str]:
        """Return a side's latency, or for a generation its time to the first token and its tokens a second."""
        if not self._is_generation:
            return [self._time_cell(side)]
        decode_rate = format_metric(achieved_rate(side.result, "decode_throughput"))
        return [self._time_cell(side), decode_rate.partition(" ")[0]]

    def shown_time_comparisons(self) -> list[Comparison]:
        """Return the comparisons from which the table takes the candidates' times."""
        comparisons = [self._time_comparison(side.lead) for side in self._sides if side.lead]
        return [comparison for comparison in comparisons if comparison]

    def _time_comparison(self, lead: Comparison) -> Comparison | None:
        """Return a candidate's comparison of the time that the table shows, if it has one."""
        comparison = self._index.on_metric(lead, self._time_metric)
        if not comparison and self._is_generation:
            return self._index.on_metric(lead, "prefill")
        return comparison

    def _time_cell(self, side: _Side) -> str:
        """Return a side's time for the table. Where it was compared, it is the value that agrees with the ratio."""
        comparison = self._time_comparison(side.lead or self._first_lead)
        if not comparison:
            return format_metric(side.result.metrics.get(self._time_metric))
        if side.result.error:
            return ""
        baseline_time, candidate_time = self._index.latencies(comparison)
        return candidate_time if side.lead else baseline_time


def _state_word(side: _Side) -> str:
    """Return `FAILED` for a side that failed or most of whose requests did, or else a candidate's correctness."""
    if side.result.error or failing_share(side.result) >= MOSTLY:
        return "FAILED"
    return correctness_word(side.lead) if side.lead else ""
