"""The answer to "why?", which `--explain` asks for."""

from __future__ import annotations

from infermeter.core.spec.record import Record
from infermeter.core.text.digits import rough_percent
from infermeter.report.labels import Labels
from infermeter.report.page import Line, Section
from infermeter.report.ranking import short_side


def cause_sections(record: Record, labels: Labels) -> list[Section]:
    sections: list[Section] = []
    for result in record.results:
        if not (found := result.explanation) or (result.side == 0 and record.comparisons and not found.peak):
            continue
        name = short_side(labels.name(result)) if record.results[1:] else "it"
        causes = found.causes if result.side or not record.comparisons else []
        lines = [
            f"{place}. {rough_percent(each.share)} of its time: {each.message} {each.advice}"
            for place, each in enumerate(causes, 1)
        ]
        lines = [
            *filter(None, [found.summary] if result.side or not record.comparisons else []),
            *lines,
            *filter(None, [found.peak]),
        ]
        sections.append([Line(f"What holds {name} back", "title"), *(Line(each.strip(), depth=1) for each in lines)])
    return sections
