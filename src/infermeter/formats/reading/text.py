"""Restoring the text that a tool wrote from a file as people save it. Every line keeps its number."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import NamedTuple

_ANSI_ESCAPE = re.compile(r"\x1b(?:\[[0-?]{0,40}[ -/]{0,4}[@-~]|\][^\x07\x1b\n]{0,200}(?:\x07|\x1b\\)|\(B)")
_CLOCK = r"\d\d:\d\d:\d\d(?:[.,]\d{1,9})?"
_DATE_AND_CLOCK = rf"\d{{4}}-\d\d-\d\d[T ]{_CLOCK}(?:Z|[+-]\d\d:?\d\d)?"
#: CI services and `ts` put these before a line. `gh run view --log` adds two fields.
_TIMESTAMPS = (
    rf"(?:[^\t\n]{{1,80}}\t[^\t\n]{{1,80}}\t)?{_DATE_AND_CLOCK}",
    rf"\[(?:{_DATE_AND_CLOCK}|{_CLOCK})\]",
    rf"(?:\w{{3}} [ \d]\d )?{_CLOCK}",
)
#: A line's prefix is a timestamp, or the `>` with which mail quotes it.
_LINE_PREFIX = re.compile(rf"^(?:{'|'.join(_TIMESTAMPS)}|>)(?: |$)", re.MULTILINE)
#: A converter to Markdown turns a web page's listing into a table, with each line as `| line | |`.
_WRAPPED_LINE = re.compile(r"^\|(.*)\| ?\|[ \t]*$", re.MULTILINE)
_REAL_TABLE_RULE = re.compile(r"^\|(?: *:?-+:? *\|){3,}[ \t]*$", re.MULTILINE)
_WRAPPER_TABLE_RULE = re.compile(r"^\|(?: *:?-+:? *\|){1,2}[ \t]*$", re.MULTILINE)
_REPLACEMENTS = (("\r\n", "\n"), ("\r", "\n"), ("\xa0", " "), ("\ufeff", ""), ("\u200b", ""), ("\0", "\ufffd"))
_LABEL_LINE = re.compile(
    r"^[ \t]*(?:#{1,6} ?(before|after)\b[^\n|,;\t]{0,60}|[-=*_ ]{0,40}(before|after)[-=*_: ]{0,40})$",
    re.MULTILINE | re.IGNORECASE,
)


class Part(NamedTuple):
    """A stretch of a file between lines such as `# before` and `# after`."""

    label: str | None
    lines_above: int
    text: str


def clean_text(text: str) -> str:
    """Normalise line ends and odd spaces, and remove colour codes, timestamps and a web page's table wrapping."""
    for old, new in _REPLACEMENTS:
        text = text.replace(old, new)
    text = _ANSI_ESCAPE.sub("", text)
    text = _LINE_PREFIX.sub("", text)
    if "|" in text and _WRAPPED_LINE.search(text) and not _REAL_TABLE_RULE.search(text):
        text = _WRAPPER_TABLE_RULE.sub("", text)
        text = _WRAPPED_LINE.sub(_unwrap_line, text)
    return text


def _unwrap_line(match: re.Match[str]) -> str:
    """Return the line inside a `| line | |` wrapping, without Markdown's escapes."""
    line = re.sub(r"\\([|_*#\[\]])", r"\1", match[1].strip())
    if match.end() == len(match.string):  # the closing bars show that this last line was not cut off
        return line + "\n"
    return line


def split_at_labels(text: str) -> Iterator[Part]:
    """Split a text at lines such as `# before` and `# after`. The first part has no label."""
    label = None
    start = 0
    lines_above = 0
    for match in _LABEL_LINE.finditer(text):
        yield Part(label, lines_above, text[start : match.start()])
        lines_above += text.count("\n", start, match.end())
        label = (match[1] or match[2]).lower()
        start = match.end()
    yield Part(label, lines_above, text[start:])
