"""The answer to "is it faster?", for each candidate."""

from __future__ import annotations

from collections.abc import Iterator

from infermeter.analysis.summary import by_candidate, summarise
from infermeter.analysis.verdicts import estimate_of, sentence
from infermeter.digits import number, percent
from infermeter.record import Comparison, Record
from infermeter.report.labels import Labels
from infermeter.report.page import Line, Section, Table, Tone
from infermeter.report.results import figure

_TONES: dict[str, Tone] = {"faster": "good", "slower": "bad", "inconclusive": "doubt"}
_OTHER_METRICS = {"peak_memory": "memory", "peak_device_memory": "GPU memory", "energy": "energy"}


def _sentence(comparison: Comparison) -> str:
    return sentence(estimate_of(comparison), comparison.verdict, comparison.margin)


def _briefly(comparison: Comparison | None) -> str:
    return _sentence(comparison).partition(",")[0].partition(":")[0].partition(" within")[0] if comparison else ""


def _tone(comparison: Comparison) -> Tone:
    return "bad" if comparison.outputs == "differ" else _TONES.get(comparison.verdict, "")


def _notes(each: Comparison) -> Iterator[tuple[str, Tone]]:
    check, gate = each.output_check, each.gate
    if each.outputs == "differ":
        allowed = bool(check and check.allowed)
        remedy = "" if allowed else " If that is expected, give --tolerance or --allow-different-outputs."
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


def _closing(comparisons: list[Comparison]) -> Iterator[Line]:
    """What holds for all the cases."""
    checks = [each.output_check for each in comparisons if each.output_check]
    if checks and all(each.outputs == "match" for each in comparisons):
        yield Line(f"Outputs match ({max(checks, key=lambda check: check.relative_error or 0).message}).", depth=1)
    unchecked = (each.output_check.message for each in comparisons if each.outputs == "unchecked" and each.output_check)
    yield from (Line(f"Outputs unchecked: {reason}.", depth=1) for reason in dict.fromkeys(unchecked))
    gate = comparisons[0].gate
    if gate and all(each.gate == gate for each in comparisons) and gate.state == "passed":
        yield Line(f"Gate passed: not more than {percent(gate.threshold)} slower.", "good", 1)


class _Sections:
    def __init__(self, record: Record, labels: Labels) -> None:
        self._labels = labels
        self._results = {result.id: result for result in record.results}
        self._all = {(each.baseline, each.candidate, each.metric): each for each in record.comparisons}

    def _other(self, each: Comparison, metric: str) -> Comparison | None:
        return self._all.get((each.baseline, each.candidate, metric))

    def _latencies(self, each: Comparison) -> list[str]:
        sides = (self._results.get(side) for side in (each.baseline, each.candidate))
        return [figure(side.metrics.get("latency")) if side else "" for side in sides]

    def _case(self, each: Comparison) -> str:
        return self._labels.case_words(self._results[each.baseline]) if each.baseline in self._results else ""

    def _title(self, each: Comparison) -> str:
        if each.method == "saved":
            return "new against base" + (f", with {each.change}" if each.change else "")
        base = self._results.get(each.baseline)
        return f"{each.change or 'candidate'} against {(base and base.change) or 'the baseline'}"

    def one(self, each: Comparison) -> Section:
        others = ((name, self._other(each, metric)) for metric, name in _OTHER_METRICS.items())
        return [
            Line(f"{self._title(each)}: {_sentence(each)}", _tone(each) or "title"),
            Line("Latency: {} -> {}".format(*self._latencies(each)), depth=1),
            *(Line(f"{name[0].upper()}{name[1:]}: {_sentence(other)}", depth=1) for name, other in others if other),
            *_closing([each]),
            *(Line(text, tone, 1) for text, tone in _notes(each)),
        ]

    def many(self, comparisons: list[Comparison]) -> Section:
        keys, summary = self._labels.case_header, summarise(comparisons)
        rows = [
            [
                *(
                    self._labels.case_cells(self._results[each.baseline])
                    if each.baseline in self._results
                    else [""] * len(keys)
                ),
                *self._latencies(each),
                _sentence(each),
                *(_briefly(self._other(each, metric)) for metric in _OTHER_METRICS),
            ]
            for each in comparisons
        ]
        prose = ("verdict", *_OTHER_METRICS.values())
        table = Table([*keys, "before", "after", *prose], rows, [_tone(each) for each in comparisons], len(keys), prose)
        worst = next(each for each in comparisons if each.candidate == summary.worst)
        return [
            Line(self._title(comparisons[0]), "title"),
            table.without_empty_columns(),
            Line(f"Geometric mean of {summary.cases} cases: {summary.sentence}", depth=1),
            Line(f"Worst case, {self._case(worst)}: {_sentence(worst)}", depth=1),
            *_closing(comparisons),
            *(Line(f"{self._case(each)}: {text}", tone, 1) for each in comparisons for text, tone in _notes(each)),
        ]


def comparison_sections(record: Record, labels: Labels) -> list[Section]:
    sections = _Sections(record, labels)
    return [sections.many(each) if each[1:] else sections.one(each[0]) for each in by_candidate(record)]
