"""A record's answer as plain text, and the side that it recommends."""

from __future__ import annotations

from dataclasses import replace

from infermeter.core.spec.record import Quality, Record, Result, WorstInput
from infermeter.core.spec.settings import PLAIN_VIEW
from infermeter.report.comparisons import ComparisonIndex, lead_comparisons
from infermeter.report.labels import Labels
from infermeter.report.page import lines_in
from infermeter.report.ranking import Ranking, is_single_case
from infermeter.report.splitting import split_into_chapters
from infermeter.report.view import build_chapter


def answer_of(record: Record) -> str:
    """Return the sentences that the first screen gives as its answer."""
    chapters = [build_chapter(part, PLAIN_VIEW) for part in split_into_chapters(record)]
    return " ".join(line.sentence for chapter in chapters for line in lines_in(chapter.answer))


def winner_of(record: Record) -> Result | None:
    """Return the side to use, or None unless the record's top-level results are the sides of a single case."""
    if not is_single_case(record, lead_comparisons(record)):
        return None
    return Ranking(record, ComparisonIndex(record, Labels(record))).winner


def with_input_texts(record: Record) -> Record:
    """Return the record with the texts of its worst inputs, for the terminal. It must not be stored."""
    comparisons = [replace(comparison, quality=_with_texts(comparison.quality)) for comparison in record.comparisons]
    results = []
    for result in record.results:
        if under_load := result.under_load:
            result = replace(result, under_load=replace(under_load, quality=_with_texts(under_load.quality)))
        results.append(result)
    return replace(record, results=results, comparisons=comparisons)


def _with_texts(quality: Quality | None) -> Quality | None:
    """Return a verdict on quality whose worst inputs have their texts."""
    if not quality:
        return None
    return replace(quality, worst=[row.texts if isinstance(row, WorstInput) else row for row in quality.worst])
