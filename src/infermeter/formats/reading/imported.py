"""The record that a foreign file becomes, and tolerant ways to take values out of that file."""

from __future__ import annotations

import hashlib
import math
import os
import re
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from datetime import datetime, timezone
from typing import Any

from infermeter.core.spec.record import Block, Error, Finding, Metric, Record, Result, Run
from infermeter.core.text.secrets import redact, redact_text
from infermeter.errors import UsageError
from infermeter.formats.reading.cases import Cases, Fields

_MOST_WARNINGS, _MOST_WITHOUT_NUMBER = 20, 10_000
# These are known without measuring anything.
_NOT_MEASURED = ("weight_memory", "requests", "failed_requests")
_ABSENT = ("", "n/a", "na", "nan", "none", "null", "-")
# No time, size or rate comes near these, and arithmetic on what does would overflow.
_SMALLEST, _LARGEST = 1e-30, 1e30
_DTYPES = {"fp32": "float32", "fp16": "float16", "bf16": "bfloat16", "fp64": "float64", "half": "float16"}
NO_VALUE = Metric(None, "s", "the file has no value")


class Imported:
    def __init__(self, name: str, content: bytes, fields: dict[str, Fields] | None = None) -> None:
        self.name, self._record = name, Record()
        #: Where reading is: the line within the part, the lines above the part, and the part's label.
        self.line = self.offset = 0
        self.label: str | None = None
        self._stem = hashlib.sha256(content).hexdigest()[:12]
        self._run: Run | None = None
        self._started: str | None = None
        #: By a result's id: what else the file says of it, its line, and when it was measured.
        self._fields = {} if fields is None else fields
        self._lines: dict[str, int] = {}
        self._times: dict[str, str | None] = {}
        self._unsaid = self._without_number = 0

    @property
    def place(self) -> str:
        return f"{self.name}, line {self.offset + self.line}"

    def warn(self, code: str, message: str) -> None:
        if len(self._record.findings) < _MOST_WARNINGS:
            self._record.findings.append(Finding(code, f"{self.place}: {redact_text(message)}"))
        else:
            self._unsaid += 1

    def finished(self) -> Record:
        record = self._record
        if self._unsaid:
            record.findings.append(Finding("skipped", f"{self.name} has {self._unsaid} more such faults."))
        if self._times:
            cases = Cases(record.results, record.runs, self._fields)
            cases.add_settings()
            cases.add_environments()
            cases.add_labels()
            self._split_runs()
        return record

    def _split_runs(self) -> None:
        """Put all in the file's order, which says what is earlier. A case that comes again begins another run."""
        results, runs = self._record.results, {run.id: run for run in self._record.runs}
        results.sort(key=lambda result: self._lines[result.parent if result.parent in self._lines else result.id])
        latest: dict[str, tuple[str, set[str]]] = {}
        for place, result in enumerate(results):
            if result.run and result.id in self._times:
                name, seen = latest.setdefault(result.run, (result.run, set()))
                if not result.parent and repr(result.case) in seen:
                    name, seen = latest[result.run] = f"{self._stem}r{len(runs)}", set()
                    runs[name] = replace(runs[result.run], id=name, started=self._times[result.id])
                seen.update([] if result.parent else [repr(result.case)])
                results[place] = result if name == result.run else replace(result, run=name)
        order = dict.fromkeys([*(result.run for result in results), *runs])
        self._record.runs[:] = [runs[name] for name in order if name and name in runs]

    def end_run(self) -> None:
        self._run = None

    def run(self, format: str, environment: Any = None, envelope: Any = None, started: str | None = None) -> None:
        """What follows is of such a run. `envelope` is what the file holds beside its entries."""
        source = {"format": format, "file": os.path.basename(self.name), **({"envelope": envelope} if envelope else {})}
        self._started = started
        if not self._run or self._about != (source, environment or {}):
            self._about: tuple[Any, Any] = (source, environment or {})
            name = f"{self._stem}r{len(self._record.runs)}"
            self._run = Run(name, redact(environment or {}), started, label=self.label, source=redact(source))
            self._record.runs.append(self._run)

    def add(
        self, kind: Any, name: str, case: dict[str, Any], entry: Any, fields: Fields | None = None, **more: Any
    ) -> Result:
        """`entry` is the file's own, and is kept whole but for secrets. A result without a number has failed."""
        assert self._run and self._run.source
        case = {
            key: value for key, value in {"direction": "forward", "params": {}, **case}.items() if value is not None
        }
        figures = (each.value for key, each in more.get("metrics", {}).items() if key not in _NOT_MEASURED)
        if all(figure is None for figure in figures):
            self._count_one_without_number()
            error = more.get("error") or Error("unknown", "the file has no number for it")
            more.update(error=replace(error, message=redact_text(error.message)), findings=[])
        source = {"format": self._run.source["format"], "line": self.offset + self.line, "entry": _kept(entry)}
        status = more.pop("status", "failed" if more.get("error") else "ok")
        number = f"{self._stem}-{len(self._record.results)}"
        result = Result(number, kind, redact(name), redact(case), status, run=self._run.id, source=source, **more)
        self._record.results.append(result)
        self._lines[number], self._times[number] = self.offset + self.line, self._started
        if fields:
            self._fields[number] = fields
        return result

    def _count_one_without_number(self) -> None:
        self._without_number += 1
        if self._without_number > max(_MOST_WITHOUT_NUMBER, len(self._record.results) // 2):
            raise UsageError(f"{self.place}: over {_MOST_WITHOUT_NUMBER:,} entries have no number. Check the file.")

    def include(self, ours: Record) -> None:
        """A part of our own record that stands in this file."""
        for part in ("runs", "results", "comparisons", "findings", "bisections", "tunings"):
            getattr(self._record, part).extend(getattr(ours, part))
        self._lines.update(dict.fromkeys((result.id for result in ours.results), self.offset + self.line))

    @property
    def last(self) -> Result | None:
        return self._record.results[-1] if self._record.results else None

    def take_back(self) -> None:
        """The last result, of which more has turned up."""
        self._record.results.pop()

    def number(self, value: Any, what: str = "a value", scale: float = 1.0) -> float | None:
        """None where the file has none. Anything else that is no number is told."""
        if type(value) is float and _SMALLEST < value < _LARGEST:
            return value * scale
        if value is None or (isinstance(value, str) and value.strip().lower() in _ABSENT):
            return None
        if isinstance(value, str) and re.fullmatch(r"[1-9]\d{0,2},\d{3}", value):
            raise UsageError(f"{self.place}: {value} may have a decimal comma, or thousands. Write it with a point.")
        with suppress(TypeError, ValueError, OverflowError):
            if not isinstance(value, bool) and (not float(value) or _SMALLEST < abs(float(value)) < _LARGEST):
                return float(value) * scale
        self.warn("not_a_number", f"{what} is {str(value)[:40]!r}, which is no number, and was left out. Mend it.")
        return None

    def whole(self, value: Any, what: str = "a count") -> int | None:
        found = self.number(value, what)
        if found is not None and (found < 0 or found != int(found)):
            self.warn("not_a_number", f"{what} is {found:g}, which is no count, and was left out. Mend it.")
            return None
        return None if found is None else int(found)

    def samples(self, values: Any, scale: float = 1.0) -> list[float]:
        """Times. Those that cannot be are told."""
        given = as_list(values)
        kept = [each * scale for each in given if type(each) in (int, float) and _SMALLEST < each < _LARGEST]
        if len(kept) < len(given):
            self.warn(
                "not_a_number", f"{len(given) - len(kept)} of {len(given)} samples are no times, and were left out."
            )
        return kept

    def metric(self, value: Any, unit: str, scale: float = 1.0, what: str = "a value", **more: Any) -> Metric:
        """No time, size or rate is 0, so that is a way to say that it was not measured."""
        found = self.number(value, what, scale)
        if found is None or found <= 0:
            return NO_VALUE if found is None else Metric(None, unit, f"the file has {found / scale:g}")
        return Metric(round(found) if unit == "B" else found, unit, **more)


def _kept(entry: Any) -> Any:
    """Without its secrets. Where it has none, no copy of it stays in memory."""
    return entry if (clean := redact(entry)) == entry else clean


def as_object(value: Any) -> dict[str, Any]:
    return value if isinstance(value, dict) else {}


def as_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else []


def as_text(value: Any) -> str | None:
    return None if value is None or isinstance(value, (dict, list)) else str(value).strip() or None


def without(entry: dict[str, Any], *keys: str) -> dict[str, Any]:
    return {key: value for key, value in entry.items() if key not in keys}


def known(metrics: dict[str, Metric]) -> dict[str, Metric]:
    """Less those that the file says nothing of. Every result has a latency, if only a missing one."""
    kept = {name: each for name, each in metrics.items() if each.reason != NO_VALUE.reason}
    return {"latency": NO_VALUE, **kept}


def dtype_named(value: Any) -> str | None:
    name = (as_text(value) or "").lower().rpartition(".")[2]
    return _DTYPES.get(name, name) or None


def blocks(values: list[float], calls: int = 1) -> list[Block]:
    return [Block("timed", 0, 0, values, calls=calls)] if values else []


def failure(message: str) -> Error:
    if re.search(r"out.of.memory|\bOOM\b|RESOURCE_EXHAUSTED", message, re.IGNORECASE):
        return Error("out_of_memory", message)
    return Error("timeout" if message.strip().lower() == "timeout" else "exception", message)


def machine(cpu: Any = None, cores: Any = None, gpus: Iterable[Any] = (), packages: Any = None) -> dict[str, Any]:
    """In the shape of our own environment."""
    found = {
        "cpu": {"name": as_text(cpu), "usable_cores": cores} if cpu or cores else None,
        "gpus": [{"name": name} for each in gpus if (name := as_text(each))],
        "packages": packages,
    }
    return {key: value for key, value in found.items() if value}


def moment(value: Any) -> str | None:
    """A date in any of the tools' spellings, in ISO's. Its zone is kept if it has one."""
    text = as_text(value) or ""
    with suppress(ValueError, OverflowError, OSError):
        if re.fullmatch(r"\d{9,10}(\.\d*)?", text):
            return datetime.fromtimestamp(math.floor(float(text)), timezone.utc).isoformat()
        if re.fullmatch(r"\d{8}-\d{6}", text):
            return datetime.strptime(text, "%Y%m%d-%H%M%S").isoformat()
        return datetime.fromisoformat(text.replace("Z", "+00:00")).isoformat(timespec="seconds")
    return None


def completed(case: dict[str, Any], ours: Any) -> dict[str, Any]:
    """`ours` is what we left in a file of this format: the whole case, for which the format has no fields."""
    told = (key for key, value in case.items() if value is not None)
    return {**case, **without(as_object(as_object(ours).get("case")), *told)}


def entry_of(result: Result, format: str) -> Any:
    """The file's own entry, if the result was read from this format."""
    return result.source.get("entry") if result.source and result.source.get("format") == format else None
