"""The answer to "is it faster?", for each candidate."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from statistics import median

from infermeter.analysis.series import is_time
from infermeter.analysis.summary import by_candidate, summarise
from infermeter.analysis.verdicts import estimate_of, sentence
from infermeter.report.columns import figure
from infermeter.report.labels import Labels
from infermeter.report.page import Line, Section, Table, Tone
from infermeter.report.quality import quality_lines, quality_table
from infermeter.spec import registry
from infermeter.spec.record import Comparison, OutputCheck, Record
from infermeter.text.digits import number, percent

_TONES: dict[str, Tone] = {"faster": "good", "slower": "bad", "inconclusive": "doubt"}
_MOST_ADVISED = 4
_COMPARED = {name: kind.label for name, kind in registry.metrics().items() if kind.compared and name != "latency"}
_PHASES = {name: label for name, label in _COMPARED.items() if is_time(name)}
_OTHER_METRICS = {name: label for name, label in _COMPARED.items() if not is_time(name)}


def _sentence(comparison: Comparison) -> str:
    return sentence(estimate_of(comparison), comparison.verdict, comparison.margin)


def _briefly(comparison: Comparison | None) -> str:
    return _sentence(comparison).partition(",")[0].partition(":")[0].partition(" within")[0] if comparison else ""


def _tone(comparison: Comparison) -> Tone:
    return "bad" if comparison.outputs == "differ" else _TONES.get(comparison.verdict, "")


def _notes(each: Comparison) -> Iterator[tuple[str, Tone]]:
    check, gate = each.output_check, each.gate
    if each.outputs == "differ" and each.metric == "latency":
        allowed = bool(check and check.allowed)
        wider = "--tolerance or " * bool(check and check.tolerance and check.relative_error)
        remedy = "" if allowed else f" If that is expected, give {wider}--allow-different-outputs."
        yield f"Outputs differ{': ' + check.message if check else ''}.{remedy}", "doubt" if allowed else "bad"
    if gate and gate.state == "tripped":
        yield f"Gate tripped: surely more than {percent(gate.threshold)} slower.", "bad"
    elif gate and gate.state == "undecided":
        yield f"Gate undecided: it may or may not be more than {percent(gate.threshold)} slower.", "doubt"
    if each.more_time and each.more_time > 3600:
        yield "It lies so near the limit that even an hour more is unlikely to settle it.", "doubt"
    elif each.more_time:
        yield f"About {number(each.more_time, 2)} s more --time would probably settle it.", "doubt"
    if each.break_even_calls is not None:
        total = each.break_even_calls_with_export
        export = "" if total is None else f" ({total:,} with the export)"
        when = f"after {each.break_even_calls:,} calls" if each.break_even_calls > 1 else "from the first call"
        yield f"Compiling pays for itself {when}{export}.", ""
    yield from ((finding.message, "doubt") for finding in each.findings)


def _least_alike(check: OutputCheck) -> tuple[bool, float]:
    return check.parted_at is not None, check.relative_error or 0.0


def _closing(comparisons: list[Comparison], phases: list[Comparison]) -> Iterator[Line]:
    """What holds for all the cases."""
    checks = [each.output_check for each in comparisons if each.output_check]
    if checks and all(each.outputs == "match" for each in comparisons):
        yield Line(f"Outputs match ({max(checks, key=_least_alike).message}).", depth=1)
    unchecked = (each.output_check.message for each in comparisons if each.outputs == "unchecked" and each.output_check)
    yield from (Line(f"Outputs unchecked: {reason}.", depth=1) for reason in dict.fromkeys(unchecked))
    gate = comparisons[0].gate
    if gate and all(each.gate == gate for each in (*comparisons, *phases)) and gate.state == "passed":
        yield Line(f"Gate passed: not more than {percent(gate.threshold)} slower.", "good", 1)


def _tally(comparisons: list[Comparison]) -> Iterator[Line]:
    counts = Counter(each.verdict for each in comparisons)
    yield Line(", ".join(f"{count} {verdict}" for verdict, count in counts.most_common()) + ".", depth=1)
    if times := [each.more_time for each in comparisons if each.more_time]:
        more = number(median(times), 2)
        yield Line(f"About {more} s more --time would probably settle half of the open cases.", "doubt", 1)


class _Sections:
    def __init__(self, record: Record, labels: Labels) -> None:
        self._labels = labels
        self._results = {result.id: result for result in record.results}
        self._all = {(each.baseline, each.candidate, each.metric): each for each in record.comparisons}

    def _other(self, each: Comparison, metric: str) -> Comparison | None:
        return self._all.get((each.baseline, each.candidate, metric))

    def _phases(self, each: Comparison) -> list[Comparison]:
        return [found for metric in _PHASES if metric != each.metric and (found := self._other(each, metric))]

    def _all_notes(self, each: Comparison, advise: bool = True) -> Iterator[tuple[str, Tone]]:
        """Advice on time is given once, for the verdict that needs the most."""
        phases = self._phases(each)
        yield from _notes(replace(each, more_time=advise * max(one.more_time or 0.0 for one in (each, *phases))))
        for phase in phases:
            notes = _notes(replace(phase, more_time=None, findings=[]))
            yield from ((f"{_PHASES[phase.metric].capitalize()}: {text}", tone) for text, tone in notes)

    def _latencies(self, each: Comparison) -> list[str]:
        sides = (self._results.get(side) for side in (each.baseline, each.candidate))
        return [figure(side.metrics.get(each.metric)) if side else "" for side in sides]

    def _case(self, each: Comparison) -> str:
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
        return f"{candidate} against {(base and base.change) or 'the baseline'}{where}"

    def one(self, each: Comparison) -> Section:
        others = ((name, self._other(each, metric)) for metric, name in _OTHER_METRICS.items())
        return [
            Line(f"{self._title(each)}: {_sentence(each)}", _tone(each) or "title"),
            Line(
                "{}: {} -> {}".format(_PHASES.get(each.metric, "latency").capitalize(), *self._latencies(each)), depth=1
            ),
            *(
                Line(
                    "{}: {} ({} -> {})".format(_PHASES[p.metric].capitalize(), _sentence(p), *self._latencies(p)),
                    depth=1,
                )
                for p in self._phases(each)
            ),
            *(Line(f"{name[0].upper()}{name[1:]}: {_sentence(other)}", depth=1) for name, other in others if other),
            *quality_lines(each),
            *_closing([each], self._phases(each)),
            *(Line(text, tone, 1) for text, tone in self._all_notes(each)),
        ]

    def _table(self, comparisons: list[Comparison], others: dict[str, str]) -> Table:
        keys = self._labels.case_header
        rows = []
        for each in comparisons:
            base = self._results.get(each.baseline)
            cells = self._labels.case_cells(base) if base else [""] * len(keys)
            more = (_briefly(self._other(each, metric)) for metric in others)
            rows.append([*cells, *self._latencies(each), _sentence(each), *more])
        prose = (_PHASES.get(comparisons[0].metric, "verdict"), *others.values())
        table = Table([*keys, "before", "after", *prose], rows, [_tone(each) for each in comparisons], len(keys), prose)
        return table.without_empty_columns()

    def many(self, comparisons: list[Comparison]) -> Section:
        summary, phases = summarise(comparisons), [phase for each in comparisons for phase in self._phases(each)]
        worst = next(each for each in comparisons if each.candidate == summary.worst)
        by_phase = ([phase for phase in phases if phase.metric == metric] for metric in _PHASES)
        many = len(comparisons) > _MOST_ADVISED
        notes = [(self._case(each), *note) for each in comparisons for note in self._all_notes(each, not many)]
        return [
            Line(self._title(comparisons[0]), "title"),
            self._table(comparisons, _OTHER_METRICS),
            *(self._table(found, {}) for found in by_phase if found),
            *quality_table(comparisons, list(map(self._case, comparisons))),
            *(_tally(comparisons) if many else ()),
            Line(f"Geometric mean of {summary.cases} cases: {summary.sentence}", depth=1),
            Line(f"Worst case, {self._case(worst)}: {_sentence(worst)}", depth=1),
            *_closing(comparisons, phases),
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
    sections = _Sections(record, labels)
    return [sections.many(each) if each[1:] else sections.one(each[0]) for each in by_candidate(record)]
