"""The answer of a comparison in one sentence, and its sides in one ranked table."""

from __future__ import annotations

import math
import re
from dataclasses import dataclass

from infermeter.analysis.reconciling import is_uneven
from infermeter.analysis.summary import by_candidate, summarise
from infermeter.report.columns import NONE, figure
from infermeter.report.comparisons import Sections
from infermeter.report.labels import Labels
from infermeter.report.load import limit_columns
from infermeter.report.page import Line, Section, Table, Tone
from infermeter.spec.metrics import MEAN
from infermeter.spec.quality import MEASURES
from infermeter.spec.record import Comparison, Quality, Record, Result
from infermeter.text.digits import number, percent, ratio_texts

_SELF_EXPLAINING = re.compile(r"(?<!\S)(?:runtime|dtype|device|model|op|set|env)=|(?<!\S)quantize=(?!none)")


def short_side(name: str) -> str:
    return _SELF_EXPLAINING.sub("", name)


def kept_words(quality: Quality) -> str:
    is_named = quality.metric in MEASURES and not MEASURES[quality.metric].relative
    return MEASURES[quality.metric].label if is_named else "quality"


def is_wrong(each: Comparison) -> bool:
    is_allowed = each.output_check is not None and each.output_check.allowed
    return (each.outputs == "differ" and not is_allowed) or (
        each.quality is not None and each.quality.verdict == "lost"
    )


def _is_open(each: Comparison) -> bool:
    return each.quality is not None and each.quality.verdict == "inconclusive"


def rightness(each: Comparison) -> str:
    if each.quality and (each.quality.verdict == "lost" or each.outputs != "differ"):
        return {"kept": "kept", "lost": "LOST", "inconclusive": "open"}[each.quality.verdict]
    return {"match": "matches", "unchecked": "unchecked"}.get(each.outputs) or (
        "WRONG" if is_wrong(each) else "differs"
    )


def _rightness_clause(each: Comparison) -> str:
    what = kept_words(each.quality) if each.quality else ""
    clauses = {
        "kept": f", and {what} is kept",
        "LOST": f", but it loses too much {what}",
        "open": f", but it may lose too much {what}",
        "matches": ", and its outputs match",
        "WRONG": ", but its outputs are wrong",
        "differs": ", and its outputs differ",
    }
    return clauses.get(rightness(each), "" if each.method == "saved" else "; its outputs are unchecked")


def _speed(each: Comparison) -> str:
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
    ratio = "ratio {}, {} to {}".format(*ratio_texts(each.ratio, each.low, each.high, False))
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
        is_void = (self.lead.sentence or "").startswith("inconclusive: ") and "ratio" not in (self.lead.sentence or "")
        return not (is_wrong(self.lead) or _is_open(self.lead) or is_void)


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
        self._sides = sorted(sides, key=lambda each: (bool(each.result.error), each.bounds[0]))
        self._best = next(each for each in self._sides if each.may_win)
        rivals = (each for each in self._sides if each.may_win and each is not self._best)
        self._ties = [each for each in rivals if self._is_tied(each)]

    def _is_tied(self, side: _Side) -> bool:
        if self._base in (side, self._best) and (total := side.total or self._best.total):
            return total.verdict not in ("faster", "slower")
        return side.bounds[1] <= self._best.bounds[2]

    def _claim(self, side: _Side) -> str:
        assert side.lead and side.total
        lead, said = side.lead, side.lead.sentence or ""
        also = "".join(f", {words}," for words in lead.also_changed or ())
        if said.startswith("inconclusive: ") and "ratio" not in said:
            return f"{side.name}{also} against {self._base.name} is {said}"
        claim = f"{side.name}{also} {_against(side.total, self._base.name)}"
        if side.total.metric == MEAN:
            claim += f" in total time, though its typical call {_against(lead, 'the other')}"
        return claim + " in time a request" * (side.total.metric == "time_per_request") + _rightness_clause(lead)

    def sentence(self) -> Line:
        measured = [each for each in self._sides if each.lead]
        if len(measured) == 1:
            (side,) = measured
            assert side.total
            tones: dict[str, Tone] = {"faster": "good", "slower": "bad"}
            return Line(f"{self._claim(side)}.", tones.get(side.total.verdict, "title") if side.may_win else "bad")
        if self._base in (self._best, *self._ties):
            right = "" if all(each.may_win for each in measured) else " that is known to be right"
            return Line(f"No candidate{right} is surely faster than {self._base.name}.", "title")
        tied = f", tied with {' and '.join(each.name for each in self._ties)}" if self._ties else ""
        among = "" if self._sides[0].may_win else " that is still right"
        return Line(f"The fastest{among}{tied}: {self._claim(self._best)}.", "good")

    def table(self) -> Table:
        generates = any("decode_step" in each.result.metrics for each in self._sides)
        names = ("ttft", "decode_step") if generates else (self.leads[0].metric,)
        limits = limit_columns([each.result for each in self._sides])
        rows, tones = [], list[Tone]()
        for side in self._sides:
            mark = "tie" if self._ties and side in (self._best, *self._ties) else "best" * (side is self._best)
            peaks = (side.result.metrics.get(name, NONE) for name in ("peak_device_memory", "peak_memory"))
            memory = figure(next((each for each in peaks if each.value), None))
            state = "FAILED" if side.result.error else rightness(side.lead) if side.lead else ""
            times = [self._time(side, name) for name in names] + [cell(side.result) for cell in limits.values()]
            rows.append([mark, side.name, *times, _speed(side.total) if side.total else "", memory, state])
            tones.append("bad" if state.isupper() else "good" if mark == "best" else "")
        timings = ("first token", "a token") if generates else ("latency",)
        header = ["", "side", *timings, *limits, "speed", "memory", "quality"]
        return Table(header, rows, tones, 2, ("side",)).without_empty_columns()

    def _time(self, side: _Side, metric: str) -> str:
        """It agrees with the ratio, where the sides were paired."""
        for name in (metric, "prefill") if metric == "ttft" else (metric,):
            if paired := self._sections.other(side.lead or self.leads[0], name):
                return "" if side.result.error else self._sections.latencies(paired)[bool(side.lead)]
        return figure(side.result.metrics.get(metric))


def over_cases(record: Record, labels: Labels, sections: Sections) -> tuple[Section, Table]:
    """Of a sweep: a sentence for each candidate, and a row for each of its cases."""
    results, every = {each.id: each for each in record.results}, by_candidate(record)
    lines: Section = []
    rows, tones = [], list[Tone]()
    for own in every:
        first, count = own[0], len(own)
        names = (
            short_side(labels.side(results[each])) if each in results else ""
            for each in (first.candidate, first.baseline)
        )
        subject = "new against base" if first.method == "saved" else "{} against {}".format(*names)
        subject += "".join(f", {words}" for words in first.also_changed or ())
        totals = [(sections.other(each, MEAN) if is_uneven(each) else None) or each for each in own]
        verdicts = [each.verdict for each in totals]
        tally = ", ".join(f"{verdicts.count(each)} {each}" for each in dict.fromkeys(sorted(verdicts)))
        said = (
            f"{summarise(totals).sentence}, as the geometric mean of {count} cases ({tally})"
            if own[1:]
            else sections.verdict(first)[0]
        )
        wrong = sum(map(is_wrong, own))
        right = f"; wrong in {wrong}" if wrong else "; outputs match" * all(each.outputs == "match" for each in own)
        lines.append(Line(f"{subject}: {said}{right}.", "bad" if wrong else "title"))
        for each in own:
            base, other = results.get(each.baseline), results.get(each.candidate)
            case = labels.case_cells(base) if base else [""] * len(labels.keys)
            side = [short_side(labels.side(other)) if other else ""] * bool(every[1:])
            verdict, tone = sections.verdict(each)
            state = "" if rightness(each) in ("matches", "unchecked") else rightness(each)
            rows.append([*case, *side, *sections.latencies(each), verdict, state])
            tones.append("bad" if is_wrong(each) else tone)
    keys = [*labels.case_header, *["side"] * bool(every[1:])]
    table = Table([*keys, "before", "after", "verdict", "quality"], rows, tones, len(keys), ("verdict", "parameters"))
    return lines, table.without_empty_columns()
