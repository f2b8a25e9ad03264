"""operator_benchmark's console log, amid whatever else the terminal showed."""

from __future__ import annotations

import json
import re
from contextlib import suppress
from typing import Any

from infermeter.core.spec.record import Error, Record
from infermeter.formats import operator_benchmark as common
from infermeter.formats.operator_benchmark import FORMAT, check, losses
from infermeter.formats.reading.imported import Imported, as_list, as_object, failure, without

__all__ = ["check", "losses", "read_text", "write"]

_BANNER = ["# " + "-" * 40, "# PyTorch/Caffe2 Operator Micro-benchmarks", "# " + "-" * 40]
_FIELD = re.compile(r"# ?(tag|benchmarking (\w+)|mode|name|input) ?:(.*)", re.IGNORECASE)
_FIGURE = re.compile(
    r"(?:(forward|backward) execution time \(us\)|peak (memory) \(kb\)|memory (bandwidth) \(gb/s\))\s*:(.*)", re.I
)
_FAULT = re.compile(r"^(?:[\w.]{0,200}(?:Error|Exception)\b|Segmentation fault|Killed|Aborted).*")
_OBSERVER = re.compile(r"(?:PyTorch|Caffe2)Observer (\{.*)")


def read_text(text: str, into: Imported) -> set[int]:
    if not re.search(r"Execution Time \(us\)|# ?Benchmarking \w+ ?:|Observer \{", text, re.IGNORECASE):
        return set()
    cases: list[tuple[int, dict[str, Any]]] = []
    told: dict[str, Any] = {}
    lines, tag, taken = text.split("\n"), None, set()
    for into.line, line in enumerate(map(str.strip, lines), 1):
        taken.add(into.line)
        if found := _FIELD.search(line):
            key, value = "operator" if found[2] else found[1].lower(), found[3].strip()
            if key == "tag":
                tag = None if value == "None" else value
                continue
            if not told or key == "operator" or key in told or "times" in told:
                # With several runs or directions, one heading stands above several names.
                inherited: dict[str, Any] = {
                    name: told[name] for name in ("operator", "framework") if name in told and key != "operator"
                }
                cases.append((into.line, told := {"tag": tag, **inherited}))
            told.update({key: value, **({"framework": found[2]} if found[2] else {})})
        elif found := _FIGURE.search(line):
            if found[1] and "times" in told and told.get("backward") != (found[1].lower() == "backward"):
                cases.append((into.line, told := without(told, "times", "memory", "bandwidth")))
            _figure(found, told, into.line == len(lines), into)
        elif found := _OBSERVER.search(line):
            with suppress(ValueError, RecursionError):
                seen = as_object(json.loads(found[1]))
                micros = into.number(seen.get("value"), "the time", 1e3 if seen.get("unit") == "ms" else 1.0)
                if not told or told.get("name", seen.get("type")) != seen.get("type"):
                    cases.append((into.line, told := {"tag": tag, **{k: told[k] for k in ["operator"] if k in told}}))
                told.update(name=str(seen.get("type")), times=[*told.get("times", ()), micros])
                continue
            into.warn("skipped", "this line's JSON is damaged, and was skipped. Mend it.")
        elif told and "times" not in told and (found := _FAULT.search(line)):
            told["fault"] = found[0][:500]
        elif line not in _BANNER:
            taken.remove(into.line)
    for into.line, told in cases:
        into.run(FORMAT)
        _add(told, told is cases[-1][1], not lines[-1].strip(), into)
    return taken


def _figure(found: re.Match[str], told: dict[str, Any], unended: bool, into: Imported) -> None:
    figure = re.sub(r"^(\d+),(\d+)$", r"\1.\2", found[4].strip())
    if unended and not re.fullmatch(r"\d+\.\d{3,}" if found[1] else r"\d+\.\d+", figure):
        told["cut"] = True
    elif "name" not in told or (found[1] and "times" in told and "run:" not in found.string.lower()):
        into.warn("skipped", "this figure has no # Name above it, and was skipped. Restore the lines above.")
    elif found[1]:
        told.update(backward=found[1].lower() == "backward", times=[*told.get("times", ()), figure])
    else:
        told[(found[2] or found[3]).lower()] = figure


def _add(told: dict[str, Any], is_last: bool, has_line_end: bool, into: Imported) -> None:
    cut = told.pop("cut", False) or (is_last and not has_line_end and "times" not in told)
    if cut or (is_last and "times" not in told and "fault" not in told):
        into.warn("truncated", "the log stops within this case. Restore the rest, or see why the run ended.")
    if "times" in told:
        common.add(into, told)
    elif "fault" in told or not cut:
        stops = Error("unknown", "the log has no time for it, and gives no reason")
        common.add(into, told, failure(told["fault"]) if "fault" in told else stops)


def _figure_text(value: Any, places: int = 3) -> str:
    return f"{value:.{places}f}" if isinstance(value, float) else str(value)


def write(record: Record) -> str:
    labels = {run.id: run.label for run in record.runs}
    lines: list[str] = []
    heading = None
    for result in common.timed(record):
        told = common.words_of(result)
        if (this := (result.run, told.get("tag"))) != heading:
            label = labels.get(result.run or "") if not heading or heading[0] != result.run else None
            lines += [*([f"# {label}"] if label else []), *_BANNER, f"# Tag : {told.get('tag')}", ""]
            heading = this
        lines.append(f"# Benchmarking {told.get('framework') or 'PyTorch'}: {told.get('operator')}")
        words = {**told, "name": str(told.get("name")).removesuffix("_BACKWARD")}
        lines += [f"# {key.title()}: {words[key]}" for key in ("mode", "name", "input") if words.get(key) is not None]
        times, way = as_list(told.get("times")), "Backward" if told.get("backward") else "Forward"
        for number, each in enumerate(times):
            micros = _figure_text(
                each if re.fullmatch(r"\d+\.\d{3,}", str(each)) and isinstance(each, str) else float(each)
            )
            lines.append(f"{f'Run: {number}, ' if times[1:] else ''}{way} Execution Time (us) : {micros}")
        for key, title in (("memory", "Peak Memory (KB)"), ("bandwidth", "Memory Bandwidth (GB/s)")):
            lines += [f"{title} : {_figure_text(told[key], 2)}"] if told.get(key) not in (None, "") else []
        lines.append("")
    return "".join(" ".join(line.splitlines()) + "\n" for line in lines)
