"""The summaries that vLLM's benchmarks print. Each is put under the keys of the JSON that the same run would write."""

from __future__ import annotations

import re
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from infermeter.formats.reading.imported import Imported
from infermeter.formats.vllm.results import add_latency, add_serving, add_throughput

_ANY = re.compile(r"Serving Benchmark Result|Successful requests:|Throughput: .{1,20} requests/s|Avg latency: ", re.I)
_BANNER = re.compile(r"= Serving Benchmark Result =", re.IGNORECASE)
_END = re.compile(r"={20,}$")
# What a line of `bench serve` is called, in any of its releases or in SGLang's copy of it.
_KEYS = {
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
_SAID_BEFORE = ("request_rate", "max_concurrency", "burstiness")
# A log may begin the line. `Peak output token throughput` is another figure.
_LINE = re.compile(
    rf"(?<!peak )\b(?:(?P<label>{'|'.join(_KEYS)})"
    r"|(?P<statistic>mean|median|p[\d.]+) (?P<time>ttft|tpot|itl|e2el|e2e latency))"
    r"(?: \((?P<unit>rps|m?s|\w+/s)\))?:\s*(?P<value>not set|[^\s|]+) *(?P<after>m?s\b)?",
    re.IGNORECASE,
)
_RATE = re.compile(r"([\d.,]+) (requests|total tokens|output tokens|tokens)/s", re.IGNORECASE)
_THROUGHPUT = re.compile(r"\bThroughput: [\d.,]+ requests/s, [\d.,]+ (?:total )?tokens/s", re.IGNORECASE)
_TOKENS = re.compile(r"Total num (prompt|output) tokens: *(\d+)", re.IGNORECASE)
_LATENCY = re.compile(r"(?:Avg|(\d+)% percentile) latency: (\S+) seconds", re.IGNORECASE)
_COMMAND = re.compile(r"vllm bench \w+|\bbenchmark_(?:serving|throughput|latency)\.py|\bbench_serving\b")
_FLAG = re.compile(r"(?<!\S)--([\w-]+)(?:[ =]+(?!--)([^\s\\]+))?")
_ARGUMENT = re.compile(r"(?<=[( ])(\w+)=('[^']*'|[\w.+-]+)(?=[,)])")
_NO_SETTING = re.compile(r"result|output_(?:json|file)|tqdm|request_id|^port$")


@dataclass
class _Summary:
    add: Callable[[dict[str, Any], Imported], None]
    line: int
    told: dict[str, Any]
    #: Of `bench serve`: whether its closing line is still to come.
    is_open: bool = False
    seen: set[str] = field(default_factory=set)


class _Console:
    def __init__(self, into: Imported) -> None:
        self.summaries: list[_Summary] = []
        self._into = into
        #: What was printed since the last summary, about the next one.
        self._before: dict[str, Any] = {}
        self._in_command = False

    def _begin(self, add: Callable[[dict[str, Any], Imported], None]) -> _Summary:
        self.summaries.append(_Summary(add, self._into.line, self._before, add is add_serving))
        self._before = {}
        return self.summaries[-1]

    def _latest(self, add: Callable[[dict[str, Any], Imported], None]) -> _Summary | None:
        return self.summaries[-1] if self.summaries and self.summaries[-1].add is add else None

    def read(self, line: str, is_ended: bool) -> bool:
        """Whether the line is a part of a summary. Without a line end, its last number may have lost digits."""
        self._read_arguments(line)
        return self._read_offline(line, is_ended) or self._read_serving(line, is_ended)

    def _read_arguments(self, line: str) -> None:
        """No summary names its model or its settings, but the command and the `Namespace` above it do."""
        pairs = _ARGUMENT.findall(line) if "Namespace(" in line else []
        if (begins := _COMMAND.search(line)) or self._in_command:
            self._before = {} if begins else self._before
            pairs += _FLAG.findall(line)
            self._in_command = line.endswith("\\")
        for name, value in ((name.replace("-", "_"), value.strip("'\"")) for name, value in pairs):
            if name == "model":
                self._before["model_id"] = None if value == "None" else value
            elif not _NO_SETTING.search(name):
                self._before.setdefault("arguments", {})[name] = value or True

    def _read_offline(self, line: str, is_ended: bool) -> bool:
        if _THROUGHPUT.search(line):
            rates = {what.lower().removeprefix("total "): rate for rate, what in _RATE.findall(line)}
            told = {f"{what.replace(' ', '_')}_per_second": _number(rate) for what, rate in rates.items()}
            self._begin(add_throughput).told.update(told)
        elif (found := _TOKENS.search(line)) and (summary := self._latest(add_throughput)):
            if not is_ended and found.end() == len(line):
                self._into.warn("truncated", "this line has no line end, so its number may be cut short. Check it.")
            summary.told.setdefault(f"total_num_{found[1].lower()}_tokens", int(found[2][:18]))
        elif (found := _LATENCY.search(line)) and not found[1]:
            self._begin(add_latency).told.update(avg_latency=_number(found[2]), percentiles={})
        elif found and (summary := self._latest(add_latency)):
            summary.told["percentiles"].setdefault(found[1], _number(found[2]))
        else:
            return False
        return True

    def _read_serving(self, line: str, is_ended: bool) -> bool:
        summary = self._latest(add_serving)
        summary = summary if summary and summary.is_open else None
        if _BANNER.search(line):
            self._begin(add_serving)
            return True
        if summary and _END.search(line):
            summary.is_open = False
            return True
        if not (found := _LINE.search(line)):
            return bool(summary) and bool(re.fullmatch(r"-+[^,;|]*-+|[^,;|:]+: +[\d.]+", line))
        key, value = self._figure(found)
        # The banner or the closing line may have been left out when the summary was pasted.
        is_past = not summary or key in summary.seen or (key in _SAID_BEFORE and "duration" in summary.seen)
        if is_past and key in _SAID_BEFORE:
            self._before[key] = value
            return True
        if is_past and key == "completed":
            summary = self._begin(add_serving)
        elif is_past or not summary:
            return False
        summary.seen.add(key)
        if is_ended or re.fullmatch(r"\d+[.,]\d\d", found["value"]):
            summary.told[key] = value
        return True

    def _figure(self, found: re.Match[str]) -> tuple[str, Any]:
        if found["label"]:
            key, text = _KEYS[found["label"].lower()], found["value"]
            return key, text if key == "backend" else None if text == "not set" else _number(text)
        key, value = f"{found['statistic']}_{found['time']}_ms".lower().replace(" ", "_"), _number(found["value"])
        in_seconds = (found["unit"] or found["after"] or "").lower() == "s"
        return key, value * 1e3 if in_seconds and not isinstance(value, str) else value


def _number(text: str) -> float | str:
    """What is no number stays text, for the result's reader to tell."""
    text = text.replace(",", "") if re.fullmatch(r"\d{1,3}(?:,\d{3})+\.\d+", text) else text
    if not re.fullmatch(r"\d{1,18}(?:\.\d+(?:e-\d\d?)?|,\d\d?)?", text):
        return text
    return int(text) if text.isdigit() else float(text.replace(",", "."))


def read_text(text: str, into: Imported) -> set[int]:
    if not _ANY.search(text):
        return set()
    console, lines, taken = _Console(into), text.split("\n"), set()
    for into.line, line in enumerate(map(str.strip, lines), 1):
        if line and console.read(line, into.line < len(lines)):
            taken.add(into.line)
    for summary in console.summaries:
        into.line = summary.line
        if summary.is_open:
            into.warn("truncated", "this summary has no closing line, so figures may be missing. Restore the rest.")
        summary.add(summary.told, into)
    return taken
