"""A file as people have it, as the text that its tool wrote. Every line keeps its number."""

from __future__ import annotations

import re
from collections.abc import Iterator

_COLOUR = re.compile(r"\x1b(?:\[[0-?]{0,40}[ -/]{0,4}[@-~]|\][^\x07\x1b\n]{0,200}(?:\x07|\x1b\\)|\(B)")
_CLOCK = r"\d\d:\d\d:\d\d(?:[.,]\d{1,9})?"
_DATED = rf"\d{{4}}-\d\d-\d\d[T ]{_CLOCK}(?:Z|[+-]\d\d:?\d\d)?"
# What CI services, `ts` and mail put before a line. `gh run view --log` adds two fields.
_STAMPS = (
    rf"(?:[^\t\n]{{1,80}}\t[^\t\n]{{1,80}}\t)?{_DATED}",
    rf"\[(?:{_DATED}|{_CLOCK})\]",
    rf"(?:\w{{3}} [ \d]\d )?{_CLOCK}",
)
_PREFIX = re.compile(rf"^(?:{'|'.join(_STAMPS)}|>)(?: |$)", re.MULTILINE)
_WRAPPED = re.compile(r"^\|(.*)\| ?\|[ \t]*$", re.MULTILINE)
_RULE_OF_A_REAL_TABLE = re.compile(r"^\|(?: *:?-+:? *\|){3,}[ \t]*$", re.MULTILINE)
_RULE_OF_A_WRAPPER = re.compile(r"^\|(?: *:?-+:? *\|){1,2}[ \t]*$", re.MULTILINE)
_LOOKALIKES = (("\r\n", "\n"), ("\r", "\n"), ("\xa0", " "), ("\ufeff", ""), ("\u200b", ""), ("\0", "\ufffd"))
_LABEL = re.compile(
    r"^[ \t]*(?:#{1,6} ?(before|after)\b[^\n|,;\t]{0,60}|[-=*_ ]{0,40}(before|after)[-=*_: ]{0,40})$",
    re.MULTILINE | re.IGNORECASE,
)


def cleaned(text: str) -> str:
    for old, new in _LOOKALIKES:
        text = text.replace(old, new)
    text = _PREFIX.sub("", _COLOUR.sub("", text))
    if "|" in text and _WRAPPED.search(text) and not _RULE_OF_A_REAL_TABLE.search(text):
        text = _WRAPPED.sub(_unwrapped, _RULE_OF_A_WRAPPER.sub("", text))
    return text


def _unwrapped(found: re.Match[str]) -> str:
    """A web page's table of lines, as a converter to Markdown leaves it."""
    return re.sub(r"\\([|_*#\[\]])", r"\1", found[1].strip()) + "\n" * (found.end() == len(found.string))


def labelled_parts(text: str) -> Iterator[tuple[str | None, int, str]]:
    """Cut at lines such as `# before`. Each part has its label, and the number of lines above it."""
    label, start, above = None, 0, 0
    for found in _LABEL.finditer(text):
        yield label, above, text[start : found.start()]
        above += text.count("\n", start, found.end())
        label, start = (found[1] or found[2]).lower(), found.end()
    yield label, above, text[start:]
