"""The answer of a comparison in one sentence, and its sides in one ranked table."""

from __future__ import annotations

import math
import re
from dataclasses import dataclass

from infermeter.core.analysis.correctness import loses_quality, may_win, measure_name
from infermeter.core.analysis.reconciling import MOSTLY, failing_share, is_uneven
from infermeter.core.analysis.summary import achieved, by_candidate
from infermeter.core.spec.metrics import MEAN
from infermeter.core.spec.record import Comparison, Record, Result
from infermeter.core.text.digits import number, percent, ratio_texts
from infermeter.report.columns import NONE, figure
from infermeter.report.comparisons import Sections
from infermeter.report.labels import Labels
from infermeter.report.page import Line, Table, Tone
from infermeter.search.capacity.report import limit_columns

_SELF_EXPLAINING = re.compile(
    r"(?<!\S)(?:runtime|dtype|device|model|op|set|env)=|(?<!\S)quantize=(?!none)|url=https?://|/v1(?!\S)"
)


def short_side(name: str) -> str:
    return _SELF_EXPLAINING.sub("", name)


def rightness(each: Comparison) -> str:
    """Return one word for a table. Capitals mark what fails the command."""
    if each.correct == "yes":
        return "kept" if each.quality and not each.quality.doubt else "matches"
    if each.correct == "unknown":
        return "undecided" if each.quality else "unchecked"
    if not each.must_be_correct:
        return "differs"
    return "LOST" if loses_quality(each) else "WRONG"


def as_clause(sentence: str | None) -> str:
    """Return a sentence in the form that goes on another."""
    text = (sentence or "").rstrip(".")
    return text[:1].lower() + text[1:]


def _rightness_clause(each: Comparison) -> str:
    but = "and" if each.verdict == "slower" else "but"
    if each.correct == "yes":
        return f", and {as_clause(each.correct_reason)}"
    if each.correct == "unknown":
        return f", {but} it is not known to be correct" if each.must_be_correct else "; its outputs are unchecked"
    if each.quality and loses_quality(each):
        return f", {but} it loses too much {measure_name(each.quality)}"
    return f", {but} its outputs are wrong" if each.must_be_correct else f", {but} its outputs differ"


def speed(each: Comparison) -> str:
    """As times faster."""
    if not (each.low and each.high):
        return f"{number(1 / each.ratio)}x?"
    return "{}x ({} to {})".format(*ratio_texts(1 / each.ratio, 1 / each.high, 1 / each.low, each.high < 1))


def _against(each: Comparison, base: str) -> str:
    if not (each.low and each.high):
        return f"takes {number(each.ratio)} times as long as {base}, with no interval"
    if each.verdict in ("faster", "slower"):
        ends = (1 / each.ratio, 1 / each.high, 1 / each.low) if each.ratio < 1 else (each.ratio, each.low, each.high)
        value, low, high = ratio_texts(*ends, True)
        return f"is {value}x {each.verdict} than {base} ({low} to {high})"
    ratio = "{} times the time, {} to {}".format(*ratio_texts(each.ratio, each.low, each.high, False))
    if each.verdict == "same":
        return f"is the same within {percent(each.margin or 0.0)} as {base} ({ratio})"
    return f"cannot be told from {base} (inconclusive: {ratio})"


@dataclass(frozen=True)
class _Side:
    name: str
    result: Result
    #: None for the baseline, and for a side that failed. `total` is what it is ranked by.
    lead: Comparison | None
    total: Comparison | None

    @property
    def bounds(self) -> tuple[float, float, float]:
        each = self.total
        return (each.ratio, each.low or 0.0, each.high or math.inf) if each else (1.0, 1.0, 1.0)

    @property
    def may_win(self) -> bool:
        if not self.lead:
            return not self.result.error
        return may_win(self.lead) and not self.is_void

    @property
    def is_unproven(self) -> bool:
        return bool(self.lead and self.lead.correct == "unknown" and not self.is_void)

    @property
    def is_void(self) -> bool:
        """Its ratio means nothing, as where most requests failed."""
        said = (self.lead.sentence or "") if self.lead else ""
        return said.startswith("inconclusive: ") and "ratio" not in said

    @property
    def verdict(self) -> str | None:
        return self.total.verdict if self.total and self.total.low else None


class Ranking:
    """Of the sides of one case."""

    def __init__(self, record: Record, labels: Labels, sections: Sections) -> None:
        leads = {own[0].candidate: own[0] for own in by_candidate(record)}
        self._sections, self.leads = sections, list(leads.values())
        sides = []
        for result in record.results:
            lead = leads.get(result.id)
            total = (sections.other(lead, MEAN) if is_uneven(lead) else None) if lead else None
            total = (sections.other(lead, "time_per_request") if lead else None) or total or lead
            sides.append(_Side(short_side(labels.side(result)), result, lead, total))
        self._base = next(each for each in sides if each.result.id == self.leads[0].baseline)
        self._sides = sorted(sides, key=lambda each: (bool(each.result.error), each.is_void, each.bounds[0]))
        rivals = [each for each in self._sides if each.may_win and each.verdict]
        self._best = next((each for each in rivals if each.verdict == "faster"), self._base)
        self._ties = [each for each in rivals if each is not self._best and each.bounds[1] <= self._best.bounds[2]]
        self._ties += [
            each for each in rivals if self._best is self._base and each.verdict == "same" and each not in self._ties
        ]
        self._generates = any("decode_step" in each.result.metrics for each in sides)

    @property
    def winner(self) -> Result:
        """The fastest side that may be recommended, or else the baseline."""
        return self._best.result

    def _claim(self, side: _Side) -> str:
        assert side.lead and side.total
        lead, said = side.lead, side.lead.sentence or ""
        also = "".join(f", {words}," for words in lead.also_changed or ())
        if side.is_void:
            return f"{side.name}{also} against {self._base.name} is {said}"
        claim = f"{side.name}{also} {_against(side.total, self._base.name)}"
        if side.total.metric == MEAN:
            claim += f" in total time, though its typical call {_against(lead, 'the other')}"
        claim += " in time a request" * (side.total.metric == "time_per_request")
        return claim + " for a whole generation" * self._generates + _rightness_clause(lead)

    def sentence(self) -> Line:
        measured = [each for each in self._sides if each.lead]
        if len(measured) == 1:
            (side,) = measured
            assert side.total
            tones: dict[str, Tone] = {"faster": "good", "slower": "bad"}
            if side.may_win:
                return Line(f"{self._claim(side)}.", tones.get(side.total.verdict, "title"))
            return Line(f"{self._claim(side)}.", "doubt" if side.is_unproven else "bad")
        if self._best is self._base:
            right = "" if all(each.may_win for each in measured) else " that is known to be right"
            unproven = (each for each in measured if each.is_unproven and each.verdict == "faster")
            hopeful = next((f" {self._claim(each)}." for each in unproven), "")
            return Line(f"No candidate{right} is surely faster than {self._base.name}.{hopeful}", "title")
        assert self._best.lead
        among = ""
        if not self._sides[0].may_win:
            among = " that is still right" if self._best.lead.correct == "yes" else " that is not in doubt"
        tied = f" It is tied with {' and '.join(each.name for each in self._ties)}." if self._ties else ""
        return Line(f"The fastest{among}: {self._claim(self._best)}.{tied}", "good")

    def _mark(self, side: _Side, state: str) -> str:
        if state.isupper():
            return state
        if self._ties:
            return "tie" * (side is self._best or side in self._ties)
        return "best" * (side is self._best and any(each.verdict for each in self._sides))

    def table(self) -> Table:
        limits = limit_columns([each.result for each in self._sides])
        rows, tones = [], list[Tone]()
        for side in self._sides:
            peaks = (side.result.metrics.get(name, NONE) for name in ("peak_device_memory", "peak_memory"))
            memory = figure(next((each for each in peaks if each.value), None))
            has_failed = side.result.error or failing_share(side.result) >= MOSTLY
            state = "FAILED" if has_failed else rightness(side.lead) if side.lead else ""
            times = [self._time(side, "ttft" if self._generates else self.leads[0].metric)]
            times += [figure(achieved(side.result, "decode_throughput")).partition(" ")[0]] * self._generates
            times += [cell(side.result) for cell in limits.values()]
            gain = speed(side.total) if side.total and not side.is_void else ""
            mark = self._mark(side, state)
            rows.append([mark, side.name, *times, gain, memory, state * (mark != state)])
            tones.append("bad" if state.isupper() else "good" if mark == "best" else "")
        timings = ("first token", "tokens/s") if self._generates else ("latency",)
        header = ["", "side", *timings, *limits, "speed", "memory", "quality"]
        return Table(header, rows, tones, 2, ("side",)).without_empty_columns()

    def _time(self, side: _Side, metric: str) -> str:
        """It agrees with the ratio, where the sides were paired."""
        for name in (metric, "prefill") if metric == "ttft" else (metric,):
            if paired := self._sections.other(side.lead or self.leads[0], name):
                return "" if side.result.error else self._sections.latencies(paired)[bool(side.lead)]
        return figure(side.result.metrics.get(metric))
