"""Reading the summaries that vLLM's benchmarks print. Each is put under the keys of the same run's JSON."""

from __future__ import annotations

import re
from dataclasses import dataclass, field
from typing import Any, Literal

from infermeter.formats.reading.importer import Importer
from infermeter.formats.vllm.results import add_latency, add_serving, add_throughput

_Benchmark = Literal["serve", "throughput", "latency"]
_ADD_RESULT = {"serve": add_serving, "throughput": add_throughput, "latency": add_latency}

_ANY_SUMMARY = re.compile(
    r"Serving Benchmark Result|Successful requests:|Throughput: .{1,20} requests/s|Avg latency: ", re.IGNORECASE
)
_SERVING_BANNER = re.compile(r"= Serving Benchmark Result =", re.IGNORECASE)
_SERVING_CLOSING_LINE = re.compile(r"={20,}$")
#: This gives the JSON key for each label that `bench serve` prints, in any release or in SGLang's copy of it.
_KEY_BY_LABEL = {
    "backend": "backend",
    "successful requests": "completed",
    "failed requests": "failed",
    "maximum request concurrency": "max_concurrency",
    "max request concurrency": "max_concurrency",
    "request rate configured": "request_rate",
    "traffic request rate": "request_rate",
    "burstiness factor": "burstiness",
    "benchmark duration": "duration",
    "total input tokens": "total_input_tokens",
    "total generated tokens": "total_output_tokens",
    "request throughput": "request_throughput",
    "request goodput": "request_goodput",
    "output token throughput": "output_throughput",
    "total token throughput": "total_token_throughput",
}
#: These are also printed before the run, above the summary's banner.
_LOAD_KEYS = ("request_rate", "max_concurrency", "burstiness")
#: A log's prefix may begin the line. `Peak output token throughput` is another figure.
_SERVING_FIGURE = re.compile(
    rf"(?<!peak )\b(?:(?P<label>{'|'.join(_KEY_BY_LABEL)})"
    r"|(?P<statistic>mean|median|p[\d.]+) (?P<time>ttft|tpot|itl|e2el|e2e latency))"
    r"(?: \((?P<unit>rps|m?s|\w+/s)\))?:\s*(?P<value>not set|[^\s|]+) *(?P<unit_after>m?s\b)?",
    re.IGNORECASE,
)
#: This matches a summary's subheading, or a figure of it that we do not read.
_OTHER_SERVING_LINE = re.compile(r"-+[^,;|]*-+|[^,;|:]+: +[\d.]+")
_THROUGHPUT_LINE = re.compile(r"\bThroughput: [\d.,]+ requests/s, [\d.,]+ (?:total )?tokens/s", re.IGNORECASE)
_RATE = re.compile(r"([\d.,]+) (requests|total tokens|output tokens|tokens)/s", re.IGNORECASE)
_TOKEN_COUNT_LINE = re.compile(r"Total num (?P<kind>prompt|output) tokens: *(?P<count>\d+)", re.IGNORECASE)
_LATENCY_LINE = re.compile(r"(?:Avg|(?P<rank>\d+)% percentile) latency: (?P<seconds>\S+) seconds", re.IGNORECASE)
_COMMAND = re.compile(r"vllm bench \w+|\bbenchmark_(?:serving|throughput|latency)\.py|\bbench_serving\b")
_COMMAND_FLAG = re.compile(r"(?<!\S)--([\w-]+)(?:[ =]+(?!--)([^\s\\]+))?")
_NAMESPACE_ARGUMENT = re.compile(r"(?<=[( ])(\w+)=('[^']*'|[\w.+-]+)(?=[,)])")
#: These arguments do not change what is measured.
_IGNORED_ARGUMENT = re.compile(r"result|output_(?:json|file)|tqdm|request_id|^port$")
_MAX_DIGITS = 18


@dataclass
class _Summary:
    """What one run of a benchmark printed."""

    benchmark: _Benchmark
    line: int
    #: The figures and settings, under the keys of the benchmark's JSON.
    entry: dict[str, Any]
    #: Whether its closing line is still to come. Only `bench serve` prints one.
    is_open: bool
    printed_keys: set[str] = field(default_factory=set)

    def can_take(self, key: str) -> bool:
        """Return whether a figure of `bench serve` belongs to this summary, and not to the next run."""
        if key in self.printed_keys:
            return False
        return key not in _LOAD_KEYS or "duration" not in self.printed_keys


def read_text(text: str, importer: Importer) -> set[int]:
    """Import each summary in a console's text, and return the numbers of the lines that they account for."""
    if not _ANY_SUMMARY.search(text):
        return set()
    parser = _ConsoleParser(importer)
    lines = text.split("\n")
    lines_read = set()
    for number, line in enumerate(map(str.strip, lines), 1):
        importer.line = number
        if line and parser.read_line(line, has_line_end=number < len(lines)):
            lines_read.add(number)
    for summary in parser.summaries:
        importer.line = summary.line
        if summary.is_open:
            importer.warn("truncated", "this summary has no closing line, so figures may be missing. Restore the rest.")
        _ADD_RESULT[summary.benchmark](summary.entry, importer)
    return lines_read


class _ConsoleParser:
    """Collects the summaries in a console's text, a line at a time."""

    def __init__(self, importer: Importer) -> None:
        self.summaries: list[_Summary] = []
        self._importer = importer
        #: What was printed since the last summary about the next one.
        self._next_entry: dict[str, Any] = {}
        self._command_continues = False

    def read_line(self, line: str, has_line_end: bool) -> bool:
        """Read a line, and return whether it is part of a summary. With no line end, it may have lost digits."""
        self._read_arguments(line)
        return (
            self._read_throughput(line, has_line_end)
            or self._read_latency(line)
            or self._read_serving(line, has_line_end)
        )

    def _begin_summary(self, benchmark: _Benchmark) -> _Summary:
        """Begin a summary at the current line, with what was printed about it before, and return it."""
        summary = _Summary(benchmark, self._importer.line, self._next_entry, is_open=benchmark == "serve")
        self.summaries.append(summary)
        self._next_entry = {}
        return summary

    def _current_summary(self, benchmark: _Benchmark) -> _Summary | None:
        """Return the last summary if it is of this benchmark, and otherwise None."""
        if self.summaries and self.summaries[-1].benchmark == benchmark:
            return self.summaries[-1]
        return None

    def _read_arguments(self, line: str) -> None:
        """Note the model and settings in a command or a printed `Namespace`, because no summary names them."""
        arguments = _NAMESPACE_ARGUMENT.findall(line) if "Namespace(" in line else []
        begins_command = bool(_COMMAND.search(line))
        if begins_command:
            self._next_entry = {}
        if begins_command or self._command_continues:
            arguments += _COMMAND_FLAG.findall(line)
            self._command_continues = line.endswith("\\")
        for flag, quoted_value in arguments:
            name = flag.replace("-", "_")
            value = quoted_value.strip("'\"")
            if name == "model":
                self._next_entry["model_id"] = None if value == "None" else value
            elif not _IGNORED_ARGUMENT.search(name):
                self._next_entry.setdefault("arguments", {})[name] = value or True

    def _read_throughput(self, line: str, has_line_end: bool) -> bool:
        """Read a line if it is part of the summary of `bench throughput`, and return whether it was."""
        if _THROUGHPUT_LINE.search(line):
            entry = self._begin_summary("throughput").entry
            for rate, unit in _RATE.findall(line):
                counted = unit.lower().removeprefix("total ").replace(" ", "_")
                entry[f"{counted}_per_second"] = _parse_number(rate)
            return True
        match = _TOKEN_COUNT_LINE.search(line)
        summary = self._current_summary("throughput")
        if not match or not summary:
            return False
        if not has_line_end and match.end() == len(line):
            self._importer.warn("truncated", "this line has no line end, so its number may be cut short. Check it.")
        summary.entry.setdefault(f"total_num_{match['kind'].lower()}_tokens", int(match["count"][:_MAX_DIGITS]))
        return True

    def _read_latency(self, line: str) -> bool:
        """Read a line if it is part of the summary of `bench latency`, and return whether it was."""
        match = _LATENCY_LINE.search(line)
        if not match:
            return False
        seconds = _parse_number(match["seconds"])
        if not match["rank"]:
            self._begin_summary("latency").entry.update(avg_latency=seconds, percentiles={})
            return True
        if summary := self._current_summary("latency"):
            summary.entry["percentiles"].setdefault(match["rank"], seconds)
            return True
        return False

    def _read_serving(self, line: str, has_line_end: bool) -> bool:
        """Read a line if it is part of the summary of `bench serve`, and return whether it was."""
        if _SERVING_BANNER.search(line):
            self._begin_summary("serve")
            return True
        summary = self._current_summary("serve")
        if summary and not summary.is_open:
            summary = None
        if summary and _SERVING_CLOSING_LINE.search(line):
            summary.is_open = False
            return True
        match = _SERVING_FIGURE.search(line)
        if not match:
            return summary is not None and bool(_OTHER_SERVING_LINE.fullmatch(line))
        key, value = _parse_figure(match)
        # The banner or the closing line may have been left out when the summary was pasted.
        if summary is None or not summary.can_take(key):
            if key in _LOAD_KEYS:
                self._next_entry[key] = value
                return True
            if key != "completed":
                return False
            summary = self._begin_summary("serve")
        summary.printed_keys.add(key)
        has_all_digits = has_line_end or re.fullmatch(r"\d+[.,]\d\d", match["value"])
        if has_all_digits:
            summary.entry[key] = value
        return True


def _parse_figure(match: re.Match[str]) -> tuple[str, Any]:
    """Return the JSON key and the value of a line that `_SERVING_FIGURE` matched. Times are in milliseconds."""
    text = match["value"]
    if match["label"]:
        key = _KEY_BY_LABEL[match["label"].lower()]
        if key == "backend":
            return key, text
        return key, None if text == "not set" else _parse_number(text)
    key = f"{match['statistic']}_{match['time']}_ms".lower().replace(" ", "_")
    value = _parse_number(text)
    unit = match["unit"] or match["unit_after"] or ""
    if unit.lower() == "s" and not isinstance(value, str):
        return key, value * 1e3
    return key, value


def _parse_number(text: str) -> float | str:
    """Return a printed number as a number. Anything else stays text, so that the importer can warn of it."""
    if re.fullmatch(r"\d{1,3}(?:,\d{3})+\.\d+", text):
        text = text.replace(",", "")
    if not re.fullmatch(r"\d{1,18}(?:\.\d+(?:e-\d\d?)?|,\d\d?)?", text):
        return text
    return int(text) if text.isdigit() else float(text.replace(",", "."))
