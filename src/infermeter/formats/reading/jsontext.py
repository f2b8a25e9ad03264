"""The JSON values in a text, which may have other lines around them, and may be cut short."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

from infermeter.errors import UsageError
from infermeter.formats.reading.imported import Imported

DEEPEST = 64
_MOST_DAMAGE = 200
_START = re.compile(
    r'^[ \t]*(?=\{\s{0,200}"|\[\s{0,200}[{\[])|(?<=[}\]])(?=\{"|\{\n|\[\n)|^(?P<log>[^\n"{]{1,200})(?<!\w)(?=\{")',
    re.MULTILINE,
)
_TOKEN = re.compile(r'"(?:[^"\\\n]|\\.)*"?|[\[\]{},]')
# JSON has no such numbers, so they stay words.
_DECODER = json.JSONDecoder(parse_constant=str)


class Found(NamedTuple):
    value: Any
    #: The line on which it begins, and its place in the text.
    line: int
    start: int
    end: int
    #: Whether other text stands before it. A log prints much JSON that way which is no result.
    in_a_log_line: bool = False


def values_in(text: str, into: Imported) -> Iterator[Found]:
    at = counted = damage = 0
    line = 1
    while found := _START.search(text, at):
        start = found.end()
        line, counted = line + text.count("\n", counted, start), start
        if found["log"]:
            at = text.find("\n", start) + 1 or len(text)
            try:
                value, length = _DECODER.raw_decode(text[start:at])
            except (ValueError, RecursionError):
                continue
            check_depth(value, into.name)
            yield Found(value, line, start, start + length, True)
            continue
        try:
            value, at = _DECODER.raw_decode(text, start)
        except RecursionError:
            raise _too_deep(into.name) from None
        except ValueError as error:
            damage += 1
            stop = getattr(error, "pos", start + 1)
            into.line = line + text.count("\n", start, stop)
            if damage > _MOST_DAMAGE:
                raise UsageError(
                    f"{into.place}: over {_MOST_DAMAGE} JSON values are damaged. Restore the file."
                ) from None
            cause = f"is damaged ({getattr(error, 'msg', 'a number is too long').removesuffix(' at').lower()})"
            ended = "\n" not in text[stop : stop + 4096].strip()
            told = "is cut short" if ended else cause
            into.warn("truncated", f"the JSON {told}. Only what is whole before that was read; restore the rest.")
            value, at = _whole_part(text[start:stop], into), max(start + 1, text.rfind("\n", 0, stop) + 1)
        if value is not None:
            check_depth(value, into.name)
            yield Found(value, line, start, at)


def _too_deep(name: str) -> UsageError:
    return UsageError(f"{name} nests deeper than the limit of {DEEPEST} levels. No result file does; check it.")


def check_depth(value: Any, name: str) -> None:
    level = [value]
    for _ in range(DEEPEST):
        children = (each.values() if isinstance(each, dict) else each for each in level)
        if not (level := [child for each in children for child in each if type(child) in (dict, list)]):
            return
    raise _too_deep(name)


def _whole_part(text: str, into: Imported) -> Any:
    """Close what is open. An entry of a list is whole or left out, and a list of numbers too."""
    opened: list[list[Any]] = []  # the closing bracket, where its last whole member ends, and whether those nest
    for token in _TOKEN.finditer(text):
        if token[0] in "[{":
            opened.append(["]" if token[0] == "[" else "}", token.end(), False])
            if len(opened) > DEEPEST:
                raise _too_deep(into.name)
        elif token[0] in "]}" and opened[1:]:
            opened.pop()
            opened[-1][1:] = token.end(), True
        elif token[0] == "," and opened:
            opened[-1][1] = token.start()
    lists = [depth for depth, (bracket, _, _) in enumerate(opened) if bracket == "]"]
    kept = opened[: lists[0] + opened[lists[0]][2]] if lists else opened
    try:
        return _DECODER.decode(text[: kept[-1][1]] + "".join(each[0] for each in reversed(kept))) if kept else None
    except ValueError:
        return None
