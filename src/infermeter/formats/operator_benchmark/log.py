"""Reading operator_benchmark's console log, amid whatever else the terminal showed."""

from __future__ import annotations

import json
import re
from typing import Any

from infermeter.core.spec.record import Error
from infermeter.formats.operator_benchmark import FORMAT, LOG_BANNER
from infermeter.formats.operator_benchmark.entries import add_entry
from infermeter.formats.reading.importer import Importer
from infermeter.formats.reading.record_parts import error_from_message
from infermeter.formats.reading.values import as_object, without

_ANY_CASE = re.compile(r"Execution Time \(us\)|# ?Benchmarking \w+ ?:|Observer \{", re.IGNORECASE)
_FIELD_LINE = re.compile(
    r"# ?(?P<label>tag|benchmarking (?P<framework>\w+)|mode|name|input) ?:(?P<value>.*)", re.IGNORECASE
)
_FIGURE_LINE = re.compile(
    r"(?:(?P<direction>forward|backward) execution time \(us\)|peak (?P<memory>memory) \(kb\)"
    r"|memory bandwidth \(gb/s\))\s*:(?P<value>.*)",
    re.IGNORECASE,
)
_FAILURE_LINE = re.compile(r"[\w.]{0,200}(?:Error|Exception)\b|Segmentation fault|Killed|Aborted")
_OBSERVER_LINE = re.compile(r"(?:PyTorch|Caffe2)Observer (\{.*)")
_MAX_FAILURE_CHARACTERS = 500


def read_text(text: str, importer: Importer) -> set[int]:
    """Import each case in a log, and return the numbers of the lines that they account for."""
    if not _ANY_CASE.search(text):
        return set()
    parser = _LogParser(importer)
    lines = text.split("\n")
    lines_read = set()
    for number, line in enumerate(map(str.strip, lines), 1):
        importer.line = number
        if parser.read_line(line, has_line_end=number < len(lines)):
            lines_read.add(number)
    for index, (number, entry) in enumerate(parser.entries, 1):
        importer.line = number
        importer.enter_run(FORMAT)
        _add_case(entry, importer, is_last=index == len(parser.entries), log_has_line_end=not lines[-1].strip())
    return lines_read


class _LogParser:
    """Collects the entries in a log, a line at a time.

    An entry gets two more keys here: `fault` is the message of a failure, and `cut` marks a figure that lost digits.
    """

    def __init__(self, importer: Importer) -> None:
        #: Each entry, after the number of its first line.
        self.entries: list[tuple[int, dict[str, Any]]] = []
        self._importer = importer
        #: The entry being read. It is empty before the first one.
        self._entry: dict[str, Any] = {}
        self._tag: str | None = None

    def read_line(self, line: str, has_line_end: bool) -> bool:
        """Read a line, and return whether it is part of the tool's log."""
        if match := _FIELD_LINE.search(line):
            self._read_field(match)
        elif match := _FIGURE_LINE.search(line):
            self._read_figure(match, has_line_end)
        elif match := _OBSERVER_LINE.search(line):
            self._read_observation(match[1])
        elif self._entry and "times" not in self._entry and _FAILURE_LINE.match(line):
            self._entry["fault"] = line[:_MAX_FAILURE_CHARACTERS]
        else:
            return line in LOG_BANNER
        return True

    def _begin_entry(self, entry: dict[str, Any]) -> None:
        """Begin an entry at the current line, with these keys."""
        self._entry = entry
        self.entries.append((self._importer.line, entry))

    def _begin_entry_keeping(self, *keys: str) -> None:
        """Begin an entry with the current tag, and with these keys of the previous entry."""
        kept = {key: self._entry[key] for key in keys if key in self._entry}
        self._begin_entry({"tag": self._tag, **kept})

    def _read_field(self, match: re.Match[str]) -> None:
        """Read a line such as `# Name: add_M8`, which may begin another entry."""
        key = match["label"].lower()
        value = match["value"].strip()
        if key == "tag":
            self._tag = None if value == "None" else value
        elif match["framework"]:
            self._begin_entry({"tag": self._tag, "operator": value, "framework": match["framework"]})
        else:
            # With several runs or directions, one heading stands above several names.
            if not self._entry or key in self._entry or "times" in self._entry:
                self._begin_entry_keeping("operator", "framework")
            self._entry[key] = value

    def _read_figure(self, match: re.Match[str], has_line_end: bool) -> None:
        """Read a line with a time, a peak memory or a bandwidth. A time in the other direction begins an entry."""
        is_time = bool(match["direction"])
        is_backward = is_time and match["direction"].lower() == "backward"
        if is_time and "times" in self._entry and self._entry.get("backward") != is_backward:
            self._begin_entry(without(self._entry, "times", "memory", "bandwidth"))
        entry = self._entry
        figure = re.sub(r"^(\d+),(\d+)$", r"\1.\2", match["value"].strip())
        has_all_digits = has_line_end or re.fullmatch(r"\d+\.\d{3,}" if is_time else r"\d+\.\d+", figure)
        # Several times belong to one name only if each is numbered, as in `Run: 1, Forward Execution Time`.
        is_stray_time = is_time and "times" in entry and "run:" not in match.string.lower()
        if not has_all_digits:
            entry["cut"] = True
        elif "name" not in entry or is_stray_time:
            self._importer.warn(
                "skipped", "this figure has no # Name above it, and was skipped. Restore the lines above."
            )
        elif is_time:
            entry.update(backward=is_backward, times=[*entry.get("times", ()), figure])
        else:
            entry["memory" if match["memory"] else "bandwidth"] = figure

    def _read_observation(self, text: str) -> None:
        """Read the JSON of a `PyTorchObserver` line, which holds a case's name and one time."""
        try:
            observation = as_object(json.loads(text))
        except (ValueError, RecursionError):
            self._importer.warn("skipped", "this line's JSON is damaged, and was skipped. Mend it.")
            return
        scale = 1e3 if observation.get("unit") == "ms" else 1.0
        microseconds = self._importer.parse_number(observation.get("value"), "the time", scale)
        name = observation.get("type")
        if not self._entry or self._entry.get("name", name) != name:
            self._begin_entry_keeping("operator")
        self._entry.update(name=str(name), times=[*self._entry.get("times", ()), microseconds])


def _add_case(entry: dict[str, Any], importer: Importer, is_last: bool, log_has_line_end: bool) -> None:
    """Add an entry's result. One without a time has failed, unless the log was cut off before that time."""
    ends_without_time = is_last and "times" not in entry
    is_cut = entry.pop("cut", False) or (ends_without_time and not log_has_line_end)
    if is_cut or (ends_without_time and "fault" not in entry):
        importer.warn("truncated", "the log stops within this case. Restore the rest, or see why the run ended.")
    if "times" in entry:
        add_entry(entry, importer)
    elif "fault" in entry:
        add_entry(entry, importer, error_from_message(entry["fault"]))
    elif not is_cut:
        add_entry(entry, importer, Error("unknown", "the log has no time for it, and gives no reason"))
