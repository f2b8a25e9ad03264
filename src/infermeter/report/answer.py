"""The headline of a record as plain text, and the side that it recommends."""

from __future__ import annotations

from dataclasses import replace

from infermeter.core.analysis.summary import by_candidate
from infermeter.core.spec.record import Record, Result, WorstInput
from infermeter.core.spec.settings import PLAIN_VIEW
from infermeter.report.brief import is_one_contest
from infermeter.report.comparisons import Sections
from infermeter.report.labels import Labels
from infermeter.report.page import Line
from infermeter.report.ranking import Ranking
from infermeter.report.view import chapter_of, chapters


def answer_of(record: Record) -> str:
    """Return the sentences that the first screen gives as its answer."""
    answers = (chapter_of(part, PLAIN_VIEW).brief.answer for part in chapters(record))
    return " ".join(line.text for answer in answers for line in answer if isinstance(line, Line))


def winner_of(wholes: Record, labels: Labels) -> Result | None:
    """Return the side to use, where the record compares the sides of a single case."""
    leads = [each for own in by_candidate(wholes) for each in own]
    return Ranking(wholes, labels, Sections(wholes, labels)).winner if is_one_contest(wholes, leads) else None


def with_input_texts(record: Record) -> Record:
    """Return the record with the texts of its worst inputs, for the terminal. It must not be stored."""
    comparisons = []
    for each in record.comparisons:
        if each.quality:
            worst = [row.texts if isinstance(row, WorstInput) else row for row in each.quality.worst]
            each = replace(each, quality=replace(each.quality, worst=worst))
        comparisons.append(each)
    return replace(record, comparisons=comparisons)
