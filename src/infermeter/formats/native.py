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
    to_json_data,
)
from infermeter.core.spec.settings import PLAIN_VIEW, View
from infermeter.errors import UsageError
from infermeter.formats.reading.importer import Importer
from infermeter.formats.reading.json_values import MAX_DEPTH, check_depth
from infermeter.formats.reading.values import without
from infermeter.workloads.layers.scaling import scalings

#: This gives the class of each type of line, in the order of writing. Comparisons come before their results, so that
#: a group's last result shows that all of the group was written.
_LINE_CLASSES: dict[str, type] = {
    "run": Run,
    "finding": Finding,
    "comparison": Comparison,
    "result": Result,
    "bisection": Bisection,
    "tuning": Tuning,
}
#: A document holds only the latest item of these types, under the name of the type.
_LATEST_ONLY_TYPES = ("bisection", "tuning")
_HEADER = {"format": FORMAT, "version": VERSION}
#: Every line begins with these bytes, whatever its version.
_LINE_PREFIX = json.dumps(_HEADER).encode()[:22]
_LINES_INSPECTED = 10
_MAX_TORN_LINES_REPORTED = 20


def _lists_by_line_type(record: Record) -> dict[str, list[Any]]:
    """Return the record's own lists, each under the type of line that it holds."""
    return {
        "run": record.runs,
        "finding": record.findings,
        "comparison": record.comparisons,
        "result": record.results,
        "bisection": record.bisections,
        "tuning": record.tunings,
    }


def as_document(record: Record, view: View = PLAIN_VIEW) -> dict[str, Any]:
    """Return the record as the plain data of our JSON document, with its summaries and scaling fits added."""
    document = {
        **_HEADER,
        "environment": record.environment,
        "results": to_json_data(record.results),
        "comparisons": to_json_data(record.comparisons),
        "findings": to_json_data(record.findings),
        "runs": to_json_data(record.runs),
    }
    if record.bisection:
        document["bisection"] = to_json_data(record.bisection)
    if record.tuning:
        document["tuning"] = to_json_data(record.tuning)
    document["summaries"] = [_plain_summary(comparisons) for comparisons in by_candidate(record)]
    document["scaling"] = [scaling.to_dict(view.predict) for scaling in scalings(record)]
    return document


def _plain_summary(comparisons: list[Comparison]) -> dict[str, Any]:
    """Summarise one candidate's comparisons as a dict.

    The sentence says if the candidate is incorrect, because speed alone would seem to recommend it.
    """
    summary = summarise(comparisons)
    if summary.correct != "no":
        return vars(summary)
    return {**vars(summary), "sentence": f"{summary.sentence}, but incorrect. {summary.correct_reason}"}


def write_json(record: Record, view: View = PLAIN_VIEW) -> str:
    """Return the record as the text of one JSON document."""
    return json.dumps(as_document(record, view), indent=1) + "\n"


def write_jsonl(record: Record) -> str:
    """Return the record as JSON Lines, with one line for each run, finding, comparison, result and search."""
    lists = _lists_by_line_type(record)
    return "".join(
        json.dumps({**_HEADER, "type": line_type, **to_json_data(item)}) + "\n"
        for line_type in _LINE_CLASSES
        for item in lists[line_type]
    )


@cache
def _type_adapter(cls: type) -> Any:
    """Return pydantic's validator for one of the record's classes. It is cached, as it is slow to build."""
    from pydantic import TypeAdapter

    return TypeAdapter(cls)


def _validate(cls: type, data: Any, location: str) -> Any:
    """Build one of the record's classes from plain data. Raise `UsageError`, naming the field, if the data is wrong."""
    from pydantic import ValidationError

    try:
        return _type_adapter(cls).validate_python(data)
    except ValidationError as error:
        first = error.errors()[0]
        field = ".".join(map(str, first["loc"])) or cls.__name__.lower()
        raise UsageError(f"{location}: {field}: {first['msg']}. Restore the file, or remove that entry.") from None


def _is_native(value: Any, location: str) -> bool:
    """Return whether a JSON value is in our format. Raise `UsageError` if it is, but in another version."""
    if not isinstance(value, dict) or value.get("format") != FORMAT:
        return False
    version = value.get("version")
    if version != VERSION:
        remedy = "Upgrade infermeter." if isinstance(version, int) else "Restore the file."
        raise UsageError(f"{location} is in format version {version!r}, and this release reads {VERSION}. {remedy}")
    return True


def _has_line_type(entry: dict[str, Any]) -> bool:
    """Return whether an object's `type` is one of the types of line in our JSON Lines."""
    return isinstance(entry.get("type"), str) and entry["type"] in _LINE_CLASSES


def _add_line(record: Record, entry: dict[str, Any], location: str) -> Any:
    """Validate one parsed line of our JSON Lines, add its item to the record, and return that item."""
    item = _validate(_LINE_CLASSES[entry["type"]], without(entry, *_HEADER, "type"), location)
    _lists_by_line_type(record)[entry["type"]].append(item)
    return item


def _parse_line(line: bytes) -> Any:
    """Return the JSON value on a line, or None if the line is not valid JSON or holds no object."""
    if b"{" not in line:
        return None
    try:
        return json.loads(line)
    except (ValueError, RecursionError):
        return None


def is_native_jsonl(data: bytes) -> bool:
    """Return whether the bytes are our JSON Lines. Several lines are tried, so that a damaged first one is harmless."""
    for line in islice(io.BytesIO(data), _LINES_INSPECTED):
        if b'"type"' in line and b"infermeter" in line:
            entry = _parse_line(line)
            if isinstance(entry, dict) and entry.get("format") == FORMAT and "type" in entry:
                return True
    return False


def read_lines(data: bytes, name: str) -> Record:
    """Read our JSON Lines as a record. A damaged line is skipped, with a finding."""
    record = Record()
    for _ in _fill_from_lines(record, data, name):
        pass
    return _finish_comparisons(record)


def _finish_comparisons(record: Record) -> Record:
    """Drop the comparisons that lack one of their two results, and return the record with correctness filled in."""
    ids = {result.id for result in record.results}
    record.comparisons[:] = [
        comparison for comparison in record.comparisons if comparison.baseline in ids and comparison.candidate in ids
    ]
    return with_correctness(record)


def read_json(value: dict[str, Any], importer: Importer) -> bool:
    """Import our JSON document, or one of our lines amid other text. Return False if the value is neither."""
    if not _is_native(value, importer.name):
        return False
    if _has_line_type(value):
        record = Record()
        _add_line(record, value, importer.location)
        importer.include(record)
        return True
    lists = {key: value.get(key, []) for key in ("results", "comparisons", "findings")}
    for line_type in _LATEST_ONLY_TYPES:
        if value.get(line_type):
            lists[f"{line_type}s"] = [value[line_type]]
    lists["runs"] = value.get("runs") or [{"id": importer.name, "environment": value.get("environment", {})}]
    importer.include(_finish_comparisons(_validate(Record, lists, importer.name)))
    return True


def _fill_from_lines(record: Record, data: bytes, name: str) -> Iterator[tuple[int, Any]]:
    """Add our JSON Lines to the record one at a time, with a finding for each line that is damaged or not ours.

    For each line that is valid JSON, yield the offset of its end and its item, which is None if the line is not ours.
    """
    end = 0
    torn_lines = 0
    for number, line in enumerate(data.splitlines(keepends=True), 1):
        end += len(line)
        location = f"{name}, line {number}"
        entry = _parse_line(line)
        if _is_native(entry, location) and _has_line_type(entry):
            if line.count(b"[") + line.count(b"{") > MAX_DEPTH:
                check_depth(without(entry, "samples"), location)
            yield end, _add_line(record, entry, location)
        elif line.strip():
            torn_lines += 1
            if torn_lines <= _MAX_TORN_LINES_REPORTED:
                message = f"{location} is cut short or damaged, and was skipped. --resume measures what is missing."
                record.findings.append(Finding("torn_line", message))
            if entry is not None:
                yield end, None
    unreported = torn_lines - _MAX_TORN_LINES_REPORTED
    if unreported > 0:
        record.findings.append(Finding("torn_line", f"{name} has {unreported:,} more such lines."))


def read_whole_groups(data: bytes, name: str) -> tuple[int, Record]:
    """Read a journal up to its last complete group, and return the length of that part in bytes, and its record.

    A run that was killed may have written only a part of its last group. Raise `UsageError` if the file is not ours.
    """
    if data.strip() and not is_native_jsonl(data) and not _is_torn_first_line(data):
        raise UsageError(
            f"{name} is not an infermeter result in JSON Lines, so nothing is added to it. Give another -o."
        )
    record = Record()
    complete_bytes = 0
    complete_results = 0
    missing_rows = 0
    for end, item in _fill_from_lines(record, data, name):
        if isinstance(item, Comparison):  # its results are still to come
            continue
        if isinstance(item, Result):
            if item.parent:
                missing_rows -= 1
            else:
                missing_rows = item.rows or 0
            has_later_sides = (item.side or 0) + 1 < (item.sides or 0)
            if missing_rows > 0 or has_later_sides:
                continue
        complete_bytes = end
        complete_results = len(record.results)
    del record.results[complete_results:]
    return complete_bytes, with_correctness(record)


def _is_torn_first_line(data: bytes) -> bool:
    """Return whether the bytes are only the start of one of our lines, as a run that was killed at once leaves."""
    return _LINE_PREFIX.startswith(data[: len(_LINE_PREFIX)]) and _parse_line(data) is None and b"\n" not in data


def json_schema() -> dict[str, Any]:
    """Return one JSON Schema that accepts both a line of our JSON Lines and our JSON document."""
    references = {line_type: {"$ref": f"#/$defs/{cls.__name__}"} for line_type, cls in _LINE_CLASSES.items()}
    line_schemas = [
        {**reference, "properties": {"type": {"const": line_type}}, "required": ["type"]}
        for line_type, reference in references.items()
    ]
    properties: dict[str, Any] = {"environment": {"type": "object"}}
    for line_type, reference in references.items():
        if line_type in _LATEST_ONLY_TYPES:
            properties[line_type] = reference
        else:
            properties[f"{line_type}s"] = {"type": "array", "items": reference}
    document_schema = {"properties": properties, "required": ["environment", "results", "comparisons"]}
    return {
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        "title": "infermeter record: a line of JSON Lines, or the whole document",
        "type": "object",
        "properties": {key: {"const": value} for key, value in _HEADER.items()},
        "required": list(_HEADER),
        "oneOf": [*line_schemas, document_schema],
        "$defs": _type_adapter(Record).json_schema()["$defs"],
    }
