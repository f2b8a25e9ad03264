"""Finding the JSON values in a text, which may have other lines around them. Damaged JSON is never repaired."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

from infermeter.errors import UsageError
from infermeter.formats.reading.importer import Importer

MAX_DEPTH = 64
_MAX_DAMAGED_LINES = 200
#: A match ends where a value begins: at the start of a line, right after another value, or after a log's prefix.
_VALUE_START = re.compile(
    r'^[ \t]*(?=\{\s{0,200}"|\[\s{0,200}[{\[])|(?<=[}\]])(?=\{"|\{\n|\[\n)|^(?P<log>[^\n"{]{1,200})(?<!\w)(?=\{")',
    re.MULTILINE,
)
#: JSON has no NaN or Infinity, so those stay strings.
_DECODER = json.JSONDecoder(parse_constant=str)


class JsonSpan(NamedTuple):
    """A JSON value, and where it stands in the text."""

    value: Any
    #: The number of the line on which it begins.
    line: int
    start: int
    end: int
    #: Whether other text precedes it on its line. Logs print much JSON that way which is no result.
    is_in_log_line: bool = False


def find_json_values(text: str, importer: Importer) -> Iterator[JsonSpan]:
    """Yield each valid JSON object or list in a text, in order.

    A damaged line is skipped with a warning. A damaged document of several lines raises `UsageError`.
    """
    position = 0
    previous_start = 0
    line = 1
    damaged_lines = 0
    while match := _VALUE_START.search(text, position):
        start = match.end()
        line += text.count("\n", previous_start, start)
        previous_start = start
        if match["log"]:
            position = _next_line_start(text, start)
            try:
                value, length = _DECODER.raw_decode(text[start:position])
            except (ValueError, RecursionError):
                continue
            check_depth(value, importer.name)
            yield JsonSpan(value, line, start, start + length, is_in_log_line=True)
            continue
        try:
            value, position = _DECODER.raw_decode(text, start)
        except RecursionError:
            raise _too_deep_error(importer.name) from None
        except ValueError as error:
            importer.line = line
            _report_damage(text, start, error, importer)
            damaged_lines += 1
            if damaged_lines > _MAX_DAMAGED_LINES:
                message = f"{importer.location}: over {_MAX_DAMAGED_LINES} JSON values are damaged. Restore the file."
                raise UsageError(message) from None
            position = _next_line_start(text, start)
            continue
        check_depth(value, importer.name)
        yield JsonSpan(value, line, start, position)


def _next_line_start(text: str, offset: int) -> int:
    """Return where the line after this offset begins, or the text's length if there is no such line."""
    return text.find("\n", offset) + 1 or len(text)


def _report_damage(text: str, start: int, error: ValueError, importer: Importer) -> None:
    """Warn that the JSON at `start` cannot be parsed, or raise `UsageError` if it is a document of several lines.

    The rest of such a document would be taken for values of its own, and so give only some of its results.
    """
    if isinstance(error, json.JSONDecodeError):
        stop = error.pos
        cause = error.msg.removesuffix(" at").lower()
    else:
        stop = start
        cause = "a number is too long"
    valid_part = text[start:stop]
    if _is_start_of_document(valid_part):
        first_line = importer.line_offset + importer.line
        importer.line += valid_part.count("\n")
        raise UsageError(
            f"{importer.location}: the JSON that begins on line {first_line} is cut short or damaged ({cause}). "
            "Restore the file, or remove that JSON from it."
        ) from None
    importer.warn("truncated", f"the JSON is cut short or damaged ({cause}). This line was skipped; restore it.")


def _is_start_of_document(text: str) -> bool:
    """Return whether the valid start of some damaged JSON is that of a document of several lines."""
    first_line, _, rest = text.strip().partition("\n")
    if first_line.startswith('{"') and rest.startswith('{"'):  # in JSON Lines, a line cut after a colon takes the next
        return False
    # Without a quote it is more likely an array or a Python object that a program printed.
    return bool(rest) and '"' in text


def _too_deep_error(name: str) -> UsageError:
    """Return the error for a file whose JSON is nested beyond the limit."""
    return UsageError(f"{name} nests deeper than the limit of {MAX_DEPTH} levels. No result file does; check it.")


def check_depth(value: Any, name: str) -> None:
    """Raise `UsageError` if a dict or list from the named file is nested deeper than `MAX_DEPTH`."""
    level = [value]
    for _ in range(MAX_DEPTH):
        members = (container.values() if isinstance(container, dict) else container for container in level)
        level = [child for children in members for child in children if type(child) in (dict, list)]
        if not level:
            return
    raise _too_deep_error(name)
