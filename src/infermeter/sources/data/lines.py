"""Reads a data file's text line by line, in bounded memory."""

from __future__ import annotations

import re
from collections.abc import Iterator
from pathlib import Path

from infermeter.core.text.lines import open_text
from infermeter.errors import UsageError

MAX_LINE_CHARACTERS = 16 << 20
#: Matches a null, or the lone surrogate that stands for a byte which could not be decoded.
_NOT_TEXT = re.compile("[\0\udc80-\udcff]")


def read_lines(path: Path, max_characters: int = MAX_LINE_CHARACTERS) -> Iterator[str]:
    """Yield the lines of a text file, with their line ends. Refuse a file that is no text, or a line that is huge."""
    number = 0
    try:
        with open_text(path) as file:
            while line := file.readline(max_characters + 1):
                number += 1
                if _NOT_TEXT.search(line):
                    raise UnicodeError
                if len(line) > max_characters:
                    raise UsageError(
                        f"{path.name}, line {number} is over the limit of {max_characters >> 20} MiB. Split it."
                    )
                yield line.removeprefix("\ufeff")  # Files that were joined each had a byte order mark.
    except UnicodeError:
        raise UsageError(
            f"{path.name} is not UTF-8 text, on line {number or 1}. Save it as text, CSV or JSON Lines in UTF-8."
        ) from None
