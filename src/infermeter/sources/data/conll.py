"""Reads tagged sentences from CoNLL files: a word and its tag on each line, and a blank line after each sentence."""

from __future__ import annotations

import re
from collections.abc import Iterator
from pathlib import Path

from infermeter.errors import UsageError
from infermeter.sources.data.lines import read_lines
from infermeter.sources.data.sample import Row

SUFFIXES = (".conll", ".conllu", ".iob", ".iob2", ".bio")
_DOCUMENT_MARK = "-DOCSTART-"
_ENTITY_TAG = re.compile(r"O|[BIELSU]-\S+")
_COMMENT = re.compile(r"# .*[=:]|# (newdoc|newpar|id)\b")
#: The position of the universal part of speech among CoNLL-U's ten columns.
_CONLLU_TAG = 3
_CONLLU_WIDTH = 10
#: This share of its first lines must end in a tag for a file of another suffix to be read as CoNLL.
_MIN_TAGGED_SHARE = 0.8
_MAX_SENTENCE_WORDS = 100_000


def _cells(line: str) -> list[str]:
    """Return a line's cells, which tabs part if it has any, and else spaces. Comments and marks have none."""
    cells = [cell.strip() for cell in line.strip().split("\t")] if "\t" in line.strip() else line.split()
    is_comment = _COMMENT.match(line) and not _ENTITY_TAG.fullmatch(cells[-1])
    return [] if is_comment or cells[:1] == [_DOCUMENT_MARK] else cells


def looks_like_conll(first_lines: list[str]) -> bool:
    """Return whether nearly all of these lines are one word with a tag for entities, and no header is above them."""
    rows = [cells for cells in map(_cells, first_lines) if cells]
    are_tagged = [len(cells) > 1 and " " not in cells[0] and bool(_ENTITY_TAG.fullmatch(cells[-1])) for cells in rows]
    if not rows or not any(cells[-1] == "O" for cells in rows):
        return False
    return are_tagged[0] and sum(are_tagged) >= _MIN_TAGGED_SHARE * len(rows)


def sentence_rows(path: Path) -> Iterator[Row]:
    """Yield each sentence with its `tokens`, and with its `tags` unless the file has only words."""
    width = 0
    first_line = 0
    sentence: list[list[str]] = []
    for number, line in enumerate(read_lines(path), 1):
        cells = _cells(line)
        if not cells:
            if sentence and not _COMMENT.match(line):
                yield _sentence_row(first_line, sentence)
                sentence = []
            continue
        width = width or len(cells)
        if len(cells) != width:
            raise UsageError(
                f"{path.name}, line {number} has {len(cells)} column(s), and the first word has {width}. "
                "Give each word a line with its tag."
            )
        if not sentence:
            first_line = number
        sentence.append(cells)
        if len(sentence) > _MAX_SENTENCE_WORDS:
            raise UsageError(
                f"{path.name} has over {_MAX_SENTENCE_WORDS:,} words from line {first_line} on. "
                "Put a blank line after each sentence."
            )
    if sentence:
        yield _sentence_row(first_line, sentence)


def _sentence_row(first_line: int, lines: list[list[str]]) -> Row:
    """Return a sentence as a row. The word is the first cell and the tag the last, unless the words are numbered."""
    word_column, tag_column = 0, -1
    if len(lines[0]) > 2 and all(re.fullmatch(r"\d+([-.]\d+)?", cells[0]) for cells in lines) and _is_numbered(lines):
        lines = [cells for cells in lines if cells[0].isdecimal()]  # The others span words that follow them.
        word_column = 1
        entity_columns = [
            column for column in range(2, len(lines[0])) if all(_ENTITY_TAG.fullmatch(cells[column]) for cells in lines)
        ]
        if entity_columns:
            tag_column = entity_columns[0]
        elif len(lines[0]) == _CONLLU_WIDTH:
            tag_column = _CONLLU_TAG
    item = {"tokens": [cells[word_column] for cells in lines]}
    if len(lines[0]) > 1:
        item["tags"] = [cells[tag_column] for cells in lines]
    return Row(f"line {first_line}", item)


def _is_numbered(lines: list[list[str]]) -> bool:
    """Return whether the first cells count a sentence's words from 1, and are not themselves its only word."""
    numbers = [int(cells[0]) for cells in lines if cells[0].isdecimal()]
    is_lone_number = len(lines) == 1 and lines[0][1] == "CD"
    return numbers == list(range(1, len(numbers) + 1)) and bool(numbers) and not is_lone_number
