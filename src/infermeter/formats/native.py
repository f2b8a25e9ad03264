"""Our own record, as JSON Lines and as one JSON document."""

from __future__ import annotations

import io
import json
from collections.abc import Iterator
from functools import cache
from itertools import islice
from typing import Any

from infermeter.core.analysis.correctness import with_correctness
from infermeter.core.analysis.summary import by_candidate, summarise
from infermeter.core.spec.record import (
    FORMAT,
    VERSION,
    Bisection,
    Comparison,
    Finding,
    Record,
    Result,
    Run,
    Tuning,
    plain,
)
from infermeter.core.spec.settings import PLAIN_VIEW, View
from infermeter.errors import UsageError
from infermeter.formats.reading.imported import Imported, without
from infermeter.formats.reading.jsontext import DEEPEST, check_depth
from infermeter.workloads.layers.scaling import scalings

# A line's type, to its class and its list in the record. Comparisons come before their results, so
# a group's last result shows that all of it was written.
_LINES = {
    "run": (Run, "runs"),
    "finding": (Finding, "findings"),
    "comparison": (Comparison, "comparisons"),
    "result": (Result, "results"),
    "bisection": (Bisection, "bisections"),
    "tuning": (Tuning, "tunings"),
}
# Of these a document holds only the latest, under the name of its type.
_LATEST = ("bisection", "tuning")
_HEAD = {"format": FORMAT, "version": VERSION}
_LINE_START = json.dumps(_HEAD).encode()[:22]
_MOST_TORN = 20


def as_document(record: Record, view: View = PLAIN_VIEW) -> dict[str, Any]:
    return {
        **_HEAD,
        "environment": record.environment,
        **{name: plain(getattr(record, name)) for name in ("results", "comparisons", "findings", "runs")},
        **{name: plain(found) for name in _LATEST if (found := getattr(record, name))},
        "summaries": [_plain_summary(each) for each in by_candidate(record)],
        "scaling": [each.plain(view.predict) for each in scalings(record)],
    }


def _plain_summary(comparisons: list[Comparison]) -> dict[str, Any]:
    """A sentence on speed alone would recommend a wrong candidate, so it says when that is so."""
    summary = summarise(comparisons)
    if summary.correct != "no":
        return vars(summary)
    return {**vars(summary), "sentence": f"{summary.sentence}, but incorrect. {summary.correct_reason}"}


def write_json(record: Record, view: View = PLAIN_VIEW) -> str:
    return json.dumps(as_document(record, view), indent=1) + "\n"


def write_jsonl(record: Record) -> str:
    items = ((kind, item) for kind, (_, name) in _LINES.items() for item in getattr(record, name))
    return "".join(json.dumps({**_HEAD, "type": kind, **plain(item)}) + "\n" for kind, item in items)


@cache
def _adapter(kind: type) -> Any:
    from pydantic import TypeAdapter

    return TypeAdapter(kind)


def _validated(kind: type, data: Any, place: str) -> Any:
    from pydantic import ValidationError

    try:
        return _adapter(kind).validate_python(data)
    except ValidationError as error:
        first = error.errors()[0]
        where = ".".join(map(str, first["loc"])) or kind.__name__.lower()
        raise UsageError(f"{place}: {where}: {first['msg']}. Restore the file, or remove that entry.") from None


def _is_ours(data: Any, place: str) -> bool:
    if not isinstance(data, dict) or data.get("format") != FORMAT:
        return False
    if (version := data.get("version")) != VERSION:
        remedy = "Upgrade infermeter." if isinstance(version, int) else "Restore the file."
        raise UsageError(f"{place} is in format version {version!r}, and this release reads {VERSION}. {remedy}")
    return True


def _parsed(text: bytes) -> Any:
    try:
        return json.loads(text) if b"{" in text else None
    except (ValueError, RecursionError):
        return None


def is_lines(data: bytes) -> bool:
    """A damaged first line must not cost the rest."""
    entries = (_parsed(line) for line in islice(io.BytesIO(data), 10) if b'"type"' in line and b"infermeter" in line)
    return any(isinstance(entry, dict) and entry.get("format") == FORMAT and "type" in entry for entry in entries)


def read_lines(data: bytes, name: str) -> Record:
    record = Record()
    for _ in _read_lines(data, name, record):
        pass
    return _whole_pairs(record)


def _whole_pairs(record: Record) -> Record:
    known = {result.id for result in record.results}
    record.comparisons[:] = [each for each in record.comparisons if {each.baseline, each.candidate} <= known]
    return with_correctness(record)


def read_json(value: dict[str, Any], into: Imported) -> bool:
    """The document, or lines of ours that stand amid others."""
    if not _is_ours(value, into.name):
        return False
    if isinstance(value.get("type"), str) and value["type"] in _LINES:
        kind, part = _LINES[value["type"]]
        into.include(Record(**{part: [_validated(kind, without(value, *_HEAD, "type"), into.place)]}))
        return True
    runs = value.get("runs") or [{"id": into.name, "environment": value.get("environment", {})}]
    parts = {key: value.get(key, []) for key in ("results", "comparisons", "findings")}
    parts.update({_LINES[name][1]: [value[name]] for name in _LATEST if value.get(name)})
    into.include(_whole_pairs(_validated(Record, {**parts, "runs": runs}, into.name)))
    return True


def _read_lines(data: bytes, name: str, record: Record) -> Iterator[tuple[int, Any]]:
    """Fill the record. It yields where each whole line ends, and what it held."""
    end = torn = 0
    for number, line in enumerate(data.splitlines(keepends=True), 1):
        end += len(line)
        place, entry = f"{name}, line {number}", _parsed(line)
        if _is_ours(entry, place) and isinstance(entry.get("type"), str) and entry["type"] in _LINES:
            kind, part = _LINES[entry["type"]]
            if line.count(b"[") + line.count(b"{") > DEEPEST:
                check_depth(without(entry, "samples"), place)
            getattr(record, part).append(_validated(kind, without(entry, *_HEAD, "type"), place))
            yield end, getattr(record, part)[-1]
        elif line.strip():
            torn += 1
            if torn <= _MOST_TORN:
                told = f"{place} is cut short or damaged, and was skipped. --resume measures what is missing."
                record.findings.append(Finding("torn_line", told))
            if entry is not None:
                yield end, None
    if torn > _MOST_TORN:
        record.findings.append(Finding("torn_line", f"{name} has {torn - _MOST_TORN:,} more such lines."))


def read_whole_groups(data: bytes, name: str) -> tuple[int, Record]:
    """How many bytes a killed run wrote before the group that it did not finish writing, and what they hold."""
    torn_at_once = _LINE_START.startswith(data[: len(_LINE_START)]) and _parsed(data) is None and b"\n" not in data
    if data.strip() and not is_lines(data) and not torn_at_once:
        raise UsageError(
            f"{name} is not an infermeter result in JSON Lines, so nothing is added to it. Give another -o."
        )
    record, whole, results, owed = Record(), 0, 0, 0
    for end, item in _read_lines(data, name, record):
        if isinstance(item, Result):
            owed = owed - 1 if item.parent else item.rows or 0
        unfinished = isinstance(item, Result) and (owed > 0 or (item.side or 0) + 1 < (item.sides or 0))
        if not unfinished and not isinstance(item, Comparison):
            whole, results = end, len(record.results)
    del record.results[results:]
    return whole, with_correctness(record)


def json_schema() -> dict[str, Any]:
    """One schema for a line and for the document."""
    definitions = _adapter(Record).json_schema()["$defs"]
    head = {key: {"const": value} for key, value in _HEAD.items()}
    lines = [
        {"$ref": f"#/$defs/{kind.__name__}", "properties": {"type": {"const": name}}, "required": ["type"]}
        for name, (kind, _) in _LINES.items()
    ]
    lists = {part: {"type": "array", "items": {"$ref": f"#/$defs/{kind.__name__}"}} for kind, part in _LINES.values()}
    lists.update({name: lists.pop(_LINES[name][1])["items"] for name in _LATEST})  # type: ignore[misc]
    document = {
        "properties": {"environment": {"type": "object"}, **lists},
        "required": ["environment", "results", "comparisons"],
    }
    return {
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        "title": "infermeter record: a line of JSON Lines, or the whole document",
        "type": "object",
        "properties": head,
        "required": list(head),
        "oneOf": [*lines, document],
        "$defs": definitions,
    }
