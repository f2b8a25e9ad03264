"""The answer to "is it faster?", for each candidate."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from statistics import median

from infermeter.core.analysis.correctness import UNJUDGED
from infermeter.core.analysis.problems import VOID_GATES
from infermeter.core.analysis.reconciling import both_stories, is_uneven
from infermeter.core.analysis.series import is_time
from infermeter.core.analysis.summary import by_candidate, summarise
from infermeter.core.analysis.verdicts import estimate_of, sentence
from infermeter.core.spec import registry
from infermeter.core.spec.load import searched
from infermeter.core.spec.metrics import CAPACITY, MEAN, PERCENTILES
from infermeter.core.spec.record import Comparison, Metric, OutputCheck, Record
from infermeter.core.text.digits import number, percent, quantity
from infermeter.report.columns import figure
from infermeter.report.labels import Labels
from infermeter.report.page import Line, Section, Table, Tone
from infermeter.report.quality import quality_lines, quality_table

_TONES: dict[str, Tone] = {"faster": "good", "slower": "bad", "inconclusive": "doubt"}
_MOST_ADVISED = 4
_BOTH_WAYS = {"faster", "slower"}
_COMPARED = {name: kind.label for name, kind in registry.metrics().items() if kind.compared and name != "latency"}
_PHASES = {name: label for name, label in _COMPARED.items() if is_time(name) and name != MEAN}
_OTHER_METRICS = {name: label for name, label in _COMPARED.items() if not is_time(name)}
#: These findings of a side put the verdict in doubt, so they are repeated beside it.
BESIDE_VERDICT = ("inputs_changed", "repeat_is_cheap", "autograd_on", "memory_grows", "pause_sensitive")
_TURNS = {"slices": "in slices of about 50 ms, within each call", "tokens": "every few tokens, within each generation"}


def _sentence(comparison: Comparison) -> str:
    return sentence(estimate_of(comparison), comparison.verdict, comparison.margin)


def _label(metric: str) -> str:
    label = registry.metric(metric).label
    return label[0].upper() + label[1:]


def _briefly(comparison: Comparison | None) -> str:
    return _sentence(comparison).partition(",")[0].partition(":")[0].partition(" within")[0] if comparison else ""


def _tone(comparison: Comparison) -> Tone:
    return "bad" if comparison.correct == "no" else _TONES.get(comparison.verdict, "")


def _beyond(each: Comparison) -> str:
    assert each.gate
    worse = "smaller" if registry.metric(each.metric).better == "higher" else "larger"
    return f"more than {percent(each.gate.threshold)} {'slower' if is_time(each.metric) else worse}"


def rounded_up(seconds: float) -> str:
    step = 10.0 ** (math.floor(math.log10(seconds)) - 1)
    return f"{math.ceil(seconds / step) * step:g}"


def _why_incorrect(each: Comparison, check: OutputCheck) -> str:
    """Return the reason, with the way to accept a difference that may be meant."""
    if each.quality and each.quality.verdict == "lost":
        return each.correct_reason or ""
    reason = f"Outputs differ: {check.message}."
    if check.is_fault or not each.must_be_correct:
        return reason
    wider = "--tolerance or " if check.tolerance and check.relative_error else ""
    return f"{reason} If that is expected, give {wider}--allow-different-outputs."


def _notes(each: Comparison) -> Iterator[tuple[str, Tone]]:
    check, gate = each.output_check, each.gate
    failed = any(finding.code == "failed_requests" for finding in each.findings)
    if check and each.correct == "no":
        yield _why_incorrect(each, check), "bad" if each.must_be_correct else "doubt"
    if gate and gate.state == "tripped":
        yield f"Gate tripped{'' if failed or each.verdict == 'inconclusive' else ': surely ' + _beyond(each)}.", "bad"
    elif gate and gate.state == "undecided":
        tone: Tone = "bad" if each.fail_if_undecided else "doubt"
        yield f"Gate undecided: it may or may not be {_beyond(each)}.", tone
    if each.more_time and each.more_time > 3600:
        yield "It lies so near the limit, for this much noise, that even an hour is unlikely to settle it.", "doubt"
    elif each.more_time and each.time_to_settle:
        yield f"A run with --time {rounded_up(each.time_to_settle)}s would probably settle it.", "doubt"
    elif each.more_time:
        yield f"About {number(each.more_time, 2)} s more --time would probably settle it.", "doubt"
    if each.break_even_calls is not None:
        total = each.break_even_calls_with_export
        export = "" if total is None else f" ({total:,} with the export)"
        when = f"after {each.break_even_calls:,} calls" if each.break_even_calls > 1 else "from the first call"
        yield f"Compiling pays for itself {when}{export}.", ""
    for finding in each.findings:
        fails = finding.code in ("gate_unmeasured", "limit_unjudged") or (finding.code == "work_not_timed" and gate)
        yield finding.message, "bad" if fails else "doubt"


def _correctness(comparisons: list[Comparison]) -> Iterator[Line]:
    """Say what a verdict of `yes` rests on, and why any is `unknown`. `_notes` has those that are `no`."""
    checks = [each.output_check for each in comparisons if each.output_check]
    if checks and all(each.correct == "yes" for each in comparisons):
        worst = max(checks, key=lambda check: (check.parted_at is not None, check.relative_error or 0.0))
        yield Line(f"{(comparisons[0].correct_reason or '').rstrip('.')} ({worst.message}).", "good", 1)
    unknown = {each.correct_reason: each for each in comparisons if each.output_check and each.correct == "unknown"}
    for reason, each in unknown.items():
        is_alarm = each.must_be_correct and each.fail_if_undecided
        yield Line(reason or "", "bad" if is_alarm else "doubt" if each.must_be_correct else "", 1)


def _closing(comparisons: list[Comparison], others: list[Comparison]) -> Iterator[Line]:
    """What holds for all the cases."""
    for turns in dict.fromkeys(each.turns for each in comparisons if each.turns in _TURNS):
        yield Line(f"The sides took turns {_TURNS[turns or '']}.", "aside", 1)
    gated = [each for each in (*comparisons, *others) if each.gate]
    unmeasured = any(finding.code in VOID_GATES for each in comparisons for finding in each.findings)
    if gated and not unmeasured and all(each.gate and each.gate.state == "passed" for each in gated):
        yield Line(f"Gate passed: {_limits_kept(gated)}.", "good", 1)
        if rarest := min((each.rarest_stall for each in gated if each.rarest_stall), default=None):
            yield Line(f"A stall that hits fewer than 1 call in {rarest:,} could have been missed.", depth=1)


def _limits_kept(gated: list[Comparison]) -> str:
    metrics: dict[str, dict[str, None]] = {}
    for each in gated:
        metrics.setdefault(_beyond(each), {})[each.metric] = None
    return "; ".join(
        f"not {limit}" if {"latency", MEAN} <= own.keys()
        else f"{', '.join(registry.metric(name).label for name in own)} not {limit}"
        for limit, own in metrics.items()
    )  # fmt: skip


def _tally(comparisons: list[Comparison]) -> Iterator[Line]:
    counts = Counter(each.verdict for each in comparisons)
    yield Line(", ".join(f"{count} {verdict}" for verdict, count in counts.most_common()) + ".", depth=1)
    if times := [each.more_time for each in comparisons if each.more_time]:
        more = number(median(times), 2)
        yield Line(f"About {more} s more --time would probably settle half of the open cases.", "doubt", 1)


class Sections:
    def __init__(self, record: Record, labels: Labels) -> None:
        self._labels = labels
        self._results = {result.id: result for result in record.results}
        self._all: dict[tuple[str, str], dict[str, Comparison]] = {}
        for each in record.comparisons:
            self._all.setdefault((each.baseline, each.candidate), {})[each.metric] = each

    def other(self, each: Comparison, metric: str) -> Comparison | None:
        return self._all[each.baseline, each.candidate].get(metric)

    def _phases(self, each: Comparison) -> list[Comparison]:
        """The other times that are shown: the parts of a call, and whatever has a gate of its own."""
        rest = (one for one in self._all[each.baseline, each.candidate].values() if one.metric != each.metric)
        return [one for one in rest if one.metric in _PHASES or (is_time(one.metric) and self._stands_out(each, one))]

    def _stands_out(self, lead: Comparison, other: Comparison) -> bool:
        return bool(other.gate and other.gate != lead.gate) or (other.metric == MEAN and is_uneven(lead))

    def _gated(self, each: Comparison) -> list[Comparison]:
        return [one for one in self._all[each.baseline, each.candidate].values() if one.gate and one is not each]

    def verdict(self, each: Comparison) -> tuple[str, Tone]:
        total = self.other(each, MEAN)
        if total and is_uneven(each):
            return both_stories(each, total), "bad" if _tone(each) == "bad" else _tone(total)
        return _sentence(each), _tone(each)

    def _all_notes(self, each: Comparison, advise: bool = True) -> Iterator[tuple[str, Tone]]:
        """Advice on time is given once: for the verdict and the gates, or else for the part that needs the least."""
        others = {one.metric: one for one in (*self._phases(each), *self._gated(each))}
        waiting = [one for one in others.values() if one.more_time]
        needed = [each] * bool(each.more_time) + [one for one in waiting if one.gate and one.gate.state == "undecided"]
        needed = needed or sorted(waiting, key=lambda one: one.more_time or 0.0)[:1]
        advised = max(needed, key=lambda one: one.more_time or 0.0, default=None) if advise else None
        yield from _notes(each if each is advised else replace(each, more_time=None))
        for one in others.values():
            is_repeat = one.metric == MEAN and one.gate == each.gate
            shown = replace(one, findings=[], gate=None if is_repeat else one.gate)
            notes = _notes(shown if one is advised else replace(shown, more_time=None))
            yield from ((f"{_label(one.metric)}: {text}", tone) for text, tone in notes)

    def _of_the_sides(self, each: Comparison) -> Iterator[tuple[str, Tone]]:
        for role, side in (("Baseline", each.baseline), ("Candidate", each.candidate)):
            findings = self._results[side].findings if side in self._results else ()
            yield from ((f"{role}: {one.message}", "doubt") for one in findings if one.code in BESIDE_VERDICT)

    def brief_notes(self, each: Comparison, is_alone: bool) -> Iterator[Line]:
        """Of one among many, only what is unusual. The ranked table has the rest."""
        for phase in (one for one in self._phases(each) if is_alone or {one.verdict, each.verdict} == _BOTH_WAYS):
            yield Line("{}: {} ({} -> {})".format(_label(phase.metric), _sentence(phase), *self.latencies(phase)))
        is_explained = any(finding.code in UNJUDGED for finding in each.findings) or (
            each.quality and not each.quality.doubt
        )
        if each.correct == "unknown" and not is_explained:
            yield from _correctness([each])
        yield from _closing([each], self._gated(each))
        is_gated = any(one.gate for one in (each, *self._gated(each)))
        is_plain_loss = each.quality and each.quality.verdict == "lost" and not each.quality.fault
        for text, tone in self._all_notes(each, is_alone or is_gated):
            if tone and not (is_plain_loss and text == each.correct_reason):
                yield Line(text, tone)

    def latencies(self, each: Comparison) -> list[str]:
        """Where sides were paired, the second is the first times the ratio: its own median met other noise."""
        before, after = (self._figure_of(side, each.metric) for side in (each.baseline, each.candidate))
        if each.method == "saved" or not (before and before.value and after):
            return [figure(before), figure(after)]
        return [quantity(value, before.unit, 3) for value in (before.value, before.value * each.ratio)]

    def _figure_of(self, side: str, metric: str) -> Metric | None:
        timing, percent = PERCENTILES.get(metric, (metric, None))
        found = self._results[side].metrics.get(timing) if side in self._results else None
        return Metric(getattr(found, f"p{percent}"), "s") if found and percent else found

    def case(self, each: Comparison) -> str:
        baseline = self._results.get(each.baseline)
        return self._labels.case_words(baseline) or baseline.name if baseline else ""

    def _title(self, each: Comparison) -> str:
        if each.method == "saved":
            return "new against base" + (f", with {each.change}" if each.change else "")
        base = self._results.get(each.baseline)
        where = (
            f", on {base.case['machine']}" if base and "machine" in base.case and "machine" in self._labels.keys else ""
        )
        also = "".join(f", {words}" for words in each.also_changed or ())
        candidate = f"{each.change or 'candidate'}{also and also + ','}"
        return f"{candidate} against {self._labels.side(base) if base else 'the baseline'}{where}"

    def one(self, each: Comparison) -> Section:
        others = ((name, self.other(each, metric)) for metric, name in _OTHER_METRICS.items())
        verdict, tone = self.verdict(each)
        head = [
            Line(f"{self._title(each)}: {verdict}", tone or "title"),
            Line("{}: {} -> {}".format(_label(each.metric), *self.latencies(each)), depth=1),
        ]
        if searched(each.case):
            capacity = self.other(each, CAPACITY)
            others = ((name, other) for name, other in others if other is not capacity)
            head = [
                Line(f"{self._title(each)}: capacity {_sentence(capacity) if capacity else 'not compared'}", "title"),
                Line("One request at a time: {} ({} -> {})".format(verdict, *self.latencies(each)), depth=1),
            ]
        return [
            *head,
            *(
                Line(
                    "{}: {} ({} -> {})".format(_label(phase.metric), _sentence(phase), *self.latencies(phase)), depth=1
                )
                for phase in self._phases(each)
            ),
            *(Line(f"{name[0].upper()}{name[1:]}: {_sentence(other)}", depth=1) for name, other in others if other),
            *quality_lines(each),
            *_correctness([each]),
            *_closing([each], self._gated(each)),
            *(Line(text, tone, 1) for text, tone in (*self._all_notes(each), *self._of_the_sides(each))),
        ]

    def _table(self, comparisons: list[Comparison], others: dict[str, str]) -> Table:
        keys = self._labels.case_header
        rows = []
        for each in comparisons:
            base = self._results.get(each.baseline)
            cells = self._labels.case_cells(base) if base else [""] * len(keys)
            more = (_briefly(self.other(each, metric)) for metric in others)
            rows.append([*cells, *self.latencies(each), self.verdict(each)[0], *more])
        metric, tones = comparisons[0].metric, [self.verdict(each)[1] for each in comparisons]
        prose = ("verdict" if metric == "latency" else registry.metric(metric).label, *others.values())
        table = Table([*keys, "before", "after", *prose], rows, tones, len(keys), prose)
        return table.without_empty_columns()

    def many(self, comparisons: list[Comparison]) -> Section:
        summary, phases = summarise(comparisons), [phase for each in comparisons for phase in self._phases(each)]
        worst = next(each for each in comparisons if each.candidate == summary.worst)
        by_phase = (
            [phase for phase in phases if phase.metric == metric] for metric in dict.fromkeys(p.metric for p in phases)
        )
        totals = [total for each in comparisons if (total := self.other(each, MEAN))]
        in_total = totals and any(map(is_uneven, comparisons))
        many = len(comparisons) > _MOST_ADVISED
        notes = [
            (self.case(each), *note)
            for each in comparisons
            for note in (*self._all_notes(each, not many), *self._of_the_sides(each))
        ]
        return [
            Line(self._title(comparisons[0]), "title"),
            *[Line("The times are those of one request at a time.", "aside", 1)] * bool(searched(worst.case)),
            self._table(comparisons, _OTHER_METRICS),
            *(self._table(found, {}) for found in by_phase if found),
            *quality_table(comparisons, list(map(self.case, comparisons))),
            *(_tally(comparisons) if many else ()),
            Line(f"Geometric mean of {summary.cases} cases: {summary.sentence}", depth=1),
            *([Line(f"In total time: {summarise(totals).sentence}", depth=1)] if in_total else ()),
            Line(f"Worst case, {self.case(worst)}: {self.verdict(worst)[0]}", depth=1),
            *_correctness(comparisons),
            *_closing(comparisons, [gated for each in comparisons for gated in self._gated(each)]),
            *_told_once(notes, len(comparisons)),
        ]


def _told_once(notes: list[tuple[str, str, Tone]], count: int) -> Iterator[Line]:
    """What many cases have to say in the same words."""
    cases: dict[tuple[str, Tone], list[str]] = {}
    for case, text, tone in notes:
        cases.setdefault((text, tone), []).append(case)
    for (text, tone), names in cases.items():
        few = len(names) <= _MOST_ADVISED or tone == "bad"
        which = "Every case" if len(names) == count else "; ".join(names) if few else f"{len(names)} cases"
        yield Line(f"{which}: {text}", tone, 1)


def comparison_sections(record: Record, labels: Labels) -> list[Section]:
    sections = Sections(record, labels)
    return [sections.many(each) if each[1:] else sections.one(each[0]) for each in by_candidate(record)]
